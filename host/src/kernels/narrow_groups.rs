//! Convolutions whose groups are no wider than a vector, with as many filters as channels, as in ResNeXt.
//!
//! A vector holds whole groups of one pixel, as they lie. Lane `l` of sum `s` collects what channel `l` gives to filter
//! `l ^ s`, which is of the same group. So no lane is idle, and lanes are exchanged only once all the taps are summed.

use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd as _, SimdOp};

use super::epilogue::BoundEpilogue;
use super::microkernel::{TALL_TILE_ROWS, TILE_ROWS, tile_rows};
use super::patches::Origin;
use super::simd::LANE_LIMIT;
use super::{FusedEpilogue, Patches, Rows, Simd};
use crate::ir::reference::typed;

/// The sums that a register tile has for each pixel. A wider group takes several turns.
const SUMS: usize = 4;

/// The pixels that a tile reads are listed on the stack.
const TAP_LIMIT: usize = 49;

/// How the weights are packed: as `[vectors, width / SUMS, taps, SUMS, lanes]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupLayout {
    channels: usize,
    /// The channels of a group.
    width: usize,
    taps: usize,
    lanes: usize,
}

impl GroupLayout {
    /// For weights of `[groups, filters, channels, taps]`, if the kernel takes those.
    pub fn new([groups, filters, width, taps]: [usize; 4], lanes: usize) -> Option<Self> {
        let fills_vectors =
            width.is_power_of_two() && (SUMS..=lanes).contains(&width) && groups * width >= lanes;
        (groups > 1 && filters == width && fills_vectors && taps <= TAP_LIMIT).then_some(Self {
            channels: groups * width,
            width,
            taps,
            lanes,
        })
    }

    /// The first channel of each vector. The last one goes back over some groups rather than past the end.
    #[inline(always)]
    fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.channels).step_by(self.lanes).map(move |start| start.min(self.channels - self.lanes))
    }

    pub fn packed_len(&self) -> usize {
        self.channels.next_multiple_of(self.lanes) * self.width * self.taps
    }

    pub fn source_len(&self) -> usize {
        self.channels * self.width * self.taps
    }

    /// Passes each packed weight's position, and that in the source.
    pub fn for_each_weight(self, mut visit: impl FnMut(usize, usize)) {
        let Self { width, taps, lanes, .. } = self;
        let turns = self.starts().flat_map(|start| (0..width).step_by(SUMS).map(move |first| (start, first)));
        let mut packed = 0;
        for ((start, first), tap) in turns.flat_map(|turn| (0..taps).map(move |tap| (turn, tap))) {
            for (sum, channel) in
                (first..first + SUMS).flat_map(|sum| (start..start + lanes).map(move |at| (sum, at)))
            {
                visit(packed, ((channel ^ sum) * width + channel % width) * taps + tap);
                packed += 1;
            }
        }
    }
}

/// Reads the image, the packed weights, and the epilogue's operands.
#[derive(Debug)]
pub struct NarrowGroups {
    /// Of all the channels.
    pub patches: Arc<Patches>,
    pub first_patch: usize,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
    pub layout: GroupLayout,
    pub epilogue: FusedEpilogue,
}

impl NarrowGroups {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        let (mut out, epilogue) = (out.of(self.layout.channels), self.epilogue.bind(&reads[2..]));
        let (image, weights, pixels) = (typed(reads[0]), typed(reads[1]), 0..out.count());
        simd.run(Tiles { kernel: self, image, weights, epilogue, out: out.reborrow() });
        epilogue.activate_block(simd, &mut out, pixels, 0..self.layout.channels);
    }
}

struct Tiles<'a> {
    kernel: &'a NarrowGroups,
    image: &'a [f32],
    weights: &'a [f32],
    epilogue: BoundEpilogue<'a>,
    out: Rows<'a, f32>,
}

impl SimdOp for Tiles<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        // As many sums as a GEMM's tile has.
        if const { tile_rows::<I>() == TALL_TILE_ROWS } {
            self.run::<I, { 2 * TALL_TILE_ROWS / SUMS }>(isa);
        } else {
            self.run::<I, { 2 * TILE_ROWS / SUMS }>(isa);
        }
    }
}

