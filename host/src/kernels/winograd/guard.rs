//! Finds the outputs that Winograd's method would get wrong.
//!
//! The method mixes all the inputs of a cell into each of its outputs, and those that an output does not read
//! cancel only to within rounding. So outputs are *tainted* if their cell holds far more than one of its windows does,
//! or a pixel that dwarfs the rest, or anything that is not finite. Sizes are compared as *energies*: sums of squares,
//! with a gain for each channel that says how much the filters make of it.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd};

use super::algorithm::{Algorithm, POINT_LIMIT};
use super::{Cell, GRID_LIMIT};
use crate::kernels::simd::load;

/// How many times a window's energy its cell may have. An output then errs by about 4e-5 of its usual size.
const CELL_RATIO: f32 = 1024.0;

/// The same between a cell and half of its channels, where an output may read only those.
const LANE_RATIO: f32 = 8192.0;

/// Squares may have underflowed in an energy below this.
const LEAST_ENERGY: f32 = 1e-30;

/// A bit for each output of a cell, in row-major order.
pub type Outputs = u16;

/// What watches one convolution's inputs.
#[derive(Debug)]
pub struct Guard {
    /// For each channel, the largest share that it has in the energy of any filter.
    pub(super) gains: Vec<f32>,
    /// Whether some weights are zero, so that an output may not depend on all that its window holds.
    pub(super) is_pruned: bool,
}

impl Guard {
    /// Adds a vector of squares, from `channel` on, to the lanes of an energy.
    #[inline(always)]
    pub fn add<I: Isa>(&self, isa: I, energy: I::F32, squares: I::F32, channel: usize) -> I::F32 {
        isa.f32().mul_add(squares, load(isa, &self.gains[channel..]), energy)
    }

    #[inline(always)]
    fn energy<I: Isa>(&self, isa: I, pixel: &[f32]) -> f32 {
        let (ops, mut energy) = (isa.f32(), isa.f32().zero());
        let (values, gains) = (pixel.chunks_exact(ops.len()), self.gains.chunks_exact(ops.len()));
        if !gains.remainder().is_empty() {
            let values = load(isa, values.remainder());
            energy = ops.mul(ops.mul(values, values), load(isa, gains.remainder()));
        }
        for (values, gains) in values.zip(gains) {
            energy = ops.mul_add(ops.mul(ops.load(values), ops.load(values)), ops.load(gains), energy);
        }
        ops.sum(energy)
    }

    /// The tainted outputs of a cell that sees `pixels`, which have these `lanes` of energy in all.
    #[inline(always)]
    pub(super) fn tainted<I: Isa>(
        &self,
        isa: I,
        algorithms: [Algorithm; 2],
        cell: Cell,
        pixels: &[&[f32]],
        lanes: I::F32,
    ) -> Outputs {
        let energy = isa.f32().sum(lanes);
        let (line_len, least) = (algorithms[1].points(), energy / CELL_RATIO);
        if !(LEAST_ENERGY..=f32::MAX).contains(&energy) {
            let is_blank =
                pixels.iter().all(|pixel| pixel.iter().fold(true, |all, &value| all & (value == 0.0)));
            return if is_blank { 0 } else { Outputs::MAX };
        }
        if self.is_pruned && has_loud_channels(lanes.to_array().as_ref(), energy) {
            return Outputs::MAX;
        }
        let most = energy - least;
        // Every window holds one of a few central pixels, and nearly always those alone have enough.
        let mut is_clean = true;
        for y in algorithms[0].centre(cell.size[0]) {
            for x in algorithms[1].centre(cell.size[1]) {
                is_clean &= (least..=most).contains(&self.energy(isa, pixels[y * line_len + x]));
            }
        }
        if is_clean {
            return 0;
        }
        let mut energies = [0.0; GRID_LIMIT];
        for (energy, pixel) in energies.iter_mut().zip(pixels) {
            *energy = self.energy(isa, pixel);
            if *energy > most {
                return Outputs::MAX;
            }
        }
        tainted_windows(algorithms, cell, &energies, least)
    }
}

