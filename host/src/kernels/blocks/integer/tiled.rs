//! The integer product of many rows. It unpacks one panel at a time into scratch, with a byte for each code, and register
//! tiles of rows then pass over that.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, Simd as _};

use super::{RUN_STEPS, Run, Runs, STEP, add_scaled, four_times, next_quad, step_lines};
use crate::kernels::blocks::dot::{CodeDot, DotOp, TILE_ROW_LIMIT};
use crate::kernels::blocks::output::Output;
use crate::kernels::blocks::panel::{Panels, load_line};
use crate::kernels::gemv::Widen;
use crate::kernels::stripes::prefetch_ahead;

const STEP_QUADS: usize = STEP / 4;

/// An unpacked run has a line for each four rows of codes, then one of scales and one of zero points, as floats.
const CODE_LINES: usize = RUN_STEPS * STEP_QUADS;
const RUN_LINES: usize = CODE_LINES + 2;

pub struct Tiled<'a, 'o, const BITS: i32> {
    /// All the kernel's rows, and those of them to multiply.
    pub rows: &'a [Run],
    pub pass: Range<usize>,
    pub runs: Runs,
    pub panels: Panels<'a>,
    pub scratch: &'a mut [i32],
    pub out: &'a mut Output<'o>,
}

impl Runs {
    /// The scratch for one unpacked panel.
    pub fn unpacked_bytes(self, width: usize) -> usize {
        self.count() * RUN_LINES * width * size_of::<i32>()
    }
}

impl<const BITS: i32> DotOp for Tiled<'_, '_, BITS> {
    #[inline(always)]
    fn eval<I: Isa, D: CodeDot<I>>(self, isa: I, dot: D) {
        let Self { rows, pass, runs, panels, scratch, out } = self;
        let (count, tiles) = (runs.count(), pass.len().div_ceil(D::TILE_ROWS));
        for panel in 0..panels.count {
            unpack::<I, BITS>(isa, &panels, panel, runs, scratch);
            let mut upcoming = panels.parts_of_next(panel, tiles);
            for first in pass.clone().step_by(D::TILE_ROWS) {
                prefetch_ahead(upcoming.next().unwrap_or_default(), 0);
                // A short tile repeats its last row.
                let mut tile_rows = [rows; TILE_ROW_LIMIT];
                for (values, row) in tile_rows[..D::TILE_ROWS].iter_mut().zip(first..) {
                    *values = &rows[row.min(pass.end - 1) * count..][..count];
                }
                let totals = multiply::<I, D, BITS>(isa, dot, tile_rows, runs, scratch);
                for (&totals, row) in totals[..D::TILE_ROWS].iter().zip(first..pass.end) {
                    out.store(isa, row, panel, totals);
                }
            }
        }
    }
}

#[inline(always)]
fn unpack<I: Isa, const BITS: i32>(isa: I, panels: &Panels<'_>, panel: usize, runs: Runs, out: &mut [i32]) {
    let (ops, width, quads) = (isa.i32(), 2 * isa.i32().len(), 8 / BITS as usize);
    let packed = panels.codes(panel).chunks_exact(runs.steps() * step_lines(BITS) * width);
    for (run, (codes, out)) in packed.zip(out.chunks_exact_mut(RUN_LINES * width)).enumerate() {
        let (out, parameters) = out.split_at_mut(CODE_LINES * width);
        for (line, out) in codes.chunks_exact(width).zip(out.chunks_exact_mut(quads * width)) {
            let mut words = load_line(isa, line);
            for out in out.chunks_exact_mut(width) {
                let [low, high] = next_quad::<I, BITS>(isa, &mut words);
                ops.store(low, out);
                ops.store(high, &mut out[ops.len()..]);
            }
        }
        let block = runs.block_of(run);
        let floats = [panels.scales.load(isa, panel, block), panels.zero_points.load(isa, panel, block)];
        for (floats, out) in floats.as_flattened().iter().zip(parameters.chunks_exact_mut(ops.len())) {
            ops.store(ops.from_bits(floats.to_bits()), out);
        }
    }
}

/// The products of a register tile of `rows` and an unpacked panel.
#[inline(always)]
fn multiply<I: Isa, D: CodeDot<I>, const BITS: i32>(
    isa: I,
    dot: D,
    rows: [&[Run]; TILE_ROW_LIMIT],
    runs: Runs,
    panel: &[i32],
) -> [[I::F32; 2]; TILE_ROW_LIMIT] {
    let width = 2 * isa.i32().len();
    let mut totals = [[isa.f32().zero(); 2]; TILE_ROW_LIMIT];
    for (at, lines) in (0..rows[0].len()).zip(panel.chunks_exact(RUN_LINES * width)) {
        let mut sums = [[isa.i32().zero(); 2]; TILE_ROW_LIMIT];
        add_step::<I, D, BITS>(isa, dot, &mut sums, &rows, [at, 0], lines);
        if runs.steps() == RUN_STEPS {
            add_step::<I, D, BITS>(isa, dot, &mut sums, &rows, [at, 1], lines);
        }
        let floats = bytemuck::cast_slice(&lines[CODE_LINES * width..]);
        let parameters = [f32::load_line(isa, floats), f32::load_line(isa, &floats[width..])];
        for row in 0..D::TILE_ROWS {
            add_scaled::<I, D, BITS>(isa, dot, &mut totals[row], sums[row], &rows[row][at], parameters);
        }
    }
    totals
}

/// Multiplies one step of one run of each row by its part of that run's `lines`.
#[inline(always)]
fn add_step<I: Isa, D: CodeDot<I>, const BITS: i32>(
    isa: I,
    dot: D,
    sums: &mut [[I::I32; 2]; TILE_ROW_LIMIT],
    rows: &[&[Run]; TILE_ROW_LIMIT],
    [run, step]: [usize; 2],
    lines: &[i32],
) {
    four_times!(quad => {
        let codes = load_line(isa, &lines[(step * STEP_QUADS + quad) * 2 * isa.i32().len()..]);
        for row in 0..D::TILE_ROWS {
            for (sum, codes) in sums[row].iter_mut().zip(codes) {
                *sum = dot.add::<BITS>(*sum, codes, &rows[row][run].steps[step], quad);
            }
        }
    });
}
