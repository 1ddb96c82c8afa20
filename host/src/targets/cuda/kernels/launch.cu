// What every kernel shares. The host's twins of these structs are in device/cuda/mailbox.rs.

// A tensor has at most 2^31 elements, so positions can wrap on the way and still come out right.
using Index = unsigned;
// For the elements of a broadcast that is never stored, which can be more.
using LongIndex = unsigned long long;
using Wide = long long;
using Bool = unsigned char;

constexpr Index BLOCK = 256;

// In pinned memory.
struct Mailbox {
    unsigned fault, kernel;
    Wide value, bound;
};

// In device memory, and zeroed for each launch.
struct Counters {
    unsigned step, allowed, has_failed;
};

struct Site {
    Counters* counters;
    volatile Mailbox* mailbox;
    Wide kernel;
};

enum Fault : unsigned { BAD_INDEX = 1, BAD_LABEL, DIVISION_BY_ZERO };

// Only a launch's first fault is kept. The kernel goes on with a harmless value.
__device__ inline void report(Site site, Fault fault, Wide value, Wide bound) {
    if (atomicCAS(&site.counters->has_failed, 0u, 1u) == 0u) {
        site.mailbox->value = value;
        site.mailbox->bound = bound;
        site.mailbox->kernel = unsigned(site.kernel);
        __threadfence_system();
        site.mailbox->fault = fault;
    }
}

// Shares the numbers below `count` among the threads of any grid.
template <class Visit>
__device__ __forceinline__ void for_each(Index count, Visit visit) {
    for (Index i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK) visit(i);
}
