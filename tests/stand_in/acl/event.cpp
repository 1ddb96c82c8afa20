// A classic event is a flag on the device that tasks set, await and clear. An Ex event is its last record.
#include "device.h"
#include "stream.h"

namespace stand_in {
namespace {

void create_event(aclrtEvent *handle, Event::Style style, uint32_t flags) {
    uint32_t known = ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE;
    require(flags && !(flags & ~known), "the flags are unknown or not modelled");
    output(handle);
    if (style != Event::Ex) take_event_slot(*current_context());
    static uint32_t last_id = 0;
    auto event = std::make_shared<Event>();
    event->style = style;
    event->flags = flags;
    event->id = ++last_id;
    create(handle, event);
    ++event->context->children;
}

std::shared_ptr<Event> event_of(aclrtEvent handle) {
    return in_context<Event>(handle, ACL_ERROR_RT_STREAM_CONTEXT);
}

std::shared_ptr<Event> event_for(const Stream &stream, aclrtEvent handle) {
    auto event = event_of(handle);
    require(!stream.capture || event->style == Event::Ex, "a capture takes only Ex events", UNSUPPORTED);
    require(!stream.persistent || event->style == Event::Classic,
            "a bound stream takes only events from aclrtCreateEventWithFlag", UNSUPPORTED);
    return event;
}

// The record that the host may ask about, or null.
TaskPtr visible_record(aclrtEvent handle) {
    auto event = event_of(handle);
    if (event->capture) {
        invalidate(*event->capture);
        violate(ACL_ERROR_RT_EVENT_CAPTURED, "the event was last recorded in a capture");
    }
    require(event->record || event->style == Event::Ex,
            "the state of a classic event is not defined before an ordinary stream records it");
    return event->record;
}

void synchronise_event(aclrtEvent handle, int timeout) {
    TaskPtr record = visible_record(handle);
    if (!wait_for(record, timeout)) fail(ACL_ERROR_RT_EVENT_SYNC_TIMEOUT, "timed out");
    report_fault(record ? record->scope : nullptr);
}

Recipe setting_to(std::shared_ptr<Event> event, bool value) {
    return [=](Task &task) {
        task.control = [=](const TaskPtr &) {
            event->set = value;
            return false;
        };
    };
}

// A gate, unlike an edge, lets an aborted stream drain.
Recipe waiting_until(std::function<bool()> happened) {
    return [=](Task &task) { task.gate = [=](const Task &self) { return happened() || dropped(self); }; };
}

} // namespace

extern "C" {

aclError aclrtCreateEvent(aclrtEvent *handle) {
    return call(__func__, CONTEXT,
                [&] { create_event(handle, Event::Plain, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE); });
}

aclError aclrtCreateEventWithFlag(aclrtEvent *handle, uint32_t flags) {
    return call(__func__, CONTEXT, [&] { create_event(handle, Event::Classic, flags); });
}

aclError aclrtCreateEventExWithFlag(aclrtEvent *handle, uint32_t flags) {
    return call(__func__, CONTEXT, [&] { create_event(handle, Event::Ex, flags); });
}

aclError aclrtDestroyEvent(aclrtEvent handle) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        auto event = event_of(handle);
        destroy(handle);
        event->context->event_slots -= event->style != Event::Ex;
        --event->context->children;
    });
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        auto event = event_for(*stream, handle);
        if (stream->capture) return capture_record(*stream, *event);
        if (stream->persistent) return store(*stream, {Instruction::Record, {}, event});
        event->capture = nullptr;
        event->record = stream->append(setting_to(event, true));
    });
}

aclError aclrtResetEvent(aclrtEvent handle, aclrtStream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        auto event = event_for(*stream, handle);
        require(event->style == Event::Classic, "only an event from aclrtCreateEventWithFlag can be reset",
                UNSUPPORTED);
        if (stream->persistent) return store(*stream, {Instruction::Reset, {}, event});
        stream->append(setting_to(event, false));
    });
}

aclError aclrtStreamWaitEvent(aclrtStream stream_handle, aclrtEvent handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        auto event = event_for(*stream, handle);
        require(event->flags & ACL_EVENT_SYNC, "waiting needs ACL_EVENT_SYNC");
        if (stream->capture || event->capture) return capture_wait(stream, *event);
        if (stream->persistent) return store(*stream, {Instruction::Wait, {}, event});
        std::erase_if(event->waits, [](const TaskPtr &wait) { return wait->done; });
        if (event->style != Event::Classic && event->record)
            event->waits.push_back(stream->append(waiting_until([r = event->record] { return r->done; })));
        else if (event->style != Event::Ex)
            event->waits.push_back(stream->append(waiting_until([event] { return event->set; })));
    });
}

aclError aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus *status) {
    return call(__func__, CONTEXT | UNCOUNTED, [&] {
        TaskPtr record = visible_record(handle);
        output(status) = !record || record->done ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                                 : ACL_EVENT_RECORDED_STATUS_NOT_READY;
    });
}

aclError aclrtQueryEventWaitStatus(aclrtEvent handle, aclrtEventWaitStatus *status) {
    return call(__func__, CONTEXT | UNCOUNTED, [&] {
        auto event = event_of(handle);
        require(event->style != Event::Ex, "an Ex event has no wait status", UNSUPPORTED);
        std::erase_if(event->waits, [](const TaskPtr &wait) { return wait->done; });
        output(status) =
            event->waits.empty() ? ACL_EVENT_WAIT_STATUS_COMPLETE : ACL_EVENT_WAIT_STATUS_NOT_READY;
    });
}

aclError aclrtSynchronizeEvent(aclrtEvent handle) {
    return call(__func__, CONTEXT | SURVIVES_LOSS, [&] { synchronise_event(handle, -1); });
}

aclError aclrtSynchronizeEventWithTimeout(aclrtEvent handle, int32_t timeout) {
    return call(__func__, CONTEXT | SURVIVES_LOSS,
                [&] { synchronise_event(handle, checked_timeout(timeout)); });
}

aclError aclrtEventElapsedTime(float *milliseconds, aclrtEvent start, aclrtEvent end) {
    return call(__func__, CONTEXT, [&] {
        TaskPtr first = visible_record(start), second = visible_record(end);
        require(event_of(start)->flags & event_of(end)->flags & ACL_EVENT_TIME_LINE,
                "timing needs ACL_EVENT_TIME_LINE", ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID);
        require(first && second && first->done && second->done, "an event has not been reached",
                ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID);
        std::chrono::duration<float, std::milli> elapsed = second->finished_at - first->finished_at;
        output(milliseconds) = elapsed.count();
    });
}

aclError aclrtGetEventId(aclrtEvent handle, uint32_t *id) {
    return call(__func__, CONTEXT, [&] { output(id) = event_of(handle)->id; });
}

aclError aclrtSetOpWaitTimeout(uint32_t) {
    return call(__func__, DRIVER, [] {});
}
}

} // namespace stand_in
