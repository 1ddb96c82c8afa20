//! The kernels of quantised tensors. Their integer arithmetic is exact, and their images are channels-last.

mod convert;
mod depthwise;
mod dot;
mod epilogue;
mod fixed_point;
mod gather;
mod gemm;
mod lanes;
mod levels;
mod microkernel;
mod narrow;
mod panels;
mod planes;
mod pool;
mod recurrence;
mod schedule;
mod sum;
#[cfg(test)]
mod tests;
mod winograd;

use std::sync::Arc;

pub use convert::Conversion;
pub use depthwise::{DEPTHWISE_TAP_LIMIT, IntegerDepthwise};
pub use dot::DotProduct;
pub use epilogue::IntegerEpilogue;
pub use gemm::IntegerGemm;
pub use panels::IntegerPanels;
pub use planes::Planes;
pub use recurrence::IntegerRecurrence;
pub use winograd::{IntegerFilters, IntegerWinograd};

use super::kernel::share;
use super::{InstructionSet, Rows, Simd, WindowTile};
use crate::ir::reference::typed;
use crate::ir::{AveragePool, FixedPointOp, LevelMap};
use crate::tensor::DType;

/// A `dtype` is that of the first read.
#[derive(Debug)]
pub enum QuantizedKernel {
    Quantize(Conversion),
    Dequantize(Conversion),
    Range,
    Map {
        map: LevelMap,
        dtypes: [DType; 2],
    },
    /// Packs a right-hand side that changes from run to run.
    PackPanels {
        layout: Arc<IntegerPanels>,
        first_panel: usize,
    },
    Gemm(IntegerGemm),
    Winograd(IntegerWinograd),
    DepthwiseConv(IntegerDepthwise),
    Interleave(Planes),
    /// A lookup, or TFLite's arithmetic on two inputs of one shape.
    FixedPointMap(FixedPointOp),
    FixedPointPool {
        tile: WindowTile,
        op: FixedPointOp,
    },
    MaxPool {
        tile: WindowTile,
        dtype: DType,
    },
    AveragePool {
        tile: WindowTile,
        pool: AveragePool,
        dtype: DType,
    },
}

impl QuantizedKernel {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        match self {
            Self::Quantize(conversion) => conversion.quantize(simd, reads, out.into_slice()),
            Self::Dequantize(conversion) => conversion.dequantize(simd, reads, out.into_slice()),
            Self::Range => out.into_slice().copy_from_slice(&levels::range(simd, typed(reads[0]))),
            Self::Map { map, dtypes } => convert::map(simd, map, *dtypes, reads, out.into_slice()),
            Self::PackPanels { layout, first_panel } => layout.pack(reads[0], out.into_slice(), *first_panel),
            Self::Gemm(gemm) => gemm.run(simd, reads, scratch, out),
            Self::Winograd(winograd) => winograd.run(simd, reads, scratch, out),
            Self::DepthwiseConv(conv) => conv.run(simd, reads, out),
            Self::Interleave(planes) => planes.interleave(simd, reads[0], out.into_slice()),
            Self::FixedPointMap(op) => fixed_point::map(simd, op, reads, out),
            Self::FixedPointPool { tile, op } => fixed_point::pool(simd, tile, op, reads[0], out),
            Self::MaxPool { tile, dtype } => pool::max(simd, tile, *dtype, reads[0], out),
            Self::AveragePool { tile, pool, dtype } => pool::average(simd, tile, pool, *dtype, reads[0], out),
        }
    }

    /// About how much of the heap it takes, being boxed.
    pub fn heap_bytes(&self) -> usize {
        let tables = match self {
            Self::Gemm(IntegerGemm { patches, blocks, .. }) => {
                share(patches, patches.heap_bytes()) + size_of_val(&blocks[..])
            }
            Self::Winograd(IntegerWinograd { patches, .. }) => share(patches, patches.heap_bytes()),
            Self::DepthwiseConv(IntegerDepthwise { tile, .. })
            | Self::FixedPointPool { tile, .. }
            | Self::MaxPool { tile, .. }
            | Self::AveragePool { tile, .. } => share(&tile.patches, tile.patches.heap_bytes()),
            Self::PackPanels { layout, .. } => share(layout, 0),
            Self::FixedPointMap(FixedPointOp::Lookup { table, .. }) => share(table, 0),
            Self::Quantize(_)
            | Self::Dequantize(_)
            | Self::Range
            | Self::Map { .. }
            | Self::Interleave(_)
            | Self::FixedPointMap(_) => 0,
        };
        size_of::<Self>() + tables
    }
}

impl DotProduct {
    /// Those that go with an instruction set, fastest first. Every processor with that set has the last.
    pub fn all_for(instruction_set: InstructionSet) -> &'static [Self] {
        match instruction_set {
            InstructionSet::Avx512 => &[Self::Avx512Vnni, Self::Avx512],
            InstructionSet::Avx2 => &[Self::AvxVnni, Self::Avx2],
            InstructionSet::Neon => &[Self::NeonDot, Self::Neon],
            InstructionSet::Portable => &[Self::Portable],
        }
    }

    /// The fastest of those that this processor has, or else the last.
    pub fn best(instruction_set: InstructionSet) -> Self {
        let all = Self::all_for(instruction_set);
        all.iter().copied().find(|dot| dot.is_available()).unwrap_or(all[all.len() - 1])
    }
}
