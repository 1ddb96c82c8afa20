// Devices, streams, events and models. It runs in the repository's root.

#include "check.h"

#define MODEL "examples/digits/digits.onnx"
#define BATCH 16

static float images[BATCH][64], logits[BATCH][10];
static int64_t digits[BATCH];
static const anb_input INPUT = {images, sizeof images};
static const anb_output OUTPUTS[] = {{logits, sizeof logits}, {digits, sizeof digits}};

static anb_executable compile(anb_device device) {
    anb_model model;
    anb_executable executable;
    EXPECT(ANB_IO, anb_model_load("absent.onnx", &model));
    CHECK(strstr(anb_last_error(), "absent.onnx"));
    EXPECT(ANB_INVALID, anb_model_from_bytes("no model", 8, &model));
    OK(anb_model_load(MODEL, &model));
    EXPECT(ANB_INVALID, anb_model_compile(model, device, 2, &(anb_dim){"bunch", 1}, 1, &executable));
    CHECK(strstr(anb_last_error(), "bunch"));
    EXPECT(ANB_NULL, anb_model_compile(model, device, 2, &(anb_dim){NULL, 1}, 1, &executable));
    OK(anb_model_compile(model, device, 2, &(anb_dim){"batch", BATCH}, 1, &executable));
    OK(anb_model_free(model));
    return executable;
}

static void ports_are_described(anb_executable executable) {
    size_t inputs, outputs;
    anb_port port;
    OK(anb_executable_ports(executable, &inputs, &outputs));
    CHECK(inputs == 1 && outputs == 2);
    OK(anb_executable_input(executable, 0, &port));
    CHECK(port.element_type == ANB_TYPE_FLOAT32 && port.rank == 4 && port.bytes == sizeof images);
    OK(anb_executable_output(executable, 1, &port));
    CHECK(strcmp(port.name, "digit") == 0 && port.element_type == ANB_TYPE_INT64 && port.shape[0] == BATCH);
    EXPECT(ANB_INVALID, anb_executable_output(executable, 2, &port));
}

static void bad_buffers_are_refused(anb_executable executable) {
    const anb_output aliased[] = {{images, sizeof logits}, OUTPUTS[1]};
    EXPECT(ANB_INVALID, anb_executable_run(executable, &INPUT, 1, aliased, 2));
    CHECK(strstr(anb_last_error(), "overlaps"));
    EXPECT(ANB_INVALID, anb_executable_run(executable, &INPUT, 1, OUTPUTS, 1));
    EXPECT(ANB_INVALID, anb_executable_run(executable, &(anb_input){images, 4}, 1, OUTPUTS, 2));
    EXPECT(ANB_NULL, anb_executable_run(executable, NULL, 1, OUTPUTS, 2));
    EXPECT(ANB_NULL, anb_executable_run(executable, &(anb_input){NULL, sizeof images}, 1, OUTPUTS, 2));
    const anb_input odd = {(char *)images + 1, sizeof images};
    EXPECT(ANB_MISALIGNED, anb_executable_run(executable, &odd, 1, OUTPUTS, 2));
}

// The first `batch` images, at a shape that the executable may not have seen.
static void run_batch(anb_executable executable, size_t batch) {
    float found[BATCH][10];
    int64_t found_digits[BATCH];
    anb_port port;
    const anb_input input = {images, batch * sizeof *images};
    OK(anb_executable_prepare(executable, &input, &(anb_shape){(size_t[]){batch, 1, 8, 8}, 4}, 1));
    OK(anb_executable_output(executable, 0, &port));
    CHECK(port.shape[0] == batch && port.bytes == batch * sizeof *found);
    const anb_output outputs[] = {{found, port.bytes}, {found_digits, batch * sizeof *digits}};
    OK(anb_executable_run(executable, &input, 1, outputs, 2));
    for (size_t at = 0; at < batch * 10; at++) {
        float error = found[at / 10][at % 10] - logits[at / 10][at % 10];
        CHECK(-1e-4f < error && error < 1e-4f);
    }
}

