// The device's thread, which runs queued work in a seeded order that honours only stated dependencies.
#pragma once

#include "memory.h"

#include <chrono>
#include <functional>

namespace stand_in {

using Clock = std::chrono::steady_clock;

struct Occasion {
    uint64_t seed; // The same in both halves of one execution.
    Scope *scope;  // The task's, which may be null.
};

// A kernel, copy or product, with its arguments frozen. A graph runs it many times.
struct Work : DriverWork {
    std::string name;
    std::string defect;                               // Found at the call, but a device would fail later.
    std::vector<std::shared_ptr<Object>> needs;       // Must be live when the work runs.
    std::vector<std::shared_ptr<Allocation>> watched; // Their red zones are checked afterwards.
    // Other work may run between the optional `begin` and `run`.
    std::function<void(const Occasion &)> begin, run;

    // Marks the workspace in one turn and checks it after `run`, so that anything concurrent which shares it
    // shows. Only `reach` bytes at each end are marked.
    void hold_workspace(uintptr_t start, size_t bytes, size_t reach);
};

struct Task;
using TaskPtr = std::shared_ptr<Task>;

// With neither `work` nor `control`, a task only orders others.
struct Task {
    std::shared_ptr<const Work> work;
    // Runs under the lock. It may spawn tasks and answer true, to be called again when they are done.
    std::function<bool(const TaskPtr &)> control;
    // Holds the task back, even a dropped one, while it answers false. A host thread that changes the answer
    // must notify `something_to_do`.
    std::function<bool(const Task &)> gate;
    std::shared_ptr<Scope> scope; // Passed on to spawned tasks.

    Context *context = nullptr;
    uint64_t epoch = 0, serial = 0, seed = 0, turn = 0;
    size_t blockers = 0;
    std::vector<TaskPtr> blocked;
    bool begun = false, done = false;
    Clock::time_point not_before, finished_at;
};

// Each driver defines these two.
void work_failed(const Task &task, Status code, const std::string &why);
bool abandoned(const Scope &scope);

void start_device_thread();

// Whether the task will complete without running.
bool dropped(const Task &task);
// Reports the failure of a task that is not dropped. An empty `violation` means that it broke no rule.
void fail_task(const Task &task, const std::string &name, Status code, const std::string &violation);

// Queues `task` in the current context. Null entries in `after` are ignored.
void submit(const TaskPtr &task, const std::vector<TaskPtr> &after);
// Queues `task` as a part of `parent`, from inside the parent's `control`.
void spawn(const TaskPtr &parent, const TaskPtr &task, const std::vector<TaskPtr> &after);

// These release the lock while they wait, and answer false if they time out, which -1 never does.
bool wait_for(const TaskPtr &task, int milliseconds = -1);
bool finish_queued_work(Context &context, int milliseconds = -1);
// Waits, then reports a sticky error.
void finish(TaskPtr task);

} // namespace stand_in
