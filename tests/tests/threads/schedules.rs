//! The CPU's streams, events and queues under a scheduler that tries many orders of their threads, and finds any
//! that hangs.

use anabranch::*;
#[cfg(shuttle)]
use shuttle::thread;
#[cfg(not(shuttle))]
use std::thread;

/// Tries random schedules, and then ones with few preemptions, which random ones seldom are.
#[cfg(shuttle)]
fn check(test: fn(Device) -> Result<()>) {
    use shuttle::scheduler::{PctScheduler, RandomScheduler};
    let run = move || test(Device::cpu()).unwrap();
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, 3_000), config.clone()).run(run);
    shuttle::Runner::new(PctScheduler::new_from_seed(2, 4, 3_000), config).run(run);
}

#[cfg(not(shuttle))]
fn check(_: fn(Device) -> Result<()>) {
    panic!("this needs RUSTFLAGS=\"--cfg shuttle\"");
}

fn append(stream: &Stream, x: &DeviceTensor, digit: i32) -> Result<()> {
    stream.launch("append", [], [x], move |[], [x]| {
        x.values::<i32>()?.iter_mut().for_each(|x| *x = *x * 10 + digit);
        Ok(())
    })
}

fn queue(device: &Device, capacity: usize) -> Result<TensorQueue> {
    TensorQueue::new(device, &[TensorType::new(DType::I32, [])?], capacity)
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn one_event_recorded_again_and_again_orders_two_streams() {
    check(|device| {
        let (streams, baton) = ([device.create_stream()?, device.create_stream()?], device.create_event()?);
        let x = device.upload(&Tensor::scalar(0))?;
        for digit in 1..=4 {
            append(&streams[digit % 2], &x, digit as i32)?;
            streams[digit % 2].record(&baton).and(streams[1 - digit % 2].wait(&baton))?;
        }
        baton.sync(None)?;
        assert_eq!(x.read()?, Tensor::scalar(1234));
        Ok(())
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn a_wait_and_a_record_may_come_from_two_threads_in_either_order() {
    check(|device| {
        let (event, x) = (std::sync::Arc::new(device.create_event()?), device.upload(&Tensor::scalar(0))?);
        let (waiter, shared) = (device.create_stream()?, (device.create_stream()?, event.clone(), x.clone()));
        let recorder = thread::spawn(move || append(&shared.0, &shared.2, 1).and(shared.0.record(&shared.1)));
        waiter.wait(&event).and(append(&waiter, &x, 2))?;
        assert_eq!(waiter.read(&x)?, Tensor::scalar(12));
        recorder.join().unwrap()
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn streams_can_be_destroyed_while_others_use_them() {
    check(|device| {
        let shared = device.clone();
        let user = thread::spawn(move || {
            let stream = shared.current_stream()?;
            let own = stream.clone();
            stream.callback(move |_| drop(own)).and(shared.sync_all(None))
        });
        device.default_stream()?;
        device.destroy_all_streams()?;
        assert!(user.join().unwrap().err().is_none_or(|error| error.kind() == ErrorKind::Closed));
        device.destroy_all_streams()
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn a_queue_of_one_slot_carries_every_item_between_streams_and_the_host() {
    check(|device| {
        let (queue, consumer) = (queue(&device, 1)?, device.create_stream()?);
        let (shared, x) = (queue.clone(), device.upload(&Tensor::scalar(0))?);
        let producer = thread::spawn(move || {
            let stream = shared.device().create_stream()?;
            append(&stream, &x, 1).and(shared.put(&stream, &[&x], None))?;
            shared.put_from_host(&[Tensor::scalar(7)], None)?;
            append(&stream, &x, 2).and(shared.put(&stream, &[&x], None)).and(shared.finish())
        });
        let early = [queue.pop(&consumer, None)?, queue.pop(&consumer, None)?];
        let items =
            [queue.pop_to_host(None)?.remove(0), consumer.read(&early[0][0])?, consumer.read(&early[1][0])?];
        assert_eq!(items, [12, 1, 7].map(Tensor::scalar));
        assert_eq!(queue.pop_to_host(None).unwrap_err().kind(), ErrorKind::EndOfData);
        producer.join().unwrap()
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn closing_a_queue_wakes_every_putter_and_taker() {
    check(|device| {
        let queue = queue(&device, 1)?;
        let until_closed = |step: fn(&TensorQueue) -> Result<()>, rounds| {
            let queue = queue.clone();
            thread::spawn(move || (0..rounds).try_for_each(|_| step(&queue)))
        };
        let putter = until_closed(|queue| queue.put_from_host(&[Tensor::scalar(1)], None), 2);
        let takers = [(); 2].map(|()| until_closed(|queue| queue.pop_to_host(None).map(drop), 3));
        queue.close()?;
        _ = putter.join().unwrap();
        takers
            .into_iter()
            .for_each(|taker| assert_eq!(taker.join().unwrap().unwrap_err().kind(), ErrorKind::Closed));
        Ok(())
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn a_plan_on_three_streams_ends_with_or_without_a_failure() {
    check(|device| {
        let (mut graph, ty) = (KernelGraphBuilder::new(), TensorType::new(DType::I32, [])?);
        let buffers =
            [graph.input("x", &ty), graph.feature("a", &ty), graph.feature("b", &ty), graph.output("y", &ty)];
        for (pair, stream) in buffers.windows(2).zip([2, 0, 1]) {
            graph.pin(Some(stream));
            graph.kernel("decrement", 1, [pair[0]], [pair[1]], |[from], [to]| {
                to.values::<i32>()?[0] = u32::try_from(from.values::<i32>()?[0] - 1)? as i32;
                Ok(())
            });
        }
        let (mut executable, mut y) = (graph.compile(&CompileOptions::new().device(device))?, [0]);
        let results = [5, 1, 3]
            .map(|x| executable.run_into(&[(&[x]).into()], &mut [(&mut y).into()]).ok().map(|()| y[0]));
        assert_eq!(results, [Some(2), None, Some(0)]);
        Ok(())
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn a_prefetching_loop_takes_what_a_producer_puts_and_respects_a_snapshot() {
    check(|device| {
        let (mut graph, ty) = (KernelGraphBuilder::new(), TensorType::new(DType::I32, [8192])?);
        let (x, digits) = (graph.input("x", &ty), graph.parameter("digits", &Tensor::scalar(0)));
        graph.kernel("append", 1, [x], [digits], |[x], [digits]| {
            let digits = digits.values::<i32>()?;
            digits[0] = digits[0] * 10 + x.values::<i32>()?[0];
            Ok(())
        });
        let queue = TensorQueue::new(&device, &[ty], 1)?;
        let mut executable = graph.compile(
            &CompileOptions::new().device(device).streams(2).sink(Sink::new(2).feed(&queue, &["x"])),
        )?;
        let put = move |digit: i32| Tensor::new([8192], vec![digit; 8192]).map(|x| [x]);
        let producer = thread::spawn(move || {
            (1..=3).try_for_each(|digit| queue.put_from_host(&put(digit)?, None)).and(queue.finish())
        });
        let (first, snapshot) = (executable.launch(&Tensors::new())?, executable.snapshot()?);
        assert_eq!(
            (first.steps(), executable.launch(&Tensors::new())?.steps(), executable.loop_form()),
            (2, 1, LoopForm::Prefetching)
        );
        assert_eq!(
            [snapshot.wait(None)?, executable.state()?],
            [12, 123].map(|digits| [("digits", Tensor::scalar(digits))].into())
        );
        producer.join().unwrap()
    });
}

#[test]
#[cfg_attr(not(shuttle), ignore = "needs --cfg shuttle, which .ci/run provides")]
fn destroying_a_stream_wakes_a_thread_that_waits_for_it_in_vain() {
    check(|device| {
        let (stream, never) = (device.create_stream()?, device.create_event()?);
        stream.wait(&never)?;
        let shared = stream.clone();
        let waiter = thread::spawn(move || shared.sync(None));
        assert_eq!(stream.destroy().unwrap_err().kind(), ErrorKind::Deadlock);
        assert!(waiter.join().unwrap().is_err());
        Ok(())
    });
}
