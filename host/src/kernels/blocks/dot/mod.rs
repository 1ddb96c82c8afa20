//! Dot products of four codes and four activations in each lane, for each instruction set. None can saturate.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use rten_simd::Isa;
use rten_simd::isa::GenericIsa;
use rten_simd::ops::{BitOps, IntOps, NumOps};

use crate::kernels::Simd;

/// Four quads of activations, each in a word.
pub type Step = [i32; 4];

/// The most rows in a register tile.
pub const TILE_ROW_LIMIT: usize = 6;

/// Each byte of the codes is unsigned and has `BITS` bits. Each of the activations is signed, and above -128.
pub trait CodeDot<I: Isa>: Copy {
    /// What it subtracts from each code of 8 bits.
    const BYTE_OFFSET: f32;

    /// The rows of a register tile, which is two vectors wide.
    const TILE_ROWS: usize = 4;

    /// Adds the products with one quad of `step` to unfinished `sums`, which start as zero and have room for eight calls.
    fn add<const BITS: i32>(self, sums: I::I32, codes: I::I32, step: &Step, quad: usize) -> I::I32;

    /// The sum in each lane.
    #[inline(always)]
    fn finish<const BITS: i32>(self, sums: I::I32) -> I::I32 {
        sums
    }
}

/// Code that is written once for every instruction set.
pub trait DotOp {
    fn eval<I: Isa, D: CodeDot<I>>(self, isa: I, dot: D);
}

/// Runs `op` with the best dot product that this processor has for `simd`. They all give the same sums.
#[inline]
pub fn run(simd: Simd, op: impl DotOp) {
    // SAFETY: `isa` exists only where the processor has its features, and the guards check for any others.
    unsafe {
        match simd {
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512(isa) if is_x86_feature_detected!("avx512vnni") => x86::Avx512Vnni::run(isa, op),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512(isa) => x86::Avx512::run(isa, op),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2(isa) if is_x86_feature_detected!("avxvnni") => x86::AvxVnni::run(isa, op),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2(isa) => x86::Avx2::run(isa, op),
            #[cfg(target_arch = "aarch64")]
            Simd::Neon(isa) if std::arch::is_aarch64_feature_detected!("dotprod") => {
                neon::run_with_dot_product(isa, op)
            }
            #[cfg(target_arch = "aarch64")]
            Simd::Neon(isa) => neon::run(isa, op),
            Simd::Portable(isa) => run_portable(isa, op),
        }
    }
}

#[inline(never)]
fn run_portable(isa: GenericIsa, op: impl DotOp) {
    op.eval(isa, isa);
}

type Words = <GenericIsa as Isa>::I32;

impl CodeDot<Self> for GenericIsa {
    const BYTE_OFFSET: f32 = 0.0;

    #[inline(always)]
    fn add<const BITS: i32>(self, mut sums: Words, mut codes: Words, step: &Step, quad: usize) -> Words {
        let ops = self.i32();
        let mut activations = ops.splat(step[quad]);
        for _ in 0..4 {
            let code = ops.and(ops.shift_right::<24>(codes), ops.splat(0xff));
            sums = ops.mul_add(code, ops.shift_right::<24>(activations), sums);
            (codes, activations) = (ops.shift_left::<8>(codes), ops.shift_left::<8>(activations));
        }
        sums
    }
}
