//! Sliding windows, poolings and means. TFLite's images have their channels last, and the primitives' first.

use super::layer::{Layer, rescaling};
use crate::error::{Result, ensure};
use crate::frontend::operators::call::{Call, axis_set, count};
use crate::ir::{FixedPointOp, Op, Pooling, Value, Window, WindowAxis};
use crate::tensor::{DType, PerAxis, TensorType};

/// How far TFLite Micro lets the scales of a pooling's input and output differ.
const POOL_SCALE_TOLERANCE: f32 = 1e-6;

const AVERAGE: Pooling = Pooling::Average { count_padding: false };

/// Of an image, or of a convolution's weights.
pub fn channels_first(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let shape = c.shape(x);
    ensure!(
        shape.len() == 4 && !shape.contains(&0),
        "an input is {shape:?}, where four lengths above 0 are needed"
    );
    c.transpose(x, [0, 3, 1, 2])
}

pub fn channels_last(c: &mut Call<'_>, image: Value) -> Result<Value> {
    c.transpose(image, [0, 2, 3, 1])
}

/// How the node's options slide a kernel of this height and width over an image whose channels are first.
pub fn window(c: &mut Call<'_>, image: Value, kernel: [usize; 2]) -> Result<Window> {
    TensorType::new(DType::I8, kernel)?;
    let padding: i64 = c.required("padding")?;
    ensure!(matches!(padding, 0 | 1), "padding {padding} is neither SAME nor VALID");
    let mut axes = Vec::new();
    for (at, (stride, dilation)) in
        [("stride_h", "dilation_h_factor"), ("stride_w", "dilation_w_factor")].into_iter().enumerate()
    {
        let mut axis = WindowAxis {
            input: c.shape(image)[2 + at],
            kernel: kernel[at],
            stride: count(stride, c.required(stride)?, 1)?,
            dilation: count(dilation, c.attribute_or(dilation, 1)?, 1)?,
            ..WindowAxis::UNIT
        };
        let extent =
            count("the dilated kernel's size", (axis.kernel as i64 - 1) * axis.dilation as i64 + 1, 1)?;
        let starts = if padding == 0 { axis.input } else { (axis.input + 1).saturating_sub(extent) };
        ensure!(starts > 0, "a window of {extent} does not fit an input of {}", axis.input);
        axis.output = starts.div_ceil(axis.stride);
        let total = (axis.coverage() - axis.input as isize).max(0);
        axes.push(WindowAxis { pad_before: total / 2, pad_after: total - total / 2, ..axis });
    }
    Ok(Window(axes))
}

fn pool_window(c: &mut Call<'_>, layer: &Layer) -> Result<(Value, Window)> {
    let image = c.input(0).and_then(|x| channels_first(c, x))?;
    layer.check_same_levels(0, POOL_SCALE_TOLERANCE)?;
    let [height, width] = ["filter_height", "filter_width"].map(|name| count(name, c.required(name)?, 1));
    Ok((image, window(c, image, [height?, width?])?))
}

pub fn max_pool(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let (image, window) = pool_window(c, layer)?;
    let maxima = c.apply(Op::Pool { pooling: Pooling::Max, window }, &[image])?;
    channels_last(c, maxima).and_then(|y| layer.activate(c, y))
}

pub fn average_pool(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    let (image, window) = pool_window(c, layer)?;
    let means = if layer.is_quantized() {
        let levels = layer.levels()?;
        c.apply(FixedPointOp::AveragePool { window, low: levels.low, high: levels.high }.into(), &[image])
    } else {
        c.apply(Op::Pool { pooling: AVERAGE, window }, &[image]).and_then(|y| layer.activate(c, y))
    };
    channels_last(c, means?)
}

pub fn mean(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    reduce(c, |c, window| {
        if !layer.is_quantized() {
            return Ok(Op::Pool { pooling: AVERAGE, window });
        }
        let input = layer.input(c, 0)?;
        let multiplier = rescaling(input, layer.output()?)?.divided(window.taps() as u32);
        Ok(FixedPointOp::Mean {
            window,
            input_zero_point: input.zero_point,
            multiplier,
            output: layer.levels()?,
        }
        .into())
    })
}

pub fn reduce_max(c: &mut Call<'_>, layer: &Layer) -> Result<Value> {
    layer.check_same_levels(0, 0.0)?;
    reduce(c, |_, window| Ok(Op::Pool { pooling: Pooling::Max, window }))
}

/// A reduction is the `pooling` whose window covers the axes.
fn reduce(c: &mut Call<'_>, pooling: impl FnOnce(&mut Call<'_>, Window) -> Result<Op>) -> Result<Value> {
    let x = c.input(0)?;
    let (mut shape, axes) = (c.shape(x), axis_set(&c.integers(1)?, c.rank(x))?);
    let (image, is_reduced) = as_image(c, x, &axes)?;
    let image = channels_first(c, image)?;
    let axis = |(&input, is_reduced): (&usize, bool)| {
        let (kernel, output) = if is_reduced { (input, 1) } else { (1, input) };
        WindowAxis { input, output, kernel, ..WindowAxis::UNIT }
    };
    let window = Window(c.shape(image)[2..].iter().zip(is_reduced).map(axis).collect());
    let op = pooling(c, window)?;
    let pooled = c.apply(op, &[image]).and_then(|pooled| channels_last(c, pooled))?;
    axes.iter().for_each(|&axis| shape[axis] = 1);
    c.reshape(pooled, shape)
}

/// Makes an image in which the ascending `axes` are the height, the width or both, and tells which.
fn as_image(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<(Value, [bool; 2])> {
    let shape = c.shape(x);
    if shape.len() == 4 && axes.iter().all(|axis| matches!(axis, 1 | 2)) {
        return Ok((x, [1, 2].map(|axis| axes.contains(&axis))));
    }
    let end = axes.last().map_or(0, |last| last + 1);
    let outer: PerAxis<_> = (0..end).filter(|axis| !axes.contains(axis)).collect();
    let inner: PerAxis<_> = (end..shape.len()).collect();
    let groups = [&outer[..], axes, &inner];
    let [outer, reduced, inner] = groups.map(|axes| axes.iter().map(|&axis| shape[axis]).product());
    let grouped = c.transpose(x, groups.concat())?;
    Ok((c.reshape(grouped, [1, outer, reduced, inner])?, [false, true]))
}
