//! Rounds rows of activations to int8, by block.

use rten_simd::ops::{BitOps, FloatOps, NarrowSaturate, NumOps};
use rten_simd::{Isa, Simd as _, SimdOp};

use super::{RUN_STEPS, Run, Runs, STEP};
use crate::ir::{activation_scales, peak};
use crate::kernels::Simd;

/// From rows of floats to the same rows as runs.
#[derive(Debug)]
pub struct QuantizeRows {
    pub runs: Runs,
    pub row_stride: usize,
}

impl QuantizeRows {
    #[inline(never)]
    pub fn run(&self, simd: Simd, rows: &[f32], out: &mut [Run]) {
        simd.run(Quantize { kernel: self, rows, out });
    }
}

struct Quantize<'a> {
    kernel: &'a QuantizeRows,
    rows: &'a [f32],
    out: &'a mut [Run],
}

impl SimdOp for Quantize<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let QuantizeRows { runs, row_stride } = *self.kernel;
        for (row, out) in self.out.chunks_exact_mut(runs.count()).enumerate() {
            let values = &self.rows[row * row_stride..][..runs.depth];
            match runs.steps() {
                1 => quantize_row::<I, STEP>(isa, values, runs.block, out),
                _ => quantize_row::<I, { RUN_STEPS * STEP }>(isa, values, runs.block, out),
            }
        }
    }
}

#[inline(always)]
fn quantize_row<I: Isa, const RUN: usize>(isa: I, values: &[f32], block: usize, out: &mut [Run]) {
    let (mut padded, mut scales) = ([0.0; RUN], (0.0, 0.0));
    for (number, out) in out.iter_mut().enumerate() {
        let rest = values.get(number * RUN..).unwrap_or_default();
        let run = match rest.first_chunk() {
            Some(run) => run,
            None => {
                padded.fill(0.0);
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        if block == RUN {
            scales = activation_scales(peak(run));
        } else if (number * RUN) & (block - 1) == 0 {
            scales = activation_scales(peak(&rest[..block.min(rest.len())]));
        }
        quantize_run(isa, run, scales, out);
    }
}

#[inline(always)]
fn quantize_run<I: Isa, const RUN: usize>(
    isa: I,
    values: &[f32; RUN],
    (scale, factor): (f32, f32),
    out: &mut Run,
) {
    let (floats, words, halves, bytes) = (isa.f32(), isa.i32(), isa.i16(), isa.u8());
    let (mut sum, levels) = (words.zero(), bytemuck::bytes_of_mut(&mut out.steps));
    for (values, levels) in values.chunks(bytes.len()).zip(levels.chunks_mut(bytes.len())) {
        let mut rounded = [words.zero(); 4];
        for (rounded, values) in rounded.iter_mut().zip(values.chunks_exact(floats.len())) {
            *rounded = floats.to_int_round(floats.mul(floats.load(values), floats.splat(factor)));
            sum = words.add(sum, *rounded);
        }
        // Halves narrow only to unsigned bytes, so they are offset on the way.
        let low = halves.add(words.narrow_saturate(rounded[0], rounded[1]), halves.splat(0x80));
        let high = halves.add(words.narrow_saturate(rounded[2], rounded[3]), halves.splat(0x80));
        let signed = bytes.xor(halves.narrow_saturate(low, high), bytes.splat(0x80));
        levels[..values.len()].copy_from_slice(&signed.to_array().as_ref()[..values.len()]);
    }
    (out.scale, out.sum) = (scale, words.sum(sum) as f32);
}
