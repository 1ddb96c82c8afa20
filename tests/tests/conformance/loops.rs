//! Sunk loops, with their queues and arrays.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use anabranch::*;

use crate::support::*;

on_every_device!(
    one_plan_serves_every_sink_size,
    each_way_for_data_to_end_is_told_apart,
    chunks_take_every_batch_once,
    a_stream_can_feed_the_loop_and_a_queue_can_drain_it,
    a_flag_stops_the_loop_at_a_step_boundary,
    an_output_stops_the_loop_and_takes_no_further_batch,
    a_models_own_loop_runs_until_its_condition_fails,
    a_failed_step_is_named_and_the_next_launch_works,
    ones_own_fetch_runs_one_step_ahead_and_no_further,
    a_step_on_several_streams_sees_the_whole_step_before,
    mismatched_containers_are_refused,
    trace_points_show_in_the_trace_and_a_misspelt_one_is_an_error,
);

/// So long that fetching it is worth a stream.
const WIDE: usize = 20_000;

/// Adds each batch to `sum`, and gives the old sum's first element over that of the batch.
fn summing(len: usize) -> Model {
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [Dim::from("n")])
        .input("sum", DType::I32, [len])
        .weight("zero", Tensor::scalar(0i64));
    let model = model.node(Node::new("Add", &["sum", "x"], &["next"]).named("add")).node(Node::new(
        "Div",
        &["sum", "x"],
        &["ratios"],
    ));
    let model = model.node(Node::new("Gather", &["ratios", "zero"], &["ratio"])).node(Node::new(
        "Gather",
        &["x", "zero"],
        &["seen"],
    ));
    model.output("next").output("ratio").output("seen").build().unwrap()
}

struct Rig {
    executable: Executable,
    queue: TensorQueue,
    seen: TensorArray,
    len: usize,
}

impl Rig {
    fn new(device: &Device, len: usize, sink: Sink) -> Result<Self> {
        let queue = TensorQueue::new(device, &[TensorType::new(DType::I32, [len])?], 8)?;
        let seen = TensorArray::growable(device, &int_type())?;
        let options = CompileOptions::new().device(device.clone()).streams(2).pair("sum", "next");
        let executable =
            summing(len).compile(&options.sink(sink.feed(&queue, &["x"]).collect("seen", &seen)))?;
        let planned = if len == WIDE { LoopForm::Prefetching } else { LoopForm::Sunk };
        assert_eq!(
            (executable.loop_form(), executable.plan().prefetches()),
            (form_on(device, planned, LoopForm::WhileNode), len == WIDE)
        );
        Ok(Self { executable, queue, seen, len })
    }

    fn batch(&self, value: i32) -> Tensor {
        Tensor::from_fn([self.len], |_| value).unwrap()
    }

    fn put(&self, values: impl IntoIterator<Item = i32>) -> Result<()> {
        values.into_iter().try_for_each(|value| self.queue.put_from_host(&[self.batch(value)], None))
    }

    /// The batches that a launch trained on, and why there were no more.
    fn launch(&mut self) -> Result<(Vec<i32>, String)> {
        self.seen.clear()?;
        let launched = self.executable.launch(&Tensors::new())?;
        let seen = self.seen.stack_to_host()?.values::<i32>()?.to_vec();
        assert_eq!(launched.steps() as usize, seen.len());
        Ok((
            seen,
            if let End::ProducerFailed(cause) = launched.end() {
                cause.to_string()
            } else {
                format!("{:?}", launched.end())
            },
        ))
    }

    fn assert_sum(&mut self, sum: i32) {
        assert_eq!(self.executable.state().unwrap().get("sum"), Some(&self.batch(sum)));
    }
}

fn one_plan_serves_every_sink_size(device: &Device) -> Result<()> {
    for len in [1, WIDE] {
        let mut rig = Rig::new(device, len, Sink::new(1))?;
        rig.put(1..=8)?;
        for (size, seen) in [(1, vec![1]), (3, vec![2, 3, 4]), (2, vec![5, 6])] {
            rig.executable.set_sink_size(size)?;
            assert_eq!(
                (rig.launch()?, rig.queue.len()?),
                ((seen.clone(), "Limit".into()), 8 - seen[seen.len() - 1] as usize)
            );
        }
        rig.queue.finish().and(rig.executable.set_sink_size(u32::MAX))?;
        assert_eq!((rig.launch()?, rig.executable.plans_made()), ((vec![7, 8], "EndOfData".into()), 1));
        assert_eq!(rig.executable.results().unwrap().get("ratio"), Some(&Tensor::scalar(28 / 8)));

        // A run bypasses the queue and the array, on a plan of its own and the same state.
        let short = Tensors::from([("x", Tensor::new([1], vec![4])?)]);
        assert_eq!(rig.executable.run(&short)?.get("ratio"), Some(&Tensor::scalar(9)));
        assert_eq!(rig.seen.len()?, 2);
        rig.assert_sum(40);
    }
    Ok(())
}

