//! Lowers a program for the CPU: each instruction becomes a few tiles, each of which is a [`Kernel`].
//!
//! Each value is a [`BufferView`]: a buffer and a strided layout. Views only change the layout. Convolutions write
//! channels-last, other operators keep the order that they find, and a copy is made only when a kernel cannot read what
//! is there.

mod attention;
mod bands;
mod blocks;
mod concat;
mod conv;
mod conv_transpose;
mod decoder;
mod elementwise;
mod epilogue;
mod formula;
mod fusion;
mod gemm;
mod gemv;
mod layouts;
mod lookup;
mod next_token;
mod quantized;
mod recurrence;
mod reduction;
mod reference;
mod repack;
mod repeats;
mod resample;
mod strided_gemm;
#[cfg(test)]
mod tests;
mod tiles;
mod training;
mod view;
mod weights;
mod window;
mod winograd;

use std::sync::Arc;

use anabranch_core::{BufferId, Region};
use bands::Bands;
pub(crate) use bands::Caches;
use foldhash::{HashMap, HashMapExt};
use tiles::Nanoseconds;
use view::{BufferView, Matrix, row_major};

use crate::error::Result;
use crate::ir::{BlockOp, Function, Instruction, Op, Pooling, Program, Reduction, RowOp, is_8_bit};
pub(crate) use crate::kernels::{DotProduct, InstructionSet, Kernel};
use crate::kernels::{PanelLayout, Patches, Runs};
use crate::lower::{Builder, LoweredProgram, Lowering};
use crate::targets::{Lowered, TargetKernel};
use crate::tensor::{ALIGNMENT, DType, HugePages, Layout, PerAxis, TensorType};

/// A flag crossing between cores, and the first of the data that follows it.
const WAIT_COST: Nanoseconds = 500;

/// With less work than this, a thread loses more to moving data between cores than it gains.
const LEAST_STREAM_COST: Nanoseconds = 12_000;

#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub instruction_set: InstructionSet,
    pub dot_product: DotProduct,
    pub has_spare_adders: bool,
    pub caches: Caches,
}

impl Target {
    /// With the fastest products of bytes that go with these instructions on this processor.
    pub fn new(instruction_set: InstructionSet) -> Self {
        Self {
            instruction_set,
            dot_product: DotProduct::best(instruction_set),
            has_spare_adders: instruction_set.has_spare_adders(),
            caches: Caches::of(instruction_set),
        }
    }

    pub fn lower(self, ir: &Program, streams: usize) -> Result<Lowered> {
        let mut program = bands::lower(ir, streams, self.caches, |bands| self.lower_in(bands, ir, streams))?;
        if streams > 1 {
            decoder::replicate_small_kernels(ir, &mut program);
        }
        Ok(program)
    }

    fn lower_in(self, bands: Bands, ir: &Program, streams: usize) -> Result<(Lowered, Bands)> {
        // Growing these tables would cost more than filling them. Most instructions have a tile or two, and a weight or two.
        let mut program = LoweredProgram::new(ALIGNMENT as u64, WAIT_COST);
        program.kernels.reserve(ir.instructions.len() * streams.min(2));
        program.buffers.reserve(ir.instructions.len() * 2);
        let mut lowering = CpuLowering {
            ir,
            builder: Builder::new(ir, program, 0),
            instruction_set: self.instruction_set,
            dot_product: self.dot_product,
            has_spare_adders: self.has_spare_adders,
            streams,
            bands,
            concats: concat::Concats::of(ir),
            fusions: fusion::Fusions::of(ir),
            copies: HashMap::new(),
            packed: HashMap::new(),
            weights: HashMap::with_capacity(ir.instructions.len() / 2),
            matrix_patches: HashMap::new(),
            quantized_rows: HashMap::new(),
            streamed_tiles: Vec::new(),
            pages: HugePages::default(),
        };
        Ok((lowering.lower()?, lowering.bands))
    }
}

pub(super) fn useful_streams(cost: Nanoseconds) -> usize {
    usize::try_from(cost / LEAST_STREAM_COST).map_or(usize::MAX, |streams| streams.max(1))
}

fn has_floats(ty: &TensorType) -> bool {
    ty.dtype() == DType::F32 && ty.elements() > 0
}

struct CpuLowering<'a> {
    ir: &'a Program,
    builder: Builder<'a, TargetKernel, BufferView>,
    instruction_set: InstructionSet,
    dot_product: DotProduct,
    has_spare_adders: bool,
    streams: usize,
    bands: Bands,
    concats: concat::Concats<'a>,
    fusions: fusion::Fusions,
    /// The copies that kernels make, by source and by order of axes.
    copies: HashMap<(BufferView, PerAxis<usize>), BufferId>,
    /// The panels that kernels have packed, by the buffer and the position that they are packed from.
    packed: HashMap<(BufferId, usize), (Arc<PanelLayout>, BufferId)>,
    /// The rearranged weights, by their constants' ids.
    weights: HashMap<u64, BufferId>,
    /// Shared by all GEMMs whose left-hand sides have the same rows, depth and row stride.
    matrix_patches: HashMap<[usize; 3], Arc<Patches>>,
    /// The rows that kernels have rounded to int8 by block.
    quantized_rows: HashMap<(Matrix, Runs), BufferId>,
    /// The positions of the kernels of the latest product that streams its weights.
    streamed_tiles: Vec<usize>,
    /// Where weights are packed.
    pages: HugePages,
}

