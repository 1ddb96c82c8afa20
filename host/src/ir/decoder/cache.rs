//! How one layer's keys and values lie in its cache.
//!
//! Each head is a run of blocks of [`CACHE_BLOCK`] positions, so the live part of a head is one range of memory. A block
//! has its values as `[position, element]` and then its keys as `[element, position]`, which makes both right-hand sides
//! that the GEMM microkernel reads in place. With the values first, a vector that overruns their last row stays in the block.

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

/// The positions in a block: the columns of the widest panel.
pub(crate) const CACHE_BLOCK: usize = 32;

/// What one layer keeps of each token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CacheShape {
    pub key_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
}

impl CacheShape {
    /// The cache for a model whose own is of `dtype`. The capacity is rounded up to whole blocks. It may start as any bytes.
    pub fn ty(&self, dtype: DType, capacity: usize) -> Result<TensorType> {
        let dtype = if dtype == DType::F16 { dtype } else { DType::F32 };
        let size = self.key_size.saturating_add(self.value_size);
        TensorType::new(dtype, [self.key_heads, capacity.div_ceil(CACHE_BLOCK), size, CACHE_BLOCK])
    }

    /// The bytes of such a cache that hold its first `tokens` positions.
    pub fn live_bytes(
        &self,
        cache: &TensorType,
        tokens: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let [head_bytes, block_bytes] = [0, 1].map(|axis| cache.stride(axis) * cache.dtype().bytes());
        let live = head_bytes.min(tokens.div_ceil(CACHE_BLOCK) * block_bytes);
        (0..self.key_heads).map(move |head| head * head_bytes..head * head_bytes + live)
    }
}

/// The positions of the live tokens, in a step of `tokens` with this `span`.
#[inline]
pub(crate) fn live_positions(span: &[i64], tokens: usize, capacity: usize) -> Result<Range<usize>> {
    let (past, total) = (span[0], span[1]);
    ensure!(
        (0..=total).contains(&past) && total - past <= tokens as i64 && total <= capacity as i64,
        "positions {past}..{total} are out of range for a step of {tokens} tokens and a capacity of {capacity}"
    );
    Ok(past as usize..total as usize)
}

/// Where the elements of a cache lie.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CacheLayout {
    pub dtype: DType,
    pub heads: usize,
    pub blocks: usize,
    pub key_size: usize,
    pub value_size: usize,
}

impl CacheLayout {
    /// Of a type that has been [checked](Self::checked).
    pub fn of(cache: &TensorType, key_size: usize) -> Self {
        let (dtype, shape) = (cache.dtype(), cache.shape());
        Self { dtype, heads: shape[0], blocks: shape[1], key_size, value_size: shape[2] - key_size }
    }

    pub(super) fn checked(cache: &TensorType, key_size: usize) -> Result<Self> {
        let fits = matches!(*cache.shape(), [(1..), (1..), size, CACHE_BLOCK] if size > key_size)
            && matches!(cache.dtype(), DType::F32 | DType::F16);
        ensure!(fits, "{cache} is no cache for keys of {key_size} elements");
        Ok(Self::of(cache, key_size))
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        self.blocks * CACHE_BLOCK
    }

    /// How many positions can be attended to, with any bias of this shape.
    pub fn attended(self, bias: Option<&[usize]>) -> usize {
        bias.map_or(self.capacity(), |shape| shape[3].min(self.capacity()))
    }

    #[inline(always)]
    pub fn block_len(self) -> usize {
        (self.value_size + self.key_size) * CACHE_BLOCK
    }

    #[inline(always)]
    pub fn head_len(self) -> usize {
        self.blocks * self.block_len()
    }

    /// Where the value at `position` starts in its head. Its elements are adjacent.
    #[inline(always)]
    pub fn value_start(self, position: usize) -> usize {
        position / CACHE_BLOCK * self.block_len() + position % CACHE_BLOCK * self.value_size
    }

    /// Where the key at `position` starts in its head. Its elements are [`CACHE_BLOCK`] apart.
    #[inline(always)]
    pub fn key_start(self, position: usize) -> usize {
        position / CACHE_BLOCK * self.block_len() + CACHE_BLOCK * self.value_size + position % CACHE_BLOCK
    }
}
