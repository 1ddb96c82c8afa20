//! The CPU's kernels, each written once over a portable SIMD interface. The tuned ones work on `f32` or on quantised
//! integers, and their images are channels-last.

mod activation;
mod attention;
mod blocks;
mod bundle;
mod columns;
mod decoder;
mod dot_conv;
mod elementary;
mod elementwise;
mod epilogue;
mod erf;
mod extremum;
mod formula;
mod gemm;
mod gemv;
mod im2col;
mod interleave;
mod kernel;
mod lookup;
mod microkernel;
mod narrow_groups;
mod next_token;
mod output;
mod overlap_add;
mod pack;
mod pad;
mod patches;
mod quantized;
mod recurrence;
mod reduction;
mod resample;
mod simd;
mod sine;
mod strided_gemm;
mod stripes;
mod training;
mod transpose;
mod window;
mod winograd;

#[cfg(test)]
pub(crate) use activation::Activate;
pub(crate) use attention::{
    Attention, AttentionTile, Hiding, Mask, MaskBase, MaskTest, MatrixStack, ScoreStep,
};
pub(crate) use blocks::{BlockGemm, BlockMethod, BlockPanels, QuantizeRows, Runs, SlotLayout};
pub(crate) use columns::{ColumnKernel, ColumnOp, MOMENT_ROWS};
pub(crate) use decoder::{Append, CacheAttention, DecoderKernel, RmsNorm, RotaryTile, TokenAxis};
pub(crate) use dot_conv::{DOT_PATCHES, DotConv, FILTER_LIMIT};
pub(crate) use elementwise::Elementwise;
pub(crate) use epilogue::FusedEpilogue;
pub(crate) use extremum::Extremum;
pub(crate) use formula::{Formula, FormulaTile, Register, STEP_LIMIT, Step};
pub(crate) use gemm::{Gemm, GemmBlock, PairedWeights, Pairing};
pub(crate) use gemv::Gemv;
pub(crate) use im2col::{Im2ColTable, PatchKernel};
pub(crate) use kernel::{Kernel, READ_LIMIT};
pub(crate) use lookup::{Lookup, Table};
pub(crate) use microkernel::TILE_ROWS;
pub(crate) use narrow_groups::{GroupLayout, NarrowGroups};
pub(crate) use output::Rows;
pub(crate) use overlap_add::OverlapAdd;
pub(crate) use pack::PanelLayout;
pub(crate) use pad::Pad;
pub(crate) use patches::Patches;
pub(crate) use quantized::{
    Conversion, DEPTHWISE_TAP_LIMIT, DotProduct, IntegerDepthwise, IntegerEpilogue, IntegerFilters,
    IntegerGemm, IntegerPanels, IntegerRecurrence, IntegerWinograd, Planes, QuantizedKernel,
};
pub(crate) use recurrence::RecurrenceTile;
pub(crate) use reduction::{RowKernel, Sum};
pub(crate) use resample::{ResampleTile, Resampling};
pub(crate) use simd::{InstructionSet, Simd};
pub(crate) use strided_gemm::{StridedGemm, StridedRhs};
pub(crate) use stripes::{Lookahead, STRIPES};
pub(crate) use training::{CrossEntropyGradient, OptimizerUpdate, UnaryGrad};
pub(crate) use transpose::Transpose;
pub(crate) use window::WindowTile;
pub(crate) use winograd::{Algorithm, FilterTransform, GRID_LIMIT, Guard, Winograd};
