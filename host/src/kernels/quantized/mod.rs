//! The kernels of quantised tensors. Their integer arithmetic is exact, and their images are channels-last.

mod convert;
mod depthwise;
mod epilogue;
mod gemm;
mod lanes;
mod levels;
mod microkernel;
mod panels;
mod pool;
mod recurrence;

use std::sync::Arc;

pub use convert::Conversion;
pub use depthwise::DEPTHWISE_TAP_LIMIT;
pub use epilogue::IntegerEpilogue;
pub use gemm::IntegerGemm;
#[cfg(target_arch = "aarch64")]
pub(super) use microkernel::sdot;
pub use microkernel::{DotProduct, LANES};
pub use panels::IntegerPanels;
pub use recurrence::IntegerRecurrence;

use super::kernel::share;
use super::{InstructionSet, Rows, Simd, WindowTile};
use crate::ir::reference::typed;
use crate::ir::{AveragePool, LevelMap};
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
    DepthwiseConv {
        tile: WindowTile,
        epilogue: IntegerEpilogue,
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
            Self::DepthwiseConv { tile, epilogue } => depthwise::run(simd, tile, epilogue, reads, out),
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
            Self::DepthwiseConv { tile, .. }
            | Self::MaxPool { tile, .. }
            | Self::AveragePool { tile, .. } => share(&tile.patches, tile.patches.heap_bytes()),
            Self::PackPanels { layout, .. } => share(layout, 0),
            Self::Quantize(_) | Self::Dequantize(_) | Self::Range | Self::Map { .. } => 0,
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
