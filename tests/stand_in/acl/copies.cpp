// Copies and memsets. The blocking ones act at once, whatever is queued.
#include "stream.h"

#include <cstring>

namespace stand_in {
namespace {

struct Route {
    Memory to, from;
};

Memory memory_at(const void *pointer) {
    auto allocation = allocation_at(uintptr_t(pointer));
    return allocation ? allocation->memory : Memory::Pinned;
}

Route route_of(aclrtMemcpyKind kind, const void *to, const void *from) {
    switch (kind) {
    case ACL_MEMCPY_HOST_TO_HOST: return {Memory::Pinned, Memory::Pinned};
    case ACL_MEMCPY_HOST_TO_DEVICE: return {Memory::Device, Memory::Pinned};
    case ACL_MEMCPY_DEVICE_TO_HOST: return {Memory::Pinned, Memory::Device};
    case ACL_MEMCPY_DEVICE_TO_DEVICE: return {Memory::Device, Memory::Device};
    case ACL_MEMCPY_DEFAULT: return {memory_at(to), memory_at(from)};
    default: violate(BAD_VALUE, "unknown kind of copy");
    }
}

void check_capacity(size_t capacity, size_t bytes) {
    if (bytes > capacity) violate(BAD_VALUE, format("%zu bytes exceed the capacity, %zu", bytes, capacity));
}

void check_apart(const void *to, const void *from, size_t bytes) {
    uintptr_t a = uintptr_t(to), b = uintptr_t(from);
    require(std::max(a, b) - std::min(a, b) >= bytes, "the source and the destination overlap");
}

void check_pageable_or(Memory memory, const char *role, const void *pointer, size_t bytes) {
    if (memory == Memory::Device || !pointer || in_address_space(uintptr_t(pointer)))
        checked_range(role, uintptr_t(pointer), bytes, memory);
}

} // namespace

extern "C" {

aclError aclrtMemcpy(void *to, size_t capacity, const void *from, size_t bytes, aclrtMemcpyKind kind) {
    return call(__func__, CONTEXT | UNSAFE, [&] {
        Route route = route_of(kind, to, from);
        check_capacity(capacity, bytes);
        if (bytes == 0) return;
        check_pageable_or(route.to, "the destination", to, bytes);
        check_pageable_or(route.from, "the source", from, bytes);
        check_apart(to, from, bytes);
        DeviceAccess access;
        memcpy(to, from, bytes);
    });
}

aclError aclrtMemcpyAsync(void *to, size_t capacity, const void *from, size_t bytes, aclrtMemcpyKind kind,
                          aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        Route route = route_of(kind, to, from);
        require(route.to == Memory::Device || route.from == Memory::Device,
                "a copy from host to host cannot be asynchronous", UNSUPPORTED);
        check_capacity(capacity, bytes);
        if (bytes == 0) return;
        Work work;
        work.needs = {checked_range("the destination", uintptr_t(to), bytes, route.to),
                      checked_range("the source", uintptr_t(from), bytes, route.from)};
        require(!CLASSIC || (uintptr_t(to) | uintptr_t(from)) % 64 == 0,
                "release 8.1 needs both addresses aligned to 64 bytes", ACL_ERROR_RT_ADDR_UNALIGNED);
        check_apart(to, from, bytes);
        work.run = [=](const Occasion &) { memcpy(to, from, bytes); };
        stream->issue(std::move(work));
    });
}

aclError aclrtMemset(void *to, size_t capacity, int32_t value, size_t bytes) {
    return call(__func__, CONTEXT | UNSAFE, [&] {
        check_capacity(capacity, bytes);
        if (bytes == 0) return;
        checked_range("the destination", uintptr_t(to), bytes, Memory::Either);
        DeviceAccess access;
        memset(to, value, bytes);
    });
}

aclError aclrtMemsetAsync(void *to, size_t capacity, int32_t value, size_t bytes, aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        check_capacity(capacity, bytes);
        if (bytes == 0) return;
        Work work;
        work.needs = {checked_range("the destination", uintptr_t(to), bytes, Memory::Either)};
        work.run = [=](const Occasion &) { memset(to, value, bytes); };
        stream->issue(std::move(work));
    });
}
}

} // namespace stand_in
