//! The further operands of a product's epilogue.

use std::ops::Range;

use super::Lowering;
use super::places::Place;
use super::tiles::Slot;
use crate::error::Result;
use crate::ir::{Epilogue, Instruction};

/// An epilogue, with its bias as one row and its residual as rows like the output's.
#[derive(Default)]
pub struct Addends {
    pub epilogue: Epilogue,
    bias: Option<Place>,
    residual: Option<Place>,
}

impl Addends {
    pub fn reads(
        &self,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> impl Iterator<Item = (Slot, Range<usize>)> {
        let bias = self.bias.as_ref().map(|bias| bias.block(0..1, columns.clone()));
        let residual = self.residual.as_ref().map(|residual| residual.block(rows.clone(), columns.clone()));
        [bias, residual].into_iter().flatten().map(|addend| addend.read_all())
    }

    pub fn residual_stride(&self) -> usize {
        self.residual.as_ref().map_or(0, |residual| residual.layout.strides[0] as usize)
    }
}

impl Lowering<'_> {
    pub fn addends(&mut self, inst: &Instruction, epilogue: Epilogue, order: &[usize]) -> Result<Addends> {
        let (bias, residual) = epilogue.split(&inst.inputs[2..]);
        let mut rows = |value, order| {
            let place = self.place(value);
            self.rows_in(&place, order)
        };
        Ok(Addends {
            epilogue,
            bias: bias.map(|bias| rows(bias, &[0])).transpose()?,
            residual: residual.map(|residual| rows(residual, order)).transpose()?,
        })
    }
}
