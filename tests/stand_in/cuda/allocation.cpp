// Allocating and freeing. A free waits for queued work.
#include "scheduler.h"

namespace stand_in {
namespace {

uintptr_t allocate_mapped(size_t bytes, Memory memory, bool mapped) {
    Allocation &allocation = allocate(bytes, memory);
    allocation.mapped = mapped;
    return allocation.start;
}

void free_when_idle(uintptr_t start, Memory memory) {
    if (!start) return;
    finish_queued_work(*current_context());
    free_allocation(start, memory);
}

} // namespace

extern "C" {

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    return call(__func__, CONTEXT | UNSAFE,
                [&] { output(pointer) = allocate_mapped(bytes, Memory::Device, true); });
}

CUresult cuMemFree_v2(CUdeviceptr pointer) {
    return call(__func__, CONTEXT | RELEASES | UNSAFE, [&] { free_when_idle(pointer, Memory::Device); });
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    return call(__func__, CONTEXT | UNSAFE, [&] {
        unsigned known = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
        require(!(flags & ~known), "unknown flags");
        bool mapped = flags & CU_MEMHOSTALLOC_DEVICEMAP;
        output(pointer) = reinterpret_cast<void *>(allocate_mapped(bytes, Memory::Pinned, mapped));
    });
}

CUresult cuMemFreeHost(void *pointer) {
    return call(__func__, CONTEXT | RELEASES | UNSAFE,
                [&] { free_when_idle(uintptr_t(pointer), Memory::Pinned); });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *device_pointer, void *pointer, unsigned flags) {
    return call(__func__, CONTEXT, [&] {
        require(flags == 0, "flags must be 0");
        auto allocation = checked_range("the pointer", uintptr_t(pointer), 1, Memory::Pinned);
        require(allocation->mapped, "allocated without CU_MEMHOSTALLOC_DEVICEMAP");
        output(device_pointer) = uintptr_t(pointer);
    });
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    return call(__func__, DRIVER, [&] {
        require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, "the attribute is not modelled");
        auto allocation = allocation_at(pointer);
        if (!allocation || pointer == allocation->end) fail(CUDA_ERROR_INVALID_VALUE);
        output(static_cast<int *>(value)) = allocation->context->ordinal;
    });
}
}

} // namespace stand_in
