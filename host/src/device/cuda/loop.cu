// A sunk loop's own kernels: its batches in, its results out, and its count of steps.

// In pinned memory; see `StepCounts` in accelerator/replay/feed.rs.
struct StepCounts {
    unsigned fetched, room, limit, unused[13], done;
};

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
__device__ inline bool count_step(volatile StepCounts* steps, Site site) {
    if (site.counters->has_failed) return false;
    __threadfence_system();
    steps->done = ++site.counters->step;
    return true;
}

extern "C" __global__ void end_step(volatile StepCounts* steps, Site site) { count_step(steps, site); }
