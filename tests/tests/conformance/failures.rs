//! What a failed step leaves of the state and of the data.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use anabranch::*;

use crate::support::*;

on_every_device!(
    half_updated_state_is_refused_until_all_of_it_is_set,
    a_reset_restores_half_updated_state_and_no_other,
    a_failure_that_cannot_have_touched_the_state_leaves_it_usable,
    a_fetch_that_fails_leaves_every_step_whole,
    batches_fetched_ahead_of_a_failed_step_go_back_to_their_queue,
    batches_fetched_ahead_of_a_failed_collector_go_back_to_their_queue,
    a_batch_that_ones_own_fetch_brought_ahead_is_kept,
    a_fetch_that_uses_an_input_an_output_or_state_loses_no_batch,
    a_batch_of_ones_own_fetch_is_kept_when_a_later_fetch_finds_none,
    a_batch_is_not_lost_when_a_later_fetch_finds_none,
    a_batch_in_an_output_or_from_a_cursor_in_the_state_is_kept_too,
);

fn on(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone()).streams(2)
}

fn x(value: i32) -> Tensors {
    scalars([("x", value)])
}

/// Moves `x` times `rate` from `debit` to `credit`, and fails in between if `x` is negative.
fn transfer(options: &CompileOptions) -> Result<Executable> {
    let mut graph = KernelGraphBuilder::new();
    let (x, y) = (graph.input("x", &int_type()), graph.output("y", &int_type()));
    let [debit, credit, rate] = [("debit", 100), ("credit", 0), ("rate", 1)]
        .map(|(name, start)| graph.parameter(name, &Tensor::scalar(start)));
    graph.kernel("take", 1, [x, rate], [debit, y], |[x, rate], [debit, y]| {
        let amount = x.values::<i32>()?[0] * rate.values::<i32>()?[0];
        debit.values::<i32>()?[0] -= amount;
        y.values::<i32>()?[0] = amount;
        Ok(())
    });
    graph.kernel("give", 1, [y], [credit], |[y], [credit]| {
        credit.values::<i32>()?[0] += u16::try_from(y.values::<i32>()?[0])? as i32;
        Ok(())
    });
    graph.compile(options)
}

fn half_updated_state_is_refused_until_all_of_it_is_set(device: &Device) -> Result<()> {
    let (mut executable, stream) = (transfer(&on(device))?, device.create_stream()?);
    let heard = Arc::new(Mutex::new(None));
    let latest = Arc::clone(&heard);
    executable.on_update(move |update| *latest.lock().unwrap() = Some(update));
    type Way<'a> = &'a dyn Fn(&mut Executable, i32) -> Result<()>;
    let ways: [Way<'_>; 5] = [
        &|executable, value| executable.run(&x(value)).map(drop),
        &|executable, value| executable.run_shuffled(&x(value), 1).map(drop),
        &|executable, value| executable.launch(&x(value)).map(drop),
        &|executable, value| executable.run_into(&[(&[value]).into()], &mut [(&mut [0]).into()]),
        &|executable, value| executable.run_on_device(&stream, &[&int(device, value)?], &[&int(device, 0)?]),
    ];
    for way in ways {
        executable.set_state(&scalars([("debit", 50), ("credit", 50)]))?;
        way(&mut executable, 1)?;
        let before = executable.snapshot()?;
        assert_fails(way(&mut executable, -1), ErrorKind::Kernel, "kernel \"give\"");
        for way in ways {
            assert_fails(way(&mut executable, 1), ErrorKind::HalfUpdated, "[\"debit\", \"credit\"]");
        }
        assert_fails(executable.state(), ErrorKind::HalfUpdated, "set_state or reset");
        assert_fails(executable.snapshot(), ErrorKind::HalfUpdated, "set_state or reset");

        executable.set_state(&scalars([("debit", 49)]))?;
        assert_fails(way(&mut executable, 1), ErrorKind::HalfUpdated, "[\"credit\"]");
        assert_eq!(*heard.lock().unwrap(), Some(Update::Failed));
        executable.set_state(&before.wait(None)?)?;
        assert!(matches!(*heard.lock().unwrap(), Some(Update::After { .. })));
        way(&mut executable, 2)?;
        assert_eq!(executable.state()?, scalars([("debit", 47), ("credit", 53), ("rate", 1)]));
    }
    executable.run(&x(1))?;
    assert!(executable.run(&x(-1)).is_err() && executable.results().is_none());
    Ok(())
}

