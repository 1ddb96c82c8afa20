// Shows that correct programs work on the stand-in, and that each kind of mistake is caught.
#include "self_test.h"

#include <atomic>
#include <cstring>
#include <thread>

extern "C" int32_t standInInitCount(void);

namespace {

void test_contexts() {
    std::thread([] {
        aclrtContext current;
        FAILS(aclrtGetCurrentContext(&current), 107002);
        REFUSED(aclrtSynchronizeStream(one), 107002);
        OK(aclrtSetCurrentContext(context) || aclrtSynchronizeStream(one));
    }).join();

    aclrtContext other;
    aclrtStream stream;
    aclrtEvent event = classic_event();
    OK(aclrtCreateContext(&other, 0) || aclrtCreateStream(&stream) || fill(stream, device, 0));
    REFUSED(aclrtDestroyStream(one), 107003);
    REFUSED(aclrtDestroyEvent(event), 107003);
    OK(aclrtDestroyStream(stream) || aclrtDestroyContext(other));
    REFUSED(aclrtSetCurrentContext(other), 107002);

    OK(aclrtSetDevice(1) || aclrtSetDevice(1) || aclrtResetDevice(1));
    REFUSED(fill(nullptr, device, 0), 107000);
    OK(aclrtResetDevice(1));
    REFUSED(aclrtResetDevice(1), 107002);
    FAILS(aclrtSetDevice(2), 107001);
    Setting broken("STAND_IN_BROKEN_DEVICE", "1");
    FAILS(aclrtSetDevice(1), 507033);
    CHECK(error_mentions("firmware") && !aclGetRecentErrMsg());
    OK(aclrtSetCurrentContext(context) || aclrtDestroyEvent(event));
}

void test_limits() {
    Setting streams("STAND_IN_STREAMS", "4"), events("STAND_IN_EVENTS", "1");
    aclrtStream third, fourth;
    aclrtEvent event = classic_event(), extra;
    uint32_t room;
    if (!classic) CHECK(!aclrtGetStreamAvailableNum(&room) && room == 1);
    if (!classic) CHECK(!aclrtGetEventAvailNum(&room) && room == 0);
    OK(aclrtCreateStream(&third));
    FAILS(aclrtCreateStream(&fourth), 207008);
    FAILS(aclrtCreateEventWithFlag(&extra, ACL_EVENT_SYNC), 207007);
    OK(aclrtDestroyStream(third) || aclrtDestroyEvent(event));
}

void test_ordering() {
    aclrtEvent event;
    OK(aclrtCreateEventExWithFlag(&event, ACL_EVENT_SYNC));
    int wrong[3] = {};
    for (int seed = 0; seed < 240; ++seed) {
        enum { NOTHING, WAIT, SYNC } missing = decltype(missing)(seed % 3);
        standInReset(seed);
        OK(fill(one, device, seed));
        if (missing != WAIT) OK(aclrtRecordEvent(event, one) || aclrtStreamWaitEvent(two, event));
        OK(aclrtMemcpyAsync(host, 4, device, 4, ACL_MEMCPY_DEVICE_TO_HOST, two));
        if (missing != SYNC) OK(aclrtSynchronizeStream(two));
        wrong[missing] += (*host & 0xff) != seed;
        OK(aclrtSynchronizeDevice());
    }
    CHECK(wrong[0] == 0 && wrong[1] > 0 && wrong[2] > 0);
    OK(aclrtDestroyEvent(event));
}

void test_events() {
    aclrtEvent flag = classic_event(), ex, plain, timer;
    aclrtEventRecordedStatus recorded;
    aclrtEventWaitStatus waited;
    aclrtStreamStatus status;
    OK(aclrtCreateEventExWithFlag(&ex, ACL_EVENT_SYNC) || aclrtCreateEvent(&plain));
    OK(aclrtCreateEventExWithFlag(&timer, ACL_EVENT_TIME_LINE));

    CHECK(!aclrtQueryEventStatus(ex, &recorded) && recorded == 1);
    OK(aclrtStreamWaitEvent(one, ex) || aclrtSynchronizeStream(one));
    CHECK(!aclrtStreamQuery(one, &status) && status == 0);
    REFUSED(aclrtResetEvent(ex, one), 207000);
    REFUSED(aclrtResetEvent(plain, one), 207000);
    REFUSED(aclrtQueryEventWaitStatus(ex, &waited), 207000);
    REFUSED(aclrtStreamWaitEvent(one, timer), 107000);
    REFUSED(aclrtQueryEventStatus(flag, &recorded), 107000);

    // The second round blocks only because of the reset, and the second wait passes on the old record.
    for (int round = 0; round < 2; ++round) {
        OK(aclrtStreamWaitEvent(one, flag) || aclrtStreamWaitEvent(one, flag) || aclrtResetEvent(flag, one));
        OK(aclrtRecordEvent(ex, one));
        FAILS(aclrtSynchronizeStreamWithTimeout(one, 5), 507046);
        FAILS(aclrtSynchronizeEventWithTimeout(ex, 1), 507047);
        CHECK(!aclrtQueryEventWaitStatus(flag, &waited) && waited == 1);
        CHECK(!aclrtQueryEventStatus(ex, &recorded) && recorded == 0);
        OK(aclrtRecordEvent(flag, two) || aclrtSynchronizeEvent(ex));
    }
    REFUSED(aclrtSynchronizeStreamWithTimeout(one, 0), 107000);

    float elapsed;
    OK(aclrtRecordEvent(plain, one) || aclrtRecordEvent(timer, one) || aclrtSynchronizeStream(one));
    CHECK(!aclrtEventElapsedTime(&elapsed, plain, timer) && elapsed >= 0);
    REFUSED(aclrtEventElapsedTime(&elapsed, ex, timer), 107006);

    poke(device, 7);
    OK(aclrtStreamWaitEvent(one, flag) || fill(one, device, 0) || aclrtStreamAbort(one));
    CHECK(!aclrtSynchronizeStream(one) && peek(device) == 7);
    for (aclrtEvent event : {flag, ex, plain, timer}) OK(aclrtDestroyEvent(event));
}

void test_memory() {
    void *block;
    int pageable;
    REFUSED(aclrtMalloc(&block, 0, ACL_MEM_MALLOC_HUGE_FIRST), 100000);
    REFUSED(aclrtFree(nullptr), 100000);
    REFUSED(aclrtFree(host), 107000);
    FAILS(aclrtMalloc(&block, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), 207001);
    REFUSED(aclrtMemcpyAsync(&pageable, 4, device, 4, ACL_MEMCPY_DEVICE_TO_HOST, one), 107000);
    REFUSED(aclrtMemcpyAsync(host, 4, device, 8, ACL_MEMCPY_DEVICE_TO_HOST, one), 107000);
    REFUSED(aclrtMemcpyAsync(host, 4, device, 4, ACL_MEMCPY_HOST_TO_DEVICE, one), 107000);
    REFUSED(aclrtMemcpyAsync(host, 4, host + 16, 4, ACL_MEMCPY_HOST_TO_HOST, one), 207000);
    REFUSED(aclrtMemsetAsync(device, 2000, 0, 2000, one), 107000);
    if (classic)
        REFUSED(aclrtMemcpyAsync(host + 1, 4, device, 4, ACL_MEMCPY_DEFAULT, one), 107008);
    else
        OK(aclrtMemcpyAsync(host + 1, 4, device, 4, ACL_MEMCPY_DEFAULT, one));

    poke(device, 7);
    Gate gate(one);
    CHECK(!fill(one, device, 7) && peek(device) == 7);
}

// Queues a memset whose memory is freed before it runs, and then a good one.
void use_after_free(aclrtStream stream, aclrtStream opener, aclrtEvent gate) {
    void *block;
    poke(device, 0);
    OK(aclrtMalloc(&block, 4, ACL_MEM_MALLOC_HUGE_FIRST) || aclrtStreamWaitEvent(stream, gate));
    CHECK(uintptr_t(block) % 64 == 0 && peek(static_cast<int *>(block)) == -1);
    OK(fill(stream, static_cast<int *>(block), 0) || fill(stream, device, 1) || aclrtFree(block));
    OK(aclrtRecordEvent(gate, opener));
    REFUSED(aclrtSynchronizeStream(stream), 507015);
    CHECK(error_mentions("released"));
}

void test_failure_modes() {
    aclrtEvent gate = classic_event();
    OK(aclrtSynchronizeDevice());
    use_after_free(one, two, gate);
    CHECK(!aclrtSynchronizeStream(one) && peek(device) == 0x01010101);
    OK(aclrtDestroyEvent(gate));

    aclrtContext strict;
    aclrtStream stream;
    OK(aclrtCreateContext(&strict, 0) || aclrtCreateStream(&stream));
    OK(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE));
    REFUSED(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE), 107000);
    use_after_free(stream, nullptr, gate = classic_event());
    FAILS(fill(nullptr, device, 0), 507015);
    FAILS(aclrtDestroyStream(stream), 507015);
    FAILS(aclrtDestroyEvent(gate), 507015);
    OK(aclrtDestroyContext(strict) || aclrtSetCurrentContext(context) || peek(device));
}

