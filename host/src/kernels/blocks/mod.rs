//! The product of floats and weights that are quantised by block. No more than a few panels are ever held as floats.

mod dequantize;
mod dot;
mod integer;
mod layout;
mod output;
mod panel;

use std::ops::Range;
use std::sync::Arc;

use dequantize::{Dequantize, DequantizeRows, RowProduct};
use integer::QuantizedRows;
pub(crate) use layout::SlotLayout;
use output::Output;
use panel::{Panel, Parameters};
use smallvec::smallvec;

use super::{FusedEpilogue, Gemm, GemmBlock, Patches, Rows, Simd};
use crate::ir::BlockWeights;
use crate::tensor::{DType, typed, typed_mut};

/// What the panels that are dequantised together may take up, so that they stay in the second-level cache.
const DEQUANTIZED_BYTES: usize = 128 << 10;

/// The rows that are quantised together, and then pass over one panel before the next panel's turn.
const PASS_ROWS: usize = 64;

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
}

#[derive(Debug)]
pub enum BlockMethod {
    /// For each row in turn, streams the codes and dequantises them in registers.
    Rows,
    /// Dequantises a few panels at a time, for the GEMM of these patches.
    Panels(Arc<Patches>),
    /// Quantises the rows, and multiplies integers.
    Integers,
}

impl BlockMethod {
    pub fn heap_bytes(&self) -> usize {
        if let Self::Panels(patches) = self { size_of::<Patches>() + patches.heap_bytes() } else { 0 }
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
        let padded_depth = self.padded_depth();
        size_of::<f32>()
            * match self.method {
                BlockMethod::Rows => padded_depth,
                BlockMethod::Panels(_) => self.panels_at_once() * padded_depth * self.width(),
                BlockMethod::Integers => {
                    padded_depth + self.rows.min(PASS_ROWS) * QuantizedRows::row_words(padded_depth)
                }
            }
    }

    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        match self.panels.weights.codes.element.bits {
            2 => self.run_with::<2>(simd, reads, typed_mut(scratch), out),
            4 => self.run_with::<4>(simd, reads, typed_mut(scratch), out),
            _ => self.run_with::<8>(simd, reads, typed_mut(scratch), out),
        }
    }

    fn run_with<const BITS: i32>(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [f32], out: Rows<'_, u8>) {
        match &self.method {
            BlockMethod::Rows => self.by_rows::<BITS>(simd, reads, scratch, self.output(reads, out)),
            BlockMethod::Panels(patches) => self.by_panels::<BITS>(simd, patches, reads, scratch, out),
            BlockMethod::Integers => self.by_integers::<BITS>(simd, reads, scratch, self.output(reads, out)),
        }
    }

    fn by_rows<const BITS: i32>(
        &self,
        simd: Simd,
        reads: &[&[u8]],
        scratch: &mut [f32],
        mut out: Output<'_>,
    ) {
        for row in 0..self.rows {
            let values = self.padded_row(reads, row, scratch);
            for panel in self.panels(reads, 0..self.columns) {
                simd.run(RowProduct::<BITS> { panel: &panel, values, row, out: &mut out });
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
            for (number, panel) in self.panels(reads, gemm.blocks[0].columns.clone()).enumerate() {
                // Each panel overwrites the padding of the one before it.
                let (panel, out) = (&panel, &mut scratch[number * panel_len..]);
                match row_blocks {
                    Some(blocks) => simd.run(DequantizeRows { panel, weights, blocks, out }),
                    None => simd.run(Dequantize::<BITS> { panel, out }),
                }
            }
            let mut gemm_reads = [reads[0], bytemuck::cast_slice(scratch), &[], &[]];
            gemm_reads[2..reads.len() - 2].copy_from_slice(&reads[4..]);
            gemm.run(simd, &gemm_reads, &mut [], out.reborrow());
        }
    }

    fn by_integers<const BITS: i32>(
        &self,
        simd: Simd,
        reads: &[&[u8]],
        scratch: &mut [f32],
        mut out: Output<'_>,
    ) {
        let (padded, scratch) = scratch.split_at_mut(self.padded_depth());
        for first in (0..self.rows).step_by(PASS_ROWS) {
            let rows = first..self.rows.min(first + PASS_ROWS);
            let mut quantized =
                QuantizedRows::new(rows.clone(), padded.len(), self.panels.weights.block, scratch);
            for row in rows.clone() {
                quantized.set(simd, row, self.padded_row(reads, row, padded));
            }
            for panel in self.panels(reads, 0..self.columns) {
                quantized.multiply::<BITS>(simd, &panel, &mut out);
            }
            out.activate(simd, rows);
        }
    }

    fn width(&self) -> usize {
        self.panels.layouts[0].width
    }

    fn padded_depth(&self) -> usize {
        self.panels.layouts[0].padded_rows()
    }

    fn panels_at_once(&self) -> usize {
        let panel_bytes = self.padded_depth() * self.width() * size_of::<f32>();
        (DEQUANTIZED_BYTES / panel_bytes).clamp(1, self.columns.div_ceil(self.width()))
    }

    fn output<'a>(&self, reads: &[&'a [u8]], out: Rows<'a, u8>) -> Output<'a> {
        Output { rows: out.of(self.columns), epilogue: self.epilogue.bind(&reads[4..]) }
    }

    /// A row of the left-hand side, with zeros up to the length of `padded`, into which it is copied if need be.
    fn padded_row<'a>(&self, reads: &[&'a [u8]], row: usize, padded: &'a mut [f32]) -> &'a [f32] {
        let values = &typed(reads[0])[row * self.row_stride..][..self.panels.weights.depth];
        if values.len() == padded.len() {
            return values;
        }
        let (head, tail) = padded.split_at_mut(values.len());
        head.copy_from_slice(values);
        tail.fill(0.0);
        padded
    }

    /// The panels of these columns, the first of which starts one.
    fn panels<'a>(&'a self, reads: &'a [&[u8]], columns: Range<usize>) -> impl Iterator<Item = Panel<'a>> {
        let BlockPanels { weights, layouts, .. } = &*self.panels;
        let block_lines = (weights.block * weights.codes.element.bits).div_ceil(32);
        columns.step_by(self.width()).map(move |column| {
            let number = column / self.width();
            let part = |at: usize| &reads[1 + at][layouts[at].bytes_of(number..number + 1)];
            Panel {
                codes: typed(part(0)),
                block_lines,
                scales: Parameters::new(&layouts[1], part(1)),
                zero_points: Parameters::new(&layouts[2], part(2)),
                column,
            }
        })
    }
}
