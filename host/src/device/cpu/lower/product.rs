//! Matrix products and convolutions, cut into tiles of rows or of columns.

use std::ops::Range;
use std::sync::Arc;

use super::Lowering;
use super::places::{Place, channels_last, row_major};
use super::tiles::Tile;
use crate::device::cpu::kernels::{Packing, Part, Patches, Product, Simd, TILE_ROWS, overlap_add};
use crate::error::Result;
use crate::model::Step;
use crate::ops::plain::{typed, typed_mut};
use crate::ops::{Epilogue, Window};
use crate::tensor::{DType, Layout, TensorType};

/// Multiply-adds in a nanosecond, for each lane of a vector.
const RATE_PER_LANE: u64 = 5;

/// The output is a matrix. Down its rows runs a stack of products, and across its columns the groups.
struct Job {
    lhs: Place,
    patches: Arc<Patches>,
    /// For each product of the stack, where its patches start and the number of its first packed matrix.
    stack: Vec<(usize, usize)>,
    groups: usize,
    rhs: Place,
    packing: Packing,
    addends: Addends,
    out: Place,
}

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
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let bias = self.bias.as_ref().map(|bias| bias.block(0..1, columns.clone()));
        let residual = self.residual.as_ref().map(|residual| residual.block(rows.clone(), columns.clone()));
        [bias, residual].into_iter().flatten().map(|addend| addend.read_all())
    }

    pub fn residual_stride(&self) -> usize {
        self.residual.as_ref().map_or(0, |residual| residual.layout.strides[0] as usize)
    }
}

/// Splits the first axis into `groups` and what is left, and merges those after the second into taps.
fn grouped(weights: &Place, groups: usize) -> Place {
    let shape = &weights.layout.shape;
    let layout = Layout::dense(&[groups, shape[0] / groups, shape[1], shape[2..].iter().product()]);
    weights.with(Layout { offset: weights.layout.offset, ..layout })
}

/// A stack of matrices as [`Packing`] takes it, with one tap.
fn with_one_tap(mut matrices: Place) -> Place {
    let at = matrices.rank() - 2;
    matrices.layout.shape.insert(at, 1);
    matrices.layout.strides.insert(at, 0);
    matrices
}

/// Where each matrix starts, over a stack of `shape`.
fn matrix_starts(matrices: &Layout, shape: &[usize]) -> Layout {
    let stack = matrices.shape.len() - 2;
    Layout {
        offset: matrices.offset,
        shape: matrices.shape[..stack].to_vec(),
        strides: matrices.strides[..stack].to_vec(),
    }
    .broadcast(shape)
}

