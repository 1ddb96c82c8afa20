//! Matrix products and convolutions, each put as a [`Job`].

use super::Lowering;
use super::addends::Addends;
use super::job::{Job, Lhs};
use super::places::{Place, channels_last, row_major};
use super::tiles::Tile;
use crate::device::cpu::kernels::{Patches, overlap_add};
use crate::error::Result;
use crate::model::Step;
use crate::ops::plain::typed;
use crate::ops::{Epilogue, Window};
use crate::tensor::{DType, Layout, TensorType};

/// A stack of matrices as packing takes it, with one tap.
fn with_one_tap(mut matrices: Place) -> Place {
    let at = matrices.rank() - 2;
    matrices.layout.shape.insert(at, 1);
    matrices.layout.strides.insert(at, 0);
    matrices
}

impl Lowering<'_> {
    pub fn conv(&mut self, step: &Step, window: &Window, groups: usize, epilogue: Epilogue) -> Result<Place> {
        let image = self.image(step)?;
        let order = channels_last(image.rank());
        let weights = self.grouped_weights(step, groups)?;
        let patches = Patches::of_image(window, &image.layout, weights.layout.shape[2]);
        let rhs = self.pack(&weights.transposed(&[0, 3, 2, 1]))?;
        let addends = self.addends(step, epilogue, &order)?;
        let (target, out) = self.output_rows(step, &order);
        self.multiply(&Job { lhs: Lhs::new(image, patches), rhs, groups, addends, out }).map(|()| target)
    }

    pub fn matmul(&mut self, step: &Step, transposed_rhs: bool, epilogue: Epilogue) -> Result<Place> {
        let (a, b) = (self.place(step.inputs[0]), self.place(step.inputs[1]));
        let shape = self.program.ty(step.output).shape();
        let (depth, b_stack) = (a.layout.shape[a.rank() - 1], &b.layout.shape[..b.rank() - 2]);
        let mut b_order = row_major(b.rank());
        b_order[b_stack.len()..].rotate_left(usize::from(transposed_rhs));
        let is_single = b_stack.iter().all(|&dim| dim == 1);
        if is_single && !self.tiles.is_constant(b.slot) {
            return self.strided_product(step, &a, &b.transposed(&b_order), epilogue);
        }
        let rhs = self.pack(&with_one_tap(b.transposed(&b_order)))?;

        // Against a single matrix, a stack is only more rows.
        let lhs = if is_single {
            Lhs::matrix(self.rows_in(&a, &row_major(a.rank()))?, depth)
        } else {
            let a = if a.runs_along(a.rank() - 1) { a } else { self.dense_in(&a, &row_major(a.rank()))? };
            let stack = &shape[..shape.len() - 2];
            let starts = a.layout.outer(a.rank() - 2).broadcast(stack);
            let numbers = Layout::dense(b_stack).broadcast(stack);
            let mut lhs = Lhs::matrix(a, depth);
            lhs.stack =
                (0..starts.elements()).map(|at| (starts.position(at), numbers.position(at))).collect();
            lhs
        };
        let order = row_major(shape.len());
        let addends = self.addends(step, epilogue, &order)?;
        let (target, out) = self.output_rows(step, &order);
        self.multiply(&Job { lhs, rhs, groups: 1, addends, out }).map(|()| target)
    }

    /// Multiplies each pixel by every tap's weights, then adds up what lands on each output.
    pub fn conv_transpose(&mut self, step: &Step, window: &Window, groups: usize) -> Result<Place> {
        let (x, weights) = (self.place(step.inputs[0]), self.grouped_weights(step, groups)?);
        let [depth, width, taps] = [1, 2, 3].map(|axis| weights.layout.shape[axis]);
        let products = [x.layout.shape[0] * window.outputs(), groups * taps * width];
        if TensorType::new(DType::F32, products).is_err() {
            return self.plain(step);
        }
        let order = channels_last(x.rank());
        let lhs = Lhs::matrix(self.rows_in(&x, &order)?, depth);
        let weights = self.dense_in(&weights, &[0, 1, 3, 2])?;
        let rhs = self.pack(&weights.recut(&[groups, 1, depth, taps * width]))?;
        let products = self.fresh(DType::F32, Layout::dense(&products));
        self.multiply(&Job { lhs, rhs, groups, addends: Addends::default(), out: products.clone() })?;

        let (target, rows) = self.output_rows(step, &order);
        let (pixels, channels) = (rows.layout.shape[0], groups * width);
        let cost = (products.layout.elements() / 4 + pixels * taps * 8) as u64;
        self.tiles.add(self.name, cost, (pixels, 1), |pixels| {
            let (window, first) = (window.clone(), pixels.start);
            Tile {
                reads: vec![products.read_all()],
                write: rows.block(pixels, 0..channels).write_rows(),
                kernel: Box::new(move |reads, out| {
                    overlap_add(&window, (groups, width), typed(reads[0]), &mut out.of(channels), first);
                    Ok(())
                }),
            }
        })?;
        Ok(target)
    }

    /// The weights with their first axis split into groups, and their spatial axes merged into taps.
    fn grouped_weights(&mut self, step: &Step, groups: usize) -> Result<Place> {
        let weights = self.dense_inputs(&step.inputs[1..2])?.remove(0);
        let shape = &weights.layout.shape;
        Ok(weights.recut(&[groups, shape[0] / groups, shape[1], shape[2..].iter().product()]))
    }
}
