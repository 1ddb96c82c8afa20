// The device's thread, which runs queued work in a seeded order that honours only stated dependencies.
#pragma once

#include "memory.h"

#include <chrono>
#include <functional>
#include <map>
#include <optional>

namespace stand_in {

using Clock = std::chrono::steady_clock;

// The conditional handles of one graph launch. One without a default has no value until a kernel sets it.
using Conditions = std::map<CUgraphConditionalHandle, std::optional<unsigned>>;

struct Occasion {
    uint64_t seed;          // The same in both halves of one execution.
    Conditions *conditions; // Null outside a graph.
};

// A kernel, copy or product, with its arguments frozen. A graph runs it many times.
struct Work {
    CUgraphNodeType type;
    std::string name;
    std::string defect;                               // Found at the call, but a GPU would fail only later.
    std::vector<std::shared_ptr<Object>> needs;       // Must be live when the work runs.
    std::vector<std::shared_ptr<Allocation>> watched; // Their red zones are checked afterwards.
    // Other work may run between the optional `begin` and `run`.
    std::function<void(const Occasion &)> begin, run;
};

struct Task;
using TaskPtr = std::shared_ptr<Task>;

// With neither `work` nor `control`, a task only orders others.
struct Task {
    std::shared_ptr<const Work> work;
    // Runs under the lock. It may spawn tasks and answer true, to be called again when they are done.
    std::function<bool(const TaskPtr &)> control;
    std::shared_ptr<Conditions> conditions;

    Context *context = nullptr;
    uint64_t epoch = 0, serial = 0, seed = 0, turn = 0;
    size_t blockers = 0;
    std::vector<TaskPtr> blocked;
    bool begun = false, done = false;
    Clock::time_point not_before, finished_at;
};

void start_device_thread();

// Queues `task` in the current context. Null entries in `after` are ignored.
void submit(const TaskPtr &task, const std::vector<TaskPtr> &after);
// Queues `task` as a part of `parent`, from inside the parent's `control`.
void spawn(const TaskPtr &parent, const TaskPtr &task, const std::vector<TaskPtr> &after);

// These two release the lock while they wait. `finish` then reports a sticky error.
void finish(TaskPtr task);
void finish_queued_work(Context &context);

} // namespace stand_in
