//! Appending to a cache, and attending to it. A tile declares whole heads, and touches only their live part.

use std::ops::Range;

use anabranch_core::{Access, BufferId};

use super::TOKEN_AXIS;
use crate::error::Result;
use crate::ir::{Attend, CacheLayout, CacheShape, Instruction};
use crate::kernels::{Append, CacheAttention, DecoderKernel, Kernel};
use crate::targets::cpu::CpuLowering;
use crate::targets::cpu::gemm::RATE_PER_LANE;
use crate::targets::cpu::tiles::{Nanoseconds, Tile, scaled};
use crate::targets::cpu::view::{BufferView, Matrix, row_major};
use crate::tensor::{DType, Layout};

/// One plan serves every length, and its costs are those of this one.
const PLANNED_POSITIONS: usize = 512;

/// The rate at which one core reads a cache from memory.
const BYTES_PER_NANOSECOND: u64 = 16;

/// The tokens are outermost, as the projection that follows wants them.
const OUTPUT_ORDER: [usize; 4] = [0, 2, 1, 3];

/// Between the heads, and between the tokens. An axis of one is repeated.
fn outer_strides(view: &BufferView) -> [usize; 2] {
    [1, TOKEN_AXIS].map(|axis| if view.shape()[axis] > 1 { view.layout.strides[axis] as usize } else { 0 })
}

fn planned_elements(cache: CacheLayout) -> u64 {
    let CacheShape { key_heads, key_size, value_size } = cache.shape;
    (key_heads * cache.capacity().min(PLANNED_POSITIONS) * (key_size + value_size)) as u64
}

fn reading_cost(cache: CacheLayout) -> Nanoseconds {
    planned_elements(cache) * cache.dtype.bytes() as u64 / BYTES_PER_NANOSECOND
}

impl CpuLowering<'_> {
    /// Each head is written by the stream that will read its end.
    pub(super) fn append(&mut self, inst: &Instruction) -> Result<BufferView> {
        let (old, span) = (self.dense(inst.inputs[0])?, self.read_whole(inst.inputs[1])?);
        let new = [self.with_dense_rows(inst.inputs[2])?, self.with_dense_rows(inst.inputs[3])?];
        let cache = CacheLayout::of(self.ir.ty(inst.output), new.each_ref().map(|new| new.shape()[3]));
        let target = self.allocate_for(inst.output, row_major(4));
        self.builder.allow_in_place(target.buffer);

        let kernel =
            Append { cache, tokens: new[0].shape()[TOKEN_AXIS], strides: new.each_ref().map(outer_strides) };
        let cost = (new[0].elements() + new[1].elements()) as u64;
        let key_heads = cache.shape.key_heads;
        let count = self.tile_count(cost.max(reading_cost(cache))).min(key_heads);
        for number in 0..count {
            let heads = number * key_heads / count..(number + 1) * key_heads / count;
            let own =
                |view: &BufferView| view.read(view.layout.clone().sliced(1, heads.clone().into()).extent());
            let part = scaled(&heads, cache.head_len());
            let reads = [old.read_dense(part.clone()), span, own(&new[0]), own(&new[1])];
            let tile =
                Tile::new(Kernel::Decoder(DecoderKernel::Append(kernel)), reads, target.write_dense(part));
            self.add_tile([number, count], cost / count as u64 + 1, tile);
        }
        Ok(target)
    }

    pub(super) fn attend(&mut self, inst: &Instruction, op: Attend) -> Result<BufferView> {
        let (query, stored) = (self.with_dense_rows(inst.inputs[0])?, self.dense(inst.inputs[1])?);
        let [heads, tokens, size] = [1, 2, 3].map(|axis| query.shape()[axis]);
        let cache = CacheLayout::of(self.ir.ty(inst.inputs[1]), [size, op.value_size]);
        let (span, (bias, sinks)) = (self.read_whole(inst.inputs[2])?, op.split(&inst.inputs[3..]));
        let bias = bias.map(|bias| self.with_dense_rows(bias)).transpose()?;
        let sinks = sinks.map(|sinks| self.read_whole(sinks)).transpose()?;

        let group = heads / cache.shape.key_heads;
        let rate = RATE_PER_LANE * self.instruction_set.lanes() as u64;
        let cost = reading_cost(cache).max(planned_elements(cache) * (group * tokens) as u64 / rate);
        let first = CacheAttention {
            op,
            cache,
            group,
            tokens,
            capacity: cache.attended(bias.as_ref().map(BufferView::shape)),
            query_strides: outer_strides(&query),
            bias_strides: bias.as_ref().map_or([0; 2], outer_strides),
            number: 0,
            count: if tokens > 1 { self.tile_count(cost).min(tokens) } else { self.tile_count(cost) },
        };
        let reads = |key_heads: Range<usize>| {
            let own = [query.read_all(), stored.read_dense(scaled(&key_heads, cache.head_len())), span];
            own.into_iter().chain(bias.as_ref().map(BufferView::read_all)).chain(sinks)
        };
        let target = self.allocate_for(inst.output, &OUTPUT_ORDER);
        if !first.is_partial() {
            self.add_cache_attention_tiles(first, cost, reads, target.buffer);
            return Ok(target);
        }
        let len = first.tiles().map(|tile| tile.row_len()).sum();
        let partials = self.allocate(DType::F32, Layout::dense(&[len]));
        self.add_cache_attention_tiles(first, cost, reads, partials.buffer);
        let (merge, write) =
            (DecoderKernel::MergeParts(first.merge()), target.write_dense(0..target.elements()));
        let tile = Tile::new(Kernel::Decoder(merge), [partials.read_all(), span], write);
        self.add_tile([0, 1], len as u64 / 4 + 1, tile);
        Ok(target)
    }

    /// The tiles' rows take turns in `out`. `reads` is given a tile's heads of the cache.
    fn add_cache_attention_tiles<R: Iterator<Item = Access>>(
        &mut self,
        first: CacheAttention,
        cost: Nanoseconds,
        reads: impl Fn(Range<usize>) -> R,
        out: BufferId,
    ) {
        let (count, mut offset) = (first.count, 0);
        for kernel in first.tiles() {
            let (rows, columns) = (kernel.own_tokens().len(), kernel.row_len());
            let write = Matrix { buffer: out, offset, rows, columns, strides: [count * columns, 1] }.write();
            offset += columns;
            let tile = Tile::new(
                Kernel::Decoder(DecoderKernel::Attention(kernel)),
                reads(kernel.key_heads()),
                write,
            );
            self.add_tile(
                [kernel.number, count],
                cost / count as u64 + 1,
                tile.with_scratch(kernel.scratch_bytes()),
            );
        }
    }
}
