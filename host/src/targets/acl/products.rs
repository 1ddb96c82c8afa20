//! Matrix products, convolutions and poolings.

use super::DataType::F32;
use super::call::KEEP_DTYPE;
use super::elementwise::unary;
use super::{Call, Supported, TensorDesc, Var, axes};
use crate::ir::{Epilogue, Pooling, ViewOp, Window, WindowAxis};
use crate::tensor::Tensor;

pub(super) fn matmul<'a>(
    inputs: &[Var<'a>],
    is_transposed: bool,
    epilogue: Epilogue,
    shape: &[usize],
) -> Supported<'a> {
    let (a, mut b, emitter) = (inputs[0], inputs[1], inputs[0].emitter);
    if a.dtype() != F32 {
        return Err("MatMul of integers".into());
    }
    if is_transposed {
        let rank = b.shape().len();
        b = b.view(&ViewOp::Transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect()));
    }
    let (sums, depth) = (emitter.feature(F32, shape), a.shape().pop().unwrap_or(1));
    let mut operands = [a.checked_in_product(), b.checked_in_product(), sums];
    if shape.len() > axes::MATMUL_LIMIT {
        operands = operands.map(|operand| operand.stacked(&shape[..shape.len() - 2]));
    }
    let [a, b, out] = operands.map(Var::desc);
    emitter.call(Call::Matmul(a, b, out.clone(), emitter.cube_math_type()?), &out, depth);
    let sums = sums.checked_in_product();
    let (bias, residual) = epilogue.split(&inputs[2..]);
    let biased = bias.map_or(sums, |bias| sums + bias.reshaped(&[bias.elements()]));
    finish_epilogue(biased, residual, epilogue)
}

/// Adds the residual, and applies the activation.
fn finish_epilogue<'a>(sums: Var<'a>, residual: Option<Var<'a>>, epilogue: Epilogue) -> Supported<'a> {
    let sums = residual.map_or(sums, |residual| sums + residual);
    epilogue.activation.map_or(Ok(sums), |activation| unary(activation, sums))
}

/// A window over height and width, which is all that aclnn's are given.
struct Window2d([WindowAxis; 2]);

impl Window2d {
    fn new(window: &Window) -> Result<Self, String> {
        match window.0[..] {
            [width] => Ok(Self([WindowAxis::UNIT, width])),
            [height, width] => Ok(Self([height, width])),
            _ => Err(format!("a window of {} axes", window.0.len())),
        }
    }

    fn list(&self, field: impl Fn(&WindowAxis) -> usize) -> Vec<i64> {
        self.0.iter().map(|axis| field(axis) as i64).collect()
    }

    /// `x` with this window's two axes after its first two.
    fn as_image<'a>(&self, x: Var<'a>, len: impl Fn(&WindowAxis) -> usize) -> Var<'a> {
        x.reshaped(&[&x.shape()[..2], &self.0.each_ref().map(len)].concat())
    }

    /// A new tensor, and the pooling of `image` that fills it.
    fn pooled<'a>(
        &self,
        shape: &[usize],
        image: Var<'a>,
        call: impl FnOnce(TensorDesc, TensorDesc) -> Call,
    ) -> Var<'a> {
        let pooled = image.emitter.feature(F32, shape);
        let out = nchw(self.as_image(pooled, |axis| axis.output));
        image.emitter.call(call(nchw(image), out.clone()), &out, 0);
        pooled
    }

    /// Whether equal padding on both sides, within half a window, gives the same outputs.
    fn has_symmetric_padding(&self) -> bool {
        self.0.iter().all(|axis| {
            let (span, pad) = (((axis.kernel - 1) * axis.dilation + 1) as isize, axis.pad_before);
            let slack = axis.input as isize + 2 * pad - span;
            (0..=span / 2).contains(&pad) && slack >= 0 && slack as usize / axis.stride + 1 == axis.output
        })
    }

    /// The image, padded by a kernel of its own if `is_explicit`, and the padding that is left for the operator.
    fn padded<'a>(&self, x: Var<'a>, value: f32, is_explicit: bool) -> (Var<'a>, Vec<i64>) {
        let image = self.as_image(x, |axis| axis.input);
        if !is_explicit {
            return (image, self.list(|axis| axis.pad_before as usize));
        }
        let reach =
            |axis: &WindowAxis| (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
        let ends = |axis: &WindowAxis| {
            [axis.pad_before as i64, reach(axis) as i64 - axis.input as i64 - axis.pad_before as i64]
        };
        let pads = self.0.iter().rev().flat_map(ends).collect();
        let shape = [&x.shape()[..2], &self.0.each_ref().map(reach)].concat();
        let padded = image.compute(F32, &shape, |x, out| Call::ConstantPadNd(x, pads, value.into(), out));
        (padded, vec![0, 0])
    }
}

