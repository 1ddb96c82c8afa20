//! Matrix products, convolutions and poolings.

use super::elementwise::unary;
use super::{Lowered, Term, axes};
use crate::device::acl::driver::{ACL_FLOAT, ACL_FORMAT_NCHW, Call, KEEP_DTYPE, Place};
use crate::ir::{Epilogue, Pooling, ViewOp, Window, WindowAxis};
use crate::tensor::Tensor;

pub(super) fn multiply<'a>(
    inputs: &[Term<'a>],
    is_transposed: bool,
    epilogue: Epilogue,
    shape: &[usize],
) -> Lowered<'a> {
    let (a, mut b, out) = (inputs[0], inputs[1], inputs[0].out);
    if a.dtype() != ACL_FLOAT {
        return Err("MatMul of integers".into());
    }
    if is_transposed {
        let rank = b.shape().len();
        b = b.view(&ViewOp::Transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect()));
    }
    let (sums, depth) = (out.feature(ACL_FLOAT, shape), a.shape().pop().unwrap_or(1));
    let mut operands = [a.checked_in_product(), b.checked_in_product(), sums];
    if shape.len() > axes::MATMUL_LIMIT {
        operands = operands.map(|operand| operand.stacked(&shape[..shape.len() - 2]));
    }
    let [a, b, target] = operands.map(Term::place);
    out.call(Call::Matmul(a, b, target.clone(), out.math()?), &target, depth);
    let sums = sums.checked_in_product();
    let (bias, residual) = epilogue.split(&inputs[2..]);
    finish(bias.map_or(sums, |bias| sums + bias.reshaped(&[bias.elements()])), residual, epilogue)
}

fn finish<'a>(sums: Term<'a>, residual: Option<Term<'a>>, epilogue: Epilogue) -> Lowered<'a> {
    let sums = residual.map_or(sums, |residual| sums + residual);
    epilogue.activation.map_or(Ok(sums), |activation| unary(activation, sums))
}

/// A window over height and width, which is all that aclnn's are given.
struct Plane([WindowAxis; 2]);

impl Plane {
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

    /// `x` with this plane's axes after its first two.
    fn lay<'a>(&self, x: Term<'a>, len: impl Fn(&WindowAxis) -> usize) -> Term<'a> {
        x.reshaped(&[&x.shape()[..2], &self.0.each_ref().map(len)].concat())
    }

    /// A new tensor, and the pooling of `image` that fills it.
    fn slide<'a>(
        &self,
        shape: &[usize],
        image: Term<'a>,
        call: impl FnOnce(Place, Place) -> Call,
    ) -> Term<'a> {
        let pooled = image.out.feature(ACL_FLOAT, shape);
        let target = nchw(self.lay(pooled, |axis| axis.output));
        image.out.call(call(nchw(image), target.clone()), &target, 0);
        pooled
    }

    /// Whether equal padding on both sides, within half a window, gives the same outputs.
    fn is_even(&self) -> bool {
        self.0.iter().all(|axis| {
            let (span, pad) = (((axis.kernel - 1) * axis.dilation + 1) as isize, axis.pad_before);
            let slack = axis.input as isize + 2 * pad - span;
            (0..=span / 2).contains(&pad) && slack >= 0 && slack as usize / axis.stride + 1 == axis.output
        })
    }

    /// The image, padded by a kernel of its own if `is_explicit`, and the padding that is left for the operator.
    fn padded<'a>(&self, x: Term<'a>, value: f32, is_explicit: bool) -> (Term<'a>, Vec<i64>) {
        let image = self.lay(x, |axis| axis.input);
        if !is_explicit {
            return (image, self.list(|axis| axis.pad_before as usize));
        }
        let reach =
            |axis: &WindowAxis| (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
        let ends = |axis: &WindowAxis| {
            [axis.pad_before as i64, reach(axis) as i64 - axis.input as i64 - axis.pad_before as i64]
        };
        let (pads, shape) = (
            self.0.iter().rev().flat_map(ends).collect(),
            [&x.shape()[..2], &self.0.each_ref().map(reach)].concat(),
        );
        (
            image.compute(ACL_FLOAT, &shape, |x, out| Call::ConstantPadNd(x, pads, value.into(), out)),
            vec![0, 0],
        )
    }
}

