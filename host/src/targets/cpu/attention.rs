//! Finds a product, a softmax and a product that make up an attention, and lowers them as one kernel.

use std::sync::Arc;

use anabranch_core::{Access, BufferId, Region};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::CpuLowering;
use super::gemm::RATE_PER_LANE;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, read_floats, row_major};
use crate::error::Result;
use crate::ir::{Binary, Epilogue, Function, Instruction, Op, Program, RowOp, Value, ViewOp, joined};
use crate::kernels::{Attention, AttentionTile, Kernel, PanelLayout, TILE_ROWS};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout};

/// Fewer scores than this stay in the cache anyway.
const LEAST_SCORES: usize = 1 << 16;

pub struct AttentionMatch {
    query: Value,
    key: Value,
    is_key_transposed: bool,
    scale: f32,
    /// With the value that it is added into, whose shape it broadcasts to.
    mask: Option<(Value, Value)>,
    /// From the scores to the probabilities.
    pub inner_values: SmallVec<[Value; 6]>,
}

/// Walks from an attention's probabilities back to its scores, through values that have no other reader.
struct Chain<'a> {
    ir: &'a Program,
    use_counts: &'a [usize],
    values: SmallVec<[Value; 6]>,
}

impl<'a> Chain<'a> {
    /// The producer of `value`, past any reshapes that keep its rows.
    fn follow(&mut self, mut value: Value) -> Option<&'a Instruction> {
        loop {
            let inst =
                &self.ir.instructions[self.ir.producer(value).filter(|_| self.use_counts[value.0] == 1)?];
            self.values.push(value);
            let row_len = |value| self.ir.ty(value).shape().last();
            match inst.op {
                Op::View(ViewOp::Reshape(_)) if row_len(value) == row_len(inst.inputs[0]) => {
                    value = inst.inputs[0]
                }
                _ => return Some(inst),
            }
        }
    }

    /// Matches from `value`, which is the softmax's input, or what `found`'s mask is added to.
    fn scores(&mut self, value: Value, mask: Option<(Value, Value)>) -> Option<AttentionMatch> {
        let (ir, mut inst, mut scale) = (self.ir, self.follow(value)?, 1.0);
        if let (Op::Map(Function::Binary(Binary::Add)), None) = (&inst.op, mask) {
            let known = self.values.len();
            return [[0, 1], [1, 0]].into_iter().find_map(|positions| {
                let [scores, mask] = positions.map(|position| inst.inputs[position]);
                self.values.truncate(known);
                self.scores(scores, Some((mask, inst.output))).filter(|_| ir.ty(scores) == ir.ty(inst.output))
            });
        }
        if let (&Op::Map(Function::Binary(binary)), &[a, b]) = (&inst.op, &inst.inputs[..]) {
            let scores;
            (scores, scale) = match (binary, ir.known_scalar(a), ir.known_scalar(b)) {
                (Binary::Mul, _, Some(factor)) => (a, factor),
                (Binary::Mul, Some(factor), _) => (b, factor),
                (Binary::Div, _, Some(divisor)) if (1.0 / divisor).is_normal() => (a, 1.0 / divisor),
                _ => return None,
            };
            inst = self.follow(scores)?;
        }
        let Op::MatMul { transposed_rhs, epilogue: Epilogue { activation: None, .. } } = inst.op else {
            return None;
        };
        let (query, key, mask) = match inst.inputs[..] {
            [query, key] => (query, key, mask),
            // The product's epilogue has taken in the mask.
            [query, key, addend] if mask.is_none() && scale == 1.0 => {
                (query, key, Some((addend, inst.output)))
            }
            _ => return None,
        };
        let fits =
            ir.ty(inst.output) == ir.ty(self.values[0]) && ir.ty(key).elements() > 0 && !ir.is_constant(key);
        let inner_values = self.values.clone();
        fits.then_some(AttentionMatch {
            query,
            key,
            is_key_transposed: transposed_rhs,
            scale,
            mask,
            inner_values,
        })
    }
}

impl AttentionMatch {
    /// By their outputs.
    pub fn all(ir: &Program) -> HashMap<Value, Self> {
        let (mut all, mut use_counts) = (HashMap::default(), None);
        for inst in ir.instructions.iter().filter(|inst| ends_attention(ir, inst)) {
            let use_counts = use_counts.get_or_insert_with(|| ir.use_counts());
            let mut chain = Chain { ir, use_counts, values: SmallVec::new() };
            if let Some(softmax) =
                chain.follow(inst.inputs[0]).filter(|inst| inst.op == Op::Row(RowOp::Softmax))
                && let Some(found) = chain.scores(softmax.inputs[0], None)
                && !found.inner_values.iter().any(|value| all.contains_key(value) || ir.is_traced(*value))
            {
                all.insert(inst.output, found);
            }
        }
        all
    }
}

