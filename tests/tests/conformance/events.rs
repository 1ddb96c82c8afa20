//! Events between streams, and for the host.

use anabranch::*;

use crate::support::*;

on_every_device!(
    a_wait_orders_two_streams,
    a_wait_binds_to_the_record_before_it,
    a_wait_before_any_record_is_for_the_first,
    the_host_queries_and_waits_for_an_event,
    a_failure_reaches_those_who_wait,
    timed_events_give_the_time_between_them,
    events_have_ids_and_can_all_be_destroyed,
    streams_that_wait_for_each_other_are_a_deadlock,
    a_wait_that_is_never_met_cannot_hang_a_destroy,
);

fn a_wait_orders_two_streams(device: &Device) -> Result<()> {
    let (streams, x) = ([device.create_stream()?, device.create_stream()?], int(device, 0)?);
    let baton = device.create_event()?;
    streams[1].pause(BRIEF)?;
    for digit in 1..=8 {
        let (own, other) = (&streams[digit % 2], &streams[1 - digit % 2]);
        append(own, &x, digit as i32)?;
        own.record(&baton).and(other.wait(&baton))?;
    }
    drop(baton);
    assert_eq!(ints(&streams[1], &x)?, [12_345_678]);
    Ok(())
}

fn a_wait_binds_to_the_record_before_it(device: &Device) -> Result<()> {
    let (recorder, waiter, event) =
        (device.create_stream()?, device.create_stream()?, device.create_event()?);
    let first = Gate::on(&recorder)?;
    recorder.record(&event).and(waiter.wait(&event))?;
    let second = Gate::on(&recorder)?;
    recorder.record(&event)?;
    assert!(!waiter.is_done()?);
    first.open().and(waiter.sync(None))?;
    assert!(!event.is_done()?);
    second.open()
}

fn a_wait_before_any_record_is_for_the_first(device: &Device) -> Result<()> {
    let (recorder, waiter, x) = (device.create_stream()?, device.create_stream()?, int(device, 0)?);
    let event = device.create_event()?;
    waiter.wait(&event).and(append(&waiter, &x, 2))?;
    recorder.pause(BRIEF).and(append(&recorder, &x, 1)).and(recorder.record(&event))?;
    drop(waiter);
    assert_eq!(x.read()?, Tensor::scalar(12));
    Ok(())
}

fn the_host_queries_and_waits_for_an_event(device: &Device) -> Result<()> {
    let (stream, event, x) = (device.create_stream()?, device.create_event()?, int(device, 0)?);
    assert!(!event.is_done()?);
    assert_fails(event.sync(None), ErrorKind::Invalid, "has not been recorded");
    let gate = Gate::on(&stream)?;
    append(&stream, &x, 1).and(stream.record(&event))?;
    assert_fails(event.sync(BRIEF), ErrorKind::Timeout, "event 0");
    gate.open().and(event.sync(None))?;
    assert!(event.is_done()? && x.read()? == Tensor::scalar(1));
    Ok(())
}

fn a_failure_reaches_those_who_wait(device: &Device) -> Result<()> {
    let (failing, waiter, x) = (device.create_stream()?, device.create_stream()?, int(device, 0)?);
    let event = device.create_event()?;
    fail(&failing, "overflow").and(failing.record(&event))?;
    waiter.wait(&event).and(append(&waiter, &x, 1))?;
    [event.sync(None), waiter.sync(None)]
        .into_iter()
        .for_each(|outcome| assert_fails(outcome, ErrorKind::Kernel, "overflow"));
    assert_eq!(x.read()?, Tensor::scalar(0));
    Ok(())
}

fn timed_events_give_the_time_between_them(device: &Device) -> Result<()> {
    let (stream, untimed) = (device.create_stream()?, device.create_event()?);
    let (start, end) =
        (device.create_event_with(EventFlags::TIMING)?, device.create_event_with(EventFlags::TIMING)?);
    assert_eq!((start.flags(), untimed.flags()), (EventFlags::TIMING, EventFlags::FAST_SYNC));
    stream.record(&start).and(stream.pause(BRIEF)).and(stream.record(&end)).and(stream.record(&untimed))?;
    assert!(end.elapsed_since(&start)? >= BRIEF && start.elapsed_since(&end)?.is_zero());
    assert_fails(untimed.elapsed_since(&start), ErrorKind::Invalid, "TIMING");
    Ok(())
}

fn events_have_ids_and_can_all_be_destroyed(device: &Device) -> Result<()> {
    let (stream, first, second) = (device.create_stream()?, device.create_event()?, device.create_event()?);
    assert!(first.id() != second.id() && first.native_handle()? != second.native_handle()?);
    assert_eq!(device.live_events(), 2);
    device.destroy_all_events()?;
    assert_eq!(device.live_events(), 0);
    let new = [device.create_event()?, device.create_event()?];
    assert!(new.iter().all(|new| ![first.id(), second.id()].contains(&new.id())));
    assert_fails(stream.record(&first), ErrorKind::Closed, "event 0 has been destroyed");
    drop((first, second));
    new.iter().try_for_each(|new| stream.record(new))
}

fn streams_that_wait_for_each_other_are_a_deadlock(device: &Device) -> Result<()> {
    for count in 1..=3 {
        let device = Device::open(&device.name())?;
        let streams = (0..count).map(|_| device.create_stream()).collect::<Result<Vec<_>>>()?;
        let events = (0..count).map(|_| device.create_event()).collect::<Result<Vec<_>>>()?;
        let ring =
            |at: usize| streams[at].wait(&events[at]).and(streams[at].record(&events[(at + 1) % count]));
        let error = (0..count).try_for_each(ring).and(device.sync_all(None)).unwrap_err();
        let names_both =
            ["the wait for event", "the record of event"].iter().all(|name| error.to_string().contains(name));
        assert!(error.kind() == ErrorKind::Deadlock && names_both, "{error}");
    }
    Ok(())
}

fn a_wait_that_is_never_met_cannot_hang_a_destroy(device: &Device) -> Result<()> {
    let (first, second, x) = (device.create_stream()?, device.create_stream()?, int(device, 0)?);
    let (never, relay) = (device.create_event()?, device.create_event()?);
    first.wait(&never).and(first.record(&relay))?;
    second.wait(&relay).and(append(&second, &x, 1))?;
    assert_fails(second.destroy(), ErrorKind::Deadlock, "the wait for event 0 on stream 0");
    Ok(())
}
