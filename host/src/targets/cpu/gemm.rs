//! Matrix products, and the GEMM against packed panels that they share with convolutions.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Access, BufferId};
use smallvec::{SmallVec, smallvec};

use super::CpuLowering;
use super::epilogue::EpilogueOperands;
use super::repack::repack;
use super::tiles::{Nanoseconds, Tile, hull, scaled};
use super::view::{BufferView, Matrix, ending_in, read_floats, region, row_major};
use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::{Constant, Epilogue, Instruction, Window};
use crate::kernels::{Gemm, GemmBlock, Kernel, PairedWeights, Pairing, PanelLayout, Patches, TILE_ROWS};
use crate::lower::{BufferSource, Lowering};
use crate::tensor::{DType, Layout};

/// Multiply-adds in a nanosecond, for each lane of a vector.
pub const RATE_PER_LANE: u64 = 5;

/// A batch of products runs down the rows of the output, and the groups across its columns.
pub struct GemmProblem {
    pub lhs: Lhs,
    pub rhs: Panels,
    pub groups: usize,
    pub epilogue: EpilogueOperands,
    pub out: Matrix,
}

pub struct Lhs {
    pub buffer: BufferId,
    pub patches: Arc<Patches>,
    /// Set if the patches are just the rows of a matrix.
    pub row_stride: Option<usize>,
    /// For each product of the batch, where its patches start and the number of its first packed matrix.
    batch: SmallVec<[(usize, usize); 1]>,
}

impl Lhs {
    /// The patches of a channels-last image, with `depth` channels for each group.
    pub fn of_image(image: &BufferView, window: &Window, depth: usize) -> Self {
        let patches = Arc::new(Patches::of_image(&window.0, &image.layout.strides, depth));
        Self { buffer: image.buffer, patches, row_stride: None, batch: smallvec![(image.layout.offset, 0)] }
    }

    /// What these patches read for the first group, counted from where the patches start.
    fn extent(&self, patches: Range<usize>) -> Range<usize> {
        match self.row_stride {
            Some(stride) => patches.start * stride..(patches.end - 1) * stride + self.patches.depth,
            None => self.patches.extent(patches),
        }
    }
}

/// A packed right-hand side.
pub struct Panels {
    pub buffer: BufferId,
    pub dtype: DType,
    pub width: usize,
    pub panel_len: usize,
    pub per_matrix: usize,
}

impl Panels {
    fn new(buffer: BufferId, dtype: DType, layout: &PanelLayout) -> Self {
        Self {
            buffer,
            dtype,
            width: layout.width,
            panel_len: layout.panel_len(),
            per_matrix: layout.panels_per_matrix(),
        }
    }
}

