//! A kernel as data, and the one `match` that runs it.

use std::sync::Arc;

use super::{
    AttentionTile, BlockGemm, ColumnKernel, CrossEntropyGradient, DecoderKernel, DotConv, Elementwise,
    Extremum, FormulaTile, FusedEpilogue, Gemm, Gemv, IntegerRecurrence, Lookup, NarrowGroups,
    OptimizerUpdate, OverlapAdd, Pad, PanelLayout, PatchKernel, QuantizeRows, QuantizedKernel,
    RecurrenceTile, ResampleTile, RowKernel, Rows, Simd, StridedGemm, StridedRhs, Sum, Transpose, UnaryGrad,
    WindowTile, Winograd,
};
use crate::error::Result;
use crate::ir::reference::{Evaluator, typed};

/// The most ranges that a kernel reads.
pub(crate) const READ_LIMIT: usize = 8;

/// One tile of an operator. It reads plain ranges, and writes one region of another buffer. Its positions count from
/// the starts of those, and what the tiles of an operator have in common is behind an `Arc`.
#[derive(Debug)]
pub(crate) enum Kernel {
    Gemm(Gemm),
    StridedGemm(StridedGemm),
    Gemv(Gemv),
    BlockGemm(BlockGemm),
    QuantizeRows(QuantizeRows),
    Lookup(Lookup),
    Attention(AttentionTile),
    Decoder(DecoderKernel),
    DotConv(DotConv),
    NarrowGroups(NarrowGroups),
    Winograd(Winograd),
    /// Packs a right-hand side that changes from run to run.
    PackPanels {
        layout: Arc<PanelLayout>,
        first_panel: usize,
    },
    Pad {
        pad: Arc<Pad>,
        first_line: usize,
    },
    OverlapAdd {
        overlap_add: Arc<OverlapAdd>,
        first_pixel: usize,
    },
    DepthwiseConv {
        tile: WindowTile,
        epilogue: FusedEpilogue,
    },
    MaxPool(WindowTile),
    /// `scales` has the reciprocal of the divisor of each output of an image.
    AveragePool {
        tile: WindowTile,
        scales: Arc<Vec<f32>>,
    },
    Elementwise(Elementwise),
    Formula(FormulaTile),
    Transpose(Transpose),
    Column(ColumnKernel),
    Extremum(Extremum),
    Resample(ResampleTile),
    /// Softmax or layer normalisation.
    Row(RowKernel),
    Sum(Sum),
    NextToken,
    Recurrence(RecurrenceTile),
    IntegerRecurrence(IntegerRecurrence),
    Quantized(Box<QuantizedKernel>),
    /// Im2col, col2im, or the gradient of a max pooling.
    Patch(PatchKernel),
    CrossEntropyGradient(CrossEntropyGradient),
    UnaryGrad(UnaryGrad),
    OptimizerUpdate(OptimizerUpdate),
    /// An operator with no tuned kernel.
    Reference {
        evaluator: Arc<Evaluator>,
        first_element: usize,
    },
}

