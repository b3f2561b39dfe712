/* Forwards to the plugin at $REAL_PLUGIN, but crashes in each launch whose grid is 7 wide. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#include "maar_plugin.h"

static const MaarPlugin *real;
static MaarPlugin table;

static MaarStatus run(MaarDevice device, const MaarLaunch *launch, MaarError *error) {
    if (launch->grid[0] == 7) raise(SIGKILL);
    return real->run(device, launch, error);
}

const MaarPlugin *maar_plugin(void) {
    MaarPluginEntry entry = (MaarPluginEntry)dlsym(dlopen(getenv("REAL_PLUGIN"), RTLD_NOW), "maar_plugin");
    real = entry();
    table = *real;
    table.run = run;
    return &table;
}
