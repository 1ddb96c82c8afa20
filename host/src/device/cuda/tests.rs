//! The fused kernels against the plain evaluation.

use crate::device::Device;
use crate::device::random_models::Case;

fn assert_all_agree(cases: impl Iterator<Item = Case>) {
    let device = Device::open("cuda:0").unwrap();
    let spread = cases.filter(|case| case.assert_agrees(device.clone(), 3).plan().streams() > 1).count();
    assert!(spread > 0, "no plan had several streams");
}

#[test]
#[ignore = "needs a GPU, or the stand-in that .ci/run provides"]
fn random_models_agree_with_the_plain_evaluation() {
    assert_all_agree((0..300).map(Case::inference));
}

#[test]
#[ignore = "needs a GPU, or the stand-in that .ci/run provides"]
fn random_training_steps_agree_with_the_plain_evaluation() {
    assert_all_agree((0..150).filter_map(Case::training));
}
