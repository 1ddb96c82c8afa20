// What the parts of the self-test share.
#pragma once

#include "aclnn.h"
#include "checks.h"

#include <string>
#include <vector>

// The classic layout lacks these.
#pragma weak aclFinalizeReference
#pragma weak aclrtGetStreamAvailableNum
#pragma weak aclrtGetEventAvailNum
#pragma weak aclrtLaunchHostFunc
#pragma weak aclmdlRIBuildBegin
#pragma weak aclmdlRIBindStream
#pragma weak aclmdlRIEndTask
#pragma weak aclmdlRIBuildEnd
#pragma weak aclmdlRIUnbindStream
#pragma weak aclmdlRIExecute
#pragma weak aclmdlRIAbort
#pragma weak aclrtSwitchStream
#pragma weak aclrtActiveStream

inline bool classic;
inline aclrtContext context;
inline aclrtStream one, two;
inline int *device, *host; // 256 ints each.

// Pretends another value of a variable until it goes out of scope.
struct Setting {
    const char *name;

    Setting(const char *variable, const char *value) : name(variable) { setenv(name, value, 1); }
    ~Setting() { unsetenv(name); }
};

inline bool error_mentions(const char *words) {
    const char *text = aclGetRecentErrMsg();
    return text && std::string(text).find(words) != std::string::npos;
}

inline int peek(const int *at) {
    int value;
    OK(aclrtMemcpy(&value, 4, at, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    return value;
}

inline void poke(int *at, int value) { OK(aclrtMemcpy(at, 4, &value, 4, ACL_MEMCPY_HOST_TO_DEVICE)); }

inline aclError fill(aclrtStream stream, int *at, int byte) {
    return aclrtMemsetAsync(at, 4, byte, 4, stream);
}

inline aclrtEvent classic_event() {
    aclrtEvent event;
    OK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    return event;
}

// Blocks a stream until it goes out of scope.
struct Gate {
    aclrtEvent event = classic_event();
    aclrtStream opener;

    explicit Gate(aclrtStream stream) {
        OK(aclrtCreateStream(&opener) || aclrtStreamWaitEvent(stream, event));
    }
    ~Gate() { OK(aclrtRecordEvent(event, opener) || aclrtDestroyStream(opener) || aclrtDestroyEvent(event)); }
};

// Queues an operator that adds 1 to the int at `at`, which needs 64 bytes to itself.
aclnnStatus increment(aclrtStream stream, int *at);

void test_models();
void test_operators();
