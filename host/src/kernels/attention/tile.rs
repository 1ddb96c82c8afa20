//! The loops of one tile: over its heads, the groups of their queries, the blocks of keys, and a group's panels.

use std::ops::Range;
use std::sync::Arc;

use super::copy::{Exact, MatrixCopy, Padded};
use super::masks::ScoreBlock;
use super::panel::{Panel, Values};
use super::skipping::{Bounds, largest_size};
use super::{Attention, Blocking, KEY_RUN, SHORT_TILE_ROWS, WIDTH_LIMIT, even_parts};
use crate::kernels::{Rows, Simd};
use crate::tensor::typed;

/// Reads the queries, the keys, the values and what the masks need. It writes a block of the output's rows and heads.
#[derive(Debug)]
pub struct AttentionTile {
    pub attention: Arc<Attention>,
    /// Where the first three reads start in their buffers.
    pub read_starts: [usize; 3],
    /// Counted through all the sequences.
    pub rows: Range<usize>,
    pub heads: Range<usize>,
}

/// The parts of a tile's scratch, besides the panels.
struct Scratch<'a> {
    keys: &'a mut [f32],
    values: &'a mut [f32],
    key_bias: &'a mut [f32],
    scores: &'a mut [f32],
    mask: &'a mut [f32],
    results: &'a mut [f32],
}

/// One matrix of queries, with its keys and values.
struct Head<'a> {
    attention: &'a Attention,
    blocking: Blocking,
    simd: Simd,
    reads: &'a [&'a [u8]],
    matrix: usize,
    operands: [&'a [f32]; 3],
}

impl AttentionTile {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], mut scratch: &mut [f32], out: Rows<'_, u8>) {
        let attention = &*self.attention;
        let Attention { queries, value_len, .. } = *attention;
        let blocking = attention.blocking(simd.instruction_set());
        let [panels, keys, values, key_bias, scores, mask, results] = attention
            .scratch_lens(blocking)
            .map(|len| scratch.split_off_mut(..len).expect("the scratch has all its parts"));
        // Only the rows' own columns are ever copied to.
        keys.fill(0.0);
        values.fill(0.0);
        let mut scratch = Scratch { keys, values, key_bias, scores, mask, results };
        let mut out = out.of::<f32>(self.heads.len() * value_len);
        for sequence in self.rows.start / queries..self.rows.end.div_ceil(queries) {
            let first = sequence * queries;
            let own = self.rows.start.saturating_sub(first)..queries.min(self.rows.end - first);
            for (number, head) in self.heads.clone().enumerate() {
                let matrix = sequence * attention.heads + head;
                let operands = [0, 1, 2].map(|at| {
                    &typed(reads[at])[attention.operands[at].starts.position(matrix) - self.read_starts[at]..]
                });
                let head = Head { attention, blocking, simd, reads, matrix, operands };
                for group in even_parts(own.clone(), blocking.group_queries, blocking.width) {
                    head.attend(group.clone(), panels, &mut scratch);
                    for (queries, panel) in head.panels(group, panels) {
                        let rows =
                            first + queries.start - self.rows.start..first + queries.end - self.rows.start;
                        head.finish(&panel, scratch.results, &mut out, rows, number * value_len);
                    }
                }
            }
        }
    }
}

