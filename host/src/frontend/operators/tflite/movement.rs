//! The operators that only move elements.

use super::layer::Layer;
use crate::error::{Result, ensure, unsupported};
use crate::frontend::operators::call::{Call, axes_in, axis_in, count};
use crate::frontend::operators::internal::stack;
use crate::frontend::operators::slicing::{pad_axis, span};
use crate::ir::{Op, Value};
use crate::tensor::RANK_LIMIT;

/// As in TFLite Micro, the output's declaration gives the shape, and no second input or option is read.
pub fn reshape(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let x = c.input(0)?;
    c.optional(1);
    c.reshape(x, layer.shape_for(c.ty(x).elements())?)
}

pub fn transpose(c: &mut Call<'_>, _: &Layer) -> Result<Value> {
    let x = c.input(0)?;
    let order = axes_in(&c.integers(1)?, c.rank(x))?;
    c.transpose(x, order)
}

pub fn concatenation(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let inputs = c.variadic()?;
    (0..inputs.len()).try_for_each(|input| layer.check_same_levels(input, 0.0))?;
    let axis = c.axis(inputs[0], 0)?;
    c.apply(Op::Concat { axis }, &inputs).and_then(|y| layer.activate(c, y))
}

pub fn pack(c: &mut Call<'_>, _: &Layer) -> Result<Value> {
    let inputs = c.variadic()?;
    let axis = axis_in(c.required("axis")?, c.rank(inputs[0]) + 1)?;
    stack(c, &inputs, axis)
}

/// Only by whole factors, where TFLite's ways to place the pixels agree.
pub fn resize_nearest(c: &mut Call<'_>, _: &Layer) -> Result<Value> {
    let (mut x, size) = (c.input(0)?, c.integers(1)?);
    let (shape, aligns_corners) = (c.shape(x), c.flag("align_corners", false)?);
    ensure!(shape.len() == 4 && size.len() == 2, "{shape:?} cannot be resized to {size:?}");
    for (axis, &len) in (1..).zip(&size) {
        let len = count("a size", len, 1)?;
        if aligns_corners || !len.is_multiple_of(shape[axis]) {
            return Err(unsupported!(
                "only enlarging by whole factors, with no `align_corners`, is supported"
            ));
        }
        let indices = c.table([len], |place| (place / (len / shape[axis])) as i64)?;
        x = c.apply(Op::Gather { axis }, &[x, indices])?;
    }
    Ok(x)
}

/// With a third input, or else with what stands for zero.
pub fn pad(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let (mut x, pads) = (c.input(0)?, c.integers(1)?);
    ensure!(pads.len() == 2 * c.rank(x), "there are {} pads for {} axes", pads.len(), c.rank(x));
    let fill = match c.optional(2) {
        Some(fill) => layer.check_same_levels(2, 0.0).and_then(|()| c.reshape(fill, []))?,
        None => c.scalar_like(x, layer.zero_point() as f64)?,
    };
    for (axis, &sides) in pads.as_chunks().0.iter().enumerate() {
        let [before, after] = sides;
        count("a pad", before.min(after), 0)?;
        x = pad_axis(c, x, axis, sides, None, fill)?;
    }
    Ok(x)
}

/// Each entry of the three lists is what stands between two commas in a subscript of NumPy's, as the masks tell.
/// The axes that they add and drop have a length of 1, so the output's declaration sees to those.
pub fn strided_slice(c: &mut Call<'_>, _: &Layer) -> Result<Value> {
    let (mut x, begins, ends, steps) = (c.input(0)?, c.integers(1)?, c.integers(2)?, c.integers(3)?);
    let (shape, entries) = (c.shape(x), begins.len());
    ensure!(ends.len() == entries && steps.len() == entries, "begin, end and strides differ in length");
    ensure!(entries <= 2 * RANK_LIMIT, "{entries} entries are too many for {shape:?}");
    let mut mask = |name| c.required::<i64>(name).map(|mask| mask & ((1 << entries) - 1));
    let (from_edge, to_edge, shrinks) = (mask("begin_mask")?, mask("end_mask")?, mask("shrink_axis_mask")?);
    let ellipsis = mask("ellipsis_mask")?;
    let takes_no_axis = ellipsis | mask("new_axis_mask")?;
    let ends_are_lengths = c.flag("offset", false)?;
    let named_axes = entries - takes_no_axis.count_ones() as usize;
    ensure!(ellipsis.count_ones() <= 1, "there is more than one ellipsis");
    ensure!(named_axes <= shape.len(), "{named_axes} entries are too many for {shape:?}");

    let mut axis = 0;
    for entry in 0..entries {
        let is_set = |mask: i64| mask >> entry & 1 != 0;
        if is_set(takes_no_axis) {
            axis += if is_set(ellipsis) { shape.len() - named_axes } else { 0 };
            continue;
        }
        let (len, step) = (shape[axis] as i64, steps[entry]);
        ensure!(step != 0, "a stride is zero");
        let edges = if step > 0 { [0, len] } else { [len - 1, -len - 1] };
        let begin = if is_set(from_edge) { edges[0] } else { begins[entry] };
        let part = if is_set(shrinks) {
            ensure!((-len..len).contains(&begin), "index {begin} is out of range for a length of {len}");
            span(len, begin, begin.rem_euclid(len) + 1, 1)
        } else {
            let end = if ends_are_lengths { ends[entry].saturating_add(begin) } else { ends[entry] };
            let end = if is_set(to_edge) { edges[1] } else { end };
            // ONNX's rule would move a start that lies before the axis onto its first element.
            if step < 0 && begin < -len { (0..0).into() } else { span(len, begin, end, step) }
        };
        x = c.slice(x, axis, part)?;
        axis += 1;
    }
    Ok(x)
}
