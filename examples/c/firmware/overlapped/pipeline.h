// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.

#ifndef PIPELINE_PLAN_IDS
#define PIPELINE_PLAN_IDS

#define PIPELINE_CHECKSUM 0x497a9d93u
#define PIPELINE_BUFFERS 4u
#define PIPELINE_KERNELS 3u
#define PIPELINE_STREAMS 2u
#define PIPELINE_EVENTS 2u
#define PIPELINE_ALIGNMENT 4u
#define PIPELINE_ARENA_BYTES 192u
#define PIPELINE_SCRATCH_BYTES 215u
#define PIPELINE_STEPS_IN_FLIGHT 2u
#define PIPELINE_REGIONS 2u
#define PIPELINE_ARENA_BYTES_TCM 64u
#define PIPELINE_ARENA_BYTES_DMA 128u

#define PIPELINE_BUFFER_SAMPLES 0u // "samples"
#define PIPELINE_BUFFER_SMOOTH 1u // "smooth"
#define PIPELINE_BUFFER_HISTORY 2u // "history"
#define PIPELINE_BUFFER_TOTALS 3u // "totals"

#define PIPELINE_KERNEL_SAMPLE 0u // "sample"
#define PIPELINE_KERNEL_FILTER 1u // "filter"
#define PIPELINE_KERNEL_REDUCE 2u // "reduce"

#define PIPELINE_REGION_TCM 0u // "tcm"
#define PIPELINE_REGION_DMA 1u // "dma"

// Loads the .plan file that these ids were made for; any other is ANB_WRONG_PLAN.
#define PIPELINE_PLAN_LOAD(file, bytes, memory, plan) \
    anb_plan_load_extended_matching(file, bytes, PIPELINE_CHECKSUM, memory, plan)

#endif
