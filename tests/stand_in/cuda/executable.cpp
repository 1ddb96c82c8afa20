// Instantiation and launch of graphs.
#include "graph.h"
#include "stream.h"

#include <utility>

namespace stand_in {
namespace {

// A graph's nodes as they were at instantiation.
struct Step {
    std::vector<size_t> after;
    std::shared_ptr<const Work> work;
    CUgraphConditionalHandle condition;
    std::shared_ptr<const std::vector<Step>> body;
};
using Steps = std::shared_ptr<const std::vector<Step>>;

struct Executable : Object {
    static constexpr auto kind = "executable graph";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_VALUE;

    Steps steps;
    Conditions initial_conditions;
    bool exclusive = false; // Conditional and allocation nodes allow one executable at a time.
    std::weak_ptr<Graph> source;
    TaskPtr last_launch;
};

void check_in_body(const Node &node) {
    switch (node.type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
        for (const auto &object : node.work->needs)
            require(static_cast<const Allocation &>(*object).mapped,
                    "a conditional's body touches pinned memory that is not mapped");
        break;
    case CU_GRAPH_NODE_TYPE_KERNEL:
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: break;
    default:
        violate(CUDA_ERROR_INVALID_VALUE, format("a conditional's body has a node of type %d", node.type));
    }
}

Steps freeze(const Graph &graph, Executable &executable) {
    require(!graph.capturing, "a capture into the graph has not ended", CUDA_ERROR_ILLEGAL_STATE);
    for (const auto &[handle, condition] : graph.conditions) {
        require(condition.has_node, "a conditional handle has no node");
        executable.initial_conditions[handle] = condition.initial;
    }
    auto steps = std::make_shared<std::vector<Step>>();
    for (const auto &node : graph.nodes) {
        require(node->context == executable.context && node->live(), "a node belongs to another context");
        if (graph.parent) check_in_body(*node);
        if (node->body || node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) executable.exclusive = true;
        Steps body = node->body ? freeze(*node->body, executable) : nullptr;
        steps->push_back({node->after, node->work, node->condition, body});
    }
    return steps;
}

void spawn_steps(const TaskPtr &parent, const Steps &steps);

bool iterate(const TaskPtr &loop, CUgraphConditionalHandle condition, const Steps &body) {
    std::optional<unsigned> value = loop->scope->at(condition);
    if (!value) {
        report_violation("WHILE node", "its condition has no default, and nothing set it in this launch");
        loop->context->lose(CUDA_ERROR_LAUNCH_FAILED);
    }
    if (!value || !*value) return false;
    spawn_steps(loop, body);
    return true;
}

void spawn_steps(const TaskPtr &parent, const Steps &steps) {
    std::vector<TaskPtr> tasks, after;
    for (const Step &step : *steps) {
        auto task = std::make_shared<Task>();
        task->work = step.work;
        if (step.body)
            task->control = [condition = step.condition, body = step.body](const TaskPtr &loop) {
                return iterate(loop, condition, body);
            };
        after.clear();
        for (size_t index : step.after) after.push_back(tasks[index]);
        spawn(parent, task, after);
        tasks.push_back(std::move(task));
    }
}

} // namespace

extern "C" {

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph_handle, unsigned long long flags) {
    return call(__func__, CONTEXT, [&] {
        auto graph = in_any_context<Graph>(graph_handle);
        unsigned long long known =
            CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        require(!(flags & ~known), "the flags are unknown or not modelled");
        require(!graph->parent, "a conditional's body cannot be instantiated alone");
        auto executable = std::make_shared<Executable>();
        executable->steps = freeze(*graph, *executable);
        executable->source = graph;
        require(!executable->exclusive || graph->executables == 0,
                "a graph with conditional or allocation nodes already has an executable",
                CUDA_ERROR_NOT_SUPPORTED);
        create(handle, executable);
        ++graph->executables;
    });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    return call(__func__, DRIVER | RELEASES, [&] {
        if (auto graph = in_any_context<Executable>(handle)->source.lock()) --graph->executables;
        destroy(handle);
    });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        auto executable = in_context<Executable>(handle);
        require(!stream->capture, "the stream is capturing", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        auto launch = std::make_shared<Task>();
        launch->scope = std::make_shared<Conditions>(executable->initial_conditions);
        launch->control = [steps = executable->steps](const TaskPtr &self) {
            if (std::exchange(self->begun, true)) return false;
            spawn_steps(self, steps);
            return true;
        };
        stream->append(launch, executable->last_launch);
        executable->last_launch = launch;
    });
}
}

} // namespace stand_in
