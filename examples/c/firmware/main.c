// Runs the pipeline of examples/firmware from its .plan file, with a queue that an interrupt fills, and
// checks the result against a plain loop. With PLAN_ON_CHIP it then builds and plans the same graph itself,
// and runs that. The same driver serves the plan in overlapped/, whose ids define PIPELINE_REGIONS.

#include <anabranch.h>

#include "board.h"
#include "pipeline.h"

#define BLOCKS 40
#define CHECK(call) check(call, #call)
#define MEMORY(bytes) (&(anb_memory){(uint64_t[((bytes) + 7) / 8]){0}, bytes, 0})

typedef struct {
    int16_t at[32];
} block;
typedef struct {
    int16_t at[3];
} history;
typedef struct {
    int32_t sum, peak;
    uint32_t digest;
} totals;

extern const char plan_file[], plan_file_end[];

static anb_queue *volatile queue;
static volatile uint32_t next_block;

static void check(anb_status status, const char *call) {
    if (status == ANB_OK) return;
    board_print(call);
    board_print(": ");
    board_print(anb_status_message(status));
    board_exit(false);
}

static block sample(uint32_t number) {
    block samples;
    for (uint32_t at = 0, time = number * 32; at < 32; at++, time++) {
        samples.at[at] = (int16_t)(time % 100 * 20 + (time * 2654435761u >> 24)) - 1000;
    }
    return samples;
}

static void filter(const block *samples, history *before, block *smooth) {
    for (int at = 0; at < 32; at++) {
        smooth->at[at] = (before->at[0] + before->at[1] + before->at[2] + samples->at[at]) / 4;
        *before = (history){{before->at[1], before->at[2], samples->at[at]}};
    }
}

static void reduce(const block *smooth, totals *so_far) {
    for (int at = 0; at < 32; at++) {
        so_far->sum += smooth->at[at];
        if (smooth->at[at] > so_far->peak) so_far->peak = smooth->at[at];
        so_far->digest = so_far->digest * 31 + smooth->at[at];
    }
}

// If the queue is in use or full, the block waits for the next tick.
void on_tick(void) {
    block samples = sample(next_block);
    if (next_block == BLOCKS) {
        anb_queue_finish(queue);
    } else if (anb_queue_put(queue, &samples, sizeof samples) == ANB_OK) {
        next_block++;
    }
}

typedef struct {
    uint32_t filter, reduce;
    // Where the fetch that is waiting for a block puts it, and on which stream.
    void *target;
    uint32_t fetch_stream;
    bool has_ended;
} pipeline;

static uint32_t launch(void *context, const anb_launch *kernel) {
    pipeline *self = context;
    const anb_operand *operands = kernel->operands;
    if (kernel->role == ANB_ROLE_FETCH) {
        self->target = operands[0].data;
        self->fetch_stream = kernel->stream;
    } else if (kernel->role == ANB_ROLE_TAKE) {
        __builtin_memcpy(operands[1].data, operands[0].data, operands[0].bytes);
    } else if (kernel->kernel == self->filter) {
        filter(operands[0].data, operands[1].data, operands[2].data);
    } else if (kernel->kernel == self->reduce) {
        reduce(operands[0].data, operands[1].data);
    } else {
        return ANB_FAILED;
    }
    return ANB_OK;
}

static uint32_t poll(void *context, uint32_t stream) {
    pipeline *self = context;
    if (!self->target || stream != self->fetch_stream) return ANB_OK;
    anb_status status = anb_queue_pop(queue, self->target, sizeof(block));
    if (status == ANB_EMPTY) return ANB_PENDING;
    self->target = NULL;
    self->has_ended = status == ANB_ENDED;
    return self->has_ended ? ANB_OK : status;
}

static uint32_t has_ended(void *context, uint32_t stream) {
    (void)stream;
    return ((pipeline *)context)->has_ended ? ANB_ENDED : ANB_OK;
}

static bool is_right(const totals *found) {
    history before = {0};
    totals expected = {0};
    for (uint32_t number = 0; number < BLOCKS; number++) {
        block samples = sample(number), smooth;
        filter(&samples, &before, &smooth);
        reduce(&smooth, &expected);
    }
    return found->sum == expected.sum && found->peak == expected.peak && found->digest == expected.digest;
}

