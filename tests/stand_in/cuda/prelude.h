// CUDA C++ for the host compiler. It includes nothing, to keep each compilation short.
// clang-format off

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One host thread runs every block. Thread-local storage gathers the arrays where they can be poisoned.
#define __shared__ thread_local

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

namespace stand_in {

static Geometry geometry;
static Services services;

static thread_local volatile char shared_anchor;
static void touch_shared_memory() { shared_anchor = 0; }

// `extern __shared__ T name[];` is rewritten to take its address from one of these.
struct DynamicShared {
    template <class T> operator T *() const { return static_cast<T *>(services.dynamic_shared); }
};

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;
template <unsigned...> struct Sequence {};

template <auto function> struct Entry;
template <class... A, void (*function)(A...)> struct Entry<function> {
    static constexpr Parameter parameters[] = {{sizeof(A), alignof(A), is_pointer<A>}..., {}};

    template <unsigned... i> static void apply(void *const *arguments, Sequence<i...>) {
        function(*static_cast<A *>(arguments[i])...);
    }
    static void run_thread(void *const *arguments) {
        apply(arguments, Sequence<__integer_pack(unsigned(sizeof...(A)))...>());
    }
    static constexpr Kernel describe(const char *name, unsigned max_threads = 1024, unsigned = 0) {
        return {name, max_threads, sizeof...(A), parameters, run_thread};
    }
};

inline unsigned lane() {
    const Index &thread = geometry.thread, &size = geometry.block_size;
    return (thread.x + size.x * (thread.y + size.y * thread.z)) % 32;
}

template <class T> T shuffle(unsigned mask, T value, unsigned source) {
    return __builtin_bit_cast(T, services.shuffle(mask, __builtin_bit_cast(unsigned, value), source));
}

} // namespace stand_in

typedef stand_in::Index uint3, dim3;
static const uint3 &threadIdx = stand_in::geometry.thread, &blockIdx = stand_in::geometry.block;
static const dim3 &blockDim = stand_in::geometry.block_size, &gridDim = stand_in::geometry.grid_size;
constexpr int warpSize = 32;

#define STAND_IN_VECTORS(T, name) \
    struct alignas(8) name##2 { T x, y; }; \
    struct alignas(16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(unsigned, uint)
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(float, float)

inline void __syncthreads(int line = __builtin_LINE()) { stand_in::services.barrier(line); }
inline void __threadfence() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __nanosleep(unsigned nanoseconds) { stand_in::services.sleep(nanoseconds); }
inline void __trap() { stand_in::services.trap(); }

extern "C" void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
    stand_in::services.set_conditional(handle, value);
}

// Threads take turns only at barriers and shuffles, so plain operations are atomic on the device.
#define STAND_IN_ATOMIC_ADD(T) \
    inline T atomicAdd(T *at, T value) { T old = *at; *at = old + value; return old; } \
    inline T atomicExch(T *at, T value) { T old = *at; *at = value; return old; }
#define STAND_IN_ATOMIC_CAS(T) \
    inline T atomicCAS(T *at, T expected, T value) { \
        T old = *at; \
        if (old == expected) *at = value; \
        return old; \
    }
#define STAND_IN_SHUFFLES(T) \
    inline T __shfl_sync(unsigned mask, T value, int lane) { \
        return stand_in::shuffle(mask, value, lane & 31); \
    } \
    inline T __shfl_xor_sync(unsigned mask, T value, int bits) { \
        return stand_in::shuffle(mask, value, (stand_in::lane() ^ bits) & 31); \
    } \
    inline T __shfl_down_sync(unsigned mask, T value, unsigned by) { \
        return stand_in::shuffle(mask, value, stand_in::lane() + (stand_in::lane() + by < 32 ? by : 0)); \
    }
#define STAND_IN_MIN_MAX(T) \
    inline T min(T a, T b) { return b < a ? b : a; } \
    inline T max(T a, T b) { return a < b ? b : a; }
#define STAND_IN_32_BIT(define) define(unsigned) define(int) define(float)
#define STAND_IN_INTEGERS(define) define(unsigned) define(int) define(unsigned long long)
STAND_IN_32_BIT(STAND_IN_SHUFFLES)
STAND_IN_32_BIT(STAND_IN_ATOMIC_ADD) STAND_IN_ATOMIC_ADD(unsigned long long)
STAND_IN_INTEGERS(STAND_IN_ATOMIC_CAS)
STAND_IN_INTEGERS(STAND_IN_MIN_MAX) STAND_IN_MIN_MAX(long long)
STAND_IN_MIN_MAX(long) STAND_IN_MIN_MAX(unsigned long)

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
template <class T> T __ldg(const T *at) { return *at; }

