//! Each primitive's gradient, spelt out in primitives. The rules see products before fusion, so the only
//! epilogue is a convolution's bias.

mod elementwise;
mod movement;
mod product;
mod reduction;
mod spatial;

use super::catalog::{Call, Value};
use super::{Binary, Function, Op, Pooling, Reduction, Tapping, Unary};
use crate::error::Result;

/// A use of a primitive, with the gradient of the loss with respect to its output.
#[derive(Clone, Copy)]
pub(crate) struct Backward<'a> {
    pub inputs: &'a [Value],
    pub output: Value,
    pub gradient: Value,
    /// The float input whose gradient is wanted.
    pub position: usize,
}

impl Backward<'_> {
    fn input(&self) -> Value {
        self.inputs[self.position]
    }
}

/// Emits the gradient with respect to one input, unless `op` has none.
pub(crate) fn of(c: &mut Call<'_>, op: &Op, step: Backward<'_>) -> Result<Option<Value>> {
    let gradient = match *op {
        // A slope of zero would silently keep the weights before these from learning.
        Op::Map(Function::Unary(Unary::Ceil | Unary::Floor | Unary::Round)) => return Ok(None),
        Op::Map(Function::Unary(unary)) => elementwise::unary(c, unary, step),
        Op::Map(Function::Binary(binary)) => elementwise::binary(c, binary, step),
        Op::Map(Function::Where) => elementwise::select(c, step),
        Op::View(ref view) => movement::view(c, view, step),
        Op::Concat { axis } => movement::concat(c, axis, step),
        Op::Gather { axis } => movement::gather(c, axis, step),
        Op::Interpolate { axis } => movement::interpolate(c, axis, step),
        Op::GatherElements { axis } => movement::gather_elements(c, axis, step),
        Op::GatherNd { batch_dims: 0 } => {
            movement::scatter_onto_zeros(c, &c.shape(step.input()), step.inputs[1], step.gradient)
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
            spatial::taps(c, Tapping::Unpool, window, &[step.input(), step.output, step.gradient])
        }
        _ => return Ok(None),
    };
    gradient.map(Some)
}

/// Zeros of this shape.
pub(crate) fn zeros(c: &mut Call<'_>, shape: &[usize]) -> Result<Value> {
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
fn masked(c: &mut Call<'_>, condition: Value, gradient: Value) -> Result<Value> {
    let zero = c.scalar(0f32);
    c.select(condition, gradient, zero)
}
