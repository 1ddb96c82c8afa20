// Models (aclmdlRI), which are either captured as a graph or built from bound streams.
#pragma once

#include "stream.h"

namespace stand_in {

struct Node {
    Recipe recipe;             // Empty if the node only orders others.
    std::vector<size_t> after; // Indices of earlier nodes.
};

// What one bound stream holds.
struct Lane {
    bool head;
    std::vector<Instruction> instructions = {};
};

struct Model : Object {
    static constexpr auto kind = "model";
    static constexpr auto bad_handle = ACL_ERROR_RT_MODEL_CONTEXT;

    bool captured = false, complete = false;
    std::vector<TaskPtr> executions;
    TaskPtr latest_begun;

    std::vector<Node> nodes;
    size_t stream_slots = 0;

    std::vector<Lane> lanes;
    size_t bound_streams = 0;
    bool has_end = false;

    void require_idle();
};

// Runs a built model's lanes as parts of `execution`.
void interpret(const TaskPtr &execution, const std::shared_ptr<Model> &model);

} // namespace stand_in
