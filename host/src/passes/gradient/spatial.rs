//! Gradients of convolutions and poolings.

use super::product::over_rows;
use super::{Backward, reduce};
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Epilogue, Op, PatchOp, Reduction, Value, Window, WindowAxis};
use crate::tensor::Span;

pub fn taps(c: &mut Call<'_>, patch_op: PatchOp, window: &Window, inputs: &[Value]) -> Result<Value> {
    c.graph.apply(Op::Patch { patch_op, window: window.clone() }, inputs)
}

/// An image as `[batch, places, 1, channels]`, which is how a window of one tap would unfold it.
fn pixels(c: &mut Call<'_>, image: Value) -> Result<Value> {
    let shape = c.shape(image);
    let channels_last =
        c.transpose(image, [0].into_iter().chain(2..shape.len()).chain([1]).collect::<Vec<_>>())?;
    c.reshape(channels_last, [shape[0], shape[2..].iter().product(), 1, shape[1]])
}

/// Sums `[batch, places, taps, channels]` over the batch and the places.
fn over_pixels(c: &mut Call<'_>, values: Value) -> Result<Value> {
    let shape = c.shape(values);
    let rows = c.reshape(values, [shape[0] * shape[1], shape[2], shape[3]])?;
    reduce(c, Reduction::Sum, rows, 0)
}

pub fn average_pool(
    c: &mut Call<'_>,
    window: &Window,
    count_padding: bool,
    step: Backward<'_>,
) -> Result<Value> {
    let (gradient, outputs) = (pixels(c, step.gradient)?, window.outputs());
    let share = |number| 1.0 / window.divisor(number / window.taps(), count_padding) as f32;
    let shares = c.table([outputs, window.taps(), 1], share)?;
    let shared = c.binary(Binary::Mul, gradient, shares)?;
    taps(c, PatchOp::Col2Im, window, &[shared])
}

pub fn conv(c: &mut Call<'_>, window: &Window, groups: usize, step: Backward<'_>) -> Result<Value> {
    let (image, weights) = (step.inputs[0], step.inputs[1]);
    let conv = Convolution { window, groups, weights, shape: c.shape(weights) };
    match step.position {
        0 => conv.image_gradient(c, step.gradient),
        1 => conv.weight_gradient(c, image, step.gradient),
        _ => {
            let gradient = pixels(c, step.gradient)?;
            over_pixels(c, gradient).and_then(|sums| c.reshape(sums, [conv.shape[0]]))
        }
    }
}

pub fn conv_transpose(c: &mut Call<'_>, window: &Window, groups: usize, step: Backward<'_>) -> Result<Value> {
    let (x, weights) = (step.inputs[0], step.inputs[1]);
    if step.position == 0 {
        let op = Op::Conv { window: window.clone(), groups, epilogue: Epilogue::default() };
        return c.graph.apply(op, &[step.gradient, weights]);
    }
    Convolution { window, groups, weights, shape: c.shape(weights) }.weight_gradient(c, step.gradient, x)
}

struct Convolution<'a> {
    window: &'a Window,
    groups: usize,
    weights: Value,
    /// That of the weights.
    shape: Vec<usize>,
}

impl Convolution<'_> {
    fn is_depthwise(&self) -> bool {
        self.shape[..2] == [self.groups, 1]
    }

    fn image_gradient(&self, c: &mut Call<'_>, gradient: Value) -> Result<Value> {
        let (window, groups) = (self.window, self.groups);
        if window.0.iter().all(|axis| axis.stride == 1) {
            return self.mirrored(c, gradient);
        }
        if !self.is_depthwise() {
            return c
                .graph
                .apply(Op::ConvTranspose { window: window.clone(), groups }, &[gradient, self.weights]);
        }
        let (gradient, weights) = (pixels(c, gradient)?, c.reshape(self.weights, [groups, window.taps()])?);
        let weights = c.transpose(weights, [1, 0])?;
        let shares = c.binary(Binary::Mul, gradient, weights)?;
        taps(c, PatchOp::Col2Im, window, &[shares])
    }

    /// With no strides, the transpose is itself a convolution: taps reversed, filters and channels swapped.
    fn mirrored(&self, c: &mut Call<'_>, gradient: Value) -> Result<Value> {
        let (groups, taps) = (self.groups, self.window.taps());
        let (width, depth) = (self.shape[0] / groups, self.shape[1]);
        let mut weights = c.reshape(self.weights, [groups, width, depth, taps])?;
        weights = c.transpose(weights, [0, 2, 1, 3])?;
        weights = c.slice(weights, 3, Span { start: taps - 1, step: -1, len: taps })?;
        weights = c.reshape(weights, [&[groups * depth, width], &self.shape[2..]].concat())?;
        let mirror = |axis: &WindowAxis| {
            let reach = ((axis.kernel - 1) * axis.dilation) as isize;
            let (pad_before, pad_after) = (reach - axis.pad_before, reach - axis.pad_after);
            WindowAxis { input: axis.output, output: axis.input, pad_before, pad_after, ..*axis }
        };
        let window = Window(self.window.0.iter().map(mirror).collect());
        c.graph.apply(Op::Conv { window, groups, epilogue: Epilogue::default() }, &[gradient, weights])
    }

    fn weight_gradient(&self, c: &mut Call<'_>, image: Value, gradient: Value) -> Result<Value> {
        let sums = if self.groups == 1 {
            c.graph.apply(Op::ConvBackwardWeights(self.window.clone()), &[image, gradient])?
        } else {
            self.correlate_groups(c, image, gradient)?
        };
        let sums = c.transpose(sums, [0, 2, 1])?;
        c.reshape(sums, &self.shape[..])
    }

    /// What [`Op::ConvBackwardWeights`] gives, for several groups.
    fn correlate_groups(&self, c: &mut Call<'_>, image: Value, gradient: Value) -> Result<Value> {
        let (patches, gradient) = (taps(c, PatchOp::Im2Col, self.window, &[image])?, pixels(c, gradient)?);
        if self.is_depthwise() {
            let products = c.binary(Binary::Mul, patches, gradient)?;
            return over_pixels(c, products).and_then(|sums| c.transpose(sums, [2, 1, 0]));
        }
        let [gradient, patches] = [gradient, patches].map(|values| by_group(c, values, self.groups));
        let sums = over_rows(c, gradient?, patches?)?;
        c.reshape(sums, [self.shape[0], self.window.taps(), self.shape[1]])
    }
}

/// `[batch, places, taps, channels]` as a matrix for each group, with a row for each pixel.
fn by_group(c: &mut Call<'_>, values: Value, groups: usize) -> Result<Value> {
    let shape = c.shape(values);
    let (rows, taps, depth) = (shape[0] * shape[1], shape[2], shape[3] / groups);
    let values = c.reshape(values, [rows, taps, groups, depth])?;
    let values = c.transpose(values, [2, 0, 1, 3])?;
    c.reshape(values, [groups, rows, taps * depth])
}
