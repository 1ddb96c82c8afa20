// Assertions for the self-tests.
#pragma once

#include "stand_in.h"

#include <cstdio>
#include <cstdlib>

#define CHECK(holds) check(holds, __FILE_NAME__, __LINE__, #holds)
#define OK(call) CHECK(int(call) == 0)
// The call must fail with this error, and count as exactly one violation.
#define REFUSED(call, error) CHECK((call) == (error) && standInViolations() == ++expected_violations)
// The call must fail with this error, and break no rule.
#define FAILS(call, error) CHECK((call) == (error) && standInViolations() == expected_violations)

inline uint64_t expected_violations = 0;

inline void check(bool holds, const char *file, int line, const char *text) {
    if (holds) return;
    printf("%s:%d: failed: %s\n", file, line, text);
    exit(1);
}
