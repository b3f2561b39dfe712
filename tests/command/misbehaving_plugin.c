/* Forwards to the plugin at $REAL_PLUGIN, but does $MISDEED in each launch, or at the exit. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "maar_plugin.h"

static MaarPlugin table;

static void crash(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    abort();
}

static MaarStatus run(MaarDevice device, const MaarLaunch *launch, MaarError *error) {
    const char *misdeed = getenv("MISDEED");
    if (strcmp(misdeed, "crash") == 0) crash();
    if (strcmp(misdeed, "freeze") == 0) {
        /* As a frozen machine does, it leaves `maar doctor` no last word. */
        kill(getppid(), SIGKILL);
        _exit(0);
    }
    snprintf(error->message, sizeof error->message, "%s", misdeed);
    /* A path that is in the environment would be too easy to find. */
    for (char *bar; (bar = strchr(error->message, '|'));) *bar = '/';
    return MAAR_DRIVER_ERROR;
}

const MaarPlugin *maar_plugin(void) {
    void *real = dlopen(getenv("REAL_PLUGIN"), RTLD_NOW);
    table = *((MaarPluginEntry)dlsym(real, "maar_plugin"))();
    const char *misdeed = getenv("MISDEED");
    if (strcmp(misdeed, "hang at the start") == 0) pause();
    if (strcmp(misdeed, "crash at the exit") == 0) atexit(crash);
    else table.run = run;
    return &table;
}
