// Streams and events, and what they are given to do.
#pragma once

#include "scheduler.h"

namespace stand_in {

struct Capture;
struct Model;
struct Subscription;

struct Event : Object {
    static constexpr auto kind = "event";
    static constexpr auto bad_handle = BAD_HANDLE;

    // Made by aclrtCreateEvent, aclrtCreateEventWithFlag and aclrtCreateEventExWithFlag.
    enum Style { Plain, Classic, Ex } style;
    uint32_t flags, id;
    bool set = false; // The hardware slot of a classic event.
    // The latest record: either a task, or a node of a capture, or neither.
    TaskPtr record;
    std::shared_ptr<Capture> capture;
    size_t node = 0;
    std::vector<TaskPtr> waits;
};

// Fills in a fresh task. A captured model calls it at each execution.
using Recipe = std::function<void(Task &)>;

// One task of a bound stream.
struct Instruction {
    enum Kind { Run, Record, Wait, Reset, Switch, Activate, End } kind;
    Recipe recipe = {};
    std::shared_ptr<Event> event = {};
    size_t target = 0; // The lane to start.
    std::function<bool()> holds = {};
    std::vector<std::shared_ptr<Object>> needs = {};
};

struct Stream : Object {
    static constexpr auto kind = "stream";
    static constexpr auto bad_handle = ACL_ERROR_RT_STREAM_CONTEXT;
    static inline int32_t last_id = 0;

    int32_t id = ++last_id;
    bool persistent = false, has_failure_mode = false, ran_host_function = false;
    std::shared_ptr<Scope> scope = std::make_shared<Scope>();
    TaskPtr last;
    std::shared_ptr<Subscription> subscription;

    std::shared_ptr<Capture> capture;
    size_t node = 0; // The captured node that the next one will follow.

    std::shared_ptr<Model> model; // While bound.
    std::weak_ptr<Model> former_model;
    size_t lane = 0;

    // Queues a task on a stream that is neither capturing nor persistent.
    TaskPtr append(const Recipe &recipe);
    // These queue the task, or capture it, or store it in the model.
    void issue(const Recipe &recipe);
    void issue(Work work);
    void require_ordinary() const;
};

// Null names the default stream. If the call then breaks a rule, it invalidates the stream's capture.
std::shared_ptr<Stream> stream_of(aclrtStream handle);

// Makes the error sticky.
void stop_context(Context &context, Status code, const std::string &why);
// Ends a synchronisation with the sticky error, or else once with the scope's fault. The scope may be null.
void report_fault(std::shared_ptr<Scope> scope);

// Defined with the capture rules.
bool is_capturing(const Context &context);
void refuse_during_strict_capture();
void refuse_default_stream_during_capture();
void tell_captures(const Failure &failure);
void capture_task(Stream &stream, const Recipe &recipe);
void capture_record(const Stream &stream, Event &event);
void capture_wait(const std::shared_ptr<Stream> &stream, const Event &event);
void invalidate(Capture &capture);
// Discards the stream's capture, and answers whether an earlier failure excuses that.
bool abandon_capture(Stream &stream);

// Defined with model building.
void store(Stream &stream, Instruction instruction);

} // namespace stand_in
