#include "memory.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

namespace stand_in {
namespace {

constexpr size_t PAGE = 4096, GUARD = 8 * PAGE;
// Addresses come round again only after this much, so a pointer into freed memory stays invalid.
constexpr size_t ADDRESS_SPACE = size_t(1) << 40;
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

auto &allocations = leak<std::map<uintptr_t, std::shared_ptr<Allocation>>>();
uintptr_t space_start = 0, space_cursor = 0;
int protection_key = -1;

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

uint8_t painted_byte(uintptr_t address, uint32_t word) { return word >> address % 4 * 8; }

} // namespace

void paint(uintptr_t from, uintptr_t to, uint32_t word) {
    auto *bytes = reinterpret_cast<uint8_t *>(from);
    size_t count = to - from;
    for (size_t i = 0; i < count && i < 4; ++i) bytes[i] = painted_byte(from + i, word);
    for (size_t done = 4; done < count; done *= 2) memcpy(bytes + done, bytes, std::min(done, count - done));
}

bool is_painted(uintptr_t from, uintptr_t to, uint32_t word) {
    auto *bytes = reinterpret_cast<const uint8_t *>(from);
    size_t count = to - from;
    for (size_t i = 0; i < count && i < 4; ++i)
        if (bytes[i] != painted_byte(from + i, word)) return false;
    return count <= 4 || memcmp(bytes, bytes + 4, count - 4) == 0;
}

Allocation &allocate(size_t bytes, Memory memory) {
    require(bytes, "zero bytes");
    size_t &in_use = bytes_in_use(memory_owner(), memory);
    if (bytes > TOTAL_BYTES - in_use) fail(OUT_OF_MEMORY, format("no room for %zu bytes", bytes));

    auto allocation = std::make_shared<Allocation>();
    size_t page_bytes = round_up(bytes, PAGE);
    allocation->memory = memory;
    allocation->context = &memory_owner();
    allocation->generation = memory_owner().generation;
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
        fail(OUT_OF_MEMORY);
    madvise(pages, page_bytes, MADV_HUGEPAGE);

    DeviceAccess access;
    paint(allocation->first_page, allocation->start, allocation->red_word);
    memset(reinterpret_cast<void *>(allocation->start), 0xff, bytes);
    paint(allocation->end, allocation->end_of_pages, allocation->red_word);
    in_use += bytes;
    ++live_objects;
    allocations[allocation->start] = allocation;
    return *allocation;
}

void free_allocation(uintptr_t start, Memory memory) {
    auto allocation = allocation_at(start);
    require(allocation && allocation->start == start, "not the start of a live allocation");
    require(allocation->memory == memory, "device and pinned memory are freed by different calls");
    require(allocation->context == &memory_owner(), "the allocation belongs to another device");

    bool intact = allocation->red_zones_intact();
    size_t page_bytes = allocation->end_of_pages - allocation->first_page;
    mmap(reinterpret_cast<void *>(allocation->first_page), page_bytes, PROT_NONE, RESERVED | MAP_FIXED, -1,
         0);
    bytes_in_use(*allocation->context, memory) -= allocation->end - start;
    allocation->released = true;
    allocations.erase(start);
    --live_objects;
    if (intact) return;
    current_context()->lose(BAD_ACCESS);
    violate(BAD_ACCESS, "something wrote just outside this allocation");
}

// Repaints damage, so that it is reported once.
bool Allocation::red_zones_intact() const {
    DeviceAccess access;
    if (is_painted(first_page, start, red_word) && is_painted(end, end_of_pages, red_word)) return true;
    paint(first_page, start, red_word);
    paint(end, end_of_pages, red_word);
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
    if (space == MAP_FAILED) fail(OUT_OF_MEMORY);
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
    else if (allocation->memory == Memory::Device && allocation->context != &memory_owner())
        defect = "belongs to another device";
    if (defect) violate(BAD_VALUE, format("%s (%zu bytes at %#zx) %s", role, bytes, start, defect));
    return allocation;
}

} // namespace stand_in
