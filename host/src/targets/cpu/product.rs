//! Matrix products and convolutions, each put as a [`Job`].

use std::sync::Arc;

use super::Lowering;
use super::addends::Addends;
use super::job::{Job, Lhs};
use super::places::{Place, channels_last, row_major};
use super::tiles::Tile;
use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::reference::{typed, typed_mut};
use crate::ir::{Epilogue, Instruction, Window, WindowAxis};
use crate::kernels::{Border, OverlapAdd, Patches};
use crate::tensor::{DType, Layout, TensorType};

const FEW_CHANNELS: usize = 16;

/// A stack of matrices as packing takes it, with one tap.
fn with_one_tap(mut matrices: Layout) -> Layout {
    let at = matrices.shape.len() - 2;
    matrices.shape.insert(at, 1);
    matrices.strides.insert(at, 0);
    matrices
}

impl Lowering<'_> {
    pub fn conv(
        &mut self,
        inst: &Instruction,
        window: &Window,
        groups: usize,
        epilogue: Epilogue,
    ) -> Result<Place> {
        if let Some(scheme) = self.scheme(inst, window).filter(|_| groups == 1)
            && let Some(guard) = self.guard(inst, scheme)?
        {
            return self.winograd(inst, scheme, guard, epilogue);
        }
        let (image, window) = self.bordered_image(inst, window)?;
        let order = channels_last(image.rank());
        let weights = self.grouped_weights(inst, groups);
        let depth = weights.shape[2];
        let is_pointwise = window
            .0
            .iter()
            .all(|axis| (axis.kernel, axis.stride, axis.pad_before, axis.output) == (1, 1, 0, axis.input));
        let lhs = match image.as_rows(&order).filter(|_| is_pointwise) {
            Some(pixels) => Lhs::matrix(pixels, depth),
            None => Lhs::new(image.clone(), Patches::of_image(&window, &image.layout, depth)),
        };
        let rhs = match self.program.constant(inst.inputs[1]) {
            Some(weight) => self.pack_weight(weight, &weights.transposed(&[0, 3, 2, 1]))?,
            None => {
                let source = self.dense_inputs(&inst.inputs[1..2])?.remove(0);
                self.pack(&source.recut(&weights.shape).transposed(&[0, 3, 2, 1]))?
            }
        };
        let addends = self.addends(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        self.multiply(&Job { lhs, rhs, groups, addends, out }).map(|()| target)
    }

    /// The instruction's image and its window. One of few channels gets its padding as a [`Border`].
    fn bordered_image(&mut self, inst: &Instruction, window: &Window) -> Result<(Place, Window)> {
        let x = self.place(inst.inputs[0]);
        let unpadded = |axis: &WindowAxis| {
            let input = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
            WindowAxis { input, pad_before: 0, pad_after: 0, ..*axis }
        };
        let inner = Window(window.0.iter().map(unpadded).collect());
        let shape: Vec<_> =
            x.layout.shape[..2].iter().copied().chain(inner.0.iter().map(|axis| axis.input)).collect();
        let is_modest =
            TensorType::new(DType::F32, &shape[..]).is_ok_and(|ty| ty.elements() <= 4 * x.layout.elements());
        let is_ready =
            x.runs_along(1) && window.0.iter().all(|axis| axis.pad_before <= 0 && axis.pad_after <= 0);
        if shape[1] > FEW_CHANNELS || !is_modest || is_ready {
            return Ok((self.image(inst)?, window.clone()));
        }
        let order = channels_last(x.rank());
        let axes = window.0.iter().zip(&shape[2..]).map(|(axis, &len)| (axis.pad_before, len));
        let border = Border {
            source: x.layout.rebased(x.layout.extent().start).transposed(&order),
            axes: [(0, shape[0])].into_iter().chain(axes).collect(),
        };
        let (target, line_len) =
            (self.fresh(DType::F32, Layout::dense_in(&shape, &order)), border.line_len());
        self.stretches(&target.transposed(&order), line_len, target.layout.elements() as u64 / 4, |_| {
            let border = border.clone();
            (vec![x.read_all()], move |reads: &[&[u8]], out: &mut [u8], first: usize| {
                border.run(typed(reads[0]), typed_mut(out), first / line_len);
                Ok(())
            })
        })?;
        Ok((target, inner))
    }

    pub fn matmul(&mut self, inst: &Instruction, transposed_rhs: bool, epilogue: Epilogue) -> Result<Place> {
        let (a, b) = (self.place(inst.inputs[0]), self.program.ty(inst.inputs[1]));
        let shape = self.program.ty(inst.output).shape();
        let (depth, b_stack) = (a.layout.shape[a.rank() - 1], &b.shape()[..b.rank() - 2]);
        let mut b_order = row_major(b.rank());
        b_order[b_stack.len()..].rotate_left(usize::from(transposed_rhs));
        let is_single = b_stack.iter().all(|&dim| dim == 1);
        let rhs = if let Some(weight) = self.program.constant(inst.inputs[1]) {
            self.pack_weight(weight, &with_one_tap(Layout::dense(b.shape()).transposed(&b_order)))?
        } else {
            let b = self.place(inst.inputs[1]).transposed(&b_order);
            if is_single {
                return self.strided_product(inst, &a, &b, epilogue);
            }
            self.pack(&b.with(with_one_tap(b.layout.clone())))?
        };

        // Against a single matrix, a stack is only more rows.
        let lhs = if is_single {
            Lhs::matrix(self.rows_in(&a, &row_major(a.rank()))?, depth)
        } else {
            let a = if a.runs_along(a.rank() - 1) { a } else { self.dense_in(&a, &row_major(a.rank()))? };
            let stack = &shape[..shape.len() - 2];
            let starts = a.layout.outer(a.rank() - 2).broadcast(stack);
            let numbers = Layout::dense(b_stack).broadcast(stack);
            let mut lhs = Lhs::matrix(a, depth);
            lhs.stack = tabulated(starts.elements(), |at| (starts.position(at), numbers.position(at)))?;
            lhs
        };
        let order = row_major(shape.len());
        let addends = self.addends(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        self.multiply(&Job { lhs, rhs, groups: 1, addends, out }).map(|()| target)
    }

    /// Multiplies each pixel by every tap's weights, then adds up what lands on each output.
    pub fn conv_transpose(&mut self, inst: &Instruction, window: &Window, groups: usize) -> Result<Place> {
        let (x, weights) = (self.place(inst.inputs[0]), self.grouped_weights(inst, groups));
        let [depth, width, taps] = [1, 2, 3].map(|axis| weights.shape[axis]);
        let products = [x.layout.shape[0] * window.outputs(), groups * taps * width];
        if TensorType::new(DType::F32, products).is_err() {
            return self.plain(inst);
        }
        let order = channels_last(x.rank());
        let lhs = Lhs::matrix(self.rows_in(&x, &order)?, depth);
        let matrices = [groups, 1, depth, taps * width];
        let rhs = match self.program.constant(inst.inputs[1]) {
            Some(weight) => {
                let weight = super::weights::permuted(weight, &weights.transposed(&[0, 1, 3, 2]))?;
                self.pack_weight(&weight, &Layout::dense(&matrices))?
            }
            None => {
                let source = self.dense_inputs(&inst.inputs[1..2])?.remove(0).recut(&weights.shape);
                let source = self.dense_in(&source, &[0, 1, 3, 2])?;
                self.pack(&source.recut(&matrices))?
            }
        };
        let products = self.fresh(DType::F32, Layout::dense(&products));
        self.multiply(&Job { lhs, rhs, groups, addends: Addends::default(), out: products.clone() })?;

        let (target, rows) = self.output_rows(inst, &order);
        let (pixels, channels) = (rows.layout.shape[0], groups * width);
        let cost = (products.layout.elements() / 4 + pixels * (window.max_taps_per_input() + 1) * 20) as u64;
        let kernel = Arc::new(OverlapAdd::new(window, groups, width)?);
        self.tiles.add(cost, (pixels, 1), |pixels| {
            let (kernel, first) = (Arc::clone(&kernel), pixels.start);
            Tile {
                reads: vec![products.read_all()],
                write: rows.block(pixels, 0..channels).write_rows(),
                kernel: Box::new(move |reads, out| {
                    kernel.run(typed(reads[0]), &mut out.of(channels), first);
                    Ok(())
                }),
            }
        })?;
        Ok(target)
    }

    /// The weights with their first axis split into groups, and their spatial axes merged into taps.
    fn grouped_weights(&self, inst: &Instruction, groups: usize) -> Layout {
        let shape = self.program.ty(inst.inputs[1]).shape();
        Layout::dense(&[groups, shape[0] / groups, shape[1], shape[2..].iter().product()])
    }
}