fn each_way_for_data_to_end_is_told_apart(device: &Device) -> Result<()> {
    type Ending = fn(&TensorQueue) -> Result<()>;
    let endings: [(Ending, &str); 3] = [
        (TensorQueue::finish, "EndOfData"),
        (|queue| queue.fail("no disk"), "the queue's producer failed: no disk"),
        (|_| Ok(()), "Stalled"),
    ];
    for (len, batches) in [(1, 3), (1, 0), (WIDE, 3), (WIDE, 0)] {
        for (end, outcome) in endings {
            let mut rig = Rig::new(device, len, Sink::new(4).patience(BRIEF))?;
            rig.put(1..=batches).and(end(&rig.queue))?;
            assert_eq!(
                [rig.launch()?, rig.launch()?],
                [((1..=batches).collect(), outcome.into()), (vec![], outcome.into())]
            );
            rig.assert_sum((1..=batches).sum());
        }
    }
    let mut rig = Rig::new(device, WIDE, Sink::new(4))?;
    let queue = rig.queue.clone();
    let closer = std::thread::spawn(move || {
        std::thread::sleep(BRIEF);
        queue.close()
    });
    assert_eq!(rig.launch()?, (vec![], "the queue is closed".into()));
    closer.join().unwrap()
}

fn chunks_take_every_batch_once(device: &Device) -> Result<()> {
    assert_fails(Rig::new(device, 1, Sink::new(0)).map(drop), ErrorKind::Invalid, "the sink size is 0");
    for (size, chunks) in
        [(2, vec![vec![1, 2], vec![3, 4], vec![5], vec![6]]), (8, vec![vec![1, 2, 3, 4, 5], vec![6]])]
    {
        let mut rig = Rig::new(device, WIDE, Sink::new(size))?;
        rig.put(1..=5).and(rig.queue.put_break(None)).and(rig.put([6])).and(rig.queue.finish())?;
        chunks.into_iter().try_for_each(|chunk| rig.launch().map(|(seen, _)| assert_eq!(seen, chunk)))?;
        assert_fails(rig.executable.set_sink_size(0), ErrorKind::Invalid, "the sink size is 0");
    }
    Ok(())
}

fn a_stream_can_feed_the_loop_and_a_queue_can_drain_it(device: &Device) -> Result<()> {
    let results = TensorQueue::new(device, &[int_type(), int_type()], 1)?;
    let mut rig = Rig::new(device, WIDE, Sink::new(4).forward(&["seen", "ratio"], &results))?;
    let (stream, x) = (device.create_stream()?, device.upload(&rig.batch(0))?);
    stream.pause(BRIEF)?;
    (1..=4).try_for_each(|digit| append(&stream, &x, digit).and(rig.queue.put(&stream, &[&x], None)))?;
    let drained = std::thread::scope(|scope| {
        let drain = scope.spawn(|| (0..4).map(|_| results.pop_to_host(None)).collect::<Result<Vec<_>>>());
        rig.launch().and(drain.join().unwrap())
    })?;
    assert_eq!(drained, [1, 12, 123, 1234].map(|seen| [seen, 0].map(Tensor::scalar)));
    assert_eq!(ints(&stream, &rig.seen.stack(&stream)?)?, [1, 12, 123, 1234]);

    let mut rig = Rig::new(device, 1, Sink::new(2).forward(&["seen", "ratio"], &results).patience(BRIEF))?;
    rig.put(1..=2)?;
    assert_fails(
        rig.launch(),
        ErrorKind::Timeout,
        "step 1 of the launch: kernel \"forward seen, ratio\": the queue is still full",
    );
    Ok(())
}

fn a_flag_stops_the_loop_at_a_step_boundary(device: &Device) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    let mut rig = Rig::new(device, WIDE, Sink::new(100).stop_when(Arc::clone(&stop)))?;
    rig.put(1..=3)?;
    let queue = rig.queue.clone();
    let stopper = std::thread::spawn(move || {
        while !queue.is_empty().unwrap() {
            std::thread::yield_now();
        }
        stop.store(true, Ordering::Relaxed);
    });
    assert_eq!(rig.launch()?, (vec![1, 2, 3], "Stopped".into()));
    stopper.join().unwrap();
    rig.put([4])?;
    assert_eq!((rig.launch()?, rig.queue.len()?), ((vec![], "Stopped".into()), 1));
    rig.assert_sum(6);
    Ok(())
}

