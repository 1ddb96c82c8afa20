//! Loops whose steps overlap. Only the CPU runs them so, and every device gives the same results.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use anabranch::*;
use anabranch_tests::{layer_chain, random};

use crate::support::*;

on_every_device!(
    a_chain_overlaps_its_steps_wherever_the_data_ends,
    a_producer_may_wait_for_each_steps_output,
    a_failure_leaves_the_steps_before_whole_and_the_later_batches_unused,
    ones_own_fetch_keeps_every_batch_in_flight,
    a_stop_lets_the_steps_in_flight_finish,
);

/// A stage fails once on this batch.
const BAD: i32 = 13;

/// Adds three stages that turn `x` into `1000 x + 123`, and sum that. The last fails on [`BAD`], once later steps have
/// begun if they can.
fn add_stages(graph: &mut KernelGraphBuilder, device: &Device, x: Operand) {
    let [a, b] = ["a", "b"].map(|name| graph.feature(name, &int_type()));
    let (y, sum) = (graph.output("y", &int_type()), graph.parameter("sum", &Tensor::scalar(0)));
    let (latest, overlaps) = (Arc::new(AtomicI32::new(0)), device.name() == "cpu");
    let begun = Arc::clone(&latest);
    graph.kernel("first", 100_000, [x], [a], move |[x], [a]| {
        begun.store(x.values::<i32>()?[0], Ordering::Relaxed);
        a.values::<i32>()?[0] = x.values::<i32>()?[0] * 10 + 1;
        Ok(())
    });
    graph.kernel("second", 100_000, [a], [b], |[a], [b]| {
        b.values::<i32>()?[0] = a.values::<i32>()?[0] * 10 + 2;
        Ok(())
    });
    graph.kernel("third", 100_000, [b], [y, sum], move |[b], [y, sum]| {
        let value = b.values::<i32>()?[0] * 10 + 3;
        if value == result(BAD) {
            while overlaps && latest.load(Ordering::Relaxed) < BAD + 2 {
                std::thread::yield_now();
            }
            return Err("a bad batch".into());
        }
        y.values::<i32>()?[0] = value;
        sum.values::<i32>()?[0] += value;
        Ok(())
    });
}

fn result(x: i32) -> i32 {
    1000 * x + 123
}

fn compile(graph: KernelGraphBuilder, device: &Device, sink: Sink) -> Result<Executable> {
    let executable = graph.compile(&CompileOptions::new().device(device.clone()).streams(3).sink(sink))?;
    assert_eq!(executable.loop_form() == LoopForm::Pipelined, device.name() == "cpu");
    Ok(executable)
}

struct Rig {
    executable: Executable,
    queue: TensorQueue,
    results: TensorArray,
}

impl Rig {
    fn new(device: &Device, sink: Sink) -> Result<Self> {
        let mut graph = KernelGraphBuilder::new();
        let x = graph.input("x", &int_type());
        add_stages(&mut graph, device, x);
        Self::around(graph, device, sink)
    }

    fn around(graph: KernelGraphBuilder, device: &Device, sink: Sink) -> Result<Self> {
        let (queue, results) =
            (TensorQueue::new(device, &[int_type()], 16)?, TensorArray::growable(device, &int_type())?);
        let executable = compile(graph, device, sink.feed(&queue, &["x"]).collect("y", &results))?;
        Ok(Self { executable, queue, results })
    }

    fn put(&self, values: impl IntoIterator<Item = i32>) -> Result<()> {
        values.into_iter().try_for_each(|value| self.queue.put_from_host(&[Tensor::scalar(value)], None))
    }

    fn launch(&mut self) -> Result<Launched> {
        self.executable.launch(&Tensors::new())
    }
}

fn assert_collected(results: &TensorArray, batches: impl IntoIterator<Item = i32>) -> Result<()> {
    assert_eq!(results.stack_to_host()?.values::<i32>()?, Vec::from_iter(batches.into_iter().map(result)));
    Ok(())
}

fn a_chain_overlaps_its_steps_wherever_the_data_ends(device: &Device) -> Result<()> {
    let mut rig = Rig::new(device, Sink::new(7))?;
    rig.put(1..=9)?;
    rig.queue.finish()?;
    assert_eq!([rig.launch()?.steps(), rig.launch()?.steps(), rig.launch()?.steps()], [7, 2, 0]);
    assert_eq!(rig.executable.state()?, scalars([("sum", (1..=9).map(result).sum())]));
    assert_eq!(rig.executable.results(), Some(&scalars([("y", result(9))])));
    assert_collected(&rig.results, 1..=9)
}

fn a_producer_may_wait_for_each_steps_output(device: &Device) -> Result<()> {
    // The simulator has no second thread for a producer.
    if device.name() != "cpu" {
        return Ok(());
    }
    let answers = TensorQueue::new(device, &[int_type()], 1)?;
    let Rig { mut executable, queue, .. } = Rig::new(device, Sink::new(6).forward(&["y"], &answers))?;
    let launcher = std::thread::spawn(move || executable.launch(&Tensors::new()));
    for x in 1..=6 {
        queue.put_from_host(&[Tensor::scalar(x)], None)?;
        assert_eq!(answers.pop_to_host(None)?, [Tensor::scalar(result(x))]);
    }
    assert_eq!(launcher.join().unwrap()?.steps(), 6);
    Ok(())
}

