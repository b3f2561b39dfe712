/* Preloaded into an emulated program, so that the programs which it starts are emulated too. The
   kernel would do that by binfmt_misc, which takes root and changes the whole machine. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
enum { MOST_WORDS = 256 };

static char **emulated(char **words, const char *file, char *const *arguments) {
    int count = 0;
    words[count++] = EMULATOR;
    words[count++] = (char *)file;
    while (*++arguments && count < MOST_WORDS - 1) words[count++] = *arguments;
    words[count] = NULL;
    return words;
}

int execve(const char *file, char *const arguments[], char *const variables[]) {
    char *words[MOST_WORDS];
    return NEXT(execve)(EMULATOR, emulated(words, file, arguments), variables);
}

int execvp(const char *file, char *const arguments[]) {
    return execve(file, arguments, environ);
}

int posix_spawnp(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *how, char *const arguments[], char *const variables[]) {
    char *words[MOST_WORDS];
    return posix_spawn(child, EMULATOR, actions, how, emulated(words, file, arguments), variables);
}
