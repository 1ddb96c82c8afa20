//! The simulator against the CPU. They share neither their lowering nor their streams, and few kernels.

use super::Simulation;
use crate::device::Device;
use crate::targets::random_models::Case;

#[test]
fn branching_models_agree_on_the_simulator_and_the_cpu_at_each_stream_count() {
    let cases = std::env::var("ANABRANCH_CASES").map_or(40, |cases| cases.parse().unwrap());
    let (mut simulated, mut threaded) = (0, 0);
    for seed in 0..cases {
        let case = Case::branching(seed);
        for streams in [2, 5] {
            simulated +=
                u64::from(case.assert_is_exact(Simulation::new().seed(seed).start().device(), streams) > 1);
        }
        for streams in [1, 2, 3, 8] {
            threaded += u64::from(case.assert_agrees(Device::cpu(), streams).plan().streams() > 1);
        }
    }
    assert!(
        simulated > cases && threaded > cases,
        "only {simulated} and {threaded} plans had several streams"
    );
}
