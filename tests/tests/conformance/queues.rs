//! Tensor queues.

use std::collections::VecDeque;
use std::time::Duration;

use anabranch::*;
use fastrand::Rng;

use crate::support::*;

on_every_device!(
    items_come_out_in_order,
    an_item_is_several_tensors,
    capacity_s_holds_s_items,
    a_full_or_empty_queue_times_out,
    contended_writers_all_get_through,
    clear_and_close_wake_every_waiter_of_their_own_queue,
    types_are_checked,
    close_frees_every_slot,
    a_queue_orders_its_streams,
    the_end_of_data_and_a_failed_producer_are_told_apart,
    a_failed_put_fails_only_its_taker,
    a_break_ends_the_data_for_one_taker_and_for_any_who_only_look,
    a_callback_may_close_a_queue_that_another_thread_is_using,
    a_queue_on_many_streams_agrees_with_a_deque,
);

fn queue_of(device: &Device, capacity: usize, values: &[i32]) -> Result<TensorQueue> {
    let queue = TensorQueue::new(device, &[int_type()], capacity)?;
    values.iter().try_for_each(|&value| put(&queue, value, Duration::ZERO)).map(|()| queue)
}

fn put(queue: &TensorQueue, value: i32, timeout: impl Into<Option<Duration>>) -> Result<()> {
    queue.put_from_host(&[Tensor::scalar(value)], timeout)
}

fn pop(queue: &TensorQueue, timeout: impl Into<Option<Duration>>) -> Result<i32> {
    Ok(queue.pop_to_host(timeout)?[0].values()?[0])
}

fn items_come_out_in_order(device: &Device) -> Result<()> {
    let (stream, queue) = (device.create_stream()?, queue_of(device, 3, &[])?);
    for values in [&[1, 2, 3][..], &[4, 5], &[6, 7, 8]] {
        values.iter().try_for_each(|&value| queue.put(&stream, &[&int(device, value)?], None))?;
        for &value in values {
            let copies = [queue.get(&stream, None)?, queue.get(&stream, None)?, queue.pop(&stream, None)?];
            copies.iter().try_for_each(|item| ints(&stream, &item[0]).map(|got| assert_eq!(got, [value])))?;
        }
    }
    Ok(())
}

fn an_item_is_several_tensors(device: &Device) -> Result<()> {
    let item =
        [Tensor::new([2], vec![0.5f32, 2.])?, Tensor::scalar(7i64), Tensor::new([0], Vec::<bool>::new())?];
    let (stream, queue) = (
        device.create_stream()?,
        TensorQueue::new(device, &item.each_ref().map(|tensor| tensor.ty().clone()), 1)?,
    );
    let own = queue.types().iter().map(|ty| device.allocate(ty)).collect::<Result<Vec<_>>>()?;
    let own: Vec<_> = own.iter().collect();
    queue
        .put_from_host(&item, None)
        .and(queue.pop_into(&stream, &own, None))
        .and(queue.put(&stream, &own, None))?;
    assert_eq!(queue.pop_to_host(None)?, item);
    assert_fails(TensorQueue::new(device, &[], 1), ErrorKind::Invalid, "at least one tensor");
    Ok(())
}

fn capacity_s_holds_s_items(device: &Device) -> Result<()> {
    for capacity in 1..4 {
        let queue = queue_of(device, capacity, &[])?;
        for len in 0..capacity {
            assert_eq!(queue.len()?, len);
            put(&queue, 1, Duration::ZERO)?;
        }
        assert!(put(&queue, 1, Duration::ZERO).is_err() && queue.len()? == capacity);
        queue.clear()?;
        assert!(queue.is_empty()?);
    }
    [0, usize::MAX].into_iter().for_each(|capacity| {
        assert_fails(queue_of(device, capacity, &[]), ErrorKind::Invalid, "from 1 to 16384")
    });
    Ok(())
}

fn a_full_or_empty_queue_times_out(device: &Device) -> Result<()> {
    let (stream, queue) = (device.create_stream()?, queue_of(device, 1, &[1])?);
    assert_fails(
        queue.put(&stream, &[&int(device, 2)?], BRIEF),
        ErrorKind::Timeout,
        "the queue is full after 3ms",
    );
    assert_eq!(pop(&queue, BRIEF)?, 1);
    assert_fails(queue.get(&stream, BRIEF), ErrorKind::Timeout, "the queue is empty");
    assert_fails(queue.pop(&stream, BRIEF), ErrorKind::Timeout, "the queue is empty");
    Ok(())
}