static void forks_take_shapes_of_their_own(anb_device device, anb_executable executable) {
    anb_executable fork, open;
    anb_port port;
    OK(anb_executable_fork(executable, &fork));
    for (size_t batch = 1; batch <= BATCH; batch += 5) run_batch(fork, batch);
    ports_are_described(executable);

    const anb_shape small = {(size_t[]){1, 1, 8, 8}, 4}, wide = {(size_t[]){BATCH, 1, 4, 16}, 4};
    EXPECT(ANB_INVALID, anb_executable_prepare(fork, &INPUT, &small, 1));
    EXPECT(ANB_INVALID, anb_executable_prepare(fork, &INPUT, &wide, 1));
    CHECK(strstr(anb_last_error(), "image"));
    EXPECT(ANB_INVALID, anb_executable_prepare(fork, NULL, NULL, 0));
    EXPECT(ANB_NULL, anb_executable_prepare(fork, &INPUT, &(anb_shape){NULL, 4}, 1));
    OK(anb_executable_input(fork, 0, &port));
    CHECK(port.shape[0] == BATCH);
    OK(anb_executable_free(fork));
    EXPECT(ANB_STALE, anb_executable_fork(fork, &open));

    // With no dimension bound, and outliving the executable that it came from.
    anb_model model;
    OK(anb_model_load(MODEL, &model));
    OK(anb_model_compile(model, device, 1, NULL, 0, &open));
    OK(anb_executable_fork(open, &fork));
    OK(anb_executable_free(open));
    OK(anb_model_free(model));
    run_batch(fork, 3);
    OK(anb_executable_free(fork));
}

static void count(void *context, anb_status status) { *(int *)context += status == ANB_OK; }

// One stream uploads, and another waits for it and runs the model.
static void streams_give_the_results_of_a_plain_run(anb_device device, anb_executable executable) {
    anb_stream copy, compute;
    anb_event start, uploaded;
    anb_tensor input, outputs[2];
    OK(anb_stream_new(device, &copy));
    OK(anb_stream_new(device, &compute));
    OK(anb_event_new(device, true, &start));
    OK(anb_event_new(device, true, &uploaded));
    OK(anb_tensor_new(device, ANB_TYPE_FLOAT32, (size_t[]){BATCH, 1, 8, 8}, 4, &input));
    OK(anb_tensor_new(device, ANB_TYPE_FLOAT32, (size_t[]){BATCH, 10}, 2, &outputs[0]));
    OK(anb_tensor_new(device, ANB_TYPE_INT64, (size_t[]){BATCH}, 1, &outputs[1]));

    int calls = 0;
    bool is_done;
    uint64_t nanoseconds;
    float found[BATCH][10];
    OK(anb_stream_record(copy, start));
    EXPECT(ANB_INVALID, anb_stream_upload(copy, images, 4, input));
    OK(anb_stream_upload(copy, images, sizeof images, input));
    OK(anb_stream_callback(copy, count, &calls));
    OK(anb_stream_record(copy, uploaded));
    OK(anb_stream_wait(compute, uploaded));
    OK(anb_executable_run_on_device(executable, compute, &input, 1, outputs, 2));
    OK(anb_stream_read(compute, outputs[0], found, sizeof found));
    CHECK(memcmp(found, logits, sizeof logits) == 0 && calls == 1);
    OK(anb_event_sync(uploaded, ANB_FOREVER));
    OK(anb_event_elapsed(start, uploaded, &nanoseconds));
    OK(anb_event_is_done(uploaded, &is_done));
    CHECK(is_done);
    OK(anb_stream_recover(copy));
    OK(anb_stream_sync(copy, ANB_FOREVER));
    OK(anb_stream_is_done(copy, &is_done));
    CHECK(is_done);

    OK(anb_tensor_free(input));
    OK(anb_tensor_free(outputs[0]));
    OK(anb_tensor_free(outputs[1]));
    OK(anb_event_free(start));
    OK(anb_event_free(uploaded));
    OK(anb_stream_free(copy));
    OK(anb_stream_free(compute));
}