impl CpuLowering<'_> {
    pub fn matmul(
        &mut self,
        inst: &Instruction,
        transposed_rhs: bool,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let b_shape = self.ir.ty(inst.inputs[1]).shape();
        let b_batch = &b_shape[..b_shape.len() - 2];
        let has_one_rhs = b_batch.iter().all(|&len| len == 1);
        let width = self.instruction_set.panel_width();
        let rhs = if let Some(weight) = self.ir.constant(inst.inputs[1]) {
            self.pack_weight(
                weight.as_stored(),
                &PanelLayout::of_matrices(&Layout::dense(b_shape), transposed_rhs, width),
            )?
        } else {
            let mut b = self.operand(inst.inputs[1]);
            if has_one_rhs {
                if transposed_rhs {
                    b = b.transposed(&ending_in(b_batch.len(), row_major(b_shape.len())));
                }
                let a = self.operand(inst.inputs[0]);
                return self.strided_matmul(inst, a, b, epilogue);
            }
            self.pack(&b, PanelLayout::of_matrices(&b.layout, transposed_rhs, width))
        };

        let (lhs, shape) = (self.matmul_lhs(inst)?, self.ir.ty(inst.output).shape());
        let epilogue = self.epilogue(inst, epilogue, row_major(shape.len()))?;
        let (target, out) = self.output_rows(inst, row_major(shape.len()));
        self.gemm(&GemmProblem { lhs, rhs, groups: 1, epilogue, out })?;
        Ok(target)
    }

    /// The first input of a matrix product.
    pub fn matmul_lhs(&mut self, inst: &Instruction) -> Result<Lhs> {
        let (a, b_shape) = (self.operand(inst.inputs[0]), self.ir.ty(inst.inputs[1]).shape());
        let (b_batch, shape) = (&b_shape[..b_shape.len() - 2], self.ir.ty(inst.output).shape());
        if b_batch.iter().any(|&len| len != 1) {
            return self.batched_lhs(a, b_batch, &shape[..shape.len() - 2]);
        }
        // Against a single matrix, a batch is only more rows.
        let order = row_major(a.rank());
        let rows = self.rows_in(a, order)?;
        Ok(self.matrix_lhs(rows, rows.columns))
    }

    /// The rows of a matrix, with `depth` columns for each group.
    pub fn matrix_lhs(&mut self, matrix: Matrix, depth: usize) -> Lhs {
        let Matrix { buffer, offset, rows, strides: [stride, _], .. } = matrix;
        let shared = self.matrix_patches.entry([rows, depth, stride]);
        let patches = Arc::clone(shared.or_insert_with(|| Arc::new(Patches::of_matrix(rows, depth, stride))));
        Lhs { buffer, patches, row_stride: Some(stride), batch: smallvec![(offset, 0)] }
    }

    /// The matrices of `a`, each paired with one of the right-hand side's as both are broadcast to `batch`.
    fn batched_lhs(&mut self, mut a: BufferView, rhs_batch: &[usize], batch: &[usize]) -> Result<Lhs> {
        let rank = a.rank();
        if !a.is_contiguous_along(rank - 1) {
            a = self.dense_in(a, row_major(rank))?;
        }
        let first = a.as_rows(&[rank - 2, rank - 1]).expect("its last axis is contiguous");
        let starts = a.layout.outer(rank - 2).broadcast(batch);
        let numbers = Layout::dense(rhs_batch).broadcast(batch);
        let batch = tabulated(starts.elements(), |at| (starts.position(at), numbers.position(at)))?;
        Ok(Lhs { batch: batch.into(), ..self.matrix_lhs(first, first.columns) })
    }

    /// Packs all of a weight, when compiling.
    pub fn pack_weight(&mut self, weight: &Constant, layout: &PanelLayout) -> Result<Panels> {
        let panels = repack(weight, layout, &mut self.pages)?;
        Ok(Panels::new(self.add_weight(panels), weight.ty().dtype(), layout))
    }

    /// Packs any other right-hand side, by kernels of its own. `layout` counts from the start of the buffer.
    pub fn pack(&mut self, source: &BufferView, layout: PanelLayout) -> Panels {
        let extent = source.layout.extent();
        let (key, layout) = ((source.buffer, extent.start), Arc::new(layout.rebased(extent.start)));
        if let Some((_, buffer)) = self.packed.get(&key).filter(|(known, _)| *known == layout) {
            return Panels::new(*buffer, DType::F32, &layout);
        }
        let (panel_len, count) = (layout.panel_len(), layout.panels());
        let target = self.allocate(DType::F32, Layout::dense(&[count * panel_len]));
        self.add_tiles((count * panel_len) as u64 / 2, count, 1, |panels| {
            let kernel = Kernel::PackPanels { layout: Arc::clone(&layout), first_panel: panels.start };
            Tile::new(kernel, [source.read(extent.clone())], target.write_dense(scaled(&panels, panel_len)))
        });
        self.packed.insert(key, (Arc::clone(&layout), target.buffer));
        Panels::new(target.buffer, DType::F32, &layout)
    }

    pub fn gemm(&mut self, problem: &GemmProblem) -> Result<()> {
        if problem.is_gemv() {
            self.gemv(problem);
            return Ok(());
        }
        let cost = problem.multiply_adds() / (RATE_PER_LANE * self.instruction_set.lanes() as u64);
        let paired = self.paired_weights(problem)?;
        self.add_gemm_tiles(problem, cost, |rows, panels| problem.tile(rows, panels, paired.as_ref()));
        Ok(())
    }

    /// `None` unless the paired form pays. The choice does not depend on the streams, so neither do the results.
    fn paired_weights(&self, problem: &GemmProblem) -> Result<Option<Arc<PairedWeights>>> {
        let GemmProblem { lhs, rhs, groups, out, .. } = problem;
        let pays = |share| Pairing::pays(&lhs.patches, [out.rows, 2 * rhs.per_matrix], share);
        let may_pair =
            self.has_spare_adders && self.ir.is_fused && groups * lhs.batch.len() == 1 && pays(1.0);
        let (true, BufferSource::Constant(panels)) = (may_pair, self.builder.program.source(rhs.buffer))
        else {
            return Ok(None);
        };
        let weights = panels.summary(|panels| {
            let shape = [lhs.patches.len(), out.columns];
            Ok(PairedWeights::new(panels.bytes(), rhs.dtype, shape, rhs.width)?.map(Arc::new))
        })?;
        Ok(weights.filter(|weights| pays(weights.paired_share())))
    }

    /// Cuts the problem into tiles of rows, or of panels. `make` is given the rows and the panels of each.
    pub fn add_gemm_tiles(
        &mut self,
        problem: &GemmProblem,
        cost: Nanoseconds,
        mut make: impl FnMut(Range<usize>, Range<usize>) -> Tile,
    ) {
        let GemmProblem { lhs, rhs, groups, out: Matrix { rows, columns, .. }, .. } = problem;
        let (rows, panels, products) = (*rows, groups * rhs.per_matrix, lhs.batch.len());
        let tiles = self.tile_count(cost);
        // A tile of rows reads every panel, and a tile of panels every row. Repeat the smaller.
        let has_few_rows = rows < columns / groups && products == 1 && self.bands.count().is_none();
        if has_few_rows && (panels >= 8 * tiles || panels.is_multiple_of(tiles) || rows < 2 * rhs.width) {
            self.add_tiles(cost, panels, 1, |panels| make(0..rows, panels));
            return self.bands.offer_rows(rows);
        }
        let granule = if products > 1 && products.is_multiple_of(tiles) { rows / products } else { 1 };
        self.add_tiles(cost, rows, granule, |rows| make(rows, 0..panels));
    }
}

