//! A block of queries against one head of a cache, whose keys and values are read once for them all.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::product::{Prefetcher, Stored, Strided, Sums};
use super::softmax::{RunningSoftmax, cap, hide};
use crate::ir::{CACHE_BLOCK, CacheLayout};
use crate::kernels::microkernel::{TALL_TILE_ROWS, next_tile_rows, with_tile_rows};
use crate::kernels::simd::Simd;

/// The positions whose scores are held at once.
pub const STRETCH: usize = 4 * CACHE_BLOCK;

/// Up to this many rows leave registers for a tile that is twice as wide.
const FEW_ROWS: usize = 3;

/// What is kept for one query, beside its elements and its sums.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    /// The first position that it sees, and the one after the last. Neither is less than that of the query before.
    pub visible: [usize; 2],
    /// Where its row of any bias starts.
    pub bias_start: usize,
    pub softmax: RunningSoftmax,
}

/// The scratch of a tile.
pub struct QueryBlock<'a> {
    cache: CacheLayout,
    len: usize,
    scores: &'a mut [f32],
    /// For each query, the weighted sum of the values.
    sums: &'a mut [f32],
    queries: &'a mut [Query],
    elements: &'a mut [f32],
}

/// What a block attends to.
pub struct Head<'a, T> {
    pub blocks: &'a [T],
    pub softcap: f32,
    pub bias: Option<&'a [f32]>,
    /// Where reading goes on afterwards.
    pub next: &'a [T],
}

fn sum_stride(cache: CacheLayout) -> usize {
    cache.value_size.next_multiple_of(CACHE_BLOCK)
}

impl<'a> QueryBlock<'a> {
    fn part_bytes(cache: CacheLayout, room: usize) -> [usize; 4] {
        let float = size_of::<f32>();
        let scores = room.min(TALL_TILE_ROWS) * STRETCH * float;
        [scores, room * sum_stride(cache) * float, room * size_of::<Query>(), room * cache.key_size * float]
    }

    pub fn bytes(cache: CacheLayout, room: usize) -> usize {
        Self::part_bytes(cache, room).iter().sum()
    }

    /// With room for so many queries.
    pub fn new(cache: CacheLayout, room: usize, mut scratch: &'a mut [u8]) -> Self {
        let [scores, sums, queries, elements] = Self::part_bytes(cache, room)
            .map(|bytes| scratch.split_off_mut(..bytes).expect("lowering made room"));
        let [scores, sums, elements] = [scores, sums, elements].map(cast_slice_mut);
        Self { cache, len: 0, scores, sums, queries: cast_slice_mut(queries), elements }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn push(&mut self, query: Query, elements: &[f32], scale: f32) {
        let (size, stride) = (self.cache.key_size, sum_stride(self.cache));
        let scaled = &mut self.elements[self.len * size..][..size];
        scaled.iter_mut().zip(elements).for_each(|(scaled, element)| *scaled = element * scale);
        self.sums[self.len * stride..][..stride].fill(0.0);
        self.queries[self.len] = query;
        self.len += 1;
    }

    /// A query's weighted sum of the values, and the softmax that those weights are from.
    pub fn result(&self, row: usize) -> (&[f32], RunningSoftmax) {
        (&self.sums[row * sum_stride(self.cache)..][..self.cache.value_size], self.queries[row].softmax)
    }

    /// Goes through the head a stretch at a time, which stays in the processor's cache for all the register tiles.
    pub fn attend<T: Stored>(&mut self, simd: Simd, head: &Head<'_, T>) {
        let (all, block_len) = (seen_by(&self.queries[..self.len]), self.cache.block_len());
        for start in (all.start / CACHE_BLOCK * CACHE_BLOCK..all.end).step_by(STRETCH) {
            let end = start + STRETCH;
            let next = if end < all.end { &head.blocks[end / CACHE_BLOCK * block_len..] } else { head.next };
            let mut prefetcher = Prefetcher {
                next: next.as_ptr().cast(),
                gap: STRETCH / CACHE_BLOCK * block_len * size_of::<T>() / super::product::STREAMS,
            };
            let mut first_row = 0;
            while first_row < self.len {
                let height = next_tile_rows(simd.instruction_set().tile_rows(), self.len - first_row);
                let rows = first_row..first_row + height;
                first_row = rows.end;
                let positions = overlap(seen_by(&self.queries[rows.clone()]), start..end);
                if !positions.is_empty() {
                    let prefetcher = &mut if rows.start == 0 { prefetcher } else { prefetcher };
                    simd.run(Tile { block: self, head, rows, positions, prefetcher });
                }
            }
        }
    }
}

#[inline(always)]
fn seen_by(queries: &[Query]) -> Range<usize> {
    queries[0].visible[0]..queries[queries.len() - 1].visible[1]
}

/// The part of `range` that is within `bounds`. If there is none, it is empty, and still within them.
#[inline(always)]
fn overlap(range: Range<usize>, bounds: Range<usize>) -> Range<usize> {
    range.start.max(bounds.start).min(bounds.end)..range.end.max(bounds.start).min(bounds.end)
}

/// The queries of one register tile, and the positions of one stretch that any of them sees.
struct Tile<'a, 'b, T> {
    block: &'a mut QueryBlock<'b>,
    head: &'a Head<'a, T>,
    rows: Range<usize>,
    positions: Range<usize>,
    prefetcher: &'a mut Prefetcher,
}

/// Calls a method of a tile with its height, and its width in pairs of vectors, as constants.
macro_rules! with_shape {
    ($tile:ident.$method:ident::<$I:ident>($($argument:expr),*)) => {
        with_tile_rows!($I, $tile.rows.len(), ROWS => {
            if const { is_wide::<$I>(ROWS) } {
                $tile.$method::<$I, ROWS, 2>($($argument),*)
            } else {
                $tile.$method::<$I, ROWS, 1>($($argument),*)
            }
        })
    };
}

const fn is_wide<I: Isa>(rows: usize) -> bool {
    rows <= FEW_ROWS && 4 * size_of::<I::F32>() <= CACHE_BLOCK * size_of::<f32>()
}

impl<T: Stored> SimdOp for Tile<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let width = isa.f32().len() * if is_wide::<I>(self.rows.len()) { 4 } else { 2 };
        let columns = self.positions.start / width * width..self.positions.end.div_ceil(width) * width;
        with_shape!(self.score::<I>(isa, &columns));
        let factors = self.weigh(isa, &columns);
        with_shape!(self.add_values::<I>(isa, &columns, &factors));
    }
}