static void bad_handles_and_values_get_a_status(void) {
    anb_device device;
    anb_stream stream, later;
    anb_event event;
    anb_tensor flags;
    CHECK(anb_device_open("abacus", &device) != ANB_OK && strstr(anb_last_error(), "abacus"));
    EXPECT(ANB_NULL, anb_device_open(NULL, &device));
    OK(anb_device_open("cpu", &device));
    OK(anb_stream_new(device, &stream));
    EXPECT(ANB_INVALID, anb_tensor_new(device, 8, NULL, 0, &flags));
    OK(anb_tensor_new(device, ANB_TYPE_BOOL, NULL, 0, &flags));
    EXPECT(ANB_INVALID, anb_stream_upload(stream, "\2", 1, flags));
    OK(anb_tensor_free(flags));

    OK(anb_event_new(device, false, &event));
    OK(anb_stream_wait(stream, event));
    EXPECT(ANB_TIMEOUT, anb_stream_sync(stream, 1000));
    OK(anb_stream_free(stream));
    OK(anb_event_free(event));

    OK(anb_stream_new(device, &later));
    EXPECT(ANB_STALE, anb_stream_sync(stream, 0));
    EXPECT(ANB_STALE, anb_stream_free(stream));
    EXPECT(ANB_STALE, anb_stream_free(device));
    EXPECT(ANB_STALE, anb_stream_sync(0, 0));
    OK(anb_stream_free(later));
    OK(anb_device_free(device));
}

static void lengths_that_depend_on_values_come_with_the_results(anb_device device) {
    // An ONNX model of one Loop, which scans the numbers of its n iterations.
    const uint8_t counting[] = {
        58, 71, 10, 49, 10, 1, 110, 10, 0, 18, 1, 121, 34, 4, 76, 111, 111, 112, 42, 33,
        10, 4, 98, 111, 100, 121, 50, 22, 18, 0, 90, 3, 10, 1, 105, 90, 3, 10, 1, 99,
        98, 3, 10, 1, 99, 98, 3, 10, 1, 105, 160, 1, 5, 18, 0, 90, 11, 10, 1, 110,
        18, 6, 10, 4, 8, 7, 18, 0, 98, 3, 10, 1, 121, 66, 4, 10, 0, 16, 20,
    };
    anb_model model;
    anb_executable executable;
    anb_port port;
    int64_t n = 3, y[3];
    const anb_input input = {&n, sizeof n};
    const anb_shape scalar = {NULL, 0};
    OK(anb_model_from_bytes(counting, sizeof counting, &model));
    OK(anb_model_compile(model, device, 1, NULL, 0, &executable));
    EXPECT(ANB_INVALID, anb_executable_output(executable, 0, &port));
    EXPECT(ANB_INVALID, anb_executable_result(executable, 0, (anb_output){y, sizeof y}));

    OK(anb_executable_stop(executable, true));
    EXPECT(ANB_ENDED, anb_executable_evaluate(executable, &input, &scalar, 1));
    OK(anb_executable_stop(executable, false));
    OK(anb_executable_evaluate(executable, &input, &scalar, 1));
    OK(anb_executable_output(executable, 0, &port));
    CHECK(port.rank == 1 && port.bytes == sizeof y);
    EXPECT(ANB_INVALID, anb_executable_result(executable, 0, (anb_output){y, 8}));
    EXPECT(ANB_INVALID, anb_executable_result(executable, 1, (anb_output){y, sizeof y}));
    OK(anb_executable_result(executable, 0, (anb_output){y, sizeof y}));
    CHECK(y[0] == 0 && y[1] == 1 && y[2] == 2);
    OK(anb_executable_free(executable));
    OK(anb_model_free(model));
}

int main(void) {
    for (int at = 0; at < BATCH * 64; at++) images[at / 64][at % 64] = (float)(at * 7 % 17) / 16;
    char text[64];
    OK(anb_device_list(text, sizeof text));
    CHECK(strstr(text, "cpu\n"));
    for (const char *const *name = (const char *const[]){"cpu", "sim", NULL}; *name; name++) {
        anb_device device;
        OK(anb_device_open(*name, &device));
        OK(anb_device_name(device, text, sizeof text));
        CHECK(strcmp(text, *name) == 0);
        anb_executable executable = compile(device);
        ports_are_described(executable);
        bad_buffers_are_refused(executable);
        OK(anb_executable_run(executable, &INPUT, 1, OUTPUTS, 2));
        for (int at = 0; at < BATCH * 10; at++)
            CHECK(logits[at / 10][at % 10] <= logits[at / 10][digits[at / 10]]);
        streams_give_the_results_of_a_plain_run(device, executable);
        forks_take_shapes_of_their_own(device, executable);
        lengths_that_depend_on_values_come_with_the_results(device);
        OK(anb_executable_free(executable));
        OK(anb_device_free(device));
    }
    bad_handles_and_values_get_a_status();
}
