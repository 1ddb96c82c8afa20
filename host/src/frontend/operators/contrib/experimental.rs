//! The experimental operators of ONNX's first releases, which it has dropped and onnxruntime has kept.

use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::call::{Call, counts};
use crate::ir::{Binary, Unary, Value};
use crate::tensor::Tensor;

pub fn affine(c: &mut Call<'_>) -> Result<Value> {
    let (x, alpha, beta) = (c.input(0)?, c.attribute_or("alpha", 1.0f32)?, c.attribute_or("beta", 0.0f32)?);
    let scaled = c.times(x, alpha)?;
    c.with_float(Binary::Add, scaled, beta)
}

pub fn scale(c: &mut Call<'_>) -> Result<Value> {
    let (x, scale) = (c.input(0)?, c.attribute_or("scale", 1.0f32)?);
    c.times(x, scale)
}

pub fn image_scaler(c: &mut Call<'_>) -> Result<Value> {
    let scaled = scale(c)?;
    c.dims::<4>(scaled, "the input")?;
    let Some(bias) = c.attribute::<Vec<f32>>("bias")? else { return Ok(scaled) };
    let bias = c.constant(Tensor::vector(bias)?);
    let bias = c.cast(bias, c.dtype(scaled)).and_then(|bias| c.along(bias, 1, scaled))?;
    c.binary(Binary::Add, scaled, bias)
}

/// `alpha * function(beta * x)`
pub fn stretched(c: &mut Call<'_>, function: Unary) -> Result<Value> {
    let (x, alpha, beta) = (c.input(0)?, c.required::<f32>("alpha")?, c.required::<f32>("beta")?);
    let x = c.times(x, beta)?;
    let y = c.unary(function, x)?;
    c.times(y, alpha)
}

pub fn crop(c: &mut Call<'_>) -> Result<Value> {
    let mut x = c.input(0)?;
    let [_, _, height, width] = c.dims(x, "the input")?;
    let [left, top, right, bottom] = counts("a border", &c.required::<Vec<i64>>("border")?, 0)?[..] else {
        return Err(invalid!("border must have 4 entries"));
    };
    let sizes = counts("a size", &c.attribute_or("scale", Vec::<i64>::new())?, 0)?;
    ensure!(matches!(sizes.len(), 0 | 2), "scale must have 2 entries");
    for (at, (len, before, after)) in [(height, top, bottom), (width, left, right)].into_iter().enumerate() {
        let end = sizes.get(at).map_or(len.saturating_sub(after), |size| before + size);
        ensure!(
            before <= end && end <= len,
            "the crop from {before} to {end} does not fit a length of {len}"
        );
        x = c.slice(x, 2 + at, before..end)?;
    }
    Ok(x)
}
