//! Softmax, and the functions of one element, which for int8 are tables of what TFLite Micro computes.

use anabranch_micro::fixed_point::{self, Multiplier, rounding_shift, softmax_scaling};

use super::layer::{Bounds, Layer, RELU6, clamp, levels_within, lookup, multiplier, rescaling};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::operators::Call;
use crate::ir::{Affine, Binary, FixedPointOp, Op, RowOp, Unary, Value};
use crate::tensor::DType;

/// What probabilities are quantised to.
const PROBABILITIES: Affine = Affine { scale: 1.0 / 256.0, zero_point: -128 };

pub fn softmax(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let (x, beta) = (c.input(0)?, c.required::<f32>("beta")?);
    ensure!(c.rank(x) > 0, "the input is a scalar");
    if !layer.is_quantized() {
        let x = if beta == 1.0 { x } else { c.with_float(Binary::Mul, x, beta)? };
        return c.apply(Op::Row(RowOp::Softmax), &[x]);
    }
    let output @ Affine { scale, zero_point } = layer.output()?;
    if output != PROBABILITIES {
        return Err(unsupported!(
            "the output has the scale {scale} and zero point {zero_point}, not 1/256 and -128"
        ));
    }
    let scaling = softmax_scaling(f64::from(beta) * f64::from(layer.input(c, 0)?.scale));
    let (multiplier, radius) =
        scaling.ok_or_else(|| invalid!("beta is {beta}, where at least 0 is needed"))?;
    c.apply(FixedPointOp::Softmax { multiplier, radius }.into(), &[x])
}

pub fn relu(c: &mut Call<'_>, layer: &Layer, bounds: Bounds) -> Result<Value> {
    elementwise(c, layer, Unary::clip(bounds[0], bounds[1]), |input, output| {
        let (multiplier, levels) = (rescaling(input, output)?, levels_within(output, bounds));
        Ok(move |centred| levels.apply(multiplier.apply(centred)).into())
    })
}

/// TFLite Micro clamps the input's levels, and takes no notice of the output's scale.
pub fn relu6(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    if !layer.is_quantized() {
        return relu(c, layer, RELU6);
    }
    let (x, levels) = (c.input(0)?, levels_within(layer.input(c, 0)?, RELU6));
    clamp(c, x, levels)
}

pub fn leaky_relu(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let alpha: f32 = c.required("alpha")?;
    elementwise(c, layer, Unary::LeakyRelu { alpha }, |input, output| {
        let above = rescaling(input, output)?;
        let below = multiplier(f64::from(input.scale) * f64::from(alpha.abs()) / f64::from(output.scale))?;
        let sign = if alpha < 0.0 { -1 } else { 1 };
        Ok(move |centred| {
            let scaled =
                if centred < 0 { below.apply(centred).saturating_mul(sign) } else { above.apply(centred) };
            scaled.saturating_add(output.zero_point)
        })
    })
}

pub fn logistic(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    elementwise(c, layer, Unary::Sigmoid, |input, output| {
        if output.zero_point != PROBABILITIES.zero_point {
            return Err(unsupported!("the output has the zero point {}, not -128", output.zero_point));
        }
        saturating(input, |x| rounding_shift(fixed_point::logistic(x), 31 - 8) + PROBABILITIES.zero_point)
    })
}

/// The levels are of 1/128, whatever the output's scale.
pub fn tanh(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    elementwise(c, layer, Unary::Tanh, |input, _| {
        saturating(input, |x| rounding_shift(fixed_point::tanh(x), 31 - 7))
    })
}

/// Gives `function` its argument with 27 fractional bits, and the extreme levels where that would not fit.
fn saturating(input: Affine, function: fn(i32) -> i32) -> Result<impl Fn(i32) -> i32> {
    let unit = f64::from(1 << 27);
    let real = f64::from(input.scale) * unit;
    let radius = libm::ldexp(15.0 * unit, -libm::frexp(real).1) as i32;
    // Where the multiplier is cut, the radius is 0.
    let multiplier = multiplier(real.min(f64::from((1 << 30) - 1)))?;
    Ok(move |centred: i32| match centred {
        _ if centred <= -radius => i32::MIN,
        _ if centred >= radius => i32::MAX,
        _ => function(multiplier.apply(centred)),
    })
}

/// `x * clip(x / 6 + 1 / 2, 0, 1)` in 16 bits, where the input has seven fractional bits.
pub fn hard_swish(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    elementwise(c, layer, Unary::HardSwish, |input, output| {
        let fine_scale = f64::from(input.scale / 128.0);
        let to_output = multiplier(fine_scale / f64::from(output.scale))?;
        let to_gate = multiplier(fine_scale / (3.0 / 32768.0))?;
        ensure!(to_output.shift <= 0, "the input's scale is at least 128 times the output's");
        Ok(move |centred: i32| {
            let fine = centred << 7;
            let gate = match to_gate.shift {
                shift @ 1.. => saturating_shift(short_product(saturating_shift(fine, shift - 1), to_gate), 1),
                shift => short_shift(short_product(fine, to_gate), -shift),
            };
            let gated = ((gate + (1 << 15)) >> 1) * short_product(fine, to_output) / (1 << 15);
            short_shift(gated, -to_output.shift) + output.zero_point
        })
    })
}

/// `x` times the multiplier's fraction, which is rounded to 16 bits.
fn short_product(x: i32, multiplier: Multiplier) -> i32 {
    let fraction = multiplier.fraction.saturating_add(1 << 15) >> 16;
    (x * fraction + (1 << 14)) >> 15
}

/// A rounding shift of 16 bits. Where it shifts them all out, TFLite Micro's leaves -1 or 1.
fn short_shift(x: i32, bits: i32) -> i32 {
    if bits < 16 { rounding_shift(x, bits as u32) } else { x >> 31 | 1 }
}

fn saturating_shift(x: i32, bits: i32) -> i32 {
    (i64::from(x) << bits).clamp(i16::MIN.into(), i16::MAX.into()) as i32
}

/// For int8, `of_levels` is given the input's and the output's parameters. Its function takes a level less the zero point.
fn elementwise<F: Fn(i32) -> i32>(
    c: &mut Call<'_>,
    layer: &Layer,
    of_floats: Unary,
    of_levels: impl FnOnce(Affine, Affine) -> Result<F>,
) -> Result<Value> {
    let x = c.input(0)?;
    if !layer.is_quantized() {
        return c.unary(of_floats, x);
    }
    let input = layer.input(c, 0)?;
    let function = of_levels(input, layer.output()?)?;
    lookup(c, x, DType::I8, |level| function(level - input.zero_point))
}
