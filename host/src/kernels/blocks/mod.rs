//! The product of floats and weights that are quantised by block. No more than a few panels are ever held as floats.

mod dequantize;
mod dot;
mod integer;
mod layout;
mod output;
mod panel;
mod parameters;

use std::sync::Arc;

use dequantize::{Dequantize, DequantizeRows, RowProduct};
pub(crate) use integer::{QuantizeRows, Runs};
use integer::{Streamed, Tiled};
pub(crate) use layout::SlotLayout;
use layout::{field, shift_of};
pub(super) use output::Output;
use panel::Panels;
use smallvec::smallvec;

use super::stripes::STRIPES;
use super::{FusedEpilogue, Gemm, GemmBlock, Lookahead, Patches, Rows, Simd};
use crate::ir::BlockWeights;
use crate::tensor::{DType, typed, typed_mut};

/// What the panels that are dequantised together may take up, so that they stay in the second-level cache.
const DEQUANTIZED_BYTES: usize = 128 << 10;

/// What the quantised rows that pass over one panel before the next panel's turn may take up, for the same reason.
const PASS_BYTES: usize = 256 << 10;

/// Each pass unpacks every panel, which is dear for fewer rows than this.
const LEAST_PASS_ROWS: usize = 64;

/// Whole register tiles on every instruction set.
const PASS_GRANULE: usize = 12;

/// What the tiles of one product have in common.
#[derive(Debug)]
pub struct BlockPanels {
    pub weights: Arc<BlockWeights>,
    /// Of the codes, the scales and the zero points.
    pub layouts: [SlotLayout; 3],
    /// The block of each row, if only [`DequantizeRows`] can read these weights.
    pub row_blocks: Option<Vec<u32>>,
}

impl BlockPanels {
    pub fn heap_bytes(&self) -> usize {
        size_of::<BlockWeights>() + self.row_blocks.as_deref().map_or(0, size_of_val)
    }

    /// How the left-hand side is quantised, if it is.
    pub fn runs(&self) -> Option<Runs> {
        let BlockWeights { depth, block, quantizes_activations, .. } = *self.weights;
        quantizes_activations.then_some(Runs { depth, block })
    }

    /// Dequantises one column of plain codes. `reads` starts with all the codes, the scales and the zero points.
    pub(super) fn read_column(&self, reads: &[&[u8]], column: usize, out: &mut [f32]) {
        let (panels, width, bits) =
            (Panels::new(self, reads), self.layouts[0].width, self.weights.codes.element.bits);
        let (panel, column, block) = (column / width, column % width, self.weights.block);
        let (codes, slot_shift) = (&panels.codes(panel)[column..], (32 / bits).trailing_zeros());
        for (number, out) in out.chunks_mut(block).enumerate() {
            let scale = panels.scales.get(panel, number, column);
            let zero_point = panels.zero_points.get(panel, number, column);
            for (value, row) in out.iter_mut().zip(number * block..) {
                let line = row >> slot_shift;
                let code =
                    field(codes[line * width] as u32, shift_of(row - (line << slot_shift), bits), bits);
                *value = (code as f32 - zero_point) * scale;
            }
        }
    }
}

#[derive(Debug)]
pub enum BlockMethod {
    /// For each row in turn, streams the codes and dequantises them in registers.
    Rows,
    /// Dequantises a few panels at a time, for the GEMM of these patches.
    Panels(Arc<Patches>),
    /// Quantises a row or two, and multiplies integers as the codes come from memory.
    IntegerRows(Runs, Lookahead),
    /// Multiplies integers in register tiles. The left-hand side is what [`QuantizeRows`] wrote.
    IntegerTiles(Runs),
}

impl BlockMethod {
    /// Takes on prefetching for a later kernel, if this method does that.
    pub fn look_ahead(&mut self, lookahead: Lookahead) {
        if let Self::IntegerRows(_, own) = self {
            *own = lookahead;
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::IntegerRows(_, lookahead) => lookahead.heap_bytes(),
            Self::Panels(patches) => size_of::<Patches>() + patches.heap_bytes(),
            Self::Rows | Self::IntegerTiles(_) => 0,
        }
    }
}

/// Reads the left-hand side, the panels of the codes, the scales and the zero points, and the epilogue's operands.
#[derive(Debug)]
pub struct BlockGemm {
    pub panels: Arc<BlockPanels>,
    pub method: BlockMethod,
    pub rows: usize,
    pub row_stride: usize,
    pub columns: usize,
    pub epilogue: FusedEpilogue,
}

