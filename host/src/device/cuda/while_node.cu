// Tells a WHILE node whether to go on. A driver that cannot link this can still run loop.cu alone.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned int);

// The wait for the host lasts a millisecond or two. After that the graph ends, and the host launches it again once
// there is a batch, so nothing that waits for the device can hang.
constexpr int MAX_POLLS = 1000;

// The counts are across the bus, so they are read only when what they last allowed is used up.
__device__ inline bool await_step(volatile StepCounts* steps, Site site) {
    Counters& counters = *site.counters;
    for (int polls = 0; counters.step >= counters.allowed; ++polls) {
        if (polls == MAX_POLLS || counters.step >= steps->limit) return false;
#if __CUDA_ARCH__ >= 700
        if (polls > 0) __nanosleep(200);
#endif
        const unsigned fetched = steps->fetched, room = steps->room;
        counters.allowed = fetched < room ? fetched : room;
        __threadfence_system();
    }
    return true;
}

extern "C" __global__ void end_step_and_loop(unsigned long long condition, volatile StepCounts* steps, Site site) {
    cudaGraphSetConditional(condition, count_step(steps, site) && await_step(steps, site));
}
