#include "scheduler.h"
#include "faults.h"

#include <algorithm>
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
    task.gate = nullptr;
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
            if (task->gate && !task->gate(*task)) continue;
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
        if (earliest == Clock::time_point::max())
            something_to_do.wait(big_lock);
        else
            something_to_do.wait_until(big_lock, earliest);
    }
}

// Answers whether the task has a second half still to run.
bool execute(Task &task) {
    const Work &work = *task.work;
    std::string defect = work.defect;
    for (const auto &object : work.needs)
        if (!object->live())
            defect = "its memory, or something else that it uses, was released before it ran";
    if (!defect.empty()) {
        fail_task(task, work.name, BAD_ACCESS, defect);
        return false;
    }

    if (!task.begun) task.seed = dice.next();
    bool first_half = work.begin && !task.begun;
    task.begun = true;
    auto half = [&] { (first_half ? work.begin : work.run)({task.seed, task.scope.get()}); };
    const Fault *failed;
    {
        Unlocked unlocked;
        failed = run_guarded([](const void *h) { (*static_cast<const decltype(half) *>(h))(); }, &half);
    }
    if (failed) fail_task(task, work.name, failed->code, failed->text);
    for (const auto &allocation : work.watched)
        if (allocation->live() && !allocation->red_zones_intact())
            fail_task(
                task, work.name, BAD_ACCESS,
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

bool wait_until(std::function<bool()> satisfied, int milliseconds) {
    if (satisfied()) return true;
    Waiter waiter{std::move(satisfied), {}};
    waiters.push_back(&waiter);
    something_to_do.notify_one();
    if (milliseconds < 0)
        waiter.wake.wait(big_lock, waiter.satisfied);
    else
        waiter.wake.wait_for(big_lock, std::chrono::milliseconds(milliseconds), waiter.satisfied);
    std::erase(waiters, &waiter);
    return waiter.satisfied();
}

} // namespace

void Work::hold_workspace(uintptr_t start, size_t bytes, size_t reach) {
    needs.push_back(checked_range("the workspace", start, bytes, Memory::Device));
    reach = std::min(reach, bytes);
    uintptr_t end = start + bytes, tail = std::max(start + reach, end - reach);
    begin = [=](const Occasion &occasion) {
        paint(start, start + reach, occasion.seed);
        paint(tail, end, occasion.seed);
    };
    run = [=, body = std::move(run)](const Occasion &occasion) {
        body(occasion);
        if (!is_painted(start, start + reach, occasion.seed) || !is_painted(tail, end, occasion.seed))
            fault(WORK_FAILED, "its workspace was overwritten while it ran");
    };
}

void start_device_thread() { std::thread(device_thread).detach(); }

bool dropped(const Task &task) {
    return task.epoch != task.context->epoch || (task.scope && abandoned(*task.scope));
}

void fail_task(const Task &task, const std::string &name, Status code, const std::string &violation) {
    if (dropped(task)) return;
    if (!violation.empty()) report_violation(name, violation);
    work_failed(task, code, name + ": " + violation);
}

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
    task->scope = parent->scope;
    order_after(parent, task);
    for (const TaskPtr &earlier : after) order_after(task, earlier);
    if (task->blockers == 0) make_ready(task);
}

bool wait_for(const TaskPtr &task, int milliseconds) {
    return !task || wait_until([task] { return task->done; }, milliseconds);
}

void finish(TaskPtr task) {
    wait_for(task);
    if (current_context()->sticky) fail(current_context()->sticky);
}

bool finish_queued_work(Context &context, int milliseconds) {
    uint64_t last = last_serial;
    return wait_until([&] { return context.unfinished.empty() || *context.unfinished.begin() > last; },
                      milliseconds);
}

} // namespace stand_in