fn a_failure_leaves_the_steps_before_whole_and_the_later_batches_unused(device: &Device) -> Result<()> {
    let mut rig = Rig::new(device, Sink::new(100))?;
    rig.put(10..=19)?;
    rig.queue.finish()?;
    assert_eq!(rig.launch().unwrap_err().step(), Some(3));
    assert_collected(&rig.results, 10..BAD)?;
    rig.executable.reset();
    assert!(matches!(rig.launch()?.end(), End::EndOfData));
    assert_collected(&rig.results, (10..=19).filter(|&x| x != BAD))
}

fn ones_own_fetch_keeps_every_batch_in_flight(device: &Device) -> Result<()> {
    let (mut graph, next) = (KernelGraphBuilder::new(), AtomicI32::new(10));
    let x = graph.feature("x", &int_type());
    graph.fetch("count", 5_000, [], [x], move |[], [x]| {
        x.values::<i32>()?[0] = next.fetch_add(1, Ordering::Relaxed);
        Ok(true)
    });
    add_stages(&mut graph, device, x);
    let results = TensorArray::growable(device, &int_type())?;
    let mut executable = compile(graph, device, Sink::new(100).collect("y", &results))?;
    assert_eq!(executable.launch(&Tensors::new()).unwrap_err().step(), Some(3));
    executable.set_state(&scalars([("sum", 0)]))?;
    for steps in [1, 5] {
        executable.set_sink_size(steps)?;
        executable.launch(&Tensors::new())?;
    }
    assert_collected(&results, (10..=19).filter(|&x| x != BAD))
}

fn a_stop_lets_the_steps_in_flight_finish(device: &Device) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    let (mut graph, flag) = (KernelGraphBuilder::new(), Arc::clone(&stop));
    let (x, checked) = (graph.input("x", &int_type()), graph.feature("checked", &int_type()));
    graph.kernel("watch", 1, [x], [checked], move |[x], [checked]| {
        checked.values::<i32>()?[0] = x.values::<i32>()?[0];
        flag.fetch_or(x.values::<i32>()?[0] == 3, Ordering::Relaxed);
        Ok(())
    });
    add_stages(&mut graph, device, checked);
    let mut rig = Rig::around(graph, device, Sink::new(100).stop_when(Arc::clone(&stop)))?;
    rig.put(1..=12)?;
    rig.queue.finish()?;
    let stopped = rig.launch()?;
    assert_collected(&rig.results, 1..=stopped.steps() as i32)?;
    assert!(device.name() != "cpu" || matches!((stopped.end(), stopped.steps()), (End::Stopped, 3..=8)));
    stop.store(false, Ordering::Relaxed);
    rig.launch()?;
    assert_collected(&rig.results, 1..=12)
}

#[test]
fn a_models_steps_have_the_same_bits_in_flight_as_one_by_one() -> Result<()> {
    let (nodes, weights) = layer_chain("x", "y");
    let model = ModelBuilder::new(20).input("x", DType::F32, [4, 64]).weight("w", weights);
    let model = nodes.into_iter().fold(model, ModelBuilder::node).output("y").build()?;
    let (device, ty) = (Device::cpu(), TensorType::new(DType::F32, [4, 64])?);
    let run = |sink_size| {
        let (queue, results) =
            (TensorQueue::new(&device, std::slice::from_ref(&ty), 20)?, TensorArray::growable(&device, &ty)?);
        let sink = Sink::new(sink_size).feed(&queue, &["x"]).collect("y", &results);
        let mut executable =
            model.compile(&CompileOptions::new().device(device.clone()).streams(2).sink(sink))?;
        (0..20).try_for_each(|seed| queue.put_from_host(&[random(&[4, 64], seed)], None))?;
        (0..20 / sink_size).try_for_each(|_| executable.launch(&Tensors::new()).map(drop))?;
        Ok::<_, Error>((executable.loop_form(), results.stack_to_host()?))
    };
    let (one_by_one, in_flight) = (run(1)?, run(20)?);
    assert_eq!((one_by_one.0, in_flight.0), (LoopForm::Sunk, LoopForm::Pipelined));
    assert_eq!(one_by_one.1, in_flight.1);
    Ok(())
}

#[test]
fn a_models_own_loop_overlaps_iterations_that_carry_little() -> Result<()> {
    let (chain, weights) = layer_chain("row", "y");
    let nodes = [Node::new("Gather", &["rows", "i"], &["row"])].into_iter().chain(chain);
    let body = Subgraph::new(&["i", "condition"], nodes, &["condition", "y"]);
    let model = ModelBuilder::new(20)
        .input("rows", DType::F32, [9, 4, 64])
        .input("count", DType::I64, [0; 0])
        .weight("w", weights)
        .node(Node::new("Loop", &["count", ""], &["history"]).attribute("body", body))
        .output("history")
        .build()?;
    let inputs = [("rows", random(&[9, 4, 64], 1)), ("count", Tensor::scalar(9i64))].into();
    let run = |streams| {
        let mut executable = model.compile(&CompileOptions::new().device(Device::cpu()).streams(streams))?;
        let outputs = executable.run(&inputs)?.clone();
        let is_pipelined = executable.segments().any(|plan| plan.verified().plan().is_pipelined());
        Ok::<_, Error>((is_pipelined, outputs))
    };
    let (one_by_one, in_flight) = (run(1)?, run(2)?);
    assert_eq!((one_by_one.0, in_flight.0), (false, true));
    assert_eq!(one_by_one.1, in_flight.1);
    Ok(())
}
