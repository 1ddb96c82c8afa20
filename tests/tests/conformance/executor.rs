//! State, memory classes, device buffers and the plan cache.

use std::sync::{Arc, Mutex};

use anabranch::*;
use anabranch_tests::{digits, random};

use crate::support::*;

on_every_device!(
    pairs_update_their_state_in_place,
    wrong_pairs_and_failed_plans_are_errors,
    memory_classes_are_known_before_running,
    graphs_take_turns_in_one_feature_region,
    device_tensors_are_used_where_they_are,
    the_plan_cache_is_bounded_and_shares_its_weights,
    each_init_graph_runs_exactly_when_it_must,
    only_the_update_waits_for_a_snapshot,
    hooks_surround_each_change_of_state,
    a_callers_bools_stay_bools_whatever_the_state_holds,
);

fn on(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone()).streams(3)
}

/// `(a, b)` becomes `(b, a + b)`, and `quotient` is the old `a` over `x`. `b` is a weight.
fn fibonacci() -> Model {
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [0; 0])
        .input("a", DType::I32, [0; 0])
        .weight("b", Tensor::scalar(1));
    let model = model.node(Node::new("Add", &["a", "b"], &["sum"])).node(Node::new(
        "Div",
        &["a", "x"],
        &["quotient"],
    ));
    model.output("sum").output("b").output("quotient").build().unwrap()
}

fn paired(device: &Device) -> CompileOptions {
    on(device).pair("b", "sum").pair("a", "b")
}

fn pairs_update_their_state_in_place(device: &Device) -> Result<()> {
    let (mut executable, one) = (fibonacci().compile(&paired(device))?, scalars([("x", 1)]));
    for expected in [0, 1, 1, 2, 3, 5] {
        assert_eq!(*executable.run(&one)?, scalars([("quotient", expected)]));
    }
    assert_eq!(executable.state()?, scalars([("b", 13), ("a", 8)]));
    assert_fails(
        executable.set_state(&[("a", Tensor::scalar(1)), ("b", Tensor::scalar(1f32))].into()),
        ErrorKind::Invalid,
        "\"b\"",
    );
    executable.set_state(&scalars([("b", 100)]))?;
    assert_eq!(*executable.run_shuffled(&one, 3)?, scalars([("quotient", 8)]));
    assert_eq!(executable.state()?, scalars([("b", 108), ("a", 100)]));

    let mut from_example = fibonacci().compile(&paired(device).inputs(&scalars([("a", 7)])))?;
    assert_eq!(from_example.state()?, scalars([("b", 1), ("a", 7)]));
    Ok(())
}

fn wrong_pairs_and_failed_plans_are_errors(device: &Device) -> Result<()> {
    let compile = |options: CompileOptions| fibonacci().compile(&options);
    assert_fails(compile(on(device).pair("c", "sum")), ErrorKind::Invalid, "no input \"c\"");
    assert_fails(compile(on(device).pair("a", "total")), ErrorKind::Invalid, "no output \"total\"");
    assert_fails(
        compile(on(device).pair("a", "sum").pair("x", "sum")),
        ErrorKind::Invalid,
        "no output \"sum\"",
    );
    assert_fails(compile(on(device).pair("a", "sum").pair("a", "b")), ErrorKind::Invalid, "no input \"a\"");

    let (model, images, labels) = digits(1);
    assert_fails(
        model.compile(&on(device).inputs(&images).pair("image", "logits")),
        ErrorKind::Invalid,
        "cannot update \"image\"",
    );
    let mut executable = model.compile(&on(device).inputs(&images))?;
    assert_fails(
        executable.run(&[("image", random(&[2, 1, 7, 8], 0))].into()),
        ErrorKind::Invalid,
        "[batch, 1, 8, 8]",
    );
    assert_eq!(executable.run(&images)?.get("digit").unwrap().values::<i64>()?, labels);
    Ok(())
}

