// One execution of a built model. Each running lane has one task pending, so lanes interleave as streams do.
#include "model.h"

#include <optional>

namespace stand_in {
namespace {

struct Run : std::enable_shared_from_this<Run> {
    TaskPtr execution;
    std::shared_ptr<Model> model;
    // For each lane, the instruction that it has yet to finish, or nothing if it is not running.
    std::vector<std::optional<size_t>> places;
    bool ended = false;

    const Instruction &at(size_t lane) const { return model->lanes[lane].instructions[*places[lane]]; }
    bool over() const { return ended || dropped(*execution); }
    bool blocked(size_t lane) const { return at(lane).kind == Instruction::Wait && !at(lane).event->set; }

    // Real hardware would hang or misbehave, so the context is lost whatever its failure mode.
    void break_down(const std::string &why) {
        if (over()) return;
        report_violation("a built model", why);
        stop_context(*execution->context, ACL_ERROR_RT_MODEL_EXECUTE, "a built model: " + why);
    }

    bool stalled() const {
        for (size_t lane = 0; lane < places.size(); ++lane) {
            if (!places[lane]) continue;
            if (!blocked(lane)) return false;
            if (const TaskPtr &outside = at(lane).event->record; outside && !outside->done) return false;
        }
        return true;
    }

    void then(std::function<void(Run &)> action, const TaskPtr &after,
              std::function<bool(const Task &)> gate) {
        auto task = std::make_shared<Task>();
        task->gate = std::move(gate);
        task->control = [run = shared_from_this(), action](const TaskPtr &) {
            if (!run->over()) action(*run);
            if (!run->over() && run->stalled())
                run->break_down("it can make no progress towards its end task");
            return false;
        };
        spawn(execution, task, {after});
    }

    void go_to(size_t lane, size_t place) {
        places[lane].reset();
        if (place == model->lanes[lane].instructions.size()) return;
        places[lane] = place;
        then([lane](Run &run) { run.step(lane); }, nullptr,
             [this, lane](const Task &) { return over() || !blocked(lane) || stalled(); });
    }

    void start(size_t lane) {
        if (places[lane]) return break_down(format("bound stream %zu is started while it is running", lane));
        go_to(lane, 0);
    }

    void end() {
        for (size_t lane = 0; lane < places.size(); ++lane) {
            const auto &instructions = model->lanes[lane].instructions;
            for (size_t i = places[lane].value_or(instructions.size()); i < instructions.size(); ++i)
                if (instructions[i].kind == Instruction::Run)
                    return break_down(
                        format("its end task was reached while bound stream %zu had work", lane));
        }
        ended = true;
    }

    void step(size_t lane) {
        const Instruction &instruction = at(lane);
        size_t next = *places[lane] + 1;
        for (const auto &object : instruction.needs)
            if (!object->live()) return break_down("an event or value that it uses was released");
        switch (instruction.kind) {
        case Instruction::Run: {
            auto task = std::make_shared<Task>();
            instruction.recipe(*task);
            spawn(execution, task, {});
            return then([=](Run &run) { run.go_to(lane, next); }, task, nullptr);
        }
        case Instruction::Record:
        case Instruction::Reset:
            instruction.event->set = instruction.kind == Instruction::Record;
            return go_to(lane, next);
        case Instruction::Wait: return go_to(lane, blocked(lane) ? next - 1 : next);
        case Instruction::Switch:
            if (!instruction.holds()) return go_to(lane, next);
            places[lane].reset();
            return start(instruction.target);
        case Instruction::Activate: go_to(lane, next); return start(instruction.target);
        case Instruction::End: places[lane] = next; return end();
        }
    }
};

} // namespace

void interpret(const TaskPtr &execution, const std::shared_ptr<Model> &model) {
    auto run = std::make_shared<Run>();
    run->execution = execution;
    run->model = model;
    run->places.resize(model->lanes.size());
    run->then(
        [](Run &self) {
            for (size_t lane = 0; lane < self.places.size(); ++lane)
                if (self.model->lanes[lane].head) self.start(lane);
        },
        nullptr, nullptr);
}

} // namespace stand_in
