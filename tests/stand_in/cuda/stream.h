// Streams and events, and the captures that they take part in.
#pragma once

#include "graph.h"

#include <thread>

namespace stand_in {

struct Capture;

struct Stream : Object {
    static constexpr auto kind = "stream";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_HANDLE;

    TaskPtr last;
    std::shared_ptr<Capture> capture;
    std::vector<size_t> frontier; // The nodes that the next captured one will follow.

    void append(const TaskPtr &task, const TaskPtr &also_after = nullptr);
    // Queues the work, or adds it to the capture.
    void issue(Work work);
};

struct Event : Object {
    static constexpr auto kind = "event";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_HANDLE;

    bool timed = false;
    // The latest record: either a task, or a place in a capture, or neither.
    TaskPtr record;
    std::shared_ptr<Capture> capture;
    std::vector<size_t> frontier;
};

struct Capture {
    std::shared_ptr<Graph> graph, outermost;
    std::vector<std::shared_ptr<Stream>> streams; // The origin comes first.
    std::vector<size_t> nodes;
    CUstreamCaptureMode mode;
    std::thread::id thread = std::this_thread::get_id();
    bool invalidated = false, ended = false;
    // A call failed through no fault of the caller, who cannot then be expected to join the forks.
    bool excused = false;

    void check_valid() const;
    void end();
};

// If the call then fails, it invalidates any capture that the stream is part of.
std::shared_ptr<Stream> stream_of(CUstream handle);

void capture_node(Stream &stream, CUgraphNodeType type, std::shared_ptr<const Work> work);
void capture_wait(const std::shared_ptr<Stream> &stream, const Event &event);

} // namespace stand_in