fn a_reset_restores_half_updated_state_and_no_other(device: &Device) -> Result<()> {
    let init = ModelBuilder::new(20).weight("credit", Tensor::scalar(7)).output("credit").build()?;
    for (options, credit) in [(on(device), 0), (on(device).init(init), 7)] {
        let mut executable = transfer(&options.sink(Sink::new(1)))?;
        executable.set_state(&scalars([("rate", 2)]))?;
        executable.run(&x(5))?;
        executable.reset();
        assert_eq!(executable.state()?.get("debit"), Some(&Tensor::scalar(90)));

        executable.set_sink_size(3)?;
        assert_eq!(executable.launch(&x(-1)).unwrap_err().step(), Some(0));
        executable.reset();
        executable.run(&x(1))?;
        assert_eq!(executable.state()?, scalars([("debit", 98), ("credit", credit + 2), ("rate", 2)]));
    }
    Ok(())
}

fn a_failure_that_cannot_have_touched_the_state_leaves_it_usable(device: &Device) -> Result<()> {
    let mut executable = transfer(&on(device).shared_features(true))?;
    assert_fails(executable.run(&x(1)), ErrorKind::Invalid, "only on loan");
    let mut region = FeatureRegion::new(device);
    let mut loan = region.lend(&mut executable)?;
    assert_fails(loan.run(&Tensors::new()), ErrorKind::Invalid, "missing");
    assert_fails(loan.run_into(&[(&[1]).into()], &mut []), ErrorKind::Invalid, "1 output(s)");
    assert_fails(loan.set_state(&scalars([("debit", 1), ("debt", 1)])), ErrorKind::Invalid, "\"debt\"");
    loan.run(&x(1))?;
    assert_eq!(loan.state()?, scalars([("debit", 99), ("credit", 1), ("rate", 1)]));

    let (mut executable, stream) = (transfer(&on(device))?, device.create_stream()?);
    let (sender, receiver) = std::sync::mpsc::channel();
    stream.callback(move |_| _ = sender.send((executable.run(&x(1)).map(drop), executable)))?;
    stream.sync(None)?;
    let (outcome, mut executable) = receiver.recv().unwrap();
    assert_fails(outcome, ErrorKind::Invalid, "its own device");
    executable.run(&x(1))?;

    let mut graph = KernelGraphBuilder::new();
    let setting = graph.parameter("setting", &Tensor::scalar(3));
    graph.kernel("read", 1, [setting], [], |[_], []| Err("on purpose".into()));
    let mut reader = graph.compile(&on(device))?;
    (0..2).for_each(|_| assert_fails(reader.run(&Tensors::new()), ErrorKind::Kernel, "on purpose"));
    assert_eq!(reader.state()?, scalars([("setting", 3)]));
    Ok(())
}

/// A loop that appends the numbers from 1 to `digits`, and prefetches. Its fetch fails at `bad_fetch`, and its step at
/// `bad_step`, but not before the next batch has been fetched.
fn counting(device: &Device, bad_fetch: i32, bad_step: i32) -> Result<Executable> {
    let (mut graph, fetched) = (KernelGraphBuilder::new(), Arc::new(AtomicI32::new(0)));
    let batch = graph.feature("batch", &TensorType::new(DType::I32, [2, 2])?);
    let (column, digits) = (batch.rows(1..2, 2, 2), graph.parameter("digits", &Tensor::scalar(0)));
    let (counter, has_threads) = (Arc::clone(&fetched), device.name() != "sim");
    graph.fetch("count", 100_000, [], [column], move |[], [column]| {
        let number = counter.fetch_add(1, Ordering::Relaxed) + 1;
        column.rows::<i32>()?.for_each(|row| row[0] = number);
        if number == bad_fetch { Err("no disk".into()) } else { Ok(true) }
    });
    graph.kernel("append", 100_000, [column], [digits], move |[column], [digits]| {
        let (number, digits) = (column.rows::<i32>()?.last().unwrap()[0], digits.values::<i32>()?);
        while has_threads && number == bad_step && fetched.load(Ordering::Relaxed) == number {
            std::thread::yield_now();
        }
        digits[0] = digits[0] * 10 + number;
        if number == bad_step { Err("a bad batch".into()) } else { Ok(()) }
    });
    let executable = graph.compile(&on(device).sink(Sink::new(4)))?;
    assert!(executable.plan().prefetches());
    Ok(executable)
}

fn a_fetch_that_fails_leaves_every_step_whole(device: &Device) -> Result<()> {
    let mut executable = counting(device, 3, 0)?;
    assert_fails(
        executable.launch(&Tensors::new()),
        ErrorKind::Kernel,
        "step 2 of the launch: kernel \"count\": no disk",
    );
    executable.launch(&Tensors::new())?;
    assert_eq!(executable.state()?, scalars([("digits", 124_567)]));
    Ok(())
}

