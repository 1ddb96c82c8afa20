//! An LSTM whose recurrent weights are 8-bit. At each step, the batch's states are quantised to multiply them.

use std::ops::Range;

use super::dot::{DotProduct, QUAD};
use super::lanes::{LANES, SIGN, level, sign_of};
use super::levels::range;
use super::microkernel::{Block, STRIP_LIMIT};
use super::panels::PanelFormat;
use crate::error::Result;
use crate::ir::{Affine, Recurrence, RowLayout, StepMath, Unary};
use crate::kernels::activation::Activate;
use crate::kernels::{RecurrenceTile, Simd};
use crate::tensor::{DType, typed, typed_mut};

/// The sequences that are multiplied together.
const TILE_ROWS: usize = 8;

/// Reads the primitive's inputs, with the weights as panels, and is lent scratch.
#[derive(Debug)]
pub struct IntegerRecurrence {
    pub tile: RecurrenceTile,
    pub dot_product: DotProduct,
    /// Of the weights and their zero points.
    pub dtype: DType,
}

impl IntegerRecurrence {
    pub fn scratch_bytes(hidden: usize) -> usize {
        TILE_ROWS * hidden.next_multiple_of(QUAD)
    }

    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: &mut [f32]) -> Result<()> {
        let (own, hidden) = (&reads[Recurrence::WEIGHTS..], self.tile.recurrence.hidden);
        let weights = IntegerWeights {
            simd,
            dot_product: self.dot_product,
            hidden,
            panels: own[0],
            scales: typed(own[1]),
            zero_points: own[2],
            flip: sign_of(self.dtype) ^ SIGN,
            lhs: typed_mut(scratch),
        };
        self.tile.run_with(simd, weights, reads, out)
    }
}

struct IntegerWeights<'a> {
    simd: Simd,
    dot_product: DotProduct,
    hidden: usize,
    panels: &'a [u8],
    scales: &'a [f32],
    zero_points: &'a [u8],
    /// What packing has flipped in each weight.
    flip: u8,
    /// The states of a register tile's rows, as the microkernel reads them.
    lhs: &'a mut [i32],
}

impl StepMath<f32> for IntegerWeights<'_> {
    /// An LSTM asks for all its gates at once.
    #[inline(always)]
    fn multiply(&mut self, rows: &mut [f32], layout: RowLayout, source: usize, _: Range<usize>) {
        let ranges = rows.chunks(layout.len).map(|row| range(self.simd, &row[source..][..self.hidden]));
        let affine =
            Affine::spanning(ranges.fold([0.0; 2], |[min, max], [low, high]| [low.min(min), high.max(max)]));
        for rows in rows.chunks_mut(TILE_ROWS * layout.len) {
            let mut totals = [0; TILE_ROWS];
            for (number, row) in rows.chunks(layout.len).enumerate() {
                totals[number] = self.quantize(number, &row[source..][..self.hidden], affine);
            }
            self.multiply_tile(rows, layout, &totals, affine);
        }
    }

    #[inline(always)]
    fn activate(&self, unary: Unary, values: &mut [f32]) {
        self.simd.run(Activate(unary, values));
    }
}

impl IntegerWeights<'_> {
    /// Sets one row of the left-hand side, and returns the sum of its levels less their zero point.
    #[inline(always)]
    fn quantize(&mut self, row: usize, states: &[f32], Affine { scale, zero_point }: Affine) -> i32 {
        /// Adding this to a small whole number leaves it in the lowest bits.
        const SHIFTER: f32 = (1 << 23) as f32;
        let (sign, steps) = (self.dot_product.sign(), self.lhs.len() / TILE_ROWS);
        let target: &mut [u8] = bytemuck::cast_slice_mut(&mut self.lhs[row * steps..][..steps]);
        let levels = states.iter().map(|state| {
            let level = (state / scale).round_ties_even() + zero_point as f32;
            (level.clamp(0.0, 255.0) + SHIFTER).to_bits() as u8
        });
        for (target, level) in target.iter_mut().zip(levels.clone()) {
            *target = level ^ sign;
        }
        levels.map(|level| i32::from(level) - zero_point).sum()
    }

    /// Sets the gates of the rows whose states are the left-hand side.
    #[inline(always)]
    fn multiply_tile(&self, rows: &mut [f32], layout: RowLayout, totals: &[i32], affine: Affine) {
        let (format, count) = (PanelFormat::new(self.dot_product, self.hidden), rows.len() / layout.len);
        let (lhs, lhs_zero) = (&*self.lhs, affine.zero_point - i32::from(self.dot_product.sign()));
        let (biases, mut sums) = (&[[0; LANES]; STRIP_LIMIT], [[0; LANES]; STRIP_LIMIT * TILE_ROWS]);
        for (strip, panels) in format.strips(0..self.scales.len(), self.panels) {
            Block {
                format,
                lhs,
                lhs_zero,
                row_stride: format.steps,
                rows: count,
                panels,
                biases,
                sums: &mut sums,
            }
            .multiply();
            for (sums, column) in sums.chunks(count).zip(strip.clone().step_by(LANES)) {
                let columns = column..strip.end.min(column + LANES);
                let (scales, zero_points) =
                    (&self.scales[columns.clone()], &self.zero_points[columns.clone()]);
                for ((row, sums), total) in rows.chunks_mut(layout.len).zip(sums).zip(totals) {
                    for (lane, gate) in row[layout.gates..][columns.clone()].iter_mut().enumerate() {
                        let excess = total.wrapping_mul(level(zero_points[lane] ^ self.flip, SIGN));
                        *gate = sums[lane].wrapping_sub(excess) as f32 * (affine.scale * scales[lane]);
                    }
                }
            }
        }
    }
}
