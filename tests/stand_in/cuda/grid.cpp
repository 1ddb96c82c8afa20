// One fibre runs a block's threads in a plain loop. Only when a thread has to wait does it keep that fibre,
// and a new one carries on with the loop.
#include "grid.h"
#include "device.h"
#include "faults.h"
#include "fibre.h"

#include <cstring>
#include <link.h>
#include <numeric>
#include <thread>

namespace stand_in {
namespace {

// Visits 0..count forwards, backwards, or in strides from anywhere.
struct Walk {
    uint64_t count, at, stride = 1;

    Walk(uint64_t count, Random &random) : count(count), at(count - 1) {
        uint64_t style = random.below(3);
        if (style == 1) at = 0, stride = count - 1;
        if (style != 2) return;
        at = random.below(count);
        for (stride = random.below(count); std::gcd(stride, count) != 1;) ++stride;
    }
    uint64_t next() {
        at += stride;
        if (at >= count) at -= count;
        return at;
    }
};

Index unflatten(uint64_t flat, Index size) {
    if (flat < size.x) return {unsigned(flat), 0, 0};
    return {unsigned(flat % size.x), unsigned(flat / size.x % size.y), unsigned(flat / size.x / size.y)};
}

struct GpuThread {
    Index index;
    Fibre fibre;
    unsigned offered, source_lane, received;
};

struct Warp {
    unsigned live, shuffling; // One bit per lane.
};

// Static, because a fault abandons the kernel without unwinding.
struct {
    void (*run_thread)(void *const *);
    void *const *arguments;
    Geometry *geometry;
    Conditions *conditions;
    Fibre outside;

    unsigned size, started, running, fibres;
    unsigned order[MAX_THREADS];
    GpuThread threads[MAX_THREADS];

