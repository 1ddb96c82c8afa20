//! The fused kernels against the reference evaluation.

use crate::device::Device;
use crate::targets::random_models::Case;

fn assert_all_agree(cases: impl Iterator<Item = Case>) {
    let device = Device::open("cuda:0").unwrap();
    let spread = cases.filter(|case| case.assert_agrees(device.clone(), 3).plan().streams() > 1).count();
    assert!(spread > 0, "no plan had several streams");
}

/// Compiling takes most of the time, so the seeds are shared among tests that can run at once.
macro_rules! agree {
    ($($name:ident: $cases:expr,)*) => {$(
        #[test]
        #[ignore = "needs a GPU, or the stand-in that .ci/run provides"]
        fn $name() {
            assert_all_agree($cases);
        }
    )*};
}

agree! {
    the_first_hundred_random_models_agree: (0..100).map(Case::inference),
    the_second_hundred_random_models_agree: (100..200).map(Case::inference),
    the_third_hundred_random_models_agree: (200..300).map(Case::inference),
    the_first_half_of_the_random_training_steps_agree: (0..75).filter_map(Case::training),
    the_second_half_of_the_random_training_steps_agree: (75..150).filter_map(Case::training),
}
