//! What only the stand-in can show: which calls are made, and what happens when one fails.

use anabranch::*;
use anabranch_tests::gpu::StandIn;
use anabranch_tests::{digits, random};

fn stand_in() -> StandIn {
    StandIn::find().expect("ANABRANCH_LIBRARY_PATH names no stand-in; see docs/testing.md")
}

/// `state` becomes `state * w + x`, of which each step gives the sum.
fn recurrence() -> Result<Model> {
    let model = ModelBuilder::new(20).input("x", DType::F32, [2, 2]).input("state", DType::F32, [2, 2]);
    let model =
        model.weight("w", random(&[2, 2], 0)).node(Node::new("Gemm", &["state", "w", "x"], &["next"]));
    model.node(Node::new("ReduceSum", &["x"], &["sum"])).output("next").output("sum").build()
}

#[test]
#[ignore = "needs the stand-in, which .ci/run provides"]
fn a_warm_run_is_one_graph_launch_and_so_is_a_loop() {
    let stand_in = stand_in();
    let calls_of = |names: [&str; 3], work: &mut dyn FnMut()| {
        let before = names.map(|name| stand_in.count(name));
        work();
        [0, 1, 2].map(|at| stand_in.count(names[at]) - before[at])
    };
    let launches = ["cuGraphLaunch", "cuLaunchKernel", "cuMemAlloc_v2"];
    stand_in.check(0, |device| {
        let ((model, images, _), options) = (digits(1), CompileOptions::new().device(device.clone()));
        let mut executable = model.compile(&options.clone().inputs(&images)).unwrap();
        executable.run(&images).unwrap();
        let before = stand_in.calls();
        assert_eq!(calls_of(launches, &mut || _ = executable.run(&images).unwrap()), [1, 0, 0]);
        assert_eq!(stand_in.calls() - before, 4, "beside the launch there are two copies and a wait");

        let x = Tensors::from([("x", random(&[2, 2], 1))]);
        for (is_looped, expected) in [(true, 1), (false, 100)] {
            let options = options.clone().pair("state", "next").sink(Sink::new(100)).device_loop(is_looped);
            let mut executable = recurrence().unwrap().compile(&options).unwrap();
            executable.launch(&x).unwrap();
            assert_eq!(calls_of(launches, &mut || _ = executable.launch(&x).unwrap()), [expected, 0, 0]);
        }
    });
}

/// Uses every service, and leaves at the first error with work still queued.
fn scenario(device: &Device) -> Result<Tensors> {
    let (batch, first, second) = (random(&[2, 2], 1), device.create_stream()?, device.create_stream()?);
    let (x, queue) = (device.allocate(batch.ty())?, TensorQueue::new(device, &[batch.ty().clone()], 2)?);
    let (event, sums) =
        (device.create_event()?, TensorArray::growable(device, &TensorType::new(DType::F32, [1, 1])?)?);
    second.wait(&event)?;
    second.launch("halve", [], [&x], |[], [x]| {
        x.values::<f32>()?.iter_mut().for_each(|x| *x /= 2.);
        Ok(())
    })?;
    first.upload(&batch, &x)?;
    first.record(&event)?;
    queue.put(&second, &[&x], None)?;
    queue.put_from_host(&[batch], None)?;

    let sink = Sink::new(2).feed(&queue, &["x"]).collect("sum", &sums);
    let mut executable = recurrence()?
        .compile(&CompileOptions::new().device(device.clone()).pair("state", "next").sink(sink))?;
    if let End::ProducerFailed(cause) = executable.launch(&Tensors::new())?.end() {
        return Err(cause.clone());
    }
    let mut results = executable.snapshot()?.wait(None)?;
    results.insert("sums", first.read(&sums.stack(&first)?)?);
    Ok(results)
}

#[test]
#[ignore = "needs the stand-in, which .ci/run provides"]
fn no_failure_of_the_driver_leaks_hangs_or_gives_a_wrong_result() {
    let stand_in = stand_in();
    let (expected, calls) = stand_in.check(0, |device| {
        let before = stand_in.calls();
        (scenario(device).unwrap(), stand_in.calls() - before)
    });
    let mut failures = 0;
    for (call, loses_context) in (0..calls).flat_map(|call| [(call, false), (call, true)]) {
        let outcome = stand_in.check(call, |device| {
            stand_in.fail_call(stand_in.calls() + 1 + call, loses_context);
            scenario(device)
        });
        match outcome {
            Ok(results) => assert_eq!(results, expected, "call {call}"),
            Err(error) => {
                assert!(
                    matches!(error.kind(), ErrorKind::Device | ErrorKind::Producer),
                    "call {call}: {error}"
                );
                failures += 1;
            }
        }
    }
    println!(
        "{failures} of {} injected failures were reported; the rest came in drops or had a way round",
        2 * calls
    );
    assert!(calls > 100 && failures > calls);
}
