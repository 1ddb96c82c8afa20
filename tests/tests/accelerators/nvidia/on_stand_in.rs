//! Which calls are made.

use anabranch::*;
use anabranch_tests::accelerator::StandIn;
use anabranch_tests::{digits, random};

use crate::common::on_stand_in::recurrence;

crate::tests_for!([cuda], stand_in: a_warm_run_is_one_graph_launch_and_so_is_a_loop);

fn a_warm_run_is_one_graph_launch_and_so_is_a_loop(stand_in: &StandIn) {
    let launches = ["cuGraphLaunch", "cuLaunchKernel", "cuMemAlloc_v2"];
    stand_in.check(0, |device| {
        let ((model, images, _), options) = (digits(1), CompileOptions::new().device(device.clone()));
        let mut executable = model.compile(&options.clone().inputs(&images)).unwrap();
        executable.run(&images).unwrap();
        let before = stand_in.calls();
        assert_eq!(stand_in.count(launches, || _ = executable.run(&images).unwrap()), [1, 0, 0]);
        assert_eq!(stand_in.calls() - before, 4, "beside the launch there are two copies and a wait");

        let x = Tensors::from([("x", random(&[2, 2], 1))]);
        for (is_looped, expected) in [(true, 1), (false, 100)] {
            let options = options.clone().pair("state", "next").sink(Sink::new(100)).device_loop(is_looped);
            let mut executable = recurrence().unwrap().compile(&options).unwrap();
            executable.launch(&x).unwrap();
            assert_eq!(stand_in.count(launches, || _ = executable.launch(&x).unwrap()), [expected, 0, 0]);
        }
    });
}
