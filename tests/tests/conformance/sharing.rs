//! One compiled model, run at many shapes and from many threads.

use anabranch::*;
use anabranch_tests::random;

use crate::support::*;

on_every_device!(
    forks_share_weights_and_plans_and_agree_with_a_lone_executable,
    a_fork_starts_from_the_state_as_it_is_and_goes_its_own_way,
    forks_of_a_sunk_loop_take_turns_at_one_feed,
    a_slice_has_the_one_shape_that_it_can_or_is_refused,
    compiling_needs_no_shape_even_where_no_trial_suits,
    all_of_an_executables_plans_run_on_the_same_streams,
    a_shape_that_keeps_coming_is_planned_thoroughly_once,
    a_plan_that_one_fork_keeps_running_outlasts_anothers_new_shapes,
);

const WIDTH: usize = 32;

fn on(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone()).streams(2)
}

fn layers() -> Result<Model> {
    ModelBuilder::new(20)
        .input("x", DType::F32, [Dim::from("rows"), WIDTH.into()])
        .weight("w", random(&[WIDTH, WIDTH], 1))
        .node(Node::new("MatMul", &["x", "w"], &["h"]))
        .node(Node::new("Relu", &["h"], &["r"]))
        .node(Node::new("MatMul", &["r", "w"], &["y"]))
        .output("y")
        .build()
}

fn rows(count: usize) -> Tensors {
    [("x", random(&[count, WIDTH], count as u64))].into()
}

/// `sum` becomes `sum + x`.
fn adder() -> Result<Model> {
    let model = ModelBuilder::new(20).input("x", DType::I32, [0; 0]).weight("sum", Tensor::scalar(0));
    model.node(Node::new("Add", &["sum", "x"], &["next"])).output("next").build()
}

fn forks_share_weights_and_plans_and_agree_with_a_lone_executable(device: &Device) -> Result<()> {
    let alone = |count| layers()?.compile(&on(device).dim("rows", count))?.run(&rows(count)).cloned();
    let expected = (1..=6).map(alone).collect::<Result<Vec<_>>>()?;
    let mut first = layers()?.compile(&on(device))?;
    (1..=3).try_for_each(|count| first.run(&rows(count)).map(drop))?;
    let (forks, made) = ([first.fork()?, first.fork()?, first.fork()?], first.plans_made());
    drop(first);

    let serve = |mut fork: Executable| -> Result<Executable> {
        for (count, expected) in (1..).zip(&expected) {
            assert_eq!(fork.run(&rows(count))?, expected);
        }
        Ok(fork)
    };
    let [one, two, three] = forks;
    let one = serve(one)?;
    // The simulator takes its calls from one thread, so that a seed replays.
    let others = if device.name() == "sim" {
        [serve(two), serve(three)]
    } else {
        std::thread::scope(|scope| {
            [two, three].map(|fork| scope.spawn(|| serve(fork))).map(|thread| thread.join().unwrap())
        })
    };
    for fork in others.into_iter().chain([Ok(one)]) {
        let fork = fork?;
        assert_eq!((fork.plans_made(), fork.plans_held()), (made + 3, 6));
        assert_eq!(fork.memory().constant_bytes, (4 * WIDTH * WIDTH) as u64);
    }
    assert_eq!(device.busy_streams(), 0);
    Ok(())
}

fn a_fork_starts_from_the_state_as_it_is_and_goes_its_own_way(device: &Device) -> Result<()> {
    let mut original = adder()?.compile(&on(device).pair("sum", "next"))?;
    original.run(&scalars([("x", 5)]))?;
    let mut fork = original.fork()?;
    fork.run(&scalars([("x", 10)]))?;
    original.run(&scalars([("x", 1)]))?;
    assert_eq!([original.state()?, fork.state()?], [scalars([("sum", 6)]), scalars([("sum", 15)])]);
    Ok(())
}

fn forks_of_a_sunk_loop_take_turns_at_one_feed(device: &Device) -> Result<()> {
    let queue = TensorQueue::new(device, &[int_type()], 8)?;
    let mut original =
        adder()?.compile(&on(device).pair("sum", "next").sink(Sink::new(2).feed(&queue, &["x"])))?;
    let mut fork = original.fork()?;
    [1, 2, 10, 20, 100].into_iter().try_for_each(|x| queue.put_from_host(&[Tensor::scalar(x)], None))?;
    queue.finish()?;
    let none = Tensors::new();
    assert!(matches!(original.launch(&none)?.end(), End::Limit));
    assert_eq!([fork.launch(&none)?.steps(), fork.launch(&none)?.steps()], [2, 1]);
    assert_eq!([original.state()?, fork.state()?], [scalars([("sum", 3)]), scalars([("sum", 130)])]);
    Ok(())
}