impl Lowering<'_> {
    pub fn addends(&mut self, step: &Step, epilogue: Epilogue, order: &[usize]) -> Result<Addends> {
        let (bias, residual) = epilogue.split(&step.inputs[2..]);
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

    /// The step's first input, with its channels adjacent.
    pub fn image(&mut self, step: &Step) -> Result<Place> {
        let x = self.place(step.inputs[0]);
        if x.runs_along(1) { Ok(x) } else { self.dense_in(&x, &channels_last(x.rank())) }
    }

    /// Where the step's output goes, and the same as rows.
    pub fn output_rows(&mut self, step: &Step, order: &[usize]) -> (Place, Place) {
        let target = self.destination(step.output, order);
        let rows = target.as_rows(order).expect("a destination is rows in the order asked for");
        (target, rows)
    }

    pub fn conv(&mut self, step: &Step, window: &Window, groups: usize, epilogue: Epilogue) -> Result<Place> {
        let (lhs, weights) = (self.image(step)?, grouped(&self.dense_inputs(&step.inputs[1..2])?[0], groups));
        let (order, patches) = (
            channels_last(lhs.rank()),
            Arc::new(Patches::of_image(window, &lhs.layout, weights.layout.shape[2])),
        );
        let (rhs, packing) = self.pack(&weights.transposed(&[0, 3, 2, 1]))?;
        let (addends, (target, out)) =
            (self.addends(step, epilogue, &order)?, self.output_rows(step, &order));
        self.product(&Job {
            stack: vec![(lhs.layout.offset, 0)],
            lhs,
            patches,
            groups,
            rhs,
            packing,
            addends,
            out,
        })
        .map(|()| target)
    }

    pub fn matmul(&mut self, step: &Step, transposed_rhs: bool, epilogue: Epilogue) -> Result<Place> {
        let (a, b, shape) =
            (self.place(step.inputs[0]), self.place(step.inputs[1]), self.program.ty(step.output).shape());
        let mut b_order = row_major(b.rank());
        b_order[b.rank() - 2..].rotate_left(usize::from(transposed_rhs));
        let b = b.transposed(&b_order);
        let (rhs, packing) = self.pack(&with_one_tap(b.clone()))?;

        // Against a single matrix, a stack is only more rows.
        let b_stack = &b.layout.shape[..b.rank() - 2];
        let (lhs, stack) = if b_stack.iter().all(|&dim| dim == 1) {
            let lhs = self.rows_in(&a, &row_major(a.rank()))?;
            let stack = vec![(lhs.layout.offset, 0)];
            (lhs, stack)
        } else {
            let lhs = if a.runs_along(a.rank() - 1) { a } else { self.dense_in(&a, &row_major(a.rank()))? };
            let stack_shape = &shape[..shape.len() - 2];
            let (starts, numbers) =
                (matrix_starts(&lhs.layout, stack_shape), Layout::dense(b_stack).broadcast(stack_shape));
            (lhs, (0..starts.elements()).map(|at| (starts.position(at), numbers.position(at))).collect())
        };
        let (order, matrix) = (row_major(shape.len()), lhs.rank() - 2);
        let patches = Arc::new(Patches::of_matrix(
            lhs.layout.shape[matrix],
            lhs.layout.shape[matrix + 1],
            lhs.layout.strides[matrix],
        ));
        let (addends, (target, out)) =
            (self.addends(step, epilogue, &order)?, self.output_rows(step, &order));
        self.product(&Job { lhs, patches, stack, groups: 1, rhs, packing, addends, out }).map(|()| target)
    }

    /// Multiplies each pixel by every tap's weights, then adds up what lands on each output.
    pub fn conv_transpose(&mut self, step: &Step, window: &Window, groups: usize) -> Result<Place> {
        let (x, weights) =
            (self.place(step.inputs[0]), grouped(&self.dense_inputs(&step.inputs[1..2])?[0], groups));
        let (order, &[_, depth, width, taps]) = (channels_last(x.rank()), &weights.layout.shape[..]) else {
            unreachable!("`grouped` has four axes")
        };
        let (lhs, weights) = (self.rows_in(&x, &order)?, self.dense_in(&weights, &[0, 1, 3, 2])?);
        let (pixels, offset) = (lhs.layout.shape[0], weights.layout.offset);
        let Ok(ty) = TensorType::new(DType::F32, [pixels, groups * taps * width]) else {
            return self.plain(step);
        };
        let (rhs, packing) =
            self.pack(&weights.with(Layout { offset, ..Layout::dense(&[groups, 1, depth, taps * width]) }))?;
        let (patches, out) = (
            Arc::new(Patches::of_matrix(pixels, depth, lhs.layout.strides[0])),
            self.fresh(DType::F32, Layout::dense(ty.shape())),
        );
        let job = Job {
            stack: vec![(lhs.layout.offset, 0)],
            lhs,
            patches,
            groups,
            rhs,
            packing,
            addends: Addends::default(),
            out,
        };
        self.product(&job)?;

        let (target, rows) = self.output_rows(step, &order);
        let cost = (ty.elements() / 4 + rows.layout.shape[0] * taps * 8) as u64;
        self.tiles.add(self.name, cost, (rows.layout.shape[0], 1), |pixels| {
            let (window, first) = (window.clone(), pixels.start);
            Tile {
                reads: vec![job.out.read_all()],
                write: rows.block(pixels, 0..groups * width).write_rows(),
                kernel: Box::new(move |reads, out| {
                    overlap_add(
                        &window,
                        (groups, width),
                        typed(reads[0]),
                        &mut out.of(groups * width),
                        first,
                    );
                    Ok(())
                }),
            }
        })?;
        Ok(target)
    }

    /// Weights are packed here and now; anything else by tiles of its own.
    fn pack(&mut self, source: &Place) -> Result<(Place, Packing)> {
        let (key, packing) = (
            (source.clone(), None),
            Packing::new(&source.layout.rebased(source.layout.extent().start), self.simd),
        );
        if !self.copies.contains_key(&key) {
            let (panel_len, len) = (packing.panel_len(), packing.panels() * packing.panel_len());
            let target = self.fresh_from(source, Layout::dense(&[len]))?;
            self.stretches(&target, panel_len, len as u64 / 2, |_| {
                let packing = packing.clone();
                (vec![source.read_all()], move |reads: &[&[u8]], out: &mut [u8], first: usize| {
                    packing.run(typed(reads[0]), typed_mut(out), first / panel_len);
                    Ok(())
                })
            })?;
            self.copies.insert(key.clone(), target);
        }
        Ok((self.copies[&key].clone(), packing))
    }

    fn product(&mut self, job: &Job) -> Result<()> {
        let (rows, columns, simd) = (job.out.layout.shape[0], job.out.layout.shape[1], self.simd);
        let (panels, panel_width) = (job.groups * job.packing.panels_per_matrix(), job.packing.panel_width);
        // With few rows, the time goes into fetching the panels.
        let cost = rows.max(TILE_ROWS) as u64 * (panels * job.packing.panel_len()) as u64
            / (RATE_PER_LANE * simd.lanes as u64);
        let tile = |rows, panels| job.tile(simd, rows, panels);
        // A tile of rows reads every panel, and a tile of columns every row. Repeat the smaller.
        let has_few_rows = rows < columns / job.groups && job.stack.len() == 1;
        let tiles = self.tiles.count_for(cost);
        if has_few_rows && (panels >= 8 * tiles || panels % tiles == 0 || rows < 2 * panel_width) {
            return self.tiles.add(self.name, cost, (panels, 1), |panels| tile(0..rows, panels));
        }
        let granule = if job.stack.len() >= tiles && job.stack.len().is_multiple_of(tiles) {
            rows / job.stack.len()
        } else {
            1
        };
        self.tiles.add(self.name, cost, (rows, granule), |rows| tile(rows, 0..panels))
    }
}

