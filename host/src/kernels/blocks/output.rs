//! Stores a product's sums, with its epilogue applied.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::simd::Simd;
use crate::kernels::stripes::STRIPES;

pub struct Output<'a> {
    pub rows: Rows<'a, f32>,
    pub(in crate::kernels) epilogue: BoundEpilogue<'a>,
}

impl Output<'_> {
    /// Stores one row's sums for a panel, as far as the output reaches.
    #[inline(always)]
    pub fn store<I: Isa>(&mut self, isa: I, row: usize, panel: usize, sums: [I::F32; 2]) {
        let width = 2 * isa.f32().len();
        // With the usual width a constant, the stores need no masks.
        match self.rows.row_len() - panel * width {
            rest if rest >= width => self.store_columns(isa, row, panel * width, width, sums),
            rest => self.store_columns(isa, row, panel * width, rest, sums),
        }
    }

    /// The same for a panel of each stripe.
    #[inline(always)]
    pub fn store_stripes<I: Isa>(
        &mut self,
        isa: I,
        row: usize,
        panels: [usize; STRIPES],
        sums: &[[I::F32; 2]; STRIPES],
    ) {
        for (panel, &sums) in panels.into_iter().zip(sums) {
            self.store(isa, row, panel, sums);
        }
    }

    #[inline(always)]
    fn store_columns<I: Isa>(&mut self, isa: I, row: usize, first: usize, len: usize, mut sums: [I::F32; 2]) {
        for (sum, bias) in sums.iter_mut().zip(self.epilogue.bias::<I, 2>(isa, first, len)) {
            *sum = isa.f32().add(*sum, bias);
        }
        self.epilogue.store_tile(isa, [sums], &mut self.rows, [row], first, len);
    }

    /// Finishes rows whose sums are all stored.
    pub fn activate(&mut self, simd: Simd, rows: Range<usize>) {
        let columns = 0..self.rows.row_len();
        self.epilogue.activate_block(simd, &mut self.rows, rows, columns);
    }
}
