// Operands are packed into narrow panels, so that one tile of the result stays in registers.
#include "gemm.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace stand_in {
namespace {

constexpr long TILE_ROWS = 16, TILE_COLUMNS = 4, DEPTH = 256, PANELS = 64;
typedef float Lanes __attribute__((vector_size(32)));

float to_tf32(float value) {
    if (value != value) return value;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu);
}

float to_half(float value) { return _Float16(value); }

// Copies `count` lines of `depth` values, interleaved and padded with zeros to `width` lines.
template <long width>
void pack(float *to, const float *from, long line_step, long depth_step, long count, long depth,
          Precision precision) {
    if (count < width) std::fill_n(to, width * depth, 0.0f);
    for (long p = 0; p < depth; ++p) {
        if (count == width && line_step == 1)
            for (long i = 0; i < width; ++i) to[p * width + i] = from[p * depth_step + i];
        else
            for (long i = 0; i < count; ++i) to[p * width + i] = from[p * depth_step + i * line_step];
    }
    if (precision == Precision::Tf32) std::transform(to, to + width * depth, to, to_tf32);
    if (precision == Precision::Half) std::transform(to, to + width * depth, to, to_half);
}

__attribute__((target_clones("avx2", "default"))) void add_tile(const float *a, const float *b, long depth,
                                                                float alpha, float *c, long ldc, long rows,
                                                                long columns) {
    Lanes sums[TILE_COLUMNS][2] = {};
    auto *a_lanes = reinterpret_cast<const Lanes *>(a);
    for (long p = 0; p < depth; ++p)
        for (long j = 0; j < TILE_COLUMNS; ++j)
            for (long half = 0; half < 2; ++half)
                sums[j][half] += a_lanes[2 * p + half] * b[p * TILE_COLUMNS + j];
    float tile[TILE_COLUMNS][TILE_ROWS];
    __builtin_memcpy(tile, sums, sizeof tile);
    for (long j = 0; j < columns; ++j)
        for (long i = 0; i < rows; ++i) c[j * ldc + i] += alpha * tile[j][i];
}

void add_product(const Product &product, const float *a, const float *b, float *c) {
    alignas(32) static float a_panel[TILE_ROWS * DEPTH], b_panels[PANELS * TILE_COLUMNS * DEPTH];
    long a_row = 1, a_depth = product.a.leading, b_depth = 1, b_column = product.b.leading;
    if (product.a.transposed) std::swap(a_row, a_depth);
    if (product.b.transposed) std::swap(b_depth, b_column);
    long ldc = product.c.leading;

    for (long first = 0; first < product.n; first += PANELS * TILE_COLUMNS)
        for (long p = 0; p < product.k; p += DEPTH) {
            long depth = std::min(DEPTH, product.k - p),
                 last = std::min(product.n, first + PANELS * TILE_COLUMNS);
            for (long j = first; j < last; j += TILE_COLUMNS)
                pack<TILE_COLUMNS>(b_panels + (j - first) * depth, b + j * b_column + p * b_depth, b_column,
                                   b_depth, std::min(TILE_COLUMNS, last - j), depth, product.precision);
            for (long i = 0; i < product.m; i += TILE_ROWS) {
                long rows = std::min(TILE_ROWS, product.m - i);
                pack<TILE_ROWS>(a_panel, a + i * a_row + p * a_depth, a_row, a_depth, rows, depth,
                                product.precision);
                for (long j = first; j < last; j += TILE_COLUMNS)
                    add_tile(a_panel, b_panels + (j - first) * depth, depth, product.alpha, c + j * ldc + i,
                             ldc, rows, std::min(TILE_COLUMNS, last - j));
            }
        }
}

} // namespace

void multiply(const Product &product) {
    for (long batch = 0; batch < product.batches; ++batch) {
        float *c = const_cast<float *>(product.c.data) + batch * product.c.stride;
        for (long j = 0; j < product.n; ++j) {
            float *column = c + j * product.c.leading;
            for (long i = 0; i < product.m; ++i) column[i] = product.beta == 0 ? 0 : product.beta * column[i];
        }
        if (product.alpha != 0)
            add_product(product, product.a.data + batch * product.a.stride,
                        product.b.data + batch * product.b.stride, c);
    }
}

} // namespace stand_in
