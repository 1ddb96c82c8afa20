// Host-side descriptions of tensors, scalars and lists of integers.
#pragma once

#include "aclnn.h"
#include "core.h"
#include "view.h"

namespace stand_in {

// Belongs to no context.
struct Descriptor : Object {
    Descriptor() { context = nullptr; }
};

struct Tensor : Descriptor {
    static constexpr auto kind = "tensor";
    static constexpr auto bad_handle = ACLNN_ERR_PARAM_INVALID;

    View view;
    aclFormat layout;
    uintptr_t storage;
    int64_t offset, storage_count;
};

struct Scalar : Descriptor {
    static constexpr auto kind = "scalar";
    static constexpr auto bad_handle = ACLNN_ERR_PARAM_INVALID;

    View view;
};

struct IntArray : Descriptor {
    static constexpr auto kind = "int array";
    static constexpr auto bad_handle = ACLNN_ERR_PARAM_INVALID;

    Shape values;
};

// The body of a constructor, which answers null on failure. `fill` sets up the new T.
template <class Handle, class T, class Fill> Handle *construct(const char *name, const Fill &fill) {
    Handle *handle = nullptr;
    call(name, UNCOUNTED, [&] {
        auto object = std::make_shared<T>();
        fill(*object);
        create(&handle, object);
    });
    return handle;
}

// The body of a destructor.
template <class T> Status destruct(const char *name, const void *handle) {
    return call(name, UNCOUNTED, [&] {
        in_any_context<T>(handle);
        destroy(handle);
    });
}

} // namespace stand_in
