//! One stream: its order, its failures, its callbacks and its end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use anabranch::*;

use crate::support::*;

on_every_device!(
    a_stream_keeps_its_priority_and_flags,
    work_runs_in_order,
    a_query_does_not_block,
    a_sync_times_out_and_can_be_repeated,
    a_sync_returns_the_first_failure_and_later_work_is_skipped,
    a_panic_is_a_failure,
    a_callback_runs_in_order_and_hears_of_a_failure,
    a_callback_cannot_wait_for_its_own_device,
    a_callback_may_own_its_stream,
    destroying_a_stream_finishes_its_work_and_joins_its_thread,
    a_stream_after_a_destroyed_one_has_callbacks,
    dropping_a_device_finishes_the_streams_that_it_keeps,
    a_destroyed_stream_is_an_error_for_every_clone,
);

fn a_stream_keeps_its_priority_and_flags(device: &Device) -> Result<()> {
    let (usual, special) = (device.create_stream()?, device.create_stream_with(-2, StreamFlags::NONE)?);
    assert_eq!((usual.priority()?, usual.flags()?), (0, StreamFlags::FAST_LAUNCH | StreamFlags::FAST_SYNC));
    assert_eq!((special.priority()?, special.flags()?), (-2, StreamFlags::NONE));
    assert_eq!(ints(&special, &int(device, 3)?)?, [3]);
    Ok(())
}

fn work_runs_in_order(device: &Device) -> Result<()> {
    let (stream, x) = (device.create_stream()?, int(device, 0)?);
    (1..=9).try_for_each(|digit| append(&stream, &x, digit))?;
    assert_eq!(ints(&stream, &x)?, [123_456_789]);
    Ok(())
}

fn a_query_does_not_block(device: &Device) -> Result<()> {
    let (stream, x) = (device.create_stream()?, int(device, 0)?);
    assert!(stream.is_done()?);
    let gate = Gate::on(&stream)?;
    append(&stream, &x, 1)?;
    assert!(!stream.is_done()?);
    gate.open()?;
    while !stream.is_done()? {}
    assert_eq!(x.read()?, Tensor::scalar(1));
    Ok(())
}

fn a_sync_times_out_and_can_be_repeated(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let gate = Gate::on(&stream)?;
    assert_fails(stream.sync(BRIEF), ErrorKind::Timeout, "stream 0 was not done within 3ms");
    gate.open()?;
    stream.sync(std::time::Duration::MAX)
}

fn a_sync_returns_the_first_failure_and_later_work_is_skipped(device: &Device) -> Result<()> {
    let (stream, x) = (device.create_stream()?, int(device, 0)?);
    append(&stream, &x, 1)?;
    fail(&stream, "overflow")?;
    fail(&stream, "a second failure")?;
    append(&stream, &x, 2)?;
    for outcome in
        [stream.sync(None), stream.sync(None), stream.is_done().map(drop), stream.read(&x).map(drop)]
    {
        assert!(outcome.as_ref().unwrap_err().to_string().ends_with("): overflow"));
        assert_fails(
            outcome,
            ErrorKind::Kernel,
            "kernel \"faulty\" on stream 0 (tests/tests/conformance/support.rs:",
        );
    }
    assert!(stream.recover()?.is_some() && stream.recover()?.is_none());
    append(&stream, &x, 3)?;
    assert_eq!(ints(&stream, &x)?, [13]);
    Ok(())
}

fn a_panic_is_a_failure(device: &Device) -> Result<()> {
    let (stream, x) = (device.create_stream()?, int(device, 4)?);
    stream.launch("wild", [], [&x], |[], [_]| std::panic::resume_unwind(Box::new("out of range")))?;
    assert_fails(stream.destroy(), ErrorKind::Kernel, "it panicked: out of range");
    assert_eq!(x.read()?, Tensor::scalar(4));
    Ok(())
}

fn a_callback_runs_in_order_and_hears_of_a_failure(device: &Device) -> Result<()> {
    let (stream, (log, heard)) = (device.create_stream()?, mpsc::channel());
    let note = || {
        let log = log.clone();
        stream.callback(move |outcome| log.send(outcome.map_err(|error| error.kind())).unwrap())
    };
    let gate = Gate::on(&stream)?;
    note().and(fail(&stream, "no")).and(note())?;
    assert!(stream.sync(BRIEF).is_err() && heard.try_recv().is_err());
    gate.open()?;
    assert!(stream.sync(None).is_err());
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [Ok(()), Err(ErrorKind::Kernel)]);
    Ok(())
}

fn a_callback_cannot_wait_for_its_own_device(device: &Device) -> Result<()> {
    let (stream, (log, heard)) = (device.create_stream()?, mpsc::channel());
    let own = stream.clone();
    stream
        .callback(move |_| log.send([own.sync(None), own.device().sync_all(None), own.destroy()]).unwrap())?;
    stream.sync(None)?;
    heard
        .recv()
        .unwrap()
        .into_iter()
        .for_each(|outcome| assert_fails(outcome, ErrorKind::Invalid, "its own device"));
    Ok(())
}

fn a_callback_may_own_its_stream(device: &Device) -> Result<()> {
    let (stream, done) = (device.create_stream()?, device.create_event()?);
    let (gate, own) = (Gate::on(&stream)?, stream.clone());
    stream.callback(move |_| drop(own))?;
    stream.record(&done)?;
    drop(stream);
    gate.open()?;
    done.sync(None)?;
    assert_eq!(device.stream_ids(), []);
    Ok(())
}

fn destroying_a_stream_finishes_its_work_and_joins_its_thread(device: &Device) -> Result<()> {
    /// Stands for a thread's state, and is slow to go.
    struct Farewell(Arc<AtomicBool>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            std::thread::sleep(BRIEF);
            self.0.store(true, Ordering::Relaxed);
        }
    }
    thread_local!(static STATE: std::cell::Cell<Option<Farewell>> = const { std::cell::Cell::new(None) });

    let (stream, is_gone, caller) =
        (device.create_stream()?, Arc::new(AtomicBool::new(false)), std::thread::current().id());
    let state = Farewell(Arc::clone(&is_gone));
    stream.pause(BRIEF)?;
    stream.callback(move |_| STATE.set(Some(state).filter(|_| std::thread::current().id() != caller)))?;
    drop(stream);
    assert!(is_gone.load(Ordering::Relaxed));
    Ok(())
}

fn a_stream_after_a_destroyed_one_has_callbacks(device: &Device) -> Result<()> {
    device.create_stream()?.destroy()?;
    let (stream, (log, heard)) = (device.create_stream()?, mpsc::channel());
    stream.callback(move |outcome| log.send(outcome).unwrap())?;
    stream.sync(None).and(heard.try_recv().unwrap())
}

fn a_destroyed_stream_is_an_error_for_every_clone(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let clone = stream.clone();
    stream.destroy()?;
    let _successor = device.create_stream()?;
    for outcome in [clone.sync(None), clone.is_done().map(drop), clone.pause(BRIEF), clone.clone().destroy()]
    {
        assert_fails(outcome, ErrorKind::Closed, "stream 0 has been destroyed");
    }
    Ok(())
}

fn dropping_a_device_finishes_the_streams_that_it_keeps(device: &Device) -> Result<()> {
    let (device, (log, heard)) = (Device::open(&device.name())?, mpsc::channel());
    device.default_stream()?.pause(BRIEF)?;
    device.default_stream()?.callback(move |outcome| log.send(outcome).unwrap())?;
    drop(device);
    heard.try_recv().unwrap()
}
