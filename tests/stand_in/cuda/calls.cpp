// CUDA's answers to what the shared machinery leaves to each driver.
#include "scheduler.h"

namespace stand_in {

Context *current_context() { return this_thread.depth ? this_thread.stack[this_thread.depth - 1] : nullptr; }

Context &memory_owner() { return *current_context(); }

void check_preconditions(unsigned traits) {
    if (traits & DRIVER) require(!contexts.empty(), "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
    if ((traits & CONTEXT) == CONTEXT) {
        require(current_context(), "no context is current on this thread", CUDA_ERROR_INVALID_CONTEXT);
        require(current_context()->retained, "the context was released", CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
    if (traits & UNSAFE) refuse_during_strict_capture();
}

void call_failed(const Failure &failure) {
    if (failure.code != CUDA_ERROR_NOT_READY) tell_captures(failure);
}

void work_failed(const Task &task, Status code, const std::string &) { task.context->lose(code); }

bool abandoned(const Scope &) { return false; }

int driver_version() { return setting("STAND_IN_DRIVER_VERSION", 13000); }
int capability() { return setting("STAND_IN_CAPABILITY", 90); }

} // namespace stand_in
