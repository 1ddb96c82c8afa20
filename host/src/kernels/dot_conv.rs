//! Convolutions with too few filters to fill a vector. Each output is a dot product, whose vectors run along the channels.

use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::patches::Origin;
use super::simd::load;
use super::{FusedEpilogue, Patches, Rows, Simd};
use crate::ir::reference::typed;

/// Patches go so many at a time. Which ones go together affects the rounding, so a tile starts at a multiple of this.
pub const DOT_PATCHES: usize = 4;

pub const FILTER_LIMIT: usize = 4;

/// Reads the image, the weights as `[filters, taps, channels]`, and the epilogue's operands.
#[derive(Debug)]
pub struct DotConv {
    pub patches: Arc<Patches>,
    pub first_patch: usize,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
    pub filters: usize,
    pub epilogue: FusedEpilogue,
}

impl DotConv {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        simd.run(Outputs { kernel: self, simd, reads, out: out.of(self.filters) });
    }

    /// The products of one filter with some patches.
    #[inline(always)]
    fn dots<I: Isa>(
        &self,
        isa: I,
        image: &[f32],
        origins: &[Origin; DOT_PATCHES],
        filter: &[f32],
    ) -> [I::F32; DOT_PATCHES] {
        let (ops, patches) = (isa.f32(), &*self.patches);
        let is_inside = origins.iter().all(|origin| origin.is_inside);
        let taps_at_once = if is_inside { patches.adjacent_taps } else { 1 };
        let (depth, mut sums) = (taps_at_once * patches.depth, [ops.zero(); DOT_PATCHES]);
        for (tap, weights) in patches.taps.iter().step_by(taps_at_once).zip(filter.chunks_exact(depth)) {
            let mut rows = [patches.zeros(); DOT_PATCHES];
            for (row, origin) in rows.iter_mut().zip(origins) {
                if is_inside || patches.sees(origin, tap) {
                    *row = &image[origin.offset.wrapping_add(self.offset).wrapping_add(tap.offset)..];
                }
                *row = &row[..depth];
            }
            let whole = depth / ops.len() * ops.len();
            for at in (0..whole).step_by(ops.len()) {
                for (sum, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: the row and the weights have `depth` elements, and this vector ends within those.
                    let [x, w] = unsafe {
                        [ops.load_ptr(row.as_ptr().add(at)), ops.load_ptr(weights.as_ptr().add(at))]
                    };
                    *sum = ops.mul_add(x, w, *sum);
                }
            }
            for (sum, row) in sums.iter_mut().zip(rows).filter(|_| whole < depth) {
                *sum = ops.mul_add(load(isa, &row[whole..]), load(isa, &weights[whole..]), *sum);
            }
        }
        sums
    }
}

struct Outputs<'a, 'o> {
    kernel: &'a DotConv,
    simd: Simd,
    reads: &'a [&'a [u8]],
    out: Rows<'o, f32>,
}

impl SimdOp for Outputs<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { kernel, simd, reads, mut out } = self;
        let (image, weights, epilogue) =
            (typed(reads[0]), typed::<f32>(reads[1]), kernel.epilogue.bind(&reads[2..]));
        let (mut source, filter_len) =
            (kernel.patches.origins(kernel.first_patch), weights.len() / kernel.filters);
        for first in (0..out.count()).step_by(DOT_PATCHES) {
            let count = DOT_PATCHES.min(out.count() - first);
            // The first patch stands in for any that are missing.
            let mut origins = [source.advance(); DOT_PATCHES];
            origins[1..count].iter_mut().for_each(|origin| *origin = source.advance());
            let mut results = [0.0; DOT_PATCHES * FILTER_LIMIT];
            for (number, filter) in weights.chunks_exact(filter_len).enumerate() {
                for (at, &sums) in kernel.dots(isa, image, &origins, filter)[..count].iter().enumerate() {
                    results[at * kernel.filters + number] =
                        epilogue.apply_to_one(isa.f32().sum(sums), first + at, number);
                }
            }
            epilogue.activate(simd, &mut results);
            for (results, row) in results.chunks(kernel.filters).zip(first..first + count) {
                out.row(row).iter_mut().zip(results).for_each(|(out, &result)| *out = result);
            }
        }
    }
}
