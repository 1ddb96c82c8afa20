//! How one layer's keys and values lie in its cache.
//!
//! Positions go in blocks of [`CACHE_BLOCK`]. A block has its keys as a matrix of `[element, position]`, and then its
//! values as `[position, element]`, so both are right-hand sides that a product reads in place. Each matrix is cut into
//! panels of [`CACHE_PANEL`] columns, and its rows are dealt out in turn to the head's [`CACHE_PLANES`] planes. Attention
//! thus reads each plane straight through, side by side, which memory delivers faster than a single stream.

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

/// The columns of a panel: a cache line of float32, and the widest vector.
pub(crate) const CACHE_PANEL: usize = 16;

/// The positions in a block.
pub(crate) const CACHE_BLOCK: usize = 2 * CACHE_PANEL;

pub(crate) const CACHE_PLANES: usize = 4;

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
        let layout = CacheLayout { shape: *self, dtype, blocks: capacity.div_ceil(CACHE_BLOCK) };
        TensorType::new(dtype, layout.dims())
    }

    /// The bytes of such a cache that hold its first `tokens` positions.
    pub fn live_bytes(
        &self,
        cache: &TensorType,
        tokens: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let [plane_bytes, block_bytes] = [1, 2].map(|axis| cache.stride(axis) * cache.dtype().bytes());
        let live = plane_bytes.min(tokens.div_ceil(CACHE_BLOCK) * block_bytes);
        (0..self.key_heads * CACHE_PLANES).map(move |plane| plane * plane_bytes..plane * plane_bytes + live)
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
    pub shape: CacheShape,
    pub dtype: DType,
    pub blocks: usize,
}

impl CacheLayout {
    /// What a panel of values takes of one plane.
    pub const VALUE_PANEL_LEN: usize = CACHE_BLOCK / CACHE_PLANES * CACHE_PANEL;

    /// Of a type that has been [checked](Self::checked).
    pub fn of(cache: &TensorType, [key_size, value_size]: [usize; 2]) -> Self {
        let shape = CacheShape { key_heads: cache.shape()[0], key_size, value_size };
        Self { shape, dtype: cache.dtype(), blocks: cache.shape()[2] }
    }

    pub(super) fn checked(cache: &TensorType, sizes: [usize; 2]) -> Result<Self> {
        let fits = matches!(cache.dtype(), DType::F32 | DType::F16)
            && (cache.rank() == 4 && cache.elements() > 0)
            && Self::of(cache, sizes).dims() == cache.shape();
        ensure!(fits, "{cache} is no cache for keys and values of {sizes:?} elements");
        Ok(Self::of(cache, sizes))
    }

    fn dims(self) -> [usize; 4] {
        [self.shape.key_heads, CACHE_PLANES, self.blocks, self.block_len()]
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        self.blocks * CACHE_BLOCK
    }

    /// How many positions can be attended to, with any bias of this shape.
    pub fn attended(self, bias: Option<&[usize]>) -> usize {
        bias.map_or(self.capacity(), |shape| shape[3].min(self.capacity()))
    }

    /// What a panel of keys takes of one plane.
    #[inline(always)]
    pub fn key_panel_len(self) -> usize {
        self.shape.key_size.div_ceil(CACHE_PLANES) * CACHE_PANEL
    }

    /// What a block takes of one plane.
    #[inline(always)]
    fn block_len(self) -> usize {
        2 * self.key_panel_len() + self.shape.value_size.div_ceil(CACHE_PANEL) * Self::VALUE_PANEL_LEN
    }

    #[inline(always)]
    pub fn plane_len(self) -> usize {
        self.blocks * self.block_len()
    }

    #[inline(always)]
    pub fn head_len(self) -> usize {
        CACHE_PLANES * self.plane_len()
    }

    /// Where an element of the key at `position` lies in its head.
    #[inline(always)]
    pub fn key(self, position: usize, element: usize) -> usize {
        let block = position / CACHE_BLOCK * self.block_len();
        block + self.in_matrix(element, position % CACHE_BLOCK, self.key_panel_len())
    }

    /// Where an element of the value at `position` lies in its head.
    #[inline(always)]
    pub fn value(self, position: usize, element: usize) -> usize {
        let values = position / CACHE_BLOCK * self.block_len() + 2 * self.key_panel_len();
        values + self.in_matrix(position % CACHE_BLOCK, element, Self::VALUE_PANEL_LEN)
    }

    #[inline(always)]
    fn in_matrix(self, row: usize, column: usize, panel_len: usize) -> usize {
        let row_start = row % CACHE_PLANES * self.plane_len() + row / CACHE_PLANES * CACHE_PANEL;
        row_start + column / CACHE_PANEL * panel_len + column % CACHE_PANEL
    }
}
