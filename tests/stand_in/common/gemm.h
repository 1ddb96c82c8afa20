// The product of matrices.
#pragma once

namespace stand_in {

// A column-major matrix for each batch.
struct Operand {
    const float *data;
    long leading;
    long long stride;
    bool transposed;
};

// What the inputs are rounded to.
enum class Precision { Full, Tf32, Half };

// C = alpha A B + beta C, where A is m by k and B is k by n after any transposition.
struct Product {
    long m, n, k, batches;
    float alpha, beta;
    Operand a, b, c;
    Precision precision;
};

// For the device's thread only.
void multiply(const Product &product);

} // namespace stand_in
