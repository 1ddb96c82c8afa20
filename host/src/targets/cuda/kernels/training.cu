// The chain rule for each function of scalar.cu, as in ops/slope.rs, and the optimisers' updates.

FUNCTION float only_if(bool passes, float g) { return passes ? g : 0.0f; }

FUNCTION float chain_fabsf(float g, float x) { return x < 0.0f ? -g : only_if(x > 0.0f, g); }
FUNCTION float chain_ceilf(float, float) { return 0.0f; }
FUNCTION float chain_floorf(float, float) { return 0.0f; }
FUNCTION float chain_rintf(float, float) { return 0.0f; }
FUNCTION float chain_clip(float g, float y, float low, float high) { return only_if(y > low && y < high, g); }
FUNCTION float chain_cosf(float g, float x) { return -g * sinf(x); }
FUNCTION float chain_elu(float g, float x, float alpha) { return x > 0.0f ? g : g * alpha * expf(x); }
FUNCTION float chain_leaky_relu(float g, float x, float alpha) { return x > 0.0f ? g : g * alpha; }
FUNCTION float chain_erff(float g, float x) { return g * TWO_OVER_ROOT_PI * expf(-x * x); }
FUNCTION float chain_expf(float g, float y) { return g * y; }
FUNCTION float chain_gelu(float g, float x) {
    return g * (gelu_gate(x) + 0.5f * x * ROOT_TWO_OVER_PI * expf(-0.5f * x * x));
}
FUNCTION float chain_gelu_tanh(float g, float x) {
    const float gate = gelu_tanh_gate(x), inner = ROOT_TWO_OVER_PI * (1.0f + 3.0f * 0.044715f * x * x);
    return g * (gate + 2.0f * gate * (1.0f - gate) * x * inner);
}
FUNCTION float chain_hard_sigmoid(float g, float y, float alpha, float) { return chain_clip(g * alpha, y, 0.0f, 1.0f); }
FUNCTION float chain_hard_swish(float g, float x) {
    return x >= 3.0f ? g : only_if(x > -3.0f, g * (x * (1.0f / 3.0f) + 0.5f));
}
FUNCTION float chain_logf(float g, float x) { return g / x; }
FUNCTION float chain_negate(float g, float) { return -g; }
FUNCTION float chain_reciprocal(float g, float y) { return -g * y * y; }
FUNCTION float chain_sigmoid(float g, float y) { return g * y * (1.0f - y); }
FUNCTION float chain_silu(float g, float x) { return g * sigmoid(x) * (1.0f + x * (1.0f - sigmoid(x))); }
FUNCTION float chain_sinf(float g, float x) { return g * cosf(x); }
FUNCTION float chain_softplus(float g, float x) { return g * sigmoid(x); }
FUNCTION float chain_sqrtf(float g, float y) { return g * 0.5f / y; }
FUNCTION float chain_tanhf(float g, float y) { return g * (1.0f - y * y); }

FUNCTION float blend(float old, float a, float keep, float gain) { return keep * old + gain * a; }
FUNCTION float blend_square(float old, float a, float keep, float gain) { return keep * old + gain * a * a; }

FUNCTION float adam(float old, float mean, float square, float rate, float epsilon) {
    return old - rate * mean / (sqrtf(square) + epsilon);
}

// With the betas as logarithms, 1 - beta^steps keeps its precision in single floats.
FUNCTION float adam(float old, float mean, float square, Wide steps, float rate, float epsilon, float log_beta1,
                    float log_beta2) {
    const float count = float(larger(steps, Wide(1)));
    const float first = -expm1f(count * log_beta1), root_second = sqrtf(-expm1f(count * log_beta2));
    return adam(old, mean, square, rate * root_second / first, epsilon * root_second);
}
