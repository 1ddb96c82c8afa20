//! Copies 4-byte elements whose neighbours in the source are a row apart in the target.

use rten_simd::{Isa, SimdOp};

use super::pack::transposed;
use super::simd::LINE;
use super::{Rows, Simd};
use crate::ir::reference::typed;
use crate::tensor::Layout;

/// The rows that are filled together. Each cache line of the source is then used whole before it is evicted.
const BAND: usize = 64;

/// Writes whole rows of a stack of matrices. In the source, the elements of a column are adjacent.
#[derive(Debug)]
pub struct Transpose {
    /// Where each matrix starts in the read.
    pub matrices: Box<Layout>,
    pub rows: usize,
    pub columns: usize,
    pub column_stride: usize,
    /// Counted through all the matrices.
    pub first_row: usize,
}

impl Transpose {
    #[inline(never)]
    pub fn run(&self, simd: Simd, source: &[u8], out: Rows<'_, u8>) {
        let (mut out, mut done) = (out.of::<f32>(self.columns), 0);
        if self.try_interleave(simd, typed(source), &mut out) {
            return;
        }
        while done < out.count() {
            let (matrix, row) = ((self.first_row + done) / self.rows, (self.first_row + done) % self.rows);
            let source = &typed(source)[self.matrices.position(matrix).wrapping_add(row)..];
            let rows = BAND.min(self.rows - row).min(out.count() - done);
            simd.run(Band {
                source,
                column_stride: self.column_stride,
                out: &mut out,
                first_row: done,
                rows,
            });
            done += rows;
        }
    }
}

struct Band<'a, 'o> {
    source: &'a [f32],
    column_stride: usize,
    out: &'a mut Rows<'o, f32>,
    first_row: usize,
    rows: usize,
}

impl SimdOp for Band<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { source, column_stride, out, first_row, rows } = self;
        let (whole_rows, whole_columns) = (rows / 4 * 4, out.row_len() / 8 * 8);
        for start in (0..whole_columns).step_by(LINE) {
            for row in (0..whole_rows).step_by(4) {
                for column in (start..whole_columns.min(start + LINE)).step_by(8) {
                    let mut block = [[0.0; 4]; 8];
                    for (values, column) in block.iter_mut().zip(column..) {
                        values.copy_from_slice(&source[column * column_stride + row..][..4]);
                    }
                    for (values, row) in transposed(isa, block).iter().zip(first_row + row..) {
                        out.row(row)[column..][..8].copy_from_slice(values);
                    }
                }
            }
        }
        let is_ragged = whole_columns < out.row_len();
        for row in if is_ragged { 0 } else { whole_rows }..rows {
            let first = if row < whole_rows { whole_columns } else { 0 };
            for (out, column) in out.row(first_row + row)[first..].iter_mut().zip(first..) {
                *out = source[column * column_stride + row];
            }
        }
    }
}
