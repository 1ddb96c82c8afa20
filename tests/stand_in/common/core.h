// State that every entry point shares: the lock, contexts, handles, errors and fault injection.
#pragma once

#include "driver.h"

#include <condition_variable>
#include <cstdint>
#include <deque>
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

// Wakes the device's thread.
inline auto &something_to_do = leak<std::condition_variable_any>();

struct Unlocked {
    Unlocked() { big_lock.unlock(); }
    ~Unlocked() { big_lock.lock(); }
};

struct Context : DriverContext {
    int ordinal = 0;
    int retained = 0;
    uint64_t generation = 0; // Advances at the last release, which makes the context's objects stale.
    uint64_t epoch = 0;      // Advances at a sticky error, which drops the work queued before it.
    Status sticky = SUCCESS;
    size_t device_bytes = 0, pinned_bytes = 0;
    std::set<uint64_t> unfinished; // Serial numbers of queued work.

    void lose(Status error);
};

// Starts with one per device, and is empty until the driver is initialised. None is ever removed.
inline std::deque<Context> &contexts = leak<std::deque<Context>>();

// Plain data, so that it still works inside other libraries' thread destructors.
struct ThisThread : DriverThread {
    const char *entry_point;
    const void *named_stream; // The stream that the call in progress works on, if any.
    bool doomed;              // The call will report an injected or sticky error, whatever its body does.
};
inline thread_local ThisThread this_thread;

struct Failure {
    Status code;
    bool violation;
    std::string text;
};

// Each driver defines these three.
Context *current_context();
void check_preconditions(unsigned traits);
void call_failed(const Failure &failure);

std::string format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
void report_violation(const std::string &where, const std::string &what);
// Ends the call with an error that a correct program can meet.
[[noreturn]] void fail(Status code, const std::string &why = "");
// Ends the call with an error that is the caller's mistake.
[[noreturn]] void violate(Status code, const std::string &what);
void require(bool holds, const char *otherwise, Status code = BAD_VALUE);

template <class T> T &output(T *pointer) {
    require(pointer, "null output pointer");
    return *pointer;
}

long setting(const char *name, long otherwise);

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

template <class T> std::shared_ptr<T> in_context(const void *handle, Status foreign = T::bad_handle) {
    auto object = in_any_context<T>(handle);
    if (object->context != current_context())
        violate(foreign, format("the %s belongs to another context", T::kind));
    return object;
}

enum Traits : unsigned {
    ANY_TIME = 0,
    DRIVER = 1,           // Needs an initialised driver.
    CONTEXT = 2 | DRIVER, // Needs a current context.
    RELEASES = 4,         // Does its job even when it reports an injected or sticky error.
    UNCOUNTED = 8,        // Left out of standInCalls, so never the target of an injection.
    SURVIVES_LOSS = 16,   // Does not report a sticky error.
    UNSAFE = 32,          // Forbidden during a capture that is not relaxed.
};

Status run_call(const char *name, unsigned traits, void (*thunk)(const void *), const void *body);

// Runs an entry point's body under the lock, after the checks that all of them share.
template <class Body> Status call(const char *name, unsigned traits, const Body &body) {
    return run_call(name, traits, [](const void *b) { (*static_cast<const Body *>(b))(); }, &body);
}

} // namespace stand_in