fn contended_writers_all_get_through(device: &Device) -> Result<()> {
    let (queue, patience) = (&queue_of(device, 1, &[])?, Duration::from_secs(100));
    let write = |first: i32| {
        let stream = device.create_stream()?;
        (first..first + 30).try_for_each(|value| queue.put(&stream, &[&int(device, value)?], patience))
    };
    let mut values = std::thread::scope(|scope| {
        [0, 30, 60, 90].into_iter().for_each(|first| _ = scope.spawn(move || write(first).unwrap()));
        (0..120).map(|_| pop(queue, patience)).collect::<Result<Vec<_>>>()
    })?;
    values.sort_by_key(|value| value / 30);
    assert!(values.into_iter().eq(0..120));
    Ok(())
}

fn clear_and_close_wake_every_waiter_of_their_own_queue(device: &Device) -> Result<()> {
    let (full, empty) = (queue_of(device, 2, &[1, 2])?, queue_of(device, 1, &[])?);
    std::thread::scope(|scope| {
        let takers = [(); 3].map(|()| scope.spawn(|| pop(&empty, None)));
        let putters = [(); 2].map(|()| scope.spawn(|| put(&full, 3, None)));
        std::thread::sleep(BRIEF);
        full.clear()?;
        putters.into_iter().try_for_each(|putter| putter.join().unwrap())?;
        assert!(takers.iter().all(|taker| !taker.is_finished()));

        let late = scope.spawn(|| put(&full, 4, None));
        std::thread::sleep(BRIEF);
        empty.close().and(full.close())?;
        takers.into_iter().for_each(|taker| assert_fails(taker.join().unwrap(), ErrorKind::Closed, "closed"));
        assert_fails(late.join().unwrap(), ErrorKind::Closed, "closed");
        Ok(())
    })
}

fn types_are_checked(device: &Device) -> Result<()> {
    let (stream, queue) = (device.create_stream()?, queue_of(device, 2, &[1])?);
    let float = device.upload(&Tensor::scalar(1f32))?;
    assert_fails(queue.put(&stream, &[&float], None), ErrorKind::Invalid, "is int32 [], not float32 []");
    assert_fails(queue.pop_into(&stream, &[&float], None), ErrorKind::Invalid, "is int32 [], not float32 []");
    assert_fails(
        queue.put_from_host(&[Tensor::new([1], vec![1])?], None),
        ErrorKind::Invalid,
        "not int32 [1]",
    );
    assert_fails(queue.put_from_host(&[], None), ErrorKind::Invalid, "have 1 tensor(s), not 0");
    assert_eq!(queue.len()?, 1);
    Ok(())
}

fn close_frees_every_slot(device: &Device) -> Result<()> {
    let queue = queue_of(device, 4, &[1])?;
    assert_eq!(device.live_events(), 8);
    queue.close()?;
    assert_eq!(device.live_events(), 0);
    for outcome in
        [queue.close(), queue.clear(), queue.finish(), queue.len().map(drop), pop(&queue, None).map(drop)]
    {
        assert_fails(outcome, ErrorKind::Closed, "the queue is closed");
    }
    // What is left is counted as a leak on the simulator.
    if device.name() == "sim" {
        std::mem::forget(queue);
    }
    Ok(())
}

fn a_queue_orders_its_streams(device: &Device) -> Result<()> {
    let (producer, consumer, queue) =
        (device.create_stream()?, device.create_stream()?, queue_of(device, 1, &[])?);
    let (late_put, late_pop) = (Gate::on(&producer)?, Gate::on(&consumer)?);
    queue.put(&producer, &[&int(device, 1)?], None)?;
    let first = queue.pop(&consumer, None)?;
    queue.put(&producer, &[&int(device, 2)?], None)?;
    assert_fails(pop(&queue, BRIEF), ErrorKind::Timeout, "not done");
    late_put.open()?;
    assert!(producer.sync(BRIEF).is_err(), "the second put overtook the first pop");
    late_pop.open()?;
    assert_eq!((pop(&queue, None)?, ints(&consumer, &first[0])?), (2, vec![1]));
    Ok(())
}

