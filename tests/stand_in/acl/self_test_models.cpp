// The self-test of captured, built and offline models.
#include "self_test.h"

#include <cstring>
#include <thread>

namespace {

aclrtEvent fork_event;

aclError order(aclrtStream first, aclrtStream second) {
    OK(aclrtRecordEvent(fork_event, first));
    return aclrtStreamWaitEvent(second, fork_event);
}

aclError begin_capture() { return aclmdlRICaptureBegin(one, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL); }

void test_capture() {
    aclmdlRI model, other;
    Setting streams("STAND_IN_STREAMS", "6");
    poke(device, 0);
    OK(begin_capture() || increment(one, device) || order(one, two) || increment(two, device));
    OK(order(two, one) || aclmdlRICaptureEnd(one, &model) || peek(device));
    for (int i = 0; i < 50; ++i) OK(aclmdlRIExecuteAsync(model, one));
    CHECK(!aclrtSynchronizeStream(one) && peek(device) == 100);

    // Three streams exist, and the model holds two more.
    OK(begin_capture());
    FAILS(order(one, two), 207008);
    OK(aclmdlRICaptureEnd(one, &other) || aclmdlRIDestroy(other));
    {
        Gate gate(one);
        OK(aclmdlRIExecuteAsync(model, one));
        REFUSED(aclmdlRIDestroy(model), 107037);
    }
    OK(aclrtSynchronizeStream(one) || aclmdlRIDestroy(model));
    Setting old("STAND_IN_SOC", "Ascend910B");
    FAILS(begin_capture(), 207000);
}

void test_capture_rules() {
    aclmdlRI model;
    aclrtEvent flag = classic_event();
    auto spoil = [&](aclError error, auto mistake) {
        OK(aclrtRecordEvent(fork_event, one) || begin_capture());
        if (error != 107024) OK(order(one, two));
        REFUSED(mistake(), error);
        FAILS(fill(one, device, 0), 507903);
        FAILS(aclmdlRICaptureEnd(one, &model), 507903);
    };
    aclrtStreamStatus status;
    spoil(107027, [] { return aclrtSynchronizeStream(one); });
    spoil(107027, [&] { return aclrtStreamQuery(two, &status); });
    spoil(107028, [] { return aclrtSynchronizeEvent(fork_event); });
    spoil(107024, [] { return aclrtStreamWaitEvent(one, fork_event); });
    spoil(207000, [&] { return aclrtRecordEvent(flag, one); });
    spoil(107036, [&] { return aclmdlRICaptureEnd(two, &model); });

    OK(begin_capture() || order(one, two) || fill(two, device, 0));
    REFUSED(aclrtMemset(device, 4, 0, 4), 107030);
    REFUSED(fill(nullptr, device, 0), 107031);
    REFUSED(aclrtSynchronizeDevice(), 107027);
    REFUSED(aclmdlRICaptureEnd(one, &model), 107025);
    REFUSED(aclmdlRICaptureEnd(one, &model), 107029);
    OK(aclrtDestroyEvent(flag));
}

struct Built {
    aclmdlRI model;
    aclrtStream head, body, side;

    Built() {
        OK(aclmdlRIBuildBegin(&model, 0));
        for (aclrtStream *stream : {&head, &body, &side}) {
            OK(aclrtCreateStreamWithConfig(stream, 0, ACL_STREAM_PERSISTENT));
            OK(aclmdlRIBindStream(model, *stream,
                                  stream == &head ? ACL_MODEL_STREAM_FLAG_HEAD
                                                  : ACL_MODEL_STREAM_FLAG_DEFAULT));
        }
    }

    ~Built() {
        for (aclrtStream stream : {head, body, side}) OK(aclmdlRIUnbindStream(model, stream));
        OK(aclmdlRIDestroy(model));
        for (aclrtStream stream : {head, body, side}) OK(aclrtDestroyStream(stream));
    }

    void finish_on(aclrtStream stream) {
        OK(aclmdlRIEndTask(model, stream) || aclmdlRIBuildEnd(model, nullptr));
    }

