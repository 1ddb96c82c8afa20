#include "descriptors.h"

#include <cstring>

namespace stand_in {
namespace {

Shape list_of(const int64_t *values, uint64_t count) {
    require(values || count == 0, "a list is null");
    return Shape(values, values + count);
}

} // namespace

extern "C" {

// The first phase of an operator judges the rest.
aclTensor *aclCreateTensor(const int64_t *dims, uint64_t rank, aclDataType type, const int64_t *strides,
                           int64_t offset, aclFormat layout, const int64_t *storage_dims,
                           uint64_t storage_rank, void *data) {
    return construct<aclTensor, Tensor>(__func__, [&](Tensor &tensor) {
        tensor.layout = layout;
        tensor.storage = uintptr_t(data);
        tensor.offset = offset;
        tensor.storage_count = product(list_of(storage_dims, storage_rank));
        auto *first = reinterpret_cast<void *>(tensor.storage + offset * size_of(type));
        tensor.view = dense_view(first, type, list_of(dims, rank));
        if (strides) tensor.view.strides = list_of(strides, rank);
    });
}

aclScalar *aclCreateScalar(void *value, aclDataType type) {
    return construct<aclScalar, Scalar>(__func__, [&](Scalar &scalar) {
        require(value && size_of(type), "the value is null, or its type is not modelled");
        auto copy = std::make_shared<int64_t>();
        memcpy(copy.get(), value, size_of(type));
        scalar.view = dense_view(copy.get(), type, {});
        scalar.view.scalar = copy;
    });
}

aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t count) {
    return construct<aclIntArray, IntArray>(__func__,
                                            [&](IntArray &array) { array.values = list_of(values, count); });
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor) { return destruct<Tensor>(__func__, tensor); }
aclnnStatus aclDestroyScalar(const aclScalar *scalar) { return destruct<Scalar>(__func__, scalar); }
aclnnStatus aclDestroyIntArray(const aclIntArray *array) { return destruct<IntArray>(__func__, array); }
}

} // namespace stand_in
