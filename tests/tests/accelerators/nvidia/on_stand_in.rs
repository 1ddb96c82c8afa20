//! Which calls are made, and what comes of those that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anabranch::*;
use anabranch_tests::accelerator::StandIn;
use anabranch_tests::{assert_fails, digits, random};

use crate::common::on_stand_in::recurrence;

crate::tests_for!([cuda], stand_in:
    a_warm_run_is_one_graph_launch_and_so_is_a_loop,
    a_fork_and_a_plan_that_is_loaded_again_compile_nothing,
    a_spoilt_capture_is_tried_again_at_the_next_launch,
    a_capture_that_always_fails_is_tried_ever_more_rarely,
    no_failed_call_demotes_a_plan_for_good,
    a_panic_in_a_capture_leaves_none_open,
    each_product_runs_once_before_it_is_captured_and_changes_no_state,
    a_large_product_has_the_workspace_that_nvidia_advises,
    every_sticky_error_says_that_the_process_must_restart,
);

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

fn a_fork_and_a_plan_that_is_loaded_again_compile_nothing(stand_in: &StandIn) {
    let calls = ["nvrtcCompileProgram", "cuModuleLoadData"];
    stand_in.check(0, |device| {
        let options = CompileOptions::new().device(device.clone());
        let x = Tensors::from([("x", random(&[2, 2], 1))]);
        let looped = options.clone().pair("state", "next").sink(Sink::new(3));
        let mut original = recurrence().unwrap().compile(&looped).unwrap();
        // The loop's own kernels are compiled for its first capture.
        assert_eq!(stand_in.count(calls, || _ = original.launch(&x).unwrap()), [1, 1]);
        assert_eq!(stand_in.count(calls, || _ = original.fork().unwrap().launch(&x).unwrap()), [0, 0]);

        // These are more shapes than an executable keeps loaded.
        let model = ModelBuilder::new(20).input("x", DType::I32, ["len"]);
        let model = model.node(Node::new("Neg", &["x"], &["y"])).output("y").build().unwrap();
        let mut executable = model.compile(&options.dim("len", 8)).unwrap();
        let mut run_all = || {
            for len in 2..8 {
                let x = Tensors::from([("x", Tensor::from_fn([len], |_| 1).unwrap())]);
                assert_eq!(
                    executable.run(&x).unwrap().get("y").unwrap().values::<i32>().unwrap(),
                    vec![-1; len]
                );
            }
        };
        assert_eq!(stand_in.count(calls, &mut run_all), [6, 6]);
        assert_eq!(stand_in.count(calls, &mut run_all), [0, 0]);
    });
}

/// A loop of one raw kernel, which queues nothing.
fn loop_calling(device: &Device, call: impl Fn() + Send + Sync + 'static) -> Executable {
    let mut graph = KernelGraphBuilder::new();
    let state = graph.parameter("state", &Tensor::scalar(0));
    // SAFETY: it touches no memory.
    unsafe {
        graph.raw_kernel("call", 1, &[], &[state], move |_, _| {
            call();
            Ok(())
        });
    }
    graph.compile(&CompileOptions::new().device(device.clone()).sink(Sink::new(3))).unwrap()
}

fn form_of_a_launch(executable: &mut Executable) -> LoopForm {
    assert_eq!(executable.launch(&Tensors::new()).unwrap().steps(), 3);
    executable.loop_form()
}

/// What another library may call at any time, and which spoils every capture.
fn device_synchronizer(stand_in: &StandIn) -> extern "C" fn() -> i32 {
    // SAFETY: this is its type in `cuda.h`.
    unsafe { stand_in.function("cuCtxSynchronize") }.unwrap()
}

fn a_spoilt_capture_is_tried_again_at_the_next_launch(stand_in: &StandIn) {
    let synchronize = device_synchronizer(stand_in);
    for (spoilt, lesser) in [(1, LoopForm::GraphReplay), (2, LoopForm::StreamReplay)] {
        stand_in.check(0, |device| {
            let calls = AtomicU32::new(0);
            let mut executable = loop_calling(device, move || {
                if calls.fetch_add(1, Ordering::Relaxed) < spoilt {
                    synchronize();
                }
            });
            assert_eq!(form_of_a_launch(&mut executable), lesser);
            assert!(executable.fallback().unwrap().contains("CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"));
            assert_eq!(
                (form_of_a_launch(&mut executable), executable.fallback()),
                (LoopForm::WhileNode, None)
            );
        });
    }
}

