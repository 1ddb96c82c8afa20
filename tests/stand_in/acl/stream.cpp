#include "stream.h"
#include "chip.h"
#include "device.h"
#include "model.h"

namespace stand_in {
namespace {

void create_stream(aclrtStream *handle, uint32_t flags) {
    uint32_t known = ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC | ACL_STREAM_PERSISTENT | ACL_STREAM_HUGE;
    require(!(flags & ~known), "the flags are unknown or not modelled");
    output(handle);
    take_stream_slot(*current_context());
    auto stream = std::make_shared<Stream>();
    stream->persistent = flags & ACL_STREAM_PERSISTENT;
    create(handle, stream);
    ++stream->context->children;
}

void abort_stream(Stream &stream) {
    stream.scope->aborted = true;
    stream.scope = std::make_shared<Scope>();
    something_to_do.notify_one();
}

void destroy_stream(aclrtStream handle, bool force) {
    auto stream = in_context<Stream>(handle);
    require(!stream->model, "the stream is still bound to a model", ACL_ERROR_RT_STREAM_MODEL);
    if (force)
        abort_stream(*stream);
    else
        wait_for(stream->last);
    destroy(handle);
    --stream->context->stream_slots;
    --stream->context->children;
    std::erase(stream->context->faulted, stream->scope);
    require(!stream->capture || abandon_capture(*stream), "the stream is capturing",
            ACL_ERROR_RT_STREAM_CAPTURED);
    require(!stream->subscription, "a thread is still subscribed", ACL_ERROR_RT_STREAM_SUBSCRIBE);
    auto model = stream->former_model.lock();
    require(!model || !model->live(), "its model must be destroyed first", ACL_ERROR_RT_STREAM_MODEL);
}

std::shared_ptr<Stream> uncaptured_stream(aclrtStream handle) {
    auto stream = stream_of(handle);
    require(!stream->capture, "the stream is capturing", ACL_ERROR_RT_STREAM_CAPTURED);
    return stream;
}

void synchronise_stream(aclrtStream handle, int timeout) {
    auto stream = uncaptured_stream(handle);
    auto scope = stream->scope;
    if (!wait_for(stream->last, timeout)) fail(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "timed out");
    report_fault(scope);
}

} // namespace

std::shared_ptr<Stream> stream_of(aclrtStream handle) {
    this_thread.named_stream = handle;
    if (handle) return in_context<Stream>(handle);
    refuse_default_stream_during_capture();
    return current_context()->default_stream;
}

TaskPtr Stream::append(const Recipe &recipe) {
    auto task = std::make_shared<Task>();
    task->scope = scope;
    if (recipe) recipe(*task);
    submit(task, {last});
    return last = task;
}

void Stream::issue(const Recipe &recipe) {
    if (capture)
        capture_task(*this, recipe);
    else if (persistent)
        store(*this, {Instruction::Run, recipe});
    else
        append(recipe);
}

void Stream::issue(Work work) {
    work.name = this_thread.entry_point;
    issue([frozen = std::make_shared<const Work>(std::move(work))](Task &task) { task.work = frozen; });
}

void Stream::require_ordinary() const {
    require(!capture, "the stream is capturing", ACL_ERROR_RT_STREAM_CAPTURED);
    require(!persistent, "the stream is persistent", ACL_ERROR_RT_STREAM_MODEL);
}

extern "C" {

aclError aclrtCreateStream(aclrtStream *handle) {
    return call(__func__, CONTEXT, [&] { create_stream(handle, 0); });
}

// Priorities are only hints, so every order stays legal.
aclError aclrtCreateStreamWithConfig(aclrtStream *handle, uint32_t, uint32_t flags) {
    return call(__func__, CONTEXT, [&] { create_stream(handle, flags); });
}

aclError aclrtDeviceGetStreamPriorityRange(int32_t *least, int32_t *greatest) {
    return call(__func__, CONTEXT, [&] { output(least) = 7, output(greatest) = 0; });
}

aclError aclrtDestroyStream(aclrtStream handle) {
    return call(__func__, CONTEXT | RELEASES, [&] { destroy_stream(handle, false); });
}

aclError aclrtDestroyStreamForce(aclrtStream handle) {
    return call(__func__, CONTEXT | RELEASES, [&] { destroy_stream(handle, true); });
}

aclError aclrtSynchronizeStream(aclrtStream handle) {
    return call(__func__, CONTEXT | SURVIVES_LOSS, [&] { synchronise_stream(handle, -1); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream handle, int32_t timeout) {
    return call(__func__, CONTEXT | SURVIVES_LOSS,
                [&] { synchronise_stream(handle, checked_timeout(timeout)); });
}

aclError aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus *status) {
    return call(__func__, CONTEXT | UNCOUNTED, [&] {
        TaskPtr last = uncaptured_stream(handle)->last;
        output(status) = !last || last->done ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
    });
}

aclError aclrtSetStreamFailureMode(aclrtStream handle, uint64_t mode) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        require(mode == ACL_CONTINUE_ON_FAILURE || mode == ACL_STOP_ON_FAILURE, "unknown mode");
        require(!stream->has_failure_mode, "a stream's failure mode can be set only once");
        stream->has_failure_mode = true;
        stream->context->stops_on_failure |= mode == ACL_STOP_ON_FAILURE;
    });
}

aclError aclrtStreamAbort(aclrtStream handle) {
    return call(__func__, CONTEXT | SURVIVES_LOSS, [&] {
        auto stream = stream_of(handle);
        need_feature(chip().recent(), "aborting a stream");
        stream->require_ordinary();
        abort_stream(*stream);
        wait_for(stream->last);
    });
}

aclError aclrtStreamGetId(aclrtStream handle, int32_t *id) {
    return call(__func__, CONTEXT, [&] { output(id) = stream_of(handle)->id; });
}
}

} // namespace stand_in
