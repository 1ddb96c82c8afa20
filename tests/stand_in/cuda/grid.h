// Runs a kernel's threads, one block at a time, on the device's thread.
#pragma once

#include "compiler.h"
#include "scheduler.h"

namespace stand_in {

struct Launch {
    HostProgram *program;
    const Kernel *kernel;
    Index grid, block;
    unsigned dynamic_shared_bytes;
};

void run_grid(const Launch &launch, void *const *arguments, const Occasion &occasion);

} // namespace stand_in