/// Cuts `range` at multiples of `len`: each piece's number, and its range within that piece.
fn pieces(range: &Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
    (range.start / len..range.end.div_ceil(len))
        .map(move |piece| (piece, range.start.saturating_sub(piece * len)..len.min(range.end - piece * len)))
}

fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

impl Job {
    fn tile(&self, simd: Simd, rows: Range<usize>, panels: Range<usize>) -> Tile {
        let (height, width) =
            (self.out.layout.shape[0] / self.stack.len(), self.out.layout.shape[1] / self.groups);
        let (per_matrix, panel_len, depth) =
            (self.packing.panels_per_matrix(), self.packing.panel_len(), self.patches.depth);
        let column = |group: usize, panel: usize| group * width + width.min(panel * self.packing.panel_width);
        let (mut parts, mut lhs_reads, mut rhs_reads) = (Vec::new(), Vec::new(), Vec::new());
        for (product, patches) in pieces(&rows, height) {
            let ((start, matrix), pixels) = (self.stack[product], self.patches.extent(patches.clone()));
            for (group, panels) in pieces(&panels, per_matrix) {
                let (lhs, rhs) =
                    (start + group * depth, ((matrix + group) * per_matrix + panels.start) * panel_len);
                lhs_reads.push(lhs + pixels.start..lhs + pixels.end - 1 + depth);
                rhs_reads.push(rhs..rhs + panels.len() * panel_len);
                let (first_row, columns) = (
                    product * height + patches.start - rows.start,
                    column(group, panels.start)..column(group, panels.end),
                );
                parts.push(Part { lhs, rhs, patches: patches.clone(), first_row, columns });
            }
        }

        // From here on, positions are relative to what the tile declares.
        let (lhs, rhs, columns) = (
            hull(lhs_reads.into_iter()),
            hull(rhs_reads.into_iter()),
            hull(parts.iter().map(|part| part.columns.clone())),
        );
        for part in &mut parts {
            (part.lhs, part.rhs) = (part.lhs.wrapping_sub(lhs.start), part.rhs - rhs.start);
            part.columns = part.columns.start - columns.start..part.columns.end - columns.start;
        }
        let product = Product {
            simd,
            patches: Arc::clone(&self.patches),
            zeros: vec![0.0; depth],
            parts,
            columns: columns.len(),
            epilogue: self.addends.epilogue,
            residual_stride: self.addends.residual_stride(),
        };
        Tile {
            reads: [self.lhs.read(lhs), self.rhs.read(rhs)]
                .into_iter()
                .chain(self.addends.reads(&rows, &columns))
                .collect(),
            write: self.out.block(rows, columns).write_rows(),
            kernel: Box::new(move |reads, out| {
                product.run(reads, out);
                Ok(())
            }),
        }
    }
}
