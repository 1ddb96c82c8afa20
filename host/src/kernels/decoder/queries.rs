//! A block of queries against one head of a cache, whose keys and values are read once for them all.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::product::{Columns, Stored, Strided, Sums};
use super::softmax::{RunningSoftmax, cap, hide};
use crate::ir::{CACHE_BLOCK, CACHE_PANEL, CacheLayout};
use crate::kernels::microkernel::{TALL_TILE_ROWS, next_tile_rows, with_tile_rows};
use crate::kernels::simd::Simd;

/// The most positions whose scores are held at once.
const STRETCH: usize = 8 * CACHE_BLOCK;

/// Up to so many queries wait on memory, so they go a block at a time, in the order that the cache lies in.
const FEW_QUERIES: usize = 16;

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
    pub stored: &'a [T],
    pub softcap: f32,
    pub bias: Option<&'a [f32]>,
}

fn sum_stride(cache: CacheLayout) -> usize {
    cache.shape.value_size.next_multiple_of(CACHE_BLOCK)
}

impl<'a> QueryBlock<'a> {
    fn part_bytes(cache: CacheLayout, room: usize) -> [usize; 4] {
        let float = size_of::<f32>();
        let scores = room.min(TALL_TILE_ROWS) * STRETCH * float;
        [
            scores,
            room * sum_stride(cache) * float,
            room * size_of::<Query>(),
            room * cache.shape.key_size * float,
        ]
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

    #[inline(always)]
    pub fn push(&mut self, query: Query, elements: &[f32], scale: f32) {
        let (size, stride) = (self.cache.shape.key_size, sum_stride(self.cache));
        let scaled = &mut self.elements[self.len * size..][..size];
        scaled.iter_mut().zip(elements).for_each(|(scaled, element)| *scaled = element * scale);
        self.sums[self.len * stride..][..stride].fill(0.0);
        self.queries[self.len] = query;
        self.len += 1;
    }

    /// A query's weighted sum of the values, and the softmax that those weights are from.
    #[inline(always)]
    pub fn result(&self, row: usize) -> (&[f32], RunningSoftmax) {
        (&self.sums[row * sum_stride(self.cache)..][..self.cache.shape.value_size], self.queries[row].softmax)
    }

    /// Goes through the head a stretch at a time, which stays in the processor's cache for all the register tiles.
    #[inline(never)]
    pub fn attend<T: Stored>(&mut self, simd: Simd, head: &Head<'_, T>) {
        let (all, stretch) =
            (seen_by(&self.queries[..self.len]), if self.len <= FEW_QUERIES { CACHE_BLOCK } else { STRETCH });
        for start in (all.start / CACHE_BLOCK * CACHE_BLOCK..all.end).step_by(stretch) {
            let mut first_row = 0;
            while first_row < self.len {
                let height = next_tile_rows(simd.instruction_set().tile_rows(), self.len - first_row);
                let rows = first_row..first_row + height;
                first_row = rows.end;
                let positions = overlap(seen_by(&self.queries[rows.clone()]), start..start + stretch);
                if !positions.is_empty() {
                    simd.run(Tile { block: self, head, rows, start, positions });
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
    /// The position of the stretch, and so of the first score in a row.
    start: usize,
    positions: Range<usize>,
}

impl<T: Stored> SimdOp for Tile<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let width = 2 * isa.f32().len();
        // The positions, widened to whole register tiles.
        let columns = self.positions.start / width * width..self.positions.end.div_ceil(width) * width;
        with_tile_rows!(I, self.rows.len(), ROWS => self.score::<I, ROWS>(isa, columns.clone()));
        let factors = self.weigh(isa, columns);
        with_tile_rows!(I, self.rows.len(), ROWS => self.add_values::<I, ROWS>(isa, &factors));
    }
}

impl<T: Stored> Tile<'_, '_, T> {
    #[inline(always)]
    fn score<I: Isa, const ROWS: usize>(&mut self, isa: I, columns: Range<usize>) {
        let cache = self.block.cache;
        let (size, plane_len, next_panel) = (cache.shape.key_size, cache.plane_len(), cache.key_panel_len());
        let queries = Strided { values: &self.block.elements[self.rows.start * size..], stride: size };
        for column in columns.step_by(2 * isa.f32().len()) {
            let keys = Columns { values: &self.head.stored[cache.key(column, 0)..], plane_len, next_panel };
            let mut scores = Sums::<I, ROWS>::zero(isa);
            scores.add_product(isa, queries, keys, 0..size);
            scores.store(isa, &mut self.block.scores[column - self.start..], STRETCH);
        }
    }

    /// Takes the scores to weights, and returns each row's factor for its earlier sums.
    #[inline(always)]
    fn weigh<I: Isa>(&mut self, isa: I, columns: Range<usize>) -> [f32; TALL_TILE_ROWS] {
        let mut factors = [0.0; TALL_TILE_ROWS];
        for (row, query) in self.block.queries[self.rows.clone()].iter_mut().enumerate() {
            let scores =
                &mut self.block.scores[row * STRETCH + columns.start - self.start..][..columns.len()];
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
    fn add_values<I: Isa, const ROWS: usize>(&mut self, isa: I, factors: &[f32]) {
        let cache = self.block.cache;
        let (size, plane_len, stride) = (cache.shape.value_size, cache.plane_len(), sum_stride(cache));
        for element in (0..size).step_by(2 * isa.f32().len()) {
            let next_panel = if element + CACHE_PANEL < size { CacheLayout::VALUE_PANEL_LEN } else { 0 };
            let out = &mut self.block.sums[self.rows.start * stride + element..];
            let mut sums = Sums::<I, ROWS>::scaled(isa, Strided { values: out, stride }, factors);
            for block in self.positions.start / CACHE_BLOCK..self.positions.end.div_ceil(CACHE_BLOCK) {
                let first = block * CACHE_BLOCK;
                let own = overlap(self.positions.clone(), first..first + CACHE_BLOCK);
                let weights = Strided { values: &self.block.scores[first - self.start..], stride: STRETCH };
                let values = Columns {
                    values: &self.head.stored[cache.value(first, element)..],
                    plane_len,
                    next_panel,
                };
                sums.add_product(isa, weights, values, own.start - first..own.end - first);
            }
            sums.store(isa, out, stride);
        }
    }
}
