// Turns a crash in device work into an error, as a device does.
#pragma once

#include "driver.h"

namespace stand_in {

struct Fault {
    Status code;
    bool violation;
    char text[256];
};

// Makes the calling thread the one whose crashes are caught.
void catch_faults_on_this_thread();

// Abandons the work in progress without unwinding, so whatever its frames own leaks.
[[noreturn]] void fault(Status code, const char *pattern, ...) __attribute__((format(printf, 2, 3)));
// The same for a kernel that stops itself, which breaks no rule.
[[noreturn]] void trap();

// The fault that ended `body`, or null.
const Fault *run_guarded(void (*body)(const void *), const void *argument);

} // namespace stand_in
