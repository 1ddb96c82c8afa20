// Capturing streams into a model. Each stream that takes part costs the device a stream while the model
// lives.
#include "chip.h"
#include "device.h"
#include "model.h"

#include <thread>

namespace stand_in {

struct Capture {
    std::shared_ptr<Model> model = std::make_shared<Model>();
    aclmdlRI handle = nullptr;
    std::vector<std::shared_ptr<Stream>> streams; // The origin comes first.
    aclmdlRICaptureMode mode;
    std::thread::id thread = std::this_thread::get_id();
    bool invalidated = false, ended = false;
    // A call failed through no fault of the caller, who cannot then be expected to join the forks.
    bool excused = false;

    bool on_this_thread() const { return thread == std::this_thread::get_id(); }
};

namespace {

auto &captures = leak<std::vector<std::shared_ptr<Capture>>>();

void check_valid(const Capture &capture) {
    if (capture.invalidated)
        fail(ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, "an earlier error spoilt the capture");
}

void check_mode(aclmdlRICaptureMode mode) {
    require(unsigned(mode) <= ACL_MODEL_RI_CAPTURE_MODE_RELAXED, "unknown mode");
}

void add_node(Stream &stream, Node node) {
    auto &nodes = stream.capture->model->nodes;
    stream.node = nodes.size();
    nodes.push_back(std::move(node));
}

void enlist(const std::shared_ptr<Capture> &capture, const std::shared_ptr<Stream> &stream,
            std::vector<size_t> after) {
    take_stream_slot(*stream->context);
    ++capture->model->stream_slots;
    capture->streams.push_back(stream);
    stream->capture = capture;
    add_node(*stream, {{}, std::move(after)});
}

bool all_joined(const Capture &capture) {
    const auto &nodes = capture.model->nodes;
    std::vector<bool> reached(nodes.size());
    reached[capture.streams[0]->node] = true;
    for (size_t i = nodes.size(); i--;) {
        if (!reached[i]) return false;
        for (size_t earlier : nodes[i].after) reached[earlier] = true;
    }
    return true;
}

void end_capture(std::shared_ptr<Capture> capture, bool keep) {
    capture->ended = true;
    for (const auto &stream : capture->streams) stream->capture = nullptr;
    capture->streams.clear();
    std::erase(captures, capture);
    auto model = std::move(capture->model);
    model->complete = keep;
    if (keep) return;
    destroy(capture->handle);
    model->context->stream_slots -= model->stream_slots;
}

} // namespace

bool is_capturing(const Context &context) {
    for (const auto &capture : captures)
        if (capture->model->context == &context) return true;
    return false;
}

void refuse_during_strict_capture() {
    aclmdlRICaptureMode own = this_thread.capture_mode;
    for (const auto &capture : captures) {
        if (own == ACL_MODEL_RI_CAPTURE_MODE_RELAXED || capture->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED)
            continue;
        bool global = own == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL && capture->mode == own;
        require(!global && !capture->on_this_thread(), "not allowed during a capture that is not relaxed",
                ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT);
    }
}

void refuse_default_stream_during_capture() {
    for (const auto &capture : captures)
        require(!capture->on_this_thread(), "the default stream is used during a capture",
                ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT);
}

void tell_captures(const Failure &failure) {
    auto named = std::dynamic_pointer_cast<Stream>(find_object(this_thread.named_stream));
    if (failure.violation && named && named->capture) invalidate(*named->capture);
    for (const auto &capture : captures) capture->excused |= !failure.violation && capture->on_this_thread();
}

void invalidate(Capture &capture) { capture.invalidated = true; }

bool abandon_capture(Stream &stream) {
    bool excused = stream.capture->excused;
    end_capture(stream.capture, false);
    return excused;
}

void capture_task(Stream &stream, const Recipe &recipe) {
    check_valid(*stream.capture);
    add_node(stream, {recipe, {stream.node}});
}

void capture_record(const Stream &stream, Event &event) {
    check_valid(*stream.capture);
    event.record = nullptr;
    event.capture = stream.capture;
    event.node = stream.node;
}

void capture_wait(const std::shared_ptr<Stream> &stream, const Event &event) {
    if (!event.capture)
        return require(!event.record, "the event was recorded outside the capture",
                       ACL_ERROR_RT_CAPTURE_DEPENDENCY);
    require(!event.capture->ended, "the event's capture has ended", ACL_ERROR_RT_EVENT_CAPTURED);
    check_valid(*event.capture);
    require(stream != stream->context->default_stream, "the default stream cannot be captured",
            ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) return enlist(event.capture, stream, {event.node});
    require(stream->capture == event.capture, "two captures would merge", ACL_ERROR_STREAM_CAPTURE_CONFLICT);
    add_node(*stream, {{}, {stream->node, event.node}});
}

extern "C" {

aclError aclmdlRICaptureBegin(aclrtStream handle, aclmdlRICaptureMode mode) {
    return call(__func__, CONTEXT, [&] {
        need_feature(chip().captures(), "capture");
        require(handle, "the default stream cannot be captured");
        auto stream = stream_of(handle);
        check_mode(mode);
        stream->require_ordinary();
        auto capture = std::make_shared<Capture>();
        capture->mode = mode;
        capture->model->captured = true;
        enlist(capture, stream, {});
        create(&capture->handle, capture->model);
        captures.push_back(capture);
    });
}

aclError aclmdlRICaptureGetInfo(aclrtStream handle, aclmdlRICaptureStatus *status, aclmdlRI *model) {
    return call(__func__, CONTEXT | UNCOUNTED, [&] {
        need_feature(chip().captures(), "capture");
        auto capture = handle ? stream_of(handle)->capture : nullptr;
        if (model) *model = capture ? capture->handle : nullptr;
        output(status) = !capture               ? ACL_MODEL_RI_CAPTURE_STATUS_NONE
                         : capture->invalidated ? ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED
                                                : ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE;
    });
}

aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode *mode) {
    return call(__func__, DRIVER | SURVIVES_LOSS | UNCOUNTED, [&] {
        need_feature(chip().captures(), "capture");
        check_mode(output(mode));
        std::swap(*mode, this_thread.capture_mode);
    });
}

// A failure ends the capture too, and discards its model.
aclError aclmdlRICaptureEnd(aclrtStream handle, aclmdlRI *model) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        need_feature(chip().captures(), "capture");
        auto stream = stream_of(handle);
        auto capture = stream->capture;
        output(model) = nullptr;
        require(bool(capture), "the stream is not capturing", ACL_ERROR_RT_STREAM_NOT_CAPTURED);
        require(capture->streams[0] == stream, "the capture began on another stream",
                ACL_ERROR_RT_STREAM_CAPTURE_UNMATCHED);
        require(capture->on_this_thread() || capture->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
                "the capture began on another thread", ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD);
        bool joined = all_joined(*capture);
        end_capture(capture, joined && !capture->invalidated && !this_thread.doomed);
        if (this_thread.doomed) return;
        check_valid(*capture);
        if (!joined)
            (capture->excused ? fail : violate)(ACL_ERROR_RT_STREAM_UNJOINED,
                                                "a forked stream has not rejoined");
        *model = capture->handle;
    });
}
}

} // namespace stand_in
