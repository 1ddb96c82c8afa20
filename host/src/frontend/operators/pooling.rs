//! Poolings, and MaxUnpool.

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use super::reduction::over;
use super::spatial::{read_axes, window};
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Binary, Op, Pooling, Reduction, Unary, Value, Window};
use crate::tensor::{Shape, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("AveragePool", average_pool),
    define("GlobalLpPool", global_lp_pool),
    define("LpPool", lp_pool),
    define("MaxPool", max_pool),
    define("MaxUnpool", max_unpool).settings(&[2]),
];

fn pool_window(c: &mut Call<'_>) -> Result<(Value, Window)> {
    let (x, round_up) = (c.input(0)?, c.flag("ceil_mode", false)?);
    Ok((x, window(c, x, None, round_up)?))
}

fn average_pool(c: &mut Call<'_>) -> Result<Value> {
    let (x, window) = pool_window(c)?;
    let count_padding = c.flag("count_include_pad", false)?;
    c.apply(Op::Pool { pooling: Pooling::Average { count_padding }, window }, &[x])
}

fn max_pool(c: &mut Call<'_>) -> Result<Value> {
    let ((x, window), column_major) = (pool_window(c)?, c.flag("storage_order", false)?);
    if c.node.output_count > 1 {
        let indices = Op::Pool { pooling: Pooling::MaxIndex { column_major }, window: window.clone() };
        c.node.further_outputs = vec![c.apply(indices, &[x])?];
    }
    c.apply(Op::Pool { pooling: Pooling::Max, window }, &[x])
}

fn lp_pool(c: &mut Call<'_>) -> Result<Value> {
    let (x, mut window) = pool_window(c)?;
    // With no window overhanging the padding, each average is over all the taps.
    window.0.iter_mut().for_each(|axis| axis.pad_after += axis.stride as isize - 1);
    let taps = window.taps() as f32;
    lp_norm(c, x, |c, powers| {
        let means =
            c.apply(Op::Pool { pooling: Pooling::Average { count_padding: true }, window }, &[powers])?;
        c.with_float(Binary::Mul, means, taps)
    })
}

fn global_lp_pool(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let axes: Vec<_> = (2..c.rank(x)).collect();
    lp_norm(c, x, |c, powers| over(c, Reduction::Sum, powers, &axes))
}

/// The `p`th root of a `sum` of `p`th powers.
fn lp_norm(
    c: &mut Call<'_>,
    x: Value,
    sum: impl FnOnce(&mut Call<'_>, Value) -> Result<Value>,
) -> Result<Value> {
    let p = if c.opset() < 2 { c.attribute_or("p", 2f32)? } else { c.attribute_or("p", 2i64)? as f32 };
    ensure!(p > 0.0, "p is {p}, which is not positive");
    if p == 2.0 {
        let squares = c.binary(Binary::Mul, x, x)?;
        let sums = sum(c, squares)?;
        return c.unary(Unary::Sqrt, sums);
    }
    let sizes = c.unary(Unary::Abs, x)?;
    if p == 1.0 {
        return sum(c, sizes);
    }
    let powers = c.with_float(Binary::Pow, sizes, p)?;
    let sums = sum(c, powers)?;
    c.with_float(Binary::Pow, sums, f64::from(p).recip())
}

fn max_unpool(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let mut shape = c.shape(x);
    ensure!(c.shape(indices) == shape, "the indices are {:?}, for an input of {shape:?}", c.shape(indices));
    let (axes, _) = read_axes(c, x, None)?;
    for (dim, axis) in shape[2..].iter_mut().zip(&axes) {
        *dim = count("an output dimension", (axis.coverage() - axis.pad_before - axis.pad_after) as i64, 0)?;
    }
    if c.optional(2).is_some() {
        shape = stated_shape(c, &shape, indices)?;
    }
    let (len, zero) = (c.ty(x).elements(), c.zero(x)?);
    let zeros = c.expand(zero, [TensorType::new(c.dtype(x), &shape)?.elements()])?;
    let inputs = [zeros, c.reshape(indices, [len, 1])?, c.reshape(x, [len])?];
    let y = c.apply(Op::ScatterNd(None), &inputs)?;
    c.reshape(y, shape)
}

/// MaxUnpool's `output_shape`, in which a MaxPool and onnxruntime count the indices. ONNX's reference counts them in
/// the shape that is `implied` by the window.
fn stated_shape(c: &mut Call<'_>, implied: &Shape, indices: Value) -> Result<Shape> {
    let stated = counts("an output dimension", &c.integers(2)?, 0)?;
    ensure!(stated.len() == implied.len(), "output_shape {stated:?} does not have {} entries", implied.len());
    let maker = c.program.producer(indices).map(|at| &c.program.instructions[at].op);
    if stated != *implied && !c.node.dialect.has_exporter && !matches!(maker, Some(Op::Pool { .. })) {
        return Err(unsupported!(
            "implementations disagree on whether the indices count in output_shape {stated:?}, or in {implied:?}"
        ));
    }
    Ok(stated)
}
