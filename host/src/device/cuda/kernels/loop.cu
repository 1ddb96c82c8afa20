// A sunk loop's own kernels: its batches in, its results out, and whether to go on.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned int);

// The wait for the host lasts a millisecond or two. After that the graph ends, and the host launches it again once
// there is a batch, so nothing that waits for the device can hang.
constexpr int PATIENCE_POLLS = 1000;

constexpr int PARTS = 8;

// Each step has the next slot of a ring. A part is one tensor, and its place within a slot.
struct Exchange {
    char* ring;
    Wide slot_bytes, slots;
    struct {
        char* tensor;
        Wide offset, bytes;
    } parts[PARTS];
};

// The accesses are volatile because the host changes a slot between two steps' uses of it.
template <class Word>
__device__ void copy_words(char* target, const char* source, Wide first, Wide end) {
    for (Wide i = first + blockIdx.x * BLOCK + threadIdx.x; i < end; i += gridDim.x * BLOCK) {
        reinterpret_cast<volatile Word*>(target)[i] = reinterpret_cast<const volatile Word*>(source)[i];
    }
}

extern "C" __global__ void exchange(Exchange slots, int is_inward, Site site) {
    const auto part = slots.parts[blockIdx.y];
    char* slot = slots.ring + site.counters->step % slots.slots * slots.slot_bytes + part.offset;
    char* target = is_inward ? part.tensor : slot;
    const char* source = is_inward ? slot : part.tensor;
    const Wide words = reinterpret_cast<Wide>(part.tensor) % 8 == 0 ? part.bytes / 8 : 0;
    copy_words<Wide>(target, source, 0, words);
    copy_words<char>(target, source, words * 8, part.bytes);
}

// A step that failed is not counted, so the host never takes its results.
__device__ inline bool count_step(Site site) {
    if (site.counters->has_failed) return false;
    __threadfence_system();
    site.mailbox->done = ++site.counters->step;
    return true;
}

// The mailbox is across the bus, so it is read only when what it last allowed is used up.
__device__ inline bool await_step(Site site) {
    Counters& counters = *site.counters;
    for (int polls = 0; counters.step >= counters.allowed; ++polls) {
        if (polls == PATIENCE_POLLS || counters.step >= site.mailbox->limit) return false;
#if __CUDA_ARCH__ >= 700
        if (polls > 0) __nanosleep(200);
#endif
        const unsigned fetched = site.mailbox->fetched, room = site.mailbox->room;
        counters.allowed = fetched < room ? fetched : room;
        __threadfence_system();
    }
    return true;
}

extern "C" __global__ void end_step(Site site) { count_step(site); }

extern "C" __global__ void end_step_and_loop(unsigned long long condition, Site site) {
    cudaGraphSetConditional(condition, count_step(site) && await_step(site));
}
