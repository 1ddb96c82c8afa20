//! Transposes matrices of two to four columns, as a channel shuffle does for each pixel.

use super::{Rows, Simd, Transpose};

/// The rows that are interleaved together.
const BLOCK: usize = 8;

impl Transpose {
    /// Does nothing, and says so, unless the columns are that few and the output has no gaps.
    pub(super) fn try_interleave(&self, simd: Simd, source: &[f32], out: &mut Rows<'_, f32>) -> bool {
        match (self.columns, out.joined(0..out.count())) {
            (2, Some(out)) => self.interleave::<2>(simd, source, out.as_chunks_mut().0),
            (3, Some(out)) => self.interleave::<3>(simd, source, out.as_chunks_mut().0),
            (4, Some(out)) => self.interleave::<4>(simd, source, out.as_chunks_mut().0),
            _ => return false,
        }
        true
    }

    fn interleave<const COLUMNS: usize>(&self, simd: Simd, source: &[f32], mut out: &mut [[f32; COLUMNS]]) {
        let (mut matrix, mut row) = (self.first_row / self.rows, self.first_row % self.rows);
        while let Some(rows) =
            out.split_off_mut(..out.len().min(self.rows - row)).filter(|rows| !rows.is_empty())
        {
            let (start, len) = (self.matrices.position(matrix).wrapping_add(row), rows.len());
            let columns = std::array::from_fn(|column| &source[start + column * self.column_stride..][..len]);
            simd.vectorize(
                #[inline(always)]
                || zip_columns(columns, rows),
            );
            (matrix, row) = (matrix + 1, 0);
        }
    }
}

/// Fills each row with the next element of each column.
#[inline(always)]
pub(super) fn zip_columns<const COLUMNS: usize>(columns: [&[f32]; COLUMNS], rows: &mut [[f32; COLUMNS]]) {
    let Some(last) = rows.len().checked_sub(BLOCK) else {
        return rows.iter_mut().enumerate().for_each(|(at, row)| *row = columns.map(|column| column[at]));
    };
    // The last block overlaps the one before.
    for start in (0..rows.len()).step_by(BLOCK).map(|start| start.min(last)) {
        let mut block = [[0.0; BLOCK]; COLUMNS];
        for (values, column) in block.iter_mut().zip(columns) {
            values.copy_from_slice(&column[start..][..BLOCK]);
        }
        for (at, row) in rows[start..][..BLOCK].iter_mut().enumerate() {
            for (value, values) in row.iter_mut().zip(&block) {
                *value = values[at];
            }
        }
    }
}
