//! What only the simulator does.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch::*;
use anabranch_tests::digits;

/// The order in which two streams run two kernels each.
fn order(device: &Device) -> Result<String> {
    let (streams, log) =
        ([device.create_stream()?, device.create_stream()?], Arc::new(Mutex::new(String::new())));
    for (stream, letter) in streams.iter().cycle().zip("aAbB".chars()) {
        let log = Arc::clone(&log);
        stream.callback(move |_| log.lock().unwrap().push(letter))?;
    }
    device.sync_all(None).map(|()| log.lock().unwrap().clone())
}

#[test]
fn a_seed_replays_its_order_and_exploring_finds_them_all() -> Result<()> {
    let under = |seed| order(&Simulation::new().seed(seed).start().device()).unwrap();
    let seeded: HashSet<_> = (0..200).map(under).collect();
    let mut explored = HashSet::new();
    let paths = Simulation::new().explore(|device| order(device).map(|order| _ = explored.insert(order)))?;
    assert!((0..200).all(|seed| under(seed) == under(seed)));
    assert_eq!((paths, explored.len(), &seeded), (6, 6, &explored));
    Ok(())
}

#[test]
fn a_sweep_names_the_first_seed_that_fails_and_that_seed_replays() {
    let test = |device: &Device| {
        let is_unlucky = order(device)? == "AabB";
        device.launch("check", [], [], move |[], []| if is_unlucky { Err("unlucky".into()) } else { Ok(()) })
    };
    let message = Simulation::new().sweep(0..200, test).unwrap_err().to_string();
    let seed =
        message.strip_prefix("seed ").and_then(|rest| rest.split_once(':')).unwrap().0.parse().unwrap();
    assert!(message.ends_with("unlucky") && Simulation::new().sweep(0..seed, test).is_ok());
    assert_eq!(order(&Simulation::new().seed(seed).start().device()).unwrap(), "AabB");
}

#[test]
fn a_race_names_both_operations_under_every_seed_even_if_only_a_drop_meets_it() {
    for seed in 0..50 {
        let error = Simulation::new().sweep([seed], |device| {
            let (x, first, second) =
                (device.upload(&Tensor::scalar(0))?, device.create_stream()?, device.create_stream()?);
            first.launch("produce", [], [&x], |[], [_]| Ok(()))?;
            second.launch("consume", [&x], [], |[_], []| Ok(()))
        });
        let (error, here) = (error.unwrap_err(), file!());
        let names = [
            format!("kernel \"produce\" on stream 0 ({here}:"),
            format!("kernel \"consume\" on stream 1 ({here}:"),
        ];
        assert!(
            error.kind() == ErrorKind::Race && names.iter().all(|name| error.to_string().contains(name)),
            "{error}"
        );
    }
}

#[test]
fn a_host_read_with_no_sync_fails_whether_or_not_the_work_has_run() {
    let kinds = (0..50).map(|seed| {
        let device = Simulation::new().seed(seed).start().device();
        let x = device.upload(&Tensor::scalar(0)).unwrap();
        device.launch("produce", [], [&x], |[], [_]| Ok(())).unwrap();
        format!("{:?}", x.read().unwrap_err().kind())
    });
    assert_eq!(kinds.collect::<HashSet<_>>(), ["Busy", "Race"].map(String::from).into());
}

#[test]
fn time_is_virtual() -> Result<()> {
    let (simulator, hour) = (Simulation::new().start(), Duration::from_secs(3600));
    let streams = [simulator.device().create_stream()?, simulator.device().create_stream()?];
    streams.iter().try_for_each(|stream| stream.pause(3 * hour))?;
    assert_eq!(
        (simulator.device().sync_all(hour).unwrap_err().kind(), simulator.now()),
        (ErrorKind::Timeout, hour)
    );
    simulator.device().sync_all(2 * hour)?;
    assert_eq!(simulator.now(), 3 * hour);
    Ok(())
}

#[test]
fn a_lost_device_fails_every_call_and_tells_its_callbacks() -> Result<()> {
    let (simulator, (log, heard)) = (Simulation::new().path(0).start(), std::sync::mpsc::channel());
    let stream = simulator.device().create_stream()?;
    stream.callback(move |outcome| log.send(outcome).unwrap())?;
    simulator.lose_device();
    for outcome in [
        stream.sync(None),
        heard.try_recv().unwrap(),
        simulator.device().create_event().map(drop),
        simulator.check(),
    ] {
        assert_eq!(outcome.unwrap_err().to_string(), "the device is lost");
    }
    Ok(())
}