fn the_end_of_data_and_a_failed_producer_are_told_apart(device: &Device) -> Result<()> {
    let (ended, failed) = (queue_of(device, 2, &[1])?, queue_of(device, 2, &[2])?);
    ended.finish().and(ended.fail("too late")).and(failed.fail("the disk is gone")).and(failed.finish())?;
    assert_fails(put(&ended, 3, None), ErrorKind::EndOfData, "has ended");
    assert_eq!((pop(&ended, None)?, pop(&failed, None)?), (1, 2));
    assert_fails(pop(&ended, None), ErrorKind::EndOfData, "has ended");
    assert_fails(pop(&failed, None), ErrorKind::Producer, "the queue's producer failed: the disk is gone");
    Ok(())
}

fn a_failed_put_fails_only_its_taker(device: &Device) -> Result<()> {
    let [failing, taker, healthy] =
        [device.create_stream()?, device.create_stream()?, device.create_stream()?];
    let queue = queue_of(device, 1, &[])?;
    fail(&failing, "overflow").and(queue.put(&failing, &[&int(device, 1)?], None))?;
    assert_fails(taker.read(&queue.get(&taker, None)?[0]), ErrorKind::Kernel, "overflow");
    assert_fails(pop(&queue, None), ErrorKind::Producer, "overflow");
    queue.put(&failing, &[&int(device, 2)?], None).and(queue.clear())?;
    queue.put(&healthy, &[&int(device, 3)?], None).and(queue.get(&taker, None))?;
    assert_eq!(ints(&healthy, &queue.pop(&healthy, None)?[0])?, [3]);
    Ok(())
}

fn a_queue_on_many_streams_agrees_with_a_deque(device: &Device) -> Result<()> {
    let streams = [device.create_stream()?, device.create_stream()?, device.create_stream()?];
    let (queue, mut model, mut expected) = (queue_of(device, 3, &[])?, VecDeque::new(), Vec::new());
    let mut rng = Rng::with_seed(2);
    for value in 1..400 {
        let (stream, has_room, oldest) = (&streams[rng.usize(..3)], model.len() < 3, model.front().copied());
        match (rng.u8(..20), oldest) {
            (0, _) => queue.clear().map(|()| model.clear())?,
            (1..3, _) if has_room => put(&queue, value, None).map(|()| model.push_back(value))?,
            (3..10, _) if has_room => {
                queue.put(stream, &[&int(device, value)?], None).map(|()| model.push_back(value))?
            }
            (10..13, Some(oldest)) => expected.push((stream.download(&queue.get(stream, None)?[0])?, oldest)),
            (13..15, Some(_)) => assert_eq!(Some(pop(&queue, None)?), model.pop_front()),
            (_, Some(_)) => {
                expected.push((stream.download(&queue.pop(stream, None)?[0])?, model.pop_front().unwrap()))
            }
            _ => assert_fails(queue.pop(stream, Duration::ZERO), ErrorKind::Timeout, "empty"),
        }
        assert_eq!(queue.len()?, model.len());
    }
    expected.into_iter().try_for_each(|(download, value)| {
        download.wait(None).map(|got| assert_eq!(got, Tensor::scalar(value)))
    })
}

fn a_break_ends_the_data_for_one_taker_and_for_any_who_only_look(device: &Device) -> Result<()> {
    let (stream, queue) = (device.create_stream()?, queue_of(device, 2, &[])?);
    queue.put_break(None).and(put(&queue, 1, None))?;
    for outcome in [queue.get(&stream, None), queue.get(&stream, None), queue.pop(&stream, None)] {
        assert_fails(outcome, ErrorKind::EndOfData, "break");
    }
    assert_eq!(pop(&queue, None)?, 1);
    Ok(())
}

fn a_callback_may_close_a_queue_that_another_thread_is_using(device: &Device) -> Result<()> {
    let (queue, streams, x) =
        (queue_of(device, 64, &[])?, [device.create_stream()?, device.create_stream()?], int(device, 1)?);
    std::thread::scope(|scope| {
        let putter = scope
            .spawn(|| std::iter::repeat_with(|| queue.put(&streams[0], &[&x], None)).find_map(Result::err));
        for round in (0..20).rev() {
            let queue = queue.clone();
            streams[1].callback(move |_| if round == 0 { queue.close() } else { queue.clear() }.unwrap())?;
            streams[1].sync(None)?;
        }
        assert_eq!(putter.join().unwrap().map(|error| error.kind()), Some(ErrorKind::Closed));
        Ok(())
    })
}
