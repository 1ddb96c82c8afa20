//! Users' own operators, each of which is one kernel.

use std::sync::Arc;

use super::Lowering;
use super::places::Place;
use crate::error::Result;
use crate::ir::{CustomKernel, Instruction};
use crate::lower::Routine;
use crate::tensor::{DType, Form, Layout};

impl Lowering<'_> {
    /// The instruction's own value has no elements to place; its results do.
    pub fn custom(&mut self, inst: &Instruction, kernel: &Arc<CustomKernel>) -> Result<Place> {
        let inputs = self.dense_inputs(&inst.inputs)?;
        let results: Vec<_> =
            kernel.outputs.iter().map(|ty| self.fresh(ty.dtype(), Layout::dense(ty.shape()))).collect();
        let (forms, own): (Vec<_>, _) =
            (inputs.iter().map(|input| Form::flat(input.dtype)).collect(), Arc::clone(kernel));
        let whole =
            |place: &Place| if place.layout.elements() == 0 { place.read(0..0) } else { place.read_all() };
        let (reads, writes) = (inputs.iter().map(whole).collect(), results.iter().map(whole).collect());
        let routine = Routine::general(move |operands| own.run(operands, &forms));
        self.tiles.add_whole(self.name, kernel.nanoseconds, reads, writes, routine);
        self.results.insert(inst.output, results);
        Ok(self.fresh(DType::F32, Layout::dense(&[0])))
    }
}
