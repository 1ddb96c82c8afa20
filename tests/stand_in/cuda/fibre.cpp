#include "fibre.h"
#include "device.h"

#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>

#ifndef __x86_64__
#error "switch_fibre is written for x86-64"
#endif

asm(R"(
    .pushsection .text
    .globl switch_fibre
    .hidden switch_fibre
    .type switch_fibre, @function
switch_fibre:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    ret
    .popsection
)");

namespace stand_in {

char *map_between_guards(size_t bytes) {
    constexpr size_t guard = 64 << 10;
    void *region =
        mmap(nullptr, bytes + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED ||
        mprotect(static_cast<char *>(region) + guard, bytes, PROT_READ | PROT_WRITE)) {
        perror("CUDA stand-in: cannot map memory for a kernel");
        abort();
    }
    return static_cast<char *>(region) + guard;
}

Fibre new_fibre(unsigned slot, void (*entry)()) {
    constexpr size_t stack_bytes = 580 << 10, saved_registers = 6;
    static char *stacks[MAX_THREADS];
    if (!stacks[slot]) stacks[slot] = map_between_guards(stack_bytes);
    // Staggered, or the tops of all stacks would compete for the same cache sets.
    auto *top = reinterpret_cast<uintptr_t *>(stacks[slot] + stack_bytes - slot % 21 * 192);
    *--top = 0; // Where a call would have left its return address.
    *--top = reinterpret_cast<uintptr_t>(entry);
    return top - saved_registers;
}

} // namespace stand_in
