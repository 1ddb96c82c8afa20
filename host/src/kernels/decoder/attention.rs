//! Attention to the live part of a cache, and how the tiles of one attention share it.

use std::ops::Range;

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

/// The floats that follow a partial sum: those of its [`RunningSoftmax`].
const SOFTMAX_LEN: usize = 2;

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
    pub fn result_len(&self) -> usize {
        self.op.value_size + if self.is_partial() { SOFTMAX_LEN } else { 0 }
    }

    fn block_queries(&self) -> usize {
        BLOCK_QUERIES.min(self.tokens.div_ceil(self.count) * self.group)
    }

    pub fn scratch_bytes(&self) -> usize {
        QueryBlock::bytes(self.cache, self.block_queries())
    }

    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) -> Result<()> {
        let block = QueryBlock::new(self.cache, self.block_queries(), scratch);
        let out = out.of(self.key_heads().len() * self.group * self.result_len());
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
        let (first_token, step) = if self.tokens > 1 { (self.number, self.count) } else { (0, 1) };
        let live = reads.positions.len().saturating_sub(first_token).div_ceil(step);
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
                            self.push_query(&mut block, &reads, key_head, member, first_token + row * step);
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

/// Those of `others` even parts of a line that part `number` of `count` overlaps.
fn touched(number: usize, count: usize, others: usize) -> Range<usize> {
    number * others / count..((number + 1) * others).div_ceil(count)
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

/// Joins the partial sums that `count` tiles of a [`CacheAttention`] wrote, one after another. It reads those and the span.
#[derive(Clone, Copy, Debug)]
pub struct MergeParts {
    pub key_heads: usize,
    pub group: usize,
    pub value_size: usize,
    pub count: usize,
}

impl MergeParts {
    #[inline(always)]
    pub fn run(&self, reads: &[&[u8]], out: &mut [f32]) {
        let (mut partials, span) = (typed::<f32>(reads[0]), typed::<i64>(reads[1]));
        let (size, len) = (self.value_size, self.value_size + SOFTMAX_LEN);
        out.fill(0.0);
        if span[0] == span[1] {
            return;
        }
        for (key_head, out) in out.chunks_mut(self.group * size).enumerate() {
            let own;
            (own, partials) =
                partials.split_at(touched(key_head, self.key_heads, self.count).len() * self.group * len);
            for (member, out) in out.chunks_mut(size).enumerate() {
                let parts = own.chunks(len).skip(member).step_by(self.group).map(|part| part.split_at(size));
                let max = parts.clone().map(|(_, softmax)| softmax[0]).fold(f32::MIN, f32::max);
                let mut total = 0.0;
                for (sums, softmax) in parts {
                    let factor = (softmax[0] - max).exp();
                    total += softmax[1] * factor;
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum * factor);
                }
                out.iter_mut().for_each(|out| *out /= total);
            }
        }
    }
}
