//! Each primitive's gradient, spelt out in primitives. The rules see products before fusion, so the only
//! epilogue is a convolution's bias.

mod elementwise;
mod movement;
mod product;
mod reduction;
mod spatial;
mod sums;

pub(crate) use sums::{Share, Sum};

use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Function, Op, PatchOp, Pooling, Reduction, Unary, Value, ViewOp};
use crate::tensor::inverse;

/// A use of a primitive, with the gradient of the loss with respect to its output.
#[derive(Clone, Copy)]
pub(crate) struct Backward<'a> {
    pub inputs: &'a [Value],
    pub output: Value,
    pub gradient: Value,
    /// The float input whose gradient is wanted.
    pub position: usize,
    /// For a concatenation, where that input starts along the axis.
    pub start: usize,
}

impl Backward<'_> {
    fn input(&self) -> Value {
        self.inputs[self.position]
    }
}

/// Emits a step's share in the gradient of one input, unless `op` has no gradient.
pub(crate) fn of(c: &mut Call<'_>, op: &Op, step: Backward<'_>) -> Result<Option<Share>> {
    let share = match *op {
        Op::View(ViewOp::Slice { axis, span }) => movement::slice(c, axis, span, step),
        Op::Gather { axis } => movement::gather(c, axis, step),
        Op::Interpolate { axis } => movement::interpolate(c, axis, step),
        Op::GatherElements { axis } => movement::gather_elements(c, axis, step),
        Op::GatherNd { batch_dims: 0 } => movement::gather_tuples(c, step.inputs[1], step),
        _ => return Ok(whole(c, op, step)?.map(Share::Whole)),
    };
    share.map(Some)
}

/// The same for an operator that uses all of its input.
fn whole(c: &mut Call<'_>, op: &Op, step: Backward<'_>) -> Result<Option<Value>> {
    let gradient = match *op {
        // A slope of zero would silently keep the weights before these from learning.
        Op::Map(Function::Unary(Unary::Ceil | Unary::Floor | Unary::Round)) => return Ok(None),
        Op::Map(Function::Unary(unary)) => elementwise::unary(c, unary, step),
        Op::Map(Function::Binary(binary)) => elementwise::binary(c, binary, step),
        Op::Map(Function::Where) => elementwise::select(c, step),
        Op::View(ViewOp::Reshape(_)) => c.reshape(step.gradient, c.shape(step.input())),
        Op::View(ViewOp::Transpose(ref order)) => c.transpose(step.gradient, inverse(order)),
        Op::View(ViewOp::Expand(_)) => unbroadcast(c, step.gradient, step.input()),
        Op::Concat { axis } => {
            c.slice(step.gradient, axis, step.start..step.start + c.shape(step.input())[axis])
        }
        Op::ScatterNd(merge @ (None | Some(Binary::Add))) => movement::scatter(c, merge, step),
        Op::Reduce { reduction, axis } => reduction::reduce(c, reduction, axis, step),
        Op::Row(op) => reduction::rows(c, op, step),
        Op::MatMul { transposed_rhs, .. } => product::matmul(c, transposed_rhs, step),
        Op::Conv { ref window, groups, .. } => spatial::conv(c, window, groups, step),
        Op::ConvTranspose { ref window, groups } => spatial::conv_transpose(c, window, groups, step),
        Op::Pool { pooling: Pooling::Average { count_padding }, ref window } => {
            spatial::average_pool(c, window, count_padding, step)
        }
        Op::Pool { pooling: Pooling::Max, ref window } => {
            spatial::taps(c, PatchOp::MaxPoolGrad, window, &[step.input(), step.output, step.gradient])
        }
        _ => return Ok(None),
    };
    gradient.map(Some)
}

/// Zeros of this shape.
fn zeros(c: &mut Call<'_>, shape: &[usize]) -> Result<Value> {
    c.table(shape, |_| 0f32)
}

/// Sums `gradient` over the axes along which `input` was broadcast.
fn unbroadcast(c: &mut Call<'_>, mut gradient: Value, input: Value) -> Result<Value> {
    let (from, to) = (c.shape(gradient), c.shape(input));
    let padded = [vec![1; from.len() - to.len()], to.clone()].concat();
    for axis in (0..from.len()).filter(|&axis| from[axis] != padded[axis]) {
        gradient = reduce(c, Reduction::Sum, gradient, axis)?;
    }
    c.reshape(gradient, to)
}

fn reduce(c: &mut Call<'_>, reduction: Reduction, x: Value, axis: usize) -> Result<Value> {
    c.graph.apply(Op::Reduce { reduction, axis }, &[x])
}

/// `gradient` where the condition holds, and zero elsewhere.
pub(crate) fn masked(c: &mut Call<'_>, condition: Value, gradient: Value) -> Result<Value> {
    let zero = c.scalar(0f32);
    c.select(condition, gradient, zero)
}
