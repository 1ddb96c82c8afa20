//! Products with weights that are quantised by block.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Access, BufferId, Region};

use super::CpuLowering;
use super::epilogue::EpilogueOperands;
use super::gemm::RATE_PER_LANE;
use super::repack::{pack, repack};
use super::tiles::{Tile, even_part, scaled};
use super::view::{BufferView, Matrix, row_major};
use crate::error::Result;
use crate::ir::{BlockWeights, Constant, Epilogue, Instruction, PackedMatrix};
use crate::kernels::{
    BlockGemm, BlockMethod, BlockPanels, Kernel, Lookahead, Patches, QuantizeRows, Runs, SlotLayout,
};
use crate::lower::Lowering;
use crate::tensor::{DType, HugePages, Layout};

/// With more rows than this, it pays to dequantise each weight once for them all.
const STREAMED_ROWS: usize = 2;

/// A tile of rows dequantises or reads every weight, which pays from this many rows on.
const LEAST_TILE_ROWS: usize = 48;

struct BlockProblem {
    x: Matrix,
    panels: Arc<BlockPanels>,
    /// Of the codes, the scales and the zero points.
    buffers: [BufferId; 3],
    epilogue: EpilogueOperands,
    out: Matrix,
}

impl CpuLowering<'_> {
    pub fn block_matmul(
        &mut self,
        inst: &Instruction,
        weights: &Arc<BlockWeights>,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let constants = inst.inputs[1..weights.input_count()].iter().map(|&input| self.ir.constant(input));
        let Some(constants) = constants.collect::<Option<Vec<_>>>().filter(|_| weights.depth > 0) else {
            return self.reference(inst);
        };
        let row_blocks = row_blocks(weights, constants.get(3).copied())?;
        let (panels, buffers) =
            self.pack_blocks(weights, [constants[0], constants[1], constants[2]], row_blocks)?;

        let (x, order) = (self.operand(inst.inputs[0]), row_major(self.ir.ty(inst.output).rank()));
        let (x, epilogue) = (self.rows_in(x, order)?, self.epilogue(inst, epilogue, order)?);
        let (target, out) = self.output_rows(inst, order);
        self.block_gemm(&BlockProblem { x, panels, buffers, epilogue, out });
        Ok(target)
    }

    /// Packs the codes, the scales and the zero points, and gives their buffers.
    pub fn pack_blocks(
        &mut self,
        weights: &Arc<BlockWeights>,
        constants: [&Constant; 3],
        row_blocks: Option<Vec<u32>>,
    ) -> Result<(Arc<BlockPanels>, [BufferId; 3])> {
        let width = self.instruction_set.panel_width();
        let layouts = [
            SlotLayout::of_codes(weights.codes, width),
            SlotLayout::of_parameters(as_stored(weights.scales, constants[1]), width),
            SlotLayout::of_parameters(as_stored(weights.zero_points, constants[2]), width),
        ];
        let mut add = |at: usize| {
            slots(constants[at].as_stored(), layouts[at], &mut self.pages).map(|slots| self.add_weight(slots))
        };
        let buffers = [add(0)?, add(1)?, add(2)?];
        Ok((Arc::new(BlockPanels { weights: Arc::clone(weights), layouts, row_blocks }), buffers))
    }

    /// The method depends on all the rows, so that results are the same bits on any number of streams.
    fn block_gemm(&mut self, problem: &BlockProblem) {
        let BlockProblem { x, panels, .. } = problem;
        let read_floats = |rows| x.block(rows, 0..x.columns).read();
        match panels.runs() {
            // Quantising so few rows in each tile costs less than waiting for another stream to do it.
            Some(runs) if x.rows <= STREAMED_ROWS => {
                let panel_bytes = panels
                    .layouts
                    .map(|layout| if layout.matrix.columns == 1 { 0 } else { layout.panel_bytes });
                self.add_streamed_tiles(panels.layouts[0].panels(), &panel_bytes, |this, numbers| {
                    let method = BlockMethod::IntegerRows(runs, Lookahead::default());
                    this.block_tile(problem, 0..x.rows, numbers, (method, read_floats(0..x.rows)))
                });
            }
            Some(runs) => {
                let quantized = self.quantize_rows(*x, runs);
                self.add_block_tiles(problem, |rows| {
                    (BlockMethod::IntegerTiles(runs), read_bytes(quantized, scaled(&rows, runs.row_bytes())))
                });
            }
            None if x.rows <= STREAMED_ROWS && panels.row_blocks.is_none() => {
                self.add_block_tiles(problem, |rows| (BlockMethod::Rows, read_floats(rows)));
            }
            None => self.add_block_tiles(problem, |rows| {
                let patches = Patches::of_matrix(rows.len(), x.columns, x.strides[0]);
                (BlockMethod::Panels(Arc::new(patches)), read_floats(rows))
            }),
        }
    }

    /// The buffer that has `x` as runs. One serves all the products that read it.
    fn quantize_rows(&mut self, x: Matrix, runs: Runs) -> BufferId {
        if let Some(&buffer) = self.quantized_rows.get(&(x, runs)) {
            return buffer;
        }
        let target = self.allocate(DType::U8, Layout::dense(&[x.rows, runs.row_bytes()]));
        self.add_tiles((x.rows * x.columns) as u64 / 3, x.rows, 1, |rows| {
            let kernel = Kernel::QuantizeRows(QuantizeRows { runs, row_stride: x.strides[0] });
            let write = target.write_dense(scaled(&rows, runs.row_bytes()));
            Tile::new(kernel, [x.block(rows, 0..x.columns).read()], write)
        });
        self.quantized_rows.insert((x, runs), target.buffer);
        target.buffer
    }

    /// Cuts the problem into tiles of rows, or of panels. `method` gives that for some rows, and its read of them.
    fn add_block_tiles(
        &mut self,
        problem: &BlockProblem,
        method: impl Fn(Range<usize>) -> (BlockMethod, Access),
    ) {
        let (BlockPanels { weights, layouts, .. }, Matrix { rows, columns, .. }) =
            (&*problem.panels, problem.out);
        // Dequantising a weight takes about as long as three rows take to multiply by it.
        let multiply_adds = (rows as u64 + 3) * (weights.depth * columns) as u64;
        let rate = RATE_PER_LANE * self.instruction_set.lanes() as u64;
        let cost = multiply_adds / if weights.quantizes_activations { 2 * rate } else { rate };
        let (panels, tiles) = (layouts[0].panels(), self.tile_count(cost));
        let cuts_rows = rows >= tiles * LEAST_TILE_ROWS || (panels < tiles && rows > panels);
        let count = tiles.min(if cuts_rows { rows } else { panels });
        for number in 0..count {
            let part = |len, is_cut| if is_cut { even_part(len, number, count) } else { 0..len };
            let rows = part(rows, cuts_rows);
            let tile = self.block_tile(problem, rows.clone(), part(panels, !cuts_rows), method(rows));
            self.add_tile([number, count], cost / count as u64 + 1, tile);
        }
    }

    fn block_tile(
        &mut self,
        problem: &BlockProblem,
        rows: Range<usize>,
        numbers: Range<usize>,
        (method, lhs): (BlockMethod, Access),
    ) -> Tile {
        let BlockProblem { x, panels, buffers, epilogue, out } = problem;
        let width = self.instruction_set.panel_width();
        let columns = numbers.start * width..out.columns.min(numbers.end * width);
        let kernel = BlockGemm {
            panels: Arc::clone(panels),
            method,
            rows: rows.len(),
            row_stride: x.strides[0],
            columns: columns.len(),
            epilogue: epilogue.fused(),
        };
        let bytes = kernel.scratch_bytes();
        let scratch =
            Access::write(self.builder.add_feature(" scratch", bytes), Region::new(0, bytes as u64));
        let weights =
            [0, 1, 2].map(|at| read_bytes(buffers[at], panels.layouts[at].bytes_of(numbers.clone())));
        let reads = [lhs].into_iter().chain(weights);
        let reads = reads.chain(epilogue.reads(rows.clone(), columns.clone())).chain([scratch]);
        Tile::new(Kernel::BlockGemm(kernel), reads, out.block(rows, columns).write())
    }
}

