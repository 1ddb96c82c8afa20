//! The integer product of a row or two, which unpacks each code in registers as it comes from memory.

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::{RUN_STEPS, Run, Runs, add_scaled, four_times, next_quad, step_lines};
use crate::kernels::blocks::dot::{CodeDot, DotOp, Step};
use crate::kernels::blocks::output::Output;
use crate::kernels::blocks::panel::{Panels, load_line};
use crate::kernels::stripes::{STRIPES, prefetch_after, side_by_side};

pub struct Streamed<'a, 'o, const BITS: i32> {
    pub rows: &'a [Run],
    pub runs: Runs,
    pub panels: Panels<'a>,
    /// For [`Panels::of_stripes`].
    pub scratch: &'a mut [f32],
    pub out: &'a mut Output<'o>,
}

impl<const BITS: i32> DotOp for Streamed<'_, '_, BITS> {
    #[inline(always)]
    fn eval<I: Isa, D: CodeDot<I>>(self, isa: I, dot: D) {
        let Self { rows, runs, panels, scratch, out } = self;
        let step_words = step_lines(BITS) * 2 * isa.i32().len();
        for numbers in side_by_side(panels.count) {
            let (codes, [scales, zero_points]) = panels.of_stripes(isa, numbers, scratch);
            for (row, values) in rows.chunks_exact(runs.count()).enumerate() {
                let mut totals = [[isa.f32().zero(); 2]; STRIPES];
                for (at, run) in values.iter().enumerate() {
                    let (mut sums, start) =
                        ([[isa.i32().zero(); 2]; STRIPES], at * runs.steps() * step_words);
                    add_step::<I, D, BITS>(isa, dot, &mut sums, codes, start, &run.steps[0]);
                    if runs.steps() == RUN_STEPS {
                        add_step::<I, D, BITS>(isa, dot, &mut sums, codes, start + step_words, &run.steps[1]);
                    }
                    let block = runs.block_of(at);
                    for (stripe, (totals, sums)) in totals.iter_mut().zip(sums).enumerate() {
                        let parameters =
                            [scales.load(isa, stripe, block), zero_points.load(isa, stripe, block)];
                        add_scaled::<I, D, BITS>(isa, dot, totals, sums, run, parameters);
                    }
                }
                out.store_stripes(isa, row, numbers, &totals);
            }
        }
    }
}

/// Multiplies `step` by the codes that are at `start` in each stripe.
#[inline(always)]
fn add_step<I: Isa, D: CodeDot<I>, const BITS: i32>(
    isa: I,
    dot: D,
    sums: &mut [[I::I32; 2]; STRIPES],
    codes: [&[i32]; STRIPES],
    start: usize,
    step: &Step,
) {
    let (width, quads) = (2 * isa.i32().len(), 8 / BITS as usize);
    four_times!(line => if line < step_lines(BITS) {
        for (sums, codes) in sums.iter_mut().zip(codes) {
            let codes = &codes[start..][..step_lines(BITS) * width][line * width..][..width];
            prefetch_after(isa, codes);
            let mut words = load_line(isa, codes);
            for quad in line * quads..(line + 1) * quads {
                for (sum, codes) in sums.iter_mut().zip(next_quad::<I, BITS>(isa, &mut words)) {
                    *sum = dot.add::<BITS>(*sum, codes, step, quad);
                }
            }
        }
    });
}
