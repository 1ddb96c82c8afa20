//! Stores a product's sums, with its epilogue applied.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::simd::{Simd, load, store};

pub struct Output<'a> {
    pub rows: Rows<'a, f32>,
    pub epilogue: BoundEpilogue<'a>,
}

impl Output<'_> {
    /// Stores one row's sums for the panel that starts at `column`, as far as the output reaches.
    #[inline(always)]
    pub fn store<I: Isa>(&mut self, isa: I, row: usize, column: usize, sums: [I::F32; 2]) {
        let (ops, epilogue, out) = (isa.f32(), &self.epilogue, self.rows.row(row));
        for (mut sum, column) in sums.into_iter().zip((column..out.len()).step_by(ops.len())) {
            if let Some(bias) = epilogue.bias {
                sum = ops.add(sum, load(isa, &bias[column..]));
            }
            if let Some(residual) = epilogue.residual {
                sum = ops.add(sum, load(isa, &residual[row * epilogue.residual_stride + column..]));
            }
            store(isa, epilogue.clip(isa, sum), &mut out[column..]);
        }
    }

    /// Finishes rows whose sums are all stored.
    pub fn activate(&mut self, simd: Simd, rows: Range<usize>) {
        rows.for_each(|row| self.epilogue.activate(simd, self.rows.row(row)));
    }
}