/// Cuts `range` at multiples of `len`: each piece's number, and its range within that piece.
fn pieces(range: &Range<usize>, len: usize) -> impl ExactSizeIterator<Item = (usize, Range<usize>)> + Clone {
    (range.start / len..range.end.div_ceil(len))
        .map(move |piece| (piece, range.start.saturating_sub(piece * len)..len.min(range.end - piece * len)))
}

/// What a tile computes, and the positions that it reads of each operand, from which its blocks count.
pub struct GemmPart {
    pub blocks: SmallVec<[GemmBlock; 1]>,
    pub columns: Range<usize>,
    pub lhs_read: Range<usize>,
    pub rhs_read: Range<usize>,
}

impl GemmProblem {
    /// With few rows, the time goes into fetching the panels, so they count as a whole register tile.
    pub fn multiply_adds(&self) -> u64 {
        self.out.rows.max(TILE_ROWS) as u64 * (self.groups * self.rhs.per_matrix * self.rhs.panel_len) as u64
    }

    pub fn part(&self, rows: Range<usize>, panels: Range<usize>) -> GemmPart {
        let Self { lhs, rhs, groups, out, .. } = self;
        let (height, group_width) = (out.rows / lhs.batch.len(), out.columns / groups);
        let column = |group: usize, panel: usize| group * group_width + group_width.min(panel * rhs.width);
        let columns = column(panels.start / rhs.per_matrix, panels.start % rhs.per_matrix)
            ..column(panels.end / rhs.per_matrix, panels.end % rhs.per_matrix);
        let (products, groups) = (pieces(&rows, height), pieces(&panels, rhs.per_matrix));
        let mut blocks = SmallVec::<[GemmBlock; 1]>::with_capacity(products.len() * groups.len());
        let [mut lhs_read, mut rhs_read] = [const { Range { start: usize::MAX, end: 0 } }; 2];
        for (product, patches) in products {
            let ((start, matrix), extent) = (lhs.batch[product], lhs.extent(patches.clone()));
            for (group, panels) in groups.clone() {
                let lhs_offset = start + group * lhs.patches.depth;
                let rhs_offset = ((matrix + group) * rhs.per_matrix + panels.start) * rhs.panel_len;
                lhs_read = hull(lhs_read, lhs_offset + extent.start..lhs_offset + extent.end);
                rhs_read = hull(rhs_read, rhs_offset..rhs_offset + panels.len() * rhs.panel_len);
                blocks.push(GemmBlock {
                    lhs_offset,
                    rhs_offset,
                    patches: patches.clone(),
                    first_row: product * height + patches.start - rows.start,
                    columns: column(group, panels.start) - columns.start
                        ..column(group, panels.end) - columns.start,
                });
            }
        }

        // The kernel counts from the starts of its reads.
        for block in &mut blocks {
            block.lhs_offset = block.lhs_offset.wrapping_sub(lhs_read.start);
            block.rhs_offset -= rhs_read.start;
        }
        GemmPart { blocks, columns, lhs_read, rhs_read }
    }

    fn tile(&self, rows: Range<usize>, panels: Range<usize>, paired: Option<&Arc<PairedWeights>>) -> Tile {
        let pairing =
            paired.map(|weights| Pairing { weights: Arc::clone(weights), first_panel: panels.start });
        let Self { lhs, rhs, epilogue, out, .. } = self;
        let GemmPart { blocks, columns, lhs_read, rhs_read } = self.part(rows.clone(), panels);
        let kernel = Gemm {
            patches: Arc::clone(&lhs.patches),
            blocks,
            columns: columns.len(),
            panel_dtype: rhs.dtype,
            pairing,
            epilogue: epilogue.fused(),
        };
        let reads =
            [read_floats(lhs.buffer, lhs_read), Access::read(rhs.buffer, region(rhs_read, rhs.dtype))];
        let reads = reads.into_iter().chain(epilogue.reads(rows.clone(), columns.clone()));
        let widened = if rhs.dtype.is_half() { rhs.panel_len * size_of::<f32>() } else { 0 };
        let packed = paired.map_or(0, |weights| weights.scratch_bytes(rows.len()));
        Tile::new(Kernel::Gemm(kernel), reads, out.block(rows, columns).write())
            .with_scratch(widened + packed)
    }
}