/// `y = relu(x w) w`, for any number of rows.
fn layers(width: usize) -> Model {
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [Dim::from("rows"), width.into()])
        .weight("w", random(&[width, width], 1));
    let model = model.node(Node::new("MatMul", &["x", "w"], &["h"])).node(Node::new("Relu", &["h"], &["r"]));
    model.node(Node::new("MatMul", &["r", "w"], &["y"])).output("y").build().unwrap()
}

fn rows(rows: usize, width: usize) -> Tensors {
    [("x", random(&[rows, width], 2))].into()
}

fn memory_classes_are_known_before_running(device: &Device) -> Result<()> {
    let plain = layers(32).compile(&on(device).dim("rows", 4))?;
    let sizes = plain.memory();
    assert_eq!((sizes.constant_bytes, sizes.parameter_bytes, sizes.output_bytes), (4096, 0, 512));
    assert!(sizes.feature_bytes >= 512 && sizes.feature_bytes == plain.plan().arena_bytes());
    let sizes = layers(32).compile(&on(device).dim("rows", 4).pair("x", "y"))?.memory();
    assert_eq!((sizes.constant_bytes, sizes.parameter_bytes, sizes.output_bytes), (4096, 512, 0));
    Ok(())
}

fn graphs_take_turns_in_one_feature_region(device: &Device) -> Result<()> {
    let compile = |width, shares| layers(width).compile(&on(device).dim("rows", 4).shared_features(shares));
    let (mut region, mut graphs) =
        (FeatureRegion::new(device), [(16, compile(16, true)?), (32, compile(32, true)?)]);
    for turn in [0, 1, 0, 1] {
        let (width, graph) = &mut graphs[turn];
        assert_fails(graph.run(&rows(4, *width)), ErrorKind::Invalid, "only on loan");
        assert_eq!(
            region.lend(graph)?.run(&rows(4, *width))?,
            compile(*width, false)?.run(&rows(4, *width))?
        );
    }
    assert_eq!(region.bytes(), graphs[1].1.memory().feature_bytes);
    assert_fails(region.lend(&mut compile(16, false)?), ErrorKind::Invalid, "its own features");
    assert_fails(
        FeatureRegion::new(&Device::cpu()).lend(&mut graphs[0].1),
        ErrorKind::Invalid,
        "another device",
    );
    Ok(())
}

fn device_tensors_are_used_where_they_are(device: &Device) -> Result<()> {
    let model =
        ModelBuilder::new(20).input("unused", DType::I32, [0; 0]).input("x", DType::I32, [Dim::from("n")]);
    let model = model.node(Node::new("Add", &["x", "x"], &["y"])).output("y").build()?;
    let (mut executable, stream, unused) =
        (model.compile(&on(device).dim("n", 1))?, device.create_stream()?, int(device, 0)?);
    for len in [1, 3] {
        let ty = TensorType::new(DType::I32, [len])?;
        let (x, y) = (device.allocate(&ty)?, device.allocate(&ty)?);
        stream.pause(BRIEF).and(append(&stream, &x, 2))?;
        executable.run_on_device(&stream, &[&unused, &x], &[&y])?;
        append(&stream, &y, 1)?;
        assert_eq!(ints(&stream, &y)?, vec![41; len]);
        assert_fails(
            executable.run_on_device(&stream, &[&unused, &x], &[&x]),
            ErrorKind::Invalid,
            "pair them",
        );
        assert_fails(executable.run_on_device(&stream, &[&x, &x], &[&y]), ErrorKind::Invalid, "\"unused\"");

        let other = device.create_stream()?;
        let gate = Gate::on(&other)?;
        append(&other, &x, 1)?;
        assert_fails(
            executable.run_on_device(&stream, &[&unused, &x], &[&y]),
            ErrorKind::Busy,
            "queued work",
        );
        gate.open()?;
    }
    Ok(())
}

