// What the shared machinery needs to know about ACL.
#pragma once

#include <acl/acl.h>

#include <memory>
#include <string>
#include <vector>

namespace stand_in {

constexpr auto NAME = "ACL stand-in";
constexpr size_t TOTAL_BYTES = size_t(8) << 30, ALIGNMENT = 64;

using Status = aclError;
constexpr Status SUCCESS = ACL_SUCCESS, BAD_VALUE = ACL_ERROR_RT_PARAM_INVALID,
                 BAD_HANDLE = ACL_ERROR_RT_INVALID_HANDLE, OUT_OF_MEMORY = ACL_ERROR_RT_MEMORY_ALLOCATION,
                 WORK_FAILED = ACL_ERROR_RT_AICORE_EXCEPTION, BAD_ACCESS = ACL_ERROR_RT_AICORE_EXCEPTION,
                 MISALIGNED_ACCESS = ACL_ERROR_RT_AICORE_EXCEPTION,
                 UNSUPPORTED = ACL_ERROR_RT_FEATURE_NOT_SUPPORT;

struct Context;
struct Stream;

// What the tasks of one stream share.
struct Scope {
    Status error = SUCCESS; // A fault that no synchronisation has reported yet.
    std::string why;
    bool aborted = false;
};

struct DriverContext {
    bool is_explicit = false, stops_on_failure = false;
    // The fault behind a sticky error, and the epoch that it began. An injected loss begins another.
    std::string stopped_by;
    uint64_t stopped_epoch = UINT64_MAX;
    size_t stream_slots = 0, event_slots = 0;
    size_t children = 0; // Streams and events, which must be destroyed first.
    std::shared_ptr<Stream> default_stream;
    std::vector<std::shared_ptr<Scope>> faulted;
};

struct DriverThread {
    Context *context;
    bool in_callback;
    aclmdlRICaptureMode capture_mode;
    Status last_error;
    char error_text[1024], lent_text[1024];
};

struct DriverWork {};

// Whether this library plays release 8.1. It is the only difference between the layouts' objects.
extern const bool CLASSIC;

} // namespace stand_in
