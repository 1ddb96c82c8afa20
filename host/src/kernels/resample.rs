//! Picks or interpolates along the middle axis of `[outer, len, inner]`, by tables that are known when compiling.

use std::ops::Range;
use std::sync::Arc;

use rten_simd::Isa;

use super::simd::SimdKernel;
use crate::ir::reference::typed;

#[derive(Debug)]
pub struct Resampling {
    pub len: usize,
    pub inner: usize,
    /// `[outputs, taps]`, each below `len`.
    pub indices: Vec<u32>,
    /// The same shape. With none, there is one tap, which is copied.
    pub weights: Vec<f32>,
    pub taps: usize,
    /// Outputs whose indices are consecutive, as are those between the margins of a padding.
    pub unmoved: Range<usize>,
}

/// Reads from the start of the block of `[len, inner]` that its first output comes from.
#[derive(Debug)]
pub struct ResampleTile {
    pub resampling: Arc<Resampling>,
    /// Along the axis.
    pub first_output: usize,
}

impl SimdKernel for ResampleTile {
    #[inline(always)]
    fn eval<I: Isa>(&self, _: I, reads: &[&[u8]], mut out: &mut [f32]) {
        let (Resampling { len, inner, taps, weights, .. }, mut first) =
            (&*self.resampling, self.first_output);
        for block in typed::<f32>(reads[0]).chunks(len * inner) {
            let indices = &self.resampling.indices[first * taps..];
            let part;
            (part, out) = out.split_at_mut(out.len().min(indices.len() / taps * inner));
            match (weights.get(first * taps..).unwrap_or_default(), *inner) {
                ([], 1) => {
                    let Range { start, end } = self.resampling.unmoved;
                    let [start, end] =
                        [start, end].map(|output| output.saturating_sub(first).min(part.len()));
                    for margin in [0..start, end..part.len()] {
                        let pairs = part[margin.clone()].iter_mut().zip(&indices[margin]);
                        pairs.for_each(|(out, &index)| *out = block[index as usize]);
                    }
                    if start < end {
                        part[start..end].copy_from_slice(&block[indices[start] as usize..][..end - start]);
                    }
                }
                ([], inner) => {
                    for (out, &index) in part.chunks_exact_mut(inner).zip(indices) {
                        out.iter_mut().zip(&block[index as usize * inner..]).for_each(|(out, &x)| *out = x);
                    }
                }
                // With the usual sizes as constants, the inner loops need no counters.
                (weights, 1) if *taps == 2 => interpolate(block, indices, weights, [2, 1], part),
                (weights, 1) => interpolate(block, indices, weights, [*taps, 1], part),
                (weights, inner) => interpolate(block, indices, weights, [*taps, inner], part),
            }
            first = 0;
        }
    }
}

/// The taps go in pairs.
#[inline(always)]
fn interpolate(block: &[f32], indices: &[u32], weights: &[f32], [taps, inner]: [usize; 2], out: &mut [f32]) {
    let tables = indices.chunks_exact(taps).zip(weights.chunks_exact(taps));
    for (out, (indices, weights)) in out.chunks_exact_mut(inner).zip(tables) {
        for (number, (pair, &[a, b])) in
            indices.as_chunks::<2>().0.iter().zip(weights.as_chunks().0).enumerate()
        {
            let [x, y] =
                [&block[pair[0] as usize * inner..][..inner], &block[pair[1] as usize * inner..][..inner]];
            for ((sum, x), y) in out.iter_mut().zip(x).zip(y) {
                *sum = if number == 0 { 0.0 } else { *sum } + a * x + b * y;
            }
        }
    }
}
