//! Operators that make constants or change shapes.

use super::call::{Call, axes_in, axis_in, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Binary, Op, Value, broadcast_shapes};
use crate::tensor::{DType, PerAxis, Shape, Tensor};

pub(super) const OPERATORS: &[Definition] = &[
    define("Concat", concat),
    define("Constant", constant),
    define("ConstantOfShape", constant_of_shape).settings(&[0]),
    define("DepthToSpace", depth_to_space),
    define("Expand", expand).settings(&[1]),
    define("Flatten", flatten),
    define("Identity", |c| c.input(0)),
    define("Range", range).settings(&[0, 1, 2]),
    define("Reshape", reshape).settings(&[1]),
    define("Shape", shape),
    define("Size", size),
    define("Squeeze", squeeze).settings(&[1]),
    define("Tile", tile).settings(&[1]),
    define("Transpose", transpose),
    define("Unsqueeze", unsqueeze).settings(&[1]),
];

pub fn constant(c: &mut Call<'_>) -> Result<Value> {
    let forms = [
        c.attribute::<Tensor>("value")?,
        c.attribute::<f32>("value_float")?.map(Tensor::scalar),
        c.attribute::<i64>("value_int")?.map(Tensor::scalar),
        c.attribute::<Vec<f32>>("value_floats")?.map(Tensor::vector).transpose()?,
        c.attribute::<Vec<i64>>("value_ints")?.map(Tensor::vector).transpose()?,
    ];
    let mut given = forms.into_iter().flatten();
    let only = given.next().filter(|_| given.next().is_none());
    Ok(c.constant(only.ok_or_else(|| invalid!("a constant needs exactly one numeric value attribute"))?))
}

pub fn constant_of_shape(c: &mut Call<'_>) -> Result<Value> {
    let shape = counts("a dimension", &c.integers(0)?, 0)?;
    let fill = c.attribute_or("value", Tensor::scalar(0f32))?.reshaped(&[])?;
    let fill = c.constant(fill);
    c.expand(fill, shape)
}

pub fn shape(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (shape, rank) = (c.shape(x), c.rank(x) as i64);
    let clamp = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    let start = clamp(c.attribute_or("start", 0)?);
    let end = clamp(c.attribute_or("end", rank)?);
    c.table([end.saturating_sub(start)], |at| shape[start + at] as i64)
}

pub fn size(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    Ok(c.scalar(c.ty(x).elements() as i64))
}

pub fn range(c: &mut Call<'_>) -> Result<Value> {
    // This affects only 16-bit floats.
    c.attribute::<i64>("stash_type")?;
    let (start, limit, delta) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let (start, delta) = (c.reshape(start, [])?, c.reshape(delta, [])?);
    c.reshape(limit, [])?;
    let bounds = [c.setting(0)?.clone(), c.setting(1)?.clone(), c.setting(2)?.clone()];
    let len = count("the length", range_len(&bounds)?.max(0), 0)?;
    let indices = c.iota(len)?;
    let indices = c.cast(indices, c.dtype(start))?;
    let offsets = c.binary(Binary::Mul, indices, delta)?;
    c.binary(Binary::Add, offsets, start)
}

/// How many steps of `delta` from `start` come before `limit`; negative if they lead away from it.
fn range_len([start, limit, delta]: &[Tensor; 3]) -> Result<i64> {
    ensure!(start.dtype() == limit.dtype(), "the inputs mix {} and {}", start.dtype(), limit.dtype());
    ensure!(delta.to_f64()[0] != 0.0, "delta is zero");
    if start.dtype() == DType::F32 {
        let [start, limit, delta] = [start, limit, delta].map(|bound| bound.to_f64()[0] as f32);
        return Ok(((limit - start) / delta).ceil() as i64);
    }
    let wide = |bound: &Tensor| bound.integers().map(|only| i128::from(only[0]));
    let (distance, delta) = (wide(limit)? - wide(start)?, wide(delta)?);
    Ok(((distance + delta - delta.signum()) / delta).clamp(-1, i64::MAX.into()) as i64)
}

pub fn reshape(c: &mut Call<'_>) -> Result<Value> {
    let (x, wanted, allow_zero) = (c.input(0)?, c.integers(1)?, c.flag("allowzero", false)?);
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

pub fn flatten(c: &mut Call<'_>) -> Result<Value> {
    let (x, axis) = (c.input(0)?, c.attribute_or("axis", 1)?);
    let shape = c.shape(x);
    let axis = if axis == shape.len() as i64 { shape.len() } else { axis_in(axis, shape.len())? };
    c.reshape(x, as_matrix(&shape, axis))
}

pub fn squeeze(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let shape = c.shape(x);
    let axes = match c.list("axes", 1, 13)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes_in(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| shape[axis] == 1), "axes {axes:?} of {shape:?} are not all of length 1");
    drop_axes(c, x, &axes)
}

pub fn drop_axes(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    let kept = c.shape(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    c.reshape(x, kept.map(|(_, dim)| dim).collect::<Shape>())
}

pub fn unsqueeze(c: &mut Call<'_>) -> Result<Value> {
    let (x, axes) = (c.input(0)?, c.required_list("axes", 1, 13)?);
    let mut shape = c.shape(x);
    let mut axes = axes_in(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    c.reshape(x, shape)
}

pub fn transpose(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let rank = c.rank(x);
    let order = match c.attribute::<PerAxis<i64>>("perm")? {
        Some(perm) => axes_in(&perm, rank)?,
        None => (0..rank).rev().collect(),
    };
    c.transpose(x, order)
}

pub fn expand(c: &mut Call<'_>) -> Result<Value> {
    let (x, wanted) = (c.input(0)?, counts("a dimension", &c.integers(1)?, 0)?);
    c.expand(x, broadcast_shapes(&c.shape(x), &wanted)?)
}

pub fn tile(c: &mut Call<'_>) -> Result<Value> {
    let mut x = c.input(0)?;
    let repeats = counts("a repeat count", &c.integers(1)?, 0)?;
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

pub fn concat(c: &mut Call<'_>) -> Result<Value> {
    let inputs = c.variadic()?;
    let axis = axis_in(c.required("axis")?, c.shape(inputs[0]).len())?;
    c.apply(Op::Concat { axis }, &inputs)
}

pub fn depth_to_space(c: &mut Call<'_>) -> Result<Value> {
    let (x, block) = (c.input(0)?, count("blocksize", c.required("blocksize")?, 1)?);
    let [n, channels, h, w] = c.shape(x)[..] else {
        return Err(invalid!("the input {:?} is not 4-dimensional", c.shape(x)));
    };
    let depth = channels / (block * block);
    let depth_last = ([n, block, block, depth, h, w], [0, 3, 4, 1, 5, 2]);
    let depth_first = ([n, depth, block, block, h, w], [0, 1, 4, 2, 5, 3]);
    let (split, order) = c.choice("mode", &[("DCR", depth_last), ("CRD", depth_first)])?;
    let x = c.reshape(x, split)?;
    let x = c.transpose(x, order)?;
    c.reshape(x, [n, depth, h * block, w * block])
}
