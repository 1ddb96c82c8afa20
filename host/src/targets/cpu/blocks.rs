//! Products with weights that are quantised by block.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Access, BufferId, Region};

use super::epilogue::EpilogueOperands;
use super::gemm::RATE_PER_LANE;
use super::tiles::{Tile, even_part};
use super::view::{BufferView, Matrix, row_major};
use super::{CpuLowering, weights};
use crate::error::Result;
use crate::ir::{BlockWeights, Constant, Epilogue, Instruction, PackedMatrix};
use crate::kernels::{BlockGemm, BlockMethod, BlockPanels, Kernel, Patches, SlotLayout};
use crate::lower::Lowering;
use crate::tensor::{DType, Tensor, TensorType};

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
        let width = self.instruction_set.panel_width();
        let layouts = [
            SlotLayout::of_codes(weights.codes, width),
            SlotLayout::of_parameters(as_stored(weights.scales, constants[1]), width),
            SlotLayout::of_parameters(as_stored(weights.zero_points, constants[2]), width),
        ];
        let mut add =
            |at: usize| slots(constants[at].as_stored(), layouts[at]).map(|slots| self.add_weight(slots));
        let buffers = [add(0)?, add(1)?, add(2)?];
        let row_blocks = row_blocks(weights, constants.get(3).copied())?;
        let panels = Arc::new(BlockPanels { weights: Arc::clone(weights), layouts, row_blocks });

        let (x, order) = (self.operand(inst.inputs[0]), row_major(self.ir.ty(inst.output).rank()));
        let (x, epilogue) = (self.rows_in(x, order)?, self.epilogue(inst, epilogue, order)?);
        let (target, out) = self.output_rows(inst, order);
        self.block_gemm(&BlockProblem { x, panels, buffers, epilogue, out });
        Ok(target)
    }

    /// Cuts the problem into tiles of rows, or of panels.
    fn block_gemm(&mut self, problem: &BlockProblem) {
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
            let tile = self.block_tile(problem, part(rows, cuts_rows), part(panels, !cuts_rows));
            self.add_tile([number, count], cost / count as u64 + 1, tile);
        }
    }

    fn block_tile(&mut self, problem: &BlockProblem, rows: Range<usize>, numbers: Range<usize>) -> Tile {
        let BlockProblem { x, panels, buffers, epilogue, out } = problem;
        let width = self.instruction_set.panel_width();
        let columns = numbers.start * width..out.columns.min(numbers.end * width);
        // The method depends on all the rows, so that results are the same bits on any number of streams.
        let method = if panels.weights.quantizes_activations {
            BlockMethod::Integers
        } else if out.rows <= STREAMED_ROWS && panels.row_blocks.is_none() {
            BlockMethod::Rows
        } else {
            BlockMethod::Panels(Arc::new(Patches::of_matrix(rows.len(), x.columns, x.strides[0])))
        };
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
        let reads = [x.block(rows.clone(), 0..x.columns).read()].into_iter().chain(weights);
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
fn slots(constant: &Constant, layout: SlotLayout) -> Result<Constant> {
    let key = (layout, constant.owner().ty().clone());
    if layout.matrix.bits().is_multiple_of(8) {
        weights::derive_lossless(constant, &key, pack, unpack)
    } else {
        constant.owner().derive(key, pack)
    }
}

fn pack((layout, _): &(SlotLayout, TensorType), source: &Tensor) -> Result<Tensor> {
    let mut panels = Tensor::zeros(&TensorType::new(DType::U32, [layout.panels(), layout.panel_bytes / 4])?)?;
    layout.pack(source.bytes(), panels.bytes_mut());
    Ok(panels)
}

fn unpack((layout, ty): &(SlotLayout, TensorType), panels: &Tensor) -> Result<Tensor> {
    let mut source = Tensor::zeros(ty)?;
    layout.unpack(panels.bytes(), source.bytes_mut());
    Ok(source)
}
