//! Operators that cut ranges out of a tensor, or add margins to it.

use super::call::{Call, axes_in, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Op, Value};
use crate::tensor::{PerAxis, Span, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("CenterCropPad", center_crop_pad).settings(&[1]),
    define("Pad", pad).settings(&[1, 3]),
    define("Slice", slice).settings(&[1, 2, 3, 4]),
    define("Split", split).settings(&[1]),
];

fn slice(c: &mut Call<'_>) -> Result<Value> {
    let mut x = c.input(0)?;
    let starts = c.required_list("starts", 1, 10)?;
    let ends = c.required_list("ends", 2, 10)?;
    let shape = c.shape(x);
    let axes =
        axes_in(&c.list("axes", 3, 10)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), shape.len())?;
    let steps = c.list("steps", 4, 10)?.unwrap_or_else(|| PerAxis::from_elem(1, starts.len()));
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "starts, ends, axes and steps differ in length"
    );
    for (at, &axis) in axes.iter().enumerate() {
        ensure!(steps[at] != 0, "a step is zero");
        x = c.slice(x, axis, span(shape[axis] as i64, starts[at], ends[at], steps[at]))?;
    }
    Ok(x)
}

pub(super) fn span(dim: i64, start: i64, end: i64, step: i64) -> Span {
    let place =
        |index: i64, least: i64, most: i64| if index < 0 { index + dim } else { index }.max(least).min(most);
    let (start, end) = if step > 0 {
        (place(start, 0, dim), place(end, 0, dim))
    } else {
        (place(start, 0, dim - 1), place(end, -1, dim - 1))
    };
    match ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs()) as usize {
        0 => (0..0).into(),
        len => Span { start: start as usize, step: if len == 1 { 1 } else { step as isize }, len },
    }
}

fn split(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (axis, parts) = (c.axis(x, 0)?, c.node.listed_outputs.max(1));
    let dim = c.shape(x)[axis];
    let stated = c.attribute_or("num_outputs", parts as i64)?;
    ensure!(stated == parts as i64, "num_outputs is {stated}, but there are {parts} outputs");
    let even = |part: usize| dim.div_ceil(parts).min(dim.saturating_sub(part * dim.div_ceil(parts)));
    let sizes = match part_lengths(c)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => counts("a part's length", &sizes, 0)?,
        None => (0..parts).map(even).collect(),
    };
    ensure!(
        sizes.len() == parts && sizes.iter().sum::<usize>() == dim,
        "parts {sizes:?} do not make {parts} outputs from {dim}"
    );
    let mut start = 0;
    for size in sizes {
        let part = c.slice(x, axis, start..start + size)?;
        c.node.further_outputs.push(part);
        start += size;
    }
    Ok(c.node.further_outputs.remove(0))
}

/// The first opset allowed them as an input too, and of the data's type.
fn part_lengths(c: &mut Call<'_>) -> Result<Option<PerAxis<i64>>> {
    if c.opset() < 2 && c.optional(1).is_some() {
        return Ok(Some(c.setting(1)?.iter_f64().map(|len| len as i64).collect()));
    }
    c.list("split", 1, 13)
}

/// Maps a place outside an axis of some length to one inside it.
type Border = fn(i64, i64) -> i64;

const BORDERS: [(&str, Option<Border>); 4] = [
    ("constant", None),
    ("edge", Some(|place, dim| place.clamp(0, dim - 1))),
    ("wrap", Some(i64::rem_euclid)),
    ("reflect", Some(|place, dim| dim - 1 - (place.rem_euclid((2 * dim - 2).max(1)) - (dim - 1)).abs())),
];

fn pad(c: &mut Call<'_>) -> Result<Value> {
    let mut x = c.input(0)?;
    let pads = c.required_list(if c.opset() < 2 { "paddings" } else { "pads" }, 1, 11)?;
    let border = c.choice("mode", &BORDERS)?;
    let rank = c.rank(x);
    let axes = axes_in(&c.list("axes", 3, 11)?.unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
    ensure!(pads.len() == 2 * axes.len(), "there are {} pads for {} axes", pads.len(), axes.len());
    let fill = if c.opset() < 11 {
        c.attribute_or("value", 0f32).and_then(|value| c.scalar_like(x, value))?
    } else if let Some(fill) = c.unless_empty(2) {
        c.reshape(fill, [])?
    } else {
        c.zero(x)?
    };
    for (at, &axis) in axes.iter().enumerate() {
        x = pad_axis(c, x, axis, [pads[at], pads[axes.len() + at]], border, fill)?;
    }
    Ok(x)
}

/// Adds to both `sides` of an axis, or takes from one that is negative. With no `border`, it adds `fill`.
pub(super) fn pad_axis(
    c: &mut Call<'_>,
    x: Value,
    axis: usize,
    sides: [i64; 2],
    border: Option<Border>,
    fill: Value,
) -> Result<Value> {
    let mut shape = c.shape(x);
    let cuts = counts("a negative pad's size", &sides.map(|pad| pad.min(0).saturating_neg()), 0)?;
    let added = counts("a pad", &sides.map(|pad| pad.max(0)), 0)?;
    ensure!(cuts[0] + cuts[1] <= shape[axis], "pads {sides:?} remove more than axis {axis} of {shape:?} has");
    let x = c.slice(x, axis, cuts[0]..shape[axis] - cuts[1])?;
    let dim = c.shape(x)[axis];
    shape[axis] = added[0] + dim + added[1];
    TensorType::new(c.dtype(x), &shape)?;
    if shape[axis] == dim {
        return Ok(x);
    }
    if let Some(border) = border {
        ensure!(dim > 0, "axis {axis} is empty, so there is nothing to pad it with");
        let indices = c.table([shape[axis]], |place| border(place as i64 - added[0] as i64, dim as i64))?;
        return c.apply(Op::Gather { axis }, &[x, indices]);
    }
    let mut margin = |len| {
        shape[axis] = len;
        c.expand(fill, &shape)
    };
    let parts = [margin(added[0])?, x, margin(added[1])?];
    c.apply(Op::Concat { axis }, &parts)
}

fn center_crop_pad(c: &mut Call<'_>) -> Result<Value> {
    let (mut x, lengths) = (c.input(0)?, c.integers(1)?);
    let (rank, zero) = (c.rank(x), c.zero(x)?);
    let axes = axes_in(&c.attribute_or("axes", PerAxis::from_iter(0..rank as i64))?, rank)?;
    ensure!(lengths.len() == axes.len(), "there are {} lengths for {} axes", lengths.len(), axes.len());
    for (axis, len) in axes.into_iter().zip(lengths) {
        let change = count("a dimension", len, 0)? as i64 - c.shape(x)[axis] as i64;
        x = pad_axis(c, x, axis, [change / 2, change - change / 2], None, zero)?;
    }
    Ok(x)
}
