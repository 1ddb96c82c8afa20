//! The reference evaluation of every primitive. It folds constants, runs whatever a device has no tuned kernel
//! for, and is what tuned kernels are tested against.
//!
//! An [`Evaluator`] can compute any range of its output, so that it can be tiled, and it never allocates.

mod blocks;
mod decoder;
mod eliminate;
mod fixed_point;
mod fold;
mod index;
mod loss;
mod map;
mod next_token;
mod patch;
mod product;
mod quantized;
mod recurrence;
mod reduce;
mod sample;
mod scalar;
mod search;
mod walk;

pub(crate) use loss::class_of;
pub(crate) use map::Map;
use scalar::{with_bits, with_real, with_scalar};
use smallvec::SmallVec;
pub(crate) use walk::Walk;

use super::{DecoderOp, FixedPointOp, Function, Op, Recurrence, ViewOp};
use crate::error::Result;
use crate::tensor::{Layout, Tensor, TensorType, cast, mend_bools};
pub(crate) use crate::tensor::{typed, typed_mut};

/// A primitive, ready for row-major inputs of particular types.
#[derive(Debug)]
pub(crate) struct Evaluator {
    op: Op,
    inputs: SmallVec<[TensorType; 2]>,
    output: TensorType,
    map: Option<Map>,
}

/// One call of an evaluator. The output to fill is passed beside it.
#[derive(Clone, Copy)]
struct Task<'a> {
    types: &'a [TensorType],
    inputs: &'a [&'a [u8]],
    output: &'a TensorType,
    /// The row-major number of the first element to compute.
    first: usize,
}

impl<'a> Task<'a> {
    fn input<T: bytemuck::Pod>(&self, input: usize) -> &'a [T] {
        typed(self.inputs[input])
    }

    fn shape(&self, input: usize) -> &'a [usize] {
        self.types[input].shape()
    }

    /// Sets each element of `out` to `compute` of its number.
    fn fill<T>(&self, out: &mut [T], compute: impl Fn(usize) -> T) {
        out.iter_mut().zip(self.first..).for_each(|(element, number)| *element = compute(number));
    }
}

impl Evaluator {
    pub fn new(op: &Op, inputs: &[&TensorType]) -> Result<Self> {
        let output = op.output_type(inputs)?;
        let dense = |ty: &TensorType| Layout::dense(ty.shape());
        let map = match op {
            Op::Map(Function::Cast(_)) => None,
            Op::Map(function) => {
                let operands: SmallVec<[_; 3]> =
                    inputs.iter().map(|ty| (ty.dtype(), dense(ty).broadcast(output.shape()))).collect();
                Some(Map::new(*function, &operands))
            }
            Op::View(view) => {
                let layout = view.of(&dense(inputs[0])).unwrap_or_else(|| dense(&output));
                Some(Map::new(Function::Cast(output.dtype()), &[(output.dtype(), layout)]))
            }
            _ => None,
        };
        Ok(Self { op: op.clone(), inputs: inputs.iter().map(|&ty| ty.clone()).collect(), output, map })
    }

    /// A range of the output starts and ends on a multiple of this many elements.
    pub fn granule(&self) -> usize {
        match self.op {
            Op::Recurrence(_) if Recurrence::is_quantized(&self.inputs) => self.output.elements(),
            Op::Decoder(DecoderOp::Append) => self.output.elements(),
            Op::Decoder(_)
            | Op::Recurrence(_)
            | Op::Row(_)
            | Op::Sample(_)
            | Op::Search(_)
            | Op::FixedPoint(FixedPointOp::Softmax { .. }) => self.output.shape()[self.output.rank() - 1],
            Op::Eliminate => self.output.stride(0),
            Op::Fold(_) => self.output.stride(1),
            Op::ScatterNd(_) | Op::Random(_) => self.output.elements(),
            _ if self.output.dtype().is_packed() => 2,
            _ => 1,
        }
    }

