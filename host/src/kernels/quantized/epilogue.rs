//! What follows the sums of an integer product within its kernel: scaling, the float epilogue, and requantising.

use std::ops::Range;

use anabranch_micro::fixed_point::{Levels, Multiplier};
use bytemuck::{Pod, cast, cast_slice_mut};
use rten_simd::{Isa, SimdOp};

use super::lanes::{self, LANES, SIGN, Sums, each, load_parameters, sign_of};
use super::narrow::{Narrowing, SETS};
use crate::ir::reference::typed;
use crate::ir::{IntegerProduct, ProductInputs, ProductOutput, Rescale, Unary};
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
    /// Where the kernel's columns start among the product's.
    pub first_channel: usize,
}

/// An epilogue with its operands. A clip is done in registers, and any other activation afterwards, from the cache.
pub(super) struct Output<'a> {
    simd: Simd,
    epilogue: &'a IntegerEpilogue,
    pub reads: ProductInputs<&'a [u8]>,
    rows: Rows<'a, u8>,
    clip: [f32; 2],
    narrowing: Option<Narrowing>,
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
        let (clip, afterwards) = match self.product.epilogue.activation {
            Some(clip @ Unary::Clip { .. }) => (unclipped.map(|end| clip.apply(end)), None),
            other => (unclipped, other),
        };
        let narrowing = reads.output_zero.map(|zero_point| Narrowing::new(self.output, zero_point[0], clip));
        let rows = out.of(columns * self.output.bytes());
        Output { simd, epilogue: self, reads, rows, clip, narrowing, afterwards }
    }
}

impl Output<'_> {
    pub fn row_count(&self) -> usize {
        self.rows.count()
    }

    /// What makes the right-hand side's bytes signed.
    #[inline(always)]
    pub fn rhs_flip(&self) -> u8 {
        sign_of(self.epilogue.dtypes.rhs) ^ SIGN
    }

    /// Whether any zero point of the right-hand side is other than 0, once it is signed.
    pub fn has_rhs_zero(&self) -> bool {
        let flip = self.rhs_flip();
        self.reads.rhs_zero.iter().fold(0, |any, zero_point| any | (zero_point ^ flip)) != 0
    }

    /// Those zero points as signed bytes, from `column` on.
    #[inline(always)]
    pub fn rhs_zero_points(&self, column: usize) -> [u8; LANES] {
        let bytes = load_parameters(self.reads.rhs_zero, column);
        each(|lane| bytes[lane] ^ self.rhs_flip())
    }

    /// What the sums from `column` on must start from.
    #[inline(always)]
    pub fn integer_bias(&self, column: usize) -> Sums {
        let IntegerEpilogue { product, dtypes, first_channel, .. } = self.epilogue;
        match (&product.output, self.reads.bias) {
            (ProductOutput::Rescaled(rescale), _) => lanes::load(&rescale.biases[first_channel + column..]),
            (_, Some(bias)) if dtypes.bias == Some(DType::I32) => load_parameters(typed(bias), column),
            _ => [0; LANES],
        }
    }

    /// Stores rows of `sums`, which it may overwrite.
    pub fn store(&mut self, sums: &mut [Sums], first_row: usize, columns: Range<usize>) {
        let (reads, column) = (&self.reads, columns.start);
        let target = Target { simd: self.simd, rows: self.rows.reborrow(), first_row, columns };
        let Some(scales) = reads.scale else {
            return match &self.epilogue.product.output {
                ProductOutput::Rescaled(rescale) => {
                    target.store_rescaled(sums, rescale, self.epilogue.first_channel + column)
                }
                _ => target.store(sums, |_, sums| *sums),
            };
        };
        let (scales, [min, max]) = (load_parameters::<f32>(typed(scales), column), self.clip);
        let bias = reads.bias.filter(|_| self.epilogue.dtypes.bias == Some(DType::F32));
        let bias = bias.map(|bias| load_parameters::<f32>(typed(bias), column));
        if let Some(narrowing) = self.narrowing {
            return self.simd.run(Requantize { target, sums, scales, bias, narrowing });
        }
        let (bias, stride) = (bias.unwrap_or_default(), self.epilogue.residual_stride);
        let residual = reads.residual.map(|residual| &typed::<f32>(residual)[first_row * stride + column..]);
        target.store_floats(
            sums,
            self.afterwards,
            #[inline(always)]
            move |row, sums| {
                let residual = match residual {
                    Some(residual) => lanes::load(&residual[row * stride..]),
                    None => [0.0; LANES],
                };
                let scaled = |lane: usize| sums[lane] as f32 * scales[lane] + bias[lane];
                each(|lane| Unary::clip(min, max).apply(scaled(lane) + residual[lane]))
            },
        );
    }
}

