//! Products of a few rows with a block of a cache. They are the GEMM microkernel's register tile, but read panels that are
//! dealt out to planes, widen halves in registers, and carry their sums from block to block.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rten_simd::Isa;
use rten_simd::ops::{BitOps, Extend, NumOps};

use crate::ir::{CACHE_PANEL, CACHE_PLANES};
use crate::kernels::microkernel::tile_rows;

/// How far ahead each plane is prefetched.
const PREFETCH_BYTES: usize = 1024;

/// An element of a cache.
pub trait Stored: bytemuck::Pod {
    /// Converts between slices of one length.
    fn narrow(values: &[f32], out: &mut [Self]);

    /// # Safety
    ///
    /// A vector's worth of elements must be readable at `start`, and another `gap` elements later. They are adjacent,
    /// unless one vector fills a panel's row.
    unsafe fn load_pair<I: Isa>(isa: I, start: *const Self, gap: usize) -> [I::F32; 2];
}

impl Stored for f32 {
    #[inline(always)]
    fn narrow(values: &[f32], out: &mut [Self]) {
        out.copy_from_slice(values);
    }

    #[inline(always)]
    unsafe fn load_pair<I: Isa>(isa: I, start: *const Self, gap: usize) -> [I::F32; 2] {
        // SAFETY: the caller promises both vectors.
        unsafe { [isa.f32().load_ptr(start), isa.f32().load_ptr(start.add(gap))] }
    }
}

impl Stored for f16 {
    #[inline(always)]
    fn narrow(values: &[f32], out: &mut [Self]) {
        out.convert_from_f32_slice(values);
    }

    #[inline(always)]
    unsafe fn load_pair<I: Isa>(isa: I, start: *const Self, gap: usize) -> [I::F32; 2] {
        let (ops, start) = (isa.f16(), start.cast::<rten_simd::f16>());
        if isa.f32().len() < CACHE_PANEL {
            // SAFETY: a vector of halves holds the two adjacent vectors, and both types of half are their 16 bits.
            let halves = unsafe { ops.load_ptr(start) };
            return [ops.extend_low(halves), ops.extend_high(halves)];
        }
        let mask = ops.first_n_mask(CACHE_PANEL);
        // SAFETY: the mask covers one vector's worth of elements.
        let [low, high] =
            unsafe { [ops.load_ptr_mask(start, mask), ops.load_ptr_mask(start.add(gap), mask)] };
        [ops.extend_low(low), ops.extend_low(high)]
    }
}

/// Rows of floats.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

/// Two vectors' worth of the columns of a block's keys or values.
pub struct Columns<'a, T> {
    /// From the first row and column on.
    pub values: &'a [T],
    pub plane_len: usize,
    /// The distance to the next panel, or 0 if there is none.
    pub next_panel: usize,
}

/// A register tile of `ROWS` rows by two vectors.
pub struct Sums<I: Isa, const ROWS: usize> {
    /// Few rows cannot hide the latency of their additions, so they take the two chains in turn. More use only the first.
    chains: [[[I::F32; 2]; ROWS]; 2],
}

impl<I: Isa, const ROWS: usize> Sums<I, ROWS> {
    const CHAINS: usize = if 2 * ROWS <= tile_rows::<I>() { 2 } else { 1 };

    #[inline(always)]
    pub fn zero(isa: I) -> Self {
        Self { chains: [[[isa.f32().zero(); 2]; ROWS]; 2] }
    }

    /// The first columns of `matrix`, each row times its factor.
    #[inline(always)]
    pub fn scaled(isa: I, matrix: Strided<'_>, factors: &[f32]) -> Self {
        let (ops, mut tile) = (isa.f32(), Self::zero(isa));
        for (row, sums) in tile.chains[0].iter_mut().enumerate() {
            let [low, high] = ops.load_many(&matrix.values[row * matrix.stride..]);
            *sums = [ops.mul(low, ops.splat(factors[row])), ops.mul(high, ops.splat(factors[row]))];
        }
        tile
    }

    /// Adds the product of these columns of `lhs` and rows of `rhs`, of which there must be some.
    #[inline(always)]
    pub fn add_product<T: Stored>(
        &mut self,
        isa: I,
        lhs: Strided<'_>,
        rhs: Columns<'_, T>,
        depths: Range<usize>,
    ) {
        let (ops, lanes) = (isa.f32(), isa.f32().len());
        let gap = if lanes < CACHE_PANEL { lanes } else { rhs.next_panel };
        let row_start = |turn: usize, plane: usize| plane * rhs.plane_len + turn * CACHE_PANEL;
        let left = lhs.values[..(ROWS - 1) * lhs.stride + depths.end].as_ptr();
        let right =
            rhs.values[..row_start((depths.end - 1) / CACHE_PLANES, CACHE_PLANES - 1) + gap + lanes].as_ptr();
        macro_rules! add_depth {
            ($turn:expr, $plane:expr, $chain:expr) => {
                let start = right.wrapping_add(row_start($turn, $plane));
                isa.u8().prefetch(start.cast::<u8>().wrapping_add(PREFETCH_BYTES));
                if lanes == CACHE_PANEL {
                    isa.u8().prefetch(start.wrapping_add(gap).cast::<u8>().wrapping_add(PREFETCH_BYTES));
                }
                // SAFETY: `right` was cut to hold both vectors of each of the `depths`.
                let [low, high] = unsafe { T::load_pair(isa, start, gap) };
                for (row, sums) in self.chains[$chain].iter_mut().enumerate() {
                    let at = row * lhs.stride + $turn * CACHE_PLANES + $plane;
                    // SAFETY: `left` was cut to hold each of the `depths` in `ROWS` rows.
                    let factor = ops.splat(unsafe { *left.add(at) });
                    *sums = [ops.mul_add(factor, low, sums[0]), ops.mul_add(factor, high, sums[1])];
                }
            };
        }
        // A turn takes one row from each plane.
        let turns = depths.start.div_ceil(CACHE_PLANES)..depths.end / CACHE_PLANES;
        for turn in turns.clone() {
            for plane in 0..CACHE_PLANES {
                add_depth!(turn, plane, plane % Self::CHAINS);
            }
        }
        if turns.len() * CACHE_PLANES < depths.len() {
            for depth in depths.filter(|depth| !turns.contains(&(depth / CACHE_PLANES))) {
                add_depth!(depth / CACHE_PLANES, depth % CACHE_PLANES, 0);
            }
        }
    }

    #[inline(always)]
    pub fn store(self, isa: I, out: &mut [f32], stride: usize) {
        let (ops, [first, second]) = (isa.f32(), self.chains);
        for row in 0..ROWS {
            for (at, out) in out[row * stride..][..2 * ops.len()].chunks_exact_mut(ops.len()).enumerate() {
                let sum =
                    if Self::CHAINS > 1 { ops.add(first[row][at], second[row][at]) } else { first[row][at] };
                ops.store(sum, out);
            }
        }
    }
}