    /// Fills `out` with the output's elements from number `first` on. Only values can make it fail: an
    /// index out of range, or an integer divided by zero.
    pub fn run(&self, inputs: &[&[u8]], out: &mut [u8], first: usize) -> Result<()> {
        let task = Task { types: &self.inputs, inputs, output: &self.output, first };
        let dtype = self.inputs[0].dtype();
        match &self.op {
            _ if out.is_empty() => (),
            Op::Custom(_) | Op::CustomResult(_) | Op::DrawCounter => {
                unreachable!("a closure has no reference evaluation")
            }
            Op::Map(Function::Cast(to)) => cast(dtype, inputs[0], first, *to, out),
            Op::Map(_) | Op::View(_) => self.map.iter().try_for_each(|map| map.run(inputs, out, first))?,
            Op::BitCast(to) => {
                out.copy_from_slice(&inputs[0][to.element().bytes_for(first)..][..out.len()]);
                mend_bools(*to, out);
            }
            Op::Concat { axis } => with_bits!(dtype, T => index::concat::<T>(task, *axis, typed_mut(out))),
            Op::Gather { axis } => with_bits!(dtype, T => index::gather::<T>(task, *axis, typed_mut(out)))?,
            Op::Interpolate { axis } => {
                with_real!(dtype, T => index::interpolate::<T>(task, *axis, typed_mut(out)))?
            }
            Op::GatherElements { axis } => {
                with_bits!(dtype, T => index::gather_elements::<T>(task, *axis, typed_mut(out)))?
            }
            Op::GatherNd { batch_dims } => {
                with_bits!(dtype, T => index::gather_nd::<T>(task, *batch_dims, typed_mut(out)))?
            }
            Op::ScatterNd(None) => {
                with_bits!(dtype, T => index::scatter_nd::<T>(task, typed_mut(out), |_, update| update))?
            }
            Op::ScatterNd(Some(merge)) => {
                with_scalar!(dtype, T => index::scatter_nd::<T>(task, typed_mut(out), index::merger(*merge)))?
            }
            Op::Reduce { reduction, axis } => {
                with_scalar!(dtype, T => reduce::reduce::<T>(task, *reduction, *axis, out));
                mend_bools(self.output.dtype(), out);
            }
            Op::Quantized(op) => quantized::run(task, op, out),
            Op::FixedPoint(op) => fixed_point::run(task, op, out),
            Op::Blocks(op) => blocks::run(task, op, out)?,
            Op::Decoder(op) => decoder::run(task, *op, out)?,
            Op::Random(random) => random.fill(task.input(0)[0], out),
            Op::NextToken => next_token::run(task, typed_mut(out))?,
            Op::Row(op) => reduce::rows(task, *op, out),
            Op::Sample(op) => with_real!(dtype, T => sample::run::<T>(task, *op, typed_mut(out)))?,
            Op::Eliminate => with_real!(dtype, T => eliminate::run::<T>(task, typed_mut(out))),
            Op::Fold(window) => with_scalar!(dtype, T => fold::run::<T>(task, window, typed_mut(out))),
            Op::Search(op) => search::run(task, *op, typed_mut(out))?,
            Op::MatMul { transposed_rhs, epilogue } => {
                with_scalar!(dtype, T => product::matmul::<T>(task, *transposed_rhs, typed_mut(out)))?;
                product::apply_epilogue(task, *epilogue, self.output.rank() - 1, out);
            }
            Op::Conv { window, groups, epilogue } => {
                with_real!(dtype, T => product::conv::<T>(task, window, *groups, typed_mut(out)));
                product::apply_epilogue(task, *epilogue, 1, out);
            }
            Op::ConvTranspose { window, groups } => {
                with_real!(dtype, T => product::conv_transpose::<T>(task, window, *groups, typed_mut(out)))
            }
            Op::Pool { pooling, window } => {
                with_scalar!(dtype, T => reduce::pool::<T>(task, *pooling, window, out))
            }
            Op::Patch { patch_op, window } => patch::run(task, *patch_op, window, typed_mut(out)),
            Op::ConvBackwardWeights(window) => product::conv_backward_weights(task, window, typed_mut(out)),
            Op::Recurrence(op) if Recurrence::is_quantized(inputs) => {
                recurrence::run_quantized(task, op, typed_mut(out))?
            }
            Op::Recurrence(op) => with_real!(dtype, T => recurrence::run::<T>(task, op, typed_mut(out)))?,
            Op::CrossEntropy => loss::cross_entropy(task, typed_mut(out))?,
            Op::CrossEntropyGradient => loss::cross_entropy_gradient(task, typed_mut(out))?,
        }
        Ok(())
    }
}

/// The whole output of `op`.
pub(crate) fn evaluate(op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
    if let Op::View(ViewOp::Reshape(shape)) = op {
        return inputs[0].reshaped(shape);
    }
    let evaluator =
        Evaluator::new(op, &inputs.iter().map(|tensor| tensor.ty()).collect::<SmallVec<[_; 4]>>())?;
    let mut output = Tensor::zeros(&evaluator.output)?;
    evaluator.run(
        &inputs.iter().map(|tensor| tensor.bytes()).collect::<SmallVec<[_; 4]>>(),
        output.bytes_mut(),
        0,
    )?;
    Ok(output)
}
