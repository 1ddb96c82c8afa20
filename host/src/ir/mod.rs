//! The intermediate representation: programs of a few primitive [`Op`]s, whose shapes are all known.
//!
//! Only primitives have shape rules and a [`mod@reference`] evaluation, and only they reach a target.

pub(crate) mod bad_value;
mod blocks;
mod constant;
mod custom;
mod decoder;
mod derivatives;
mod emitter;
mod fixed_point;
mod fold_cache;
mod folding;
mod functions;
mod half;
mod liveness;
mod next_token;
mod op;
mod program;
mod quantized;
mod random;
mod real;
mod recurrence;
pub(crate) mod reference;
mod sample;
mod search;
mod shapes;
mod update;
mod window;

pub(crate) use blocks::{
    BlockGather, BlockOp, BlockWeights, PackedMatrix, activation_scales, peak, read_element,
};
pub(crate) use constant::Constant;
pub use custom::CustomKernel;
pub(crate) use decoder::{
    Attend, CACHE_BLOCK, CACHE_PANEL, CACHE_PLANES, CacheLayout, CacheShape, DecoderOp, Rotary,
    live_positions,
};
pub(crate) use emitter::Emitter;
pub(crate) use fixed_point::{FixedPointOp, Rescale};
pub(crate) use fold_cache::{CacheUser, FoldCache};
pub(crate) use folding::ConstantFolder;
pub(crate) use functions::{Binary, Bitwise, ROOT_2_OVER_PI, Unary};
pub(crate) use liveness::mark_live;
pub use next_token::Sampling;
pub(crate) use next_token::{Race, nan_logit};
pub(crate) use op::{Epilogue, Function, Op, PatchOp, Pooling, Reduction, RowOp, ViewOp};
pub(crate) use program::{Alias, Guard, Instruction, Operands, Program, Value};
pub(crate) use quantized::{
    Affine, AveragePool, Granularity, IntegerProduct, LevelMap, ProductInputs, ProductKind, ProductOutput,
    QuantizedOp, is_8_bit, levels,
};
pub(crate) use random::{Distribution, Random};
pub(crate) use real::Real;
pub(crate) use recurrence::{Activation, Cell, Recurrence, RowLayout, Sequences, StepMath};
pub(crate) use sample::{Border, Interpolation, RegionPooling, SampleOp, Units};
pub(crate) use search::SearchOp;
pub(crate) use shapes::{broadcast_shapes, joined};
pub(crate) use update::Update;
pub(crate) use window::{InputTaps, Window, WindowAxis};
