//! Decides where values lie: views, copies, inputs and outputs.

use std::ops::Range;

use anabranch_core::Region;

use super::Lowering;
use super::tiles::Slot;
use crate::error::Result;
use crate::ir::{Instruction, Value, ViewOp};
use crate::lower::{BufferSource, Lowering as _};
use crate::tensor::{DType, Layout};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

pub fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// `order` with `axis` moved to the inside.
pub fn ending_in(axis: usize, order: Vec<usize>) -> Vec<usize> {
    order.into_iter().filter(|&other| other != axis).chain([axis]).collect()
}

pub fn channels_last(rank: usize) -> Vec<usize> {
    ending_in(1, row_major(rank))
}

impl Place {
    pub fn with(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        self.with(self.layout.transposed(order))
    }

    /// The same memory, which has no gaps, as a row-major tensor of `shape`.
    pub fn recut(&self, shape: &[usize]) -> Self {
        self.with(Layout { offset: self.layout.offset, ..Layout::dense(shape) })
    }

    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    /// Whether `axis` has adjacent elements, and no axis runs backwards.
    pub fn runs_along(&self, axis: usize) -> bool {
        (self.layout.shape[axis] == 1 || self.layout.strides[axis] == 1)
            && self.layout.strides.iter().all(|&stride| stride >= 0)
    }

    /// The elements, taken in `order`, as evenly spaced rows along the last of those axes.
    pub fn as_rows(&self, order: &[usize]) -> Option<Self> {
        let columns = order.last().map_or(1, |&axis| self.layout.shape[axis]);
        let rows = self.layout.transposed(order).reshaped(&[self.layout.elements() / columns, columns])?;
        Some(self.with(rows)).filter(|rows| rows.runs_along(1))
    }

    /// A block of rows.
    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        self.with(self.layout.clone().sliced(0, rows.into()).sliced(1, columns.into()))
    }

    /// Declares a read of these positions in the buffer.
    pub fn read(&self, positions: Range<usize>) -> (Slot, Range<usize>) {
        (self.slot, positions.start * self.dtype.bytes()..positions.end * self.dtype.bytes())
    }

    pub fn read_all(&self) -> (Slot, Range<usize>) {
        self.read(self.layout.extent())
    }

    /// Declares a write of exactly these rows.
    pub fn write_rows(&self) -> (Slot, Region) {
        let layout = &self.layout;
        let bytes = |elements: usize| (elements * self.dtype.bytes()) as u64;
        let stride = bytes(layout.strides[0] as usize);
        (
            self.slot,
            Region::strided(bytes(layout.offset), bytes(layout.shape[1]), stride, layout.shape[0] as u64),
        )
    }
}

impl Lowering<'_> {
    pub fn place(&mut self, value: Value) -> Place {
        self.operand(value)
    }

    /// A new buffer in the arena, for a `layout` with no gaps.
    pub fn fresh(&mut self, dtype: DType, layout: Layout) -> Place {
        Place { slot: self.tiles.builder.add_feature("", layout.elements() * dtype.bytes()), dtype, layout }
    }

    /// The instruction's first input, with its channels adjacent.
    pub fn image(&mut self, inst: &Instruction) -> Result<Place> {
        let x = self.place(inst.inputs[0]);
        if x.runs_along(1) { Ok(x) } else { self.dense_in(&x, &channels_last(x.rank())) }
    }

    /// Where the instruction's output goes, and the same as rows.
    pub fn output_rows(&mut self, inst: &Instruction, order: &[usize]) -> (Place, Place) {
        let target = self.destination(inst.output, order);
        let rows = target.as_rows(order).expect("a destination is rows in the order asked for");
        (target, rows)
    }

    /// The order of the largest operand that is computed, since that is the dearest to read out of order.
    pub fn prevailing_order(&self, operands: &[Place]) -> Vec<usize> {
        let size = |place: &&Place| {
            let moving = place.layout.runs().into_iter().filter(|&(_, stride)| stride != 0);
            (moving.map(|(len, _)| len).product::<usize>(), !self.tiles.is_constant(place.slot))
        };
        operands.iter().rev().max_by_key(size).map_or(Vec::new(), |place| place.layout.order().to_vec())
    }

    pub fn view(&mut self, inst: &Instruction, view: &ViewOp) -> Result<Place> {
        let source = self.place(inst.inputs[0]);
        if let Some(layout) = view.of(&source.layout) {
            return Ok(source.with(layout));
        }
        // This reshape needs a copy. It goes channels-last if that keeps the source's neighbours nearer.
        let (shape, old_shape) = (self.program.ty(inst.output).shape(), &source.layout.shape);
        let innermost = source.layout.order().into_iter().rfind(|&axis| old_shape[axis] > 1).unwrap_or(0);
        let mut layouts = (Layout::dense(shape), Layout::dense(old_shape));
        if shape.len() == 4 {
            let image = Layout::dense_in(shape, &channels_last(4));
            if let Some(old) =
                image.reshaped(old_shape).filter(|old| old.strides[innermost] < layouts.1.strides[innermost])
            {
                layouts = (image, old);
            }
        }
        let target = self.fresh(source.dtype, layouts.0);
        self.copy(&source, &target.with(layouts.1)).map(|()| target)
    }

    /// `source` with no gaps and its axes in `order`: itself, or a copy.
    pub fn dense_in(&mut self, source: &Place, order: &[usize]) -> Result<Place> {
        if source.layout.elements() == 0 || source.layout.transposed(order).is_dense() {
            return Ok(source.clone());
        }
        if let BufferSource::Constant(constant) = self.tiles.builder.program.source(source.slot) {
            let permuted = super::weights::permuted(constant, &source.layout.transposed(order))?;
            return Ok(self.add_weight(permuted).with(Layout::dense_in(&source.layout.shape, order)));
        }
        let key = (source.clone(), Some(order.to_vec()));
        if !self.copies.contains_key(&key) {
            let target = self.fresh(source.dtype, Layout::dense_in(&source.layout.shape, order));
            self.copy(source, &target)?;
            self.copies.insert(key.clone(), target);
        }
        Ok(self.copies[&key].clone())
    }

    /// `source` as rows along the last axis of `order`, copied if need be.
    pub fn rows_in(&mut self, source: &Place, order: &[usize]) -> Result<Place> {
        if let Some(rows) = source.as_rows(order) {
            return Ok(rows);
        }
        let columns = source.layout.shape[order[order.len() - 1]];
        Ok(self.dense_in(source, order)?.recut(&[source.layout.elements() / columns, columns]))
    }
}
