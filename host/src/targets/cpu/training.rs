//! The primitives that only gradients and optimisers use.

use std::ops::Range;
use std::sync::Arc;

use super::Lowering;
use super::elementwise::GRANULE;
use super::places::{Place, channels_last, row_major};
use super::tiles::Slot;
use crate::error::Result;
use crate::ir::reference::{typed, typed_mut};
use crate::ir::{Instruction, PatchOp, Unary, Update, Window};
use crate::kernels::{CrossEntropyGradient, Taps, TapsKernel, UnaryGrad, UpdateKernel};
use crate::tensor::{DType, Layout};

impl Place {
    /// Declares a read of these elements, counted as they lie in memory with no gaps.
    fn read_stretch(&self, elements: Range<usize>) -> (Slot, Range<usize>) {
        self.read(self.layout.offset + elements.start..self.layout.offset + elements.end)
    }
}

impl Lowering<'_> {
    /// A buffer for the instruction's output alone, so that each tile is one stretch of memory.
    fn own_output(&mut self, inst: &Instruction, order: &[usize]) -> Place {
        self.fresh(DType::F32, Layout::dense_in(self.program.ty(inst.output).shape(), order))
    }

    fn inputs_in(&mut self, inst: &Instruction, order: &[usize]) -> Result<Vec<Place>> {
        let dense = |&input| {
            let place = self.place(input);
            self.dense_in(&place, order)
        };
        inst.inputs.iter().map(dense).collect()
    }

    pub fn cross_entropy_gradient(&mut self, inst: &Instruction) -> Result<Place> {
        let (inputs, simd) = (self.dense_inputs(&inst.inputs)?, self.simd);
        let target = self.own_output(inst, &[0, 1]);
        let (rows, classes) = (target.layout.shape[0], target.layout.shape[1]);
        self.stretches(&target, classes, (rows * classes) as u64 / 2, |part| {
            let labels = inputs[1].read_stretch(part.start / classes..part.end / classes);
            (vec![inputs[0].read_stretch(part), labels], move |reads: &[&[u8]], out: &mut [u8], _| {
                let (logarithms, labels, scale) = (typed(reads[0]), typed(reads[1]), 1.0 / rows as f32);
                simd.run(CrossEntropyGradient { logarithms, labels, classes, scale, out: typed_mut(out) })
            })
        })?;
        Ok(target)
    }

    /// The gradient takes the order of the forward pass, which the instructions before it will want too.
    pub fn chain(&mut self, inst: &Instruction, unary: Unary) -> Result<Place> {
        let (order, simd) = (self.place(inst.inputs[1]).layout.order(), self.simd);
        let (inputs, target) = (self.inputs_in(inst, &order)?, self.own_output(inst, &order));
        let cost = target.layout.elements() as u64 / if unary.backward_uses_output() { 4 } else { 1 };
        self.stretches(&target.transposed(&order), GRANULE, cost, |part| {
            let reads = inputs.iter().map(|input| input.read_stretch(part.clone())).collect();
            (reads, move |reads: &[&[u8]], out: &mut [u8], _| {
                simd.run(UnaryGrad {
                    unary,
                    gradient: typed(reads[0]),
                    at: typed(reads[1]),
                    out: typed_mut(out),
                });
                Ok(())
            })
        })?;
        Ok(target)
    }

    /// Row-major, as the old state is. A tile's first read is the stretch of that state which it replaces.
    pub fn update(&mut self, inst: &Instruction, update: Update) -> Result<Place> {
        let (inputs, simd) = (self.dense_inputs(&inst.inputs)?, self.simd);
        let target = self.own_output(inst, &row_major(inputs[0].rank()));
        self.tiles.builder.allow_in_place(target.slot);
        self.stretches(&target, GRANULE, (target.layout.elements() * inputs.len()) as u64 / 10, |part| {
            let read = |input: &Place| match input.dtype {
                DType::F32 => input.read_stretch(part.clone()),
                _ => input.read_all(),
            };
            (inputs.iter().map(read).collect(), move |reads: &[&[u8]], out: &mut [u8], _| {
                let old = Some(typed(reads[0])).filter(|old| !old.is_empty());
                simd.run(UpdateKernel { update, old, operands: &reads[1..], state: typed_mut(out) });
                Ok(())
            })
        })?;
        Ok(target)
    }

    pub fn taps(&mut self, inst: &Instruction, patch_op: PatchOp, window: &Window) -> Result<Place> {
        let (image, unfolded) = (channels_last(window.0.len() + 2), row_major(4));
        let (from, to) = match patch_op {
            PatchOp::Im2Col => (&image, &unfolded),
            PatchOp::Col2Im => (&unfolded, &image),
            PatchOp::MaxPoolGrad => (&image, &image),
        };
        let (inputs, simd) = (self.inputs_in(inst, from)?, self.simd);
        let target = self.own_output(inst, to);
        let (images, channels) = (target.layout.shape[0], target.layout.shape[to[to.len() - 1]]);
        let taps = Arc::new(Taps::new(window, channels)?);
        let cost =
            (images * (channels.div_ceil(simd.lanes) + 1)) as u64 * (window.outputs() * window.taps()) as u64;
        let image_len = |place: &Place| place.layout.elements() / images;
        self.stretches(&target.transposed(to), image_len(&target), cost, |part| {
            let [first, end] = [part.start, part.end].map(|element| element / image_len(&target));
            let read = |input: &Place| input.read_stretch(first * image_len(input)..end * image_len(input));
            let taps = Arc::clone(&taps);
            (inputs.iter().map(read).collect(), move |reads: &[&[u8]], out: &mut [u8], _| {
                simd.run(TapsKernel { patch_op, taps: &taps, reads, out: typed_mut(out) });
                Ok(())
            })
        })?;
        Ok(target)
    }
}