fn a_slice_has_the_one_shape_that_it_can_or_is_refused(device: &Device) -> Result<()> {
    let transposer = |dims: [Dim; 2]| {
        let model =
            ModelBuilder::new(20).input("x", DType::I32, dims).node(Node::new("Transpose", &["x"], &["y"]));
        model.output("y").build()?.compile(&on(device))
    };
    let run = |executable: &mut Executable, input: Input<'_>| {
        executable.prepare(&[input])?;
        let mut y = vec![0; executable.outputs().map(|(_, ty)| ty.elements()).sum()];
        executable.run_into(&[input], &mut [(&mut y).into()]).map(|()| y)
    };
    let x = [0, 1, 2, 3, 4, 5];
    let mut one_open = transposer(["rows".into(), 2.into()])?;
    assert_eq!(run(&mut one_open, (&x).into())?, [0, 2, 4, 1, 3, 5]);
    assert_eq!(run(&mut one_open, x[..4].into())?, [0, 2, 1, 3]);
    assert_fails(run(&mut one_open, x[..5].into()), ErrorKind::Invalid, "takes int32 [rows, 2]");

    let mut both_open = transposer(["rows".into(), "columns".into()])?;
    let trial = vec![0; both_open.inputs().map(|(_, ty)| ty.elements()).sum()];
    assert_fails(run(&mut both_open, (&trial).into()), ErrorKind::Invalid, "with_shape");
    assert_eq!(run(&mut both_open, Input::from(&x).with_shape(&[3, 2]))?, [0, 2, 4, 1, 3, 5]);
    assert_eq!(run(&mut both_open, Input::from(&x).with_shape(&[2, 3]))?, [0, 3, 1, 4, 2, 5]);
    assert_eq!(run(&mut both_open, (&x).into())?, [0, 3, 1, 4, 2, 5]);
    let mut y = [0; 6];
    let misshapen = both_open.run_into(&[(&x).into()], &mut [Output::from(&mut y).with_shape(&[2, 3])]);
    assert_fails(misshapen, ErrorKind::Invalid, "compiled for int32 [3, 2]");
    assert_fails(
        run(&mut both_open, Input::from(&x).with_shape(&[2, 2])),
        ErrorKind::Invalid,
        "has 6 elements",
    );
    // A plan for six elements is cached, but the latest run no longer says which.
    run(&mut both_open, Input::from(&x[..4]).with_shape(&[2, 2]))?;
    assert_fails(run(&mut both_open, (&x).into()), ErrorKind::Invalid, "with_shape");
    Ok(())
}

fn compiling_needs_no_shape_even_where_no_trial_suits(device: &Device) -> Result<()> {
    let reshaper = |builder: ModelBuilder| {
        let model =
            builder.input("x", DType::I32, [Dim::from("n")]).node(Node::new("Reshape", &["x", "to"], &["y"]));
        model.output("y").build()
    };
    let (x, to) = (Tensor::from_fn([26], |at| at as i32)?, Tensor::new([2], vec![-1i64, 13])?);
    let by_thirteen = reshaper(ModelBuilder::new(20).weight("to", to.clone()))?;
    let by_input = reshaper(ModelBuilder::new(20).input("to", DType::I64, [2]))?;
    let cases = [
        (&by_thirteen, on(device), Tensors::from([("x", x.clone())])),
        (&by_input, on(device), [("x", x.clone()), ("to", to.clone())].into()),
        (&by_input, on(device).dim("n", 26), [("x", x), ("to", to)].into()),
    ];
    for (model, options, inputs) in cases {
        let mut fork = model.compile(&options)?.fork()?;
        assert_eq!(fork.inputs().len(), 0);
        assert_fails(fork.run(&Tensors::new()), ErrorKind::Invalid, "is missing");
        assert_eq!(fork.run(&inputs)?.get("y").unwrap().shape(), [2, 13]);
        assert_eq!(fork.plans_held(), 1);
    }
    assert_fails(by_thirteen.compile(&on(device).dim("n", 14)), ErrorKind::Invalid, "Reshape");
    assert_fails(layers()?.compile(&on(device).plan_cache(0)), ErrorKind::Invalid, "[\"rows\"] are unbound");
    assert_fails(layers()?.compile(&on(device).pair("x", "y")), ErrorKind::Invalid, "[\"rows\"] are unbound");
    Ok(())
}

fn all_of_an_executables_plans_run_on_the_same_streams(device: &Device) -> Result<()> {
    let (mut executable, mut most) = (layers()?.compile(&on(device))?, 0);
    for count in [1, 200, 201, 2, 202, 203, 204] {
        executable.run(&rows(count))?;
        most = most.max(executable.plan().streams());
    }
    assert!((most..=2).contains(&device.busy_streams()), "{} streams are busy", device.busy_streams());
    Ok(())
}

fn a_shape_that_keeps_coming_is_planned_thoroughly_once(device: &Device) -> Result<()> {
    let slow = CustomOperator::new("test", "Slow", |node| {
        let copy = CustomKernel::new([node.input(0)?.clone()], |[x], [y]| {
            y.values::<f32>()?.copy_from_slice(x.values()?);
            Ok(())
        });
        Ok(copy.nanoseconds(1_100_000_000))
    });
    let model =
        ModelBuilder::new(20).operator(slow).input("x", DType::F32, [Dim::from("rows"), WIDTH.into()]);
    let model = model.node(Node::new("test.Slow", &["x"], &["y"])).output("y").build()?;
    let mut executable = model.compile(&on(device).dim("rows", 1))?;
    let mut made = Vec::new();
    for _ in 0..10 {
        assert_eq!(executable.run(&rows(2))?.get("y"), rows(2).get("x"));
        made.push(executable.plans_made());
    }
    assert_eq!((made, executable.plans_held()), (vec![2, 2, 2, 2, 3, 3, 3, 3, 3, 3], 2));
    Ok(())
}

fn a_plan_that_one_fork_keeps_running_outlasts_anothers_new_shapes(device: &Device) -> Result<()> {
    let mut steady = layers()?.compile(&on(device).dim("rows", 1).plan_cache(2))?;
    let mut restless = steady.fork()?;
    for count in 2..8 {
        restless.run(&rows(count))?;
        steady.run(&rows(1))?;
    }
    restless.run(&rows(1))?;
    assert_eq!(steady.plans_made(), 7);
    Ok(())
}
