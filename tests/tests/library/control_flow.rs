//! Loops, branches and sequences.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use anabranch::*;

use crate::support::{assert_refused, floats};

fn looping(inputs: &[&str], outputs: &[&str], body: Subgraph) -> Node {
    Node::new("Loop", inputs, outputs).attribute("body", body)
}

fn branching(condition: &str, output: &str, yes: Node, no: Node) -> Node {
    let [yes, no] = [(yes, "yes"), (no, "no")].map(|(node, output)| Subgraph::new(&[], [node], &[output]));
    Node::new("If", &[condition], &[output]).attribute("then_branch", yes).attribute("else_branch", no)
}

fn sunk_loops(executable: &Executable) -> usize {
    executable.segments().filter(|plan| plan.is_loop()).count()
}

/// Doubles `x` until it reaches 100, at most `count` times, and scans the iterations' numbers.
fn doubling() -> Result<Model> {
    let nodes =
        [Node::new("Add", &["v", "v"], &["next"]), Node::new("Less", &["next", "limit"], &["goes_on"])];
    let body = Subgraph::new(&["i", "condition", "v"], nodes, &["goes_on", "next", "i"]);
    ModelBuilder::new(20)
        .input("x", DType::F32, [1])
        .input("count", DType::I64, [0; 0])
        .weight("limit", Tensor::scalar(100f32))
        .node(looping(&["count", "", "x"], &["y", "numbers"], body))
        .output("y")
        .output("numbers")
        .build()
}

#[test]
fn one_sunk_plan_serves_every_trip_count_and_stops_on_its_condition() -> Result<()> {
    let mut executable = doubling()?.compile(&CompileOptions::new())?;
    for (x, count, y, iterations) in
        [(1., 3, 8., 3), (1., 50, 128., 7), (60., 50, 120., 1), (5., 0, 5., 0), (5., -1, 5., 0)]
    {
        let outputs =
            executable.run(&[("x", floats([x])), ("count", Tensor::scalar(count as i64))].into())?;
        assert_eq!(outputs.get("y"), Some(&floats([y])));
        assert_eq!(outputs.get("numbers").unwrap().dtype(), DType::I64);
        assert_eq!(outputs.get("numbers").unwrap().to_f64(), Vec::from_iter((0..iterations).map(f64::from)));
    }
    assert_eq!(sunk_loops(&executable), 1);
    // Beside the loop's, there is the first trial, and a last segment for each length of the scan.
    assert_eq!(executable.plans_made(), 1 + 1 + 4);
    Ok(())
}

#[test]
fn a_loop_whose_shapes_grow_is_stepped_by_the_host() -> Result<()> {
    let nodes = [Node::new("Concat", &["x", "v"], &["next"]).attribute("axis", 0)];
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [2])
        .weight("count", Tensor::scalar(2i64))
        .node(looping(&["count", "", "x"], &["y"], Subgraph::new(&["i", "c", "v"], nodes, &["c", "next"])))
        .output("y");
    let mut executable = model.build()?.compile(&CompileOptions::new())?;
    assert_eq!(
        executable.run(&[("x", floats([1., 2.]))].into())?.get("y"),
        Some(&floats([1., 2., 1., 2., 1., 2.]))
    );
    assert_eq!(sunk_loops(&executable), 0);
    Ok(())
}

#[test]
fn a_branch_that_is_not_taken_does_not_run_in_a_sunk_loop() -> Result<()> {
    let nodes = [
        Node::new("Less", &["i", "three"], &["is_inside"]),
        branching(
            "is_inside",
            "entry",
            Node::new("Gather", &["x", "i"], &["yes"]),
            Node::new("Neg", &["nine"], &["no"]),
        ),
    ];
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [3])
        .weight("three", Tensor::scalar(3i64))
        .weight("five", Tensor::scalar(5i64))
        .weight("nine", Tensor::scalar(9f32))
        .node(looping(&["five", ""], &["y"], Subgraph::new(&["i", "c"], nodes, &["c", "entry"])))
        .output("y")
        .build()?;
    for device in [Device::cpu(), Device::open("sim")?] {
        let mut executable = model.compile(&CompileOptions::new().device(device))?;
        let outputs = executable.run(&[("x", floats([4., 5., 6.]))].into())?;
        assert_eq!(outputs.get("y"), Some(&floats([4., 5., 6., -9., -9.])));
        assert_eq!(sunk_loops(&executable), 1);
    }
    Ok(())
}

#[test]
fn a_failure_within_a_loop_names_it_and_leaves_the_executable_usable() -> Result<()> {
    let body = Subgraph::new(&["i", "c"], [Node::new("Gather", &["x", "i"], &["entry"])], &["c", "entry"]);
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [2])
        .input("count", DType::I64, [0; 0])
        .node(looping(&["count", ""], &["y"], body).named("reader"))
        .output("y");
    let mut executable = model.build()?.compile(&CompileOptions::new())?;
    let inputs = |count: i64| Tensors::from([("x", floats([4., 5.])), ("count", Tensor::scalar(count))]);
    executable.run(&inputs(1))?;
    assert_refused(
        executable.run(&inputs(3)),
        ErrorKind::Invalid,
        &["\"reader\"", "index 2 is out of range"],
    );
    assert!(executable.results().is_none());
    assert_eq!(executable.run(&inputs(2))?.get("y"), Some(&floats([4., 5.])));
    Ok(())
}

