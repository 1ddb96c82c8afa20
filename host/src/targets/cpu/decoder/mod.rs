//! A decoder's operators. Each reads its heads where they lie, so splitting a packed projection copies nothing.

mod cache;
mod replicas;

use anabranch_core::Access;
pub(super) use replicas::replicate_small_kernels;
use smallvec::SmallVec;

use super::CpuLowering;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, ending_in};
use crate::error::Result;
use crate::ir::{DecoderOp, Instruction, Rotary, Value, joined};
use crate::kernels::{DecoderKernel, Kernel, RmsNorm, RotaryTile, TokenAxis};
use crate::lower::Lowering;
use crate::tensor::Layout;

/// The axis of the tokens in `[batch, heads, tokens, size]`.
const TOKEN_AXIS: usize = 2;

impl CpuLowering<'_> {
    pub fn decoder(&mut self, inst: &Instruction, op: DecoderOp) -> Result<BufferView> {
        match op {
            DecoderOp::Append => self.append(inst),
            DecoderOp::Attend(attend) => self.attend(inst, attend),
            DecoderOp::Rotary(rotary) => self.rotary(inst, rotary),
            DecoderOp::RmsNorm { epsilon } => self.rms_norm(inst, epsilon),
        }
    }

    /// `value` with the elements of each row adjacent, and no axis running backwards.
    fn with_dense_rows(&mut self, value: Value) -> Result<BufferView> {
        let view = self.operand(value);
        let last = view.rank() - 1;
        if view.is_contiguous_along(last) {
            return Ok(view);
        }
        let order = ending_in(last, &view.order());
        self.dense_in(view, &order)
    }

    fn read_whole(&mut self, value: Value) -> Result<Access> {
        Ok(self.dense(value)?.read_all())
    }

    fn rms_norm(&mut self, inst: &Instruction, epsilon: f32) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let order = ending_in(x.rank() - 1, &x.order());
        let x = self.rows_in(x, &order)?;
        let scale = inst.inputs.get(1).map(|&scale| self.read_whole(scale)).transpose()?;
        let target = self.allocate_for(inst.output, &order);
        let kernel = DecoderKernel::RmsNorm(RmsNorm { epsilon, len: x.columns, stride: x.strides[0] });
        self.add_tiles(target.elements() as u64 / 4, x.rows, 1, |rows| {
            let reads = [x.block(rows.clone(), 0..x.columns).read()].into_iter().chain(scale);
            Tile::new(Kernel::Decoder(kernel), reads, target.write_dense(scaled(&rows, x.columns)))
        });
        Ok(target)
    }

    fn rotary(&mut self, inst: &Instruction, op: Rotary) -> Result<BufferView> {
        let x = self.with_dense_rows(inst.inputs[0])?;
        let tables = [self.with_dense_rows(inst.inputs[1])?, self.with_dense_rows(inst.inputs[2])?];
        let mut fixed_reads: SmallVec<[_; 3]> = tables.iter().map(BufferView::read_all).collect();
        fixed_reads.extend(inst.inputs.get(3).map(|&span| self.read_whole(span)).transpose()?);
        let (last, table_shape) = (x.rank() - 1, tables[0].shape());
        let (size, order) = (x.shape()[last], ending_in(last, &x.order()));

        // Where the rows start, along three axes in the order that the output's lie in. Tables with a row for each
        // position broadcast in the same way, along the tokens.
        let rows_of = |view: &BufferView| {
            let rows =
                view.layout.outer(view.rank() - 1).broadcast(&x.shape()[..last]).transposed(&order[..last]);
            Layout { offset: 0, ..rows.broadcast(&joined([&[1; 3][last..], &rows.shape])) }
        };
        let layouts = [rows_of(&x), rows_of(&tables[0]), rows_of(&tables[1])];
        let mut strides = layouts.each_ref().map(|rows| [0, 1, 2].map(|axis| rows.strides[axis] as u32));
        let span = (inst.inputs.len() > 3).then(|| {
            let axis = order.iter().position(|&axis| axis == TOKEN_AXIS).expect("an order has every axis");
            // A single token still finds its row by its position.
            (0..2).for_each(|table| strides[1 + table][axis] = tables[table].layout.strides[0] as u32);
            TokenAxis { axis, tokens: x.shape()[TOKEN_AXIS], positions: table_shape[0] }
        });
        let has_two_angles = table_shape[table_shape.len() - 1] > op.pairs;
        let (starts, target) = (&layouts[0], self.allocate_for(inst.output, &order));
        let lens = [starts.shape[1], starts.shape[2]];
        self.add_tiles(target.elements() as u64 / 4, starts.elements(), 1, |rows| {
            let extent = starts.extent_of(rows.clone());
            let (read_start, first_row) = (extent.start, rows.start);
            let tile = RotaryTile { op, size, has_two_angles, lens, strides, read_start, first_row, span };
            let reads =
                [x.read_dense(extent.start..extent.end - 1 + size)].into_iter().chain(fixed_reads.clone());
            Tile::new(
                Kernel::Decoder(DecoderKernel::Rotary(tile)),
                reads,
                target.write_dense(scaled(&rows, size)),
            )
        });
        Ok(target)
    }
}