fn a_batch_that_ones_own_fetch_brought_ahead_is_kept(device: &Device) -> Result<()> {
    let mut executable = counting(device, 0, 2)?;
    assert_eq!(executable.launch(&Tensors::new()).unwrap_err().step(), Some(1));
    executable.set_state(&scalars([("digits", 1)]))?;
    executable.launch(&Tensors::new())?;
    assert_eq!(executable.state()?, scalars([("digits", 13_456)]));

    // Only with threads is the third batch sure to have been fetched.
    if device.name() != "sim" {
        let mut executable = counting(device, 0, 2)?;
        assert!(executable.launch(&Tensors::new()).is_err());
        executable.reset();
        executable.launch(&Tensors::new())?;
        assert_eq!(executable.state()?, scalars([("digits", 4567)]));
    }
    Ok(())
}

fn a_fetch_that_uses_an_input_an_output_or_state_loses_no_batch(device: &Device) -> Result<()> {
    for used in ["input", "output", "state"] {
        let (mut graph, fetched) = (KernelGraphBuilder::new(), AtomicI32::new(0));
        let [batch, spare] = ["batch", "spare"].map(|name| graph.feature(name, &int_type()));
        let (input, digits) = (graph.input("x", &int_type()), graph.parameter("digits", &Tensor::scalar(0)));
        let (read, write) = match used {
            "input" => (input, spare),
            "output" => (graph.constant("one", &Tensor::scalar(1)), graph.output("y", &int_type())),
            _ => (graph.parameter("setting", &Tensor::scalar(1)), spare),
        };
        graph.fetch("count", 100_000, [read], [batch, write], move |[_], [batch, _]| {
            batch.values::<i32>()?[0] = fetched.fetch_add(1, Ordering::Relaxed) + 1;
            Ok(true)
        });
        graph.kernel("append", 100_000, [batch], [digits], |[batch], [digits]| {
            let (number, digits) = (batch.values::<i32>()?[0], digits.values::<i32>()?);
            digits[0] = digits[0] * 10 + number;
            if number == 2 { Err("a bad batch".into()) } else { Ok(()) }
        });
        let mut executable = graph.compile(&on(device).sink(Sink::new(4)))?;
        assert!(!executable.plan().prefetches(), "{used}");
        assert_eq!(executable.launch(&x(0)).unwrap_err().step(), Some(1));
        executable.set_state(&scalars([("digits", 1)]))?;
        executable.launch(&x(0))?;
        assert_eq!(executable.state()?.get("digits"), Some(&Tensor::scalar(13_456)), "{used}");
    }
    Ok(())
}

fn a_batch_of_ones_own_fetch_is_kept_when_a_later_fetch_finds_none(device: &Device) -> Result<()> {
    let (mut graph, fetched) = (KernelGraphBuilder::new(), AtomicI32::new(0));
    let (input, batch) = (graph.input("x", &int_type()), graph.feature("batch", &int_type()));
    let y = graph.output("y", &int_type());
    graph.fetch("count", 1, [input], [batch], move |[_], [batch]| {
        batch.values::<i32>()?[0] = fetched.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(true)
    });
    graph.fetch("gate", 1, [input, batch], [], |[input, _], []| Ok(input.values::<i32>()?[0] == 1));
    graph.kernel("copy", 1, [batch], [y], |[batch], [y]| {
        y.values::<i32>()?[0] = batch.values::<i32>()?[0];
        Ok(())
    });
    let mut executable = graph.compile(&on(device))?;
    assert_eq!([executable.launch(&x(0))?.steps(), executable.launch(&x(1))?.steps()], [0, 1]);
    assert_eq!(executable.results(), Some(&scalars([("y", 1)])));
    Ok(())
}

/// So long that fetching it is worth a stream.
const WIDE: usize = 20_000;

/// Gives 720 over each batch's first element, and so fails on a batch of zeros.
fn dividing(device: &Device, sink: Sink, batches: &[i32]) -> Result<(Executable, TensorQueue)> {
    let queue = TensorQueue::new(device, &[TensorType::new(DType::I32, [WIDE])?], 8)?;
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [WIDE])
        .weight("zero", Tensor::scalar(0i64))
        .weight("top", Tensor::scalar(720))
        .node(Node::new("Gather", &["x", "zero"], &["first"]))
        .node(Node::new("Div", &["top", "first"], &["y"]));
    let executable = model.output("y").build()?.compile(&on(device).sink(sink.feed(&queue, &["x"])))?;
    assert!(executable.plan().prefetches());
    batches.iter().try_for_each(|&value| put(&queue, value))?;
    Ok((executable, queue))
}

fn put(queue: &TensorQueue, value: i32) -> Result<()> {
    queue.put_from_host(&[Tensor::new([WIDE], vec![value; WIDE])?], None)
}

