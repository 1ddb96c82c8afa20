//! Copies elements whose neighbours in the source are a row apart in the target.

use std::ops::Range;

use bytemuck::Pod;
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
    pub element_bytes: usize,
}

impl Transpose {
    #[inline(never)]
    pub fn run(&self, simd: Simd, source: &[u8], mut out: Rows<'_, u8>) {
        match self.element_bytes {
            1 => self.for_each_band::<u8>(source, out, |band| band.copy_in_blocks()),
            2 => self.for_each_band::<u16>(source, out, |band| band.copy_in_blocks()),
            4 if self.try_interleave(simd, typed(source), &mut out.reborrow().of(self.columns)) => (),
            4 => self.for_each_band::<f32>(source, out, |band| simd.run(band)),
            _ => self.for_each_band::<u64>(source, out, |band| band.copy_in_blocks()),
        }
    }

    fn for_each_band<T: Pod>(&self, source: &[u8], out: Rows<'_, u8>, copy: impl Fn(Band<'_, '_, T>)) {
        let (mut out, mut done) = (out.of::<T>(self.columns), 0);
        while done < out.count() {
            let (matrix, row) = ((self.first_row + done) / self.rows, (self.first_row + done) % self.rows);
            let source = &typed(source)[self.matrices.position(matrix).wrapping_add(row)..];
            let rows = BAND.min(self.rows - row).min(out.count() - done);
            copy(Band { source, column_stride: self.column_stride, out: &mut out, first_row: done, rows });
            done += rows;
        }
    }
}

struct Band<'a, 'o, T> {
    source: &'a [T],
    column_stride: usize,
    out: &'a mut Rows<'o, T>,
    first_row: usize,
    rows: usize,
}

impl<T: Pod> Band<'_, '_, T> {
    /// Goes by way of a block on the stack, since columns that lie a power of two apart evict each other from the cache.
    fn copy_in_blocks(mut self) {
        const COLUMNS: usize = 16;
        let (mut block, whole_columns) =
            ([[T::zeroed(); BAND]; COLUMNS], self.out.row_len() / COLUMNS * COLUMNS);
        for first in (0..whole_columns).step_by(COLUMNS) {
            for (values, column) in block.iter_mut().zip(first..) {
                values[..self.rows].copy_from_slice(&self.source[column * self.column_stride..][..self.rows]);
            }
            for row in 0..self.rows.min(BAND) {
                let out = &mut self.out.row(self.first_row + row)[first..][..COLUMNS];
                out.iter_mut().zip(&block).for_each(|(out, values)| *out = values[row]);
            }
        }
        self.copy_singly(0..self.rows, whole_columns..self.out.row_len());
    }

    #[inline(always)]
    fn copy_singly(&mut self, rows: Range<usize>, columns: Range<usize>) {
        for column in columns {
            let values = &self.source[column * self.column_stride..][rows.clone()];
            for (&value, row) in values.iter().zip(self.first_row + rows.start..) {
                self.out.row(row)[column] = value;
            }
        }
    }
}

impl SimdOp for Band<'_, '_, f32> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let Self { source, column_stride, ref mut out, first_row, rows } = self;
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
        self.copy_singly(whole_rows..rows, 0..whole_columns);
        self.copy_singly(0..rows, whole_columns..self.out.row_len());
    }
}
