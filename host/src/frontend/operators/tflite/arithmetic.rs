//! Sums, differences and products of elements, and the conversions between levels and floats.

use anabranch_micro::layers::Addend;

use super::layer::{Layer, lookup, multiplier, rescaling};
use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::ir::{Affine, Binary, FixedPointOp, Granularity, QuantizedOp, Value};
use crate::tensor::DType;

pub fn add(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    binary(c, layer, Binary::Add)
}

pub fn sub(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    binary(c, layer, Binary::Sub)
}

pub fn mul(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    binary(c, layer, Binary::Mul)
}

fn binary(c: &mut Call<'_>, layer: &Layer, binary: Binary) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    if !layer.is_quantized() {
        return c.binary(binary, a, b).and_then(|y| layer.activate(c, y));
    }
    let inputs = [layer.input(c, 0)?, layer.input(c, 1)?];
    let op = match binary {
        Binary::Mul => product(inputs, layer),
        _ => sum(inputs, if binary == Binary::Sub { -1 } else { 1 }, layer),
    };
    c.apply(op?.into(), &[a, b])
}

fn sum([first, second]: [Affine; 2], sign: i32, layer: &Layer) -> Result<FixedPointOp> {
    let common_scale = 2.0 * f64::from(first.scale.max(second.scale));
    let addend = |Affine { scale, zero_point }, sign| {
        multiplier(f64::from(scale) / common_scale).map(|multiplier| Addend { zero_point, multiplier, sign })
    };
    let real = common_scale / (f64::from(1 << Addend::SHIFT) * f64::from(layer.output()?.scale));
    ensure!(real < 1.0, "an input's scale is at least 2^19 times the output's");
    let addends = [addend(first, 1)?, addend(second, sign)?];
    Ok(FixedPointOp::Add { addends, multiplier: multiplier(real)?, output: layer.levels()? })
}

fn product([first, second]: [Affine; 2], layer: &Layer) -> Result<FixedPointOp> {
    let real = f64::from(first.scale) * f64::from(second.scale) / f64::from(layer.output()?.scale);
    let zero_points = [first.zero_point, second.zero_point];
    Ok(FixedPointOp::Mul { zero_points, multiplier: multiplier(real)?, output: layer.levels()? })
}

pub fn quantize(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let (x, output) = (c.input(0)?, layer.output()?);
    if c.dtype(x) == DType::F32 {
        let offset = offset_from_int8(layer.dtype);
        let signed = Affine { zero_point: output.zero_point - offset, ..output };
        let levels = c.apply(FixedPointOp::Quantize(signed).into(), &[x])?;
        return lookup(c, levels, layer.dtype, |level| level + offset);
    }
    let input = layer.input(c, 0)?;
    let multiplier = rescaling(input, output)?;
    lookup(c, x, layer.dtype, |level| {
        multiplier.apply(level - input.zero_point).saturating_add(output.zero_point)
    })
}

pub fn dequantize(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let (x, input) = (c.input(0)?, layer.input(c, 0)?);
    let offset = offset_from_int8(c.dtype(x));
    let levels = lookup(c, x, DType::I8, |level| level - offset)?;
    let (scale, zero_point) = (c.scalar(input.scale), c.scalar((input.zero_point - offset) as i8));
    c.apply(QuantizedOp::Dequantize(Granularity::Tensor).into(), &[levels, scale, zero_point])
}

/// A chip converts floats only to and from int8, so the levels of uint8 are moved by this.
fn offset_from_int8(dtype: DType) -> i32 {
    if dtype == DType::U8 { 128 } else { 0 }
}
