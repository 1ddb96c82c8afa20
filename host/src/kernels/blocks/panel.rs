//! A tile's panels of quantised weights, as the kernels read them.

use std::slice::Chunks;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::BlockPanels;
use super::parameters::{Parameters, Striped};
use crate::kernels::stripes::{STRIPES, slices_at};
use crate::tensor::typed;

#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub count: usize,
    codes: &'a [i32],
    panel_words: usize,
    /// How many lines of codes make a block.
    pub block_lines: usize,
    pub scales: Parameters<'a>,
    pub zero_points: Parameters<'a>,
}

impl<'a> Panels<'a> {
    /// `reads` starts with the codes, the scales and the zero points.
    pub fn new(BlockPanels { weights, layouts, .. }: &BlockPanels, reads: &[&'a [u8]]) -> Self {
        Self {
            count: reads[0].len() / layouts[0].panel_bytes,
            codes: typed(reads[0]),
            panel_words: layouts[0].panel_bytes / size_of::<i32>(),
            block_lines: (weights.block * weights.codes.element.bits).div_ceil(32),
            scales: Parameters::new(&layouts[1], reads[1]),
            zero_points: Parameters::new(&layouts[2], reads[2]),
        }
    }

    /// Lines of two vectors.
    #[inline(always)]
    pub fn codes(&self, panel: usize) -> &'a [i32] {
        &self.codes[panel * self.panel_words..][..self.panel_words]
    }

    /// The codes, the scales and the zero points of a panel of each stripe. `scratch` has two lines for each block of each.
    #[inline(always)]
    pub fn of_stripes<I: Isa>(
        &self,
        isa: I,
        panels: [usize; STRIPES],
        scratch: &'a mut [f32],
    ) -> ([&'a [i32]; STRIPES], [Striped<'a>; 2]) {
        let (scales, zero_points) = scratch.split_at_mut(scratch.len() / 2);
        let codes = slices_at(self.codes, panels.map(|panel| panel * self.panel_words), self.panel_words);
        (
            codes,
            [
                self.scales.of_stripes(isa, panels, scales),
                self.zero_points.of_stripes(isa, panels, zero_points),
            ],
        )
    }

    /// The codes of the panel after this one, if there is one, in up to so many parts.
    #[inline(always)]
    pub fn parts_of_next(&self, panel: usize, parts: usize) -> Chunks<'a, i32> {
        let codes = if panel + 1 < self.count { self.codes(panel + 1) } else { &[] };
        codes.chunks(self.panel_words.div_ceil(parts))
    }
}

/// The two vectors at the start of `codes`.
#[inline(always)]
pub fn load_line<I: Isa>(isa: I, codes: &[i32]) -> [I::I32; 2] {
    let ops = isa.i32();
    [ops.load(codes), ops.load(&codes[ops.len()..])]
}

#[inline(always)]
pub fn store_line<I: Isa>(isa: I, [low, high]: [I::F32; 2], out: &mut [f32]) {
    let ops = isa.f32();
    ops.store(low, out);
    ops.store(high, &mut out[ops.len()..]);
}
