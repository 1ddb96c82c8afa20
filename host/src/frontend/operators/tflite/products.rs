//! Convolutions and dense layers.

use std::sync::Arc;

use super::layer::{Layer, multiplier};
use super::windows::{channels_first, channels_last, window};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::operators::Call;
use crate::ir::{
    Binary, Epilogue, FixedPointOp, IntegerProduct, Op, ProductKind, QuantizedOp, Rescale, Value,
};

/// The weights are `[filters, height, width, channels of a group]`.
pub fn conv(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let weights = c.input(1).and_then(|weights| channels_first(c, weights))?;
    convolve(c, layer, weights, 0)
}

/// The weights are `[1, height, width, filters]`.
pub fn depthwise_conv(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let weights = c.input(1)?;
    let shape = c.shape(weights);
    ensure!(
        matches!(shape[..], [1, (1..), (1..), (1..)]),
        "the weights are {shape:?}, not [1, height, width, filters]"
    );
    let weights = c.transpose(weights, [3, 0, 1, 2])?;
    convolve(c, layer, weights, 3)
}

/// `weights` have their filters and channels first. In the file, the filters lie along `filter_axis`.
fn convolve(c: &mut Call<'_>, layer: &Layer, weights: Value, filter_axis: usize) -> Result<Value> {
    let image = c.input(0).and_then(|x| channels_first(c, x))?;
    let (channels, shape) = (c.shape(image)[1], c.shape(weights));
    ensure!(channels % shape[1] == 0, "filters of {} channels do not fit an input of {channels}", shape[1]);
    let (window, groups) = (window(c, image, [shape[2], shape[3]])?, channels / shape[1]);
    let y = if layer.is_quantized() {
        integer_product(c, layer, ProductKind::Conv { window, groups }, [image, weights], filter_axis)?
    } else {
        let bias = bias(c, shape[0])?;
        let epilogue = Epilogue { bias: bias.is_some(), ..Epilogue::default() };
        let inputs = Vec::from_iter([image, weights].into_iter().chain(bias));
        c.apply(Op::Conv { window, groups, epilogue }, &inputs).and_then(|y| layer.activate(c, y))?
    };
    channels_last(c, y)
}

/// The weights are `[units, depth]`, and the input is any number of rows of that depth.
pub fn fully_connected(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    if c.flag("weights_format", false)? {
        return Err(unsupported!("shuffled weights are not supported"));
    }
    let (x, weights) = (c.input(0)?, c.input(1)?);
    let [units @ (1..), depth @ (1..)] = c.shape(weights)[..] else {
        return Err(invalid!("the weights are {:?}, where a matrix is needed", c.shape(weights)));
    };
    let rows = c.ty(x).elements() / depth;
    let x = c.reshape(x, [rows, depth])?;
    let y = if layer.is_quantized() {
        integer_product(c, layer, ProductKind::MatMul { transposed_rhs: true }, [x, weights], 0)?
    } else {
        let y = c.apply(Op::MatMul { transposed_rhs: true, epilogue: Epilogue::default() }, &[x, weights])?;
        let y = bias(c, units)?.map_or(Ok(y), |bias| c.binary(Binary::Add, y, bias))?;
        layer.activate(c, y)?
    };
    let shape = layer.shape_for(c.ty(y).elements())?;
    ensure!(shape.last() == Some(&units), "the output is declared as {shape:?}, for {units} units");
    c.reshape(y, shape)
}

fn bias(c: &mut Call<'_>, channels: usize) -> Result<Option<Value>> {
    let Some(bias) = c.unless_empty(2) else { return Ok(None) };
    ensure!(c.ty(bias).elements() == channels, "the bias is {:?}, for {channels} channels", c.shape(bias));
    c.reshape(bias, [channels]).map(Some)
}

/// The output's channels lie along its second axis, and along the first of `weights`.
fn integer_product(
    c: &mut Call<'_>,
    layer: &Layer,
    kind: ProductKind,
    [x, weights]: [Value; 2],
    filter_axis: usize,
) -> Result<Value> {
    let (input, output, channels) = (layer.input(c, 0)?, layer.output()?, c.shape(weights)[0]);
    let scales = weight_scales(c, filter_axis)?;
    let may_be_asymmetric = matches!(kind, ProductKind::MatMul { .. }) && scales.len() == 1;
    let zero_points =
        [input.zero_point as i8, weight_zero_point(c, may_be_asymmetric)?].map(|level| c.scalar(level));
    let product = QuantizedOp::Product(IntegerProduct::sums(kind));
    let sums = c.apply(product.into(), &[x, weights, zero_points[0], zero_points[1]])?;

    let biases = match bias(c, channels)? {
        Some(_) => c.setting(2)?.values()?.to_vec(),
        None => vec![0; channels],
    };
    let real = |&scale: &f32| f64::from(input.scale) * f64::from(scale) / f64::from(output.scale);
    let multipliers =
        scales.iter().cycle().take(channels).map(real).map(multiplier).collect::<Result<_>>()?;
    let rescale = Rescale { axis: 1, biases, multipliers, output: layer.levels()? };
    c.apply(FixedPointOp::Rescale(Arc::new(rescale)).into(), &[sums])
}

/// One scale, or one for each filter.
fn weight_scales(c: &mut Call<'_>, filter_axis: usize) -> Result<Vec<f32>> {
    let (scales, weights) = (c.required::<Vec<f32>>("weight_scales")?, c.input(1)?);
    let (stated_axis, shape) = (c.required::<i64>("quantized_dimension")? as usize, c.shape(weights));
    // Old converters state the wrong axis, so it counts only if the scales fit it.
    let is_along_another = stated_axis != filter_axis && shape.get(stated_axis) == Some(&scales.len());
    let fits = scales.len() == 1 || (scales.len() == shape[filter_axis] && !is_along_another);
    ensure!(
        fits,
        "weights {shape:?} have {} scales along axis {stated_axis}, not one for each filter",
        scales.len()
    );
    Ok(scales)
}

fn weight_zero_point(c: &mut Call<'_>, may_be_asymmetric: bool) -> Result<i8> {
    match c.required::<Vec<i64>>("weight_zero_points")?.into_iter().find(|&level| level != 0) {
        None => Ok(0),
        Some(level) => i8::try_from(level)
            .ok()
            .filter(|_| may_be_asymmetric)
            .ok_or_else(|| unsupported!("the weights have the zero point {level}, where 0 is needed")),
    }
}