impl Head<'_> {
    /// The panels of a group, each with its queries.
    fn panels<'r>(
        &self,
        group: Range<usize>,
        mut room: &'r mut [f32],
    ) -> impl Iterator<Item = (Range<usize>, Panel<'r>)> + use<'r> {
        let Blocking { width, granule, depth, value_len, .. } = self.blocking;
        even_parts(group, width, granule).map(move |queries| {
            let panel = Panel::take(&mut room, queries.len().next_multiple_of(granule), depth, value_len);
            (queries, panel)
        })
    }

    /// Takes the panels of a group through all the keys.
    fn attend(&self, group: Range<usize>, room: &mut [f32], scratch: &mut Scratch<'_>) {
        let Self { attention, simd, reads, matrix, .. } = *self;
        let (is_masked, mut query_size) = (attention.key_bias.is_some() || !attention.steps.is_empty(), 0);
        for (queries, mut panel) in self.panels(group.clone(), room) {
            self.start(&mut panel, queries);
            query_size = query_size.max(if is_masked { largest_size(simd, panel.queries) } else { 0 });
        }
        for keys in even_parts(0..attention.keys, self.blocking.block_keys, KEY_RUN) {
            let mut block =
                ScoreBlock { reads, matrix, queries: group.start..group.start + 1, keys: keys.clone() };
            self.load_block(&block, scratch);
            let bounds = is_masked.then(|| self.bounds(query_size, keys.len(), scratch)).flatten();
            for (queries, mut panel) in self.panels(group.clone(), room) {
                (block.queries, block.keys) = (queries, keys.clone());
                if let Some(bounds) = bounds {
                    let maxima = &panel.maxima[..block.queries.len()];
                    block.keys.end =
                        bounds.end_of_weights(simd, &block, maxima, scratch.key_bias, &attention.steps);
                }
                if !block.keys.is_empty() {
                    self.attend_block(&block, &mut panel, scratch);
                }
            }
        }
    }

    /// Transposes and scales its queries.
    fn start(&self, panel: &mut Panel<'_>, queries: Range<usize>) {
        let ([query_stride, depth_stride], scale) =
            (self.attention.operands[0].strides, self.attention.scale);
        let (source, strides) =
            (&self.operands[0][queries.start * query_stride..], [depth_stride, query_stride]);
        let (out, padding) = panel.queries.split_at_mut(self.attention.depth * panel.width);
        let (columns, width) = (queries.len(), panel.width);
        self.simd.run(Padded(MatrixCopy { source, strides, columns, width, out }));
        padding.fill(0.0);
        self.simd.vectorize(
            #[inline(always)]
            || panel.queries.iter_mut().for_each(|x| *x *= scale),
        );
        panel.clear();
    }

    /// Copies the block's keys and values, which may lie too far apart to share the cache, and computes its keys' bias.
    /// They are padded to whole register tiles with keys that have no weight.
    fn load_block(&self, block: &ScoreBlock<'_>, scratch: &mut Scratch<'_>) {
        let Attention { depth, value_len, .. } = *self.attention;
        let (len, padded) = (block.keys.len(), block.keys.len().next_multiple_of(SHORT_TILE_ROWS));
        let Blocking { depth: key_stride, value_stride, .. } = self.blocking;
        self.copy_rows(1, &block.keys, depth, &mut scratch.keys[..padded * key_stride], key_stride);
        self.copy_rows(2, &block.keys, value_len, &mut scratch.values[..padded * value_stride], value_stride);
        match &self.attention.key_bias {
            Some(mask) => mask.compute(self.simd, block, 1, &mut scratch.key_bias[..len]),
            None => scratch.key_bias[..len].fill(0.0),
        }
        scratch.key_bias[len..padded].fill(f32::NEG_INFINITY);
    }

    /// Copies these rows of an operand to rows of `width`, and zeroes the rows that are left.
    fn copy_rows(&self, operand: usize, rows: &Range<usize>, columns: usize, out: &mut [f32], width: usize) {
        let strides = self.attention.operands[operand].strides;
        let (source, (out, padding)) =
            (&self.operands[operand][rows.start * strides[0]..], out.split_at_mut(rows.len() * width));
        self.simd.run(Exact(MatrixCopy { source, strides, columns, width, out }));
        padding.fill(0.0);
    }

    /// Those of the block in `scratch`, which has `len` keys.
    fn bounds(&self, query_size: u32, len: usize, scratch: &Scratch<'_>) -> Option<Bounds> {
        let Blocking { depth, value_stride, .. } = self.blocking;
        let (keys, values) = (&scratch.keys[..len * depth], &scratch.values[..len * value_stride]);
        let bounds = Bounds::new(self.simd, query_size, keys, values, depth)?;
        Some(if self.attention.steps.is_empty() {
            bounds.with_only_bias(&scratch.key_bias[..len])
        } else {
            bounds
        })
    }

    fn attend_block(&self, block: &ScoreBlock<'_>, panel: &mut Panel<'_>, scratch: &mut Scratch<'_>) {
        let (&Self { attention, simd, .. }, width) = (self, panel.width);
        let padded = block.keys.len().next_multiple_of(SHORT_TILE_ROWS);
        let scores = &mut scratch.scores[..padded * width];
        let mut maxima = [f32::NEG_INFINITY; WIDTH_LIMIT];
        panel.score(simd, scratch.keys, &scratch.key_bias[..padded], scores, &mut maxima);
        let (own, padding) = scores.split_at_mut(block.keys.len() * width);
        // An infinite query has made NaN of these.
        padding.fill(f32::NEG_INFINITY);
        if !attention.steps.is_empty() {
            attention.steps.iter().for_each(|step| step.apply(simd, block, width, own, scratch.mask));
            panel.find_maxima(simd, own, &mut maxima);
        }
        // With weights that add up to less than 1, a sum of huge values cannot overflow where their mean would not.
        let shift = (attention.keys.ilog2() + 1) as f32;
        let columns = attention.value_len.next_multiple_of(SHORT_TILE_ROWS);
        let values = Values { rows: scratch.values, stride: self.blocking.value_stride, columns };
        panel.weigh(simd, scores, &maxima, values, shift);
    }

    /// Transposes the panel's sums, and divides them into these rows of `out`, from `column` on.
    fn finish(
        &self,
        panel: &Panel<'_>,
        results: &mut [f32],
        out: &mut Rows<'_, f32>,
        rows: Range<usize>,
        column: usize,
    ) {
        let (&Attention { value_len, zeroes_nan, .. }, width) = (self.attention, self.blocking.value_len);
        let results = &mut results[..rows.len().next_multiple_of(SHORT_TILE_ROWS) * width];
        let (source, strides) = (&*panel.sums, [1, panel.width]);
        self.simd.run(Padded(MatrixCopy { source, strides, columns: value_len, width, out: results }));
        self.simd.vectorize(
            #[inline(always)]
            || {
                for ((row, sums), &total) in rows.zip(results.chunks_exact(width)).zip(&*panel.totals) {
                    let out = &mut out.row(row)[column..][..value_len];
                    if zeroes_nan && total.is_nan() {
                        self.weigh_by_zeros(out);
                        continue;
                    }
                    // A query that sees no key has sums of 0, unless a value is not finite.
                    let factor = if zeroes_nan && total == 0.0 { 1.0 } else { total.recip() };
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * factor);
                }
            },
        );
    }

    #[cold]
    fn weigh_by_zeros(&self, out: &mut [f32]) {
        let [key_stride, stride] = self.attention.operands[2].strides;
        out.fill(0.0);
        for key in 0..self.attention.keys {
            let values = &self.operands[2][key * key_stride..];
            out.iter_mut().enumerate().for_each(|(column, out)| *out += 0.0 * values[column * stride]);
        }
    }
}
