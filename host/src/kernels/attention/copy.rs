//! Copies between a kernel's reads, which have any strides, and its scratch.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use crate::kernels::pack::pack_panel;
use crate::kernels::simd::{load, store};

/// Fills `out`, whose rows are `width` apart, with the first `columns` of a matrix.
pub struct MatrixCopy<'a> {
    pub source: &'a [f32],
    pub strides: [usize; 2],
    pub columns: usize,
    pub width: usize,
    pub out: &'a mut [f32],
}

/// Transposes in blocks where it can. The width is a multiple of eight and of a vector, and what lies beyond the columns
/// becomes zeros or copies of them.
pub struct Padded<'a>(pub MatrixCopy<'a>);

impl SimdOp for Padded<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let MatrixCopy { source, strides, columns, width, out } = self.0;
        pack_panel(isa, source, 0, strides.map(usize::cast_signed), columns, width, out);
    }
}

/// Leaves what lies beyond the columns as it is.
pub struct Exact<'a>(pub MatrixCopy<'a>);

impl SimdOp for Exact<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let MatrixCopy { source, strides: [row_stride, column_stride], columns, width, out } = self.0;
        let lanes = isa.f32().len();
        for (row, out) in out.chunks_exact_mut(width).enumerate() {
            let (source, out) = (&source[row * row_stride..], &mut out[..columns]);
            if column_stride != 1 {
                out.iter_mut().enumerate().for_each(|(column, out)| *out = source[column * column_stride]);
                continue;
            }
            for (values, out) in source[..columns].chunks(lanes).zip(out.chunks_mut(lanes)) {
                store(isa, load(isa, values), out);
            }
        }
    }
}
