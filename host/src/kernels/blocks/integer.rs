//! Rounds rows of activations to int8 by block, and multiplies them by codes exactly.

use std::ops::Range;

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use super::dot::{self, CodeDot, DotOp};
use super::output::Output;
use super::panel::{Panel, load_line};
use crate::ir::{activation_scales, peak};
use crate::kernels::Simd;

/// The rows of a register tile. Those that are left over are tiles of one row.
const TILE_ROWS: usize = 4;

/// The activations in a step, which is the least block.
const STEP: usize = 16;

/// The most steps in a run, whose products are summed as integers and then scaled. Longer runs would overflow the
/// 16-bit sums of AVX2.
const RUN_STEPS: usize = 2;

/// One row's activations in a step, four to a word.
type Step = [i32; STEP / 4];

/// One row's scale in a run, and the sum of its integers.
type Factors = [f32; 2];

/// Some rows, tile by tile. A tile has the first step of each of its rows, then the second, and so on; likewise for
/// the factors.
pub struct QuantizedRows<'a> {
    rows: Range<usize>,
    depth: usize,
    block: usize,
    steps: &'a mut [Step],
    factors: &'a mut [Factors],
}

impl<'a> QuantizedRows<'a> {
    /// The scratch that a row takes at most.
    pub fn row_words(depth: usize) -> usize {
        depth / STEP * (size_of::<Step>() + size_of::<Factors>()) / size_of::<f32>()
    }

    /// `depth` is a multiple of `block`, which is a power of two of at least [`STEP`].
    pub fn new(rows: Range<usize>, depth: usize, block: usize, scratch: &'a mut [f32]) -> Self {
        let (steps, factors) = scratch.split_at_mut(rows.len() * depth / 4);
        Self {
            rows,
            depth,
            block,
            steps: bytemuck::cast_slice_mut(steps),
            factors: factors.as_chunks_mut().0,
        }
    }

    fn run_steps(&self) -> usize {
        RUN_STEPS.min(self.block / STEP)
    }

    /// The rows that are in whole tiles.
    fn tiled_rows(&self) -> usize {
        self.rows.len() / TILE_ROWS * TILE_ROWS
    }

    pub fn set(&mut self, simd: Simd, row: usize, values: &[f32]) {
        simd.run(Quantize { row: row - self.rows.start, rows: self, values });
    }

    pub fn multiply<const BITS: i32>(&self, simd: Simd, panel: &Panel<'_>, out: &mut Output<'_>) {
        let tiled = self.tiled_rows();
        dot::run(simd, RegisterTiles::<BITS, TILE_ROWS> { source: self, rows: 0..tiled, panel, out });
        dot::run(simd, RegisterTiles::<BITS, 1> { source: self, rows: tiled..self.rows.len(), panel, out });
    }
}

struct Quantize<'a, 'r> {
    rows: &'a mut QuantizedRows<'r>,
    row: usize,
    values: &'a [f32],
}

impl SimdOp for Quantize<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        /// Adding this rounds a small float, and leaves the integer in the lowest bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        let Self { rows, row, values } = self;
        let height = if row < rows.tiled_rows() { TILE_ROWS } else { 1 };
        let (first_row, steps, run_steps) = (row / height * height, rows.depth / STEP, rows.run_steps());
        let (mut step_at, mut run_at) =
            (first_row * steps + row % height, first_row * steps / run_steps + row % height);
        for block in values.chunks_exact(rows.block) {
            let (scale, factor) = activation_scales(peak(block));
            for run in block.as_chunks::<STEP>().0.chunks_exact(run_steps) {
                let mut sum = 0;
                for values in run {
                    let mut bytes = [0i8; STEP];
                    for (byte, value) in bytes.iter_mut().zip(values) {
                        *byte = (value * factor + ROUNDER).to_bits() as i8;
                    }
                    sum += bytes.iter().map(|&byte| i32::from(byte)).sum::<i32>();
                    rows.steps[step_at] = bytemuck::cast(bytes);
                    step_at += height;
                }
                rows.factors[run_at] = [scale, sum as f32];
                run_at += height;
            }
        }
    }
}

/// Tiles of `ROWS` rows by one panel, one below the other.
struct RegisterTiles<'a, 'o, const BITS: i32, const ROWS: usize> {
    source: &'a QuantizedRows<'a>,
    rows: Range<usize>,
    panel: &'a Panel<'a>,
    out: &'a mut Output<'o>,
}

