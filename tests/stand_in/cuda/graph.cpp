#include "graph.h"
#include "device.h"

#include <algorithm>

namespace stand_in {
namespace {

CUgraphConditionalHandle last_condition = 0xc0d0000000000000;

bool all_zero(const void *from, const void *to) {
    return std::all_of(static_cast<const char *>(from), static_cast<const char *>(to),
                       [](char c) { return !c; });
}

bool any_capturing(const Graph &graph) {
    for (const auto &node : graph.nodes)
        if (node->body && any_capturing(*node->body)) return true;
    return graph.capturing;
}

void unregister_parts(const Graph &graph) {
    for (const auto &node : graph.nodes) {
        unregister_object(node->handle);
        if (!node->body) continue;
        unregister_parts(*node->body);
        unregister_object(node->body->handle);
    }
}

Node &add_while(Graph &graph, std::vector<size_t> after, CUDA_CONDITIONAL_NODE_PARAMS &parameters) {
    require(parameters.type == CU_GRAPH_COND_TYPE_WHILE, "only WHILE is modelled", CUDA_ERROR_NOT_SUPPORTED);
    require(parameters.size == 1, "a WHILE node has one body");
    Graph *owner = &graph;
    while (owner && !owner->conditions.contains(parameters.handle)) owner = owner->parent;
    require(owner, "the conditional handle was not created for this graph");
    ConditionalHandle &condition = owner->conditions[parameters.handle];
    require(!condition.has_node, "the conditional handle already has a node");
    require(condition.context == &context_of(parameters.ctx), "the conditional handle has another context");
    condition.has_node = true;

    Node &node = graph.add(CU_GRAPH_NODE_TYPE_CONDITIONAL, std::move(after));
    node.context = condition.context;
    node.generation = condition.context->generation;
    node.condition = parameters.handle;
    node.body = std::make_shared<Graph>();
    node.body->parent = &graph;
    node.body->handle = static_cast<CUgraph>(register_object(node.body));
    parameters.phGraph_out = &node.body->handle;
    return node;
}

} // namespace

std::shared_ptr<Graph> Graph::outermost() { return parent ? parent->outermost() : shared_from_this(); }

void Graph::release() {
    unregister_parts(*this);
    destroy(handle);
}

Node &Graph::add(CUgraphNodeType type, std::vector<size_t> after) {
    auto node = std::make_shared<Node>();
    node->type = type;
    node->handle = static_cast<CUgraphNode>(register_object(node));
    node->index = nodes.size();
    node->after = std::move(after);
    return *nodes.emplace_back(node);
}

std::vector<size_t> Graph::indices_of(const CUgraphNode *handles, const CUgraphEdgeData *edges,
                                      size_t count) const {
    require(handles || count == 0, "null dependencies");
    require(!edges || all_zero(edges, edges + count), "edge data is not modelled");
    std::set<size_t> indices;
    for (size_t i = 0; i < count; ++i) {
        auto node = in_any_context<Node>(handles[i]);
        require(node->index < nodes.size() && nodes[node->index] == node, "a dependency is in another graph");
        require(indices.insert(node->index).second, "a dependency is listed twice");
    }
    return {indices.begin(), indices.end()};
}

extern "C" {

CUresult cuGraphCreate(CUgraph *handle, unsigned flags) {
    return call(__func__, DRIVER, [&] {
        require(flags == 0, "flags must be 0");
        auto graph = std::make_shared<Graph>();
        create(handle, graph);
        graph->handle = *handle;
    });
}

CUresult cuGraphDestroy(CUgraph handle) {
    return call(__func__, DRIVER | RELEASES, [&] {
        require(find_object(handle) != nullptr, "destroyed already, or lost to a failed cuStreamEndCapture");
        auto graph = in_any_context<Graph>(handle);
        require(!graph->parent, "a conditional's body belongs to the driver");
        require(!any_capturing(*graph), "a capture into the graph has not ended", CUDA_ERROR_ILLEGAL_STATE);
        graph->release();
    });
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *condition, CUgraph handle,
                                        CUcontext context, unsigned initial, unsigned flags) {
    return call(__func__, DRIVER, [&] {
        auto graph = in_any_context<Graph>(handle);
        require(flags == 0 || flags == CU_GRAPH_COND_ASSIGN_DEFAULT, "unknown flags");
        ConditionalHandle created{&context_of(context), flags ? std::optional(initial) : std::nullopt};
        if (setting("STAND_IN_NO_CONDITIONALS", 0)) fail(CUDA_ERROR_NOT_SUPPORTED);
        output(condition) = ++last_condition;
        graph->conditions[*condition] = created;
    });
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters) {
    return call(__func__, CONTEXT, [&] {
        auto graph = in_any_context<Graph>(handle);
        require(node && parameters, "null argument");
        require(parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL, "only conditional nodes are modelled",
                CUDA_ERROR_NOT_SUPPORTED);
        require(all_zero(parameters->reserved0, &parameters->conditional) &&
                    all_zero(&parameters->conditional + 1, parameters + 1),
                "unused bytes of the parameters must be zero");
        *node =
            add_while(*graph, graph->indices_of(dependencies, edges, count), parameters->conditional).handle;
    });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    return call(__func__, DRIVER, [&] {
        auto listed = in_any_context<Graph>(handle)->nodes;
        size_t room = output(count);
        *count = nodes ? std::min(room, listed.size()) : listed.size();
        if (!nodes) return;
        // The manual promises no order.
        for (size_t i = listed.size(); i > 1; --i) std::swap(listed[i - 1], listed[dice.below(i)]);
        for (size_t i = 0; i < room; ++i) nodes[i] = i < listed.size() ? listed[i]->handle : nullptr;
    });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    return call(__func__, DRIVER, [&] { output(type) = in_any_context<Node>(node)->type; });
}
}

} // namespace stand_in
