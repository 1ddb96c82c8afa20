//! `softmax(scale · Q Kᵀ, masked) V`, block by block, so that the scores never leave the first-level cache.
//!
//! Each query has a lane of its own: the scores and the results are held transposed, in panels a few vectors wide. Maxima
//! and sums then run down the lanes, and keys and values are only ever broadcast, so neither is transposed. A group of
//! panels stays in the second-level cache while the blocks of keys pass by, and each query's running maximum and total
//! join the blocks' softmaxes into one.

mod copy;
mod masks;
mod panel;
mod skipping;
mod steps;
mod tile;

use std::ops::Range;

pub use masks::{Hiding, Mask, MaskBase, MaskTest};
pub use steps::ScoreStep;
pub use tile::AttentionTile;

use super::InstructionSet;
use super::simd::LINE;
use crate::tensor::Layout;

/// The keys, or the columns of the values, in a register tile, and in the shorter ones at an edge.
const TILE_ROWS: usize = 6;
const SHORT_TILE_ROWS: usize = 4;

/// A panel's width is a multiple of this many queries, which are transposed together, and of a vector.
const TRANSPOSED_QUERIES: usize = 8;

/// The queries in the widest panel of any instruction set.
const WIDTH_LIMIT: usize = 64;

/// Masks are searched for hidden keys in runs of this many.
const KEY_RUN: usize = 16;

/// The fewest keys in a block that pay for loading and storing the results so far, and the most that still gain.
const BLOCK_KEYS: [usize; 2] = [48, 192];

/// What the scores of a panel may take up, and what a block's keys and values may.
const SCORE_BYTES: usize = 24 << 10;
const BLOCK_BYTES: usize = 128 << 10;

/// What the queries and results of a group may take up, unless that leaves too few to pay for copying the blocks.
const GROUP_BYTES: usize = 256 << 10;
const LEAST_GROUP_QUERIES: usize = 192;

/// One matrix for each head of each sequence, in one of a kernel's reads.
#[derive(Debug)]
pub struct MatrixStack {
    pub read: usize,
    /// Where each matrix starts.
    pub starts: Layout,
    /// Between its rows, and between its columns.
    pub strides: [usize; 2],
}

impl MatrixStack {
    /// From the first element of a matrix of this size to past its last.
    pub fn span(&self, rows: usize, columns: usize) -> usize {
        (rows - 1) * self.strides[0] + (columns - 1) * self.strides[1] + 1
    }
}

/// What the tiles of one attention share. Its output lies as `[sequences, queries, heads, value_len]`.
#[derive(Debug)]
pub struct Attention {
    /// The queries, the keys and the values, each with a row for each token.
    pub operands: [MatrixStack; 3],
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_len: usize,
    pub scale: f32,
    /// What is added to the scores first, if it is the same for all queries.
    pub key_bias: Option<Mask>,
    /// What is then done to them.
    pub steps: Vec<ScoreStep>,
    /// Whether weights that are NaN count as zeros.
    pub zeroes_nan: bool,
}

/// The most queries, keys and values that a kernel holds at once.
#[derive(Clone, Copy)]
struct Blocking {
    /// A panel's width is a multiple of this.
    granule: usize,
    width: usize,
    group_queries: usize,
    block_keys: usize,
    /// A row of keys, padded to whole turns of the innermost loop.
    depth: usize,
    /// A row of values, padded to be transposed.
    value_len: usize,
    /// An odd number of cache lines, so that a column of values spreads over all the cache's sets.
    value_stride: usize,
}

impl Attention {
    fn blocking(&self, instruction_set: InstructionSet) -> Blocking {
        // With a row of keys beside it, a register tile fills most of 32 registers, or of 16.
        let vectors = match instruction_set {
            InstructionSet::Avx512 | InstructionSet::Neon => 4,
            InstructionSet::Avx2 | InstructionSet::Portable => 2,
        };
        let (width, granule) =
            (vectors * instruction_set.lanes(), instruction_set.lanes().max(TRANSPOSED_QUERIES));
        let value_len = self.value_len.next_multiple_of(TRANSPOSED_QUERIES);
        let depth = self.depth.next_multiple_of(SHORT_TILE_ROWS);
        let token_bytes = (depth + value_len) * size_of::<f32>();
        let group_queries = (GROUP_BYTES / token_bytes).max(LEAST_GROUP_QUERIES).min(self.queries);
        let block_keys = (SCORE_BYTES / size_of::<f32>() / width).min(BLOCK_BYTES / token_bytes);
        let block_keys =
            block_keys.clamp(BLOCK_KEYS[0], BLOCK_KEYS[1]).min(self.keys).next_multiple_of(KEY_RUN);
        let (group_queries, value_stride) =
            (group_queries.next_multiple_of(width), (value_len.div_ceil(LINE) | 1) * LINE);
        Blocking { granule, width, group_queries, block_keys, depth, value_len, value_stride }
    }

    /// The lengths of the parts of a tile's scratch, each of whole cache lines.
    fn scratch_lens(&self, blocking: Blocking) -> [usize; 7] {
        let Blocking { width, group_queries, block_keys, depth, value_len, value_stride, .. } = blocking;
        let scores = width * block_keys;
        let panels = group_queries * panel::rows(depth, value_len);
        [panels, block_keys * depth, block_keys * value_stride, block_keys, scores, scores, width * value_len]
            .map(|len| len.next_multiple_of(LINE))
    }

    pub fn scratch_len(&self, instruction_set: InstructionSet) -> usize {
        self.scratch_lens(self.blocking(instruction_set)).iter().sum()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.steps[..])
    }
}

/// Cuts `range` evenly into the fewest parts of at most `limit`, at multiples of `granule`, which divides `limit`.
fn even_parts(
    range: Range<usize>,
    limit: usize,
    granule: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let (granules, count) = (range.len().div_ceil(granule), range.len().div_ceil(limit));
    let bound = move |part: usize| range.end.min(range.start + (granules * part).div_ceil(count) * granule);
    (0..count).map(move |part| bound(part)..bound(part + 1))
}