void test_callbacks() {
    auto note = [](void *at) { *static_cast<int *>(at) += *host; };
    auto meddle = [](void *) { REFUSED(aclrtSynchronizeStream(two), 107000); };
    REFUSED(aclrtLaunchCallback(note, host, ACL_CALLBACK_BLOCK, one), 107015);
    REFUSED(aclrtProcessReport(0), 107000);
    FAILS(aclrtProcessReport(1), 107012);
    OK(aclrtSubscribeReport(pthread_self(), one));
    FAILS(aclrtProcessReport(1), 507012);
    OK(aclrtLaunchCallback(note, host, ACL_CALLBACK_NO_BLOCK, one) || aclrtSynchronizeStream(one));
    REFUSED(aclrtUnSubscribeReport(pthread_self(), one), 107011);

    std::atomic<bool> stop = false;
    std::thread server([&] {
        OK(aclrtSetCurrentContext(context));
        while (!stop) aclrtProcessReport(10);
    });
    OK(aclrtSubscribeReport(server.native_handle(), one));
    REFUSED(aclrtSubscribeReport(pthread_self(), one), 107011);
    int total = 0;
    for (int i = 0; i < 20; ++i)
        OK(aclrtMemsetAsync(host, 4, 0, 4, one) || aclrtMemsetAsync(host, 4, i, 1, one) ||
           aclrtLaunchCallback(note, &total, ACL_CALLBACK_BLOCK, one));
    OK(aclrtLaunchCallback(meddle, nullptr, ACL_CALLBACK_BLOCK, one) || aclrtSynchronizeStream(one));
    CHECK(total == 190);
    if (!classic) {
        REFUSED(aclrtLaunchHostFunc(one, note, &total), 107011);
        CHECK(!aclrtLaunchHostFunc(two, note, &total) && !aclrtSynchronizeStream(two) && total == 209);
    }
    OK(aclrtUnSubscribeReport(server.native_handle(), one));
    stop = true;
    server.join();
}