impl Kernel {
    /// Takes the bytes that it declared, in order. `simd` is the instruction set that it was lowered for.
    #[inline(always)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) -> Result<()> {
        match self {
            Self::Gemm(gemm) => gemm.run(simd, reads, scratch, out),
            Self::StridedGemm(gemm) => gemm.run(simd, reads, out),
            Self::Gemv(gemv) => gemv.run(simd, reads, out),
            Self::BlockGemm(gemm) => gemm.run(simd, reads, scratch, out),
            Self::QuantizeRows(kernel) => kernel.run(simd, typed(reads[0]), out.into_slice()),
            Self::Lookup(lookup) => lookup.run(reads, out.into_slice())?,
            Self::Attention(tile) => tile.run(simd, reads, bytemuck::cast_slice_mut(scratch), out),
            Self::Decoder(kernel) => kernel.run(simd, reads, scratch, out)?,
            Self::DotConv(kernel) => kernel.run(simd, reads, out),
            Self::NarrowGroups(kernel) => kernel.run(simd, reads, out),
            Self::Winograd(winograd) => winograd.run(simd, reads, bytemuck::cast_slice_mut(scratch), out),
            Self::PackPanels { layout, first_panel } => {
                layout.pack(simd, typed(reads[0]), out.into_slice(), *first_panel)
            }
            Self::Pad { pad, first_line } => pad.run(typed(reads[0]), out.into_slice(), *first_line),
            Self::OverlapAdd { overlap_add, first_pixel } => overlap_add.run(simd, reads, out, *first_pixel),
            Self::DepthwiseConv { tile, epilogue } => tile.depthwise_conv(simd, epilogue, reads, out),
            Self::MaxPool(tile) => tile.max_pool(simd, reads, out),
            Self::AveragePool { tile, scales } => tile.average_pool(simd, scales, reads, out),
            Self::Elementwise(kernel) => kernel.run(simd, reads, out)?,
            Self::Formula(tile) => tile.run(simd, reads, out),
            Self::Transpose(kernel) => kernel.run(simd, reads[0], out),
            Self::Column(kernel) => simd.run_kernel(kernel, reads, out.into_slice()),
            Self::Extremum(kernel) => kernel.run(simd, reads[0], out.into_slice()),
            Self::Resample(tile) => simd.run_kernel(tile, reads, out.into_slice()),
            Self::Row(kernel) => kernel.run(simd, reads, out),
            Self::IntegerRecurrence(kernel) => kernel.run(simd, reads, scratch, out.into_slice())?,
            Self::Recurrence(tile) => tile.run(simd, reads, out.into_slice())?,
            Self::Quantized(kernel) => kernel.run(simd, reads, scratch, out),
            Self::Sum(kernel) => simd.run_kernel(kernel, reads, out.into_slice()),
            Self::NextToken => {
                out.into_slice()[0] =
                    super::next_token::next_token(simd, reads, bytemuck::cast_slice_mut(scratch))?
            }
            Self::Patch(kernel) => simd.run_kernel(kernel, reads, out.into_slice()),
            Self::CrossEntropyGradient(kernel) => kernel.run(simd, reads, out.into_slice())?,
            Self::UnaryGrad(kernel) => simd.run_kernel(kernel, reads, out.into_slice()),
            Self::OptimizerUpdate(kernel) => simd.run_kernel(kernel, reads, out.into_slice()),
            Self::Reference { evaluator, first_element } => {
                evaluator.run(reads, out.into_slice(), *first_element)?
            }
        }
        Ok(())
    }

    /// About how much of the heap it holds. A table that kernels share is divided among them.
    pub fn heap_bytes(&self) -> usize {
        /// For a few items to each axis or operand.
        const SHORT_LIST_BYTES: usize = 128;
        match self {
            Self::Gemm(Gemm { patches, blocks, .. }) => {
                share(patches, patches.heap_bytes())
                    + if blocks.spilled() { size_of_val(&blocks[..]) } else { 0 }
            }
            Self::Winograd(Winograd { patches, .. })
            | Self::DotConv(DotConv { patches, .. })
            | Self::NarrowGroups(NarrowGroups { patches, .. })
            | Self::DepthwiseConv { tile: WindowTile { patches, .. }, .. }
            | Self::MaxPool(WindowTile { patches, .. }) => share(patches, patches.heap_bytes()),
            Self::AveragePool { tile, scales } => {
                share(&tile.patches, tile.patches.heap_bytes()) + share(scales, size_of_val(&scales[..]))
            }
            Self::StridedGemm(StridedGemm { rhs: StridedRhs::Im2Col { table, .. }, .. })
            | Self::Patch(PatchKernel { table, .. }) => share(table, table.heap_bytes()),
            Self::Gemv(gemv) => gemv.lookahead.heap_bytes(),
            Self::Lookup(lookup) => lookup.heap_bytes(),
            Self::QuantizeRows(_) => 0,
            Self::BlockGemm(gemm) => share(&gemm.panels, gemm.panels.heap_bytes()) + gemm.method.heap_bytes(),
            Self::PackPanels { layout, .. } => share(layout, 0),
            Self::Pad { pad, .. } => share(pad, 0),
            Self::OverlapAdd { overlap_add, .. } => share(overlap_add, overlap_add.heap_bytes()),
            Self::Reference { evaluator, .. } => share(evaluator, SHORT_LIST_BYTES),
            Self::Quantized(kernel) => kernel.heap_bytes(),
            Self::Attention(tile) => share(&tile.attention, tile.attention.heap_bytes()),
            Self::Resample(ResampleTile { resampling, .. }) => {
                share(resampling, size_of_val(&resampling.indices[..]) + size_of_val(&resampling.weights[..]))
            }
            Self::Formula(tile) => share(&tile.formula, tile.formula.heap_bytes()),
            Self::Elementwise(_) | Self::Transpose(_) => SHORT_LIST_BYTES,
            Self::StridedGemm(_)
            | Self::Decoder(_)
            | Self::Column(_)
            | Self::Extremum(_)
            | Self::Row(_)
            | Self::Recurrence(_)
            | Self::IntegerRecurrence(_)
            | Self::Sum(_)
            | Self::NextToken
            | Self::CrossEntropyGradient(_)
            | Self::UnaryGrad(_)
            | Self::OptimizerUpdate(_) => 0,
        }
    }
}

/// One holder's share of a table that itself holds `heap_bytes`.
pub(super) fn share<T>(table: &Arc<T>, heap_bytes: usize) -> usize {
    (size_of::<T>() + heap_bytes) / Arc::strong_count(table)
}
