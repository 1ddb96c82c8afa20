// Building a model from persistent streams, whose tasks are stored instead of run.
#include "chip.h"
#include "model.h"

#include <algorithm>

namespace stand_in {
namespace {

constexpr size_t TASKS_PER_BOUND_STREAM = 1024;

std::shared_ptr<Model> unfinished_model(aclmdlRI handle) {
    auto model = in_context<Model>(handle);
    require(!model->captured && !model->complete, "the model is not being built");
    return model;
}

std::shared_ptr<Stream> stream_bound_to(const std::shared_ptr<Model> &model, aclrtStream handle) {
    auto stream = stream_of(handle);
    require(model && stream->model == model, "a stream is not bound to the model", ACL_ERROR_RT_STREAM_MODEL);
    return stream;
}

int64_t read_integer(const void *at, size_t bytes) {
    DeviceAccess access;
    return bytes == 4 ? *static_cast<const int32_t *>(at) : *static_cast<const int64_t *>(at);
}

bool compare(int64_t left, aclrtCondition condition, int64_t right) {
    switch (condition) {
    case ACL_RT_EQUAL: return left == right;
    case ACL_RT_NOT_EQUAL: return left != right;
    case ACL_RT_GREATER: return left > right;
    case ACL_RT_GREATER_OR_EQUAL: return left >= right;
    case ACL_RT_LESS: return left < right;
    default: return left <= right;
    }
}

} // namespace

void store(Stream &stream, Instruction instruction) {
    require(bool(stream.model), "the stream is not bound to a model", ACL_ERROR_RT_STREAM_MODEL);
    require(!stream.model->complete, "the model is already built", ACL_ERROR_RT_STREAM_MODEL);
    auto &instructions = stream.model->lanes[stream.lane].instructions;
    if (instructions.size() == TASKS_PER_BOUND_STREAM)
        fail(ACL_ERROR_RT_STREAM_TASK_FULL, format("a bound stream holds %zu tasks", TASKS_PER_BOUND_STREAM));
    if (instruction.event) instruction.needs.push_back(instruction.event);
    instructions.push_back(std::move(instruction));
}

extern "C" {

aclError aclmdlRIBuildBegin(aclmdlRI *handle, uint32_t flags) {
    return call(__func__, CONTEXT, [&] {
        require(flags == 0, "flags must be 0");
        create(handle, std::make_shared<Model>());
    });
}

aclError aclmdlRIBindStream(aclmdlRI handle, aclrtStream stream_handle, uint32_t flag) {
    return call(__func__, CONTEXT, [&] {
        auto model = unfinished_model(handle);
        auto stream = stream_of(stream_handle);
        require(flag == ACL_MODEL_STREAM_FLAG_HEAD || flag == ACL_MODEL_STREAM_FLAG_DEFAULT, "unknown flag");
        require(stream->persistent, "the stream is not persistent", ACL_ERROR_RT_STREAM_MODEL);
        require(!stream->model, "the stream is already bound", ACL_ERROR_RT_STREAM_MODEL);
        stream->former_model = stream->model = model;
        stream->lane = model->lanes.size();
        model->lanes.push_back({flag == ACL_MODEL_STREAM_FLAG_HEAD});
        ++model->bound_streams;
    });
}

aclError aclmdlRIUnbindStream(aclmdlRI handle, aclrtStream stream_handle) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        auto model = in_context<Model>(handle);
        auto stream = stream_bound_to(model, stream_handle);
        model->require_idle();
        stream->model = nullptr;
        --model->bound_streams;
    });
}

aclError aclmdlRIEndTask(aclmdlRI handle, aclrtStream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        auto model = unfinished_model(handle);
        require(!model->has_end, "the model already has an end task");
        store(*stream_bound_to(model, stream_handle), {Instruction::End});
        model->has_end = true;
    });
}

aclError aclmdlRIBuildEnd(aclmdlRI handle, void *reserved) {
    return call(__func__, CONTEXT, [&] {
        auto model = unfinished_model(handle);
        require(!reserved, "the reserved argument must be null");
        require(model->has_end, "the model has no end task");
        require(std::any_of(model->lanes.begin(), model->lanes.end(), [](auto &lane) { return lane.head; }),
                "the model has no head stream");
        model->complete = true;
    });
}

aclError aclrtActiveStream(aclrtStream target, aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        need_feature(chip().switches(), "activating a stream");
        auto stream = stream_of(handle);
        store(*stream,
              {.kind = Instruction::Activate, .target = stream_bound_to(stream->model, target)->lane});
    });
}

aclError aclrtSwitchStream(void *left, aclrtCondition condition, void *right, aclrtCompareDataType type,
                           aclrtStream if_true, aclrtStream if_false, aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        need_feature(chip().switches(), "switching streams");
        auto stream = stream_of(handle);
        require(!if_false, "falseStream is reserved, and must be null");
        require(unsigned(condition) <= ACL_RT_LESS_OR_EQUAL, "unknown condition");
        require(type == ACL_RT_SWITCH_INT32 || type == ACL_RT_SWITCH_INT64, "unknown type");
        size_t bytes = type == ACL_RT_SWITCH_INT32 ? 4 : 8;
        require((uintptr_t(left) | uintptr_t(right)) % bytes == 0, "a value is misaligned",
                ACL_ERROR_RT_ADDR_UNALIGNED);
        Instruction instruction{.kind = Instruction::Switch,
                                .target = stream_bound_to(stream->model, if_true)->lane};
        instruction.needs = {checked_range("the left value", uintptr_t(left), bytes, Memory::Device),
                             checked_range("the right value", uintptr_t(right), bytes, Memory::Device)};
        instruction.holds = [=] {
            return compare(read_integer(left, bytes), condition, read_integer(right, bytes));
        };
        store(*stream, std::move(instruction));
    });
}
}

} // namespace stand_in
