//! Models that are cut where a shape depends on their data.

use anabranch::*;

use crate::support::{assert_refused, floats};

/// `y` is the positive entries of `x + total`, and `sum` is their sum.
fn positives() -> Result<Model> {
    ModelBuilder::new(20)
        .input("x", DType::F32, ["n"])
        .input("total", DType::F32, [1])
        .node(Node::new("Add", &["x", "total"], &["shifted"]))
        .node(Node::new("Relu", &["shifted"], &["kept"]))
        .node(Node::new("NonZero", &["kept"], &["places"]))
        .node(Node::new("Gather", &["kept", "places"], &["row"]))
        .node(Node::new("Squeeze", &["row", "first"], &["y"]))
        .node(Node::new("ReduceSum", &["y"], &["sum"]))
        .weight("first", Tensor::new([1], vec![0i64])?)
        .output("y")
        .output("sum")
        .build()
}

fn with_zero(x: Tensor) -> Tensors {
    [("x", x), ("total", floats([0.]))].into()
}

#[test]
fn only_a_new_length_needs_a_new_plan_and_the_data_is_never_folded() -> Result<()> {
    let mut executable =
        positives()?.compile(&CompileOptions::new().inputs(&with_zero(floats([1., -1., 2.]))))?;
    assert_eq!(executable.outputs().next().unwrap().1.shape(), [2]);
    let made = executable.plans_made();
    assert_eq!(executable.run(&with_zero(floats([-5., 6., 7.])))?.get("y"), Some(&floats([6., 7.])));
    assert_eq!((executable.plans_made(), executable.segments().count()), (made, 2));
    assert_eq!(executable.run(&with_zero(floats([-5., -6., -7.])))?.get("y"), Some(&floats([])));
    assert_eq!(executable.plans_made(), made + 1);

    let mut fork = executable.fork()?;
    drop(executable);
    assert_eq!(fork.run(&with_zero(floats([3., 4., -7.])))?.get("sum"), Some(&floats([7.])));
    assert_eq!(fork.plans_made(), made + 1);
    Ok(())
}

#[test]
fn prepare_tells_the_lengths_that_buffers_need() -> Result<()> {
    let mut executable = positives()?.compile(&CompileOptions::new())?;
    let inputs = [(&[1f32, -2., 3., 4.]).into(), (&[0f32]).into()];
    executable.prepare(&inputs)?;
    assert_eq!(
        Vec::from_iter(executable.inputs().map(|(name, ty)| (name, ty.elements()))),
        [("x", 4), ("total", 1)]
    );
    assert_eq!(Vec::from_iter(executable.outputs().map(|(_, ty)| ty.elements())), [3, 1]);
    let (mut y, mut sum) = ([0f32; 3], [0f32]);
    executable.run_into(&inputs, &mut [(&mut y).into(), (&mut sum).into()])?;
    assert_eq!((y, sum), ([1., 3., 4.], [8.]));

    let inputs = [(&[1f32, -2., -3., 4.]).into(), (&[0f32]).into()];
    let outcome = executable.run_into(&inputs, &mut [(&mut y).into(), (&mut sum).into()]);
    assert_refused(outcome, ErrorKind::Invalid, &["\"y\"", "float32 [2]"]);
    Ok(())
}

#[test]
fn inputs_are_held_to_the_declarations() -> Result<()> {
    let mut executable = positives()?.compile(&CompileOptions::new())?;
    assert_refused(
        executable.run(&with_zero(Tensor::scalar(1f32))),
        ErrorKind::Invalid,
        &["\"x\"", "float32 [n]"],
    );
    assert_refused(
        executable.run(&[("x", floats([1.]))].into()),
        ErrorKind::Invalid,
        &["\"total\" is missing"],
    );
    let mut fixed = positives()?.compile(&CompileOptions::new().dim("n", 1).plan_cache(0))?;
    assert_refused(
        fixed.run(&with_zero(floats([1., 2.]))),
        ErrorKind::Invalid,
        &["compiled for float32 [1]"],
    );
    assert_eq!(fixed.run(&with_zero(floats([-1.])))?.get("y"), Some(&floats([])));
    Ok(())
}

#[test]
fn state_and_a_sink_work_across_segments() -> Result<()> {
    let (device, ty) = (Device::cpu(), |len| TensorType::new(DType::F32, [len]));
    let (queue, sums) = (TensorQueue::new(&device, &[ty(2)?], 4)?, TensorArray::growable(&device, &ty(1)?)?);
    let sink = Sink::new(10).feed(&queue, &["x"]).collect("sum", &sums);
    let mut executable =
        positives()?.compile(&CompileOptions::new().device(device).pair("total", "sum").sink(sink))?;
    for x in [[1., 2.], [-4., 1.], [-1., -1.]] {
        queue.put_from_host(&[floats(x)], None)?;
    }
    queue.finish()?;
    let launched = executable.launch(&Tensors::new())?;
    assert!(launched.steps() == 3 && matches!(launched.end(), End::EndOfData));
    assert_eq!(sums.stack_to_host()?.values::<f32>()?, [3., 4., 6.]);
    assert_eq!(executable.state()?.get("total"), Some(&floats([6.])));
    Ok(())
}

#[test]
fn random_lengths_differ_from_run_to_run_but_not_between_prepare_and_its_run() -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("odds", DType::F32, [1000])
        .node(Node::new("Bernoulli", &["odds"], &["hits"]).attribute("seed", 1.0))
        .node(Node::new("NonZero", &["hits"], &["y"]))
        .output("y");
    let (mut executable, odds) = (model.build()?.compile(&CompileOptions::new())?, [0.5f32; 1000]);
    let mut lengths = std::collections::BTreeSet::new();
    for _ in 0..8 {
        executable.prepare(&[(&odds).into()])?;
        let mut y = Tensor::zeros(executable.outputs().next().unwrap().1)?;
        executable.run_into(&[(&odds).into()], &mut [(&mut y).into()])?;
        lengths.insert(y.ty().elements());
    }
    assert!(lengths.len() > 4, "{lengths:?}");
    Ok(())
}