#[test]
fn a_stream_whose_failure_mode_cannot_be_set_does_not_leak() {
    let simulator = Simulation::new().fail_call(1).start();
    assert!(simulator.device().create_stream().is_err());
    assert_eq!((simulator.calls(), simulator.census()), (3, Census::default()));
}

#[test]
fn the_driver_is_asked_again_only_after_a_failure() {
    let simulator = Simulation::new().fail_call(0).start();
    assert!(simulator.device().info().is_err());
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| simulator.device().info().unwrap())));
    assert_eq!(simulator.calls(), 2);
}

#[test]
fn a_driver_that_refuses_the_third_stream_leaks_nothing() -> Result<()> {
    let (model, images, _) = digits(1);
    let compile = |simulator: &Simulator| {
        model.compile(&CompileOptions::new().device(simulator.device()).inputs(&images).streams(3))
    };
    let refusing = Simulation::new().start();
    refusing.fail_after(4);
    let error = compile(&refusing).unwrap_err().to_string();
    assert!(error.starts_with("the plan needs 3 streams, and the device gave 2: "), "{error}");
    assert_eq!((refusing.census(), refusing.device().busy_streams()), (Census::default(), 0));

    let (mut wide, mut folded) =
        (compile(&refusing)?, compile(&Simulation::new().stream_limit(2).seed(9).start())?);
    assert_eq!((wide.plan().streams(), folded.plan().streams()), (3, 2));
    assert_eq!(wide.run(&images)?, folded.run(&images)?);
    Ok(())
}

#[test]
fn every_order_of_a_plan_gives_the_same_bits() -> Result<()> {
    let branch = |operator: &str| Node::new(operator, &["x"], &[operator]);
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [4])
        .node(branch("Exp"))
        .node(branch("Sin"))
        .node(branch("Cos"));
    let model = model
        .node(Node::new("Concat", &["Exp", "Sin", "Cos"], &["y"]).attribute("axis", 0))
        .output("y")
        .build()?;
    let (inputs, mut results) = (Tensors::from([("x", anabranch_tests::random(&[4], 0))]), Vec::new());
    let paths = Simulation::new().explore(|device| {
        results.push(model.compile(&CompileOptions::new().device(device.clone()))?.run(&inputs)?.clone());
        Ok(())
    })?;
    assert!(paths == 6 && results.iter().all(|result| *result == results[0]));
    Ok(())
}

#[test]
fn a_callback_may_close_a_queue_whose_put_the_driver_fails() -> Result<()> {
    for calls in 0..2 {
        let simulator = Simulation::new().path(0).start();
        let (stream, x) =
            (simulator.device().create_stream()?, simulator.device().upload(&Tensor::scalar(1))?);
        let queue = TensorQueue::new(&simulator.device(), &[x.ty().clone()], 1)?;
        let own = queue.clone();
        stream.callback(move |_| _ = own.close())?;
        if calls == 0 {
            simulator.lose_device()
        } else {
            simulator.fail_after(calls)
        }
        assert!(queue.put(&stream, &[&x], None).is_err());
        drop((stream, x));
        assert_eq!(
            (queue.len().unwrap_err().kind(), simulator.census()),
            (ErrorKind::Closed, Census::default())
        );
    }
    Ok(())
}

#[test]
fn a_sweep_fails_with_a_kernel_that_nobody_waited_for() {
    let sweep = |end: fn(Stream)| {
        Simulation::new().sweep(0..5, |device| {
            let stream = device.create_stream()?;
            stream.launch("check", [], [], |[], []| Err("one is not two".into()))?;
            end(stream);
            Ok(())
        })
    };
    anabranch_tests::assert_fails(sweep(drop), ErrorKind::Kernel, "one is not two");
    sweep(|stream| assert!(stream.sync(None).is_err())).unwrap();
    sweep(|stream| assert!(stream.destroy().is_err())).unwrap();
    sweep(|stream| assert!(stream.recover().unwrap().is_some())).unwrap();
}

#[test]
fn a_sweep_takes_errors_of_ones_own() {
    let outcome = Simulation::new().sweep(3..5, |_| Err("mine".into()));
    anabranch_tests::assert_fails(outcome, ErrorKind::Kernel, "seed 3: mine");
    let outcome = Simulation::new().sweep(0..1, |_| Ok(std::fs::read("no such file").map(drop)?));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Io);
}