    // The rest is kept only once a thread of the block has waited.
    bool cooperative;
    unsigned live, at_barrier, runnable_count;
    int barrier_line;
    unsigned barrier_queue[MAX_THREADS], runnable[MAX_THREADS];
    Warp warps[MAX_THREADS / WARP];
} block;

void become(unsigned thread) {
    block.running = thread;
    block.geometry->thread = block.threads[thread].index;
}

void begin_cooperating() {
    if (block.cooperative) return;
    block.cooperative = true;
    memset(block.warps, 0, sizeof block.warps);
    // The threads that started before this one have all returned.
    for (unsigned i = block.started - 1; i < block.size; ++i)
        block.warps[block.order[i] / WARP].live |= 1u << block.order[i] % WARP;
    block.live = block.size - block.started + 1;
}

void release_barrier_if_full() {
    if (block.at_barrier != block.live) return;
    for (unsigned i = 0; i < block.at_barrier; ++i)
        block.runnable[block.runnable_count++] = block.barrier_queue[i];
    block.at_barrier = 0;
}

void release_shuffle_if_full(unsigned warp_number) {
    Warp &warp = block.warps[warp_number];
    if (warp.shuffling != warp.live) return;
    GpuThread *lanes = block.threads + warp_number * WARP;
    for (unsigned rest = warp.shuffling; rest; rest &= rest - 1) {
        unsigned lane = __builtin_ctz(rest), source = lanes[lane].source_lane;
        if (!(warp.live >> source & 1))
            fault(CUDA_ERROR_LAUNCH_FAILED, "a shuffle reads lane %u, which has returned or is absent",
                  source);
        lanes[lane].received = lanes[source].offered;
        block.runnable[block.runnable_count++] = warp_number * WARP + lane;
    }
    warp.shuffling = 0;
}

void retire(unsigned thread) {
    --block.live;
    block.warps[thread / WARP].live &= ~(1u << thread % WARP);
    release_shuffle_if_full(thread / WARP);
    release_barrier_if_full();
}

void start_threads();

// The latest to be released runs first, so a warp gets as far ahead as it legally can.
void suspend(Fibre *self) {
    if (block.runnable_count) {
        become(block.runnable[--block.runnable_count]);
        Fibre *next = &block.threads[block.running].fibre;
        if (next != self) switch_fibre(self, *next);
    } else if (block.started < block.size) {
        switch_fibre(self, new_fibre(block.fibres++, start_threads));
    } else if (block.cooperative && block.live) {
        fault(CUDA_ERROR_LAUNCH_FAILED, "part of a warp waits at a shuffle, and the rest at a barrier");
    } else {
        switch_fibre(self, block.outside);
    }
}

void start_threads() {
    while (block.started < block.size) {
        become(block.order[block.started++]);
        block.run_thread(block.arguments);
        if (block.cooperative) retire(block.running);
    }
    Fibre finished;
    suspend(&finished);
}

void barrier(int line) {
    begin_cooperating();
    if (block.at_barrier && line != block.barrier_line)
        fault(CUDA_ERROR_LAUNCH_FAILED, "threads wait at different barriers, on lines %d and %d",
              block.barrier_line, line);
    block.barrier_line = line;
    block.barrier_queue[block.at_barrier++] = block.running;
    release_barrier_if_full();
    suspend(&block.threads[block.running].fibre);
}

unsigned shuffle(unsigned mask, unsigned value, unsigned source_lane) {
    if (mask != ~0u) fault(CUDA_ERROR_LAUNCH_FAILED, "shuffles with a partial mask are not modelled");
    begin_cooperating();
    GpuThread &self = block.threads[block.running];
    self.offered = value;
    self.source_lane = source_lane;
    block.warps[block.running / WARP].shuffling |= 1u << block.running % WARP;
    release_shuffle_if_full(block.running / WARP);
    suspend(&self.fibre);
    return self.received;
}

// Kernels count these to bound a wait. The system's shortest sleep is far longer than most of them, so they
// add up until a real sleep is due.
void nap(unsigned nanoseconds) {
    static unsigned owed = 0;
    owed += std::min(nanoseconds, 1'000'000u);
    if (owed < 25'000) return;
    std::this_thread::sleep_for(std::chrono::nanoseconds(owed));
    owed = 0;
}

void set_conditional(unsigned long long handle, unsigned value) {
    if (!block.conditions || !block.conditions->contains(handle))
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "cudaGraphSetConditional outside the graph that owns the handle");
    block.conditions->at(handle) = value;
}

void find_static_shared(HostProgram &program) {
    program.exports->touch_shared_memory();
    auto visit = [](dl_phdr_info *library, size_t, void *data) {
        auto &sought = *static_cast<HostProgram *>(data);
        if (sought.path != library->dlpi_name) return 0;
        sought.shared = library->dlpi_tls_data;
        for (int i = 0; i < library->dlpi_phnum; ++i)
            if (sought.shared && library->dlpi_phdr[i].p_type == PT_TLS)
                sought.shared_bytes = library->dlpi_phdr[i].p_memsz;
        return 1;
    };
    dl_iterate_phdr(visit, &program);
}

char *dynamic_shared(unsigned bytes) {
    constexpr size_t room = 256 << 10;
    static char *end = map_between_guards(room) + room;
    return end - (bytes + 15) / 16 * 16;
}

} // namespace

void run_grid(const Launch &launch, void *const *arguments, const Occasion &occasion) {
    HostProgram &program = *launch.program;
    if (!program.shared) find_static_shared(program);
    char *dynamic = dynamic_shared(launch.dynamic_shared_bytes);
    *program.exports->services = {barrier, shuffle, nap, trap, set_conditional, dynamic};
    block.run_thread = launch.kernel->run_thread;
    block.arguments = arguments;
    block.conditions = occasion.scope;
    block.geometry = program.exports->geometry;
    block.geometry->block_size = launch.block;
    block.geometry->grid_size = launch.grid;
    block.size = launch.block.x * launch.block.y * launch.block.z;

    Random random{occasion.seed};
    Walk threads(block.size, random), blocks(uint64_t(launch.grid.x) * launch.grid.y * launch.grid.z, random);
    for (unsigned i = 0; i < block.size; ++i) {
        block.order[i] = threads.next();
        block.threads[i].index = unflatten(i, launch.block);
    }
    for (uint64_t i = 0; i < blocks.count; ++i) {
        // A kernel that never waits has no use for shared memory, and would pay for this in every block.
        if (i == 0 || block.cooperative) {
            if (program.shared) memset(program.shared, 0xff, program.shared_bytes);
            memset(dynamic, 0xff, launch.dynamic_shared_bytes);
        }
        block.geometry->block = unflatten(blocks.next(), launch.grid);
        block.started = block.fibres = block.at_barrier = block.runnable_count = 0;
        block.cooperative = false;
        suspend(&block.outside);
    }
}

} // namespace stand_in
