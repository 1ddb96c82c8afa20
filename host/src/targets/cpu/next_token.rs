//! Choosing a decoder's next token.

use anabranch_core::{Access, Region};

use super::CpuLowering;
use super::tiles::Tile;
use super::view::{BufferView, row_major};
use crate::error::Result;
use crate::ir::Instruction;
use crate::kernels::Kernel;

impl CpuLowering<'_> {
    /// One kernel, since a second round of waits would cost about what tiles could save.
    pub fn next_token(&mut self, inst: &Instruction) -> Result<BufferView> {
        let inputs = self.all_dense(&inst.inputs)?;
        let target = self.allocate_for(inst.output, row_major(inputs[0].rank() - 1));
        let vocabulary = inputs[0].elements();
        let bytes = vocabulary * size_of::<f32>();
        let scratch =
            Access::write(self.builder.add_feature(" scratch", bytes), Region::new(0, bytes as u64));
        let accesses = inputs.iter().map(BufferView::read_all).chain([scratch]);
        self.add_tile(
            [0, 1],
            vocabulary as u64 / 4 + 1,
            Tile::new(Kernel::NextToken, accesses, target.write_dense(0..1)),
        );
        Ok(target)
    }
}