#[test]
fn the_flag_stops_a_loop_that_never_ends_whether_or_not_it_is_sunk() -> Result<()> {
    for is_sunk in [true, false] {
        let (stop, calls) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
        let (flag, counted) = (Arc::clone(&stop), Arc::clone(&calls));
        let tick = CustomOperator::new("", "Tick", move |node| {
            let (flag, counted) = (Arc::clone(&flag), Arc::clone(&counted));
            Ok(CustomKernel::new([node.inputs()[0].clone()], move |[_], [_]| {
                flag.fetch_or(counted.fetch_add(1, Ordering::Relaxed) == 9, Ordering::Relaxed);
                Ok(())
            }))
        });
        let first = Node::new(if is_sunk { "Identity" } else { "Unique" }, &["v"], &["w"]);
        let body =
            Subgraph::new(&["i", "c", "v"], [first, Node::new("Tick", &["w"], &["next"])], &["c", "next"]);
        let model = ModelBuilder::new(20).operator(tick).input("x", DType::F32, [1]);
        let model = model.node(looping(&["", "", "x"], &["y"], body)).output("y").build()?;
        let inputs = Tensors::from([("x", floats([1.]))]);

        let mut executable =
            model.compile(&CompileOptions::new().inputs(&inputs).stop_when(Arc::clone(&stop)))?;
        assert_refused(executable.run(&inputs), ErrorKind::Stopped, &["after 10 iteration"]);
        assert_eq!(sunk_loops(&executable), usize::from(is_sunk));

        stop.store(false, Ordering::Relaxed);
        calls.store(0, Ordering::Relaxed);
        let launched =
            model.compile(&CompileOptions::new().sink(Sink::new(5).stop_when(stop)))?.launch(&inputs)?;
        assert!(launched.steps() == 0 && matches!(launched.end(), End::Stopped));
    }
    Ok(())
}

#[test]
fn a_sequence_holds_tensors_of_different_lengths_and_appending_leaves_the_original() -> Result<()> {
    let nodes = [
        Node::new("Range", &["zero", "i", "one"], &["part"]),
        Node::new("SequenceInsert", &["list", "part"], &["longer"]),
    ];
    let model = ModelBuilder::new(20)
        .input("count", DType::I64, [0; 0])
        .weight("zero", Tensor::scalar(0i64))
        .weight("one", Tensor::scalar(1i64))
        .weight("seven", Tensor::new([1], vec![7i64])?)
        .weight("eight", Tensor::new([1], vec![8i64])?)
        .node(Node::new("SequenceEmpty", &[], &["empty"]).attribute("dtype", 7))
        .node(looping(
            &["count", "", "empty"],
            &["parts"],
            Subgraph::new(&["i", "c", "list"], nodes, &["c", "longer"]),
        ))
        .node(Node::new("SequenceInsert", &["parts", "seven"], &["with_seven"]))
        .node(Node::new("SequenceInsert", &["parts", "eight"], &["with_eight"]))
        .node(Node::new("SequenceErase", &["with_eight", "one"], &["erased"]))
        .node(Node::new("ConcatFromSequence", &["with_seven"], &["y"]).attribute("axis", 0))
        .node(Node::new("ConcatFromSequence", &["erased"], &["z"]).attribute("axis", 0))
        .output("y")
        .output("z");
    let mut executable = model.build()?.compile(&CompileOptions::new())?;
    let outputs = executable.run(&[("count", Tensor::scalar(4i64))].into())?;
    assert_eq!(outputs.get("y").unwrap().values::<i64>()?, [0, 0, 1, 0, 1, 2, 7]);
    assert_eq!(outputs.get("z").unwrap().values::<i64>()?, [0, 1, 0, 1, 2, 8]);
    let too_short = executable.run(&[("count", Tensor::scalar(0i64))].into());
    assert_refused(too_short, ErrorKind::Invalid, &["position 1 is out of range for a sequence of 1"]);
    Ok(())
}

#[test]
fn a_sink_over_a_branch_on_its_data_is_still_one_sunk_plan() -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("n", DType::I64, [0; 0])
        .weight("one", Tensor::scalar(1i64))
        .weight("two", Tensor::scalar(2i64))
        .weight("three", Tensor::scalar(3i64))
        .node(Node::new("Mod", &["n", "two"], &["parity"]))
        .node(Node::new("Equal", &["parity", "one"], &["is_odd"]))
        .node(Node::new("Mul", &["n", "three"], &["triple"]))
        .node(branching(
            "is_odd",
            "next",
            Node::new("Add", &["triple", "one"], &["yes"]),
            Node::new("Div", &["n", "two"], &["no"]),
        ))
        .node(Node::new("Equal", &["next", "one"], &["done"]))
        .output("next")
        .output("done");
    let options = CompileOptions::new().inputs(&[("n", Tensor::scalar(27i64))].into()).pair("n", "next");
    let mut executable = model.build()?.compile(&options.sink(Sink::new(1000).until("done")))?;
    let launched = executable.launch(&Tensors::new())?;
    assert!(launched.steps() == 111 && matches!(launched.end(), End::Done));
    assert_eq!((executable.loop_form(), executable.segments().count()), (LoopForm::Sunk, 1));
    Ok(())
}

