//! Turns a program's instructions into tiles.
//!
//! Each value has a [`Place`]: a buffer and a strided layout. Views only change the layout. Convolutions
//! write channels-last, other operators keep the order that they find, and a copy is made only when a kernel
//! cannot read what is there.

mod addends;
mod concat;
mod elementwise;
mod job;
mod places;
mod product;
mod stretches;
mod strided;
#[cfg(test)]
mod tests;
mod tiles;
mod training;
mod weights;
mod window;
mod winograd;

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::{BufferId, Region};
use places::Place;
use tiles::Tiles;

use crate::error::Result;
use crate::ir::{Constant, Function, Instruction, Op, Pooling, Program, Reduction, RowOp, Value};
use crate::kernels::{Patches, Simd};
use crate::lower::{Builder, HostFn, Lowering as _};
use crate::plan::Label;
use crate::targets::{Lowered, TargetKernel};
use crate::tensor::{DType, Layout, TensorType};

struct Lowering<'a> {
    program: &'a Program,
    simd: Simd,
    tiles: Tiles<'a>,
    /// Where each concatenation goes whose parts have been sent there.
    places: HashMap<Value, Place>,
    /// For a value that only a concatenation uses: that instruction, and where along its axis the value goes.
    joins: HashMap<Value, (&'a Instruction, usize)>,
    /// Copies already made, by source and order; packed panels have no order.
    copies: HashMap<(Place, Option<Vec<usize>>), Place>,
    /// The buffer of each rearranged weight, by its id.
    weights: HashMap<u64, BufferId>,
}

#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub simd: Simd,
}

pub(crate) enum Kernel {
    /// Reads plain ranges, and then writes one region of another buffer.
    Tile(crate::kernels::Kernel),
    WithScratch(Box<HostFn>),
}

impl Target {
    pub fn lower(self, program: &Program, streams: usize) -> Result<Lowered> {
        let (tiles, joins) = (Tiles::new(program, streams), concat::joins(program));
        let (places, copies) = (HashMap::new(), HashMap::new());
        Lowering { program, simd: self.simd, tiles, places, joins, copies, weights: HashMap::new() }.lower()
    }
}

/// With fewer nanoseconds of work than this, a thread loses more to moving data between cores than it gains.
const LEAST_STREAM_COST: u64 = 12_000;

pub(super) fn useful_streams(cost: u64) -> usize {
    usize::try_from(cost / LEAST_STREAM_COST).map_or(usize::MAX, |streams| streams.max(1))
}

impl<'a> crate::lower::Lowering<'a> for Lowering<'a> {
    type Kernel = TargetKernel;
    type Operand = Place;

    fn builder(&mut self) -> &mut Builder<'a, TargetKernel, Place> {
        &mut self.tiles.builder
    }

    fn whole(&mut self, slot: BufferId, ty: &TensorType) -> Place {
        Place { slot, dtype: ty.dtype(), layout: Layout::dense(ty.shape()) }
    }

    fn constant(&mut self, name: &Arc<str>, constant: &Constant) -> Place {
        constant.keep_plain();
        let buffer = self.builder().add_constant(Label::new(name.clone(), ""), constant.clone());
        self.whole(buffer, constant.ty())
    }

    fn materialize(&mut self, place: &Place) -> Result<(BufferId, Region)> {
        let dense = self.dense_in(place, &places::row_major(place.rank()))?;
        let (buffer, bytes) = if dense.layout.elements() == 0 { dense.read(0..0) } else { dense.read_all() };
        Ok((buffer, tiles::region(bytes)))
    }

    fn instruction(&mut self, inst: &Instruction) -> Result<Place> {
        let mut types = inst.inputs.iter().map(|&input| self.program.ty(input));
        let is_tunable = types.all(|ty| ty.dtype() == DType::F32 && ty.elements() > 0);
        match &inst.op {
            Op::View(view) => self.view(inst, view),
            Op::Map(Function::UnaryGrad(unary)) => self.chain(inst, *unary),
            Op::Map(Function::Update(update)) => self.update(inst, *update),
            Op::Map(function) => self.map(inst, *function),
            Op::Concat { axis } => self.concat(inst, *axis),
            Op::CrossEntropyGradient => self.cross_entropy_gradient(inst),
            _ if !is_tunable => self.plain(inst),
            Op::ConvBackwardWeights(window) => self.conv_backward_weights(inst, window),
            Op::Patch { patch_op, window } => self.taps(inst, *patch_op, window),
            Op::Row(op @ (RowOp::Softmax | RowOp::LogSoftmax | RowOp::Normalize { .. })) => {
                self.rows(inst, *op)
            }
            Op::Reduce { reduction: reduction @ (Reduction::Sum | Reduction::Mean), axis } => {
                self.sum(inst, *reduction, *axis)
            }
            Op::MatMul { transposed_rhs, epilogue } => self.matmul(inst, *transposed_rhs, *epilogue),
            Op::ConvTranspose { window, groups } => self.conv_transpose(inst, window, *groups),
            Op::Conv { window, .. } | Op::Pool { window, .. } if !Patches::can_serve(window) => {
                self.plain(inst)
            }
            Op::Conv { window, groups, epilogue }
                if self.program.ty(inst.inputs[1]).shape()[..2] == [*groups, 1] =>
            {
                self.depthwise(inst, window, *epilogue)
            }
            Op::Conv { window, groups, epilogue } => self.conv(inst, window, *groups, *epilogue),
            Op::Pool { pooling: pooling @ (Pooling::Max | Pooling::Average { .. }), window } => {
                self.pool(inst, window, *pooling)
            }
            _ => self.plain(inst),
        }
    }
}