impl BlockGemm {
    pub fn scratch_bytes(&self) -> usize {
        let padded_row = self.padded_depth() * size_of::<f32>();
        match self.method {
            BlockMethod::Rows => padded_row,
            BlockMethod::IntegerRows(runs, _) => self.parameter_bytes() + self.rows * runs.row_bytes(),
            BlockMethod::Panels(_) => self.panels_at_once() * self.width() * padded_row,
            BlockMethod::IntegerTiles(runs) => runs.unpacked_bytes(self.width()),
        }
    }

    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        match self.panels.weights.codes.element.bits {
            2 => self.run_with::<2>(simd, reads, scratch, out),
            4 => self.run_with::<4>(simd, reads, scratch, out),
            _ => self.run_with::<8>(simd, reads, scratch, out),
        }
    }

    fn run_with<const BITS: i32>(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        match &self.method {
            BlockMethod::Rows => {
                self.by_rows::<BITS>(simd, reads, typed_mut(scratch), &mut self.output(reads, out))
            }
            BlockMethod::IntegerRows(runs, lookahead) => {
                let out = &mut self.output(reads, out);
                self.by_integer_rows::<BITS>(simd, *runs, reads, scratch, out);
                lookahead.prefetch();
                out.activate(simd, 0..self.rows);
            }
            BlockMethod::Panels(patches) => {
                self.by_panels::<BITS>(simd, patches, reads, typed_mut(scratch), out)
            }
            &BlockMethod::IntegerTiles(runs) => {
                self.by_integer_tiles::<BITS>(
                    simd,
                    runs,
                    reads,
                    typed_mut(scratch),
                    &mut self.output(reads, out),
                );
            }
        }
    }

    fn by_rows<const BITS: i32>(
        &self,
        simd: Simd,
        reads: &[&[u8]],
        padded: &mut [f32],
        out: &mut Output<'_>,
    ) {
        let (panels, depth) = (&Panels::new(&self.panels, &reads[1..]), self.panels.weights.depth);
        padded[depth..].fill(0.0);
        for row in 0..self.rows {
            padded[..depth].copy_from_slice(&typed(reads[0])[row * self.row_stride..][..depth]);
            for panel in 0..panels.count {
                simd.run(RowProduct::<BITS> { panels, panel, values: padded, row, out });
            }
        }
        out.activate(simd, 0..self.rows);
    }

    fn by_panels<const BITS: i32>(
        &self,
        simd: Simd,
        patches: &Arc<Patches>,
        reads: &[&[u8]],
        scratch: &mut [f32],
        mut out: Rows<'_, u8>,
    ) {
        let BlockPanels { weights, row_blocks, .. } = &*self.panels;
        let panels = &Panels::new(&self.panels, &reads[1..]);
        let (panel_len, step) = (weights.depth * self.width(), self.panels_at_once() * self.width());
        let block =
            GemmBlock { lhs_offset: 0, rhs_offset: 0, patches: 0..self.rows, first_row: 0, columns: 0..0 };
        let Self { columns, epilogue, .. } = *self;
        let mut gemm = Gemm {
            patches: Arc::clone(patches),
            blocks: smallvec![block],
            columns,
            panel_dtype: DType::F32,
            pairing: None,
            epilogue,
        };
        for first in (0..columns).step_by(step) {
            gemm.blocks[0].columns = first..columns.min(first + step);
            for (number, column) in gemm.blocks[0].columns.clone().step_by(self.width()).enumerate() {
                // Each panel overwrites the padding of the one before it.
                let (panel, out) = (column / self.width(), &mut scratch[number * panel_len..]);
                match row_blocks {
                    Some(blocks) => simd.run(DequantizeRows { panels, panel, weights, blocks, out }),
                    None => simd.run(Dequantize::<BITS> { panels, panel, out }),
                }
            }
            let mut gemm_reads = [reads[0], bytemuck::cast_slice(scratch), &[], &[]];
            gemm_reads[2..reads.len() - 2].copy_from_slice(&reads[4..]);
            gemm.run(simd, &gemm_reads, &mut [], out.reborrow());
        }
    }

    fn by_integer_rows<const BITS: i32>(
        &self,
        simd: Simd,
        runs: Runs,
        reads: &[&[u8]],
        scratch: &mut [u8],
        out: &mut Output<'_>,
    ) {
        let (scratch, rows) = scratch.split_at_mut(self.parameter_bytes());
        let (scratch, rows, panels) =
            (typed_mut(scratch), typed_mut(rows), Panels::new(&self.panels, &reads[1..]));
        QuantizeRows { runs, row_stride: self.row_stride }.run(simd, typed(reads[0]), rows);
        dot::run(simd, Streamed::<BITS> { rows, runs, panels, scratch, out });
    }

    fn by_integer_tiles<const BITS: i32>(
        &self,
        simd: Simd,
        runs: Runs,
        reads: &[&[u8]],
        scratch: &mut [i32],
        out: &mut Output<'_>,
    ) {
        let (rows, panels) = (typed(reads[0]), Panels::new(&self.panels, &reads[1..]));
        let passes = self.rows.div_ceil((PASS_BYTES / runs.row_bytes()).max(LEAST_PASS_ROWS));
        let pass_rows = self.rows.div_ceil(passes).next_multiple_of(PASS_GRANULE);
        for first in (0..self.rows).step_by(pass_rows) {
            let pass = first..self.rows.min(first + pass_rows);
            dot::run(simd, Tiled::<BITS> { rows, pass: pass.clone(), runs, panels, scratch, out });
            out.activate(simd, pass);
        }
    }

    fn width(&self) -> usize {
        self.panels.layouts[0].width
    }

    fn padded_depth(&self) -> usize {
        self.panels.layouts[0].padded_rows()
    }

    /// Of the scales and the zero points of a panel of each stripe, as floats.
    fn parameter_bytes(&self) -> usize {
        2 * STRIPES * self.panels.weights.blocks() * self.width() * size_of::<f32>()
    }

    fn panels_at_once(&self) -> usize {
        let panel_bytes = self.padded_depth() * self.width() * size_of::<f32>();
        (DEQUANTIZED_BYTES / panel_bytes).clamp(1, self.columns.div_ceil(self.width()))
    }

    fn output<'a>(&self, reads: &[&'a [u8]], out: Rows<'a, u8>) -> Output<'a> {
        Output { rows: out.of(self.columns), epilogue: self.epilogue.bind(&reads[4..]) }
    }
}
