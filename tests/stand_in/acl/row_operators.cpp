// Reductions and normalisations. Each moves its axes last, and works along rows.
#include "arithmetic.h"
#include "executor.h"

#include <algorithm>

namespace stand_in {
namespace {

struct Reduction {
    View rows;
    int64_t length = 1;
    Shape shape = {}; // Of the result.
};

// No dimensions means all of them.
Reduction reduction_of(const View &input, const Shape &dims, bool keep) {
    std::vector<size_t> named, axes;
    for (int64_t dim : dims) {
        size_t axis = axis_of(dim, input.rank());
        expect(!std::count(named.begin(), named.end(), axis), "a dimension is repeated");
        named.push_back(axis);
    }
    Reduction reduction;
    for (size_t axis = 0; axis < input.rank(); ++axis) {
        bool reduced = named.empty() || std::count(named.begin(), named.end(), axis);
        if (reduced) axes.push_back(axis), reduction.length *= input.shape[axis];
        if (!reduced || keep) reduction.shape.push_back(reduced ? 1 : input.shape[axis]);
    }
    reduction.rows = input.with_last(axes);
    return reduction;
}

void plan_total(Executor &plan, In self, Ints dims, bool keep, aclDataType type, In result, bool mean) {
    Reduction reduction = reduction_of(plan.input(self), ints_of(dims), keep);
    expect(!mean || is_float(type), "a mean must be a float");
    View out = plan.output(result, reduction.shape, type);
    plan.uses_workspace = true;
    plan.run = [=] { sum_rows(out, reduction.rows, reduction.length, mean); };
}

void plan_arg_max(Executor &plan, In self, int64_t dim, bool keep, In result) {
    Reduction reduction = reduction_of(plan.input(self), {dim}, keep);
    View out = plan.output(result);
    expect_shape("the output", out.shape, reduction.shape);
    expect(reduction.rows.type != ACL_BOOL, "the operator does not take bools");
    expect(reduction.length, "the dimension is empty");
    expect(out.type == ACL_INT64 || out.type == ACL_INT32, "the output must be i32 or i64");
    plan.uses_workspace = true;
    plan.run = [=] { find_maxima(out, reduction.rows, reduction.length); };
}

void plan_softmax(Executor &plan, In self, int64_t dim, In result, bool logarithm) {
    View input = plan.float_input(self), out = plan.output(result, input.shape, input.type);
    size_t axis = axis_of(dim, input.rank());
    input = with_an_axis(input).with_last({axis});
    out = with_an_axis(out).with_last({axis});
    plan.uses_workspace = true;
    plan.run = [=] { softmax_rows(out, input, input.shape.back(), logarithm); };
}

void plan_layer_norm(Executor &plan, In self, Ints normalised, In weight, In bias, double epsilon, In result,
                     In mean, In inverse_deviation) {
    View input = plan.float_input(self), out = plan.output(result, input.shape, input.type);
    Shape row = ints_of(normalised), statistics = input.shape;
    expect(!row.empty() && row.size() <= input.rank(), "normalizedShape is empty or too long");
    expect_shape("normalizedShape", row, Shape(input.shape.end() - row.size(), input.shape.end()));
    std::fill(statistics.end() - row.size(), statistics.end(), 1);
    Normalisation extras{plan.optional_input(weight), plan.optional_input(bias), {}, {}, epsilon};
    for (const auto &affine : {extras.weight, extras.bias}) {
        if (!affine) continue;
        expect_shape("the weight or bias", affine->shape, row);
        expect(affine->type == input.type, "the weight and bias need the input's data type");
    }
    if (mean) extras.mean = plan.output(mean, statistics, input.type);
    if (inverse_deviation) extras.inverse_deviation = plan.output(inverse_deviation, statistics, input.type);
    plan.uses_workspace = true;
    plan.run = [=] { normalise_rows(out, input, product(row), extras); };
}

} // namespace

OPERATOR(ReduceSum, In self, Ints dims, bool keep, aclDataType type, Out out) {
    return PLAN(plan_total(plan, self, dims, keep, type, out, false));
}

OPERATOR(Mean, In self, Ints dims, bool keep, aclDataType type, Out out) {
    return PLAN(plan_total(plan, self, dims, keep, type, out, true));
}

OPERATOR(ArgMax, In self, int64_t dim, bool keep, Out out) {
    return PLAN(plan_arg_max(plan, self, dim, keep, out));
}

OPERATOR(Softmax, In self, int64_t dim, Out out) { return PLAN(plan_softmax(plan, self, dim, out, false)); }

OPERATOR(LogSoftmax, In self, int64_t dim, Out out) { return PLAN(plan_softmax(plan, self, dim, out, true)); }

OPERATOR(LayerNorm, In self, Ints normalised, In weight, In bias, double epsilon, Out out, Out mean,
         Out inverse_deviation) {
    return PLAN(plan_layer_norm(plan, self, normalised, weight, bias, epsilon, out, mean, inverse_deviation));
}

} // namespace stand_in
