// What the C++ tests share. A program holds named cases, and runs the one that its argument names.
#pragma once

#include "maar.h"
#include "maar_halide.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <unistd.h>

// The last message that reached Halide's error handler on this thread.
inline thread_local std::string last_error;

#define EXPECT(condition)                                                                         \
    do {                                                                                          \
        if (!(condition)) {                                                                       \
            std::printf("%s:%d: %s\n%s\n", __FILE__, __LINE__, #condition, last_error.c_str());   \
            std::fflush(stdout);                                                                  \
            _exit(1);                                                                             \
        }                                                                                         \
    } while (0)

inline bool said(const char *words) { return last_error.find(words) != std::string::npos; }

inline long long counter(const char *name) {
    char *json;
    EXPECT(maar_stats(&json, nullptr) == MAAR_OK);
    const std::string key = '"' + std::string(name) + "\":";
    const char *at = std::strstr(json, key.c_str());
    EXPECT(at != nullptr);
    const long long value = std::atoll(at + key.size());
    maar_free_text(json);
    return value;
}

inline std::map<std::string, void (*)()> cases;

#define CASE(name)                                                                                \
    static void name();                                                                           \
    static const bool name##_is_listed = (cases[#name] = name);                                   \
    static void name()

inline int run_case(int argc, char **argv) {
    EXPECT(argc == 2 && cases.count(argv[1]));
    cases[argv[1]]();
    return 0;
}