#[test]
fn a_slice_that_moves_needs_a_plan_for_each_length_and_not_for_each_place() -> Result<()> {
    let nodes = [
        Node::new("Add", &["i", "minus_one"], &["start"]),
        Node::new("Add", &["start", "two"], &["end"]),
        Node::new("Slice", &["x", "start", "end"], &["pair"]),
        Node::new("ReduceSum", &["pair"], &["sum"]).attribute("keepdims", 0),
    ];
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [100])
        .weight("minus_one", Tensor::new([1], vec![-1i64])?)
        .weight("two", Tensor::scalar(2i64))
        .weight("count", Tensor::scalar(102i64))
        .node(looping(&["count", ""], &["y"], Subgraph::new(&["i", "c"], nodes, &["c", "sum"])))
        .output("y");
    let mut executable = model.build()?.compile(&CompileOptions::new())?;
    let outputs = executable.run(&[("x", Tensor::from_fn([100], |at| at as f32)?)].into())?;
    // The first slice runs from the last entry back to the second, and the last two are clamped.
    let sums = [0.].into_iter().chain((0..99).map(|at| f64::from(2 * at + 1))).chain([99., 0.]);
    assert_eq!(outputs.get("y").unwrap().to_f64(), Vec::from_iter(sums));
    assert_eq!(executable.plans_made(), 1 + 1 + 3 + 1);
    Ok(())
}

#[test]
fn what_a_loop_only_passes_on_or_concatenates_to_needs_no_plan_for_each_iteration() -> Result<()> {
    let nodes = [
        Node::new("Reshape", &["i", "shape"], &["part"]),
        Node::new("Concat", &["all", "part"], &["more"]).attribute("axis", 0),
        Node::new("Identity", &["shape"], &["same"]),
    ];
    let body = Subgraph::new(&["i", "c", "shape", "all"], nodes, &["c", "same", "more"]);
    let model = ModelBuilder::new(20)
        .input("count", DType::I64, [0; 0])
        .weight("first_shape", Tensor::new([2], vec![1i64, 1])?)
        .weight("none", Tensor::new([0], Vec::<i64>::new())?)
        .node(looping(&["count", "", "first_shape", "none"], &["last_shape", "y"], body))
        .output("last_shape")
        .output("y");
    let mut executable = model.build()?.compile(&CompileOptions::new())?;
    let outputs = executable.run(&[("count", Tensor::scalar(2000i64))].into())?;
    assert_eq!(outputs.get("y"), Some(&Tensor::from_fn([2000, 1], |at| at as i64)?));
    assert_eq!(outputs.get("last_shape").unwrap().values::<i64>()?, [1, 1]);
    assert_eq!(executable.plans_made(), 3);
    Ok(())
}

#[test]
fn a_bad_constant_in_a_branch_is_an_error_only_if_that_is_taken() -> Result<()> {
    let (good, bad) = (Node::new("Neg", &["w"], &["yes"]), Node::new("Gather", &["w", "nine"], &["no"]));
    let model = ModelBuilder::new(20)
        .input("c", DType::Bool, [0; 0])
        .weight("w", floats([1.]))
        .weight("nine", Tensor::scalar(9i64))
        .node(branching("c", "y", good, bad))
        .output("y");
    let mut executable = model.build()?.compile(&CompileOptions::new())?;
    assert_eq!(executable.run(&[("c", Tensor::scalar(true))].into())?.get("y"), Some(&floats([-1.])));
    assert_refused(executable.run(&[("c", Tensor::scalar(false))].into()), ErrorKind::Invalid, &["index 9"]);
    Ok(())
}

#[test]
fn parts_of_length_one_lose_their_axis_unless_it_is_kept() -> Result<()> {
    // A position that is an input leaves the sequence to the host.
    for options in [CompileOptions::new(), CompileOptions::new().constant("at", Tensor::scalar(1i64))] {
        let model = ModelBuilder::new(20)
            .input("x", DType::F32, [2, 2])
            .input("at", DType::I64, [0; 0])
            .weight("one", Tensor::scalar(1i64))
            .node(Node::new("SplitToSequence", &["x", "one"], &["rows"]).attribute("keepdims", 0))
            .node(Node::new("SequenceAt", &["rows", "at"], &["y"]))
            .node(Node::new("SequenceAt", &["rows", "one"], &["z"]));
        let mut executable = model.output("y").output("z").build()?.compile(&options)?;
        let given = [("x", Tensor::new([2, 2], vec![1f32, 2., 3., 4.])?), ("at", Tensor::scalar(1i64))];
        let inputs = given.into_iter().take(executable.inputs().len()).collect();
        assert!(executable.run(&inputs)?.iter().all(|(_, row)| *row == floats([3., 4.])));
    }
    Ok(())
}
