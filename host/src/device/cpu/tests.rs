//! The tuned kernels against the plain evaluation.

mod extremes;

use std::sync::Arc;

use super::Cpu;
use crate::Executable;
use crate::device::Device;
use crate::device::random_models::Case;
use crate::ir::Unary;
use crate::kernels::{Activate, Simd};

/// Runs each instruction set that the processor has, and gives the executables.
fn assert_all_agree(case: &Case, seed: u64) -> impl Iterator<Item = Executable> {
    let widest = Simd::available().take(1).map(|simd| (simd, 1));
    let settings = widest.chain(Simd::available().zip([2 + seed as usize % 6, 3, 2]));
    settings.map(|(simd, streams)| case.assert_agrees(Device::new(Arc::new(Cpu::with(simd))), streams))
}

/// Returns how many of the plans had several streams.
fn assert_tiles_agree(case: &Case, seed: u64) -> usize {
    assert_all_agree(case, seed).filter(|executable| executable.plan().streams() > 1).count()
}

#[test]
fn winograd_agrees_with_the_plain_evaluation_for_every_kernel() {
    for kernel in [&[3, 3][..], &[5, 5], &[3, 5], &[1, 7], &[7, 1], &[7, 3], &[3, 1], &[3], &[5], &[7]] {
        let (mut chosen, mut tiled) = (0, 0);
        for seed in 0..12 {
            for executable in assert_all_agree(&Case::filter(seed, kernel), seed) {
                let scratches = executable.plan().to_json().matches(" scratch").count();
                (chosen, tiled) = (chosen + usize::from(scratches > 0), tiled + usize::from(scratches > 2));
            }
        }
        assert!(
            chosen >= 8 && tiled > 0,
            "{kernel:?} took the method {chosen} times, {tiled} in several tiles"
        );
    }
}

#[test]
fn tuned_tiles_agree_with_the_plain_evaluation_in_any_legal_order() {
    let spread: usize = (0..600).map(|seed| assert_tiles_agree(&Case::inference(seed), seed)).sum();
    assert!(spread > 200, "only {spread} plans had several streams");
}

#[test]
fn tuned_training_steps_agree_with_the_plain_evaluation() {
    let spreads: Vec<_> =
        (0..200).filter_map(|seed| Some(assert_tiles_agree(&Case::training(seed)?, seed))).collect();
    let (trained, spread) = (spreads.len(), spreads.iter().sum::<usize>());
    assert!(
        trained > 120 && spread > 100,
        "only {trained} models trained, and {spread} plans had several streams"
    );
}

#[test]
fn vector_activations_agree_with_the_plain_ones_at_the_extremes() {
    let sizes = [0.0, 1e-20, 1e-3, 0.5, 3.0, 20.0, 87.0, 100.0, 1e10, f32::MAX, f32::NAN];
    let inputs: Vec<f32> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    for unary in
        [Unary::Erf, Unary::Exp, Unary::Gelu, Unary::GeluTanh, Unary::Sigmoid, Unary::Silu, Unary::Tanh]
    {
        let mut outputs = inputs.clone();
        Simd::detect().run(Activate(unary, &mut outputs));
        for (&x, actual) in inputs.iter().zip(outputs) {
            let expected = unary.apply(x);
            let is_close = actual == expected || (actual - expected).abs() <= 2e-6 * expected.abs().max(1.0);
            assert!(
                is_close || (actual.is_nan() && expected.is_nan()),
                "{unary:?}({x}) is {actual}, not {expected}"
            );
        }
    }
}
