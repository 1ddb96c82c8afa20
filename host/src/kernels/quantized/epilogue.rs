//! What follows the sums of an integer product within its kernel: scaling, the float epilogue, and requantising.

use std::ops::Range;

use super::lanes::{self, each, level, load_parameters, sign_of};
use super::levels::{bounds, round_within};
use super::microkernel::{LANES, Sums};
use crate::ir::reference::{typed, typed_mut};
use crate::ir::{IntegerProduct, ProductInputs, Unary};
use crate::kernels::activation::Activate;
use crate::kernels::{Rows, Simd};
use crate::tensor::DType;

/// A product's kernel reads what its instruction does, in that order. What varies by channel starts at the kernel's
/// first column, and the residual at its first row too.
#[derive(Clone, Debug)]
pub struct IntegerEpilogue {
    pub product: IntegerProduct,
    pub dtypes: ProductInputs<DType>,
    pub output: DType,
    pub residual_stride: usize,
}

/// An epilogue with its operands. A clip is done in registers, and any other activation afterwards, from the cache.
pub(super) struct Output<'a> {
    simd: Simd,
    epilogue: &'a IntegerEpilogue,
    pub reads: ProductInputs<&'a [u8]>,
    rows: Rows<'a, u8>,
    /// For a requantised output, these take in the saturation.
    clip: [f32; 2],
    afterwards: Option<Unary>,
}

impl IntegerEpilogue {
    pub(super) fn bind<'a>(
        &'a self,
        simd: Simd,
        reads: &[&'a [u8]],
        out: Rows<'a, u8>,
        columns: usize,
    ) -> Output<'a> {
        let reads = self.product.inputs(reads);
        let unclipped = [f32::NEG_INFINITY, f32::INFINITY];
        let (mut clip, afterwards) = match self.product.epilogue.activation {
            Some(clip @ Unary::Clip { .. }) => (unclipped.map(|end| clip.apply(end)), None),
            other => (unclipped, other),
        };
        if let Some(zero_point) = reads.output_zero {
            let [floor, ceiling] = bounds(self.output, level(zero_point[0], sign_of(self.output)));
            clip = clip.map(|end| end.clamp(floor, ceiling));
        }
        Output { simd, epilogue: self, reads, rows: out.of(columns * self.output.bytes()), clip, afterwards }
    }
}

impl Output<'_> {
    pub fn row_count(&self) -> usize {
        self.rows.count()
    }

    /// The zero points of the right-hand side, from `column` on.
    #[inline(always)]
    pub fn rhs_zero_points(&self, column: usize) -> Sums {
        let (bytes, sign) = (load_parameters(self.reads.rhs_zero, column), sign_of(self.epilogue.dtypes.rhs));
        each(|lane| level(bytes[lane], sign))
    }

    /// Stores rows of `sums`, to each of which `offsets` is still to be added.
    pub fn store(&mut self, sums: &[Sums], offsets: &Sums, first_row: usize, columns: Range<usize>) {
        self.simd.vectorize(
            #[inline(always)]
            move || match columns.len() {
                // With the usual width a constant, the stores need no checks.
                LANES => self.store_lanes(sums, *offsets, first_row, columns.start, LANES),
                width => self.store_lanes(sums, *offsets, first_row, columns.start, width),
            },
        );
    }

    #[inline(always)]
    fn store_lanes(
        &mut self,
        sums: &[Sums],
        mut offsets: Sums,
        first_row: usize,
        column: usize,
        width: usize,
    ) {
        let Self { reads, clip: [min, max], epilogue, rows: ref mut out, .. } = *self;
        let rows = sums.iter().zip(first_row..);
        let Some(scales) = reads.scale else {
            for (sums, row) in rows {
                lanes::store(
                    each(|lane| sums[lane].wrapping_add(offsets[lane])),
                    out.row(row),
                    column,
                    width,
                );
            }
            return;
        };
        let (scales, mut bias) = (load_parameters::<f32>(typed(scales), column), [0.0; LANES]);
        match reads.bias {
            Some(bytes) if epilogue.dtypes.bias == Some(DType::I32) => {
                let bias = load_parameters(typed(bytes), column);
                offsets = each(|lane| offsets[lane].wrapping_add(bias[lane]));
            }
            Some(bytes) => bias = load_parameters(typed(bytes), column),
            None => (),
        }
        let scaled = |sums: &Sums, lane: usize| {
            sums[lane].wrapping_add(offsets[lane]) as f32 * scales[lane] + bias[lane]
        };
        if let Some(&[zero_point]) = reads.output_zero {
            for (sums, row) in rows {
                let levels =
                    each(|lane| (round_within(scaled(sums, lane), min, max) as u8).wrapping_add(zero_point));
                lanes::store(levels, out.row(row), column, width);
            }
            return;
        }
        let residual = reads.residual.map(typed::<f32>);
        for (sums, row) in rows {
            let residual = match residual {
                Some(residual) => lanes::load(&residual[row * epilogue.residual_stride + column..]),
                None => [0.0; LANES],
            };
            let floats = each(|lane| Unary::clip(min, max).apply(scaled(sums, lane) + residual[lane]));
            lanes::store(floats, out.row(row), column, width);
        }
    }

    /// Applies the activation that is not done in registers.
    pub fn activate(&mut self, rows: Range<usize>, columns: Range<usize>) {
        let Some(activation) = self.afterwards else { return };
        for row in rows {
            self.simd.run(Activate(activation, &mut typed_mut(self.rows.row(row))[columns.clone()]));
        }
    }
}
