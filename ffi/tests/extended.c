// Steps in flight and memory regions: planning, loading, verifying and running. It runs in the repository's root.

#include "check.h"

// As in core/tests/version-3.plan.
enum { SAMPLES, SMOOTH, TOTALS };
enum { SAMPLE, FILTER, REDUCE };
enum { TCM, DMA };
enum { BYTES = 64, BATCHES = 7 };

static anb_memory graph_memory, plan_memory, scratch, executor_memory, arenas[2];

static const uint32_t only_dma[] = {DMA};
static const anb_preference samples_in_dma = {SAMPLES, only_dma, 1};

static anb_graph *new_graph(void) {
    anb_graph *graph;
    uint32_t id;
    WITH_MEMORY(graph_memory, anb_graph_new(3, 3, 6, &graph_memory, &graph));
    OK(anb_graph_set_alignment(graph, 4));
    OK(anb_graph_add_buffer(graph, ANB_KIND_FEATURE, BYTES, &id));
    OK(anb_graph_add_buffer(graph, ANB_KIND_FEATURE, BYTES, &id));
    OK(anb_graph_add_buffer(graph, ANB_KIND_PARAMETER, 12, &id));
    const anb_access all[] = {
        {SAMPLES, true, 0, BYTES, 0, 0}, {SAMPLES, false, 0, BYTES, 0, 0}, {SMOOTH, true, 0, BYTES, 0, 0},
        {SMOOTH, false, 0, BYTES, 0, 0}, {TOTALS, false, 0, 12, 0, 0},     {TOTALS, true, 0, 12, 0, 0},
    };
    OK(anb_graph_add_kernel(graph, ANB_ROLE_FETCH, 200, 1 << 1, &all[0], 1, &id));
    OK(anb_graph_add_kernel(graph, ANB_ROLE_STEP, 300, 1 << 0, &all[1], 2, &id));
    OK(anb_graph_add_kernel(graph, ANB_ROLE_STEP, 100, 1 << 0, &all[3], 3, &id));
    return graph;
}

typedef struct {
    anb_operand ring;
    uint32_t fetched, most_ahead, polls;
} state;

static bool lies_in(const anb_operand *operand, const anb_memory *arena) {
    return (uintptr_t)operand->data - (uintptr_t)arena->start <= arena->bytes - operand->bytes;
}

// Each batch holds its step's number plus one, and the totals gather those as decimal digits.
static uint32_t launch(void *context, const anb_launch *kernel) {
    state *self = context;
    const anb_operand *operands = kernel->operands;
    if (kernel->role == ANB_ROLE_FETCH) {
        CHECK(kernel->step == self->fetched++);
        memset(operands[0].data, (int)self->fetched, BYTES);
    } else if (kernel->kernel == REDUCE) {
        uint32_t *digits = operands[2].data;
        *digits = *digits * 10 + *(uint8_t *)operands[0].data;
    } else {
        const anb_operand *ring = &self->ring;
        CHECK(kernel->role == ANB_ROLE_TAKE ||
              operands[0].data == (char *)ring->data + kernel->step % ring->count * ring->stride);
        if (self->fetched - kernel->step > self->most_ahead) self->most_ahead = self->fetched - kernel->step;
        memcpy(operands[1].data, operands[0].data, BYTES);
    }
    if (arenas[DMA].start && kernel->role == ANB_ROLE_FETCH) CHECK(lies_in(&operands[0], &arenas[DMA]));
    if (arenas[DMA].start && kernel->kernel == REDUCE) CHECK(lies_in(&operands[0], &arenas[TCM]));
    return ANB_OK;
}

// Stream 0 is slow, so the fetches run as far ahead as they may.
static uint32_t poll(void *context, uint32_t stream) {
    return stream == 0 && ++((state *)context)->polls % 2 ? ANB_PENDING : ANB_OK;
}

static uint32_t has_ended(void *context, uint32_t stream) {
    (void)stream;
    return ((state *)context)->fetched > BATCHES ? ANB_ENDED : ANB_OK;
}