fn the_plan_cache_is_bounded_and_shares_its_weights(device: &Device) -> Result<()> {
    let mut executable = layers(32).compile(&on(device).dim("rows", 1).plan_cache(2))?;
    for (count, made, held) in
        [(1, 1, 1), (2, 2, 2), (9, 3, 3), (1, 3, 3), (4, 4, 3), (9, 4, 3), (1, 4, 3), (2, 5, 3)]
    {
        let mut alone = layers(32).compile(&on(device).dim("rows", count))?;
        assert_eq!(executable.run(&rows(count, 32))?, alone.run(&rows(count, 32))?);
        assert_eq!(
            (executable.plans_made(), executable.plans_held(), executable.memory().constant_bytes),
            (made, held, 4096)
        );
    }
    drop(executable);
    assert_eq!(device.busy_streams(), 0);

    // The same bytes under another shape are another plan, or are refused.
    let model = ModelBuilder::new(20).input("x", DType::I32, ["a", "b"].map(Dim::from)).node(Node::new(
        "Transpose",
        &["x"],
        &["y"],
    ));
    let (model, x) = (model.output("y").build()?, |shape| {
        Tensors::from([("x", Tensor::from_fn(shape, |at| at as i32).unwrap())])
    });
    let options = on(device).inputs(&x([2, 3]));
    assert_eq!(
        model.compile(&options)?.run(&x([3, 2]))?.get("y").unwrap().values::<i32>()?,
        [0, 2, 4, 1, 3, 5]
    );
    assert_fails(
        model.compile(&options.plan_cache(0))?.run(&x([3, 2])),
        ErrorKind::Invalid,
        "compiled for int32 [2, 3]",
    );
    Ok(())
}

fn each_init_graph_runs_exactly_when_it_must(device: &Device) -> Result<()> {
    // It sets `a` to 120 over one less than the sink size, and so fails for a size of 1.
    let init = ModelBuilder::new(20)
        .input("size", DType::I64, [0; 0])
        .weight("one", Tensor::scalar(1))
        .weight("top", Tensor::scalar(120));
    let init = init.node(Node::new("Cast", &["size"], &["n"]).attribute("to", 6)).node(Node::new(
        "Sub",
        &["n", "one"],
        &["d"],
    ));
    let init = init.node(Node::new("Div", &["top", "d"], &["a"])).output("a").build()?;
    let compile =
        |size| fibonacci().compile(&on(device).pair("a", "sum").init(init.clone()).sink(Sink::new(size)));
    let after_launch = |executable: &mut Executable| {
        executable.launch(&scalars([("x", 1)]))?;
        Ok::<_, Error>(executable.state()?.get("a").unwrap().values::<i32>()?[0])
    };

    let (mut first, mut second) = (compile(3)?, compile(3)?);
    assert_eq!(
        [after_launch(&mut first)?, after_launch(&mut second)?, after_launch(&mut first)?],
        [63, 63, 66]
    );
    first.set_sink_size(4)?;
    assert_eq!(
        [after_launch(&mut first)?, after_launch(&mut second)?, after_launch(&mut first)?],
        [44, 66, 48]
    );
    second.reset();
    assert_eq!((after_launch(&mut second)?, second.sink_size()), (63, 3));

    let mut failing = compile(1)?;
    (0..2).for_each(|_| assert_fails(after_launch(&mut failing), ErrorKind::Invalid, "the init graph"));

    let constant = ModelBuilder::new(20).weight("a", Tensor::scalar(50)).output("a").build()?;
    let mut unsunk = fibonacci().compile(&on(device).pair("a", "sum").init(constant.clone()))?;
    assert_eq!(after_launch(&mut unsunk)?, 51);
    unsunk.set_sink_size(2)?;
    assert_eq!(after_launch(&mut unsunk)?, 53);
    assert_fails(
        fibonacci().compile(&on(device).init(constant)),
        ErrorKind::Invalid,
        "no piece of the state",
    );
    Ok(())
}

