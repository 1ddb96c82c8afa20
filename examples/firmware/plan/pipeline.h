// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.

#ifndef PIPELINE_PLAN_IDS
#define PIPELINE_PLAN_IDS

#define PIPELINE_CHECKSUM 0xf8af7d9eu
#define PIPELINE_BUFFERS 5u
#define PIPELINE_KERNELS 4u
#define PIPELINE_STREAMS 2u
#define PIPELINE_EVENTS 2u
#define PIPELINE_ALIGNMENT 4u
#define PIPELINE_ARENA_BYTES 192u
#define PIPELINE_SCRATCH_BYTES 279u

#define PIPELINE_BUFFER_SAMPLES 0u // "samples"; its fetch must write BUFFER_SAMPLES_STAGING instead
#define PIPELINE_BUFFER_SMOOTH 1u // "smooth"
#define PIPELINE_BUFFER_HISTORY 2u // "history"
#define PIPELINE_BUFFER_TOTALS 3u // "totals"
#define PIPELINE_BUFFER_SAMPLES_STAGING 4u // "samples staging"

#define PIPELINE_KERNEL_SAMPLE 0u // "sample"
#define PIPELINE_KERNEL_TAKE_SAMPLES 1u // "take samples"
#define PIPELINE_KERNEL_FILTER 2u // "filter"
#define PIPELINE_KERNEL_REDUCE 3u // "reduce"

// Loads the .plan file that these ids were made for; any other is ANB_WRONG_PLAN.
#define PIPELINE_PLAN_LOAD(file, bytes, memory, plan) \
    anb_plan_load_matching(file, bytes, PIPELINE_CHECKSUM, memory, plan)

#endif
