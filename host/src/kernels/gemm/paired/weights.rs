//! Judges a matrix of weights when compiling: which of its panels may go in pairs, and what those need.

use std::ops::Range;

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::rows::ENERGIES;
use super::{CHUNK, TILE_ROWS};
use crate::allocate::zeroed;
use crate::error::Result;
use crate::kernels::gemm::{PASS_ROWS, StoredPanels};
use crate::kernels::simd::Simd;
use crate::tensor::DType;

/// The most of the depth that is packed at once. So much of a panel stays in the first-level cache.
pub const SECTION_DEPTH: usize = 256;

/// How many times the usual energy a column may have, or lack. At that, it errs four times as much as in a plain product.
const COLUMN_RATIO: f32 = 64.0;

/// A weight is *faint* if its column's usual size is as many times its own as the section is deep. A column of
/// normally distributed weights has about one such, and may have so many.
pub const FAINT_LIMIT: f32 = 7.0;

/// What the paired form knows of a matrix. It takes a few bytes for each column.
#[derive(Debug)]
pub struct PairedWeights {
    sections: Vec<Section>,
}

/// A part of the depth, which is scaled and judged as a product of its own.
#[derive(Debug)]
pub(super) struct Section {
    pub depths: Range<usize>,
    /// The median of the columns' sums of squares.
    pub energy: f32,
    /// For each column, what the pairs would add to its sums.
    cross_terms: Vec<f32>,
    /// For each panel.
    is_paired: Vec<bool>,
}

impl PairedWeights {
    /// Judges the `panels` of a matrix, `width` columns each. `None` if some weights are too extreme to meet scaled rows,
    /// or if a section has only whole numbers, whose plain product with whole numbers is exact.
    pub fn new(
        panels: &[u8],
        dtype: DType,
        [depth, columns]: [usize; 2],
        width: usize,
    ) -> Result<Option<Self>> {
        let section_depth = depth.div_ceil(depth.div_ceil(SECTION_DEPTH)).next_multiple_of(CHUNK);
        let mut scratch = zeroed::<f32>(section_depth * width)?;
        let mut panels =
            StoredPanels { bytes: panels, dtype, scratch: bytemuck::cast_slice_mut(&mut scratch) };
        let sections = (0..depth).step_by(section_depth).map(|start| {
            Section::new(&mut panels, start..depth.min(start + section_depth), [depth, columns], width)
        });
        Ok(sections.collect::<Result<Option<_>>>()?.map(|sections| Self { sections }))
    }

    /// The share of the weights that go in pairs.
    pub fn paired_share(&self) -> f32 {
        let panels = self.sections.iter().flat_map(|section| &section.is_paired);
        panels.clone().filter(|&&is_paired| is_paired).count() as f32 / panels.count() as f32
    }

    pub(super) fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// For a kernel of at most so many rows. Those that go in pairs and those that do not may each end in part of a tile.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        let tiles = rows.min(PASS_ROWS.end).div_ceil(TILE_ROWS) + 1;
        tiles * TILE_ROWS * self.sections[0].depths.len() * size_of::<f32>()
    }
}

impl Section {
    fn new(
        panels: &mut StoredPanels<'_>,
        depths: Range<usize>,
        [depth, columns]: [usize; 2],
        width: usize,
    ) -> Result<Option<Self>> {
        let (simd, padded) = (Simd::for_packing(width), columns.next_multiple_of(width));
        let (mut energies, mut faint, mut cross_terms) = (zeroed(padded)?, zeroed(padded)?, zeroed(padded)?);
        let mut are_whole = true;
        for first in (0..padded).step_by(width) {
            let panel =
                panels.floats(first * depth + depths.start * width..first * depth + depths.end * width);
            let out = [&mut energies, &mut faint, &mut cross_terms].map(|each| &mut each[first..][..width]);
            simd.run(ColumnSums { panel, out });
            are_whole = are_whole && panel.iter().all(|&weight| weight as i32 as f32 == weight);
        }
        energies.truncate(columns);
        let energy = *energies.clone().select_nth_unstable_by(columns / 2, f32::total_cmp).1;
        if are_whole || !ENERGIES.contains(&energy) || !energies.iter().all(|energy| energy <= ENERGIES.end())
        {
            return Ok(None);
        }
        let usual = energy / COLUMN_RATIO..=energy * COLUMN_RATIO;
        let is_paired = energies.chunks(width).zip(faint.chunks(width)).map(|(energies, faint)| {
            energies.iter().zip(faint).all(|(energy, &faint)| usual.contains(energy) && faint <= FAINT_LIMIT)
        });
        Ok(Some(Self { depths, energy, is_paired: is_paired.collect(), cross_terms }))
    }

    /// Those of a panel's columns, if it goes in pairs.
    #[inline(always)]
    pub fn cross_terms(&self, panel: usize, width: usize) -> Option<&[f32]> {
        self.is_paired[panel].then(|| &self.cross_terms[panel * width..][..width])
    }
}

/// Sets, for each column of a section of a panel: its energy, its number of faint weights, and its cross term.
struct ColumnSums<'a> {
    panel: &'a [f32],
    out: [&'a mut [f32]; 3],
}

impl SimdOp for ColumnSums<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (ops, width) = (isa.f32(), self.out[0].len());
        for column in (0..width).step_by(ops.len()) {
            let [mut energy, mut faint, mut cross_term] = [ops.zero(); 3];
            for chunk in self.panel.chunks_exact(CHUNK * width) {
                let (mut weights, mut squares) = ([ops.zero(); CHUNK], ops.zero());
                for (at, weight) in weights.iter_mut().enumerate() {
                    *weight = ops.load(&chunk[at * width + column..]);
                    squares = ops.mul_add(*weight, *weight, squares);
                }
                let crosses = ops.sub(ops.mul(weights[0], weights[1]), ops.mul(weights[4], weights[5]));
                (energy, cross_term) = (ops.add(energy, squares), ops.add(cross_term, crosses));
            }
            let least = ops.div(energy, ops.splat(((self.panel.len() / width) as f32).powi(3)));
            for row in self.panel.chunks_exact(width) {
                let weight = ops.load(&row[column..]);
                faint =
                    ops.add(faint, ops.select(ops.one(), ops.zero(), ops.lt(ops.mul(weight, weight), least)));
            }
            for (out, sums) in self.out.iter_mut().zip([energy, faint, cross_term]) {
                ops.store(sums, &mut out[column..]);
            }
        }
    }
}
