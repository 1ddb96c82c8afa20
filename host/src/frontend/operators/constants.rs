//! Operators that make tensors from attributes and shapes.

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Binary, Value};
use crate::tensor::Tensor;

pub(super) const OPERATORS: &[Definition] = &[
    define("Constant", constant),
    define("ConstantOfShape", constant_of_shape).settings(&[0]),
    define("EyeLike", eye_like),
    define("Range", range).settings(&[0, 1, 2]),
    define("Shape", shape),
    define("Size", size),
];

fn constant(c: &mut Call<'_>) -> Result<Value> {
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

fn constant_of_shape(c: &mut Call<'_>) -> Result<Value> {
    let shape = counts("a dimension", &c.integers(0)?, 0)?;
    let fill = c.attribute_or("value", Tensor::scalar(0f32))?.reshaped(&[])?;
    let fill = c.constant(fill);
    c.expand(fill, shape)
}

fn eye_like(c: &mut Call<'_>) -> Result<Value> {
    let (like, diagonal) = (c.input(0)?, c.attribute_or("k", 0i64)?);
    let (dtype, shape) = (c.dtype_or("dtype", c.dtype(like))?, c.shape(like));
    ensure!(shape.len() == 2, "the input {shape:?} is not a matrix");
    let is_one = c.table(&shape, |at| (at % shape[1]) as i64 - (at / shape[1]) as i64 == diagonal)?;
    c.cast(is_one, dtype)
}

fn shape(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (shape, rank) = (c.shape(x), c.rank(x) as i64);
    let clamp = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    let start = clamp(c.attribute_or("start", 0)?);
    let end = clamp(c.attribute_or("end", rank)?);
    c.table([end.saturating_sub(start)], |at| shape[start + at] as i64)
}

fn size(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    Ok(c.scalar(c.ty(x).elements() as i64))
}

fn range(c: &mut Call<'_>) -> Result<Value> {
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
    if start.dtype().is_float() {
        // In float64, as NumPy and onnxruntime count.
        let [start, limit, delta] = [start, limit, delta].map(|bound| bound.to_f64()[0]);
        return Ok(((limit - start) / delta).ceil() as i64);
    }
    let wide = |bound: &Tensor| bound.integers().map(|only| i128::from(only[0]));
    let (distance, delta) = (wide(limit)? - wide(start)?, wide(delta)?);
    Ok(((distance + delta - delta.signum()) / delta).clamp(-1, i64::MAX.into()) as i64)
}
