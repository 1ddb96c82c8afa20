//! The tuned kernels against the reference evaluation, on random models.

use crate::Executable;
use crate::device::Device;
use crate::kernels::Simd;
use crate::targets::random_models::Case;

/// Runs each instruction set that the processor has, and gives the executables.
pub fn assert_all_agree(case: &Case, seed: u64) -> impl Iterator<Item = Executable> {
    let widest = Simd::available().take(1).map(|simd| (simd, 1));
    let settings = widest.chain(Simd::available().zip([2 + seed as usize % 6, 3, 2]));
    settings.map(|(simd, streams)| case.assert_agrees(Device::cpu_with(simd), streams))
}

/// Returns how many of the plans had several streams.
fn assert_tiles_agree(case: &Case, seed: u64) -> usize {
    assert_all_agree(case, seed).filter(|executable| executable.plan().streams() > 1).count()
}

#[test]
fn winograd_agrees_with_the_reference_evaluation_for_every_kernel() {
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
fn tuned_tiles_agree_with_the_reference_evaluation_in_any_legal_order() {
    let multi_stream: usize = (0..720).map(|seed| assert_tiles_agree(&Case::inference(seed), seed)).sum();
    assert!(multi_stream > 200, "only {multi_stream} plans had several streams");
}

#[test]
fn tuned_training_steps_agree_with_the_reference_evaluation() {
    let multi_stream_counts: Vec<_> =
        (0..200).filter_map(|seed| Some(assert_tiles_agree(&Case::training(seed)?, seed))).collect();
    let (trained, multi_stream) = (multi_stream_counts.len(), multi_stream_counts.iter().sum::<usize>());
    assert!(
        trained > 120 && multi_stream > 100,
        "only {trained} models trained, and {multi_stream} plans had several streams"
    );
}
