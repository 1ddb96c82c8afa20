//! Operators that change shapes, or rearrange all the elements.

use super::call::{Call, axes_in, axis_in, axis_set, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Op, Value, broadcast_shapes};
use crate::tensor::{PerAxis, Shape};

pub(super) const OPERATORS: &[Definition] = &[
    define("Concat", concat),
    define("DepthToSpace", depth_to_space),
    define("Expand", expand).settings(&[1]),
    define("Flatten", flatten),
    define("Identity", |c| c.input(0)),
    define("Reshape", reshape).settings(&[1]),
    define("SpaceToDepth", space_to_depth),
    define("Squeeze", squeeze).settings(&[1]),
    define("Tile", tile).settings(&[1, 2]),
    define("Transpose", transpose),
    define("Unsqueeze", unsqueeze).settings(&[1]),
];

fn reshape(c: &mut Call<'_>) -> Result<Value> {
    let (x, wanted, allow_zero) = (c.input(0)?, c.required_list("shape", 1, 5)?, c.flag("allowzero", false)?);
    let old = c.shape(x);
    let mismatch = || invalid!("cannot reshape {old:?} to {wanted:?}");
    let mut shape = Shape::from_elem(1, wanted.len());
    for (axis, (len, &dim)) in shape.iter_mut().zip(&wanted).enumerate() {
        *len = match dim {
            -1 => 1,
            0 if !allow_zero => old.get(axis).copied().ok_or_else(mismatch)?,
            _ => count("a dimension", dim, 0)?,
        };
    }
    if let Some(free) = wanted.iter().position(|&dim| dim == -1) {
        let elements = old.iter().product::<usize>();
        let others = shape.iter().fold(1usize, |all, &dim| all.saturating_mul(dim));
        if others == 0 || elements % others != 0 || wanted[free + 1..].contains(&-1) {
            return Err(mismatch());
        }
        shape[free] = elements / others;
    }
    c.reshape(x, shape)
}

/// The shape as a matrix whose rows start at `axis`.
pub fn as_matrix(shape: &[usize], axis: usize) -> [usize; 2] {
    [shape[..axis].iter().product(), shape[axis..].iter().product()]
}

fn flatten(c: &mut Call<'_>) -> Result<Value> {
    let (x, axis) = (c.input(0)?, c.attribute_or("axis", 1)?);
    let shape = c.shape(x);
    let axis = if axis == shape.len() as i64 { shape.len() } else { axis_in(axis, shape.len())? };
    c.reshape(x, as_matrix(&shape, axis))
}

fn squeeze(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let shape = c.shape(x);
    let axes = match c.list("axes", 1, 13)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axis_set(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| shape[axis] == 1), "axes {axes:?} of {shape:?} are not all of length 1");
    drop_axes(c, x, &axes)
}

pub fn drop_axes(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    let kept = c.shape(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    c.reshape(x, kept.map(|(_, dim)| dim).collect::<Shape>())
}

fn unsqueeze(c: &mut Call<'_>) -> Result<Value> {
    let (x, axes) = (c.input(0)?, c.required_list("axes", 1, 13)?);
    let mut shape = c.shape(x);
    let mut axes = axes_in(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    c.reshape(x, shape)
}

fn transpose(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let rank = c.rank(x);
    let order = match c.attribute::<PerAxis<i64>>("perm")? {
        Some(perm) => axes_in(&perm, rank)?,
        None => (0..rank).rev().collect(),
    };
    c.transpose(x, order)
}

fn expand(c: &mut Call<'_>) -> Result<Value> {
    let (x, wanted) = (c.input(0)?, counts("a dimension", &c.integers(1)?, 0)?);
    c.expand(x, broadcast_shapes(&c.shape(x), &wanted)?)
}

fn tile(c: &mut Call<'_>) -> Result<Value> {
    let mut x = c.input(0)?;
    let repeats = if c.opset() < 6 { repeats_along_one_axis(c, x)? } else { c.integers(1)? };
    let repeats = counts("a repeat count", &repeats, 0)?;
    let mut shape = c.shape(x);
    ensure!(repeats.len() == shape.len(), "there are {} repeat counts for {shape:?}", repeats.len());
    for (axis, &times) in repeats.iter().enumerate().rev().filter(|(_, times)| **times != 1) {
        let [outer, inner] = as_matrix(&shape, axis);
        shape[axis] *= times;
        x = c.reshape(x, [outer, 1, inner])?;
        x = c.expand(x, [outer, times, inner])?;
        x = c.reshape(x, &shape)?;
    }
    Ok(x)
}

/// Tile's first form has a count and an axis, which may be floats.
fn repeats_along_one_axis(c: &mut Call<'_>, x: Value) -> Result<PerAxis<i64>> {
    let mut repeats = PerAxis::from_elem(1, c.rank(x));
    repeats[axis_in(c.whole_number(2)?, c.rank(x))?] = c.whole_number(1)?;
    Ok(repeats)
}

fn concat(c: &mut Call<'_>) -> Result<Value> {
    let mut inputs = c.variadic()?;
    let axis = if c.opset() < 4 { c.attribute_or("axis", 1)? } else { c.required("axis")? };
    let filled = inputs.iter().copied().find(|&input| c.ty(input).elements() > 0);
    let axis = axis_in(axis, c.rank(filled.unwrap_or(inputs[0])))?;
    if filled.is_some() {
        // An input that adds nothing need not fit the others, as in PyTorch and onnxruntime.
        inputs.retain(|input| c.shape(*input)[..] != [0] && c.shape(*input).get(axis) != Some(&0));
    }
    ensure!(c.rank(inputs[0]) > axis, "the inputs differ in their numbers of dimensions");
    c.apply(Op::Concat { axis }, &inputs)
}

/// An image's shape, the length of a block, and whether a block's own place counts for more in a channel's number than
/// its depth does.
fn blocked_image(c: &mut Call<'_>, x: Value) -> Result<([usize; 4], usize, bool)> {
    let shape =
        c.shape(x)[..].try_into().map_err(|_| invalid!("the input {:?} is not 4-dimensional", c.shape(x)))?;
    let block = count("blocksize", c.required("blocksize")?, 1)?;
    Ok((shape, block, c.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

fn depth_to_space(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let ([n, channels, h, w], block, is_depth_last) = blocked_image(c, x)?;
    let depth = channels / (block * block);
    let (split, order) = if is_depth_last {
        ([n, block, block, depth, h, w], [0, 3, 4, 1, 5, 2])
    } else {
        ([n, depth, block, block, h, w], [0, 1, 4, 2, 5, 3])
    };
    let x = c.reshape(x, split)?;
    let x = c.transpose(x, order)?;
    c.reshape(x, [n, depth, h * block, w * block])
}

fn space_to_depth(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let ([n, depth, h, w], block, is_depth_last) = blocked_image(c, x)?;
    ensure!(
        h % block == 0 && w % block == 0,
        "an image of {h} by {w} does not divide into blocks of {block}"
    );
    let x = c.reshape(x, [n, depth, h / block, block, w / block, block])?;
    let x = c.transpose(x, if is_depth_last { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] })?;
    c.reshape(x, [n, depth.saturating_mul(block * block), h / block, w / block])
}