/// Whether `inst` is a product that could be the last of an attention worth fusing.
fn ends_attention(ir: &Program, inst: &Instruction) -> bool {
    let (Op::MatMul { transposed_rhs: false, epilogue }, &[weights, values]) = (&inst.op, &inst.inputs[..])
    else {
        return false;
    };
    let (ty, rows) = (ir.ty(weights), ir.ty(inst.output).shape().split_last().map(|(_, rows)| rows));
    *epilogue == Epilogue::default()
        && !ir.is_constant(values)
        && ty.dtype() == DType::F32
        && ty.elements() >= LEAST_SCORES
        && ty.shape()[ty.rank() - 2] >= TILE_ROWS
        && rows == Some(&ty.shape()[..ty.rank() - 1])
}

impl CpuLowering<'_> {
    /// `inst` is the last product.
    pub fn attention(&mut self, inst: &Instruction, found: &AttentionMatch) -> Result<BufferView> {
        let (stack, &[queries, value_len]) =
            self.ir.ty(inst.output).shape().split_last_chunk().expect("it has matrices");
        let (query, keys) =
            (self.contiguous_rows(found.query)?, self.ir.ty(inst.inputs[0]).shape()[stack.len() + 1]);
        let (depth, query_stride) =
            (query.shape()[query.rank() - 1], query.layout.strides[query.rank() - 2] as usize);
        let query_matrices = query.layout.outer(query.rank() - 2).broadcast(stack);
        let query = (query.buffer, query_matrices, (queries - 1) * query_stride + depth);
        let operands = [
            query,
            self.packed_matrices(found.key, found.is_key_transposed, stack),
            self.packed_matrices(inst.inputs[1], false, stack),
        ];
        let mask = found.mask.map(|(mask, sum)| self.mask(mask, sum)).transpose()?;
        let attention = Arc::new(Attention {
            matrices: operands.clone().map(|(_, matrices, _)| matrices),
            query_stride,
            queries,
            depth,
            keys,
            value_len,
            scale: found.scale,
            mask_rows: mask
                .as_ref()
                .map(|mask| mask.layout.rebased(mask.layout.extent().start).outer(mask.rank() - 1)),
        });

        let target = self.allocate_for(inst.output, row_major(stack.len() + 2));
        let (rows, rate) =
            (target.elements() / value_len, RATE_PER_LANE * self.instruction_set.lanes() as u64);
        let cost = (rows * keys) as u64 * (depth + value_len + 16) as u64 / rate;
        let (count, scratch_bytes) = (self.tile_count(cost), attention.scratch_len() * size_of::<f32>());
        let granule = if (rows / queries).is_multiple_of(count) { queries } else { TILE_ROWS };
        let mut scratches: Vec<_> =
            (0..count).map(|_| self.builder.add_feature(" scratch", scratch_bytes)).collect();
        self.add_tiles(cost, rows, granule, |rows| {
            let (mut read_starts, mut accesses) = ([0; 3], SmallVec::<[_; 5]>::new());
            for (start, (buffer, matrices, len)) in read_starts.iter_mut().zip(&operands) {
                let starts = matrices.extent_of(rows.start / queries..rows.end.div_ceil(queries));
                *start = starts.start;
                accesses.push(read_floats(*buffer, starts.start..starts.end - 1 + len));
            }
            accesses.extend(mask.as_ref().map(BufferView::read_all));
            accesses.extend(
                scratches.pop().map(|scratch| Access::write(scratch, Region::new(0, scratch_bytes as u64))),
            );
            let tile =
                AttentionTile { attention: Arc::clone(&attention), read_starts, first_row: rows.start };
            Tile::new(Kernel::Attention(tile), accesses, target.write_dense(scaled(&rows, value_len)))
        });
        Ok(target)
    }

    /// `value` with the elements of each row adjacent, copied if need be.
    fn contiguous_rows(&mut self, value: Value) -> Result<BufferView> {
        let view = self.operand(value);
        if view.is_contiguous_along(view.rank() - 1) { Ok(view) } else { self.dense(value) }
    }

    /// The panels' buffer, where each matrix of `stack` starts in that, and the length of one.
    fn packed_matrices(
        &mut self,
        value: Value,
        is_transposed: bool,
        stack: &[usize],
    ) -> (BufferId, Layout, usize) {
        let view = self.operand(value);
        let layout =
            PanelLayout::of_matrices(&view.layout, is_transposed, self.instruction_set.panel_width());
        let (len, own_stack) =
            (layout.panels_per_matrix() * layout.panel_len(), &view.shape()[..view.rank() - 2]);
        let matrices = Layout::dense(&joined([own_stack, &[len]])).outer(own_stack.len()).broadcast(stack);
        (self.pack(&view, layout).buffer, matrices, len)
    }

    /// `mask` in the shape of `sum`, with the elements of each row adjacent.
    fn mask(&mut self, mask: Value, sum: Value) -> Result<BufferView> {
        let (mut view, shape) = (self.operand(mask), self.ir.ty(sum).shape());
        view.layout = view.layout.broadcast(shape);
        if view.is_contiguous_along(shape.len() - 1) {
            return Ok(view);
        }
        // Only the rows that differ are copied.
        for axis in 0..shape.len() - 1 {
            if view.layout.strides[axis] == 0 {
                view.layout.shape[axis] = 1;
            }
        }
        let rows = self.allocate(DType::F32, Layout::dense(view.shape()));
        self.copy(view, &rows);
        Ok(rows.with(rows.layout.broadcast(shape)))
    }
}
