// Products and convolutions. The shared gemm is column-major, so it computes the transposed result.
#include "arithmetic.h"

#include <algorithm>

namespace stand_in {
namespace {

// The transpose of the matrix in a view's last two axes. If neither is dense, `copy` holds the elements.
Operand transposed_matrix(const View &view, int64_t offset, std::vector<float> &copy) {
    size_t row = view.rank() - 2, column = row + 1;
    auto *data = reinterpret_cast<float *>(view.data) + offset;
    if (view.strides[column] == 1) return {data, view.strides[row], 0, false};
    if (view.strides[row] == 1) return {data, view.strides[column], 0, true};
    copy = read_all<float>({reinterpret_cast<char *>(data),
                            ACL_FLOAT,
                            {view.shape[row], view.shape[column]},
                            {view.strides[row], view.strides[column]}});
    return {copy.data(), view.shape[column], 0, false};
}

std::vector<int64_t> batch_offsets(View view) {
    view.shape.resize(view.rank() - 2);
    return view.offsets();
}

// Writes one row for each channel and tap, holding what that tap sees at each output position.
void unfold(float *to, const float *image, int64_t channels, const Shape &in, const Shape &out,
            Window window) {
    auto [y, x] = window;
    for (int64_t channel = 0; channel < channels; ++channel, image += in[2] * in[3])
        for (int64_t tap = 0; tap < y.kernel * x.kernel; ++tap)
            for (int64_t i = 0; i < out[2]; ++i, to += out[3]) {
                int64_t row = i * y.stride - y.before + tap / x.kernel * y.dilation;
                int64_t column = tap % x.kernel * x.dilation - x.before;
                bool inside = row >= 0 && row < in[2];
                for (int64_t j = 0; j < out[3]; ++j, column += x.stride)
                    to[j] = inside && column >= 0 && column < in[3] ? image[row * in[3] + column] : 0;
            }
}

} // namespace

void multiply_views(const View &out, const View &a, const View &b, Precision precision) {
    int64_t rows = out.shape[out.rank() - 2], columns = out.shape.back(), depth = a.shape.back();
    std::vector<float> result(out.count()), a_copy, b_copy;
    std::vector<int64_t> a_offsets = batch_offsets(a), b_offsets = batch_offsets(b);
    for (size_t batch = 0; batch < a_offsets.size(); ++batch)
        multiply({columns,
                  rows,
                  depth,
                  1,
                  1,
                  0,
                  transposed_matrix(b, b_offsets[batch], b_copy),
                  transposed_matrix(a, a_offsets[batch], a_copy),
                  {result.data() + batch * rows * columns, columns, 0, false},
                  precision});
    write_all(out, result);
}

void convolve(const View &out, const View &input, const View &weight, const std::optional<View> &bias,
              Window window, int64_t groups, Precision precision) {
    int64_t channels = weight.shape[1], filters = weight.shape[0] / groups, depth = product(weight.shape, 1);
    int64_t positions = product(out.shape, 2);
    std::vector<float> images = read_all<float>(input), weights = read_all<float>(weight);
    std::vector<float> result(out.count()), columns(depth * positions);
    for (int64_t part = 0; part < out.shape[0] * groups; ++part) {
        unfold(columns.data(), images.data() + part * channels * product(input.shape, 2), channels,
               input.shape, out.shape, window);
        multiply({positions,
                  filters,
                  depth,
                  1,
                  1,
                  0,
                  {columns.data(), positions, 0, false},
                  {weights.data() + part % groups * filters * depth, depth, 0, false},
                  {result.data() + part * filters * positions, positions, 0, false},
                  precision});
    }
    if (bias) {
        std::vector<float> shifts = read_all<float>(*bias);
        for (int64_t plane = 0; plane < product(out.shape, 0, 2); ++plane) {
            float shift = shifts[plane % out.shape[1]];
            for (int64_t i = 0; i < positions; ++i) result[plane * positions + i] += shift;
        }
    }
    write_all(out, result);
}

} // namespace stand_in
