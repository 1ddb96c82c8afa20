//! What is particular to CUDA. Every test is ignored unless asked for; see docs/testing.md.

/// These pass on hardware and on the stand-in alike.
mod on_any_gpu {
    mod graphs;
    mod kernels;
    mod operators;
    mod training;
}
mod on_stand_in;

/// Makes each function an ignored test, which the stand-in runs under so many seeds.
macro_rules! gpu_tests {
    ($seeds:expr; $($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs a GPU, or the stand-in that .ci/run provides"]
            fn cuda() {
                anabranch_tests::gpu::on_gpu($seeds, super::$test);
            }
        }
    )*};
}

use gpu_tests;
