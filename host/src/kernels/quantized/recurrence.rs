//! An LSTM whose recurrent weights are 8-bit. At each step, the batch's states are quantised to multiply them.

use std::ops::Range;

use super::gemm::sign_of_steps;
use super::lanes::{SIGN, level, sign_of};
use super::levels::range;
use super::microkernel::{Block, DotProduct, LANES, Step, TILE_ROWS};
use super::panels::{panel_bytes, split_header};
use crate::error::Result;
use crate::ir::{Affine, Recurrence, RowLayout, StepMath, Unary};
use crate::kernels::activation::Activate;
use crate::kernels::{RecurrenceTile, Simd};
use crate::tensor::{DType, typed, typed_mut};

/// Reads the primitive's inputs, with the weights as panels, and is lent scratch.
#[derive(Debug)]
pub struct IntegerRecurrence {
    pub tile: RecurrenceTile,
    pub dot_product: DotProduct,
    /// Of the weights and their zero points.
    pub dtype: DType,
}

impl IntegerRecurrence {
    pub fn scratch_bytes(dot_product: DotProduct, hidden: usize) -> usize {
        TILE_ROWS * hidden.div_ceil(dot_product.step().depth()) * size_of::<u32>()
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
    lhs: &'a mut [u32],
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
        let (step, steps) = (self.dot_product.step(), self.lhs.len() / TILE_ROWS);
        let target: &mut [u8] = bytemuck::cast_slice_mut(&mut self.lhs[row * steps..][..steps]);
        let levels = states.iter().map(|state| {
            let level = (state / scale).round_ties_even() + zero_point as f32;
            (level.clamp(0.0, 255.0) + SHIFTER).to_bits() as u8
        });
        if step == Step::Pair {
            for (target, level) in typed_mut::<u16>(target).iter_mut().zip(levels.clone()) {
                *target = level.into();
            }
        } else {
            for (target, level) in target.iter_mut().zip(levels.clone()) {
                *target = level ^ sign_of_steps(step);
            }
        }
        levels.map(|level| i32::from(level) - zero_point).sum()
    }

    /// Sets the gates of the rows whose states are the left-hand side.
    #[inline(always)]
    fn multiply_tile(&self, rows: &mut [f32], layout: RowLayout, totals: &[i32], affine: Affine) {
        let (step, at_once) = (self.dot_product.step(), self.dot_product.panels_at_once());
        let (count, steps) = (rows.len() / layout.len, self.lhs.len() / TILE_ROWS);
        let (lhs_zero, bytes) =
            (affine.zero_point - i32::from(sign_of_steps(step)), panel_bytes(self.hidden, step.depth()));
        let mut sums = [[0; LANES]; 2 * TILE_ROWS];
        for (group, first_column) in self.panels.chunks(at_once * bytes).zip((0..).step_by(at_once * LANES)) {
            let [first, last] = [split_header(&group[..bytes]), split_header(&group[group.len() - bytes..])];
            let panels = &[first.1, last.1][..if group.len() > bytes { 2 } else { 1 }];
            let sums = &mut sums[..panels.len() * count];
            self.dot_product.multiply(Block { lhs: self.lhs, steps, panels, sums });
            for ((sums, column_totals), column) in
                sums.chunks(count).zip([first.0, last.0]).zip((first_column..).step_by(LANES))
            {
                let columns = column..self.scales.len().min(column + LANES);
                let (scales, zero_points) =
                    (&self.scales[columns.clone()], &self.zero_points[columns.clone()]);
                for ((row, sums), total) in rows.chunks_mut(layout.len).zip(sums).zip(totals) {
                    for (lane, gate) in row[layout.gates..][columns.clone()].iter_mut().enumerate() {
                        let excess = total.wrapping_mul(level(zero_points[lane] ^ self.flip, SIGN));
                        let sum = sums[lane].wrapping_sub(lhs_zero.wrapping_mul(column_totals[lane]));
                        *gate = sum.wrapping_sub(excess) as f32 * (affine.scale * scales[lane]);
                    }
                }
            }
        }
    }
}
