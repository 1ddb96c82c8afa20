// The limits of the pretended device.
#pragma once

#include "core.h"

namespace stand_in {

constexpr unsigned MAX_THREADS = 1024, WARP = 32;
constexpr unsigned MAX_BLOCK[3] = {1024, 1024, 64};
constexpr unsigned MAX_GRID[3] = {0x7fffffff, 65535, 65535};
constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 227 << 10;
constexpr size_t MAX_PITCH = 0x7fffffff;

Context &context_of(CUcontext handle);

} // namespace stand_in
