// Stack switching without the system calls that swapcontext makes.
#pragma once

#include <cstddef>

namespace stand_in {

// A suspended fibre is its stack pointer.
using Fibre = void *;

// Prepares stack number `slot` to run `entry`, which must not return. What was on it is abandoned.
Fibre new_fibre(unsigned slot, void (*entry)());

extern "C" void switch_fibre(Fibre *suspended, Fibre resumed) __attribute__((visibility("hidden")));

// Memory, never freed, with an inaccessible region on each side.
char *map_between_guards(size_t bytes);

} // namespace stand_in