fn a_failed_step_is_named_and_the_next_launch_works(device: &Device) -> Result<()> {
    for len in [1, WIDE] {
        let mut rig = Rig::new(device, len, Sink::new(3))?;
        rig.put([5, 5, 0])?;
        assert_fails(rig.launch(), ErrorKind::Invalid, "step 2 of the launch: kernel \"ratios");
        rig.executable.set_state(&[("sum", rig.batch(0))].into()).and(rig.put(1..=3))?;
        assert_eq!(rig.launch()?, (vec![1, 2, 3], "Limit".into()));
        rig.assert_sum(6);
    }
    Ok(())
}

fn ones_own_fetch_runs_one_step_ahead_and_no_further(device: &Device) -> Result<()> {
    let (mut graph, fetched) = (KernelGraphBuilder::new(), Arc::new(AtomicI32::new(0)));
    let (batch, digits) =
        (graph.feature("batch", &int_type()), graph.parameter("digits", &Tensor::scalar(0)));
    let (counter, seen) = (Arc::clone(&fetched), Arc::clone(&fetched));
    graph.fetch("count", 100_000, [], [batch], move |[], [batch]| {
        let number = counter.fetch_add(1, Ordering::Relaxed) + 1;
        batch.values::<i32>()?[0] = number;
        Ok(number <= 7)
    });
    let has_threads = device.name() != "sim";
    graph.kernel("append", 100_000, [batch], [digits], move |[batch], [digits]| {
        let (number, digits) = (batch.values::<i32>()?[0], digits.values::<i32>()?);
        // This would never end if the next fetch had to wait for this step.
        while has_threads && number % 5 != 0 && seen.load(Ordering::Relaxed) == number {
            std::thread::yield_now();
        }
        assert!(seen.load(Ordering::Relaxed) <= number + 1);
        digits[0] = digits[0] * 10 + number;
        Ok(())
    });
    let mut executable =
        graph.compile(&CompileOptions::new().device(device.clone()).streams(2).sink(Sink::new(5)))?;
    assert_eq!((executable.launch(&Tensors::new())?.steps(), fetched.load(Ordering::Relaxed)), (5, 5));
    assert!(matches!(executable.launch(&Tensors::new())?.end(), End::EndOfData));
    assert_eq!(executable.state()?.get("digits"), Some(&Tensor::scalar(1_234_567)));
    assert_fails(executable.run(&Tensors::new()), ErrorKind::EndOfData, "no batch");
    Ok(())
}

/// Each of three streams sets its own cell from its neighbour's old value.
fn a_step_on_several_streams_sees_the_whole_step_before(device: &Device) -> Result<()> {
    let mut expected = [1i32, 2, 3];
    for size in [1, 2, 70] {
        let (mut graph, start) = (KernelGraphBuilder::new(), Tensor::new([3], expected.to_vec())?);
        let (cells, next) = (graph.parameter("cells", &start), graph.feature("next", start.ty()));
        for (source, target, shift) in [(cells, next, 1), (next, cells, 0)] {
            for cell in 0..3 {
                let from = (cell + shift) % 3;
                graph.pin(Some(cell as u32));
                graph.kernel(
                    "mix",
                    10,
                    [source.range(from..from + 1)],
                    [target.range(cell..cell + 1)],
                    |[from], [to]| {
                        to.values::<i32>()?[0] = (from.values::<i32>()?[0] * 3 + 1) % 1009;
                        Ok(())
                    },
                );
            }
        }
        let mut executable =
            graph.compile(&CompileOptions::new().device(device.clone()).sink(Sink::new(size)))?;
        executable.set_sink_size(70)?;
        let planned = if size == 1 { LoopForm::Replay } else { LoopForm::Sunk };
        assert_eq!(executable.loop_form(), form_on(device, planned, LoopForm::StreamReplay));
        assert_eq!((executable.launch(&Tensors::new())?.steps(), executable.plan().streams()), (70, 3));
        (0..70)
            .for_each(|_| expected = [1, 2, 0].map(|from| ((expected[from] * 3 + 1) % 1009 * 3 + 1) % 1009));
        assert_eq!(executable.state()?.get("cells").unwrap().values::<i32>()?, expected);
    }
    Ok(())
}

