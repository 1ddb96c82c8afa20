//! Operators that reduce or accumulate along axes.

use super::arithmetic::{abs, as_float};
use super::call::{Call, axis_in, axis_set};
use super::definition::{Definition, define};
use super::movement::drop_axes;
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, Reduction, RowOp, Unary, Value, joined};
use crate::tensor::{DType, PerAxis};

pub(super) const OPERATORS: &[Definition] = &[
    define("ArgMax", |c| arg_extreme(c, true)),
    define("ArgMin", |c| arg_extreme(c, false)),
    define("CumProd", |c| cumulative(c, |exclusive, reverse| RowOp::CumProd { exclusive, reverse }))
        .settings(&[1]),
    define("CumSum", |c| cumulative(c, |exclusive, reverse| RowOp::CumSum { exclusive, reverse }))
        .settings(&[1]),
    define("GlobalAveragePool", |c| global_pool(c, Reduction::Mean)),
    define("GlobalMaxPool", |c| global_pool(c, Reduction::Max)),
    define("ReduceL1", reduce_l1).settings(&[1]),
    define("ReduceL2", reduce_l2).settings(&[1]),
    define("ReduceLogSum", |c| in_floats(c, log_sum)).settings(&[1]),
    define("ReduceLogSumExp", |c| in_floats(c, log_sum_exp)).settings(&[1]),
    define("ReduceMax", |c| reduce(c, Reduction::Max)).settings(&[1]),
    define("ReduceMean", |c| reduce(c, Reduction::Mean)).settings(&[1]),
    define("ReduceMin", |c| reduce(c, Reduction::Min)).settings(&[1]),
    define("ReduceProd", |c| reduce(c, Reduction::Product)).settings(&[1]),
    define("ReduceSum", |c| reduce(c, Reduction::Sum)).settings(&[1]),
    define("ReduceSumSquare", reduce_sum_square).settings(&[1]),
];

/// Reduces `axes` to length 1, taking each run of neighbouring axes in one instruction.
pub fn over(c: &mut Call<'_>, reduction: Reduction, mut x: Value, axes: &[usize]) -> Result<Value> {
    let (mut shape, mut axes) = (c.shape(x), PerAxis::from_slice(axes));
    axes.sort_unstable();
    if reduction == Reduction::Mean && c.dtype(x).is_integer() {
        return integer_mean(c, x, &axes);
    }
    for run in axes.chunk_by(|a, b| a + 1 == *b) {
        let (axis, end) = (run[0], run[0] + run.len());
        if run.len() == 1 {
            x = c.apply(Op::Reduce { reduction, axis }, &[x])?;
            shape[axis] = 1;
            continue;
        }
        x = c.reshape(x, joined([&shape[..axis], &[shape[axis..end].iter().product()], &shape[end..]]))?;
        x = c.apply(Op::Reduce { reduction, axis }, &[x])?;
        shape[axis..end].fill(1);
        x = c.reshape(x, &shape)?;
    }
    Ok(x)
}

/// Takes all the `axes` in one instruction, since a mean of means would round more than once.
fn integer_mean(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    let mut shape = c.shape(x);
    let terms = axes.iter().map(|&axis| std::mem::replace(&mut shape[axis], 1)).product();
    let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let x = c.transpose(x, kept.chain(axes.iter().copied()).collect::<Vec<_>>())?;
    let rows = c.reshape(x, [shape.iter().product(), terms])?;
    let means = c.apply(Op::Reduce { reduction: Reduction::Mean, axis: 1 }, &[rows])?;
    c.reshape(means, shape)
}

fn keep_or_drop(c: &mut Call<'_>, reduced: Value, axes: &[usize]) -> Result<Value> {
    if c.flag("keepdims", true)? { Ok(reduced) } else { drop_axes(c, reduced, axes) }
}

/// The axes of `x` that the node reduces. They became an input in opset `since`.
fn stated_axes(c: &mut Call<'_>, x: Value, since: i64) -> Result<PerAxis<usize>> {
    let (rank, listed) = (c.rank(x), c.list("axes", 1, since)?.unwrap_or_default());
    let none_means_all = !c.flag("noop_with_empty_axes", false)?;
    if listed.is_empty() && none_means_all { Ok((0..rank).collect()) } else { axis_set(&listed, rank) }
}

/// Reduces `x` as the node says.
fn as_stated(c: &mut Call<'_>, reduction: Reduction, x: Value, since: i64) -> Result<Value> {
    let axes = stated_axes(c, x, since)?;
    // ONNX leaves the mean of nothing undefined, and onnxruntime gives 0.
    let reduction =
        if reduction == Reduction::Mean && c.ty(x).elements() == 0 { Reduction::Sum } else { reduction };
    let reduced = over(c, reduction, x, &axes)?;
    keep_or_drop(c, reduced, &axes)
}

fn reduce(c: &mut Call<'_>, reduction: Reduction) -> Result<Value> {
    let x = c.input(0)?;
    as_stated(c, reduction, x, if reduction == Reduction::Sum { 13 } else { 18 })
}

fn reduce_l1(c: &mut Call<'_>) -> Result<Value> {
    let sizes = abs(c)?;
    as_stated(c, Reduction::Sum, sizes, 18)
}