static anb_executor *new_executor(const anb_plan *plan, const anb_driver *driver) {
    anb_executor *executor;
    size_t regions;
    OK(anb_plan_regions(plan, &regions));
    if (regions <= 1) {
        arenas[0] = allocate(4 * BYTES), arenas[1] = (anb_memory){0};
        WITH_MEMORY(executor_memory, anb_executor_new(plan, driver, &executor_memory, arenas, &executor));
        return executor;
    }
    anb_memory none = {0}, sizes[2] = {0};
    EXPECT(ANB_INVALID, anb_executor_new(plan, driver, &none, sizes, &executor));
    EXPECT(ANB_INVALID, anb_executor_new_in_regions(plan, driver, &none, sizes, 1, &executor));
    EXPECT(ANB_INVALID, anb_executor_new_in_regions(plan, driver, &sizes[1], sizes, 2, &executor));
    EXPECT(ANB_TOO_SMALL, anb_executor_new_in_regions(plan, driver, &none, sizes, 2, &executor));
    for (int region = 0; region < 2; region++) arenas[region] = allocate(sizes[region].needed);
    anb_memory twice[] = {arenas[DMA], arenas[DMA]};
    EXPECT(ANB_INVALID, anb_executor_new_in_regions(plan, driver, &none, twice, 2, &executor));
    WITH_MEMORY(executor_memory, anb_executor_new_in_regions(plan, driver, &executor_memory, arenas, 2, &executor));
    return executor;
}

// Verifies the plan, runs it until the data ends, and frees it. `copies` is how many SAMPLES must have.
static void run(anb_plan *plan, size_t copies) {
    WITH_MEMORY(scratch, anb_plan_verify(plan, &scratch));
    state self = {0};
    anb_executor *executor = new_executor(plan, &(anb_driver){&self, launch, poll, has_ended, NULL, NULL, NULL});
    EXPECT(ANB_INVALID, anb_executor_locate(executor, TOTALS, &self.ring));
    OK(anb_executor_locate(executor, SAMPLES, &self.ring));
    CHECK(self.ring.bytes == BYTES && self.ring.stride == BYTES && self.ring.count == copies);

    uint32_t totals[3] = {0}, steps;
    OK(anb_executor_bind(executor, TOTALS, totals, sizeof totals));
    OK(anb_executor_set_steps(executor, 100));
    anb_status status;
    while ((status = anb_executor_poll(executor)) == ANB_PENDING) continue;
    OK(status);
    OK(anb_executor_steps_run(executor, &steps));
    CHECK(steps == BATCHES && totals[0] == 1234567 && self.most_ahead >= copies);
    OK(anb_executor_free(executor));
    OK(anb_plan_free(plan));
    void *const blocks[] = {scratch.start, plan_memory.start, executor_memory.start, arenas[0].start, arenas[1].start};
    for (int block = 0; block < 5; block++) free(blocks[block]);
}

// Asks for both sizes at once, and then lends just those.
static anb_status plan_pipelined(const anb_graph *graph, const anb_memory_map *map, anb_plan **plan) {
    plan_memory = scratch = (anb_memory){0};
    EXPECT(ANB_TOO_SMALL, anb_plan_new_pipelined(graph, 2, 4, map, &plan_memory, &scratch, plan));
    plan_memory = allocate(plan_memory.needed), scratch = allocate(scratch.needed);
    anb_status status = anb_plan_new_pipelined(graph, 2, 4, map, &plan_memory, &scratch, plan);
    free(scratch.start);
    if (status != ANB_OK) free(plan_memory.start);
    return status;
}

static void steps_overlap_as_far_as_the_regions_allow(const anb_graph *graph) {
    anb_plan *plan;
    anb_timing timing;
    uint32_t in_flight;
    EXPECT(ANB_INVALID, anb_plan_new_pipelined(graph, 2, 65, NULL, &(anb_memory){0}, &(anb_memory){0}, &plan));
    EXPECT(ANB_BAD_GRAPH, anb_plan_new_pipelined(graph, 1, 2, NULL, &(anb_memory){0}, &(anb_memory){0}, &plan));
    OK(plan_pipelined(graph, NULL, &plan));
    OK(anb_plan_timing(plan, &timing));
    OK(anb_plan_steps_in_flight(plan, &in_flight));
    CHECK(timing.period == 400 && timing.period_lower_bound == 400 && timing.latency == 600 && in_flight == 2);
    run(plan, 2);

    anb_region regions[] = {{BYTES, 0}, {1000, 0}};
    const anb_memory_map map = {regions, 2, &samples_in_dma, 1};
    OK(plan_pipelined(graph, &map, &plan));
    CHECK(regions[TCM].needed == BYTES && regions[DMA].needed == 2 * BYTES);
    run(plan, 2);

    regions[DMA].capacity = BYTES;
    OK(plan_pipelined(graph, &map, &plan));
    OK(anb_plan_timing(plan, &timing));
    CHECK(timing.period == 500 && regions[DMA].needed == BYTES);
    run(plan, 1);

    regions[DMA].capacity = BYTES - 1;
    EXPECT(ANB_DOES_NOT_FIT, plan_pipelined(graph, &map, &plan));
    CHECK(regions[TCM].needed == 0 && regions[DMA].needed == BYTES);
}