fn nchw(x: Var<'_>) -> TensorDesc {
    TensorDesc { is_nchw: true, ..x.whole().desc() }
}

pub(super) fn conv<'a>(
    inputs: &[Var<'a>],
    window: &Window,
    groups: usize,
    epilogue: Epilogue,
    shape: &[usize],
) -> Supported<'a> {
    let (plane, emitter) = (Window2d::new(window)?, inputs[0].emitter);
    let (bias, residual) = epilogue.split(&inputs[2..]);
    let (image, pads) = plane.padded(inputs[0].checked_in_product(), 0.0, !plane.has_symmetric_padding());
    let weights = plane.as_image(inputs[1].checked_in_product(), |axis| axis.kernel);
    let sums = emitter.feature(F32, shape);
    let out = nchw(plane.as_image(sums, |axis| axis.output));
    let bias = bias.map(|bias| bias.whole().desc());
    let (strides, dilations) = (plane.list(|axis| axis.stride), plane.list(|axis| axis.dilation));
    let (image, filters, math) = (nchw(image), nchw(weights), emitter.cube_math_type()?);
    let call = Call::Convolution(
        image,
        filters,
        bias,
        strides,
        pads,
        dilations,
        false,
        vec![0, 0],
        groups as i64,
        out.clone(),
        math,
    );
    emitter.call(call, &out, weights.elements() / shape[1]);
    finish_epilogue(sums.checked_in_product(), residual, epilogue)
}

pub(super) fn pool<'a>(x: Var<'a>, pooling: Pooling, window: &Window, shape: &[usize]) -> Supported<'a> {
    let plane = Window2d::new(window)?;
    if plane.0.iter().any(|axis| axis.dilation > 1 && axis.kernel > 1) {
        return Err("a dilated pooling".into());
    }
    match pooling {
        Pooling::Max => Ok(max_pool(x, &plane, shape)),
        Pooling::Average { count_padding } => average_pool(x, &plane, window, count_padding, shape),
        Pooling::MaxIndex { .. } => Err("MaxPool's indices".into()),
    }
}

/// CANN's poolings promise nothing for NaN or minus infinity, so a second pooling, of marks, finds those.
fn max_pool<'a>(x: Var<'a>, plane: &Window2d, shape: &[usize]) -> Var<'a> {
    let emitter = x.emitter;
    let largest = |x: Var<'a>| {
        let (image, pads) = plane.padded(x, f32::MIN, !plane.has_symmetric_padding());
        let (kernel, strides) = (plane.list(|axis| axis.kernel), plane.list(|axis| axis.stride));
        plane.pooled(shape, image, |image, out| {
            Call::MaxPool(image, kernel, strides, 0, pads.repeat(2), vec![1, 1], 0, out)
        })
    };
    // 2 for NaN, 0 for minus infinity, and 1 for the rest.
    let marks = largest(x.is_nan().choose(emitter.literal(2f32), x.above(f32::NEG_INFINITY).cast(F32)));
    let numbers = marks.below(1f32).choose(emitter.literal(f32::NEG_INFINITY), largest(x));
    marks.above(1f32).choose(emitter.literal(f32::NAN), numbers)
}

fn average_pool<'a>(
    x: Var<'a>,
    plane: &Window2d,
    window: &Window,
    count_padding: bool,
    shape: &[usize],
) -> Supported<'a> {
    // The operator refuses lower precision on the chips that do not need it.
    let emitter = x.emitter;
    let math =
        if emitter.target.arithmetic.multiplies_floats { KEEP_DTYPE } else { emitter.cube_math_type()? };
    let is_asymmetric =
        !plane.has_symmetric_padding() || plane.0.iter().any(|axis| axis.pad_after < axis.pad_before);
    let (image, pads) = plane.padded(x, 0.0, is_asymmetric);
    let divisor = i64::from(is_asymmetric);
    let (kernel, strides) = (plane.list(|axis| axis.kernel), plane.list(|axis| axis.stride));
    let pooled = plane.pooled(shape, image, |image, out| {
        Call::AvgPool2d(image, kernel, strides, pads, false, count_padding, divisor, math, out)
    });
    if !is_asymmetric {
        return Ok(pooled);
    }
    let divisors = Tensor::from_fn(&shape[2..], |output| window.divisor(output, count_padding) as f32);
    Ok(pooled / emitter.constant(divisors.map_err(|error| error.to_string())?))
}
