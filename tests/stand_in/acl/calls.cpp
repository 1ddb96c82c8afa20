// ACL's answers to what the shared machinery leaves to each driver, and each thread's last error.
#include "device.h"
#include "stream.h"

#include <cstring>
#include <utility>

namespace stand_in {

Context *current_context() {
    return this_thread.context && this_thread.context->retained ? this_thread.context : nullptr;
}

Context &memory_owner() { return contexts[device_count + current_context()->ordinal]; }

void check_preconditions(unsigned traits) {
    require(!this_thread.in_callback, "called from inside a callback");
    if (traits & DRIVER) require(init_count, "ACL is not initialised", ACL_ERROR_UNINITIALIZE);
    if ((traits & CONTEXT) == CONTEXT)
        require(current_context(), "no live context is current on this thread", ACL_ERROR_RT_CONTEXT_NULL);
    if (traits & UNSAFE) refuse_during_strict_capture();
}

void call_failed(const Failure &failure) {
    std::string text = failure.text;
    if (Context *context = current_context(); text.empty() && context && failure.code == context->sticky)
        text = context->stopped_epoch == context->epoch ? context->stopped_by : "the device was lost";
    // Routine outcomes, such as an idle callback thread's, come without a text and leave no trace.
    if (text.empty()) return;
    this_thread.last_error = failure.code;
    snprintf(this_thread.error_text, sizeof this_thread.error_text, "%s: %s", this_thread.entry_point,
             text.c_str());
    tell_captures(failure);
}

void work_failed(const Task &task, Status code, const std::string &why) {
    if (task.context->stops_on_failure) return stop_context(*task.context, code, why);
    if (task.scope->error) return;
    task.scope->error = code;
    task.scope->why = why;
    task.context->faulted.push_back(task.scope);
}

bool abandoned(const Scope &scope) { return scope.aborted; }

void stop_context(Context &context, Status code, const std::string &why) {
    if (context.sticky) return;
    context.lose(code);
    context.stopped_by = why;
    context.stopped_epoch = context.epoch;
}

void report_fault(std::shared_ptr<Scope> scope) {
    finish(nullptr);
    if (!scope) return;
    if (scope->aborted) fail(ACL_ERROR_RT_STREAM_ABORT, "the work was aborted");
    std::erase(current_context()->faulted, scope);
    if (scope->error) fail(std::exchange(scope->error, SUCCESS), scope->why);
}

extern "C" {

const char *aclGetRecentErrMsg(void) {
    call(__func__, UNCOUNTED, [] {});
    strcpy(this_thread.lent_text, this_thread.error_text);
    this_thread.error_text[0] = 0;
    return this_thread.lent_text[0] ? this_thread.lent_text : nullptr;
}

aclError aclrtPeekAtLastError(aclrtLastErrLevel level) {
    call(__func__, UNCOUNTED, [&] { require(level == ACL_RT_THREAD_LEVEL, "unknown level"); });
    return this_thread.last_error;
}

aclError aclrtGetLastError(aclrtLastErrLevel level) {
    call(__func__, UNCOUNTED, [&] { require(level == ACL_RT_THREAD_LEVEL, "unknown level"); });
    return std::exchange(this_thread.last_error, SUCCESS);
}
}

} // namespace stand_in