/// `matrix`, but of half precision if its constant is widened from that.
fn as_stored(matrix: PackedMatrix, constant: &Constant) -> PackedMatrix {
    let element = constant.as_half().map_or(matrix.element, |half| half.ty().dtype().element());
    PackedMatrix { element, ..matrix }
}

fn read_bytes(buffer: BufferId, bytes: Range<usize>) -> Access {
    Access::read(buffer, Region::new(bytes.start as u64, bytes.len() as u64))
}

/// The block of each row, unless the codes are plain and each word of them lies in one block.
fn row_blocks(weights: &BlockWeights, groups: Option<&Constant>) -> Result<Option<Vec<u32>>> {
    if let Some(groups) = groups {
        let groups = groups.values();
        let blocks = groups.values()?[..weights.depth].iter().map(|&group| Ok(weights.group(group)? as u32));
        return blocks.collect::<Result<_>>().map(Some);
    }
    let has_whole_words =
        weights.blocks() == 1 || (weights.block * weights.codes.element.bits).is_multiple_of(32);
    let is_regular = has_whole_words && weights.codebook.is_none();
    Ok((!is_regular).then(|| (0..weights.depth).map(|row| (row / weights.block) as u32).collect()))
}

/// The panels of a constant. They take its place, unless it has spare bits, which they would lose.
fn slots(constant: &Constant, layout: SlotLayout, pages: &mut HugePages) -> Result<Constant> {
    if layout.matrix.bits().is_multiple_of(8) {
        repack(constant, &layout, pages)
    } else {
        constant.owner().derive(layout, |layout, source| pack(layout, &mut source.clone(), pages))
    }
}