/// A row of the scores has the `columns`: the positions, widened to whole panels.
impl<T: Stored> Tile<'_, '_, T> {
    #[inline(always)]
    fn score<I: Isa, const ROWS: usize, const PAIRS: usize>(&mut self, isa: I, columns: &Range<usize>) {
        let (cache, mut prefetcher) = (self.block.cache, *self.prefetcher);
        let size = cache.key_size;
        let queries = Strided { values: &self.block.elements[self.rows.start * size..], stride: size };
        for column in columns.clone().step_by(2 * PAIRS * isa.f32().len()) {
            let keys = Strided { values: &self.head.blocks[cache.key_start(column)..], stride: CACHE_BLOCK };
            let mut scores = Sums::<I, ROWS, PAIRS>::zero(isa);
            scores.add_product(isa, queries, keys, size, &mut prefetcher);
            scores.store(isa, &mut self.block.scores[column - columns.start..], STRETCH);
        }
        *self.prefetcher = prefetcher;
    }

    /// Takes the scores to weights, and returns each row's factor for its earlier sums.
    #[inline(always)]
    fn weigh<I: Isa>(&mut self, isa: I, columns: &Range<usize>) -> [f32; TALL_TILE_ROWS] {
        let mut factors = [0.0; TALL_TILE_ROWS];
        for (row, query) in self.block.queries[self.rows.clone()].iter_mut().enumerate() {
            let scores = &mut self.block.scores[row * STRETCH..][..columns.len()];
            let visible = overlap(query.visible[0]..query.visible[1], columns.clone());
            let own = visible.start - columns.start..visible.end - columns.start;
            if self.head.softcap > 0.0 {
                cap(isa, scores, self.head.softcap);
            }
            if let Some(bias) = self.head.bias.filter(|_| !own.is_empty()) {
                let bias = &bias[query.bias_start..][visible];
                scores[own.clone()].iter_mut().zip(bias).for_each(|(score, bias)| *score += bias);
            }
            if own.len() < scores.len() {
                hide(scores, own);
            }
            factors[row] = query.softmax.weigh(isa, scores);
        }
        factors
    }

    #[inline(always)]
    fn add_values<I: Isa, const ROWS: usize, const PAIRS: usize>(
        &mut self,
        isa: I,
        columns: &Range<usize>,
        factors: &[f32],
    ) {
        let (cache, mut prefetcher) = (self.block.cache, *self.prefetcher);
        let stride = sum_stride(cache);
        for element in (0..cache.value_size).step_by(2 * PAIRS * isa.f32().len()) {
            let out = &mut self.block.sums[self.rows.start * stride + element..];
            let mut sums = Sums::<I, ROWS, PAIRS>::scaled(isa, Strided { values: out, stride }, factors);
            let mut position = self.positions.start;
            while position < self.positions.end {
                let depth = (CACHE_BLOCK - position % CACHE_BLOCK).min(self.positions.end - position);
                let weights =
                    Strided { values: &self.block.scores[position - columns.start..], stride: STRETCH };
                let values = &self.head.blocks[cache.value_start(position) + element..];
                sums.add_product(
                    isa,
                    weights,
                    Strided { values, stride: cache.value_size },
                    depth,
                    &mut prefetcher,
                );
                position += depth;
            }
            sums.store(isa, out, stride);
        }
        *self.prefetcher = prefetcher;
    }
}
