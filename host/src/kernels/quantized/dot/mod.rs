//! Dot products of four bytes, or of two words, in each lane: all that an instruction set supplies to the integer kernels.
//!
//! None of them saturates. Without VNNI, x86 has only `vpmaddubsw`, which can, so there the weights decide which of
//! three sequences multiplies them.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::lanes::{LANES, SIGN, Sums};

/// The bytes in a lane. They are one step along the depth of a product.
pub const QUAD: usize = 4;

/// The instructions that multiply 8-bit integers, whether or not this processor has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DotProduct {
    Avx512Vnni,
    Avx512,
    AvxVnni,
    Avx2,
    NeonDot,
    Neon,
    Portable,
}

impl DotProduct {
    pub fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.is_available() && is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512bw"),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => std::arch::is_aarch64_feature_detected!("dotprod"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => true,
            _ => false,
        }
    }

    /// The lanes of its vector, which are the columns of a panel.
    #[inline(always)]
    pub const fn width(self) -> usize {
        if let Self::Avx2 = self { LANES / 2 } else { LANES }
    }

    /// The rows and the panels of the GEMM's register tile. The portable one is cut like VNNI's, and so tests that.
    #[inline(always)]
    pub const fn tile(self) -> [usize; 2] {
        match self {
            Self::Avx512Vnni | Self::Portable => [8, 3],
            Self::Avx512 | Self::Avx2 => [8, 1],
            Self::AvxVnni | Self::NeonDot | Self::Neon => [6, 1],
        }
    }

    /// The rows of a register tile whose operands are words, for [`LANES`] columns.
    #[inline(always)]
    pub const fn word_tile_rows(self) -> usize {
        if let Self::Avx512Vnni | Self::Avx512 | Self::Portable = self { 12 } else { 6 }
    }

    /// Roughly its multiply-adds of bytes in a nanosecond.
    pub const fn rate(self) -> u64 {
        match self {
            Self::Avx512Vnni => 330,
            Self::AvxVnni => 190,
            Self::Avx512 => 130,
            Self::Avx2 | Self::NeonDot => 90,
            Self::Neon => 16,
            Self::Portable => 8,
        }
    }

    /// Likewise of words.
    pub const fn word_rate(self) -> u64 {
        match self {
            Self::Avx512Vnni => 150,
            Self::AvxVnni | Self::Avx512 => 90,
            Self::Avx2 => 75,
            Self::NeonDot | Self::Neon => 12,
            Self::Portable => 8,
        }
    }

    /// Whether it multiplies small weights faster than large ones.
    #[inline(always)]
    pub const fn favours_small_weights(self) -> bool {
        matches!(self, Self::Avx512 | Self::Avx2)
    }

    /// The [sign](super::lanes::sign_of) of the levels that it takes. Weights are always signed.
    pub const fn sign(self) -> u8 {
        if let Self::NeonDot | Self::Neon = self { SIGN } else { 0 }
    }

    /// By how much [`Dot::add`] falls short of a product with this weight, whatever the level.
    #[inline(always)]
    pub fn shortfall(self, weight: i8) -> i32 {
        let weight = i32::from(weight);
        if self.favours_small_weights() { 128 * weight - weight.min(0) } else { 0 }
    }

    /// Runs `op`, compiled for these instructions.
    #[inline]
    pub(super) fn run(self, op: impl DotOp) {
        assert!(self.is_available(), "the plan is for {self:?}, which this processor lacks");
        // SAFETY: the processor has the features that each function is compiled for.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512Vnni => x86::Avx512Vnni::run(op),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => x86::Avx512::run(op),
                #[cfg(target_arch = "x86_64")]
                Self::AvxVnni => x86::AvxVnni::run(op),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => x86::Avx2::run(op),
                #[cfg(target_arch = "aarch64")]
                Self::NeonDot => neon::run_with_dot_product(op),
                #[cfg(target_arch = "aarch64")]
                Self::Neon => neon::run(op),
                _ => portable::run(op),
            }
        }
    }
}

/// Code that is written once for every dot product.
pub trait DotOp {
    fn eval<D: Dot>(self, dot: D);
}

/// A value of it proves that the processor has the instructions.
///
/// # Safety
///
/// A `Vector` is [so many](DotProduct::width) lanes of 32 bits, and nothing else.
pub unsafe trait Dot: Copy {
    const KIND: DotProduct;
    type Vector: Copy;

    fn splat(self, quad: i32) -> Self::Vector;

    /// Adds each lane's four products to its sum, less their [shortfalls](DotProduct::shortfall).
    fn add(self, sums: Self::Vector, levels: Self::Vector, weights: Self::Vector) -> Self::Vector;

    /// The same for `STEPS` steps, with no shortfall, where the weights are [small](super::schedule) together.
    #[inline(always)]
    fn add_small<const STEPS: usize>(
        self,
        mut sums: Self::Vector,
        levels: [Self::Vector; STEPS],
        weights: [Self::Vector; STEPS],
    ) -> Self::Vector {
        for step in 0..STEPS {
            sums = self.add(sums, levels[step], weights[step]);
        }
        sums
    }

    /// Adds the two products of each lane's signed 16-bit words to its sum.
    fn add_words(self, sums: Self::Vector, first: Self::Vector, second: Self::Vector) -> Self::Vector;

    /// For each lane, the quad of its four bytes, with `flip` flipped in each.
    #[inline(always)]
    fn interleave(self, [a, b, c, d]: [&[u8; LANES]; QUAD], flip: u8) -> Sums {
        let mut quads = [[0; QUAD]; LANES];
        for (lane, quad) in quads.iter_mut().enumerate() {
            *quad = [a[lane] ^ flip, b[lane] ^ flip, c[lane] ^ flip, d[lane] ^ flip];
        }
        bytemuck::cast(quads)
    }

    /// Starts to fetch a cache line, which need not be the kernel's own, into the second-level cache.
    #[inline(always)]
    fn prefetch(self, _line: *const u8) {}

    /// The first vector of `lanes`.
    #[inline(always)]
    fn load(self, lanes: &[i32]) -> Self::Vector {
        // SAFETY: the slice is as long as a vector, which takes any bits.
        unsafe { lanes[..Self::KIND.width()].as_ptr().cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector, lanes: &mut [i32]) {
        // SAFETY: the slice is as long as a vector, which has no padding.
        unsafe { lanes[..Self::KIND.width()].as_mut_ptr().cast::<Self::Vector>().write_unaligned(vector) }
    }
}