fn nchw(x: Term<'_>) -> Place {
    Place { format: ACL_FORMAT_NCHW, ..x.whole().place() }
}

pub(super) fn convolve<'a>(
    inputs: &[Term<'a>],
    window: &Window,
    groups: usize,
    epilogue: Epilogue,
    shape: &[usize],
) -> Lowered<'a> {
    let (plane, out, (bias, residual)) = (Plane::new(window)?, inputs[0].out, epilogue.split(&inputs[2..]));
    let (image, pads) = plane.padded(inputs[0].checked_in_product(), 0.0, !plane.is_even());
    let weights = plane.lay(inputs[1].checked_in_product(), |axis| axis.kernel);
    let sums = out.feature(ACL_FLOAT, shape);
    let (target, bias) = (nchw(plane.lay(sums, |axis| axis.output)), bias.map(|bias| bias.whole().place()));
    let (strides, dilations) = (plane.list(|axis| axis.stride), plane.list(|axis| axis.dilation));
    let (image, filters, math) = (nchw(image), nchw(weights), out.math()?);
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
        target.clone(),
        math,
    );
    out.call(call, &target, weights.elements() / shape[1]);
    finish(sums.checked_in_product(), residual, epilogue)
}

pub(super) fn pool<'a>(x: Term<'a>, pooling: Pooling, window: &Window, shape: &[usize]) -> Lowered<'a> {
    let plane = Plane::new(window)?;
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
fn max_pool<'a>(x: Term<'a>, plane: &Plane, shape: &[usize]) -> Term<'a> {
    let out = x.out;
    let largest = |x: Term<'a>| {
        let (image, pads) = plane.padded(x, f32::MIN, !plane.is_even());
        let (kernel, strides) = (plane.list(|axis| axis.kernel), plane.list(|axis| axis.stride));
        plane.slide(shape, image, |image, target| {
            Call::MaxPool(image, kernel, strides, 0, pads.repeat(2), vec![1, 1], 0, target)
        })
    };
    // 2 for NaN, 0 for minus infinity, and 1 for the rest.
    let marks = largest(x.is_nan().choose(out.literal(2f32), x.above(f32::NEG_INFINITY).cast(ACL_FLOAT)));
    let numbers = marks.below(1f32).choose(out.literal(f32::NEG_INFINITY), largest(x));
    marks.above(1f32).choose(out.literal(f32::NAN), numbers)
}

fn average_pool<'a>(
    x: Term<'a>,
    plane: &Plane,
    window: &Window,
    count_padding: bool,
    shape: &[usize],
) -> Lowered<'a> {
    // It refuses lower precision on the chips that do not need it.
    let math = if x.out.card.chip.multiplies_floats { KEEP_DTYPE } else { x.out.math()? };
    let is_uneven = !plane.is_even() || plane.0.iter().any(|axis| axis.pad_after < axis.pad_before);
    let ((image, pads), divisor) = (plane.padded(x, 0.0, is_uneven), i64::from(is_uneven));
    let (kernel, strides) = (plane.list(|axis| axis.kernel), plane.list(|axis| axis.stride));
    let pooled = plane.slide(shape, image, |image, target| {
        Call::AvgPool2d(image, kernel, strides, pads, false, count_padding, divisor, math, target)
    });
    if !is_uneven {
        return Ok(pooled);
    }
    let divisors = Tensor::from_fn(&shape[2..], |output| window.divisor(output, count_padding) as f32);
    Ok(pooled / x.out.constant(divisors.map_err(|error| error.to_string())?))
}