/// At most [`LANES`] columns of some rows of the output.
struct Target<'a> {
    simd: Simd,
    rows: Rows<'a, u8>,
    first_row: usize,
    columns: Range<usize>,
}

impl Target<'_> {
    /// `finish` is given each row's number among `sums`, and its sums.
    #[inline(always)]
    fn store<T: Pod>(self, sums: &[Sums], finish: impl Fn(usize, &Sums) -> [T; LANES]) {
        let Self { simd, rows, first_row, columns } = self;
        simd.vectorize(
            #[inline(always)]
            move || {
                let (mut rows, finish, column, width) = (rows, finish, columns.start, columns.len());
                // With the usual width a constant, the stores are of whole vectors.
                if width == LANES {
                    for (row, sums) in sums.iter().enumerate() {
                        lanes::store(finish(row, sums), rows.row(first_row + row), column, LANES);
                    }
                } else {
                    for (row, sums) in sums.iter().enumerate() {
                        lanes::store(finish(row, sums), rows.row(first_row + row), column, width);
                    }
                }
            },
        );
    }

    fn store_rescaled(self, sums: &[Sums], rescale: &Rescale, channel: usize) {
        let (own, output) = (&rescale.multipliers[channel..], rescale.output);
        let fractions = each(|lane| own.get(lane).map_or(0, |multiplier| multiplier.fraction));
        let shifts = each(|lane| own.get(lane).map_or(0, |multiplier| multiplier.shift));
        // Most multipliers are small, and with that known a lane need not take both ways through one.
        if shifts.iter().take(self.columns.len()).all(|&shift| shift < 0) {
            self.store_multiplied(sums, output, move |lane| Multiplier {
                fraction: fractions[lane],
                shift: shifts[lane].min(-1),
            });
        } else {
            self.store_multiplied(sums, output, move |lane| Multiplier {
                fraction: fractions[lane],
                shift: shifts[lane],
            });
        }
    }

    #[inline(always)]
    fn store_multiplied(self, sums: &[Sums], output: Levels, multiplier: impl Fn(usize) -> Multiplier) {
        self.store(
            sums,
            #[inline(always)]
            move |_, sums| each(|lane| output.apply(multiplier(lane).apply(sums[lane]))),
        );
    }

    /// The floats that an `activation` is applied to take the place of their sums.
    #[inline(always)]
    fn store_floats(
        self,
        sums: &mut [Sums],
        activation: Option<Unary>,
        finish: impl Fn(usize, &Sums) -> [f32; LANES],
    ) {
        let Some(activation) = activation else { return self.store(sums, finish) };
        let floats = &mut *sums;
        self.simd.vectorize(
            #[inline(always)]
            move || {
                let finish = finish;
                for (row, sums) in floats.iter_mut().enumerate() {
                    *sums = cast(finish(row, sums));
                }
            },
        );
        self.simd.run(Activate(activation, cast_slice_mut(sums)));
        self.store(sums, |_, bits| *bits);
    }
}

struct Requantize<'a> {
    target: Target<'a>,
    sums: &'a [Sums],
    scales: [f32; LANES],
    bias: Option<[f32; LANES]>,
    narrowing: Narrowing,
}

impl SimdOp for Requantize<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { target: Target { mut rows, mut first_row, columns, .. }, mut sums, scales, .. } = self;
        // In the usual case, the stores are of whole vectors, nothing is added to the floats, and they cannot grow too large.
        let are_small = scales.iter().fold(true, |are_small, scale| are_small & (scale.abs() < 1.0));
        let is_usual = columns.len() == LANES && self.bias.is_none() && are_small;
        while is_usual && let Some((own, rest)) = sums.split_first_chunk::<SETS>() {
            let mut floats = [[0.0; LANES]; SETS];
            for (row, floats) in floats.iter_mut().enumerate() {
                *floats = each(|lane| own[row][lane] as f32 * scales[lane]);
            }
            for (row, &levels) in self.narrowing.apply(isa, floats).iter().enumerate() {
                lanes::store(levels, rows.row(first_row + row), columns.start, LANES);
            }
            (sums, first_row) = (rest, first_row + SETS);
        }
        let bias = self.bias.unwrap_or_default();
        for own in sums.chunks(SETS) {
            let mut floats = [[0.0; LANES]; SETS];
            for (number, floats) in floats.iter_mut().enumerate() {
                let sums = &own[number.min(own.len() - 1)];
                *floats = each(|lane| Narrowing::lowered(sums[lane] as f32 * scales[lane] + bias[lane]));
            }
            for (row, &levels) in self.narrowing.apply(isa, floats)[..own.len()].iter().enumerate() {
                lanes::store(levels, rows.row(first_row + row), columns.start, columns.len());
            }
            first_row += SETS;
        }
    }
}