void test_injection() {
    aclrtEvent event;
    standInFailCall(standInCalls() + 1, false);
    FAILS(aclrtCreateEvent(&event), 207001);
    OK(aclrtCreateEvent(&event));
    standInFailCall(standInCalls() + 1, false);
    FAILS(increment(one, device), 361001);
    standInFailCall(standInCalls() + 2, false);
    FAILS(increment(one, device), 361001);
    standInFailCall(standInCalls() + 1, true);
    FAILS(aclrtSynchronizeStream(one), 507015);
    FAILS(aclrtDestroyEvent(event), 507015);
    standInReset(0);
}

void test_finalising() {
    FAILS(aclInit(nullptr), 100002);
    uint64_t left;
    if (!classic) CHECK(standInInitCount() == 2 && !aclFinalizeReference(&left) && left == 1);
    CHECK(standInInitCount() == 1 && !aclFinalize() && standInInitCount() == 0);
    REFUSED(aclFinalize(), 100037);
    OK(aclInit(nullptr) || aclrtSetDevice(0) || aclrtCreateStream(&one));
    REFUSED(aclrtResetDevice(0), 107000);
    CHECK(standInLiveObjects() == 1);
}

} // namespace

int main(int, char **arguments) {
    classic = arguments[1] == std::string("classic");
    CHECK(classic == !aclrtSwitchStream);
    puts("Lines that start with 'ACL stand-in' report deliberate mistakes.");
    fflush(stdout);
    REFUSED(aclrtSetDevice(0), 100001);
    OK(aclInit(nullptr) || aclrtSetDevice(0) || aclrtGetCurrentContext(&context));
    OK(aclrtCreateStream(&one) || aclrtCreateStream(&two));
    OK(aclrtMalloc(reinterpret_cast<void **>(&device), 1024, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMallocHost(reinterpret_cast<void **>(&host), 1024));

    for (auto test : {test_contexts, test_limits, test_ordering, test_events, test_memory, test_failure_modes,
                      test_callbacks, test_models, test_operators, test_injection})
        test();

    OK(aclrtDestroyStream(one) || aclrtDestroyStream(two) || aclrtFree(device) || aclrtFreeHost(host));
    CHECK(standInLiveObjects() == 0 && standInViolations() == expected_violations);
    CHECK(!aclrtResetDevice(0) && standInCount("aclInit") == 1);
    test_finalising();
    printf("The stand-in passed its self-test in the %s layout.\n", arguments[1]);
}