/// Whether a few channels dwarf the rest. Each lane sums every so many channels, so those few are in few lanes.
fn has_loud_channels(lanes: &[f32], energy: f32) -> bool {
    2 * lanes.iter().filter(|&&lane| lane * LANE_RATIO < energy).count() >= lanes.len()
}

/// The tainted outputs, from the energy of each pixel and the `least` that a window needs.
fn tainted_windows([down, across]: [Algorithm; 2], cell: Cell, energies: &[f32], least: f32) -> Outputs {
    let ([height, width], mut blank) = (cell.size, 0);
    for y in 0..height {
        let mut columns = [0.0; POINT_LIMIT];
        for line in y..y + down.taps() {
            let line = &energies[line * across.points()..][..across.points()];
            columns.iter_mut().zip(line).for_each(|(sum, energy)| *sum += energy);
        }
        for x in 0..width {
            match columns[x..][..across.taps()].iter().sum::<f32>() {
                // A patch of zeros is common, and no sign that the other outputs are in danger.
                0.0 => blank |= 1 << (y * width + x),
                energy if energy < least => return Outputs::MAX,
                _ => (),
            }
        }
    }
    blank
}

#[test]
fn ordinary_and_sparse_cells_stay_on_the_fast_path() {
    let (isa, mut rng, channels) = (rten_simd::isa::GenericIsa::new(), fastrand::Rng::with_seed(0), 18);
    let weights: Vec<_> = (0..32 * channels * 9).map(|_| rng.f32() - 0.5).collect();
    let (guard, cell) = (Guard::new(&weights, channels, 9).unwrap().unwrap(), Cell { row: 0, size: [4, 4] });
    for (scale, density) in [(1.0, 1.0), (1e-12, 0.5), (1e12, 0.5), (1.0, 0.1), (0.0, 1.0)] {
        for _ in 0..200 {
            let values: Vec<_> =
                (0..36 * channels).map(|_| f32::from(rng.f32() < density) * rng.f32() * scale).collect();
            let pixels: Vec<_> = values.chunks(channels).collect();
            let energy: f32 = pixels.iter().map(|pixel| guard.energy(isa, pixel)).sum();
            let energy = isa.f32().splat(energy / isa.f32().len() as f32);
            assert_eq!(
                guard.tainted(isa, [Algorithm::F4x3; 2], cell, &pixels, energy),
                0,
                "{scale}, {density}"
            );
        }
    }
}

#[test]
fn an_outlier_taints_its_cell_even_if_every_output_reads_it() {
    let (isa, guard) = (rten_simd::isa::GenericIsa::new(), Guard::new(&[1.0; 9], 1, 9).unwrap().unwrap());
    let mut pixels: [&[f32]; 16] = [&[1.0]; 16];
    pixels[5] = &[1e4];
    assert_eq!(
        guard.tainted(
            isa,
            [Algorithm::F2x3; 2],
            Cell { row: 0, size: [2, 2] },
            &pixels,
            isa.f32().splat(1e8 / isa.f32().len() as f32)
        ),
        Outputs::MAX
    );
}

#[test]
fn filters_of_zeros_taint_only_what_is_not_finite() {
    let (isa, guard) = (rten_simd::isa::GenericIsa::new(), Guard::new(&[0.0; 9], 1, 9).unwrap().unwrap());
    for (value, expected) in [(1.0, 0), (f32::INFINITY, Outputs::MAX)] {
        let (pixel, cell) = ([value], Cell { row: 0, size: [2, 2] });
        let energy = isa.f32().splat(4.0 * guard.energy(isa, &pixel));
        assert_eq!(guard.tainted(isa, [Algorithm::F2x3; 2], cell, &[&pixel[..]; 16], energy), expected);
    }
}
