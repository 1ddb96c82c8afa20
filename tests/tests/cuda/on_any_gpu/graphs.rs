//! The forms of a plan, and the rings that feed a loop.

use std::time::Duration;

use anabranch::*;
use anabranch_tests::{assert_fails, digits};

crate::gpu_tests!(3;
    the_report_names_the_form_and_why,
    each_set_of_device_tensors_gets_the_right_graph,
    long_loops_take_every_batch_once_in_either_form,
    the_next_batch_may_wait_for_this_steps_result,
    a_failed_step_keeps_the_results_before_it_in_either_form,
);

fn on(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone())
}

fn the_report_names_the_form_and_why(device: &Device) -> Result<()> {
    let (model, images, _) = digits(1);
    let mut executable = model.compile(&on(device).inputs(&images))?;
    let outputs = executable.run(&images)?.clone();
    assert_eq!((executable.loop_form(), executable.fallback()), (LoopForm::GraphReplay, None));
    executable.start_trace();
    assert_eq!(*executable.run(&images)?, outputs);
    assert!(
        executable.loop_form() == LoopForm::StreamReplay && executable.fallback().unwrap().contains("traced")
    );

    let mut graph = KernelGraphBuilder::new();
    graph.kernel("log", 1, [], [], |[], []| Ok(()));
    assert_eq!(
        graph.compile(&on(device))?.fallback(),
        Some("kernel \"log\" is Rust code, which a graph cannot hold")
    );
    Ok(())
}

fn each_set_of_device_tensors_gets_the_right_graph(device: &Device) -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [0; 0])
        .node(Node::new("Neg", &["x"], &["y"]))
        .output("y");
    let (mut executable, stream) = (model.build()?.compile(&on(device))?, device.create_stream()?);
    let tensors = (0..11).map(|value| device.upload(&Tensor::scalar(value))).collect::<Result<Vec<_>>>()?;
    let y = device.allocate(tensors[0].ty())?;
    for value in (0..11).chain((0..11).rev()) {
        executable.run_on_device(&stream, &[&tensors[value]], &[&y])?;
        assert_eq!(y.read()?, Tensor::scalar(-(value as i32)));
    }
    Ok(())
}

/// The state becomes three times itself plus the batch's last element, and `seen` is 60 over that element.
fn folding(device: &Device, len: usize, sink: Sink, is_looped: bool) -> Result<(Executable, TensorQueue)> {
    let model = ModelBuilder::new(20).input("x", DType::I32, [len]).input("state", DType::I32, [0; 0]);
    let model = model
        .weight("last", Tensor::scalar(-1i64))
        .weight("three", Tensor::scalar(3))
        .weight("top", Tensor::scalar(60));
    let nodes = [
        ("Gather", ["x", "last"], "own"),
        ("Mul", ["state", "three"], "old"),
        ("Add", ["old", "own"], "next"),
        ("Div", ["top", "own"], "seen"),
    ];
    let model = nodes
        .iter()
        .fold(model, |model, (op_type, inputs, output)| model.node(Node::new(op_type, inputs, &[output])));
    let queue = TensorQueue::new(device, &[TensorType::new(DType::I32, [len])?], 5)?;
    let options = on(device).pair("state", "next").sink(sink.feed(&queue, &["x"])).device_loop(is_looped);
    let executable = model.output("next").output("seen").build()?.compile(&options)?;
    assert_eq!(executable.loop_form(), if is_looped { LoopForm::WhileNode } else { LoopForm::GraphReplay });
    Ok((executable, queue))
}

fn put(queue: &TensorQueue, value: i32) -> Result<()> {
    queue.put_from_host(&[Tensor::from_fn(queue.types()[0].shape(), |_| value)?], None)
}

fn scalar_type() -> TensorType {
    Tensor::scalar(0).ty().clone()
}

/// The rings wrap round, the widest batch is uploaded ahead, and the producer's naps outlast the device's patience.
fn long_loops_take_every_batch_once_in_either_form(device: &Device) -> Result<()> {
    let values: Vec<_> = (0..150).map(|at| at * at % 7 + 1).collect();
    for (len, is_looped) in [(3, true), (3, false), (70_001, true), (70_001, false)] {
        let seen = TensorArray::growable(device, &scalar_type())?;
        let (mut executable, queue) =
            folding(device, len, Sink::new(1000).collect("seen", &seen), is_looped)?;
        let launched = std::thread::scope(|scope| {
            scope.spawn(|| {
                for part in values.chunks(70) {
                    part.iter().for_each(|&value| put(&queue, value).unwrap());
                    std::thread::sleep(Duration::from_millis(30));
                }
                queue.finish().unwrap();
            });
            executable.launch(&Tensors::new())
        })?;
        let state = values.iter().fold(0i32, |state, value| state.wrapping_mul(3).wrapping_add(*value));
        assert_eq!((launched.steps(), executable.state()?.get("state")), (150, Some(&Tensor::scalar(state))));
        assert!(
            seen.stack_to_host()?.values::<i32>()?.iter().copied().eq(values.iter().map(|value| 60 / value))
        );
    }
    Ok(())
}

/// The producer also frees device memory, which waits for the whole device.
fn the_next_batch_may_wait_for_this_steps_result(device: &Device) -> Result<()> {
    let results = TensorQueue::new(device, &[scalar_type()], 1)?;
    let (mut executable, queue) = folding(device, 1, Sink::new(6).forward(&["seen"], &results), true)?;
    let answer = |value: i32, _| {
        put(&queue, value)?;
        drop(device.allocate(&scalar_type())?);
        Ok::<_, Error>(results.pop_to_host(None)?[0].values::<i32>()?[0] + 1)
    };
    let last = std::thread::scope(|scope| {
        let producer = scope.spawn(|| (0..6).try_fold(2, answer));
        executable.launch(&Tensors::new()).and(producer.join().unwrap())
    })?;
    assert_eq!(last, (0..6).fold(2, |value, _| 60 / value + 1));
    Ok(())
}

fn a_failed_step_keeps_the_results_before_it_in_either_form(device: &Device) -> Result<()> {
    for is_looped in [true, false] {
        let seen = TensorArray::growable(device, &scalar_type())?;
        let (mut executable, queue) = folding(device, 1, Sink::new(100).collect("seen", &seen), is_looped)?;
        [1, 2, 0, 3].into_iter().try_for_each(|value| put(&queue, value))?;
        assert_fails(
            executable.launch(&Tensors::new()),
            ErrorKind::Invalid,
            "step 2 of the launch: kernel \"seen",
        );
        queue.clear().and(put(&queue, 4)).and(queue.finish())?;
        assert_eq!(executable.launch(&Tensors::new())?.steps(), 1);
        assert_eq!(seen.stack_to_host()?.values::<i32>()?, [60, 30, 15]);
    }
    Ok(())
}