    void expect_breakdown(const char *words) {
        REFUSED(aclmdlRIExecute(model, -1), 507011);
        CHECK(error_mentions(words));
        FAILS(fill(one, device, 0), 507011);
        standInReset(0);
    }
};

void test_loop() {
    int *step = device, *limit = device + 16, *tally = device + 32;
    aclrtEvent joined = classic_event();
    Built loop;
    OK(fill(loop.head, step, 0) || aclrtActiveStream(loop.body, loop.head));
    OK(aclrtActiveStream(loop.side, loop.body) || increment(loop.body, step));
    OK(increment(loop.side, tally) || aclrtRecordEvent(joined, loop.side));
    OK(aclrtStreamWaitEvent(loop.body, joined) || aclrtResetEvent(joined, loop.body));
    OK(aclrtSwitchStream(step, ACL_RT_LESS, limit, ACL_RT_SWITCH_INT32, loop.body, nullptr, loop.body));
    loop.finish_on(loop.body);
    poke(limit, 300);
    poke(tally, 0);
    OK(aclrtSynchronizeStream(loop.body) || peek(tally));
    OK(aclmdlRIExecuteAsync(loop.model, one) || aclmdlRIExecuteAsync(loop.model, one));
    CHECK(!aclrtSynchronizeStream(one) && peek(step) == 300 && peek(tally) == 600);

    poke(limit, INT32_MAX);
    OK(aclmdlRIExecuteAsync(loop.model, one));
    while (peek(tally) < 700) std::this_thread::yield();
    OK(aclmdlRIAbort(loop.model));
    FAILS(aclrtSynchronizeStream(one), 507023);
    OK(aclrtDestroyEvent(joined));
}

void test_building_rules() {
    aclrtEvent never = classic_event();
    {
        Built stuck;
        REFUSED(aclrtRecordEvent(fork_event, stuck.head), 207000);
        REFUSED(aclmdlRIBindStream(stuck.model, one, 0), 107005);
        REFUSED(aclrtActiveStream(one, stuck.head), 107005);
        REFUSED(aclmdlRIBuildEnd(stuck.model, nullptr), 107000);
        REFUSED(aclmdlRIDestroy(stuck.model), 107005);
        REFUSED(aclrtDestroyStream(stuck.head), 107005);
        for (int i = 0; i < 1024; ++i) OK(fill(stuck.side, device, 0));
        FAILS(fill(stuck.side, device, 0), 507002);
        OK(aclrtStreamWaitEvent(stuck.head, never));
        stuck.finish_on(stuck.head);
        stuck.expect_breakdown("no progress");
        Setting a3("STAND_IN_SOC", "Ascend910_9391");
        FAILS(aclrtActiveStream(stuck.body, stuck.head), 207000);
    }
    for (bool twice : {false, true}) {
        Built hasty;
        OK(aclrtStreamWaitEvent(hasty.body, never) || fill(hasty.body, device, 0));
        for (int i = 0; i <= twice; ++i) OK(aclrtActiveStream(hasty.body, hasty.head));
        hasty.finish_on(hasty.head);
        hasty.expect_breakdown(twice ? "while it is running" : "had work");
    }
    OK(aclrtDestroyEvent(never));
}

void test_offline() {
    uint32_t id;
    FAILS(aclmdlLoadFromMem("junk", 4, &id), 100003);
    FAILS(aclmdlLoadFromFile("", &id), 100003);
    std::string text = "stand-in model\ninput x int32 1 2\noutput y int32 3\n";
    FAILS(aclmdlLoadFromMem((text + "input z").c_str(), text.size() + 7, &id), 500002);
    OK(aclmdlLoadFromMem(text.c_str(), text.size(), &id));
    aclmdlDesc *description = aclmdlCreateDesc();
    aclmdlIODims dims;
    OK(aclmdlGetDesc(description, id) || aclmdlGetInputDims(description, 0, &dims));
    CHECK(dims.dimCount == 2 && dims.dims[1] == 2 && aclmdlGetOutputSizeByIndex(description, 0) == 12);
    CHECK(aclmdlGetNumInputs(description) == 1 && !strcmp(aclmdlGetOutputNameByIndex(description, 0), "y"));

    aclmdlDataset *input = aclmdlCreateDataset(), *output = aclmdlCreateDataset();
    aclDataBuffer *x = aclCreateDataBuffer(device, 8), *y = aclCreateDataBuffer(device + 16, 12);
    REFUSED(aclmdlExecute(id, input, output), 100000);
    OK(aclmdlAddDatasetBuffer(input, x) || aclmdlAddDatasetBuffer(output, y));
    poke(device, 10);
    poke(device + 1, 20);
    CHECK(!aclmdlExecute(id, input, output) && peek(device + 17) == 21 && peek(device + 18) == 11);

    aclmdlRI captured;
    OK(begin_capture());
    REFUSED(aclmdlExecuteAsync(id, input, output, one), 107027);
    FAILS(aclmdlRICaptureEnd(one, &captured), 507903);

    aclError error = 0;
    for (int i = 0; i < 1000 && !error; ++i) {
        OK(aclmdlExecuteAsync(id, input, output, one) || aclmdlExecuteAsync(id, input, output, two));
        error = aclrtSynchronizeDevice();
    }
    REFUSED(error, 507011);
    {
        Gate gate(one);
        OK(aclmdlExecuteAsync(id, input, output, one) || aclmdlDestroyDataset(input));
    }
    REFUSED(aclrtSynchronizeStream(one), 507015);
    OK(aclmdlDestroyDataset(output) || aclDestroyDataBuffer(x) || aclDestroyDataBuffer(y));
    OK(aclmdlDestroyDesc(description) || aclmdlUnload(id));
    REFUSED(aclmdlUnload(id), 100011);
}

} // namespace

void test_models() {
    OK(aclrtCreateEventExWithFlag(&fork_event, ACL_EVENT_SYNC));
    test_capture();
    test_capture_rules();
    if (!classic) test_loop(), test_building_rules();
    test_offline();
    OK(aclrtDestroyEvent(fork_event));
}