static void run(const char *origin, const anb_plan *plan, pipeline self) {
    const anb_driver driver = {.context = &self, .launch = launch, .poll = poll, .has_ended = has_ended};
    anb_executor *executor;
    history before = {0};
    totals found = {0};
#ifdef PIPELINE_REGIONS
    // On a real chip, a linker script puts each of these in its own memory.
    anb_memory arenas[] = {*MEMORY(PIPELINE_ARENA_BYTES_TCM), *MEMORY(PIPELINE_ARENA_BYTES_DMA)};
    CHECK(anb_executor_new_in_regions(plan, &driver, MEMORY(512), arenas, PIPELINE_REGIONS, &executor));
#else
    CHECK(anb_executor_new(plan, &driver, MEMORY(512), MEMORY(PIPELINE_ARENA_BYTES), &executor));
#endif
    CHECK(anb_executor_bind(executor, PIPELINE_BUFFER_HISTORY, &before, sizeof before));
    CHECK(anb_executor_bind(executor, PIPELINE_BUFFER_TOTALS, &found, sizeof found));
    CHECK(anb_executor_set_steps(executor, UINT32_MAX));

    anb_queue *blocks;
    CHECK(anb_queue_new(sizeof(block), 4, MEMORY(512), &blocks));
    next_block = 0;
    queue = blocks;
    anb_status status;
    // A tick that comes just before the sleep is made up for by the next.
    while ((status = anb_executor_poll(executor)) == ANB_PENDING) board_sleep();
    check(status, "anb_executor_poll");
    queue = NULL;

    uint32_t steps;
    CHECK(anb_executor_steps_run(executor, &steps));
    CHECK(steps == BLOCKS && is_right(&found) ? ANB_OK : ANB_FAILED);
    CHECK(anb_executor_free(executor));
    CHECK(anb_queue_free(blocks));
    board_print(origin);
    board_print(": the results are right\n");
}

static void run_from_flash(void) {
    anb_plan *plan;
    CHECK(PIPELINE_PLAN_LOAD(plan_file, (uintptr_t)plan_file_end - (uintptr_t)plan_file, MEMORY(512), &plan));
    CHECK(anb_plan_verify(plan, MEMORY(PIPELINE_SCRATCH_BYTES)));
    run("a plan read from flash", plan,
        (pipeline){.filter = PIPELINE_KERNEL_FILTER, .reduce = PIPELINE_KERNEL_REDUCE});
}

#ifdef PLAN_ON_CHIP
// Only the planner needs this.
void anb_panic(void) { board_exit(false); }

#define READ(id, type) {.buffer = id, .bytes = sizeof(type)}
#define WRITE(id, type) {.buffer = id, .bytes = sizeof(type), .is_write = true}

static void plan_and_run(void) {
    anb_graph *graph;
    uint32_t samples, smooth, before, sums, fetch;
    CHECK(anb_graph_new(4, 3, 8, MEMORY(512), &graph));
    CHECK(anb_graph_set_alignment(graph, PIPELINE_ALIGNMENT));
    CHECK(anb_graph_add_buffer(graph, ANB_KIND_FEATURE, sizeof(block), &samples));
    CHECK(anb_graph_add_buffer(graph, ANB_KIND_FEATURE, sizeof(block), &smooth));
    CHECK(anb_graph_add_buffer(graph, ANB_KIND_PARAMETER, sizeof(history), &before));
    CHECK(anb_graph_add_buffer(graph, ANB_KIND_PARAMETER, sizeof(totals), &sums));

    const anb_access sampling[] = {WRITE(samples, block)};
    const anb_access filtering[] = {READ(samples, block), READ(before, history), WRITE(smooth, block),
                                    WRITE(before, history)};
    const anb_access reducing[] = {READ(smooth, block), READ(sums, totals), WRITE(sums, totals)};
    pipeline self = {0};
    CHECK(anb_graph_add_kernel(graph, ANB_ROLE_FETCH, 200, 1 << 1, sampling, 1, &fetch));
    CHECK(anb_graph_add_kernel(graph, ANB_ROLE_STEP, 300, 1 << 0, filtering, 4, &self.filter));
    CHECK(anb_graph_add_kernel(graph, ANB_ROLE_STEP, 100, 1 << 0, reducing, 3, &self.reduce));

    anb_plan *plan;
#ifdef PIPELINE_REGIONS
    anb_memory *scratch = MEMORY(8192);
    anb_region regions[] = {{.capacity = PIPELINE_ARENA_BYTES_TCM}, {.capacity = PIPELINE_ARENA_BYTES_DMA}};
    const anb_preference for_dma = {samples, (uint32_t[]){PIPELINE_REGION_DMA}, 1};
    const anb_memory_map map = {regions, PIPELINE_REGIONS, &for_dma, 1};
    CHECK(anb_plan_new_pipelined(graph, 2, PIPELINE_STEPS_IN_FLIGHT, &map, MEMORY(1024), scratch, &plan));
#else
    anb_graph *hoisted;
    anb_memory *scratch = MEMORY(1024);
    CHECK(anb_graph_hoist(graph, true, MEMORY(768), &hoisted));
    CHECK(anb_plan_new(hoisted, 2, true, MEMORY(512), scratch, &plan));
#endif
    CHECK(anb_plan_verify(plan, scratch));
    run("a plan made on the chip", plan, self);
}
#endif

int main(void) {
    board_start_ticks();
    run_from_flash();
#ifdef PLAN_ON_CHIP
    plan_and_run();
#endif
    return 0;
}