impl Tiles<'_> {
    #[inline(always)]
    fn run<I: Isa, const PIXELS: usize>(self, isa: I) {
        let Self {
            kernel: NarrowGroups { patches, first_patch, offset, layout, .. },
            image,
            weights,
            epilogue,
            mut out,
        } = self;
        let (lanes, mut source) = (isa.f32().len(), patches.origins(*first_patch));
        assert!(layout.lanes == lanes && patches.depth == layout.channels);
        let mut seen = [[image.as_ptr(); PIXELS]; TAP_LIMIT];
        let seen = &mut seen[..patches.taps.len()];
        for first in (0..out.count()).step_by(PIXELS) {
            let (count, mut origins) = (PIXELS.min(out.count() - first), [Origin::default(); PIXELS]);
            source.fill(&mut origins[..count], *offset);
            // The last pixel stands in for any that are missing.
            let mut rows = [first; PIXELS];
            for (at, row) in rows.iter_mut().enumerate() {
                *row += at.min(count - 1);
                for (pixels, tap) in seen.iter_mut().zip(&patches.taps) {
                    pixels[at] = patches.pixel(image, &origins[*row - first], tap).as_ptr();
                }
            }
            let mut weights = weights;
            for start in layout.starts() {
                let mut totals = [epilogue.bias::<I, 1>(isa, start, lanes); PIXELS];
                for turn in 0..layout.width / SUMS {
                    let own = weights.split_off(..seen.len() * SUMS * lanes).expect("each turn has weights");
                    // SAFETY: each pixel was cut to hold all the channels, and a vector from `start` is among those.
                    let sums = unsafe { sum_taps(isa, seen, start, own) };
                    for ([total], sums) in totals.iter_mut().zip(sums) {
                        *total = isa.f32().add(*total, by_filter(isa, sums, turn));
                    }
                }
                epilogue.store_tile(isa, totals, &mut out, rows, start, lanes);
            }
        }
    }
}

/// # Safety
///
/// Each pixel that is `seen` has a vector of channels from `start` on.
#[inline(always)]
unsafe fn sum_taps<I: Isa, const PIXELS: usize>(
    isa: I,
    seen: &[[*const f32; PIXELS]],
    start: usize,
    weights: &[f32],
) -> [[I::F32; SUMS]; PIXELS] {
    let ops = isa.f32();
    let (mut sums, mut values) = ([[ops.zero(); SUMS]; PIXELS], [ops.zero(); PIXELS]);
    for (pixels, weights) in seen.iter().zip(weights.chunks_exact(SUMS * ops.len())) {
        for (values, pixel) in values.iter_mut().zip(pixels) {
            // SAFETY: the caller vouches for it.
            *values = unsafe { ops.load_ptr(pixel.add(start)) };
        }
        for sum in 0..SUMS {
            let weights = ops.load(&weights[sum * ops.len()..]);
            for (sums, values) in sums.iter_mut().zip(values) {
                sums[sum] = ops.mul_add(values, weights, sums[sum]);
            }
        }
    }
    sums
}

/// Adds up the sums of one turn, with each lane moved to its filter's.
#[inline(always)]
fn by_filter<I: Isa>(isa: I, [a, b, c, d]: [I::F32; SUMS], turn: usize) -> I::F32 {
    let ops = isa.f32();
    let (low, high) = (ops.add(a, exchanged::<I, 1>(isa, b)), ops.add(c, exchanged::<I, 1>(isa, d)));
    let sum = ops.add(low, exchanged::<I, 2>(isa, high));
    let sum = if turn & 1 == 0 { sum } else { exchanged::<I, SUMS>(isa, sum) };
    if turn & 2 == 0 { sum } else { exchanged::<I, { 2 * SUMS }>(isa, sum) }
}

/// Lane `l` of the result is lane `l ^ BIT` of `vector`, if it has that many. The compiler makes this one shuffle.
#[inline(always)]
fn exchanged<I: Isa, const BIT: usize>(isa: I, vector: I::F32) -> I::F32 {
    let (lanes, mut moved) = (vector.to_array(), [0.0; LANE_LIMIT]);
    for (lane, &value) in lanes.as_ref().iter().enumerate() {
        moved[(lane ^ BIT) % isa.f32().len()] = value;
    }
    isa.f32().load(&moved)
}