fn mismatched_containers_are_refused(device: &Device) -> Result<()> {
    let compile =
        |sink: Sink| summing(1).compile(&CompileOptions::new().device(device.clone()).dim("n", 1).sink(sink));
    let (row, other) = (TensorType::new(DType::I32, [1])?, Device::cpu());
    let (queue, array) = (
        TensorQueue::new(device, std::slice::from_ref(&row), 1)?,
        TensorArray::fixed(device, &int_type(), 1)?,
    );
    for (sink, words) in [
        (Sink::new(2).feed(&queue, &["y"]), "no input \"y\""),
        (Sink::new(2).feed(&queue, &["x", "sum"]), "have 1 tensor(s)"),
        (Sink::new(2).feed(&TensorQueue::new(&other, &[row], 1)?, &["x"]), "another device"),
        (Sink::new(2).collect("next", &array), "its array holds int32 []"),
        (Sink::new(2).collect("loss", &array), "no output \"loss\""),
        (Sink::new(2).collect("seen", &array).collect("ratio", &array), "twice"),
        (Sink::new(2).forward(&["seen"], &queue), "its queue holds int32 [1]"),
    ] {
        assert_fails(compile(sink), ErrorKind::Invalid, words);
    }
    let ones = Tensors::from(["x", "sum"].map(|name| (name, Tensor::new([1], vec![1]).unwrap())));
    assert_fails(
        compile(Sink::new(2).collect("seen", &array))?.launch(&ones),
        ErrorKind::Invalid,
        "2 needed, 1 available",
    );
    Ok(())
}

fn trace_points_show_in_the_trace_and_a_misspelt_one_is_an_error(device: &Device) -> Result<()> {
    let options = CompileOptions::new().device(device.clone()).dim("n", 1).sink(Sink::new(3));
    let compile = |points| summing(1).compile(&options.clone().trace_points(points));
    let points = TracePoints::new;
    for misspelt in [
        points().forward_start("ad"),
        points().backward_end("ad"),
        points().step_end("ad"),
        points().around("ad"),
    ] {
        assert_fails(compile(misspelt), ErrorKind::Invalid, "the trace point \"ad\" names no kernel");
    }
    let mut executable = compile(points().around("add"))?;
    executable.start_trace();
    executable.launch(&Tensors::from(["x", "sum"].map(|name| (name, Tensor::new([1], vec![1]).unwrap()))))?;
    let trace = executable.take_trace().to_json();
    for name in ["forward start", "before add", "add", "after add", "backward end", "step end"] {
        assert_eq!(trace.matches(&format!("\"name\":\"{name}\"")).count(), 3, "{name}");
    }
    Ok(())
}

fn an_output_stops_the_loop_and_takes_no_further_batch(device: &Device) -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [WIDE])
        .input("sum", DType::I32, [WIDE])
        .weight("zero", Tensor::scalar(0i64))
        .weight("limit", Tensor::scalar(5))
        .node(Node::new("Add", &["sum", "x"], &["next"]))
        .node(Node::new("Gather", &["next", "zero"], &["first"]))
        .node(Node::new("Less", &["limit", "first"], &["done"]))
        .output("next")
        .output("done")
        .build()?;
    let queue = TensorQueue::new(device, &[TensorType::new(DType::I32, [WIDE])?], 8)?;
    let compile = |flag| {
        let options = CompileOptions::new().device(device.clone()).streams(2).pair("sum", "next");
        model.compile(&options.sink(Sink::new(3).feed(&queue, &["x"]).until(flag)))
    };
    assert_fails(compile("next"), ErrorKind::Invalid, "not one bool");
    let mut executable = compile("done")?;
    for value in [2, 4, -3, 1, 9, -20, 1, 1] {
        queue.put_from_host(&[Tensor::from_fn([WIDE], |_| value)?], None)?;
    }
    // The second launch is done just as it reaches its limit.
    for (steps, is_done, sum) in [(2, true, 6), (3, true, 13), (3, false, -5)] {
        let launched = executable.launch(&Tensors::new())?;
        assert_eq!((launched.steps(), matches!(launched.end(), End::Done)), (steps, is_done));
        assert_eq!(executable.state()?.get("sum").unwrap().values::<i32>()?[WIDE - 1], sum);
    }
    Ok(())
}

fn a_models_own_loop_runs_until_its_condition_fails(device: &Device) -> Result<()> {
    let body =
        [Node::new("Add", &["v", "x"], &["next"]), Node::new("Less", &["next", "limit"], &["goes_on"])];
    let body = Subgraph::new(&["i", "condition", "v"], body, &["goes_on", "next", "v"]);
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [1])
        .weight("limit", Tensor::scalar(10))
        .node(Node::new("Loop", &["", "", "x"], &["y", "history"]).attribute("body", body))
        .output("y")
        .output("history");
    let mut executable = model.build()?.compile(&CompileOptions::new().device(device.clone()))?;
    for (x, y, history) in [(3, 12, &[3, 6, 9][..]), (5, 10, &[5])] {
        let outputs = executable.run(&[("x", Tensor::new([1], vec![x])?)].into())?;
        assert_eq!(outputs.get("y").unwrap().values::<i32>()?, [y]);
        assert_eq!(outputs.get("history").unwrap().values::<i32>()?, history);
    }
    assert!(executable.segments().any(Plan::is_loop));
    Ok(())
}
