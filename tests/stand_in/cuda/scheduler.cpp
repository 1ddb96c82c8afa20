#include "scheduler.h"
#include "faults.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

namespace stand_in {
namespace {

// Long enough for the host to race ahead of the work, and short enough for a host that polls.
constexpr uint64_t LONGEST_DOZE_MICROSECONDS = 400;

struct Waiter {
    std::function<bool()> satisfied;
    std::condition_variable_any wake;
};

auto &ready_tasks = leak<std::vector<TaskPtr>>();
auto &waiters = leak<std::vector<Waiter *>>();
auto &something_to_do = leak<std::condition_variable_any>();
uint64_t turns_taken = 0, last_serial = 0;

// An even choice would seldom let one stream get far ahead of another, so some tasks sit out many turns.
void make_ready(const TaskPtr &task) {
    task->turn = turns_taken + dice.below(dice.below(4) ? 8 : 256);
    ready_tasks.push_back(task);
}

void order_after(const TaskPtr &task, const TaskPtr &earlier) {
    if (!earlier || earlier->done) return;
    earlier->blocked.push_back(task);
    ++task->blockers;
}

void complete(Task &task) {
    task.done = true;
    task.finished_at = Clock::now();
    task.work = nullptr;
    task.control = nullptr;
    task.context->unfinished.erase(task.serial);
    for (const TaskPtr &later : task.blocked)
        if (--later->blockers == 0) make_ready(later);
    task.blocked.clear();
    for (Waiter *waiter : waiters)
        if (waiter->satisfied()) waiter->wake.notify_one();
}

TaskPtr take_next() {
    for (;;) {
        bool hurried = std::any_of(waiters.begin(), waiters.end(), [](auto *w) { return !w->satisfied(); });
        auto now = Clock::now(), earliest = Clock::time_point::max();
        TaskPtr *best = nullptr;
        for (TaskPtr &task : ready_tasks) {
            if (task->not_before > now && !hurried)
                earliest = std::min(earliest, task->not_before);
            else if (!best || task->turn < (*best)->turn)
                best = &task;
        }
        if (best) {
            std::swap(*best, ready_tasks.back());
            TaskPtr task = std::move(ready_tasks.back());
            ready_tasks.pop_back();
            ++turns_taken;
            return task;
        }
        if (ready_tasks.empty())
            something_to_do.wait(big_lock);
        else
            something_to_do.wait_until(big_lock, earliest);
    }
}

bool dropped(const Task &task) { return task.epoch != task.context->epoch; }

void fail_task(const Task &task, CUresult code, const std::string &violation) {
    if (dropped(task)) return;
    if (!violation.empty()) report_violation(task.work->name, violation);
    task.context->lose(code);
}

// Answers whether the task has a second half still to run.
bool execute(Task &task) {
    const Work &work = *task.work;
    std::string defect = work.defect;
    for (const auto &object : work.needs)
        if (!object->live()) defect = "its memory or module was released before it ran";
    if (!defect.empty()) {
        fail_task(task, CUDA_ERROR_ILLEGAL_ADDRESS, defect);
        return false;
    }

    if (!task.begun) task.seed = dice.next();
    bool first_half = work.begin && !task.begun;
    task.begun = true;
    auto half = [&] { (first_half ? work.begin : work.run)({task.seed, task.conditions.get()}); };
    const Fault *failed;
    {
        Unlocked unlocked;
        failed = run_guarded([](const void *h) { (*static_cast<const decltype(half) *>(h))(); }, &half);
    }
    if (failed) fail_task(task, failed->code, failed->text);
    for (const auto &allocation : work.watched)
        if (allocation->live() && !allocation->red_zones_intact())
            fail_task(
                task, CUDA_ERROR_ILLEGAL_ADDRESS,
                format("wrote just outside an allocation of %zu bytes", allocation->end - allocation->start));
    return first_half;
}

void device_thread() {
    catch_faults_on_this_thread();
    for (;;) {
        std::lock_guard guard(big_lock);
        TaskPtr task = take_next();
        bool again = !dropped(*task) && (task->work ? execute(*task) : task->control && task->control(task));
        if (!again)
            complete(*task);
        else if (task->blockers == 0)
            make_ready(task);
    }
}

void wait_for(std::function<bool()> satisfied) {
    if (satisfied()) return;
    Waiter waiter{std::move(satisfied), {}};
    waiters.push_back(&waiter);
    something_to_do.notify_one();
    waiter.wake.wait(big_lock, waiter.satisfied);
    std::erase(waiters, &waiter);
}

} // namespace

void start_device_thread() { std::thread(device_thread).detach(); }

void submit(const TaskPtr &task, const std::vector<TaskPtr> &after) {
    task->context = current_context();
    task->epoch = task->context->epoch;
    task->serial = ++last_serial;
    task->context->unfinished.insert(task->serial);
    for (const TaskPtr &earlier : after) order_after(task, earlier);
    if (task->blockers) return;
    if (dice.below(2))
        task->not_before = Clock::now() + std::chrono::microseconds(dice.below(LONGEST_DOZE_MICROSECONDS));
    make_ready(task);
    something_to_do.notify_one();
}

void spawn(const TaskPtr &parent, const TaskPtr &task, const std::vector<TaskPtr> &after) {
    task->context = parent->context;
    task->epoch = parent->epoch;
    task->conditions = parent->conditions;
    order_after(parent, task);
    for (const TaskPtr &earlier : after) order_after(task, earlier);
    if (task->blockers == 0) make_ready(task);
}

void finish(TaskPtr task) {
    if (task) wait_for([&] { return task->done; });
    if (current_context()->sticky) fail(current_context()->sticky);
}

void finish_queued_work(Context &context) {
    uint64_t last = last_serial;
    wait_for([&] { return context.unfinished.empty() || *context.unfinished.begin() > last; });
}

} // namespace stand_in
