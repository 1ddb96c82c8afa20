//! A decoder's kernels, but for its products with weights: the cache and attention to it, rotary embeddings and RMS
//! normalisation.

mod append;
mod attention;
mod merge;
mod normalization;
mod product;
mod queries;
mod rotary;
mod softmax;

pub(crate) use append::Append;
pub(crate) use attention::CacheAttention;
use merge::MergeParts;
pub(crate) use normalization::RmsNorm;
pub(crate) use rotary::{RotaryTile, TokenAxis};
use rten_simd::{Isa, SimdOp};

use super::{Rows, Simd};
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub enum DecoderKernel {
    Append(Append),
    Attention(CacheAttention),
    MergeParts(MergeParts),
    RmsNorm(RmsNorm),
    Rotary(RotaryTile),
}

impl DecoderKernel {
    pub fn has_scratch(&self) -> bool {
        matches!(self, Self::Attention(_))
    }

    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) -> Result<()> {
        match self {
            Self::Append(kernel) => kernel.run(reads, out.into_slice()),
            Self::Attention(kernel) => kernel.run(simd, reads, scratch, out),
            Self::MergeParts(kernel) => {
                simd.vectorize(
                    #[inline(always)]
                    || kernel.run(reads, out.into_slice()),
                );
                Ok(())
            }
            Self::RmsNorm(kernel) => {
                simd.vectorize(
                    #[inline(always)]
                    || kernel.run(reads, out.into_slice()),
                );
                Ok(())
            }
            Self::Rotary(tile) => simd.run(Rotate { tile, reads, out: out.into_slice() }),
        }
    }
}

struct Rotate<'a> {
    tile: &'a RotaryTile,
    reads: &'a [&'a [u8]],
    out: &'a mut [f32],
}

impl SimdOp for Rotate<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Result<()> {
        self.tile.run(isa, self.reads, self.out)
    }
}
