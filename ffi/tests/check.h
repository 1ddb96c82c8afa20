// Assertions, and memory of just the size that a call asks for, so that a checker sees any byte past it.

#pragma once

#include <anabranch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, "it is false", __FILE__, __LINE__)
#define EXPECT(status, call) expect(status, call, #call, __FILE__, __LINE__)
#define OK(call) EXPECT(ANB_OK, call)

// Makes a call that takes `memory`: to ask for the size, with one byte less, and with just enough.
#define WITH_MEMORY(memory, call)                                                                            \
    do {                                                                                                     \
        memory = (anb_memory){0};                                                                            \
        EXPECT(ANB_TOO_SMALL, call);                                                                         \
        size_t needed = memory.needed;                                                                       \
        memory = (anb_memory){malloc(needed), needed - 1, 0};                                                \
        EXPECT(ANB_TOO_SMALL, call);                                                                         \
        CHECK(memory.needed == needed);                                                                      \
        memory.bytes = needed;                                                                               \
        OK(call);                                                                                            \
    } while (0)

static inline void check(bool holds, const char *text, const char *why, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s: %s\n", file, line, text, why);
    exit(EXIT_FAILURE);
}

static inline void expect(anb_status wanted, anb_status found, const char *text, const char *file, int line) {
    check(found == wanted, text, anb_status_message(found), file, line);
}

static inline anb_memory allocate(size_t bytes) { return (anb_memory){malloc(bytes), bytes, 0}; }
