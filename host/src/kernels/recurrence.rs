//! A recurrent layer's loop over time, for some sequences of a batch.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::activation::Activate;
use super::microkernel::TILE_ROWS;
use super::simd::{Simd, store};
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{Recurrence, RowLayout, Sequences, StepMath, Unary};

/// Reads the primitive's inputs from its first sequence on. The weights are panels, with a matrix for each gate.
#[derive(Clone, Copy, Debug)]
pub struct RecurrenceTile {
    pub recurrence: Recurrence,
    pub steps: usize,
    pub step_stride: usize,
}

impl RecurrenceTile {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: &mut [f32]) -> Result<()> {
        let (panels, hidden) = (typed(reads[Recurrence::WEIGHTS]), self.recurrence.hidden);
        self.run_with(simd, PackedWeights { simd, panels, hidden, runs_backwards: false }, reads, out)
    }

    /// The same, with any form of the weights.
    pub(super) fn run_with(
        &self,
        simd: Simd,
        math: impl StepMath<f32>,
        reads: &[&[u8]],
        out: &mut [f32],
    ) -> Result<()> {
        let sequences = Sequences {
            gate_inputs: typed(reads[0]),
            step_stride: self.step_stride,
            steps: self.steps,
            initial_states: typed(reads[1]),
            lengths: typed(reads[2]),
            vectors: typed(reads[3]),
        };
        simd.run(TimeLoop { recurrence: &self.recurrence, math, sequences, out })
    }
}

/// Has the compiler vectorise the cells' formulas for the instruction set.
struct TimeLoop<'a, M> {
    recurrence: &'a Recurrence,
    math: M,
    sequences: Sequences<'a, f32>,
    out: &'a mut [f32],
}

impl<M: StepMath<f32>> SimdOp for TimeLoop<'_, M> {
    type Output = Result<()>;

    #[inline(always)]
    fn eval<I: Isa>(mut self, _: I) -> Result<()> {
        self.recurrence.run(&mut self.math, &self.sequences, self.out)
    }
}

struct PackedWeights<'a> {
    simd: Simd,
    panels: &'a [f32],
    hidden: usize,
    /// Each step takes the panels in the opposite order to the last, and so starts with those still in the cache.
    runs_backwards: bool,
}

/// Panels that all the sequences pass over before the next ones' turn.
const GROUP_PANELS: usize = 4;

impl StepMath<f32> for PackedWeights<'_> {
    fn multiply(&mut self, rows: &mut [f32], layout: RowLayout, source: usize, gates: Range<usize>) {
        let per_gate = self.hidden.div_ceil(2 * self.simd.lanes());
        let (first, end) = (gates.start * per_gate, gates.end * per_gate);
        let (groups, count) = ((end - first).div_ceil(GROUP_PANELS), rows.len() / layout.len);
        self.runs_backwards ^= gates.start == 0;
        // A tile of few rows takes several panels at once, to hide the latency of its additions.
        let at_once = if count < 3 { GROUP_PANELS } else { 1 };
        let tile_len = count.div_ceil(count.div_ceil(TILE_ROWS)) * layout.len;
        for turn in 0..groups {
            let start = first + GROUP_PANELS * if self.runs_backwards { groups - 1 - turn } else { turn };
            let end = end.min(start + GROUP_PANELS);
            for panel in (start..end).step_by(at_once) {
                for rows in rows.chunks_mut(tile_len) {
                    let panels = panel..end.min(panel + at_once);
                    Product { weights: self, per_gate, panels, rows, layout, source }.run();
                }
            }
        }
    }

    #[inline(always)]
    fn activate(&self, unary: Unary, values: &mut [f32]) {
        self.simd.run(Activate(unary, values));
    }
}

/// A few sequences times a few panels.
struct Product<'a> {
    weights: &'a PackedWeights<'a>,
    per_gate: usize,
    panels: Range<usize>,
    rows: &'a mut [f32],
    layout: RowLayout,
    source: usize,
}

impl Product<'_> {
    #[inline(always)]
    fn run(self) {
        let simd = self.weights.simd;
        match self.rows.len() / self.layout.len {
            1 => simd.run(RegisterTiles::<1, 4>(self)),
            2 => simd.run(RegisterTiles::<2, 2>(self)),
            3 => simd.run(RegisterTiles::<3, 1>(self)),
            4 => simd.run(RegisterTiles::<4, 1>(self)),
            5 => simd.run(RegisterTiles::<5, 1>(self)),
            _ => simd.run(RegisterTiles::<TILE_ROWS, 1>(self)),
        }
    }
}

/// Goes through a product of `ROWS` sequences, `PANELS` at a time.
struct RegisterTiles<'a, const ROWS: usize, const PANELS: usize>(Product<'a>);

impl<const ROWS: usize, const PANELS: usize> SimdOp for RegisterTiles<'_, ROWS, PANELS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Product { weights, per_gate, panels, rows, layout, source } = self.0;
        let (hidden, lanes) = (weights.hidden, isa.f32().len());
        for first in panels.clone().step_by(PANELS) {
            // The last panel stands in for any that are missing.
            let mut columns = [weights.panels; PANELS];
            for (values, panel) in columns.iter_mut().zip(first..) {
                *values = &values[panel.min(panels.end - 1) * hidden * 2 * lanes..];
            }
            let mut states = [&rows[..]; ROWS];
            for (state, row) in states.iter_mut().zip(0..) {
                *state = &state[row * layout.len + source..];
            }
            let sums = multiply(isa, states, columns, hidden);
            for (sums, panel) in sums.iter().zip(first..panels.end) {
                let unit = panel % per_gate * 2 * lanes;
                let start = layout.gates + panel / per_gate * hidden + unit;
                for (row, &[low, high]) in sums.iter().enumerate() {
                    let out = &mut rows[row * layout.len + start..][..hidden - unit];
                    store(isa, low, out);
                    store(isa, high, out.get_mut(lanes..).unwrap_or_default());
                }
            }
        }
    }
}

/// Each of `rows` times each of `panels`, over the first `depth` of both.
#[inline(always)]
fn multiply<I: Isa, const ROWS: usize, const PANELS: usize>(
    isa: I,
    rows: [&[f32]; ROWS],
    panels: [&[f32]; PANELS],
    depth: usize,
) -> [[[I::F32; 2]; ROWS]; PANELS] {
    let (ops, lanes) = (isa.f32(), isa.f32().len());
    assert!(rows.iter().all(|row| row.len() >= depth));
    assert!(panels.iter().all(|panel| panel.len() / (2 * lanes) >= depth));
    let mut sums = [[[ops.zero(); 2]; ROWS]; PANELS];
    for k in 0..depth {
        for (sums, panel) in sums.iter_mut().zip(panels) {
            let pair = panel.as_ptr().wrapping_add(2 * k * lanes);
            // SAFETY: the panel has `depth` pairs of vectors, as asserted.
            let (low, high) = unsafe { (ops.load_ptr(pair), ops.load_ptr(pair.add(lanes))) };
            for (sums, row) in sums.iter_mut().zip(rows) {
                // SAFETY: the row has `depth` elements, as asserted.
                let value = ops.splat(unsafe { *row.get_unchecked(k) });
                *sums = [ops.mul_add(value, low, sums[0]), ops.mul_add(value, high, sums[1])];
            }
        }
    }
    sums
}
