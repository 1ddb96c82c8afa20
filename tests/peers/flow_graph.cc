// The same as host/benches/empty_kernels.rs, with oneTBB's flow graph in its default and its lightweight form.

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace flow = oneapi::tbb::flow;

constexpr int BATCHES = 300, RUNS = 10;

template <typename Node>
double nanoseconds_per_node() {
    flow::graph graph;
    flow::broadcast_node<flow::continue_msg> start(graph);
    std::deque<Node> nodes;
    for (std::string line; std::getline(std::cin, line);) {
        Node &node = nodes.emplace_back(graph, [](const flow::continue_msg &) noexcept { return flow::continue_msg(); });
        std::istringstream before(line);
        for (size_t at; before >> at;) flow::make_edge(nodes[at], node);
        if (line.empty()) flow::make_edge(start, node);
    }
    std::vector<double> times;
    for (int batch = 0; batch < BATCHES; batch++) {
        auto began = std::chrono::steady_clock::now();
        for (int run = 0; run < RUNS; run++) {
            start.try_put(flow::continue_msg());
            graph.wait_for_all();
        }
        times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - began).count());
    }
    std::sort(times.begin(), times.end());
    return times[BATCHES / 2] / RUNS / nodes.size();
}

// THREADS [lightweight]
int main(int count, char **arguments) {
    using Plain = flow::continue_node<flow::continue_msg>;
    using Light = flow::continue_node<flow::continue_msg, flow::lightweight>;
    oneapi::tbb::global_control threads(oneapi::tbb::global_control::max_allowed_parallelism, std::stoi(arguments[1]));
    std::cout << (count > 2 ? nanoseconds_per_node<Light>() : nanoseconds_per_node<Plain>()) << '\n';
}