impl<const BITS: i32, const ROWS: usize> DotOp for RegisterTiles<'_, '_, BITS, ROWS> {
    #[inline(always)]
    fn eval<I: Isa, D: CodeDot<I>>(self, isa: I, dot: D) {
        let Self { source, rows, panel, out } = self;
        let (ops, run_steps, row_steps) = (isa.f32(), source.run_steps(), source.depth / STEP);
        let (run_words, runs_per_block) =
            (run_steps * BITS as usize * ops.len(), source.block / STEP / run_steps);
        for first_row in rows.step_by(ROWS) {
            let mut steps = source.steps[first_row * row_steps..].as_chunks::<ROWS>().0;
            let mut factors =
                source.factors[first_row * row_steps / run_steps..].as_chunks::<ROWS>().0.iter();
            let (mut codes, mut totals) = (panel.codes, [[ops.zero(); 2]; ROWS]);
            for block in 0..source.depth / source.block {
                for factors in factors.by_ref().take(runs_per_block) {
                    let (run, run_codes);
                    ((run, steps), (run_codes, codes)) =
                        (steps.split_at(run_steps), codes.split_at(run_words));
                    let sums = multiply_run::<I, D, BITS, ROWS>(isa, dot, run, run_codes);
                    add_scaled::<I, D, BITS, ROWS>(isa, &mut totals, sums, factors, panel, block);
                }
            }
            for (totals, row) in totals.into_iter().zip(source.rows.start + first_row..) {
                out.store(isa, row, panel.column, totals);
            }
        }
    }
}

/// The integer sums of one run.
#[inline(always)]
fn multiply_run<I: Isa, D: CodeDot<I>, const BITS: i32, const ROWS: usize>(
    isa: I,
    dot: D,
    steps: &[[Step; ROWS]],
    codes: &[i32],
) -> [[I::I32; 2]; ROWS] {
    let (ops, planes) = (isa.i32(), 8 / BITS as usize);
    let (width, mask) = (2 * ops.len(), ops.splat(i32::from_ne_bytes([u8::MAX >> (8 - BITS); 4])));
    let mut sums = [[ops.zero(); 2]; ROWS];
    for (step, codes) in steps.iter().zip(codes.chunks_exact(STEP / 4 / planes * width)) {
        for line in 0..STEP / 4 / planes {
            let mut words = load_line(isa, &codes[line * width..]);
            for plane in 0..planes {
                let codes = [ops.and(words[0], mask), ops.and(words[1], mask)];
                words = [ops.shift_right::<BITS>(words[0]), ops.shift_right::<BITS>(words[1])];
                for (sums, step) in sums.iter_mut().zip(step) {
                    let activations = ops.splat(step[line * planes + plane]);
                    for (sum, codes) in sums.iter_mut().zip(codes) {
                        *sum = dot.add::<BITS>(*sum, codes, activations);
                    }
                }
            }
        }
    }
    for sums in &mut sums {
        *sums = [dot.finish::<BITS>(sums[0]), dot.finish::<BITS>(sums[1])];
    }
    sums
}

/// Adds the floats that a run's `sums` stand for to `totals`.
#[inline(always)]
fn add_scaled<I: Isa, D: CodeDot<I>, const BITS: i32, const ROWS: usize>(
    isa: I,
    totals: &mut [[I::F32; 2]; ROWS],
    sums: [[I::I32; 2]; ROWS],
    factors: &[Factors; ROWS],
    panel: &Panel<'_>,
    block: usize,
) {
    let (ops, offset) = (isa.f32(), if BITS == 8 { D::BYTE_OFFSET } else { 0.0 });
    let (scales, zero_points) = (panel.scales.load(isa, block), panel.zero_points.load(isa, block));
    for half in 0..2 {
        let zero_point = ops.sub(zero_points[half], ops.splat(offset));
        for ((totals, sums), &[scale, sum]) in totals.iter_mut().zip(&sums).zip(factors) {
            // These integers are all below 2²⁴, so their difference is exact.
            let product = ops.mul_sub_from(zero_point, ops.splat(sum), isa.i32().to_float(sums[half]));
            totals[half] = ops.mul_add(product, ops.mul(scales[half], ops.splat(scale)), totals[half]);
        }
    }
}
