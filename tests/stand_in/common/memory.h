// Device and pinned allocations. Each lies between guard pages, with red zones filling its own pages.
#pragma once

#include "core.h"

namespace stand_in {

enum class Memory { Device, Pinned, Either };

struct Allocation : Object {
    Memory memory;
    bool mapped = true; // Whether kernels may use it.
    uintptr_t first_page, start, end, end_of_pages;
    // A NaN, so that stray reads show. It differs between allocations, so that stray copies show too.
    uint32_t red_word;

    bool red_zones_intact() const;
};

// Where the processor has protection keys, a thread can touch device memory only while it holds one of these.
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
};

// Fills a range with a repeated word, and tells whether a range still holds it.
void paint(uintptr_t from, uintptr_t to, uint32_t word);
bool is_painted(uintptr_t from, uintptr_t to, uint32_t word);

inline size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Each driver defines this: the context that new memory is charged to, and goes stale with.
Context &memory_owner();

Allocation &allocate(size_t bytes, Memory memory);
// Does not wait for queued work.
void free_allocation(uintptr_t start, Memory memory);

void reserve_address_space();
bool in_address_space(uintptr_t address);

// The live allocation that holds `address` or ends at it, or null.
std::shared_ptr<Allocation> allocation_at(uintptr_t address);
// The allocation that holds the whole range. Anything else is a violation, which names `role`.
std::shared_ptr<Allocation> checked_range(const char *role, uintptr_t start, size_t bytes, Memory memory);

} // namespace stand_in
