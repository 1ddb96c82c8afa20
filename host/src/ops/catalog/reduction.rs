//! Operators that reduce or accumulate along axes.

use super::call::{Call, Value, axes_in, axis_in};
use super::movement::drop_axes;
use crate::error::{Result, ensure};
use crate::ops::{Binary, Op, Reduction, RowOp, Unary};
use crate::tensor::DType;

/// Reduces `axes` to length 1, taking each run of neighbouring axes in one step.
pub fn over(c: &mut Call<'_>, reduction: Reduction, mut x: Value, axes: &[usize]) -> Result<Value> {
    let (mut shape, mut axes) = (c.shape(x), axes.to_vec());
    axes.sort_unstable();
    if reduction == Reduction::Mean && c.dtype(x).is_integer() {
        // A mean of means would round more than once.
        let sum = over(c, Reduction::Sum, x, &axes)?;
        let terms = axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let terms = c.scalar(terms.max(1) as i64);
        let terms = c.cast(terms, c.dtype(x))?;
        return c.binary(Binary::Div, sum, terms);
    }
    for run in axes.chunk_by(|a, b| a + 1 == *b) {
        let (axis, end) = (run[0], run[0] + run.len());
        x = c.reshape(x, [&shape[..axis], &[shape[axis..end].iter().product()], &shape[end..]].concat())?;
        x = c.graph.apply(Op::Reduce { reduction, axis }, &[x])?;
        shape[axis..end].fill(1);
        x = c.reshape(x, &shape[..])?;
    }
    Ok(x)
}

fn keep_or_drop(c: &mut Call<'_>, reduced: Value, axes: &[usize]) -> Result<Value> {
    if c.flag("keepdims", true)? { Ok(reduced) } else { drop_axes(c, reduced, axes) }
}

/// Reduces `x` as the node says. Its axes became an input in opset `since`.
fn as_stated(c: &mut Call<'_>, reduction: Reduction, x: Value, since: i64) -> Result<Value> {
    let (rank, listed) = (c.shape(x).len(), c.list("axes", 1, since)?.unwrap_or_default());
    let none_means_all = !c.flag("noop_with_empty_axes", false)?;
    let axes =
        if listed.is_empty() && none_means_all { (0..rank).collect() } else { axes_in(&listed, rank)? };
    let reduced = over(c, reduction, x, &axes)?;
    keep_or_drop(c, reduced, &axes)
}

pub fn reduce(c: &mut Call<'_>, reduction: Reduction) -> Result<Value> {
    let x = c.input(0)?;
    as_stated(c, reduction, x, if reduction == Reduction::Sum { 13 } else { 18 })
}

pub fn reduce_l1(c: &mut Call<'_>) -> Result<Value> {
    let sizes = super::arithmetic::abs(c)?;
    as_stated(c, Reduction::Sum, sizes, 18)
}

pub fn reduce_l2(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let float = c.cast(x, DType::F32)?;
    let squares = c.binary(Binary::Mul, float, float)?;
    let sum = as_stated(c, Reduction::Sum, squares, 18)?;
    let root = c.unary(Unary::Sqrt, sum)?;
    c.cast(root, c.dtype(x))
}

pub fn global_pool(c: &mut Call<'_>, reduction: Reduction) -> Result<Value> {
    let x = c.input(0)?;
    over(c, reduction, x, &(2..c.shape(x).len()).collect::<Vec<_>>())
}

pub fn arg_extreme(c: &mut Call<'_>, largest: bool) -> Result<Value> {
    let (x, last) = (c.input(0)?, c.flag("select_last_index", false)?);
    let axis = c.axis(x, 0)?;
    let indices = c.graph.apply(Op::Reduce { reduction: Reduction::Index { largest, last }, axis }, &[x])?;
    keep_or_drop(c, indices, &[axis])
}

pub fn cum_sum(c: &mut Call<'_>) -> Result<Value> {
    let (x, axis) = (c.input(0)?, c.integers(1)?);
    ensure!(axis.len() == 1, "the axis has {} values, not one", axis.len());
    let op = RowOp::CumSum { exclusive: c.flag("exclusive", false)?, reverse: c.flag("reverse", false)? };
    c.along_axis(Op::Row(op), x, axis_in(axis[0], c.shape(x).len())?)
}
