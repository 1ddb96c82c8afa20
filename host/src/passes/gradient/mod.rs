//! Each primitive's gradient, spelt out in primitives. The rules see products before fusion, so the only
//! epilogue is a convolution's bias.

mod accumulator;
mod elementwise;
mod movement;
mod product;
mod reduction;
mod spatial;

pub(crate) use accumulator::{Accumulator, Contribution};

use crate::error::Result;
use crate::ir::{
    Binary, Emitter, Function, Op, PatchOp, Pooling, Reduction, RowOp, Unary, Value, ViewOp, joined,
};
use crate::tensor::inverse;

/// An instruction, with the gradient of the loss with respect to its output.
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

/// Emits an instruction's contribution to the gradient of one input, unless `op` has no gradient.
pub(crate) fn of(e: &mut Emitter<'_>, op: &Op, back: Backward<'_>) -> Result<Option<Contribution>> {
    let contribution = match *op {
        Op::View(ViewOp::Slice { axis, span }) => movement::slice(e, axis, span, back),
        Op::Gather { axis } => movement::gather(e, axis, back),
        Op::Interpolate { axis } => movement::interpolate(e, axis, back),
        Op::GatherElements { axis } => movement::gather_elements(e, axis, back),
        Op::GatherNd { batch_dims: 0 } => movement::gather_tuples(e, back.inputs[1], back),
        _ => return Ok(whole(e, op, back)?.map(Contribution::Whole)),
    };
    contribution.map(Some)
}

/// The same for an operator that uses all of its input.
fn whole(e: &mut Emitter<'_>, op: &Op, back: Backward<'_>) -> Result<Option<Value>> {
    let gradient = match *op {
        // A slope of zero would silently keep the weights before these from learning.
        Op::Map(Function::Unary(Unary::Ceil | Unary::Floor | Unary::Round)) => return Ok(None),
        Op::Map(Function::Unary(unary)) => elementwise::unary(e, unary, back),
        Op::Map(Function::Binary(binary)) => elementwise::binary(e, binary, back),
        Op::Map(Function::Where) => elementwise::select(e, back),
        Op::View(ViewOp::Reshape(_)) => e.reshape(back.gradient, e.shape(back.input())),
        Op::View(ViewOp::Transpose(ref order)) => e.transpose(back.gradient, inverse(order)),
        Op::View(ViewOp::Expand(_)) => unbroadcast(e, back.gradient, back.input()),
        Op::Concat { axis } => {
            e.slice(back.gradient, axis, back.start..back.start + e.shape(back.input())[axis])
        }
        Op::ScatterNd(merge @ (None | Some(Binary::Add))) => movement::scatter(e, merge, back),
        Op::Reduce { reduction, axis } => reduction::reduce(e, reduction, axis, back),
        Op::Row(RowOp::CumProd { .. }) => return Ok(None),
        Op::Row(op) => reduction::rows(e, op, back),
        Op::MatMul { transposed_rhs, .. } => product::matmul(e, transposed_rhs, back),
        Op::Conv { ref window, groups, .. } => spatial::conv(e, window, groups, back),
        Op::ConvTranspose { ref window, groups } => spatial::conv_transpose(e, window, groups, back),
        Op::Pool { pooling: Pooling::Average { count_padding }, ref window } => {
            spatial::average_pool(e, window, count_padding, back)
        }
        Op::Pool { pooling: Pooling::Max, ref window } => {
            spatial::patch(e, PatchOp::MaxPoolGrad, window, &[back.input(), back.output, back.gradient])
        }
        _ => return Ok(None),
    };
    gradient.map(Some)
}

/// Zeros of this shape.
fn zeros(e: &mut Emitter<'_>, shape: &[usize]) -> Result<Value> {
    e.table(shape, |_| 0f32)
}

/// Sums `gradient` over the axes along which `input` was broadcast.
fn unbroadcast(e: &mut Emitter<'_>, mut gradient: Value, input: Value) -> Result<Value> {
    let (from, to) = (e.shape(gradient), e.shape(input));
    let padded = joined([&vec![1; from.len() - to.len()], &to]);
    for axis in (0..from.len()).filter(|&axis| from[axis] != padded[axis]) {
        gradient = reduce(e, Reduction::Sum, gradient, axis)?;
    }
    e.reshape(gradient, to)
}

fn reduce(e: &mut Emitter<'_>, reduction: Reduction, x: Value, axis: usize) -> Result<Value> {
    e.apply(Op::Reduce { reduction, axis }, &[x])
}

/// `gradient` where the condition holds, and zero elsewhere.
pub(crate) fn masked(e: &mut Emitter<'_>, condition: Value, gradient: Value) -> Result<Value> {
    let zero = e.scalar(0f32);
    e.select(condition, gradient, zero)
}
