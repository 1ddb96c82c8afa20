//! Gradients of convolutions and poolings.

use super::product::over_rows;
use super::{Backward, reduce};
use crate::error::Result;
use crate::ir::{Binary, Emitter, Epilogue, Op, PatchOp, Reduction, Value, Window, WindowAxis};
use crate::tensor::{Shape, Span};

pub fn patch(e: &mut Emitter<'_>, patch_op: PatchOp, window: &Window, inputs: &[Value]) -> Result<Value> {
    e.apply(Op::Patch { patch_op, window: window.clone() }, inputs)
}

/// An image as `[batch, places, 1, channels]`, which is its im2col for a window of one tap.
fn pixels(e: &mut Emitter<'_>, image: Value) -> Result<Value> {
    let shape = e.shape(image);
    let channels_last =
        e.transpose(image, [0].into_iter().chain(2..shape.len()).chain([1]).collect::<Vec<_>>())?;
    e.reshape(channels_last, [shape[0], shape[2..].iter().product(), 1, shape[1]])
}

/// Sums `[batch, places, taps, channels]` over the batch and the places.
fn over_pixels(e: &mut Emitter<'_>, values: Value) -> Result<Value> {
    let shape = e.shape(values);
    let rows = e.reshape(values, [shape[0] * shape[1], shape[2], shape[3]])?;
    reduce(e, Reduction::Sum, rows, 0)
}

pub fn average_pool(
    e: &mut Emitter<'_>,
    window: &Window,
    count_padding: bool,
    back: Backward<'_>,
) -> Result<Value> {
    let (gradient, outputs) = (pixels(e, back.gradient)?, window.outputs());
    let share = |number| 1.0 / window.divisor(number / window.taps(), count_padding) as f32;
    let shares = e.table([outputs, window.taps(), 1], share)?;
    let shared = e.binary(Binary::Mul, gradient, shares)?;
    patch(e, PatchOp::Col2Im, window, &[shared])
}

pub fn conv(e: &mut Emitter<'_>, window: &Window, groups: usize, back: Backward<'_>) -> Result<Value> {
    let (image, weights) = (back.inputs[0], back.inputs[1]);
    let conv = Convolution { window, groups, weights, shape: e.shape(weights) };
    match back.position {
        0 => conv.image_gradient(e, back.gradient),
        1 => conv.weight_gradient(e, image, back.gradient),
        _ => {
            let gradient = pixels(e, back.gradient)?;
            over_pixels(e, gradient).and_then(|sums| e.reshape(sums, [conv.shape[0]]))
        }
    }
}

pub fn conv_transpose(
    e: &mut Emitter<'_>,
    window: &Window,
    groups: usize,
    back: Backward<'_>,
) -> Result<Value> {
    let (x, weights) = (back.inputs[0], back.inputs[1]);
    if back.position == 0 {
        let op = Op::Conv { window: window.clone(), groups, epilogue: Epilogue::default() };
        return e.apply(op, &[back.gradient, weights]);
    }
    Convolution { window, groups, weights, shape: e.shape(weights) }.weight_gradient(e, back.gradient, x)
}

struct Convolution<'a> {
    window: &'a Window,
    groups: usize,
    weights: Value,
    /// That of the weights.
    shape: Shape,
}

impl Convolution<'_> {
    fn is_depthwise(&self) -> bool {
        self.shape[..2] == [self.groups, 1]
    }

    fn image_gradient(&self, e: &mut Emitter<'_>, gradient: Value) -> Result<Value> {
        let (window, groups) = (self.window, self.groups);
        if window.0.iter().all(|axis| axis.stride == 1) {
            return self.mirrored(e, gradient);
        }
        if !self.is_depthwise() {
            return e.apply(Op::ConvTranspose { window: window.clone(), groups }, &[gradient, self.weights]);
        }
        let (gradient, weights) = (pixels(e, gradient)?, e.reshape(self.weights, [groups, window.taps()])?);
        let weights = e.transpose(weights, [1, 0])?;
        let shares = e.binary(Binary::Mul, gradient, weights)?;
        patch(e, PatchOp::Col2Im, window, &[shares])
    }

    /// With no strides, the transpose is itself a convolution: taps reversed, filters and channels swapped.
    fn mirrored(&self, e: &mut Emitter<'_>, gradient: Value) -> Result<Value> {
        let (groups, taps) = (self.groups, self.window.taps());
        let (width, depth) = (self.shape[0] / groups, self.shape[1]);
        let mut weights = e.reshape(self.weights, [groups, width, depth, taps])?;
        weights = e.transpose(weights, [0, 2, 1, 3])?;
        weights = e.slice(weights, 3, Span { start: taps - 1, step: -1, len: taps })?;
        weights = e.reshape(weights, [&[groups * depth, width], &self.shape[2..]].concat())?;
        let mirror = |axis: &WindowAxis| {
            let reach = ((axis.kernel - 1) * axis.dilation) as isize;
            let (pad_before, pad_after) = (reach - axis.pad_before, reach - axis.pad_after);
            WindowAxis { input: axis.output, output: axis.input, pad_before, pad_after, ..*axis }
        };
        let window = Window(self.window.0.iter().map(mirror).collect());
        e.apply(Op::Conv { window, groups, epilogue: Epilogue::default() }, &[gradient, weights])
    }

    fn weight_gradient(&self, e: &mut Emitter<'_>, image: Value, gradient: Value) -> Result<Value> {
        let sums = if self.groups == 1 {
            e.apply(Op::ConvBackwardWeights(self.window.clone()), &[image, gradient])?
        } else {
            self.grouped_weight_gradient(e, image, gradient)?
        };
        let sums = e.transpose(sums, [0, 2, 1])?;
        e.reshape(sums, &self.shape[..])
    }

    /// What [`Op::ConvBackwardWeights`] gives, for several groups.
    fn grouped_weight_gradient(&self, e: &mut Emitter<'_>, image: Value, gradient: Value) -> Result<Value> {
        let (patches, gradient) = (patch(e, PatchOp::Im2Col, self.window, &[image])?, pixels(e, gradient)?);
        if self.is_depthwise() {
            let products = e.binary(Binary::Mul, patches, gradient)?;
            return over_pixels(e, products).and_then(|sums| e.transpose(sums, [2, 1, 0]));
        }
        let [gradient, patches] = [gradient, patches].map(|values| by_group(e, values, self.groups));
        let sums = over_rows(e, gradient?, patches?)?;
        e.reshape(sums, [self.shape[0], self.window.taps(), self.shape[1]])
    }
}

/// `[batch, places, taps, channels]` as a matrix for each group, with a row for each pixel.
fn by_group(e: &mut Emitter<'_>, values: Value, groups: usize) -> Result<Value> {
    let shape = e.shape(values);
    let (rows, taps, depth) = (shape[0] * shape[1], shape[2], shape[3] / groups);
    let values = e.reshape(values, [rows, taps, groups, depth])?;
    let values = e.transpose(values, [2, 0, 1, 3])?;
    e.reshape(values, [groups, rows, taps * depth])
}
