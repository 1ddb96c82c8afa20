// Asynchronous copies and memsets. They touch memory when they run, never when they are called.
#include "device.h"
#include "stream.h"

#include <cstring>

namespace stand_in {
namespace {

struct Side {
    uintptr_t start;
    size_t pitch;
    Memory memory;
};

size_t extent(const Side &side, size_t width, size_t height) {
    size_t bytes;
    require(!__builtin_mul_overflow(side.pitch, height - 1, &bytes) &&
                !__builtin_add_overflow(bytes, width, &bytes),
            "the size overflows");
    return bytes;
}

bool rows_overlap(const Side &a, const Side &b, size_t width, size_t height) {
    for (size_t i = 0, j = 0; i < height && j < height;) {
        uintptr_t row_a = a.start + i * a.pitch, row_b = b.start + j * b.pitch;
        if (row_a < row_b + width && row_b < row_a + width) return true;
        ++(row_a < row_b ? i : j);
    }
    return false;
}

void issue_copy(Stream &stream, Side to, Side from, size_t width, size_t height = 1) {
    if (width == 0 || height == 0) return;
    Work work;
    work.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    work.name = this_thread.entry_point;
    work.needs = {checked_range("the destination", to.start, extent(to, width, height), to.memory),
                  checked_range("the source", from.start, extent(from, width, height), from.memory)};
    require(work.needs[0] != work.needs[1] || !rows_overlap(to, from, width, height),
            "the source and the destination overlap");
    work.run = [=](const Occasion &) {
        for (size_t row = 0; row < height; ++row)
            memcpy(reinterpret_cast<void *>(to.start + row * to.pitch),
                   reinterpret_cast<const void *>(from.start + row * from.pitch), width);
    };
    stream.issue(std::move(work));
}

// Under unified addressing a device pointer may also name pinned memory.
Side device_side(CUdeviceptr pointer) { return {pointer, 0, Memory::Either}; }
Side host_side(const void *pointer) { return {uintptr_t(pointer), 0, Memory::Pinned}; }

Side pitched_side(CUmemorytype type, const void *host, CUdeviceptr device, size_t x, size_t y, size_t pitch,
                  size_t width) {
    require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED,
            "the memory type is unknown or not modelled");
    require(pitch >= x + width, "a pitch is less than the row");
    require(pitch <= MAX_PITCH, "a pitch is above the device's maximum");
    Side side = type == CU_MEMORYTYPE_HOST ? host_side(host) : device_side(device);
    return {side.start + y * pitch + x, pitch, side.memory};
}

} // namespace

extern "C" {

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return call(__func__, CONTEXT,
                [&] { issue_copy(*stream_of(stream), device_side(to), host_side(from), bytes); });
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, CONTEXT,
                [&] { issue_copy(*stream_of(stream), host_side(to), device_side(from), bytes); });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, CONTEXT,
                [&] { issue_copy(*stream_of(stream), device_side(to), device_side(from), bytes); });
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        require(copy, "null parameters");
        Side to = pitched_side(copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstXInBytes,
                               copy->dstY, copy->dstPitch, copy->WidthInBytes);
        Side from = pitched_side(copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcXInBytes,
                                 copy->srcY, copy->srcPitch, copy->WidthInBytes);
        issue_copy(*stream, to, from, copy->WidthInBytes, copy->Height);
    });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        if (bytes == 0) return;
        Work work;
        work.type = CU_GRAPH_NODE_TYPE_MEMSET;
        work.name = this_thread.entry_point;
        work.needs = {checked_range("the destination", to, bytes, Memory::Either)};
        work.run = [=](const Occasion &) { memset(reinterpret_cast<void *>(to), value, bytes); };
        stream->issue(std::move(work));
    });
}
}

} // namespace stand_in
