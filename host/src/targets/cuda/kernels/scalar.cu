// The functions of elements, with the meanings of ir/functions.rs: integers wrap, NaN wins, and a bool is 0 or 1.

#define FUNCTION __device__ __forceinline__

template <class T> struct Limits;
template <> struct Limits<float> {
    using Wrapping = float;
    static constexpr bool IS_FLOAT = true;
    static FUNCTION float lowest() { return __uint_as_float(0xff800000u); }
    static FUNCTION float highest() { return __uint_as_float(0x7f800000u); }
};
template <class T, class Unsigned, T LOWEST, T HIGHEST> struct IntegerLimits {
    using Wrapping = Unsigned;
    static constexpr bool IS_FLOAT = false;
    static FUNCTION T lowest() { return LOWEST; }
    static FUNCTION T highest() { return HIGHEST; }
};
template <> struct Limits<Wide> : IntegerLimits<Wide, unsigned long long, -0x7fffffffffffffff - 1, 0x7fffffffffffffff> {};
template <> struct Limits<int> : IntegerLimits<int, unsigned, -0x7fffffff - 1, 0x7fffffff> {};
template <> struct Limits<Bool> : IntegerLimits<Bool, unsigned, 0, 1> {};

template <class T> using Wrapping = typename Limits<T>::Wrapping;

// NaN becomes 0, and what does not fit becomes the nearest that does.
template <class T, class Real> FUNCTION T saturate(Real x) {
    if (x != x) return 0;
    if (x <= Real(Limits<T>::lowest())) return Limits<T>::lowest();
    return x >= Real(Limits<T>::highest()) ? Limits<T>::highest() : T(x);
}

template <class T, class From> FUNCTION T cast(From x) {
    if constexpr (sizeof(T) == 1) return x != 0;
    else if constexpr (Limits<From>::IS_FLOAT && !Limits<T>::IS_FLOAT) return saturate<T>(x);
    else return T(x);
}

