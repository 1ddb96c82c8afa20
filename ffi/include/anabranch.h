/* The C interface of Anabranch. Its conventions are in docs/c.md. */

#ifndef ANABRANCH_H
#define ANABRANCH_H

/* Written by cbindgen from ffi/src; do not edit. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The alignment of lent memory.
#define ANB_ALIGNMENT 8

// The counter of stream numbers.
#define ANB_COUNTER_STREAMS 0

// The counter of event numbers.
#define ANB_COUNTER_EVENTS 1

// A buffer for an intermediate result, which the planner places in the arena.
#define ANB_KIND_FEATURE 0

// A buffer of the caller's data, which no kernel may write.
#define ANB_KIND_INPUT 1

// A buffer for a result, in the caller's memory.
#define ANB_KIND_OUTPUT 2

// A buffer of state that kernels may update, in the caller's memory.
#define ANB_KIND_PARAMETER 3

// A buffer of data that no kernel may write.
#define ANB_KIND_CONSTANT 4

// A kernel that does ordinary work.
#define ANB_ROLE_STEP 0

// A kernel that brings in a batch, or finds that the data has ended. It makes the graph a loop.
#define ANB_ROLE_FETCH 1

// A kernel that hoisting adds. It copies its first operand, a staging buffer, to its second.
#define ANB_ROLE_TAKE 2

// For a kernel that may run on any stream.
#define ANB_ANY_STREAM 18446744073709551615ull

// The number of a take that `anb_graph_hoist` has added.
#define ANB_NO_KERNEL 4294967295

// The timeout of a wait that has none.
#define ANB_FOREVER 18446744073709551615ull

// Elements of type `float`. Types have ONNX's numbers.
#define ANB_TYPE_FLOAT32 1

// Elements of type `int32_t`.
#define ANB_TYPE_INT32 6

// Elements of type `int64_t`.
#define ANB_TYPE_INT64 7

// Elements of type `bool`, each a byte that is 0 or 1.
#define ANB_TYPE_BOOL 9

// Elements of type `uint8_t`.
#define ANB_TYPE_UINT8 2

// Elements of type `int8_t`.
#define ANB_TYPE_INT8 3

// Elements of type `uint16_t`.
#define ANB_TYPE_UINT16 4

// Elements of type `int16_t`.
#define ANB_TYPE_INT16 5

// IEEE 754's 16-bit floats.
#define ANB_TYPE_FLOAT16 10

// Elements of type `double`.
#define ANB_TYPE_FLOAT64 11

// Elements of type `uint32_t`.
#define ANB_TYPE_UINT32 12

// Elements of type `uint64_t`.
#define ANB_TYPE_UINT64 13

// The upper 16 bits of each `float`.
#define ANB_TYPE_BFLOAT16 16

// The most memory regions that a plan can have.
#define ANB_REGION_LIMIT 8

// The outcome of a call. Later releases may add values.
enum anb_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Done.
    ANB_OK = 0,
    // Not finished yet; this is no failure.
    ANB_PENDING = 1,
    // A pointer that must not be null is.
    ANB_NULL = 10,
    // A pointer is not aligned for its type.
    ANB_MISALIGNED = 11,
    // An object or handle was freed, never existed, or is of another type.
    ANB_STALE = 12,
    // Another call, or another object, is using the object.
    ANB_BUSY = 13,
    // An argument is out of range, has the wrong size, or overlaps another.
    ANB_INVALID = 14,
    // Lent memory is too small; its `needed` says what would do.
    ANB_TOO_SMALL = 15,
    // A counter, table, array, queue or graph is at its limit.
    ANB_FULL = 20,
    // There is nothing to take, for now.
    ANB_EMPTY = 21,
    // The data has ended.
    ANB_ENDED = 22,
    // No plan fits the memory regions; their `needed` says which is too small, and what would do.
    ANB_DOES_NOT_FIT = 23,
    // The graph cannot be planned; `anb_graph_explain` says why.
    ANB_BAD_GRAPH = 30,
    // The bytes are no `.plan` file.
    ANB_NOT_A_PLAN = 31,
    // The `.plan` file is cut short, fails its checksum, or is malformed.
    ANB_DAMAGED = 32,
    // A file's version, an operator or a type is not supported.
    ANB_UNSUPPORTED = 33,
    // The verifier rejected the plan; `anb_plan_explain` says why.
    ANB_UNSAFE_PLAN = 34,
    // The plan has not passed `anb_plan_verify`.
    ANB_UNVERIFIED = 35,
    // A buffer outside the arena has no memory; see `anb_executor_bind`.
    ANB_UNBOUND = 36,
    // The `.plan` file is intact, but is not the one that the ids were made for.
    ANB_WRONG_PLAN = 37,
    // A run was cut short, and a parameter that it was updating has not been bound again since.
    ANB_HALF_UPDATED = 38,
    // The plan in the file is pipelined or has memory regions, so it takes `anb_plan_load_extended`.
    ANB_EXTENDED = 39,
    // A driver's callback, a kernel or the device failed.
    ANB_FAILED = 40,
    // A file could not be read.
    ANB_IO = 41,
    // A wait reached its timeout.
    ANB_TIMEOUT = 42,
    // The library found a bug in itself.
    ANB_INTERNAL = 50,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum anb_status anb_status;
#else
typedef uint32_t anb_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Why no more tokens were generated. Later releases may add values.
enum anb_finish
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // The last token was an end token.
    ANB_FINISH_END_TOKEN = 0,
    // There were `max_tokens`.
    ANB_FINISH_LIMIT = 1,
    // The text has reached the generator's capacity.
    ANB_FINISH_CACHE_FULL = 2,
    // The callback or `anb_generator_stop` asked for that.
    ANB_FINISH_STOPPED = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum anb_finish anb_finish;
#else
typedef uint32_t anb_finish;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Elements of one size, which are written in any order. One that a write has skipped reads as zeros.
typedef struct anb_array anb_array;

// Two counters, which hand out numbers from 0 with no gaps.
typedef struct anb_counters anb_counters;

// Replays a verified plan on a driver, without ever blocking.
typedef struct anb_executor anb_executor;

// Kernels and their buffers. Every plan is equivalent to running the kernels in the order that they were added.
typedef struct anb_graph anb_graph;

// Commands for each stream, and a place for each feature buffer. It runs only after `anb_plan_verify`.
typedef struct anb_plan anb_plan;

// Items of one size, first in and first out. No call blocks, so an interrupt handler may make any; it gets
// `ANB_BUSY` if it has interrupted another call on the queue.
typedef struct anb_queue anb_queue;

// A table of the caller's pointers, each behind a handle that is never 0 and never given twice.
typedef struct anb_table anb_table;

// Memory that is lent to a call. The call sets `needed`, and returns `ANB_TOO_SMALL` if that is over `bytes`; so
// memory that is all zeros asks for the size.
typedef struct anb_memory {
    // A multiple of `ANB_ALIGNMENT`.
    void *start;
    // How much is lent.
    size_t bytes;
    // The least that the call can work with.
    size_t needed;
} anb_memory;

// The memory of one of a kernel's accesses. The proof covers these bytes and no others.
typedef struct anb_operand {
    // The first byte. It stays valid until the kernel has finished.
    void *data;
    // The length of each row.
    size_t bytes;
    // The distance between the starts of rows.
    size_t stride;
    // The number of rows.
    size_t count;
} anb_operand;

// A kernel to start. This and its `operands` are valid only during the callback.
typedef struct anb_launch {
    // The stream that runs it.
    uint32_t stream;
    // The number that it was added with, or that the ids of its file give it.
    uint32_t kernel;
    // Its `ANB_ROLE_`.
    uint32_t role;
    // One for each access, in their order. In a graph from JSON, the reads come first.
    const struct anb_operand *operands;
    // How many there are.
    size_t operand_count;
    // The step of the loop that it belongs to, from 0. Where a buffer rotates, the operands are this step's copy.
    uint32_t step;
} anb_launch;

// Whatever runs kernels. No callback may block on another stream, and all but `launch` may be null. Each returns
// `ANB_OK`, or anything else for a failure, which ends the run.
typedef struct anb_driver {
    // The first argument of every callback.
    void *context;
    // Starts a kernel, and may also run it to its end.
    uint32_t (*launch)(void *context, const struct anb_launch *launch);
    // Returns `ANB_PENDING` while the stream's kernel is still running.
    uint32_t (*poll)(void *context, uint32_t stream);
    // Returns `ANB_ENDED` if the fetch that the stream has just run found no batch.
    uint32_t (*has_ended)(void *context, uint32_t stream);
    // Says that the stream enters this step of a loop. In a pipelined plan, it may go back to an earlier one.
    uint32_t (*begin_step)(void *context, uint32_t stream, uint32_t step);
    // For engines with queues and events of their own: queues a record. It comes before its wait. In a pipelined plan,
    // a record may have any number of waits, which must not consume it.
    uint32_t (*record)(void *context, uint32_t stream, uint32_t event);
    // Queues the wait.
    uint32_t (*wait)(void *context, uint32_t stream, uint32_t event);
} anb_driver;

// A kernel's declaration that it reads or writes some bytes. An update in place declares both.
typedef struct anb_access {
    // The buffer's number.
    uint32_t buffer;
    // Whether the bytes are written.
    bool is_write;
    // The first byte.
    size_t start;
    // The length of each row.
    size_t bytes;
    // The distance between the starts of rows.
    size_t stride;
    // The number of rows; 0 means one.
    size_t count;
} anb_access;

// A CPU, an accelerator or the simulator.
typedef uint64_t anb_device;

// Orders one stream after another, or the host after a stream.
typedef uint64_t anb_event;

// A model that is planned, proved and loaded. It serves one run at a time; a fork serves another thread.
typedef uint64_t anb_executable;

// An input's elements, in row-major order and aligned for their type.
typedef struct anb_input {
    // The first element.
    const void *data;
    // The size of all of them.
    size_t bytes;
} anb_input;

// The shape of an input.
typedef struct anb_shape {
    // The dimensions, outermost first.
    const size_t *dims;
    // The number of them.
    size_t rank;
} anb_shape;

// Room for an output's elements, aligned for their type.
typedef struct anb_output {
    // The first element.
    void *data;
    // The size of all of them.
    size_t bytes;
} anb_output;

// An executable's input or output. Its name is valid until the executable is freed, and its shape until that or
// `anb_executable_prepare`.
typedef struct anb_port {
    // Its name in the model.
    const char *name;
    // The `ANB_TYPE_` of its elements.
    uint32_t element_type;
    // The number of dimensions.
    size_t rank;
    // The dimensions, outermost first.
    const size_t *shape;
    // The size of all its elements.
    size_t bytes;
} anb_port;

// A queue of work that runs in order. After a failure it skips its work until `anb_stream_recover`.
typedef uint64_t anb_stream;

// Elements in row-major order, in a device's memory.
typedef uint64_t anb_tensor;

// A text of tokens, and the decoder that continues it. It serves one call at a time; a fork serves another thread.
typedef uint64_t anb_generator;

// How `anb_generator_generate` goes on. With all zeros it takes the likeliest token each time, until an end token or a full
// cache.
typedef struct anb_decoding {
    // The most new tokens, or 0 for no limit.
    size_t max_tokens;
    // Whether to go on past an end token.
    bool ignore_end;
    // Divides the logits before a token is drawn. At 0 nothing is drawn.
    float temperature;
    // Draws among so many of the likeliest tokens, or with 0, among all.
    size_t top_k;
    // Then keeps the likeliest tokens whose probabilities add up to this, or with 0, all.
    float top_p;
    // With a token's position, this decides its draw.
    uint64_t seed;
} anb_decoding;

// What came of `anb_generator_generate`.
typedef struct anb_generated {
    // Why it ended.
    anb_finish finish;
    // How many tokens it generated, an end token among them.
    size_t tokens;
    // The rate of the tokens that were fed since the call before, or 0 if there were none.
    double prompt_tokens_per_s;
    // The rate of the new tokens after the first, or 0 if there were none.
    double decode_tokens_per_s;
} anb_generated;

// An ONNX model, bound to no device and no shapes.
typedef uint64_t anb_model;

// The length of a symbolic dimension.
typedef struct anb_dim {
    // The dimension's name. One that the model leaves unnamed is `INPUT.AXIS`, as in `image.0`.
    const char *name;
    // Its length.
    size_t len;
} anb_dim;

// A memory region, such as TCM or DMA-capable SRAM. Regions are numbered from 0.
typedef struct anb_region {
    // The bytes that it can hold, which are not 0.
    size_t capacity;
    // Planning sets this to the size of the region's arena. On `ANB_DOES_NOT_FIT` it is what the closest plan needs
    // in the region that is most overfull, and 0 in the others.
    size_t needed;
} anb_region;

// The regions that a feature buffer may lie in.
typedef struct anb_preference {
    // The buffer's number.
    uint32_t buffer;
    // Their numbers, the best first.
    const uint32_t *regions;
    // How many there are; at least 1.
    size_t region_count;
} anb_preference;

// A chip's memory regions, and where a graph's features may lie. Planning makes a copy.
typedef struct anb_memory_map {
    // The regions.
    struct anb_region *regions;
    // From 1 to `ANB_REGION_LIMIT`.
    size_t region_count;
    // A buffer with none may lie in any region, and prefers those with lower numbers. A staging buffer goes by the
    // buffer that it is copied to.
    const struct anb_preference *preferences;
    // How many there are.
    size_t preference_count;
} anb_memory_map;

// What the planner expects of a pipelined loop, in the unit of the kernels' costs.
typedef struct anb_timing {
    // The mean time from one step to the next in a long run, rounded up.
    uint64_t period;
    // No plan has a shorter period: the larger of the busiest stream's load and the longest cycle through state.
    uint64_t period_lower_bound;
    // How long a step takes from its first start to its last end.
    uint64_t latency;
} anb_timing;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, as a static string such as `"0.1.0"`.
const char *anb_version(void);

// On bare metal, the firmware defines this if the linker asks for it. It is called if the library finds a bug in
// itself, and must not return. Loading, verifying and running a plan never ask for it.
extern void anb_panic(void);

// Makes an empty array that takes indices below `capacity`. If it `is_fixed`, it always stacks to that many.
anb_status anb_array_new(size_t element_bytes,
                         size_t capacity,
                         bool is_fixed,
                         struct anb_memory *memory,
                         struct anb_array **array);

// Copies one element in, and makes the array at least `index + 1` long.
anb_status anb_array_write(struct anb_array *array, size_t index, const void *element, size_t bytes);

// Copies out the element at an `index` below the length.
anb_status anb_array_read(const struct anb_array *array, size_t index, void *element, size_t bytes);

// Copies out as many elements as the length, or as a fixed array's capacity. `bytes` is the size of just those.
anb_status anb_array_stack(const struct anb_array *array,
                           void *elements,
                           size_t bytes);

// One more than the highest index written since the last clear.
anb_status anb_array_len(const struct anb_array *array, size_t *len);

// Makes the length 0.
anb_status anb_array_clear(struct anb_array *array);

// Ends the array's use of its memory.
anb_status anb_array_free(struct anb_array *array);

// Makes both counters, at zero.
anb_status anb_counters_new(struct anb_memory *memory, struct anb_counters **counters);

// Takes the next number of the `ANB_COUNTER_` that `which` is.
anb_status anb_counters_apply(struct anb_counters *counters, uint32_t which, uint32_t *number);

// Gives the newest number back, and says which it was; `ANB_EMPTY` if none is taken.
anb_status anb_counters_delete(struct anb_counters *counters, uint32_t which, uint32_t *number);

// How many numbers are taken. The newest is one less.
anb_status anb_counters_count(const struct anb_counters *counters, uint32_t which, size_t *count);

// Gives every number of both counters back.
anb_status anb_counters_reset(struct anb_counters *counters);

// Ends the counters' use of their memory.
anb_status anb_counters_free(struct anb_counters *counters);

// Makes an executor for a verified plan, with a copy of `driver`. The feature buffers lie in `arena`, from its first
// address that has the graph's alignment. On bare metal, a plan of over 16 streams is `ANB_UNSUPPORTED`. A plan
// with several memory regions is `ANB_INVALID`; see `anb_executor_new_in_regions`.
anb_status anb_executor_new(const struct anb_plan *plan,
                            const struct anb_driver *driver,
                            struct anb_memory *memory,
                            struct anb_memory *arena,
                            struct anb_executor **executor);

// Where a feature buffer lies: `count` copies, `stride` bytes apart, of which step s uses copy s modulo `count`. Only a
// pipelined plan has more than one. It is for setting up a circular DMA, since each launch is told its own copy.
anb_status anb_executor_locate(const struct anb_executor *executor,
                               uint32_t buffer,
                               struct anb_operand *copies);

// Gives a buffer that is no feature its memory, of at least its size, for the runs that follow. It may overlap
// another buffer only if both are inputs or constants. Null unbinds it, as is needed to swap two.
anb_status anb_executor_bind(struct anb_executor *executor,
                             uint32_t buffer,
                             void *data,
                             size_t bytes);

// Sets the most steps that each later run of a loop takes; at first 1.
anb_status anb_executor_set_steps(struct anb_executor *executor, uint32_t steps);

// Issues every command that can go now. On `ANB_PENDING`, call it again once a kernel may have finished. After
// `ANB_OK` or `ANB_FAILED` the next call starts a new run. After a failure, let the other streams come to rest first.
// Then set each parameter that a kernel writes and bind it again; until then, this is `ANB_HALF_UPDATED`.
anb_status anb_executor_poll(struct anb_executor *executor);

// How many steps the run that has just succeeded took; fewer than were asked for if the data ended.
anb_status anb_executor_steps_run(const struct anb_executor *executor, uint32_t *steps);

// Abandons the run in progress, if there is one. Its parameters are then half updated, as after a failure.
anb_status anb_executor_restart(struct anb_executor *executor);

// Ends the executor's use of its memory, its arena and its plan.
anb_status anb_executor_free(struct anb_executor *executor);

// Makes an empty graph with room for so many buffers, kernels and accesses, each up to 4,194,304.
anb_status anb_graph_new(size_t buffers,
                         size_t kernels,
                         size_t accesses,
                         struct anb_memory *memory,
                         struct anb_graph **graph);

// Sets the power of two to which feature buffers are aligned; at first 64.
anb_status anb_graph_set_alignment(struct anb_graph *graph, size_t alignment);

// Sets the delay that a wait adds, in the unit of the kernels' costs; at first 0.
anb_status anb_graph_set_wait_cost(struct anb_graph *graph, uint64_t cost);

// Adds a buffer of an `ANB_KIND_`. Buffers are numbered from 0.
anb_status anb_graph_add_buffer(struct anb_graph *graph, uint32_t kind, size_t bytes, uint32_t *buffer);

// Adds a step or a fetch that takes `cost`, in any unit. Bit n of `streams` lets it run on stream n. Kernels are
// numbered from 0. The accesses are checked when the graph is hoisted or planned.
anb_status anb_graph_add_kernel(struct anb_graph *graph,
                                uint32_t role,
                                uint64_t cost,
                                uint64_t streams,
                                const struct anb_access *accesses,
                                size_t access_count,
                                uint32_t *kernel);

// Makes the graph that a sunk loop runs, with its fetches first. If it `may_prefetch` and that pays, they write
// staging buffers, so that on a stream of their own they can run a step ahead. Buffers keep their numbers, and a
// driver still sees each kernel's. `graph` may be freed afterwards.
anb_status anb_graph_hoist(const struct anb_graph *graph,
                           bool may_prefetch,
                           struct anb_memory *memory,
                           struct anb_graph **hoisted);

// Writes why the graph cannot be hoisted, or planned on `streams` streams; an empty string if it can. The text is
// cut to fit.
anb_status anb_graph_explain(const struct anb_graph *graph,
                             size_t streams,
                             char *text,
                             size_t bytes);

// Ends the graph's use of its memory; `ANB_BUSY` until its plans are freed.
anb_status anb_graph_free(struct anb_graph *graph);

// Writes the names of the devices that can be used here, best first, each followed by a newline. The text is cut to
// fit.
anb_status anb_device_list(char *text,
                           size_t bytes);

// Opens the device of this name, such as `"cpu"`, `"cuda:0"` or `"sim"`. `"auto"` is the CPU.
anb_status anb_device_open(const char *name, anb_device *device);

// Writes the device's name. The text is cut to fit.
anb_status anb_device_name(anb_device device, char *text, size_t bytes);

// Gives up the handle. What was made on the device goes on working.
anb_status anb_device_free(anb_device device);

// Makes an event. One that `is_timed` notes when it is reached.
anb_status anb_event_new(anb_device device, bool is_timed, anb_event *event);

// Waits for the event's latest record, of which there must be one, and returns the failure of any work before it.
anb_status anb_event_sync(anb_event event,
                          uint64_t timeout_ns);

// Whether the latest record has been reached. This does not block.
anb_status anb_event_is_done(anb_event event, bool *is_done);

// Waits for two timed events, and gives the time from `start` to `end`.
anb_status anb_event_elapsed(anb_event start, anb_event end, uint64_t *nanoseconds);

// Gives up the handle. Records and waits that are queued still hold.
anb_status anb_event_free(anb_event event);

// Makes another executable over the same weights and plans, for another thread. It starts with the same shapes.
anb_status anb_executable_fork(anb_executable executable,
                               anb_executable *fork);

// Sets the shapes that runs take from now on, with one for each of `inputs`, and makes a plan for them unless one is
// kept. The ports then tell the outputs' sizes. After a failure, the shapes are as they were.
anb_status anb_executable_prepare(anb_executable executable,
                                  const struct anb_input *inputs,
                                  const struct anb_shape *shapes,
                                  size_t input_count);

// Runs the model on inputs of these shapes, and keeps the outputs. The ports then tell their sizes, and
// `anb_executable_result` copies them out. This suits outputs whose sizes depend on the inputs' values.
anb_status anb_executable_evaluate(anb_executable executable,
                                   const struct anb_input *inputs,
                                   const struct anb_shape *shapes,
                                   size_t input_count);

// Copies an output of the latest `anb_executable_evaluate` to `output`, which has just its size.
anb_status anb_executable_result(anb_executable executable, size_t index, struct anb_output output);

// While `is_stopped`, a loop of the model ends its run with `ANB_ENDED`, in this executable and in all that share its
// weights through forks. Any thread may call this during a run.
anb_status anb_executable_stop(anb_executable executable,
                               bool is_stopped);

// The numbers of the executable's inputs and outputs.
anb_status anb_executable_ports(anb_executable executable, size_t *inputs, size_t *outputs);

// Describes an input.
anb_status anb_executable_input(anb_executable executable, size_t index, struct anb_port *port);

// Describes an output.
anb_status anb_executable_output(anb_executable executable, size_t index, struct anb_port *port);

// Runs the model on the caller's buffers, which come in the order of the ports and have just their sizes. The outputs
// may be uninitialised. After a failure they are unspecified.
anb_status anb_executable_run(anb_executable executable,
                              const struct anb_input *inputs,
                              size_t input_count,
                              const struct anb_output *outputs,
                              size_t output_count);

// Runs the model on tensors in the device's memory, of any shapes that it takes. The run follows what `stream` has
// queued, and is followed by what it is given later.
anb_status anb_executable_run_on_device(anb_executable executable,
                                        anb_stream stream,
                                        const anb_tensor *inputs,
                                        size_t input_count,
                                        const anb_tensor *outputs,
                                        size_t output_count);

// Ends the executable's threads, and frees its memory.
anb_status anb_executable_free(anb_executable executable);

// The cause of this thread's latest failure in a call on a device, stream, event, tensor, model, executable or
// generator. It is valid until the next.
const char *anb_last_error(void);

// Loads a decoder's folder, or an ONNX file in one, with the end tokens that its settings name. It uses at most `streams`
// streams, or with 0, the device's default number. The text has room for `capacity` tokens, or with 0, for 2,048; but never
// for more than the model's context.
anb_status anb_generator_load(const char *path,
                              anb_device device,
                              size_t streams,
                              size_t capacity,
                              anb_generator *generator);

// Makes another generator over the same weights and plans, for another thread. It starts with a copy of the text.
anb_status anb_generator_fork(anb_generator generator,
                              anb_generator *fork);

// Appends a prompt, or the next turn of a conversation. After a failure the text is as it was.
anb_status anb_generator_feed(anb_generator generator, const uint32_t *tokens, size_t count);

// Continues the text. `on_token` is called on this thread with `context` and each new token, an end token too. It returns
// whether to go on.
anb_status anb_generator_generate(anb_generator generator,
                                  const struct anb_decoding *decoding,
                                  bool (*on_token)(void *context, uint32_t token),
                                  void *context,
                                  struct anb_generated *generated);

// While `is_stopped`, generating finishes after the next token, and feeding fails with `ANB_ENDED`. Any thread may call
// this during those. A fork is stopped by itself.
anb_status anb_generator_stop(anb_generator generator,
                              bool is_stopped);

// How many tokens the text has, and the most that it can have.
anb_status anb_generator_length(anb_generator generator, size_t *len, size_t *capacity);

// Keeps only the first `len` tokens of the text, and their part of the cache.
anb_status anb_generator_truncate(anb_generator generator, size_t len);

// Ends the generator's threads, and frees its memory.
anb_status anb_generator_free(anb_generator generator);

// Reads an ONNX or a TFLite file. External data must lie in its folder or below it.
anb_status anb_model_load(const char *path, anb_model *model);

// Reads a copy of a TFLite model, or of an ONNX one that has no external data.
anb_status anb_model_from_bytes(const void *data, size_t bytes, anb_model *model);

// Plans, proves and loads the model for the shapes that `dims` give. If they leave a dimension open, or the model has
// segments, call `anb_executable_prepare` before `anb_executable_run`.
// It uses at most `streams` streams, or with 0, the device's default number.
anb_status anb_model_compile(anb_model model,
                             anb_device device,
                             size_t streams,
                             const struct anb_dim *dims,
                             size_t dim_count,
                             anb_executable *executable);

// Gives up the handle. Its executables go on working.
anb_status anb_model_free(anb_model model);

// Makes a stream.
anb_status anb_stream_new(anb_device device, anb_stream *stream);

// Queues the filling of `target` with the `bytes` that `data` has now.
anb_status anb_stream_upload(anb_stream stream, const void *data, size_t bytes, anb_tensor target);

// Waits for the stream's work, and copies `source` to the host.
anb_status anb_stream_read(anb_stream stream, anb_tensor source, void *data, size_t bytes);

// Queues a call of `callback`, with `ANB_OK` or the stream's failure. Later work waits until it returns. It may come
// on another thread, and cannot call the device.
anb_status anb_stream_callback(anb_stream stream,
                               void (*callback)(void *context, anb_status status),
                               void *context);

// Records `event`: it is reached when all that has been queued here is done.
anb_status anb_stream_record(anb_stream stream, anb_event event);

// Holds later work until the latest record of `event` is reached, or if it has none yet, the first.
anb_status anb_stream_wait(anb_stream stream, anb_event event);

// Waits for all that has been queued.
anb_status anb_stream_sync(anb_stream stream, uint64_t timeout_ns);

// Whether all that has been queued is done. This does not block.
anb_status anb_stream_is_done(anb_stream stream, bool *is_done);

// Waits for all that has been queued, and lets a failed stream work again.
anb_status anb_stream_recover(anb_stream stream);

// Finishes the stream's work, and destroys it.
anb_status anb_stream_free(anb_stream stream);

// Makes a tensor of zeros, with elements of an `ANB_TYPE_` and `rank` dimensions.
anb_status anb_tensor_new(anb_device device,
                          uint32_t element_type,
                          const size_t *shape,
                          size_t rank,
                          anb_tensor *tensor);

// Gives up the handle. Work that is queued keeps the tensor.
anb_status anb_tensor_free(anb_tensor tensor);

// Reads the `.plan` file at `file`, which may have any address and be followed by other bytes. It is used in place,
// and must not change until the plan is freed. A plan that is pipelined or has memory regions is `ANB_EXTENDED`.
anb_status anb_plan_load(const void *file,
                         size_t bytes,
                         struct anb_memory *memory,
                         struct anb_plan **plan);

// The same, but any file but the one with this `checksum` is `ANB_WRONG_PLAN`. The macro `NAME_PLAN_LOAD` among a
// plan's ids calls this, since the numbers of another plan's kernels and buffers would mean other things.
anb_status anb_plan_load_matching(const void *file,
                                  size_t bytes,
                                  uint32_t checksum,
                                  struct anb_memory *memory,
                                  struct anb_plan **plan);

// As `anb_plan_load`, but it also reads a plan that is pipelined or has memory regions, which takes more flash.
anb_status anb_plan_load_extended(const void *file,
                                  size_t bytes,
                                  struct anb_memory *memory,
                                  struct anb_plan **plan);

// The same for `anb_plan_load_matching`. `NAME_PLAN_LOAD` calls this if its plan needs it.
anb_status anb_plan_load_extended_matching(const void *file,
                                           size_t bytes,
                                           uint32_t checksum,
                                           struct anb_memory *memory,
                                           struct anb_plan **plan);

// Plans `graph` as a loop of which up to `steps_in_flight` steps overlap, from 1 to 64, for the shortest period.
// Features rotate through several copies where they must, so the graph needs no `anb_graph_hoist`; one that has takes
// is `ANB_INVALID`. `map` may be null. Otherwise the plan gives up period to fit it, as `anb_plan_new_in_regions`
// describes; one region is a plain memory limit. The other arguments are those of `anb_plan_new`.
anb_status anb_plan_new_pipelined(const struct anb_graph *graph,
                                  size_t streams,
                                  uint32_t steps_in_flight,
                                  const struct anb_memory_map *map,
                                  struct anb_memory *memory,
                                  struct anb_memory *scratch,
                                  struct anb_plan **plan);

// What `anb_plan_new_pipelined` expected of its plan; `ANB_EMPTY` for any other plan.
anb_status anb_plan_timing(const struct anb_plan *plan, struct anb_timing *timing);

// The most steps of the plan that overlap, which may be fewer than were allowed; 1 unless it is pipelined.
anb_status anb_plan_steps_in_flight(const struct anb_plan *plan, uint32_t *steps);

// Plans `graph` on at most `streams` streams, from 1 to 64. A graph with a fetch becomes a loop, and so does any
// that `is_sunk`. `scratch` is free again on return. The graph cannot change until the plan is freed.
anb_status anb_plan_new(const struct anb_graph *graph,
                        size_t streams,
                        bool is_sunk,
                        struct anb_memory *memory,
                        struct anb_memory *scratch,
                        struct anb_plan **plan);

// Proves the plan free of races and deadlocks, and within its memory regions, or returns `ANB_UNSAFE_PLAN`. `scratch`
// is free again on return.
anb_status anb_plan_verify(struct anb_plan *plan,
                           struct anb_memory *scratch);

// Writes the first fault that `anb_plan_verify` found; an empty string if none. The text is cut to fit.
anb_status anb_plan_explain(const struct anb_plan *plan, char *text, size_t bytes);

// The number of streams that the plan uses.
anb_status anb_plan_streams(const struct anb_plan *plan, size_t *streams);

// The number of events that it uses.
anb_status anb_plan_events(const struct anb_plan *plan, size_t *events);

// The checksum of the file that it was loaded from; otherwise 0.
anb_status anb_plan_checksum(const struct anb_plan *plan, uint32_t *checksum);

// Ends the plan's use of its memory, and of its graph or file; `ANB_BUSY` until its executors are freed.
anb_status anb_plan_free(struct anb_plan *plan);

// Makes an empty queue for `capacity` items.
anb_status anb_queue_new(size_t item_bytes,
                         size_t capacity,
                         struct anb_memory *memory,
                         struct anb_queue **queue);

// Copies an item in; `ANB_FULL` if there is no room, and `ANB_ENDED` after `anb_queue_finish`.
anb_status anb_queue_put(struct anb_queue *queue, const void *item, size_t bytes);

// Copies out the oldest item, which stays; `ANB_EMPTY` if there is none yet, and `ANB_ENDED` if none will come.
anb_status anb_queue_get(const struct anb_queue *queue,
                         void *item,
                         size_t bytes);

// As `anb_queue_get`, and removes the item.
anb_status anb_queue_pop(struct anb_queue *queue, void *item, size_t bytes);

// The number of items.
anb_status anb_queue_len(const struct anb_queue *queue, size_t *len);

// Removes every item.
anb_status anb_queue_clear(struct anb_queue *queue);

// Says that no more items will come. Those that are there can still be taken.
anb_status anb_queue_finish(struct anb_queue *queue);

// Ends the queue's use of its memory.
anb_status anb_queue_free(struct anb_queue *queue);

// As `anb_plan_new`, with one arena in each region of `map`. It searches, and gives up concurrency to fit the
// capacities; if that fails, it is `ANB_DOES_NOT_FIT`. A region or buffer that does not exist, a buffer that is no
// feature, and a region that is listed twice are `ANB_INVALID`.
anb_status anb_plan_new_in_regions(const struct anb_graph *graph,
                                   size_t streams,
                                   bool is_sunk,
                                   const struct anb_memory_map *map,
                                   struct anb_memory *memory,
                                   struct anb_memory *scratch,
                                   struct anb_plan **plan);

// The number of memory regions that the plan has; 0 if it has one arena, anywhere.
anb_status anb_plan_regions(const struct anb_plan *plan, size_t *regions);

// As `anb_executor_new`, for a plan with `arena_count` memory regions. `arenas` lends memory in each, in the order
// of their numbers, and each gets its `needed`.
anb_status anb_executor_new_in_regions(const struct anb_plan *plan,
                                       const struct anb_driver *driver,
                                       struct anb_memory *memory,
                                       struct anb_memory *arenas,
                                       size_t arena_count,
                                       struct anb_executor **executor);

// What a status means, as a static string. Any number may be passed.
const char *anb_status_message(uint32_t status);

// Makes an empty table for `capacity` items.
anb_status anb_table_new(size_t capacity, struct anb_memory *memory, struct anb_table **table);

// Adds `item`, which the table never follows.
anb_status anb_table_insert(struct anb_table *table, void *item, uint64_t *handle);

// Finds the item that `handle` names.
anb_status anb_table_get(const struct anb_table *table, uint64_t handle, void **item);

// Takes the item out. The handle is stale from then on.
anb_status anb_table_remove(struct anb_table *table, uint64_t handle, void **item);

// The number of items.
anb_status anb_table_len(const struct anb_table *table, size_t *len);

// Ends the table's use of its memory.
anb_status anb_table_free(struct anb_table *table);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ANABRANCH_H */
