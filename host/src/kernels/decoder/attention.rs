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

/// What a tile reads.
struct Reads<'a, T> {
    queries: &'a [f32],
    heads: &'a [T],
    positions: Range<usize>,
    bias: Option<&'a [f32]>,
    sinks: Option<&'a [f32]>,
}

impl CacheAttention {
    pub fn key_heads(&self) -> Range<usize> {
        if self.tokens > 1 { 0..self.cache.heads } else { touched(self.number, self.count, self.cache.heads) }
    }

    pub fn is_partial(&self) -> bool {
        self.tokens == 1 && !self.cache.heads.is_multiple_of(self.count)
    }

    /// The floats that it writes for one head of one token's query.
    pub fn result_len(&self) -> usize {
        self.cache.value_size + if self.is_partial() { SOFTMAX_LEN } else { 0 }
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
            DType::F16 => self.attend::<half::f16>(simd, &self.reads(reads)?, block, out),
            _ => self.attend::<f32>(simd, &self.reads(reads)?, block, out),
        }
        Ok(())
    }

    fn reads<'a, T: Stored>(&self, reads: &[&'a [u8]]) -> Result<Reads<'a, T>> {
        let (bias, sinks) = self.op.split(&reads[3..]);
        Ok(Reads {
            queries: typed(reads[0]),
            heads: typed(reads[1]),
            positions: live_positions(typed(reads[2]), self.tokens, self.capacity)?,
            bias: bias.map(typed),
            sinks: sinks.map(typed),
        })
    }

    /// `out` has a row for each of the tile's tokens.
    fn attend<T: Stored>(
        &self,
        simd: Simd,
        reads: &Reads<'_, T>,
        mut block: QueryBlock<'_>,
        mut out: Rows<'_, f32>,
    ) {
        let (first_token, step) = if self.tokens > 1 { (self.number, self.count) } else { (0, 1) };
        let live = reads.positions.len().saturating_sub(first_token).div_ceil(step);
        (live..out.count()).for_each(|dead| out.row(dead).fill(0.0));
        let (group, len, head_len) = (self.group, self.result_len(), self.cache.head_len());
        for (slot, key_head) in self.key_heads().enumerate() {
            let (blocks, later) = reads.heads[slot * head_len..].split_at(head_len);
            let next = if later.is_empty() { blocks } else { later };
            let head = Head { blocks, softcap: self.op.softcap, bias: reads.bias, next };
            // The queries are numbered by token, and then by head within the group.
            for first in (0..live * group).step_by(BLOCK_QUERIES) {
                let numbers = first..(first + BLOCK_QUERIES).min(live * group);
                block.clear();
                for number in numbers.clone() {
                    let token = first_token + number / group * step;
                    self.push_query(&mut block, reads, key_head, number % group, token);
                }
                block.attend(simd, &head);
                for (row, number) in numbers.enumerate() {
                    let out = &mut out.row(number / group)[(slot * group + number % group) * len..][..len];
                    write_result(block.result(row), out);
                }
            }
        }
    }

    fn push_query<T>(
        &self,
        block: &mut QueryBlock<'_>,
        reads: &Reads<'_, T>,
        key_head: usize,
        member: usize,
        token: usize,
    ) {
        let head = key_head * self.group + member;
        let start = |[head_stride, token_stride]: [usize; 2]| head * head_stride + token * token_stride;
        let visible = self.op.visible(reads.positions.start + token, reads.positions.end);
        let [from, to] = self.cuts(key_head);
        let blocks = visible.start / CACHE_BLOCK..visible.end.div_ceil(CACHE_BLOCK);
        let position = |cut: usize| (blocks.start + blocks.len() * cut / self.count) * CACHE_BLOCK;
        let query = Query {
            visible: [from, to].map(|cut| position(cut).clamp(visible.start, visible.end)),
            bias_start: start(self.bias_strides),
            softmax: match reads.sinks {
                Some(sinks) if from == 0 => RunningSoftmax::of_sink(sinks[head]),
                _ => RunningSoftmax::EMPTY,
            },
        };
        block.push(query, &reads.queries[start(self.query_strides)..], self.op.scale);
    }

    /// Where the tile's part of a head starts and ends, from 0 to `count`.
    fn cuts(&self, key_head: usize) -> [usize; 2] {
        if self.tokens > 1 {
            return [0, self.count];
        }
        [self.number, self.number + 1]
            .map(|cut| (cut * self.cache.heads).saturating_sub(key_head * self.count).min(self.count))
    }
}

/// Those of `others` even parts of a line that part `number` of `count` overlaps.
fn touched(number: usize, count: usize, others: usize) -> Range<usize> {
    number * others / count..((number + 1) * others).div_ceil(count)
}

/// The sums with their softmax, if `out` has room for that, or else the weighted mean.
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
