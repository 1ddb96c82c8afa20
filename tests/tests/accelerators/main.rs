//! What is particular to CUDA and Ascend. Every test is ignored unless asked for; see docs/testing.md.
//!
//! A test whose name ends in `::cuda` or `::acl` passes on hardware and on the stand-in alike, unless it is in a
//! module named `on_stand_in`.

mod ascend {
    mod on_stand_in;
    mod operators;
    mod training;
}
mod common {
    pub mod compare;
    mod forks;
    mod graphs;
    pub mod on_stand_in;
}
mod nvidia {
    mod kernels;
    mod on_stand_in;
    mod operators;
    mod training;
    mod values;
}

/// Makes each function an ignored test for each of some vendors. A stand-in runs it under so many seeds.
macro_rules! tests_for {
    ($vendors:tt, $seeds:expr; $($test:ident),* $(,)?) => {
        $(mod $test {
            crate::tests_for!(@each $vendors, |vendor: anabranch_tests::accelerator::Vendor| vendor.test($seeds, super::$test));
        })*
    };
    ($vendors:tt, stand_in: $($test:ident),* $(,)?) => {
        $(mod $test {
            crate::tests_for!(@each $vendors, |vendor| super::$test(&anabranch_tests::accelerator::StandIn::expect(vendor)));
        })*
    };
    (@each [$($name:ident),*], $run:expr) => {$(
        #[test]
        #[ignore = "needs the device, or the stand-in that .ci/run provides"]
        fn $name() {
            $run(crate::tests_for!(@vendor $name));
        }
    )*};
    (@vendor cuda) => { anabranch_tests::accelerator::Vendor::Nvidia };
    (@vendor acl) => { anabranch_tests::accelerator::Vendor::Huawei };
}

use tests_for;
