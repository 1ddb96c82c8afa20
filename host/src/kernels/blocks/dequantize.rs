//! Turns codes into floats: in registers, for the product with one row, or into a panel for the GEMM.

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use super::layout::{field, shift_of};
use super::output::Output;
use super::panel::{Panels, load_line, store_line};
use crate::ir::BlockWeights;
use crate::kernels::simd::LANE_LIMIT;
use crate::kernels::stripes::prefetch_ahead;

/// How far ahead of their use codes are fetched. Arithmetic sets the pace here, so they are read as one stripe.
const PREFETCH_BYTES: usize = 1024;

/// Calls `visit` with each row of a line of codes, and its two vectors less their zero points.
#[inline(always)]
fn for_each_row<I: Isa, const BITS: i32>(
    isa: I,
    line: &[i32],
    zero_points: [I::F32; 2],
    mut visit: impl FnMut(usize, [I::F32; 2]),
) {
    let (integers, floats) = (isa.i32(), isa.f32());
    prefetch_ahead(&line[..2 * floats.len()], PREFETCH_BYTES);
    let (mut words, offsets) =
        (load_line(isa, line), [floats.neg(zero_points[0]), floats.neg(zero_points[1])]);
    for byte in 0..4 {
        for plane in 0..8 / BITS as usize {
            // A code is converted where it lies in the lower half of a word, and scaled down as its offset is added.
            let shift = shift_of(4 * plane + byte, BITS as usize) % 16;
            let (mask, factor) = (integers.splat(((1 << BITS) - 1) << shift), 1.0 / (1 << shift) as f32);
            let mut levels = offsets;
            for (level, word) in levels.iter_mut().zip(words) {
                *level =
                    floats.mul_add(integers.to_float(integers.and(word, mask)), floats.splat(factor), *level);
            }
            visit(4 * plane + byte, levels);
        }
        if byte == 1 {
            words = [integers.shift_right::<16>(words[0]), integers.shift_right::<16>(words[1])];
        }
    }
}

/// Multiplies one row by a panel whose blocks are whole lines. The row is padded with zeros as the panel is.
pub struct RowProduct<'a, 'o, const BITS: i32> {
    pub panels: &'a Panels<'a>,
    pub panel: usize,
    pub values: &'a [f32],
    pub row: usize,
    pub out: &'a mut Output<'o>,
}

impl<const BITS: i32> SimdOp for RowProduct<'_, '_, BITS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panels, panel, values, row, out } = self;
        let (ops, line_rows, block_lines) = (isa.f32(), 32 / BITS as usize, panels.block_lines);
        let (width, mut totals) = (2 * ops.len(), [ops.zero(); 2]);
        let blocks =
            panels.codes(panel).chunks(block_lines * width).zip(values.chunks(block_lines * line_rows));
        for (block, (codes, values)) in blocks.enumerate() {
            let zero_points = panels.zero_points.load(isa, panel, block);
            // Two sums for each vector hide the latency of an addition.
            let mut sums = [[ops.zero(); 2]; 2];
            for (line, values) in codes.chunks_exact(width).zip(values.chunks_exact(line_rows)) {
                for_each_row::<I, BITS>(
                    isa,
                    line,
                    zero_points,
                    #[inline(always)]
                    |row, levels| {
                        for (sums, level) in sums.iter_mut().zip(levels) {
                            *sums = [sums[1], ops.mul_add(ops.splat(values[row]), level, sums[0])];
                        }
                    },
                );
            }
            for ((total, [even, odd]), scale) in
                totals.iter_mut().zip(sums).zip(panels.scales.load(isa, panel, block))
            {
                *total = ops.mul_add(ops.add(even, odd), scale, *total);
            }
        }
        out.store(isa, row, panel, totals);
    }
}

/// Writes every row of a panel whose blocks are whole lines, padding included.
pub struct Dequantize<'a, const BITS: i32> {
    pub panels: &'a Panels<'a>,
    pub panel: usize,
    pub out: &'a mut [f32],
}

impl<const BITS: i32> SimdOp for Dequantize<'_, BITS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panels, panel, out } = self;
        let (ops, width) = (isa.f32(), 2 * isa.f32().len());
        let mut outs = out.chunks_exact_mut(32 / BITS as usize * width);
        for (block, codes) in panels.codes(panel).chunks(panels.block_lines * width).enumerate() {
            let (scales, zero_points) =
                (panels.scales.load(isa, panel, block), panels.zero_points.load(isa, panel, block));
            for (line, out) in codes.chunks_exact(width).zip(&mut outs) {
                for_each_row::<I, BITS>(
                    isa,
                    line,
                    zero_points,
                    #[inline(always)]
                    |row, [low, high]| {
                        let weights = [ops.mul(low, scales[0]), ops.mul(high, scales[1])];
                        store_line(isa, weights, &mut out[row * width..]);
                    },
                );
            }
        }
    }
}

/// Writes the rows of any panel, each with the scales and zero points of its own block.
pub struct DequantizeRows<'a> {
    pub panels: &'a Panels<'a>,
    pub panel: usize,
    pub weights: &'a BlockWeights,
    /// The block of each row.
    pub blocks: &'a [u32],
    pub out: &'a mut [f32],
}

impl SimdOp for DequantizeRows<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panels, panel, weights, blocks, out } = self;
        let (ops, width, bits) = (isa.f32(), 2 * isa.f32().len(), weights.codes.element.bits);
        let lines = panels.codes(panel).chunks_exact(width).zip(out.chunks_mut(32 / bits * width));
        for ((line, out), blocks) in lines.zip(blocks.chunks(32 / bits)) {
            for (row, (out, &block)) in out.chunks_exact_mut(width).zip(blocks).enumerate() {
                let codes = line.iter().map(|&word| field(word as u32, shift_of(row, bits), bits) as u8);
                let mut levels = [0.0; 2 * LANE_LIMIT];
                let pairs = levels.iter_mut().zip(codes);
                match weights.codebook {
                    Some(book) => pairs.for_each(|(level, code)| *level = book[usize::from(code % 16)]),
                    None => pairs.for_each(|(level, code)| *level = code.into()),
                }
                let mut values = panels.scales.load(isa, panel, block as usize);
                for (half, zero_point) in
                    panels.zero_points.load(isa, panel, block as usize).into_iter().enumerate()
                {
                    let level = ops.sub(ops.load(&levels[half * ops.len()..]), zero_point);
                    values[half] = ops.mul(level, values[half]);
                }
                store_line(isa, values, out);
            }
        }
    }
}
