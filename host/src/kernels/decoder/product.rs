//! Products of a few rows with a block of a cache. Unlike the GEMM's microkernel, they widen halves in registers, carry
//! their sums from block to block, and are wider for the few rows of a single token.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, Extend, NumOps};

/// An element of a cache.
pub trait Stored: bytemuck::Pod {
    fn narrowed(value: f32) -> Self;

    /// # Safety
    ///
    /// Two vectors' worth of elements must be readable at `start`.
    unsafe fn load_pair<I: Isa>(isa: I, start: *const Self) -> [I::F32; 2];
}

impl Stored for f32 {
    #[inline(always)]
    fn narrowed(value: f32) -> Self {
        value
    }

    #[inline(always)]
    unsafe fn load_pair<I: Isa>(isa: I, start: *const Self) -> [I::F32; 2] {
        let ops = isa.f32();
        // SAFETY: the caller promises both vectors.
        unsafe { [ops.load_ptr(start), ops.load_ptr(start.add(ops.len()))] }
    }
}

impl Stored for half::f16 {
    #[inline(always)]
    fn narrowed(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    unsafe fn load_pair<I: Isa>(isa: I, start: *const Self) -> [I::F32; 2] {
        // SAFETY: a vector of halves has as many as two of floats, and both types of half are their 16 bits.
        let halves = unsafe { isa.f16().load_ptr(start.cast()) };
        [isa.f16().extend_low(halves), isa.f16().extend_high(halves)]
    }
}

/// A matrix whose rows have adjacent elements.
#[derive(Clone, Copy)]
pub struct Strided<'a, T> {
    pub values: &'a [T],
    pub stride: usize,
}

/// Prefetches a range of memory, a little with each step of the products before it.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    pub next: *const u8,
    pub gap: usize,
}

impl Prefetcher {
    #[inline(always)]
    fn advance<I: Isa>(&mut self, isa: I, bytes: usize) {
        for stream in 0..STREAMS {
            for line in (0..bytes / STREAMS).step_by(64) {
                isa.u8().prefetch(self.next.wrapping_add(stream * self.gap + line));
            }
        }
        self.next = self.next.wrapping_add(bytes / STREAMS);
    }
}

pub const STREAMS: usize = 4;
const UNROLL: usize = 4;

/// A register tile of `ROWS` rows by `PAIRS` pairs of vectors.
pub struct Sums<I: Isa, const ROWS: usize, const PAIRS: usize>([[[I::F32; 2]; PAIRS]; ROWS]);

impl<I: Isa, const ROWS: usize, const PAIRS: usize> Sums<I, ROWS, PAIRS> {
    #[inline(always)]
    pub fn zero(isa: I) -> Self {
        Self([[[isa.f32().zero(); 2]; PAIRS]; ROWS])
    }

    /// The first columns of `matrix`, each row times its factor.
    #[inline(always)]
    pub fn scaled(isa: I, matrix: Strided<'_, f32>, factors: &[f32]) -> Self {
        let (ops, mut tile) = (isa.f32(), Self::zero(isa));
        for (row, sums) in tile.0.iter_mut().enumerate() {
            let values = &matrix.values[row * matrix.stride..][..2 * PAIRS * ops.len()];
            for (sum, values) in sums.as_flattened_mut().iter_mut().zip(values.chunks_exact(ops.len())) {
                *sum = ops.mul(ops.load(values), ops.splat(factors[row]));
            }
        }
        tile
    }

    /// Adds the product of the first `depth` columns of `lhs` and rows of `rhs`.
    #[inline(always)]
    pub fn add_product<T: Stored>(
        &mut self,
        isa: I,
        lhs: Strided<'_, f32>,
        rhs: Strided<'_, T>,
        depth: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let (ops, width) = (isa.f32(), 2 * PAIRS * isa.f32().len());
        let mut left = lhs.values[..(ROWS - 1) * lhs.stride + depth].as_ptr();
        let mut right = rhs.values[..(depth - 1) * rhs.stride + width].as_ptr();
        macro_rules! add_next_depth {
            () => {
                for pair in 0..PAIRS {
                    // SAFETY: `right` was cut to hold `depth` rows of `width`, and has passed fewer than that.
                    let vectors = unsafe { T::load_pair(isa, right.add(2 * pair * ops.len())) };
                    for (row, sums) in self.0.iter_mut().enumerate() {
                        // SAFETY: `left` was cut to hold `ROWS` rows of `depth`, and has passed fewer columns than that.
                        let factor = ops.splat(unsafe { *left.add(row * lhs.stride) });
                        for (sum, vector) in sums[pair].iter_mut().zip(vectors) {
                            *sum = ops.mul_add(factor, vector, *sum);
                        }
                    }
                }
                (left, right) = (left.wrapping_add(1), right.wrapping_add(rhs.stride));
            };
        }
        for _ in 0..depth / UNROLL {
            prefetcher.advance(isa, UNROLL * width * size_of::<T>());
            for _ in 0..UNROLL {
                add_next_depth!();
            }
        }
        for _ in 0..depth % UNROLL {
            add_next_depth!();
        }
    }

    #[inline(always)]
    pub fn store(self, isa: I, out: &mut [f32], stride: usize) {
        let ops = isa.f32();
        for (row, sums) in self.0.iter().enumerate() {
            let out = &mut out[row * stride..][..2 * PAIRS * ops.len()];
            for (&sum, out) in sums.as_flattened().iter().zip(out.chunks_exact_mut(ops.len())) {
                ops.store(sum, out);
            }
        }
    }
}
