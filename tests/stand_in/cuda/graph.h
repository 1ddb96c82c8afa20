// Graphs as they are built, by capture or node by node.
#pragma once

#include "scheduler.h"

namespace stand_in {

struct Graph;

struct Node : Object {
    static constexpr auto kind = "graph node";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_VALUE;

    CUgraphNodeType type;
    CUgraphNode handle;
    size_t index;
    std::vector<size_t> after; // Indices of earlier nodes.
    std::shared_ptr<const Work> work;
    // For a WHILE node.
    CUgraphConditionalHandle condition = 0;
    std::shared_ptr<Graph> body;
};

struct ConditionalHandle {
    Context *context;
    std::optional<unsigned> initial;
    bool has_node = false;
};

struct Graph : Object, std::enable_shared_from_this<Graph> {
    static constexpr auto kind = "graph";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_VALUE;

    CUgraph handle = nullptr;
    Graph *parent = nullptr; // Set in a conditional's body, which its node owns.
    std::vector<std::shared_ptr<Node>> nodes;
    std::map<CUgraphConditionalHandle, ConditionalHandle> conditions;
    bool capturing = false;
    int executables = 0;

    Graph() { context = nullptr; }
    std::shared_ptr<Graph> outermost();
    // Makes the handles of an outermost graph, its nodes and their bodies stale.
    void release();
    Node &add(CUgraphNodeType type, std::vector<size_t> after);
    std::vector<size_t> indices_of(const CUgraphNode *handles, const CUgraphEdgeData *edges,
                                   size_t count) const;
};

} // namespace stand_in