fn batches_fetched_ahead_of_a_failed_step_go_back_to_their_queue(device: &Device) -> Result<()> {
    let results = TensorArray::growable(device, &int_type())?;
    let (mut executable, queue) = dividing(device, Sink::new(100).collect("y", &results), &[1, 0, 2, 3, 0])?;
    queue.put_break(None).and(put(&queue, 4)).and(queue.finish())?;
    let mut launch =
        || executable.launch(&Tensors::new()).map(|launched| launched.steps()).map_err(|error| error.step());
    assert_eq!((launch(), queue.len()?), (Err(Some(1)), 5));
    assert_eq!((launch(), queue.len()?), (Err(Some(2)), 2));
    assert_eq!([launch(), launch(), launch()], [Ok(0), Ok(1), Ok(0)]);
    assert_eq!(results.stack_to_host()?.values::<i32>()?, [720, 360, 240, 180]);
    Ok(())
}

/// The step cannot fail until the test closes its queue of results, by when the feed has been emptied.
fn batches_fetched_ahead_of_a_failed_collector_go_back_to_their_queue(device: &Device) -> Result<()> {
    let results = TensorQueue::new(device, &[int_type()], 1)?;
    results.put_from_host(&[Tensor::scalar(0)], None)?;
    let (mut executable, queue) = dividing(device, Sink::new(2).forward(&["y"], &results), &[1, 2])?;
    let has_threads = device.name() != "sim";
    let outcome = std::thread::scope(|scope| {
        let refill = scope.spawn(|| {
            while has_threads && !queue.is_empty()? {
                std::thread::yield_now();
            }
            (3..9).try_for_each(|value| put(&queue, value)).and(results.close())
        });
        let outcome = executable.launch(&Tensors::new());
        refill.join().unwrap().and(outcome)
    });
    assert_fails(outcome, ErrorKind::Closed, "step 0 of the launch");

    let stream = device.create_stream()?;
    assert_eq!((ints(&stream, &queue.get(&stream, None)?[0])?, queue.len()?), (vec![2; WIDE], 7));
    for value in 2..5 {
        assert_eq!(queue.pop_to_host(None)?[0].values::<i32>()?[WIDE - 1], value);
    }
    Ok(())
}

fn a_batch_is_not_lost_when_a_later_fetch_finds_none(device: &Device) -> Result<()> {
    let (mut graph, queue) = (KernelGraphBuilder::new(), TensorQueue::new(device, &[int_type()], 1)?);
    let (x, y) = (graph.input("x", &int_type()), graph.output("y", &int_type()));
    graph.fetch("none", 1, [], [], |[], []| Ok(false));
    graph.kernel("idle", 1, [x], [y], |[_], [_]| Ok(()));
    let mut executable = graph.compile(&on(device).sink(Sink::new(2).feed(&queue, &["x"])))?;
    queue.put_from_host(&[Tensor::scalar(1)], None)?;
    assert_eq!((executable.launch(&Tensors::new())?.steps(), queue.len()?), (0, 1));
    queue.put_from_host(&[Tensor::scalar(2)], None)?;
    assert_eq!((queue.len()?, queue.pop_to_host(None)?), (2, vec![Tensor::scalar(1)]));
    executable.launch(&Tensors::new())?;
    queue.clear()?;
    assert!(queue.is_empty()?);
    Ok(())
}

fn a_batch_in_an_output_or_from_a_cursor_in_the_state_is_kept_too(device: &Device) -> Result<()> {
    let mut graph = KernelGraphBuilder::new();
    let (input, y) = (graph.input("x", &int_type()), graph.output("y", &int_type()));
    let cursor = graph.parameter("cursor", &Tensor::scalar(0));
    graph.fetch("count", 1, [], [cursor, y], |[], [cursor, y]| {
        let cursor = &mut cursor.values::<i32>()?[0];
        *cursor += 1;
        y.values::<i32>()?[0] = 10 * *cursor;
        Ok(true)
    });
    graph.fetch("gate", 1, [input, y], [], |[input, _], []| Ok(input.values::<i32>()?[0] == 1));
    graph.kernel("idle", 1, [y], [], |[_], []| Ok(()));
    let mut executable = graph.compile(&on(device))?;
    let step = |executable: &mut Executable, gate: i32| {
        let mut y = [0];
        executable.run_into(&[(&[gate]).into()], &mut [(&mut y).into()]).ok().map(|()| y[0])
    };
    let found = [0, 0, 1, 1, 0].map(|gate| step(&mut executable, gate));
    assert_eq!(found, [None, None, Some(10), Some(20), None]);
    executable.set_state(&scalars([("cursor", 7)]))?;
    assert_eq!(step(&mut executable, 1), Some(80));
    Ok(())
}