extern "C" void *memcpy(void *, const void *, size_t);
extern "C" void *memset(void *, int, size_t);

#define STAND_IN_EXACT_UNARY(name) \
    extern "C" float name##f(float); \
    extern "C" double name(double); \
    inline float name(float x) { return name##f(x); }
#define STAND_IN_EXACT_BINARY(name) \
    extern "C" float name##f(float, float); \
    extern "C" double name(double, double); \
    inline float name(float x, float y) { return name##f(x, y); }
STAND_IN_EXACT_UNARY(fabs) STAND_IN_EXACT_UNARY(ceil) STAND_IN_EXACT_UNARY(floor) STAND_IN_EXACT_UNARY(rint)
STAND_IN_EXACT_UNARY(trunc) STAND_IN_EXACT_UNARY(round) STAND_IN_EXACT_UNARY(sqrt)
STAND_IN_EXACT_BINARY(fmod) STAND_IN_EXACT_BINARY(fmax) STAND_IN_EXACT_BINARY(fmin)
STAND_IN_EXACT_BINARY(copysign)

namespace stand_in {

// The library's special cases have zeros, infinities or NaN as argument or result, and are exact.
inline bool is_ordinary(double x) { return x != 0 && __builtin_isfinite(x); }

// Moves a result by all the error that it is allowed. The arguments pick the direction, so it is repeatable.
template <class Bits, class Real> Real perturbed(Real exact, unsigned ulps, double x, double y = 1) {
    if (!is_ordinary(x) || !is_ordinary(y) || !__builtin_isnormal(exact)) return exact;
    const unsigned long long odd = 0x9e3779b97f4a7c15;
    auto hash = __builtin_bit_cast(unsigned long long, x) + 3 * __builtin_bit_cast(unsigned long long, y);
    for (int round = 0; round < 2; ++round) hash = (hash ^ hash >> 32) * odd;
    const Bits bits = __builtin_bit_cast(Bits, exact);
    const Real moved = __builtin_bit_cast(Real, hash >> 63 ? bits + ulps : bits - ulps);
    return __builtin_isfinite(moved) ? moved : exact;
}

} // namespace stand_in

// The errors, in units in the last place, are those of the programming guide's tables.
#define STAND_IN_INEXACT(name, float_ulps, double_ulps) \
    inline float name##f(float x) { \
        return stand_in::perturbed<unsigned>(float(__builtin_##name(x)), float_ulps, x); \
    } \
    inline double name(double x) { return stand_in::perturbed<size_t>(__builtin_##name(x), double_ulps, x); } \
    inline float name(float x) { return name##f(x); }
STAND_IN_INEXACT(cos, 2, 2) STAND_IN_INEXACT(sin, 2, 2) STAND_IN_INEXACT(tan, 4, 2) STAND_IN_INEXACT(tanh, 2, 1)
STAND_IN_INEXACT(acos, 2, 2) STAND_IN_INEXACT(asin, 2, 2) STAND_IN_INEXACT(atan, 2, 2) STAND_IN_INEXACT(cosh, 2, 1)
STAND_IN_INEXACT(acosh, 4, 3) STAND_IN_INEXACT(asinh, 3, 3) STAND_IN_INEXACT(atanh, 3, 2) STAND_IN_INEXACT(sinh, 3, 2)
STAND_IN_INEXACT(exp, 2, 1) STAND_IN_INEXACT(exp2, 2, 1) STAND_IN_INEXACT(expm1, 1, 1)
STAND_IN_INEXACT(log, 1, 1) STAND_IN_INEXACT(log2, 1, 1) STAND_IN_INEXACT(log1p, 1, 1)
STAND_IN_INEXACT(erf, 2, 2) STAND_IN_INEXACT(erfc, 4, 5)
inline float powf(float x, float y) {
    return x == 1 ? 1 : stand_in::perturbed<unsigned>(float(__builtin_pow(x, y)), 4, x, y);
}
inline double pow(double x, double y) { return x == 1 ? 1 : stand_in::perturbed<size_t>(__builtin_pow(x, y), 2, x, y); }
inline float pow(float x, float y) { return powf(x, y); }
extern "C" float fmaf(float, float, float);
inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) { return stand_in::perturbed<unsigned>(float(1 / sqrt(double(x))), 2, x); }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline int abs(int x) { return x < 0 ? -x : x; }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
