// Host functions, run either by a subscribed thread or by a thread of the runtime's own.
#include "device.h"
#include "stream.h"

#include <algorithm>
#include <list>
#include <pthread.h>
#include <thread>
#include <utility>

namespace stand_in {

struct Subscription {
    uint64_t thread;
    int ordinal;
    bool ended = false;
};

namespace {

// One execution of a callback.
struct Report {
    aclrtCallback function;
    void *argument;
    std::shared_ptr<Subscription> subscription;
    TaskPtr task;
    enum { Queued, Running, Over } state = Queued;
};
using ReportPtr = std::shared_ptr<Report>;

auto &subscriptions = leak<std::vector<std::shared_ptr<Subscription>>>();
auto &reports = leak<std::list<ReportPtr>>();
auto &report_arrived = leak<std::condition_variable_any>();

void run_report(Report &report) {
    report.state = Report::Running;
    {
        Unlocked unlocked;
        this_thread.in_callback = true;
        report.function(report.argument);
        this_thread.in_callback = false;
    }
    report.state = Report::Over;
    something_to_do.notify_one();
}

void deliver(const ReportPtr &report) {
    if (report->subscription) {
        reports.push_back(report);
        return report_arrived.notify_all();
    }
    std::thread([report] {
        std::lock_guard guard(big_lock);
        if (!dropped(*report->task)) run_report(*report);
    }).detach();
}

// Without a subscription, the function gets a thread of its own.
Recipe calling(aclrtCallback function, void *argument, std::shared_ptr<Subscription> subscription,
               bool blocks) {
    require(function, "null function");
    return [=](Task &task) {
        task.control = [=](const TaskPtr &self) {
            if (std::exchange(self->begun, true)) return false;
            if (subscription && subscription->ended) {
                fail_task(*self, "aclrtLaunchCallback", ACL_ERROR_RT_STREAM_NO_CB_REG,
                          "the thread was unsubscribed before the callback ran");
                return false;
            }
            auto report = std::make_shared<Report>(Report{function, argument, subscription, self});
            deliver(report);
            // Even a dropped task outlasts a callback that has started, whose argument must stay valid.
            self->gate = [report](const Task &waiting) {
                return report->state == Report::Over || (report->state == Report::Queued && dropped(waiting));
            };
            return blocks;
        };
    };
}

bool is_subscribed(uint64_t thread) {
    return std::any_of(subscriptions.begin(), subscriptions.end(),
                       [&](auto &s) { return s->thread == thread; });
}

ReportPtr next_report(uint64_t thread) {
    reports.remove_if([](const ReportPtr &report) { return dropped(*report->task); });
    for (const ReportPtr &report : reports)
        if (report->subscription->thread == thread) return report;
    return nullptr;
}

} // namespace

extern "C" {

aclError aclrtSubscribeReport(uint64_t thread, aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        require(!stream->subscription, "the stream already has a thread", ACL_ERROR_RT_STREAM_SUBSCRIBE);
        require(!stream->ran_host_function, "the stream uses aclrtLaunchHostFunc",
                ACL_ERROR_RT_STREAM_SUBSCRIBE);
        for (const auto &other : subscriptions)
            require(other->thread != thread || other->ordinal == stream->context->ordinal,
                    "the thread serves another device", ACL_ERROR_RT_THREAD_SUBSCRIBE);
        stream->subscription = std::make_shared<Subscription>(Subscription{thread, stream->context->ordinal});
        subscriptions.push_back(stream->subscription);
        ++live_objects;
        report_arrived.notify_all();
    });
}

aclError aclrtUnSubscribeReport(uint64_t thread, aclrtStream handle) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        auto stream = stream_of(handle);
        require(stream->subscription && stream->subscription->thread == thread,
                "the thread is not subscribed to the stream", ACL_ERROR_RT_STREAM_SUBSCRIBE);
        auto subscription = std::exchange(stream->subscription, nullptr);
        subscription->ended = true;
        std::erase(subscriptions, subscription);
        --live_objects;
        bool drained = true;
        reports.remove_if([&](const ReportPtr &report) {
            if (report->subscription != subscription) return false;
            drained &= dropped(*report->task);
            report->state = Report::Over;
            return true;
        });
        report_arrived.notify_all();
        something_to_do.notify_one();
        require(drained, "a callback has yet to run", ACL_ERROR_RT_STREAM_SUBSCRIBE);
    });
}

aclError aclrtProcessReport(int32_t timeout) {
    return call(__func__, CONTEXT | SURVIVES_LOSS | UNCOUNTED, [&] {
        checked_timeout(timeout);
        uint64_t thread = pthread_self();
        // The pause keeps a loop that waits for its subscription from hogging the lock.
        if (!is_subscribed(thread)) report_arrived.wait_for(big_lock, std::chrono::microseconds(200));
        auto has_news = [&] { return !is_subscribed(thread) || next_report(thread); };
        if (timeout < 0)
            report_arrived.wait(big_lock, has_news);
        else if (!report_arrived.wait_for(big_lock, std::chrono::milliseconds(timeout), has_news))
            fail(ACL_ERROR_RT_REPORT_TIMEOUT);
        ReportPtr report = next_report(thread);
        if (!report) fail(ACL_ERROR_RT_THREAD_SUBSCRIBE);
        reports.remove(report);
        run_report(*report);
    });
}

aclError aclrtLaunchCallback(aclrtCallback function, void *argument, aclrtCallbackBlockType type,
                             aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        require(type == ACL_CALLBACK_NO_BLOCK || type == ACL_CALLBACK_BLOCK, "unknown block type");
        require(!stream->persistent, "a bound stream takes no callbacks", UNSUPPORTED);
        require(bool(stream->subscription), "no thread is subscribed", ACL_ERROR_RT_STREAM_NO_CB_REG);
        stream->issue(calling(function, argument, stream->subscription, type == ACL_CALLBACK_BLOCK));
    });
}

aclError aclrtLaunchHostFunc(aclrtStream handle, aclrtHostFunc function, void *argument) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        stream->require_ordinary();
        require(!stream->subscription, "the stream has a subscribed thread", ACL_ERROR_RT_STREAM_SUBSCRIBE);
        stream->append(calling(function, argument, nullptr, true));
        stream->ran_host_function = true;
    });
}
}

} // namespace stand_in
