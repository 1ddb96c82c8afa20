//! How a product of a row or two walks its panels, so that they come from memory at its full speed.
//!
//! A core's prefetcher runs only a little ahead of each sequence of addresses that it follows, so one sequence gets
//! little over half the bandwidth. The panels are therefore cut into stripes, which are read side by side.

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use crate::tensor::ALIGNMENT;

pub const STRIPES: usize = 4;

/// The cache lines at the start of each stripe that are fetched before its kernel runs.
const LEADING_LINES: usize = 4;

#[inline]
fn first_panels(panels: usize) -> [usize; STRIPES] {
    std::array::from_fn(|stripe| stripe * panels / STRIPES)
}

/// The first panel of each stripe, then the second, and so on. A short stripe ends with the first panel of the next.
#[inline(always)]
pub fn side_by_side(panels: usize) -> impl Iterator<Item = [usize; STRIPES]> {
    let firsts = first_panels(panels);
    (0..panels.div_ceil(STRIPES)).map(move |step| firsts.map(|first| first + step))
}

/// `len` of `values` from each start. The compiler sees that the lengths are equal, so one check of bounds serves all.
#[inline(always)]
pub fn slices_at<T>(values: &[T], starts: [usize; STRIPES], len: usize) -> [&[T]; STRIPES] {
    let mut slices = [values; STRIPES];
    for (slice, start) in slices.iter_mut().zip(starts) {
        *slice = &values[start..][..len];
    }
    slices
}

/// Asks for the cache line at any address. rten-simd's own does nothing on NEON.
#[inline(always)]
fn prefetch(address: usize) {
    // SAFETY: every x86-64 has the instruction, which cannot fault and changes no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    // SAFETY: likewise for AArch64.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[inline(always)]
fn prefetch_range(start: usize, bytes: usize) {
    (0..bytes.div_ceil(ALIGNMENT)).for_each(|line| prefetch(start.wrapping_add(line * ALIGNMENT)));
}

/// Prefetches as many bytes as `values` has, from `distance` bytes after its start.
#[inline(always)]
pub fn prefetch_ahead<T>(values: &[T], distance: usize) {
    prefetch_range(values.as_ptr().addr().wrapping_add(distance), size_of_val(values));
}

/// Prefetches what a stripe reads soon after `values`. Going further ahead upsets the processor's own prefetcher.
#[inline(always)]
pub fn prefetch_after<I: Isa, T>(isa: I, values: &[T]) {
    prefetch_ahead(values, (8 * size_of::<f32>() * isa.f32().len()).max(4 * ALIGNMENT));
}

/// Where the stripes of a later kernel start, so that they are on their way while the kernels in between run. These
/// addresses are only ever prefetched.
#[derive(Clone, Debug, Default)]
pub struct Lookahead(Vec<[usize; STRIPES]>);

impl Lookahead {
    /// Adds an operand of so many panels.
    pub fn add(&mut self, address: usize, panels: usize, panel_bytes: usize) {
        self.0.push(first_panels(panels).map(|panel| address + panel * panel_bytes));
    }

    pub fn prefetch(&self) {
        self.0.as_flattened().iter().for_each(|&start| prefetch_range(start, LEADING_LINES * ALIGNMENT));
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
