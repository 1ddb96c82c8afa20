// Allocating and freeing. A free does not wait for queued work.
#include "allocation.h"

namespace stand_in {
namespace {

void allocate_into(void **pointer, size_t asked, size_t reserved, Memory memory) {
    void *&slot = output(pointer);
    require(asked, "zero bytes", ACL_ERROR_INVALID_PARAM);
    // Padding an absurd size wraps it round.
    slot = reinterpret_cast<void *>(allocate(std::max(asked, reserved), memory).start);
}

void check_policy(aclrtMemMallocPolicy policy) {
    require(unsigned(policy) <= ACL_MEM_MALLOC_HUGE1G_ONLY_P2P, "unknown policy");
}

void free_now(void *pointer, Memory memory) {
    require(pointer, "null pointer", ACL_ERROR_INVALID_PARAM);
    free_allocation(uintptr_t(pointer), memory);
}

} // namespace

extern "C" {

aclError aclrtMalloc(void **pointer, size_t bytes, aclrtMemMallocPolicy policy) {
    return call(__func__, CONTEXT, [&] {
        check_policy(policy);
        allocate_into(pointer, bytes, padded(bytes), Memory::Device);
    });
}

aclError aclrtMallocAlign32(void **pointer, size_t bytes, aclrtMemMallocPolicy policy) {
    return call(__func__, CONTEXT, [&] {
        check_policy(policy);
        allocate_into(pointer, bytes, round_up(bytes, 32), Memory::Device);
    });
}

aclError aclrtMallocHost(void **pointer, size_t bytes) {
    return call(__func__, CONTEXT, [&] { allocate_into(pointer, bytes, bytes, Memory::Pinned); });
}

aclError aclrtFree(void *pointer) {
    return call(__func__, CONTEXT | RELEASES, [&] { free_now(pointer, Memory::Device); });
}

aclError aclrtFreeHost(void *pointer) {
    return call(__func__, CONTEXT | RELEASES, [&] { free_now(pointer, Memory::Pinned); });
}

aclError aclrtGetMemInfo(aclrtMemAttr attribute, size_t *free, size_t *total) {
    return call(__func__, CONTEXT, [&] {
        require(unsigned(attribute) <= ACL_HBM_MEM_NORMAL, "the attribute is not modelled");
        output(free) = TOTAL_BYTES - memory_owner().device_bytes;
        output(total) = TOTAL_BYTES;
    });
}
}

} // namespace stand_in