static void a_map_that_makes_no_sense_is_refused(const anb_graph *graph) {
    anb_plan *plan;
    anb_region regions[] = {{1000, 0}, {1000, 0}};
    const uint32_t lists[] = {TCM, TCM, 2};
    const anb_preference wrong[] = {
        {SAMPLES, lists, 0}, {SAMPLES, lists, 2}, {SAMPLES, lists + 2, 1}, {TOTALS, lists, 1}, {3, lists, 1},
    };
    for (int at = 0; at < 5; at++) {
        EXPECT(ANB_INVALID, plan_pipelined(graph, &(anb_memory_map){regions, 2, &wrong[at], 1}, &plan));
    }
    regions[0].capacity = 0;
    EXPECT(ANB_INVALID, plan_pipelined(graph, &(anb_memory_map){regions, 2, NULL, 0}, &plan));
}

static void a_staging_buffer_lies_in_the_region_of_its_batch(const anb_graph *graph) {
    anb_graph *hoisted;
    anb_plan *plan;
    anb_memory hoisted_memory;
    WITH_MEMORY(hoisted_memory, anb_graph_hoist(graph, true, &hoisted_memory, &hoisted));
    anb_region regions[] = {{1000, 0}, {1000, 0}};
    const anb_memory_map map = {regions, 2, &samples_in_dma, 1};
    scratch = allocate(1 << 16);
    EXPECT(ANB_NULL, anb_plan_new_in_regions(hoisted, 2, true, NULL, &(anb_memory){0}, &scratch, &plan));
    WITH_MEMORY(plan_memory, anb_plan_new_in_regions(hoisted, 2, true, &map, &plan_memory, &scratch, &plan));
    free(scratch.start);
    CHECK(regions[TCM].needed == BYTES && regions[DMA].needed == 2 * BYTES);
    EXPECT(ANB_EMPTY, anb_plan_timing(plan, &(anb_timing){0}));
    run(plan, 1);
    OK(anb_graph_free(hoisted));
    free(hoisted_memory.start);
}

static void only_the_extended_loader_reads_version_3(void) {
    char file[1024];
    FILE *source = fopen("core/tests/version-3.plan", "rb");
    size_t bytes = fread(file, 1, sizeof file, source);
    fclose(source);
    anb_plan *plan;
    uint32_t checksum;
    memcpy(&checksum, file + 12, sizeof checksum);
    EXPECT(ANB_EXTENDED, anb_plan_load(file, bytes, &(anb_memory){0}, &plan));
    EXPECT(ANB_DAMAGED, anb_plan_load_extended(file, bytes - 1, &(anb_memory){0}, &plan));
    EXPECT(ANB_WRONG_PLAN, anb_plan_load_extended_matching(file, bytes, ~checksum, &(anb_memory){0}, &plan));
    WITH_MEMORY(plan_memory, anb_plan_load_extended_matching(file, bytes, checksum, &plan_memory, &plan));
    run(plan, 2);

    // The file ends with the buffers' preferences. This puts SMOOTH's at DMA alone, and mends the checksum.
    file[bytes - 8] = DMA + 1;
    checksum = UINT32_MAX;
    for (size_t bit = 16 * 8; bit < bytes * 8; bit++) {
        checksum = checksum >> 1 ^ ((checksum ^ (uint8_t)file[bit / 8] >> bit % 8) & 1) * 0xedb88320u;
    }
    memcpy(file + 12, &(uint32_t){~checksum}, sizeof checksum);
    WITH_MEMORY(plan_memory, anb_plan_load_extended(file, bytes, &plan_memory, &plan));
    scratch = allocate(4096);
    EXPECT(ANB_UNSAFE_PLAN, anb_plan_verify(plan, &scratch));
    char why[80];
    OK(anb_plan_explain(plan, why, sizeof why));
    CHECK(strcmp(why, "buffer 1 may not lie in region 0") == 0);
    free(scratch.start);
    free(plan_memory.start);
}

int main(void) {
    anb_graph *graph = new_graph();
    steps_overlap_as_far_as_the_regions_allow(graph);
    a_map_that_makes_no_sense_is_refused(graph);
    a_staging_buffer_lies_in_the_region_of_its_batch(graph);
    only_the_extended_loader_reads_version_3();
    OK(anb_graph_free(graph));
    free(graph_memory.start);
}
