//! Operators that pick out, or add to, parts of a tensor.

use super::call::{Call, axes_in, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Emitter, Op, Value};
use crate::tensor::{DType, PerAxis, Span, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("Gather", gather),
    define("GatherElements", gather_elements),
    define("GatherND", gather_nd),
    define("Pad", pad).settings(&[1, 3]),
    define("ScatterElements", scatter_elements),
    define("ScatterND", scatter_nd),
    define("Slice", slice).settings(&[1, 2, 3, 4]),
    define("Split", split).settings(&[1]),
    define("Trilu", trilu),
];

pub fn gather(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let axis = c.axis(x, 0)?;
    gather_along(c, x, indices, axis)
}

pub(super) fn gather_along(c: &mut Call<'_>, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let gather = Op::Gather { axis };
    // Picking one known index from a variable is a slice, which costs nothing.
    if !c.program.is_constant(x) && c.ty(indices).elements() == 1 && c.program.is_constant(indices) {
        let result = gather.output_type(&[c.ty(x), c.ty(indices)])?;
        let dim = c.shape(x)[axis] as i64;
        let index = c.program.require(indices)?.integers()?[0];
        if (-dim..dim).contains(&index) {
            let index = index.rem_euclid(dim) as usize;
            let slice = c.slice(x, axis, index..index + 1)?;
            return c.reshape(slice, result.shape());
        }
    }
    c.apply(gather, &[x, indices])
}

pub fn gather_elements(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let axis = c.axis(x, 0)?;
    c.apply(Op::GatherElements { axis }, &[x, indices])
}

pub fn gather_nd(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let batch_dims = count("batch_dims", c.attribute_or("batch_dims", 0)?, 0)?;
    c.apply(Op::GatherNd { batch_dims }, &[x, indices])
}

pub fn scatter_nd(c: &mut Call<'_>) -> Result<Value> {
    let tuples = c.input(1)?;
    scatter(c, tuples)
}

pub fn scatter_elements(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let axis = c.axis(x, 0)?;
    Op::GatherElements { axis }.output_type(&[c.ty(x), c.ty(indices)])?;
    let tuples = element_tuples(c, indices, axis)?;
    scatter(c, tuples)
}

/// Each index along `axis` becomes a whole tuple, whose other entries are the index's own place.
pub fn element_tuples<N>(c: &mut Emitter<'_, N>, indices: Value, axis: usize) -> Result<Value> {
    let shape = c.shape(indices);
    let mut entries = Vec::new();
    for (at, &dim) in shape.iter().enumerate() {
        let entry = if at == axis {
            c.cast(indices, DType::I64)?
        } else {
            c.iota(dim).and_then(|places| c.along(places, at, indices))?
        };
        let entry = c.expand(entry, &shape)?;
        entries.push(c.reshape(entry, [&shape[..], &[1]].concat())?);
    }
    c.apply(Op::Concat { axis: shape.len() }, &entries)
}

fn scatter(c: &mut Call<'_>, tuples: Value) -> Result<Value> {
    let [add, mul, max, min] = [Binary::Add, Binary::Mul, Binary::Max, Binary::Min].map(Some);
    let mut merge =
        c.choice("reduction", &[("none", None), ("add", add), ("mul", mul), ("max", max), ("min", min)])?;
    let inputs = [c.input(0)?, tuples, c.input(2)?];
    if c.dtype(inputs[0]) == DType::Bool && merge == add {
        // A sum of bools is their "or", and must stay 0 or 1.
        merge = max;
    }
    c.apply(Op::ScatterNd(merge), &inputs)
}