fn only_the_update_waits_for_a_snapshot(device: &Device) -> Result<()> {
    let (mut graph, log) = (KernelGraphBuilder::new(), Arc::new(Mutex::new(Vec::new())));
    let (count, seen) = (graph.parameter("count", &Tensor::scalar(0)), graph.feature("seen", &int_type()));
    let (has_begun, begun) = std::sync::mpsc::channel();
    graph.fetch("forward", 1, [count], [seen], move |[count], [seen]| {
        seen.values::<i32>()?[0] = count.values::<i32>()?[0];
        _ = has_begun.send(());
        Ok(true)
    });
    let updates = Arc::clone(&log);
    graph.kernel("update", 1, [seen], [count], move |[seen], [count]| {
        count.values::<i32>()?[0] = seen.values::<i32>()?[0] + 1;
        updates.lock().unwrap().push("update");
        Ok(())
    });
    let mut executable = graph.compile(&on(device).sink(Sink::new(2)))?;

    // Where the copy stream is a thread, it is held until the next launch has begun, and then a while longer.
    let (copies, caller, early) = (device.copy_stream()?, std::thread::current().id(), Arc::clone(&log));
    copies.callback(move |_| {
        if std::thread::current().id() != caller {
            begun.recv().unwrap();
            std::thread::sleep(BRIEF);
        }
        early.lock().unwrap().push("copy");
    })?;
    let first = executable.snapshot()?;
    executable.launch(&Tensors::new())?;
    let second = executable.snapshot()?;
    executable.set_state(&scalars([("count", 9)]))?;
    assert_eq!([first.wait(None)?, second.wait(None)?], [0, 2].map(|count| scalars([("count", count)])));
    assert_eq!(*log.lock().unwrap(), ["copy", "update", "update"]);
    Ok(())
}

fn hooks_surround_each_change_of_state(device: &Device) -> Result<()> {
    let heard = |options: CompileOptions| {
        let (mut executable, log) =
            (fibonacci().compile(&options.sink(Sink::new(3)))?, Arc::new(Mutex::new(Vec::new())));
        let (shared, inputs) = (Arc::clone(&log), |x| {
            executable.inputs().map(|(name, _)| (name, Tensor::scalar(x))).collect::<Tensors>()
        });
        let (good, bad) = (inputs(1), inputs(0));
        executable.on_update(move |update| shared.lock().unwrap().push(update));
        executable.launch(&good)?;
        executable.run(&good)?;
        assert!(executable.run(&Tensors::new()).is_err() && executable.launch(&bad).is_err());
        Ok::<_, Error>(std::mem::take(&mut *log.lock().unwrap()))
    };
    let (before, after) = (|steps| Update::Before { steps }, |steps| Update::After { steps });
    assert_eq!(heard(paired(device))?, [before(0), after(3), before(3), after(4), before(4), Update::Failed]);
    assert_eq!(heard(on(device))?, []);
    Ok(())
}

fn a_callers_bools_stay_bools_whatever_the_state_holds(device: &Device) -> Result<()> {
    let (mut graph, ty) = (KernelGraphBuilder::new(), TensorType::new(DType::Bool, [2])?);
    let (_, next) = (graph.input("flags", &ty), graph.output("next", &ty));
    graph.kernel("idle", 1, [], [next], |[], [_]| Ok(()));
    let mut spoilt = graph.compile(&on(device).pair("flags", "next"))?;
    spoilt.run_shuffled(&Tensors::new(), 0)?;

    let (model, mut flags) =
        (ModelBuilder::new(20).input("x", DType::Bool, [2]).output("x").build()?, [false; 2]);
    model
        .compile(&on(device))?
        .run_into(&[spoilt.state()?.get("flags").unwrap().into()], &mut [(&mut flags).into()])?;
    assert_eq!(flags.map(u8::from), [1, 1]);
    Ok(())
}
