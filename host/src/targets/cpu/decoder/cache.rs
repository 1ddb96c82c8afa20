//! Appending to a cache, and attending to it. A tile declares whole heads, and touches only their live part.

use anabranch_core::{Access, Region};
use smallvec::SmallVec;

use super::TOKEN_AXIS;
use crate::error::Result;
use crate::ir::{Attend, CacheLayout, CacheShape, Instruction};
use crate::kernels::{Append, CacheAttention, DecoderKernel, Kernel, MergeParts};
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
        let (bias, sinks) = op.split(&inst.inputs[3..]);
        let bias = bias.map(|bias| self.with_dense_rows(bias)).transpose()?;
        let mut others = SmallVec::<[_; 3]>::from_slice(&[self.read_whole(inst.inputs[2])?]);
        others.extend(bias.as_ref().map(BufferView::read_all));
        others.extend(sinks.map(|sinks| self.read_whole(sinks)).transpose()?);

        let (group, rate) =
            (heads / cache.shape.key_heads, RATE_PER_LANE * self.instruction_set.lanes() as u64);
        let cost = reading_cost(cache).max(planned_elements(cache) * (group * tokens) as u64 / rate);
        let count = self.tile_count(cost).min(if tokens > 1 { tokens } else { usize::MAX });
        let first = CacheAttention {
            op,
            cache,
            group,
            tokens,
            capacity: cache.attended(bias.as_ref().map(BufferView::shape)),
            query_strides: outer_strides(&query),
            bias_strides: bias.as_ref().map_or([0; 2], outer_strides),
            number: 0,
            count,
        };
        let kernels = (0..count).map(|number| CacheAttention { number, ..first });
        let row_len = |kernel: &CacheAttention| kernel.key_heads().len() * group * kernel.result_len();
        let target = self.allocate_for(inst.output, &OUTPUT_ORDER);
        let written = match first.is_partial() {
            true => self
                .allocate(DType::F32, Layout::dense(&[kernels.clone().map(|kernel| row_len(&kernel)).sum()])),
            false => target.clone(),
        };
        let mut offset = 0;
        for kernel in kernels {
            let (columns, bytes) = (row_len(&kernel), kernel.scratch_bytes());
            let rows = if tokens > 1 { (tokens - kernel.number).div_ceil(count) } else { 1 };
            let out = Matrix { buffer: written.buffer, offset, rows, columns, strides: [count * columns, 1] };
            offset += columns;
            let scratch =
                Access::write(self.builder.add_feature(" scratch", bytes), Region::new(0, bytes as u64));
            let reads = [query.read_all(), stored.read_dense(scaled(&kernel.key_heads(), cache.head_len()))];
            let reads = reads.into_iter().chain(others.clone()).chain([scratch]);
            let tile = Tile::new(Kernel::Decoder(DecoderKernel::Attention(kernel)), reads, out.write());
            self.add_tile([kernel.number, count], cost / count as u64 + 1, tile);
        }
        if first.is_partial() {
            let merge = MergeParts { key_heads: heads / group, group, value_size: op.value_size, count };
            let (kernel, write) =
                (DecoderKernel::MergeParts(merge), target.write_dense(0..target.elements()));
            let tile = Tile::new(Kernel::Decoder(kernel), [written.read_all(), others[0]], write);
            self.add_tile([0, 1], written.elements() as u64 / 4 + 1, tile);
        }
        Ok(target)
    }
}