fn reduce_l2(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let axes = stated_axes(c, x, 18)?;
    let float = if c.dtype(x).is_float() { c.dtype(x) } else { DType::F32 };
    let sum = sum_of_squares(c, x, float, &axes)?;
    let mut norm = c.unary(Unary::Sqrt, sum)?;
    if c.dtype(x).is_integer() {
        let sum = sum_of_squares(c, x, DType::I64, &axes)?;
        norm = integer_root(c, sum, norm)?;
    }
    let norm = c.cast(norm, c.dtype(x))?;
    keep_or_drop(c, norm, &axes)
}

fn reduce_sum_square(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let squares = c.binary(Binary::Mul, x, x)?;
    as_stated(c, Reduction::Sum, squares, 18)
}

/// Reduces as the node says, with a `reduce` that takes only floats.
fn in_floats(c: &mut Call<'_>, reduce: fn(&mut Call<'_>, Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let x = c.input(0)?;
    let (floats, axes) = (as_float(c, x)?, stated_axes(c, x, 18)?);
    let reduced = reduce(c, floats, &axes).and_then(|reduced| c.cast(reduced, c.dtype(x)))?;
    keep_or_drop(c, reduced, &axes)
}

fn log_sum(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    over(c, Reduction::Sum, x, axes).and_then(|sum| c.unary(Unary::Log, sum))
}

/// Subtracts the maximum so that nothing overflows, unless that is infinite and would make NaN.
fn log_sum_exp(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    let (max, zero) = (over(c, Reduction::Max, x, axes)?, c.zero(x)?);
    let is_finite =
        c.unary(Unary::Abs, max).and_then(|size| c.with_float(Binary::Less, size, f32::INFINITY))?;
    let shift = c.select(is_finite, max, zero)?;
    let terms = c.binary(Binary::Sub, x, shift).and_then(|shifted| c.unary(Unary::Exp, shifted))?;
    log_sum(c, terms, axes).and_then(|logarithm| c.binary(Binary::Add, logarithm, shift))
}

fn sum_of_squares(c: &mut Call<'_>, x: Value, dtype: DType, axes: &[usize]) -> Result<Value> {
    let x = c.cast(x, dtype)?;
    let squares = c.binary(Binary::Mul, x, x)?;
    over(c, Reduction::Sum, squares, axes)
}

/// The square root of an int64, rounded down, by Newton's method from a float's `estimate`. The `square` may have
/// wrapped, since only its distance from the square of a nearby root is used.
fn integer_root(c: &mut Call<'_>, square: Value, estimate: Value) -> Result<Value> {
    /// Beyond this root, that distance could wrap too.
    const EXACT_LIMIT: f32 = (1u64 << 40) as f32;
    let excess_over = |c: &mut Call<'_>, root| {
        c.binary(Binary::Mul, root, root).and_then(|own| c.binary(Binary::Sub, square, own))
    };
    let slope = c.with_float(Binary::Mul, estimate, 2.0)?;
    let slope = c.with_float(Binary::Max, slope, 1.0)?;
    let rough = c.cast(estimate, DType::I64)?;
    let mut root = rough;
    for _ in 0..2 {
        let excess = excess_over(c, root).and_then(|excess| c.cast(excess, DType::F32))?;
        let change = c.binary(Binary::Div, excess, slope)?;
        let change = c.with_float(Binary::Sub, change, 0.5)?;
        root = c.cast(change, DType::I64).and_then(|change| c.binary(Binary::Add, root, change))?;
    }
    // The root is now off by at most one.
    let (excess, zero, twice) = (excess_over(c, root)?, c.zero(root)?, c.binary(Binary::Add, root, root)?);
    for (correction, low, high) in [(Binary::Sub, excess, zero), (Binary::Add, twice, excess)] {
        let is_off = c.binary(Binary::Less, low, high)?;
        root = c.cast(is_off, DType::I64).and_then(|one| c.binary(correction, root, one))?;
    }
    let is_exact = c.with_float(Binary::Less, estimate, EXACT_LIMIT)?;
    c.select(is_exact, root, rough)
}

pub fn global_pool(c: &mut Call<'_>, reduction: Reduction) -> Result<Value> {
    let x = c.input(0)?;
    over(c, reduction, x, &(2..c.rank(x)).collect::<Vec<_>>())
}

fn arg_extreme(c: &mut Call<'_>, largest: bool) -> Result<Value> {
    let (x, last) = (c.input(0)?, c.flag("select_last_index", false)?);
    let axis = c.axis(x, 0)?;
    let indices = c.apply(Op::Reduce { reduction: Reduction::Index { largest, last }, axis }, &[x])?;
    keep_or_drop(c, indices, &[axis])
}

fn cumulative(c: &mut Call<'_>, op: fn(bool, bool) -> RowOp) -> Result<Value> {
    let (x, axis) = (c.input(0)?, c.integers(1)?);
    ensure!(axis.len() == 1, "the axis has {} values, not one", axis.len());
    let op = op(c.flag("exclusive", false)?, c.flag("reverse", false)?);
    c.along_axis(Op::Row(op), x, axis_in(axis[0], c.rank(x))?)
}
