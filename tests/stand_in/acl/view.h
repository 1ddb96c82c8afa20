// Strided views of tensors, and the loops that read and write them.
#pragma once

#include <acl/acl.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace stand_in {

using Shape = std::vector<int64_t>;

struct View {
    char *data = nullptr; // The first element. Only the device's thread may look there.
    aclDataType type = ACL_FLOAT;
    Shape shape, strides;
    std::shared_ptr<void> scalar = {}; // Holds the value, if the view is of a scalar.

    size_t rank() const { return shape.size(); }
    int64_t count() const;
    // Elements from the first to just past the last.
    int64_t span() const;
    bool contiguous() const;

    View broadcast(const Shape &to) const;
    View narrow(size_t axis, int64_t start, int64_t length) const;
    // Moves these axes, in order, behind the others.
    View with_last(const std::vector<size_t> &axes) const;
    // Each element's distance from the first, in row-major order.
    std::vector<int64_t> offsets() const;
};

// Zero for a type that is not modelled.
size_t size_of(aclDataType type);
bool is_float(aclDataType type);
int64_t product(const Shape &shape, size_t from = 0, size_t to = SIZE_MAX);
Shape dense_strides(const Shape &shape);
View dense_view(void *data, aclDataType type, const Shape &shape);

// Arithmetic is done in float, double or int64_t, whichever holds the type exactly.
template <class Body> void with_arithmetic(aclDataType type, const Body &body) {
    if (type == ACL_DOUBLE)
        body(double());
    else if (is_float(type))
        body(float());
    else
        body(int64_t());
}

// These convert between a view and its elements in row-major order.
template <class T> std::vector<T> read_all(const View &view);
template <class T> void write_all(const View &view, const std::vector<T> &values);

// Computes `count` results from up to three rows of operands.
template <class T>
using Kernel = void (*)(T *__restrict out, const T *a, const T *b, const T *c, size_t count);
// Broadcasts the inputs. Integer results wrap round as `result` would, before they convert to the output's
// type.
template <class T>
void map_views(const View &out, std::vector<View> inputs, Kernel<T> kernel, aclDataType result);
// Broadcasts and converts.
void copy_view(const View &to, const View &from);

} // namespace stand_in
