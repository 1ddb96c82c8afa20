//! Lowers an attention as one kernel, which reads its operands in place and writes in the order that its reader wants.

mod masks;
mod matching;
mod operands;

use std::ops::Range;
use std::sync::Arc;

pub use matching::AttentionMatch;
use matching::matrix_shape;
use operands::{matrix_stack, swap_last_axes};

use super::CpuLowering;
use super::gemm::RATE_PER_LANE;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, Matrix};
use crate::error::Result;
use crate::ir::{Binary, Value};
use crate::kernels::{Attention, AttentionTile, Kernel, MatrixStack, ScoreStep};
use crate::tensor::{DType, Layout};

/// What a softmax costs for each score, in multiply-adds.
const SOFTMAX_COST: usize = 12;

impl CpuLowering<'_> {
    pub fn attention(&mut self, result: Value, found: &AttentionMatch) -> Result<BufferView> {
        let (ir, &AttentionMatch { queries, heads, products: [scores, last], .. }) = (self.ir, found);
        let query = self.attention_operand(&found.operands[0], scores, Some(queries))?;
        let mut key = self.attention_operand(&found.operands[1], scores, None)?;
        let value = self.attention_operand(&found.operands[2], last, None)?;
        if !found.is_key_transposed {
            swap_last_axes(&mut key.layout);
        }
        let ([score_rows, keys], [last_rows, value_len]) = (matrix_shape(ir, scores), matrix_shape(ir, last));
        let operands = [
            head_matrices(0, &query.layout, queries),
            matrix_stack(1, &key.layout, score_rows / queries, 0),
            matrix_stack(2, &value.layout, last_rows / queries, 0),
        ];
        let depth = query.shape()[query.rank() - 1];
        let mut reads = vec![query, key, value];
        let mut steps = self.score_steps(found, &mut reads)?;
        let key_bias = match steps.extract_if(..steps.len().min(1), is_key_bias).next() {
            Some(ScoreStep::Binary(_, mask)) => Some(mask),
            _ => None,
        };
        let (scale, zeroes_nan) = (found.scale, found.zeroes_nan);
        let attention = Attention {
            operands,
            heads,
            queries,
            keys,
            depth,
            value_len,
            scale,
            key_bias,
            steps,
            zeroes_nan,
        };

        let sequences = ir.ty(result).elements() / (heads * queries * value_len);
        let layout = Layout::dense_in(&[sequences, heads, queries, value_len], &[0, 2, 1, 3]);
        let layout = layout.reshaped(ir.ty(result).shape()).expect("its heads are whole axes");
        let target = self.allocate(DType::F32, layout);
        let (rows, columns) = (sequences * queries, heads * value_len);
        let out = Matrix { buffer: target.buffer, offset: 0, rows, columns, strides: [columns, 1] };
        self.add_attention_tiles(&Arc::new(attention), &reads, out);
        Ok(target)
    }

    /// Adds the masks to `reads`.
    fn score_steps(&mut self, found: &AttentionMatch, reads: &mut Vec<BufferView>) -> Result<Vec<ScoreStep>> {
        let mut steps = Vec::new();
        for step in &found.steps {
            step.bind(&mut steps, |mask, scores| {
                let view = self.attention_mask(mask, scores)?;
                let layout = view.layout.rebased(view.layout.offset);
                reads.push(view);
                Ok(head_matrices(reads.len() - 1, &layout, found.queries))
            })?;
        }
        Ok(steps)
    }

    /// Cuts between sequences or between heads if that is even, since a cut within a head copies its keys twice, and a
    /// causal mask leaves the first rows less to do.
    fn add_attention_tiles(&mut self, attention: &Arc<Attention>, reads: &[BufferView], out: Matrix) {
        let Attention { heads, queries, keys, depth, value_len, .. } = **attention;
        let lanes = self.instruction_set.lanes();
        let multiply_adds = (out.rows * heads * keys) as u64 * (depth + value_len + SOFTMAX_COST) as u64;
        let cost = multiply_adds / (RATE_PER_LANE * lanes as u64);
        let (streams, scratch_bytes) =
            (self.streams, attention.scratch_len(self.instruction_set) * size_of::<f32>());
        let tile = |rows: Range<usize>, own_heads: Range<usize>| {
            let matrices = rows.start / queries * heads + own_heads.start
                ..(rows.end - 1) / queries * heads + own_heads.end;
            let (mut read_starts, mut accesses) = ([0; 3], Vec::new());
            for (at, [rows, columns]) in
                [[queries, depth], [keys, depth], [keys, value_len]].into_iter().enumerate()
            {
                let stack = &attention.operands[at];
                let starts = stack.starts.extent_of(matrices.clone());
                read_starts[at] = starts.start;
                accesses.push(reads[at].read(starts.start..starts.end - 1 + stack.span(rows, columns)));
            }
            accesses.extend(reads[3..].iter().map(BufferView::read_all));
            let write = out.block(rows.clone(), scaled(&own_heads, value_len)).write();
            let tile =
                AttentionTile { attention: Arc::clone(attention), read_starts, rows, heads: own_heads };
            Tile::new(Kernel::Attention(tile), accesses, write).with_scratch(scratch_bytes)
        };
        // The largest tile's share of the work, were it cut into so many granules.
        let share = |granules: usize| granules.div_ceil(streams) as f64 / granules as f64;
        if (out.rows / queries).is_multiple_of(streams) {
            self.add_tiles(cost, out.rows, queries, |rows| tile(rows, 0..heads));
        } else if share(heads) <= share(out.rows.div_ceil(lanes)) {
            self.add_tiles(cost, heads, 1, |heads| tile(0..out.rows, heads));
        } else {
            self.add_tiles(cost, out.rows, lanes, |rows| tile(rows, 0..heads));
        }
    }
}

/// The matrices of `layout`, cut into heads of `queries` rows.
fn head_matrices(read: usize, layout: &Layout, queries: usize) -> MatrixStack {
    matrix_stack(read, layout, layout.shape[layout.shape.len() - 2] / queries, queries)
}

fn is_key_bias(step: &mut ScoreStep) -> bool {
    matches!(step, ScoreStep::Binary(Binary::Add, mask) if mask.is_of_keys())
}
