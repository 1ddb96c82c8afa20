#include "memory.h"
#include "device.h"
#include "scheduler.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

namespace stand_in {
namespace {

constexpr size_t PAGE = 4096, GUARD = 8 * PAGE, ALIGNMENT = 256;
// Addresses come round again only after this much, so a pointer into freed memory stays invalid.
constexpr size_t ADDRESS_SPACE = size_t(1) << 40;
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

auto &allocations = leak<std::map<uintptr_t, std::shared_ptr<Allocation>>>();
uintptr_t space_start = 0, space_cursor = 0;
int protection_key = -1;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

size_t &bytes_in_use(Context &context, Memory memory) {
    return memory == Memory::Device ? context.device_bytes : context.pinned_bytes;
}

uintptr_t unused_pages(size_t bytes) {
    for (;;) {
        if (space_cursor + bytes + 2 * GUARD > space_start + ADDRESS_SPACE) space_cursor = space_start;
        auto next = allocations.lower_bound(space_cursor);
        if (next == allocations.end() || next->second->first_page >= space_cursor + bytes + 2 * GUARD) break;
        space_cursor = next->second->end_of_pages;
    }
    space_cursor += GUARD + bytes;
    return space_cursor - bytes;
}

uint8_t red_byte(const Allocation &allocation, uintptr_t address) {
    return allocation.red_word >> address % 4 * 8;
}

void paint_red(const Allocation &allocation, uintptr_t from, uintptr_t to) {
    for (; from < to; ++from) *reinterpret_cast<uint8_t *>(from) = red_byte(allocation, from);
}

bool is_red(const Allocation &allocation, uintptr_t from, uintptr_t to) {
    auto *bytes = reinterpret_cast<const uint8_t *>(from);
    size_t count = to - from;
    for (size_t i = 0; i < count && i < 4; ++i)
        if (bytes[i] != red_byte(allocation, from + i)) return false;
    return count <= 4 || memcmp(bytes, bytes + 4, count - 4) == 0;
}

uintptr_t allocate(size_t bytes, Memory memory, bool mapped) {
    require(bytes, "zero bytes");
    size_t &in_use = bytes_in_use(*current_context(), memory);
    if (bytes > TOTAL_BYTES - in_use) fail(CUDA_ERROR_OUT_OF_MEMORY);

    auto allocation = std::make_shared<Allocation>();
    size_t page_bytes = round_up(bytes, PAGE);
    allocation->memory = memory;
    allocation->mapped = mapped;
    allocation->first_page = unused_pages(page_bytes);
    allocation->end_of_pages = allocation->first_page + page_bytes;
    // Overruns are commoner than underruns, so the end goes next to the guard.
    allocation->start = allocation->end_of_pages - round_up(bytes, ALIGNMENT);
    allocation->end = allocation->start + bytes;
    allocation->red_word = 0x7fc00001 | (dice.next() & 0x3fffff);

    void *pages = reinterpret_cast<void *>(allocation->first_page);
    bool keyed = memory == Memory::Device && protection_key >= 0;
    if (keyed ? pkey_mprotect(pages, page_bytes, PROT_READ | PROT_WRITE, protection_key)
              : mprotect(pages, page_bytes, PROT_READ | PROT_WRITE))
        fail(CUDA_ERROR_OUT_OF_MEMORY);
    madvise(pages, page_bytes, MADV_HUGEPAGE);

    DeviceAccess access;
    paint_red(*allocation, allocation->first_page, allocation->start);
    memset(reinterpret_cast<void *>(allocation->start), 0xff, bytes);
    paint_red(*allocation, allocation->end, allocation->end_of_pages);
    in_use += bytes;
    ++live_objects;
    allocations[allocation->start] = allocation;
    return allocation->start;
}

void free_allocation(uintptr_t start, Memory memory) {
    if (!start) return;
    finish_queued_work(*current_context());
    auto allocation = allocation_at(start);
    require(allocation && allocation->start == start, "not the start of a live allocation");
    require(allocation->memory == memory, "device and pinned memory are freed by different calls");
    require(allocation->context == current_context(), "the allocation belongs to another context");

    bool intact = allocation->red_zones_intact();
    size_t page_bytes = allocation->end_of_pages - allocation->first_page;
    mmap(reinterpret_cast<void *>(allocation->first_page), page_bytes, PROT_NONE, RESERVED | MAP_FIXED, -1,
         0);
    bytes_in_use(*allocation->context, memory) -= allocation->end - start;
    allocation->released = true;
    allocations.erase(start);
    --live_objects;
    if (intact) return;
    allocation->context->lose(CUDA_ERROR_ILLEGAL_ADDRESS);
    violate(CUDA_ERROR_ILLEGAL_ADDRESS, "something wrote just outside this allocation");
}

} // namespace

// Repaints damage, so that it is reported once.
bool Allocation::red_zones_intact() const {
    DeviceAccess access;
    if (is_red(*this, first_page, start) && is_red(*this, end, end_of_pages)) return true;
    paint_red(*this, first_page, start);
    paint_red(*this, end, end_of_pages);
    return false;
}

DeviceAccess::DeviceAccess() {
    if (protection_key >= 0) pkey_set(protection_key, 0);
}

DeviceAccess::~DeviceAccess() {
    if (protection_key >= 0) pkey_set(protection_key, PKEY_DISABLE_ACCESS);
}

void reserve_address_space() {
    void *space = mmap(nullptr, ADDRESS_SPACE, PROT_NONE, RESERVED, -1, 0);
    if (space == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY);
    space_start = space_cursor = uintptr_t(space);
    protection_key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
}

bool in_address_space(uintptr_t address) { return space_start && address - space_start < ADDRESS_SPACE; }

std::shared_ptr<Allocation> allocation_at(uintptr_t address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    const auto &allocation = std::prev(after)->second;
    return address <= allocation->end && allocation->live() ? allocation : nullptr;
}

std::shared_ptr<Allocation> checked_range(const char *role, uintptr_t start, size_t bytes, Memory memory) {
    auto allocation = allocation_at(start);
    const char *defect = nullptr;
    if (!allocation)
        defect = in_address_space(start) ? "is freed or out of bounds" : "is pageable or no memory at all";
    else if (bytes > allocation->end - start)
        defect = "runs past the end of its allocation";
    else if (memory != Memory::Either && memory != allocation->memory)
        defect = memory == Memory::Device ? "is not device memory" : "is not host memory";
    else if (allocation->memory == Memory::Device && allocation->context != current_context())
        defect = "belongs to another context";
    if (defect)
        violate(CUDA_ERROR_INVALID_VALUE, format("%s (%zu bytes at %#zx) %s", role, bytes, start, defect));
    return allocation;
}

extern "C" {

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    return call(__func__, CONTEXT | UNSAFE, [&] { output(pointer) = allocate(bytes, Memory::Device, true); });
}

CUresult cuMemFree_v2(CUdeviceptr pointer) {
    return call(__func__, CONTEXT | RELEASES | UNSAFE, [&] { free_allocation(pointer, Memory::Device); });
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    return call(__func__, CONTEXT | UNSAFE, [&] {
        unsigned known = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
        require(!(flags & ~known), "unknown flags");
        bool mapped = flags & CU_MEMHOSTALLOC_DEVICEMAP;
        output(pointer) = reinterpret_cast<void *>(allocate(bytes, Memory::Pinned, mapped));
    });
}

CUresult cuMemFreeHost(void *pointer) {
    return call(__func__, CONTEXT | RELEASES | UNSAFE,
                [&] { free_allocation(uintptr_t(pointer), Memory::Pinned); });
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