template <class T> FUNCTION T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> FUNCTION T subtract(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> FUNCTION T multiply(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
// It is never fused with a sum, so an expression has one value wherever it is read. A softmax subtracts two such.
template <> FUNCTION float multiply(float a, float b) { return __fmul_rn(a, b); }
template <class T> FUNCTION T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> FUNCTION T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> FUNCTION T prelu(T x, T slope) { return x < 0 ? multiply(x, slope) : x; }
template <class T> FUNCTION T second(T, T b) { return b; }
template <class T> FUNCTION T choose(Bool condition, T a, T b) { return condition ? a : b; }
template <class T> FUNCTION Bool equal(T a, T b) { return a == b; }
template <class T> FUNCTION Bool not_equal(T a, T b) { return a != b; }
template <class T> FUNCTION Bool less(T a, T b) { return a < b; }
template <class T> FUNCTION Bool less_or_equal(T a, T b) { return a <= b; }
template <class T> FUNCTION T bits_and(T a, T b) { return a & b; }
template <class T> FUNCTION T bits_or(T a, T b) { return a | b; }
template <class T> FUNCTION T bits_xor(T a, T b) { return a ^ b; }
template <class T> FUNCTION T shift_left(T a, T b) { return Wrapping<T>(b) < 8 * sizeof(T) ? T(Wrapping<T>(a) << b) : 0; }
template <class T> FUNCTION T shift_right(T a, T b) { return a >> (Wrapping<T>(b) < 8 * sizeof(T) ? b : 8 * sizeof(T) - 1); }

template <class T> FUNCTION T divide(T a, T b, Site site) {
    if constexpr (!Limits<T>::IS_FLOAT) {
        if (b == 0) report(site, DIVISION_BY_ZERO, 0, 0);
        if (b == 0 || b == -1) return multiply(a, b);
    }
    return a / b;
}

template <class T> FUNCTION T truncated_remainder(T a, T b, Site site) {
    if constexpr (Limits<T>::IS_FLOAT) return fmodf(a, b);
    else return subtract(a, multiply(divide(a, b, site), b));
}

template <class T> FUNCTION T modulo(T a, T b, Site site) {
    const T rest = truncated_remainder(a, b, site);
    return rest != 0 && (rest < 0) != (b < 0) ? add(rest, b) : rest;
}

template <class T> FUNCTION T wrapping_power(T base, unsigned exponent) {
    T result = 1;
    for (; exponent != 0; exponent /= 2, base *= base) {
        if (exponent % 2 == 1) result *= base;
    }
    return result;
}

// The library's pow can be two units in the last place short of a whole number, and would then truncate to the one
// below. So each power that is whole is worked out in integers.
template <class T> FUNCTION T saturating_power(Wide base, double exponent) {
    // Only a perfect square has a whole power whose exponent is a fraction.
    for (; exponent != trunc(exponent) && base > 1; exponent *= 2) {
        const Wide root = Wide(rint(sqrt(double(base))));
        if (multiply(root, root) != base) break;
        base = root;
    }
    const double rough = pow(double(base), exponent);
    if (fabs(fabs(rough) - 1) < 1e-15) return saturate<T>(rint(rough));
    if (exponent != trunc(exponent) || fabs(rough) < 1 || fabs(rough) > 1e19) return saturate<T>(rough);

    using Size = Wrapping<Wide>;
    const Size size = wrapping_power(base < 0 ? 0 - Size(base) : Size(base), unsigned(exponent));
    if (size > Size(Limits<T>::highest())) return rough < 0 ? Limits<T>::lowest() : Limits<T>::highest();
    return rough < 0 ? -T(size) : T(size);
}

template <class T, class Exponent> FUNCTION T power(T base, Exponent exponent) {
    if constexpr (Limits<T>::IS_FLOAT) {
        // Unlike powf, this is exact wherever a float can be, as for the powers of two.
        return exponent == 2.0f ? multiply(base, base) : float(pow(double(base), double(exponent)));
    } else if (Limits<Exponent>::IS_FLOAT || exponent < 0 || Wide(exponent) > 0xffffffff) {
        return saturating_power<T>(base, double(exponent));
    } else {
        return T(wrapping_power(Wrapping<T>(base), unsigned(exponent)));
    }
}

constexpr float ROOT_HALF = 0.70710678f, TWO_OVER_ROOT_PI = 1.12837917f, ROOT_TWO_OVER_PI = 0.79788456f;

FUNCTION float clip(float x, float low, float high) {
    const float raised = x < low ? low : x;
    return raised > high ? high : raised;
}
FUNCTION float elu(float x, float alpha) { return x < 0.0f ? alpha * expm1f(x) : x; }
FUNCTION float hard_sigmoid(float x, float alpha, float beta) { return clip(alpha * x + beta, 0.0f, 1.0f); }
FUNCTION float hard_swish(float x) { return x * hard_sigmoid(x, 1.0f / 6.0f, 0.5f); }
FUNCTION float leaky_relu(float x, float alpha) { return prelu(x, alpha); }
FUNCTION float negate(float x) { return -x; }
FUNCTION float reciprocal(float x) { return 1.0f / x; }
FUNCTION float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
FUNCTION float silu(float x) { return x / (1.0f + expf(-x)); }
FUNCTION float softplus(float x) { return larger(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// These are (1 + erf) / 2 and (1 + tanh) / 2, in forms that reach 0 even if those functions never quite reach -1.
FUNCTION float gelu_gate(float x) { return 0.5f * erfcf(-x * ROOT_HALF); }
FUNCTION float gelu_tanh_gate(float x) { return sigmoid(2.0f * ROOT_TWO_OVER_PI * (x + 0.044715f * x * x * x)); }
FUNCTION float gelu(float x) { return x * gelu_gate(x); }
FUNCTION float scaled_gelu(float x, float scale) { return x * gelu_gate(scale * x); }
FUNCTION float gelu_tanh(float x) { return x * gelu_tanh_gate(x); }

// Fills the output from an input of the same shape, into which any elementwise chain has been fused.
template <Index COUNT, class X, class Y> __device__ void map(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) { y(i) = x(i); });
}