impl<'a> Lowering<'a> for CpuLowering<'a> {
    type Kernel = TargetKernel;
    type Operand = BufferView;

    fn builder(&mut self) -> &mut Builder<'a, TargetKernel, BufferView> {
        &mut self.builder
    }

    fn whole(&mut self, buffer: BufferId, ty: &TensorType) -> BufferView {
        BufferView { buffer, dtype: ty.dtype(), layout: Layout::dense(ty.shape()) }
    }

    fn materialize(&mut self, view: &BufferView) -> Result<(BufferId, Region)> {
        self.bands.enter(None);
        let dense = self.dense_in(view.clone(), row_major(view.rank()))?;
        Ok((dense.buffer, dense.read_all().region()))
    }

    fn forget_copies(&mut self) {
        self.copies.clear();
        self.packed.clear();
        self.quantized_rows.clear();
    }

    fn defers(&self, inst: &Instruction) -> bool {
        self.fusions.is_deferred(inst.output)
    }

    fn instruction(&mut self, inst: &Instruction) -> Result<BufferView> {
        let ir = self.ir;
        if let Some(found) = self.fusions.take_attention(inst.output) {
            self.bands.enter(None);
            return self.attention(inst.output, &found);
        }
        self.bands.enter(Some(inst.output));
        let mut types = inst.inputs.iter().map(|&input| ir.ty(input));
        match &inst.op {
            Op::View(view) => self.view(inst, view),
            Op::Map(Function::UnaryGrad(unary)) => self.unary_grad(inst, *unary),
            Op::Map(Function::Update(update)) => self.optimizer_update(inst, *update),
            Op::Map(Function::Cast(to)) if to.is_packed() || types.any(|ty| ty.dtype().is_packed()) => {
                self.reference(inst)
            }
            Op::Map(_) | Op::Row(_) if fusion::is_formula_step(ir, inst) => self.formula(inst),
            Op::Map(function) => Ok(self.map(inst, *function)),
            Op::Concat { axis } => Ok(self.concat(inst, *axis)),
            Op::Quantized(op) => self.quantized(inst, op),
            Op::FixedPoint(op) => self.fixed_point(inst, op),
            Op::Pool { pooling: Pooling::Max, window }
                if ir.ty(inst.inputs[0]).elements() > 0
                    && is_8_bit(ir.ty(inst.output).dtype())
                    && Patches::supports(window) =>
            {
                self.integer_max_pool(inst, window)
            }
            Op::NextToken => self.next_token(inst),
            Op::Decoder(op) => self.decoder(inst, *op),
            Op::CrossEntropyGradient => self.cross_entropy_gradient(inst),
            Op::Recurrence(recurrence) if has_floats(ir.ty(inst.inputs[0])) => {
                self.recurrence(inst, *recurrence)
            }
            Op::Blocks(BlockOp::MatMul { weights, epilogue }) => self.block_matmul(inst, weights, *epilogue),
            Op::Blocks(BlockOp::Gather(table)) => self.block_gather(inst, table),
            Op::Gather { axis } if self.is_tied(inst, *axis) => self.tied_gather(inst, *axis),
            Op::Gather { axis } | Op::Interpolate { axis } if has_floats(ir.ty(inst.inputs[0])) => {
                self.resample(inst, *axis)
            }
            _ if !types.all(has_floats) => self.reference(inst),
            Op::ConvBackwardWeights(window) => self.conv_backward_weights(inst, window),
            Op::Patch { patch_op, window } => self.patch_op(inst, *patch_op, window),
            Op::Row(op @ (RowOp::Softmax | RowOp::LogSoftmax | RowOp::Normalize { .. })) => {
                self.row_op(inst, *op)
            }
            Op::Reduce { reduction: reduction @ (Reduction::Sum | Reduction::Mean), axis } => {
                self.sum(inst, *reduction, *axis)
            }
            Op::Reduce {
                reduction: reduction @ (Reduction::Max | Reduction::Min | Reduction::Index { .. }),
                axis,
            } => self.extremum(inst, *reduction, *axis),
            Op::Row(RowOp::CumSum { exclusive, reverse }) => self.cumulative_sum(inst, *exclusive, *reverse),
            Op::MatMul { transposed_rhs, epilogue } => self.matmul(inst, *transposed_rhs, *epilogue),
            Op::ConvTranspose { window, groups } => self.conv_transpose(inst, window, *groups),
            Op::Conv { window, .. } | Op::Pool { window, .. } if !Patches::supports(window) => {
                self.reference(inst)
            }
            Op::Conv { window, groups, epilogue } => self.conv(inst, window, *groups, *epilogue),
            Op::Pool { pooling: pooling @ (Pooling::Max | Pooling::Average { .. }), window } => {
                self.pool(inst, window, *pooling)
            }
            _ => self.reference(inst),
        }
    }
}
