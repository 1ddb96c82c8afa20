// State that every entry point shares: the lock, contexts, handles, errors and fault injection.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace stand_in {

// Global state is never destroyed, since threads may still use it while the process exits.
template <class T> T &leak() { return *new T(); }

// Guards all state. Kernels, copies and compilers run without it.
inline std::mutex &big_lock = leak<std::mutex>();

struct Unlocked {
    Unlocked() { big_lock.unlock(); }
    ~Unlocked() { big_lock.lock(); }
};

// A device's primary context.
struct Context {
    int ordinal = 0;
    int retained = 0;
    uint64_t generation = 0; // Advances at the last release, which makes the context's objects stale.
    uint64_t epoch = 0;      // Advances at a sticky error, which drops the work queued before it.
    CUresult sticky = CUDA_SUCCESS;
    size_t device_bytes = 0, pinned_bytes = 0;
    std::set<uint64_t> unfinished; // Serial numbers of queued work.

    void lose(CUresult error);
};

// One per device, and empty until cuInit succeeds.
inline std::vector<Context> &contexts = leak<std::vector<Context>>();

// Plain data, so that it still works inside other libraries' thread destructors.
struct ThisThread {
    Context *stack[256];
    size_t depth;
    const char *entry_point;
    CUstream named_stream; // The stream that the call in progress works on, if any.
    bool doomed;           // The call will report an injected or sticky error, whatever its body does.
};
inline thread_local ThisThread this_thread;

Context *current_context();

struct Failure {
    CUresult code;
    bool violation;
};

std::string format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
void report_violation(const std::string &where, const std::string &what);
// Ends the call with an error that a correct program can meet.
[[noreturn]] void fail(CUresult code);
// Ends the call with an error that is the caller's mistake.
[[noreturn]] void violate(CUresult code, const std::string &what);
void require(bool holds, const char *otherwise, CUresult code = CUDA_ERROR_INVALID_VALUE);

template <class T> T &output(T *pointer) {
    require(pointer, "null output pointer");
    return *pointer;
}

long setting(const char *name, long otherwise);
int driver_version();
int capability();

struct Random {
    uint64_t state;
    uint64_t next();
    uint64_t below(uint64_t bound) { return next() % bound; }
};
inline Random dice{uint64_t(setting("STAND_IN_SEED", 0))};

struct Object {
    Context *context = current_context();
    uint64_t generation = context ? context->generation : 0;
    bool released = false;

    virtual ~Object() = default;
    bool live() const { return !released && (!context || context->generation == generation); }
};

// Objects that their creator has yet to destroy. A context's last release does not hide a leak.
inline uint64_t live_objects = 0;

// Handles are numbers that are never reused, so a stale one is always recognised.
void *register_object(std::shared_ptr<Object> object);
void unregister_object(const void *handle);
std::shared_ptr<Object> find_object(const void *handle);

template <class Handle> void create(Handle *handle, std::shared_ptr<Object> object) {
    Handle &slot = output(handle);
    slot = static_cast<Handle>(register_object(std::move(object)));
    ++live_objects;
}
void destroy(const void *handle);

template <class T> std::shared_ptr<T> in_any_context(const void *handle) {
    auto object = std::dynamic_pointer_cast<T>(find_object(handle));
    if (!object) violate(T::bad_handle, format("%p is not a live %s", handle, T::kind));
    return object;
}

template <class T> std::shared_ptr<T> in_context(const void *handle) {
    auto object = in_any_context<T>(handle);
    if (object->context != current_context())
        violate(T::bad_handle, format("the %s belongs to another context", T::kind));
    return object;
}

enum Traits : unsigned {
    ANY_TIME = 0,
    DRIVER = 1,           // Needs cuInit.
    CONTEXT = 2 | DRIVER, // Needs a current context.
    RELEASES = 4,         // Does its job even when it reports an injected or sticky error.
    UNCOUNTED = 8,        // Left out of standInCalls, so never the target of an injection.
    SURVIVES_LOSS = 16,   // Does not report a sticky error.
    UNSAFE = 32,          // Forbidden during a capture that is not relaxed.
};

CUresult run_call(const char *name, unsigned traits, void (*thunk)(const void *), const void *body);

// Runs an entry point's body under the lock, after the checks that all of them share.
template <class Body> CUresult call(const char *name, unsigned traits, const Body &body) {
    return run_call(name, traits, [](const void *b) { (*static_cast<const Body *>(b))(); }, &body);
}

// Defined with the capture rules.
void refuse_during_strict_capture();
void tell_captures(const Failure &failure);

} // namespace stand_in
