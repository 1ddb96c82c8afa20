//! Attention to the live part of a cache, and how the tiles of one attention share it.

use std::iter::StepBy;
use std::ops::Range;

use super::merge::{MergeParts, SOFTMAX_LEN, touched};
use super::product::Stored;
use super::queries::{Head, Query, QueryBlock};
use super::softmax::RunningSoftmax;
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{Attend, CACHE_BLOCK, CacheLayout, live_positions};
use crate::kernels::{Rows, Simd};
use crate::tensor::DType;

/// So many queries pay for fetching the keys and values again, and fit in the second-level cache with their sums.
const BLOCK_QUERIES: usize = 96;

/// Part `number` of `count` of one attention. The parts are even whatever the live length turns out to be.
///
/// Several tokens are dealt out in turn. For a single token, the heads of the cache are laid end to end and cut evenly.
/// If a cut falls within a head, each tile writes partial sums, which a [`MergeParts`] then joins.
///
/// It reads the queries, its [heads](Self::key_heads) of the cache, the span, and any bias and sinks.
#[derive(Clone, Copy, Debug)]
pub struct CacheAttention {
    pub op: Attend,
    pub cache: CacheLayout,
    /// How many heads of the query share each of the cache.
    pub group: usize,
    pub tokens: usize,
    /// The positions that the cache and any bias have room for.
    pub capacity: usize,
    /// Between heads, and between tokens.
    pub query_strides: [usize; 2],
    pub bias_strides: [usize; 2],
    pub number: usize,
    pub count: usize,
}

/// What a tile reads beside the cache.
struct Reads<'a> {
    queries: &'a [f32],
    positions: Range<usize>,
    bias: Option<&'a [f32]>,
    sinks: Option<&'a [f32]>,
}

impl CacheAttention {
    /// All the tiles of its attention.
    pub fn tiles(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |number| Self { number, ..self })
    }

    pub fn merge(&self) -> MergeParts {
        let Self { op, cache, group, count, .. } = *self;
        MergeParts { key_heads: cache.shape.key_heads, group, value_size: op.value_size, count }
    }

    /// The tokens that it writes a row for.
    pub fn own_tokens(&self) -> StepBy<Range<usize>> {
        (self.first_token()..self.tokens).step_by(self.count)
    }

    fn first_token(&self) -> usize {
        if self.tokens > 1 { self.number } else { 0 }
    }

    pub fn key_heads(&self) -> Range<usize> {
        if self.tokens > 1 {
            0..self.cache.shape.key_heads
        } else {
            touched(self.number, self.count, self.cache.shape.key_heads)
        }
    }

    pub fn is_partial(&self) -> bool {
        self.tokens == 1 && !self.cache.shape.key_heads.is_multiple_of(self.count)
    }

    /// The floats that it writes for one head of one token's query.
    fn result_len(&self) -> usize {
        self.op.value_size + if self.is_partial() { SOFTMAX_LEN } else { 0 }
    }

    pub fn row_len(&self) -> usize {
        self.key_heads().len() * self.group * self.result_len()
    }

    fn block_queries(&self) -> usize {
        BLOCK_QUERIES.min(self.own_tokens().len() * self.group)
    }

    pub fn scratch_bytes(&self) -> usize {
        QueryBlock::bytes(self.cache, self.block_queries())
    }

    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) -> Result<()> {
        let block = QueryBlock::new(self.cache, self.block_queries(), scratch);
        let out = out.of(self.row_len());
        match self.cache.dtype {
            DType::F16 => self.attend::<half::f16>(simd, reads, block, out),
            _ => self.attend::<f32>(simd, reads, block, out),
        }
    }

    fn reads<'a>(&self, reads: &[&'a [u8]]) -> Result<Reads<'a>> {
        let (bias, sinks) = self.op.split(&reads[3..]);
        Ok(Reads {
            queries: typed(reads[0]),
            positions: live_positions(typed(reads[2]), self.tokens, self.capacity)?,
            bias: bias.map(typed),
            sinks: sinks.map(typed),
        })
    }

    /// `out` has a row for each of the tile's tokens.
    fn attend<T: Stored>(
        &self,
        simd: Simd,
        reads: &[&[u8]],
        mut block: QueryBlock<'_>,
        mut out: Rows<'_, f32>,
    ) -> Result<()> {
        let (reads, heads) = (self.reads(reads)?, typed::<T>(reads[1]).chunks(self.cache.head_len()));
        let live = self.own_tokens().take_while(|&token| token < reads.positions.len()).count();
        (live..out.count()).for_each(|dead| out.row(dead).fill(0.0));
        let (group, len) = (self.group, self.result_len());
        for (slot, (key_head, stored)) in self.key_heads().zip(heads).enumerate() {
            // The queries go by token, and then by member of the group.
            for first in (0..live * group).step_by(BLOCK_QUERIES) {
                let queries =
                    (first..(first + BLOCK_QUERIES).min(live * group)).map(|at| (at / group, at % group));
                block.clear();
                simd.vectorize(
                    #[inline(always)]
                    || {
                        for (row, member) in queries.clone() {
                            self.push_query(
                                &mut block,
                                &reads,
                                key_head,
                                member,
                                self.first_token() + row * self.count,
                            );
                        }
                    },
                );
                block.attend(simd, &Head { stored, softcap: self.op.softcap, bias: reads.bias });
                simd.vectorize(
                    #[inline(always)]
                    || {
                        for (number, (row, member)) in queries.enumerate() {
                            write_result(
                                block.result(number),
                                &mut out.row(row)[(slot * group + member) * len..][..len],
                            );
                        }
                    },
                );
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push_query(
        &self,
        block: &mut QueryBlock<'_>,
        reads: &Reads<'_>,
        key_head: usize,
        member: usize,
        token: usize,
    ) {
        let head = key_head * self.group + member;
        let start = |[head_stride, token_stride]: [usize; 2]| head * head_stride + token * token_stride;
        let (all, cuts) =
            (self.op.visible(reads.positions.start + token, reads.positions.end), self.cuts(key_head));
        let blocks = all.start / CACHE_BLOCK..all.end.div_ceil(CACHE_BLOCK);
        let position = |cut: usize| {
            ((blocks.start + blocks.len() * cut / self.count) * CACHE_BLOCK).clamp(all.start, all.end)
        };
        let query = Query {
            visible: if self.tokens > 1 { [all.start, all.end] } else { cuts.map(position) },
            bias_start: start(self.bias_strides),
            softmax: match reads.sinks {
                Some(sinks) if cuts[0] == 0 => RunningSoftmax::of_sink(sinks[head]),
                _ => RunningSoftmax::EMPTY,
            },
        };
        block.push(query, &reads.queries[start(self.query_strides)..], self.op.scale);
    }

    /// Where the tile's part of a head starts and ends, from 0 to `count`.
    #[inline(always)]
    fn cuts(&self, key_head: usize) -> [usize; 2] {
        if self.tokens > 1 {
            return [0, self.count];
        }
        [self.number, self.number + 1].map(|cut| {
            (cut * self.cache.shape.key_heads).saturating_sub(key_head * self.count).min(self.count)
        })
    }
}

/// The sums with their softmax, if `out` has room for that, or else the weighted mean.
#[inline(always)]
fn write_result((sums, softmax): (&[f32], RunningSoftmax), out: &mut [f32]) {
    if let (partial, [max, total]) = out.split_at_mut(sums.len()) {
        partial.copy_from_slice(sums);
        (*max, *total) = (softmax.max, softmax.total);
    } else {
        let factor = softmax.total.recip();
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * factor);
    }
}