fn a_capture_that_always_fails_is_tried_ever_more_rarely(stand_in: &StandIn) {
    let synchronize = device_synchronizer(stand_in);
    stand_in.check(0, |device| {
        let mut executable = loop_calling(device, move || _ = synchronize());
        let launches =
            || (0..100).for_each(|_| assert_eq!(form_of_a_launch(&mut executable), LoopForm::StreamReplay));
        // Each of two forms is tried at launches 1, 2, 4 and so on.
        assert_eq!(stand_in.count(["cuStreamBeginCaptureToGraph"], launches), [2 * 7]);
    });
}

/// Each call of a first run is in turn out of memory.
fn no_failed_call_demotes_a_plan_for_good(stand_in: &StandIn) {
    let x = Tensors::from([("x", random(&[2, 2], 1)), ("state", random(&[2, 2], 2))]);
    let first_run = |failing: Option<u64>| {
        stand_in.check(0, |device| {
            let options = CompileOptions::new().device(device.clone());
            let (mut executable, before) =
                (recurrence().unwrap().compile(&options).unwrap(), stand_in.calls());
            failing.inspect(|call| stand_in.fail_call(before + 1 + call, false));
            let was_demoted = executable.run(&x).is_ok() && executable.loop_form() == LoopForm::StreamReplay;
            let calls = stand_in.calls() - before;
            stand_in.fail_call(0, false);
            executable.run(&x).unwrap();
            assert_eq!((executable.loop_form(), executable.fallback()), (LoopForm::GraphReplay, None));
            (calls, was_demoted)
        })
    };
    let demotions = (0..first_run(None).0).filter(|&call| first_run(Some(call)).1).count();
    assert!(demotions > 0, "no capture failed");
}

fn a_panic_in_a_capture_leaves_none_open(stand_in: &StandIn) {
    struct PanicsWhenDropped;

    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic!("and again");
        }
    }

    stand_in.check(0, |device| {
        let calls = Arc::new(AtomicU32::new(0));
        let mut executable = loop_calling(device, move || {
            if calls.fetch_add(1, Ordering::Relaxed) == 0 {
                std::panic::panic_any(PanicsWhenDropped);
            }
        });
        assert_eq!(form_of_a_launch(&mut executable), LoopForm::GraphReplay);
        assert!(executable.fallback().unwrap().contains("panicked"));
    });
}

fn each_product_runs_once_before_it_is_captured_and_changes_no_state(stand_in: &StandIn) {
    let model = ModelBuilder::new(20)
        .input("state", DType::F32, [1, 1])
        .weight("two", Tensor::new([1, 1], vec![2f32]).unwrap());
    let model = model.node(Node::new("MatMul", &["state", "two"], &["doubled"]));
    let model =
        model.node(Node::new("MatMul", &["doubled", "two"], &["next"])).output("next").build().unwrap();
    let state = |value: f32| Tensors::from([("state", Tensor::new([1, 1], vec![value]).unwrap())]);
    stand_in.check(0, |device| {
        let options = CompileOptions::new().device(device.clone()).pair("state", "next").sink(Sink::new(3));
        let mut executable = model.compile(&options).unwrap();
        executable.set_state(&state(1.)).unwrap();
        // The two products are of one shape.
        let launch = || assert_eq!(form_of_a_launch(&mut executable), LoopForm::WhileNode);
        assert_eq!(stand_in.count(["cublasSgemm_v2"], launch), [1 + 2]);
        assert_eq!(executable.state().unwrap(), state(64.));
    });
}

fn a_large_product_has_the_workspace_that_nvidia_advises(stand_in: &StandIn) {
    let model = ModelBuilder::new(20).input("a", DType::F32, [1024, 2]).weight("b", random(&[2, 512], 0));
    let model = model.node(Node::new("MatMul", &["a", "b"], &["y"])).output("y").build().unwrap();
    stand_in.check(0, |device| {
        let mut executable = model.compile(&CompileOptions::new().device(device.clone())).unwrap();
        executable.run(&[("a", random(&[1024, 2], 1))].into()).unwrap();
        assert_eq!(executable.plan().arena_bytes(), 32 << 20);
    });
}

fn every_sticky_error_says_that_the_process_must_restart(stand_in: &StandIn) {
    // SAFETY: this is its type in `stand_in.h`.
    let lose_contexts: extern "C" fn(i32) = unsafe { stand_in.function("standInLoseContexts") }.unwrap();
    for status in [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911] {
        stand_in.check(0, |device| {
            let x = device.upload(&Tensor::scalar(1)).unwrap();
            lose_contexts(status);
            assert_fails(x.read(), ErrorKind::Device, "the process must restart");
            assert_fails(device.create_stream(), ErrorKind::Device, &format!("({status})"));
        });
    }
}
