#include "core.h"
#include "stand_in.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

namespace stand_in {
namespace {

auto &objects = leak<std::map<const void *, std::shared_ptr<Object>>>();
auto &calls_by_name = leak<std::map<std::string_view, uint64_t>>();
uintptr_t last_handle = 0x57a0000000000000;
uint64_t violations = 0, counted_calls = 0, call_to_fail = 0;
bool failure_loses_context = false;

CUresult injected_error() {
    if (++counted_calls != call_to_fail) return CUDA_SUCCESS;
    if (!failure_loses_context) return CUDA_ERROR_OUT_OF_MEMORY;
    for (Context &context : contexts)
        if (!current_context() || &context == current_context()) context.lose(CUDA_ERROR_LAUNCH_FAILED);
    return CUDA_ERROR_LAUNCH_FAILED;
}

CUresult sticky_error(unsigned traits) {
    bool reports = (traits & DRIVER) && !(traits & SURVIVES_LOSS) && current_context();
    return reports ? current_context()->sticky : CUDA_SUCCESS;
}

void check_preconditions(unsigned traits) {
    if (traits & DRIVER) require(!contexts.empty(), "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
    if ((traits & CONTEXT) == CONTEXT) {
        require(current_context(), "no context is current on this thread", CUDA_ERROR_INVALID_CONTEXT);
        require(current_context()->retained, "the context was released", CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
    if (traits & UNSAFE) refuse_during_strict_capture();
}

} // namespace

void Context::lose(CUresult error) {
    if (!sticky) sticky = error;
    ++epoch;
}

Context *current_context() { return this_thread.depth ? this_thread.stack[this_thread.depth - 1] : nullptr; }

std::string format(const char *pattern, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

void report_violation(const std::string &where, const std::string &what) {
    ++violations;
    fprintf(stderr, "CUDA stand-in: %s: %s\n", where.c_str(), what.c_str());
}

void fail(CUresult code) { throw Failure{code, false}; }

void violate(CUresult code, const std::string &what) {
    report_violation(this_thread.entry_point, what);
    throw Failure{code, true};
}

void require(bool holds, const char *otherwise, CUresult code) {
    if (!holds) violate(code, otherwise);
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? long(strtoull(text, nullptr, 10)) : otherwise;
}

int driver_version() { return setting("STAND_IN_DRIVER_VERSION", 13000); }
int capability() { return setting("STAND_IN_CAPABILITY", 90); }

// SplitMix64.
uint64_t Random::next() {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

void *register_object(std::shared_ptr<Object> object) {
    void *handle = reinterpret_cast<void *>(last_handle += 16);
    objects[handle] = std::move(object);
    return handle;
}

void unregister_object(const void *handle) {
    auto entry = objects.find(handle);
    require(entry != objects.end(), "destroyed by two threads at once", CUDA_ERROR_INVALID_HANDLE);
    entry->second->released = true;
    objects.erase(entry);
}

std::shared_ptr<Object> find_object(const void *handle) {
    auto entry = objects.find(handle);
    return entry != objects.end() && entry->second->live() ? entry->second : nullptr;
}

void destroy(const void *handle) {
    unregister_object(handle);
    --live_objects;
}

CUresult run_call(const char *name, unsigned traits, void (*thunk)(const void *), const void *body) {
    std::lock_guard guard(big_lock);
    this_thread.entry_point = name;
    this_thread.named_stream = nullptr;
    ++calls_by_name[name];
    CUresult error = traits & UNCOUNTED ? CUDA_SUCCESS : injected_error();
    try {
        check_preconditions(traits);
        if (!error) error = sticky_error(traits);
        this_thread.doomed = error;
        if (!error || (traits & RELEASES)) thunk(body);
        // The context may have been lost while the call waited.
        if (!error && (traits & RELEASES)) error = sticky_error(traits);
        if (error) fail(error);
        return CUDA_SUCCESS;
    } catch (const Failure &failure) {
        if (failure.code != CUDA_ERROR_NOT_READY) tell_captures(failure);
        return error ? error : failure.code;
    }
}

extern "C" {

uint64_t standInViolations(void) {
    std::lock_guard guard(big_lock);
    return violations;
}

uint64_t standInLiveObjects(void) {
    std::lock_guard guard(big_lock);
    return live_objects;
}

uint64_t standInCalls(void) {
    std::lock_guard guard(big_lock);
    return counted_calls;
}

void standInFailCall(uint64_t number, int loses_context) {
    std::lock_guard guard(big_lock);
    call_to_fail = number;
    failure_loses_context = loses_context;
}

void standInReset(uint64_t seed) {
    std::lock_guard guard(big_lock);
    for (Context &context : contexts) context.sticky = CUDA_SUCCESS;
    call_to_fail = 0;
    dice.state = seed;
}

uint64_t standInCount(const char *entry_point) {
    std::lock_guard guard(big_lock);
    auto entry = calls_by_name.find(entry_point);
    return entry == calls_by_name.end() ? 0 : entry->second;
}
}

} // namespace stand_in
