// Executing and destroying models.
#include "model.h"
#include "chip.h"
#include "device.h"

#include <utility>

namespace stand_in {
namespace {

bool is_over(const TaskPtr &execution) { return !execution || execution->done || dropped(*execution); }

void spawn_nodes(const TaskPtr &execution, const Model &model) {
    std::vector<TaskPtr> tasks, after;
    for (const Node &node : model.nodes) {
        auto task = std::make_shared<Task>();
        if (node.recipe) node.recipe(*task);
        after.clear();
        for (size_t index : node.after) after.push_back(tasks[index]);
        spawn(execution, task, after);
        tasks.push_back(std::move(task));
    }
}

bool begin_execution(const TaskPtr &execution, const std::shared_ptr<Model> &model) {
    if (std::exchange(execution->begun, true) || !model->live()) return false;
    if (!is_over(model->latest_begun)) {
        fail_task(*execution, "a model", ACL_ERROR_RT_MODEL_EXECUTE, "two of its executions overlap");
        return false;
    }
    model->latest_begun = execution;
    if (model->captured)
        spawn_nodes(execution, *model);
    else
        interpret(execution, model);
    return true;
}

TaskPtr execute_on(Stream &stream, aclmdlRI handle) {
    auto model = in_context<Model>(handle);
    require(model->complete, "the model is not complete");
    require(model->bound_streams == model->lanes.size(), "a stream was unbound", ACL_ERROR_RT_STREAM_MODEL);
    std::erase_if(model->executions, is_over);
    return model->executions.emplace_back(stream.append([&](Task &task) {
        task.control = [model](const TaskPtr &self) { return begin_execution(self, model); };
    }));
}

} // namespace

void Model::require_idle() {
    std::erase_if(executions, is_over);
    require(executions.empty(), "the model is executing", ACL_ERROR_RT_MODEL_RUNNING);
}

extern "C" {

aclError aclmdlRIExecuteAsync(aclmdlRI handle, aclrtStream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        need_feature(chip().captures(), "aclmdlRIExecuteAsync");
        stream->require_ordinary();
        execute_on(*stream, handle);
    });
}

aclError aclmdlRIExecute(aclmdlRI handle, int32_t timeout) {
    return call(__func__, CONTEXT, [&] {
        checked_timeout(timeout);
        Stream own;
        if (!wait_for(execute_on(own, handle), timeout)) fail(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "timed out");
        report_fault(own.scope);
    });
}

aclError aclmdlRIAbort(aclmdlRI handle) {
    return call(__func__, CONTEXT | SURVIVES_LOSS, [&] {
        auto model = in_context<Model>(handle);
        require(!model->captured, "aborting a captured model is not modelled");
        TaskPtr execution = model->latest_begun;
        if (is_over(execution)) return;
        // Only the execution moves to an aborted scope, so the rest of its stream is spared.
        work_failed(*execution, ACL_ERROR_RT_MODEL_ABORT_NORMAL, "the model was aborted");
        execution->scope = std::make_shared<Scope>(Scope{SUCCESS, "", true});
        something_to_do.notify_one();
        wait_for(execution);
    });
}

aclError aclmdlRIDestroy(aclmdlRI handle) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        auto model = in_context<Model>(handle);
        require(!model->captured || model->complete, "the capture has not ended",
                ACL_ERROR_RT_MODEL_CAPTURED);
        require(!model->bound_streams, "its streams must be unbound first", ACL_ERROR_RT_STREAM_MODEL);
        model->require_idle();
        destroy(handle);
        model->context->stream_slots -= model->stream_slots;
    });
}
}

} // namespace stand_in
