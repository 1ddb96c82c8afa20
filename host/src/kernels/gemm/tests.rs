//! Both forms of the GEMM against sums in float64, on each instruction set, whatever this processor would choose.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;
use smallvec::smallvec;

use super::{Gemm, GemmBlock, PairedWeights, Pairing};
use crate::ir::{Epilogue, Unary, WindowAxis};
use crate::kernels::{FusedEpilogue, PanelLayout, Patches, Rows, Simd};
use crate::tensor::{DType, Layout, cast};

/// A convolution along one axis, with a bias, a residual and a Relu.
struct Case {
    axis: WindowAxis,
    channels: usize,
    columns: usize,
    image: Vec<f32>,
    /// `[taps, channels, columns]`, each of which is exact in `dtype`.
    weights: Vec<f32>,
    dtype: DType,
    /// The residual, whose first row is also the bias.
    addends: Vec<f32>,
}

fn random(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn converted(bytes: &[u8], from: DType, to: DType) -> Vec<f32> {
    let mut words = vec![0.0; bytes.len() / from.bytes() * to.bytes() / size_of::<f32>()];
    cast(from, bytes, 0, to, cast_slice_mut(&mut words));
    words
}

impl Case {
    fn new(seed: u64, [rows, taps, channels, columns]: [usize; 4], dtype: DType) -> Self {
        let (rng, pad) = (&mut Rng::with_seed(seed), taps as isize / 2);
        let axis =
            WindowAxis { input: rows, output: rows, kernel: taps, pad_before: pad, ..WindowAxis::UNIT };
        let narrowed = converted(cast_slice(&random(rng, taps * channels * columns)), DType::F32, dtype);
        let weights = converted(cast_slice(&narrowed), dtype, DType::F32);
        let (image, addends) = (random(rng, rows * channels), random(rng, rows * columns));
        Self { axis, channels, columns, image, weights, dtype, addends }
    }

    /// The results, and the share of the weights that went in pairs.
    fn run(&self, simd: Simd, may_pair: bool) -> (Vec<f32>, f32) {
        let Self { axis, channels, columns, dtype, .. } = *self;
        let (shape, width) = ([axis.kernel * channels, columns], 2 * simd.lanes());
        let layout = PanelLayout::of_matrices(&Layout::dense(&shape), false, width);
        let mut panels = vec![0.0; layout.panels() * layout.panel_len()];
        layout.pack(simd, &self.weights, &mut panels, 0);
        let panels = converted(cast_slice(&panels), DType::F32, dtype);
        let paired =
            PairedWeights::new(cast_slice(&panels), dtype, shape, width).unwrap().filter(|_| may_pair);
        let share = paired.as_ref().map_or(0.0, PairedWeights::paired_share);
        let packed_len =
            paired.as_ref().map_or(0, |weights| weights.scratch_bytes(axis.output) / size_of::<f32>());
        let mut scratch = vec![f32::NAN; usize::from(dtype.is_half()) * layout.panel_len() + packed_len];
        let epilogue =
            Epilogue { bias: true, residual: true, activation: Some(Unary::clip(0.0, f32::INFINITY)) };
        let block = GemmBlock {
            lhs_offset: 0,
            rhs_offset: 0,
            patches: 0..axis.output,
            first_row: 0,
            columns: 0..columns,
        };
        let gemm = Gemm {
            patches: Arc::new(Patches::of_image(&[axis], &[0, 1, channels as isize], channels)),
            blocks: smallvec![block],
            columns,
            panel_dtype: dtype,
            pairing: paired.map(|weights| Pairing { weights: Arc::new(weights), first_panel: 0 }),
            epilogue: FusedEpilogue { epilogue, residual_stride: columns },
        };
        let reads = [&self.image, &panels, &self.addends[..columns], &self.addends].map(cast_slice);
        let mut out = vec![f32::NAN; self.addends.len()];
        // SAFETY: these are the bytes of `out`, which nothing else uses meanwhile.
        let rows = unsafe { Rows::from_raw(out.as_mut_ptr().cast(), size_of_val(&out[..]), 0, 1) };
        gemm.run(simd, &reads, cast_slice_mut(&mut scratch), rows);
        (out, share)
    }

    /// Holds each output to the sizes of its own terms.
    #[track_caller]
    fn assert_is_right(&self, actual: &[f32], case: &str) {
        for (at, &actual) in actual.iter().enumerate() {
            let (row, column) = (at / self.columns, at % self.columns);
            let products = (0..self.axis.kernel * self.channels).filter_map(|depth| {
                let pixel = WindowAxis::source(&[self.axis], row, depth / self.channels)?;
                let value = self.image[pixel * self.channels + depth % self.channels];
                Some(f64::from(value) * f64::from(self.weights[depth * self.columns + column]))
            });
            let terms = products.chain([self.addends[column], self.addends[at]].map(f64::from));
            let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            let (actual, expected) = (f64::from(actual), if sum < 0.0 { 0.0 } else { sum });
            let is_close = size.is_finite() && (actual - expected).abs() <= 2e-6 * size;
            assert!(
                is_close || actual == expected || (actual.is_nan() && expected.is_nan()),
                "{case}: row {row}, column {column} is {actual:e}, not {expected:e}"
            );
        }
    }
}

#[test]
fn every_height_of_tile_agrees_with_exact_sums() {
    for rows in 1..=29 {
        let case =
            Case::new(rows as u64, [rows, 1 + rows % 3, 1 + rows * 5 % 19, 1 + rows * 13 % 75], DType::F32);
        for simd in Simd::available() {
            case.assert_is_right(&case.run(simd, false).0, &format!("{rows} rows on {}", simd.name()));
        }
    }
}

#[test]
fn pairs_agree_with_exact_sums() {
    let shapes = [[1, 1, 16, 1], [7, 1, 264, 37], [10, 3, 88, 70], [223, 1, 24, 9], [5, 5, 120, 32]];
    for (seed, shape) in (0..).zip(shapes) {
        let case = Case::new(seed, shape, [DType::F32, DType::F16][seed as usize % 2]);
        for simd in Simd::available() {
            let (actual, share) = case.run(simd, true);
            assert_eq!(share, 1.0);
            assert!(shape[0] == 1 || actual != case.run(simd, false).0, "no row went in pairs");
            case.assert_is_right(&actual, &format!("{shape:?} on {}", simd.name()));
        }
    }
}

#[test]
fn no_row_changes_a_bit_of_another() {
    let (channels, columns) = (272, 19);
    let changes: [fn(usize, f32) -> f32; 9] = [
        |at, x| if at == 0 { f32::NAN } else { x },
        |at, x| if at == 141 { f32::INFINITY } else { x },
        |at, x| if at % 50 == 1 { 1e30 } else { x },
        |at, x| if at < 2 { 1e4 } else { x },
        |_, x| x * 1e7,
        |_, x| x * 1e-30,
        |_, x| x + 1000.0,
        |_, x| x.max(0.9) - 0.9,
        |_, _| 0.0,
    ];
    let [usual, mut changed] =
        [(); 2].map(|()| Case::new(0, [2 * changes.len(), 1, channels, columns], DType::F32));
    for (rows, change) in changed.image.chunks_mut(2 * channels).zip(changes) {
        rows[channels..].iter_mut().enumerate().for_each(|(at, x)| *x = change(at, *x));
    }
    for simd in Simd::available() {
        let [before, after] = [&usual, &changed].map(|case| case.run(simd, true).0);
        changed.assert_is_right(&after, simd.name());
        assert!(before.chunks(columns).step_by(2).eq(after.chunks(columns).step_by(2)));
    }
}

#[test]
fn a_column_is_not_spoilt_by_large_inputs_that_it_ignores() {
    for ignored in [1, 7, 8, 40] {
        let mut case = Case::new(0, [3, 1, 128, 70], DType::F32);
        case.weights.iter_mut().step_by(70).take(ignored).for_each(|weight| *weight = 0.0);
        case.image[..ignored].fill(1e8);
        for simd in Simd::available() {
            let (actual, share) = case.run(simd, true);
            assert!(share > 0.5 && (share < 1.0 || ignored < 8));
            case.assert_is_right(&actual, &format!("{ignored} on {}", simd.name()));
        }
    }
}

#[test]
fn unusual_columns_are_multiplied_plainly() {
    for (factor, are_others_paired) in
        [(0.0, true), (1e-5, true), (1e5, true), (1e30, false), (f32::NAN, false)]
    {
        let mut case = Case::new(0, [3, 1, 64, 70], DType::F32);
        case.addends.fill(0.0);
        case.weights.iter_mut().step_by(70).for_each(|weight| *weight *= factor);
        for simd in Simd::available() {
            let (actual, share) = case.run(simd, true);
            assert!(share < 1.0 && (share > 0.5) == are_others_paired, "{factor}");
            case.assert_is_right(&actual, &format!("{factor} on {}", simd.name()));
        }
    }
}

#[test]
fn a_product_of_whole_numbers_is_exact() {
    let (depth, columns) = (256, 37);
    let mut case = Case::new(0, [5, 1, depth, columns], DType::F32);
    case.image.iter_mut().for_each(|count| *count = (count.abs() * 5000.0).round());
    case.weights.iter_mut().for_each(|weight| *weight = 2.0 + weight.round());
    case.addends.fill(0.0);
    let sum = |at: usize| {
        let (row, column) = (&case.image[at / columns * depth..][..depth], &case.weights[at % columns..]);
        row.iter().zip(column.iter().step_by(columns)).map(|(count, weight)| count * weight).sum::<f32>()
    };
    let expected = Vec::from_iter((0..case.addends.len()).map(sum));
    for simd in Simd::available() {
        assert_eq!(case.run(simd, true).0, expected, "{}", simd.name());
    }
}
