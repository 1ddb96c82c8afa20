// The padding that device blocks carry, and that operators may write.
#pragma once

#include "memory.h"

namespace stand_in {

inline size_t padded(size_t bytes) { return round_up(bytes, 32) + 32; }

} // namespace stand_in
