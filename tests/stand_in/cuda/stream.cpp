#include "stream.h"

#include <type_traits>

// The header maps the plain name, which every driver has, to one that only newer drivers have.
#undef cuEventElapsedTime

namespace stand_in {
namespace {

TaskPtr uncaptured_tail(CUstream handle) {
    auto stream = stream_of(handle);
    require(!stream->capture, "the stream is capturing", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return stream->last;
}

TaskPtr uncaptured_record(CUevent handle) {
    auto event = in_context<Event>(handle);
    if (event->capture) {
        event->capture->invalidated = true;
        violate(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
    }
    return event->record;
}

void check_done(const TaskPtr &task) {
    if (task && !task->done) fail(CUDA_ERROR_NOT_READY);
}

} // namespace

std::shared_ptr<Stream> stream_of(CUstream handle) {
    require(handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD,
            "a default stream is used", CUDA_ERROR_INVALID_HANDLE);
    this_thread.named_stream = handle;
    return in_context<Stream>(handle);
}

void Stream::append(const TaskPtr &task, const TaskPtr &also_after) {
    submit(task, {last, also_after});
    last = task;
}

void Stream::issue(Work work) {
    auto frozen = std::make_shared<const Work>(std::move(work));
    if (capture) return capture_node(*this, frozen->type, frozen);
    auto task = std::make_shared<Task>();
    task->work = frozen;
    append(task);
}

extern "C" {

// Priorities are only hints, so every order stays legal.
CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int) {
    return call(__func__, CONTEXT, [&] {
        require(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, "unknown flags");
        create(handle, std::make_shared<Stream>());
    });
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        auto stream = stream_of(handle);
        destroy(handle);
        auto capture = stream->capture;
        if (!capture) return;
        capture->invalidated = true;
        if (capture->streams[0] == stream) capture->end();
        violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
    });
}

CUresult cuStreamSynchronize(CUstream handle) {
    return call(__func__, CONTEXT | UNSAFE, [&] { finish(uncaptured_tail(handle)); });
}

CUresult cuStreamQuery(CUstream handle) {
    return call(__func__, CONTEXT | UNSAFE | UNCOUNTED, [&] { check_done(uncaptured_tail(handle)); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        auto event = in_any_context<Event>(event_handle);
        require(flags == CU_EVENT_WAIT_DEFAULT, "external waits are not modelled");
        if (stream->capture || event->capture)
            capture_wait(stream, *event);
        else if (event->record && !event->record->done)
            stream->append(std::make_shared<Task>(), event->record);
    });
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    return call(__func__, CONTEXT, [&] {
        require(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), "unknown flags");
        auto event = std::make_shared<Event>();
        event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
        create(handle, event);
    });
}

CUresult cuEventDestroy_v2(CUevent handle) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        in_context<Event>(handle);
        destroy(handle);
    });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        auto event = in_context<Event>(handle);
        if (stream->capture) stream->capture->check_valid();
        event->capture = stream->capture;
        event->frontier = stream->frontier;
        event->record = stream->capture ? nullptr : std::make_shared<Task>();
        if (event->record) stream->append(event->record);
    });
}

CUresult cuEventQuery(CUevent handle) {
    return call(__func__, CONTEXT | UNSAFE | UNCOUNTED, [&] { check_done(uncaptured_record(handle)); });
}

CUresult cuEventSynchronize(CUevent handle) {
    return call(__func__, CONTEXT | UNSAFE, [&] { finish(uncaptured_record(handle)); });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return call(__func__, CONTEXT, [&] {
        TaskPtr first = uncaptured_record(start), second = uncaptured_record(end);
        require(in_context<Event>(start)->timed && in_context<Event>(end)->timed,
                "an event was created without timing", CUDA_ERROR_INVALID_HANDLE);
        require(first && second, "an event was never recorded", CUDA_ERROR_INVALID_HANDLE);
        check_done(first);
        check_done(second);
        std::chrono::duration<float, std::milli> elapsed = second->finished_at - first->finished_at;
        output(milliseconds) = elapsed.count();
    });
}
static_assert(std::is_same_v<decltype(cuEventElapsedTime), decltype(cuEventElapsedTime_v2)>);
}

} // namespace stand_in
