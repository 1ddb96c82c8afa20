//! Recurrent layers, cut into tiles of whole sequences.

use anabranch_core::{Access, Region};

use super::CpuLowering;
use super::gemm::RATE_PER_LANE;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, read_floats, row_major};
use crate::error::Result;
use crate::ir::{Instruction, Recurrence};
use crate::kernels::{IntegerRecurrence, Kernel, PanelLayout, RecurrenceTile};
use crate::tensor::Layout;

/// With fewer sequences than this, a step's time goes into fetching the weights, which each tile does.
const LEAST_SEQUENCES: usize = 4;

impl CpuLowering<'_> {
    pub fn recurrence(&mut self, inst: &Instruction, recurrence: Recurrence) -> Result<BufferView> {
        if Recurrence::is_quantized(&inst.inputs) {
            return self.integer_recurrence(inst, recurrence);
        }
        let (weights, hidden) = (inst.inputs[Recurrence::WEIGHTS], recurrence.hidden);
        let (shape, width) = ([recurrence.cell.gates(), hidden, hidden], self.instruction_set.panel_width());
        let layout = PanelLayout::of_matrices(&Layout::dense(&shape), true, width);
        let panels = if let Some(weight) = self.ir.constant(weights) {
            self.pack_weight(weight, &layout)?
        } else {
            let weights = self.dense(weights)?.reinterpreted(&shape);
            self.pack(&weights, PanelLayout::of_matrices(&weights.layout, true, width))
        };
        let panels = read_floats(panels.buffer, 0..layout.panels() * layout.panel_len());
        self.recurrence_tiles(inst, recurrence, &[panels], Kernel::Recurrence)
    }

    fn integer_recurrence(&mut self, inst: &Instruction, recurrence: Recurrence) -> Result<BufferView> {
        let (weights, hidden) = (inst.inputs[Recurrence::WEIGHTS], recurrence.hidden);
        let view = (!self.ir.is_constant(weights)).then(|| self.dense(weights)).transpose()?;
        let offset = view.as_ref().map_or(0, |view| view.layout.offset);
        let (width, dtype, dot_product) =
            (recurrence.cell.gates() * hidden, self.ir.ty(weights).dtype(), self.dot_product);
        let matrix = Layout { offset, ..Layout::dense(&[1, width, hidden]) }.transposed(&[0, 2, 1]);
        let panels = self.integer_panels(weights, view, matrix)?;
        let parameters = self.all_dense(&inst.inputs[Recurrence::WEIGHTS + 1..])?;
        let bytes = IntegerRecurrence::scratch_bytes(hidden);
        let accesses = [
            Access::read(panels.buffer, Region::new(0, (panels.per_matrix * panels.panel_len) as u64)),
            parameters[0].read_all(),
            parameters[1].read_all(),
            Access::write(self.builder.add_feature(" scratch", bytes), Region::new(0, bytes as u64)),
        ];
        self.recurrence_tiles(inst, recurrence, &accesses, |tile| {
            Kernel::IntegerRecurrence(IntegerRecurrence { tile, dot_product, dtype })
        })
    }

    /// Adds a `kernel` for each few sequences, which reads its part of the other inputs and then `weights`.
    fn recurrence_tiles(
        &mut self,
        inst: &Instruction,
        recurrence: Recurrence,
        weights: &[Access],
        kernel: impl Fn(RecurrenceTile) -> Kernel,
    ) -> Result<BufferView> {
        let inputs = self.all_dense(&inst.inputs[..Recurrence::WEIGHTS])?;
        let &[steps, batch, width] = inputs[0].shape() else {
            unreachable!("the shape rule checked the rank")
        };
        let (tile, layout) =
            (RecurrenceTile { recurrence, steps, step_stride: batch * width }, recurrence.row_layout(steps));
        let multiply_adds = (steps * batch.max(LEAST_SEQUENCES) * width) as u64 * recurrence.hidden as u64;
        let cost = multiply_adds / (RATE_PER_LANE * self.instruction_set.lanes() as u64)
            + (steps * batch * width) as u64;
        let target = self.allocate_for(inst.output, row_major(2));
        let granule = if Recurrence::is_quantized(&inst.inputs) { batch } else { LEAST_SEQUENCES };
        self.add_tiles(cost, batch, granule, |sequences| {
            let gate_inputs = scaled(&sequences, width);
            let reads = [
                inputs[0].read_dense(gate_inputs.start..gate_inputs.end + (steps - 1) * tile.step_stride),
                inputs[1].read_dense(scaled(&sequences, layout.gates - layout.states)),
                inputs[2].read_dense(sequences.clone()),
                inputs[3].read_all(),
            ];
            let reads = reads.into_iter().chain(weights.iter().copied());
            Tile::new(kernel(tile), reads, target.write_dense(scaled(&sequences, layout.len)))
        });
        Ok(target)
    }
}
