// What the stand-in and a compiled program know of each other. This text precedes the prelude.
#ifndef STAND_IN_KERNEL_ABI_H
#define STAND_IN_KERNEL_ABI_H

namespace stand_in {

struct Index {
    unsigned x, y, z;
};

struct Geometry {
    Index thread, block, block_size, grid_size;
};

struct Services {
    void (*barrier)(int line);
    unsigned (*shuffle)(unsigned mask, unsigned value, unsigned source_lane);
    void (*sleep)(unsigned nanoseconds);
    void (*trap)();
    void (*set_conditional)(unsigned long long handle, unsigned value);
    void *dynamic_shared;
};

struct Parameter {
    unsigned size, alignment;
    bool pointer;
};

struct Kernel {
    const char *name;
    unsigned max_threads;
    unsigned parameter_count;
    const Parameter *parameters;
    void (*run_thread)(void *const *arguments);
};

// A program exports one of these as `stand_in_program`.
struct Exports {
    const Kernel *kernels; // Ends with a null name.
    Geometry *geometry;
    Services *services;
    void (*touch_shared_memory)();
};

} // namespace stand_in

#endif
