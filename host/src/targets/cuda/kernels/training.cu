// The gradient of each function of scalar.cu, as in ir/derivatives.rs, and the optimisers' updates.

FUNCTION float only_if(bool passes, float g) { return passes ? g : 0.0f; }

FUNCTION float grad_fabsf(float g, float x) { return x < 0.0f ? -g : only_if(x > 0.0f, g); }
FUNCTION float grad_acosf(float g, float x) { return -g / sqrtf((1.0f - x) * (1.0f + x)); }
FUNCTION float grad_acoshf(float g, float x) { return g / (sqrtf(x - 1.0f) * sqrtf(x + 1.0f)); }
FUNCTION float grad_asinf(float g, float x) { return g / sqrtf((1.0f - x) * (1.0f + x)); }
FUNCTION float grad_asinhf(float g, float x) { return g / sqrtf(1.0f + x * x); }
FUNCTION float grad_atanf(float g, float x) { return g / (1.0f + x * x); }
FUNCTION float grad_atanhf(float g, float x) { return g / ((1.0f - x) * (1.0f + x)); }
FUNCTION float grad_ceilf(float, float) { return 0.0f; }
FUNCTION float grad_floorf(float, float) { return 0.0f; }
FUNCTION float grad_rintf(float, float) { return 0.0f; }
FUNCTION float grad_clip(float g, float y, float low, float high) { return only_if(y > low && y < high, g); }
FUNCTION float grad_cosf(float g, float x) { return -g * sinf(x); }
FUNCTION float grad_coshf(float g, float x) { return g * sinhf(x); }
FUNCTION float grad_elu(float g, float x, float alpha) { return x > 0.0f ? g : g * alpha * expf(x); }
FUNCTION float grad_leaky_relu(float g, float x, float alpha) { return x > 0.0f ? g : g * alpha; }
FUNCTION float grad_erff(float g, float x) { return g * TWO_OVER_ROOT_PI * expf(-x * x); }
FUNCTION float grad_expf(float g, float y) { return g * y; }
FUNCTION float grad_gelu(float g, float x) {
    return g * (gelu_gate(x) + 0.5f * x * ROOT_TWO_OVER_PI * expf(-0.5f * x * x));
}
FUNCTION float grad_scaled_gelu(float g, float x, float scale) { return grad_gelu(g, scale * x); }
FUNCTION float grad_gelu_tanh(float g, float x) {
    const float gate = gelu_tanh_gate(x), inner = ROOT_TWO_OVER_PI * (1.0f + 3.0f * 0.044715f * x * x);
    return g * (gate + 2.0f * gate * (1.0f - gate) * x * inner);
}
FUNCTION float grad_hard_sigmoid(float g, float y, float alpha, float) { return grad_clip(g * alpha, y, 0.0f, 1.0f); }
FUNCTION float grad_hard_swish(float g, float x) {
    return x >= 3.0f ? g : only_if(x > -3.0f, g * (x * (1.0f / 3.0f) + 0.5f));
}
FUNCTION float grad_logf(float g, float x) { return g / x; }
FUNCTION float grad_negate(float g, float) { return -g; }
FUNCTION float grad_reciprocal(float g, float y) { return -g * y * y; }
FUNCTION float grad_sigmoid(float g, float y) { return g * y * (1.0f - y); }
FUNCTION float grad_silu(float g, float x) { return g * sigmoid(x) * (1.0f + x * (1.0f - sigmoid(x))); }
FUNCTION float grad_sinf(float g, float x) { return g * cosf(x); }
FUNCTION float grad_sinhf(float g, float x) { return g * coshf(x); }
FUNCTION float grad_softplus(float g, float x) { return g * sigmoid(x); }
FUNCTION float grad_sqrtf(float g, float y) { return g * 0.5f / y; }
FUNCTION float grad_tanf(float g, float y) { return g * (1.0f + y * y); }
FUNCTION float grad_tanhf(float g, float y) { return g * (1.0f - y * y); }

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