pub fn slice(c: &mut Call<'_>) -> Result<Value> {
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

fn span(dim: i64, start: i64, end: i64, step: i64) -> Span {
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

pub fn split(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (axis, parts) = (c.axis(x, 0)?, c.node.output_count.max(1));
    let dim = c.shape(x)[axis];
    let stated = c.attribute_or("num_outputs", parts as i64)?;
    ensure!(stated == parts as i64, "num_outputs is {stated}, but there are {parts} outputs");
    let even = |part: usize| dim.div_ceil(parts).min(dim.saturating_sub(part * dim.div_ceil(parts)));
    let sizes = match c.list("split", 1, 13)? {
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

/// Maps a place outside an axis of some length to one inside it.
type Border = fn(i64, i64) -> i64;

const BORDERS: [(&str, Option<Border>); 4] = [
    ("constant", None),
    ("edge", Some(|place, dim| place.clamp(0, dim - 1))),
    ("wrap", Some(i64::rem_euclid)),
    ("reflect", Some(|place, dim| dim - 1 - (place.rem_euclid((2 * dim - 2).max(1)) - (dim - 1)).abs())),
];

pub fn pad(c: &mut Call<'_>) -> Result<Value> {
    let mut x = c.input(0)?;
    let pads = c.required_list("pads", 1, 11)?;
    let border = c.choice("mode", &BORDERS)?;
    let rank = c.rank(x);
    let axes = axes_in(&c.list("axes", 3, 11)?.unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
    ensure!(pads.len() == 2 * axes.len(), "there are {} pads for {} axes", pads.len(), axes.len());
    let fill = if c.opset() < 11 {
        c.attribute::<f32>("value")?.map(|value| c.scalar(value))
    } else {
        c.optional(2)
    };
    let fill = match fill {
        Some(fill) => c.reshape(fill, [])?,
        None => c.zero(x)?,
    };
    for (at, &axis) in axes.iter().enumerate() {
        let sides = [pads[at], pads[axes.len() + at]];
        let mut shape = c.shape(x);
        let cuts = counts("a negative pad's size", &sides.map(|pad| pad.min(0).saturating_neg()), 0)?;
        let added = counts("a pad", &sides.map(|pad| pad.max(0)), 0)?;
        ensure!(
            cuts[0] + cuts[1] <= shape[axis],
            "pads {sides:?} remove more than axis {axis} of {shape:?} has"
        );
        x = c.slice(x, axis, cuts[0]..shape[axis] - cuts[1])?;
        let dim = c.shape(x)[axis];
        shape[axis] = added[0] + dim + added[1];
        TensorType::new(c.dtype(x), &shape)?;
        x = match border {
            _ if shape[axis] == dim => x,
            Some(border) => {
                ensure!(dim > 0, "axis {axis} is empty, so there is nothing to pad it with");
                let indices =
                    c.table([shape[axis]], |place| border(place as i64 - added[0] as i64, dim as i64))?;
                c.apply(Op::Gather { axis }, &[x, indices])?
            }
            None => {
                let mut margin = |len| {
                    shape[axis] = len;
                    c.expand(fill, &shape)
                };
                let parts = [margin(added[0])?, x, margin(added[1])?];
                c.apply(Op::Concat { axis }, &parts)?
            }
        };
    }
    Ok(x)
}

pub fn trilu(c: &mut Call<'_>) -> Result<Value> {
    let (x, upper) = (c.input(0)?, c.flag("upper", true)?);
    let shape = c.shape(x);
    ensure!(shape.len() >= 2, "the input {shape:?} is not a matrix");
    let diagonal = c.optional(1).unwrap_or_else(|| c.scalar(0i64));
    let diagonal = c.reshape(diagonal, [])?;
    let [rows, columns] = [2, 1].map(|from_end| c.iota(shape[shape.len() - from_end]));
    let rows = c.along(rows?, shape.len() - 2, x)?;
    let diagonals = c.binary(Binary::Sub, columns?, rows)?;
    let (low, high) = if upper { (diagonal, diagonals) } else { (diagonals, diagonal) };
    let (kept, zero) = (c.binary(Binary::LessOrEqual, low, high)?, c.zero(x)?);
    c.select(kept, x, zero)
}
