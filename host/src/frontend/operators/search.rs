//! Operators that find and order elements. How many they find depends on the data, for all but TopK.

use super::call::{Call, axis_in, count};
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, SearchOp, Value};
use crate::tensor::{DType, PerAxis};

pub(super) const OPERATORS: &[Definition] = &[
    define("Compress", compress).cutting(),
    define("NonMaxSuppression", non_max_suppression).cutting(),
    define("NonZero", non_zero).cutting(),
    define("TopK", top_k).settings(&[1]),
    define("Unique", unique).cutting(),
];

fn top_k(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let k = if c.opset() < 10 { PerAxis::from_elem(c.required("k")?, 1) } else { c.integers(1)? };
    ensure!(k.len() == 1, "k has {} elements, where one is needed", k.len());
    let (axis, largest) = (c.axis(x, -1)?, c.flag("largest", true)?);
    // Unsorted results may be in any order, so they are sorted too.
    c.flag("sorted", true)?;
    let indices = c.along_axis(Op::Search(SearchOp::TopK { k: count("k", k[0], 0)?, largest }), x, axis)?;
    c.node.further_outputs.push(indices);
    c.apply(Op::GatherElements { axis }, &[x, indices])
}

fn non_zero(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    // As in onnxruntime, a scalar counts as a vector.
    let shape = if c.rank(x) == 0 { PerAxis::from_elem(1, 1) } else { c.shape(x) };
    let flags = c.cast(x, DType::Bool)?;
    let positions = find(c, SearchOp::NonZero, &[flags])?;
    coordinates(c, positions, &shape)
}

fn compress(c: &mut Call<'_>) -> Result<Value> {
    let (x, condition) = (c.input(0)?, c.input(1)?);
    ensure!(c.dtype(condition) == DType::Bool, "the condition is {}, not bool", c.dtype(condition));
    let axis = optional_axis(c, x)?;
    let len = axis.map_or(c.ty(x).elements(), |axis| c.shape(x)[axis]);
    let condition = flattened(c, condition)?;
    let condition = c.slice(condition, 0, 0..len.min(c.ty(condition).elements()))?;
    let positions = find(c, SearchOp::NonZero, &[condition])?;
    pick(c, axis, positions)
}

fn unique(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (axis, is_sorted) = (optional_axis(c, x)?, c.flag("sorted", true)?);
    let items = match axis {
        Some(axis) => {
            let mut order: PerAxis<_> = (0..c.rank(x)).collect();
            order[..=axis].rotate_right(1);
            c.transpose(x, order)?
        }
        None => flattened(c, x)?,
    };
    let len = c.shape(items)[0];
    let rows = c.reshape(items, [len, c.ty(items).stride(0)])?;
    let (distinct, lists) = search(c, SearchOp::Unique, &[rows])?;
    let mut firsts = c.slice(lists, 0, 0..distinct)?;
    let mut counts = c.slice(lists, 0, len..len + distinct)?;
    let mut inverse = c.slice(lists, 0, 2 * len..3 * len)?;
    if !is_sorted {
        let (sort, gather) =
            (Op::Search(SearchOp::TopK { k: distinct, largest: false }), Op::Gather { axis: 0 });
        let order = c.apply(sort.clone(), &[firsts])?;
        let ranks = c.apply(sort, &[order])?;
        firsts = c.apply(gather.clone(), &[firsts, order])?;
        counts = c.apply(gather.clone(), &[counts, order])?;
        inverse = c.apply(gather, &[ranks, inverse])?;
    }
    c.node.further_outputs.extend([firsts, inverse, counts]);
    pick(c, axis, firsts)
}

fn non_max_suppression(c: &mut Call<'_>) -> Result<Value> {
    let (boxes, scores) = (c.input(0)?, c.input(1)?);
    let is_centered = c.flag("center_point_box", false)?;
    let limit = c.optional(2).unwrap_or_else(|| c.scalar(0i64));
    let max_overlap = c.optional(3).unwrap_or_else(|| c.scalar(0f32));
    let mut inputs = vec![boxes, scores, limit, max_overlap];
    inputs.extend(c.optional(4));
    for (position, input) in inputs.iter_mut().enumerate() {
        *input = c.cast(*input, if position == 2 { DType::I64 } else { DType::F32 })?;
    }
    let shape = c.shape(scores);
    let known_limit =
        c.program.known(inputs[2]).and_then(|limit| limit.values::<i64>().ok()?.first().copied());
    let capacity = known_limit.unwrap_or(i64::MAX).clamp(0, *shape.last().unwrap_or(&0) as i64) as usize;
    let positions = find(c, SearchOp::NonMaxSuppression { capacity, is_centered }, &inputs)?;
    let selected = coordinates(c, positions, &shape)?;
    c.transpose(selected, [1, 0])
}

/// Runs `op`, and cuts the model to learn its count. Returns that, and the rest of its list.
fn search(c: &mut Call<'_>, op: SearchOp, inputs: &[Value]) -> Result<(usize, Value)> {
    let list = c.apply(Op::Search(op), inputs)?;
    let count = c.slice(list, 0, 0..1)?;
    let (count, list) = c.cut(count, list)?;
    Ok((count, c.slice(list, 0, 1..c.ty(list).elements())?))
}

/// The positions that `op` finds.
fn find(c: &mut Call<'_>, op: SearchOp, inputs: &[Value]) -> Result<Value> {
    let (count, positions) = search(c, op, inputs)?;
    c.slice(positions, 0, 0..count)
}

/// Splits row-major numbers in `shape` into a row of coordinates for each axis.
fn coordinates(c: &mut Call<'_>, positions: Value, shape: &[usize]) -> Result<Value> {
    let mut rest = c.reshape(positions, [1, c.ty(positions).elements()])?;
    let mut rows = PerAxis::new();
    for &dim in shape[1..].iter().rev() {
        let dim = c.scalar(dim as i64);
        rows.insert(0, c.binary(Binary::Remainder, rest, dim)?);
        rest = c.binary(Binary::Div, rest, dim)?;
    }
    rows.insert(0, rest);
    c.apply(Op::Concat { axis: 0 }, &rows)
}

/// With no axis, an operator works on its input as a vector.
fn optional_axis(c: &mut Call<'_>, x: Value) -> Result<Option<usize>> {
    c.attribute("axis")?.map(|axis| axis_in(axis, c.rank(x))).transpose()
}

fn flattened(c: &mut Call<'_>, x: Value) -> Result<Value> {
    c.reshape(x, [c.ty(x).elements()])
}

/// The parts of the node's first input at `positions`.
fn pick(c: &mut Call<'_>, axis: Option<usize>, positions: Value) -> Result<Value> {
    let x = c.input(0)?;
    let x = if axis.is_some() { x } else { flattened(c, x)? };
    c.apply(Op::Gather { axis: axis.unwrap_or(0) }, &[x, positions])
}
