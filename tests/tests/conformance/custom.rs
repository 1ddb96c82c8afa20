//! Users' own ONNX operators.

use anabranch::*;

use crate::support::*;

on_every_device!(
    a_custom_operator_is_planned_among_the_others,
    a_custom_operator_that_does_not_fit_is_refused
);

/// Gives the elements above a threshold with zeros elsewhere, where they are, and an empty tensor.
fn threshold() -> CustomOperator {
    CustomOperator::new("com.example", "Threshold", |node| {
        let (level, x) = (node.attribute::<f32>("level")?.ok_or("the level is missing")?, node.input(0)?);
        let outputs =
            [x.clone(), TensorType::new(DType::Bool, x.shape())?, TensorType::new(DType::I64, [0])?];
        Ok(CustomKernel::new(outputs, move |[x], [kept, mask, none]| {
            let (x, kept, mask) = (x.values::<f32>()?, kept.values()?, mask.values()?);
            assert!(none.values::<i64>()?.is_empty());
            (0..x.len()).filter(|&at| x[at] > level).for_each(|at| (kept[at], mask[at]) = (x[at], true));
            if x.iter().any(|x| x.is_nan()) { Err("there is a NaN".into()) } else { Ok(()) }
        }))
    })
}

fn a_custom_operator_is_planned_among_the_others(device: &Device) -> Result<()> {
    // This one replaces an operator of ONNX's, takes no input, and must not be folded.
    let counter = CustomOperator::new("", "Constant", |_| {
        let calls = std::sync::atomic::AtomicU8::new(0);
        Ok(CustomKernel::new([TensorType::new(DType::F32, [])?], move |[], [count]| {
            count.values::<f32>()?[0] = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed).into();
            Ok(())
        }))
    });
    let model = ModelBuilder::new(20)
        .operator(threshold())
        .operator(counter)
        .input("x", DType::F32, [2, 2])
        .node(Node::new("Transpose", &["x"], &["t"]))
        .node(Node::new("com.example.Threshold", &["t"], &["kept", "mask", "none"]).attribute("level", 1.5))
        .node(Node::new("Constant", &[], &["count"]))
        .node(Node::new("Add", &["kept", "count"], &["sum"]))
        .node(Node::new("Concat", &["sum", "kept"], &["y"]).attribute("axis", 0));
    let model = model.output("y").output("mask").output("none").build()?;
    let mut executable = model.compile(&CompileOptions::new().device(device.clone()).streams(2))?;
    let inputs = |last: f32| Tensor::new([2, 2], vec![1., 2., 3., last]).map(|x| Tensors::from([("x", x)]));
    for count in [0f32, 1.] {
        let outputs = executable.run(&inputs(0.)?)?;
        assert_eq!(
            outputs.get("y").unwrap().values::<f32>()?,
            [count, 3. + count, 2. + count, count, 0., 3., 2., 0.]
        );
        assert_eq!(outputs.get("mask").unwrap().values::<bool>()?, [false, true, true, false]);
    }
    assert_fails(executable.run(&inputs(f32::NAN)?), ErrorKind::Kernel, "there is a NaN");
    assert_fails(model.to_onnx(), ErrorKind::Unsupported, "custom operator");
    Ok(())
}

fn a_custom_operator_that_does_not_fit_is_refused(device: &Device) -> Result<()> {
    let build = |node: Node| {
        ModelBuilder::new(20)
            .operator(threshold())
            .weight("w", Tensor::new([1], vec![1f32])?)
            .node(node)
            .output("y")
            .build()
    };
    let compile = |node: Node| build(node)?.compile(&CompileOptions::new().device(device.clone()));
    let node = |inputs: &[&str], outputs: &[&str]| {
        Node::new("com.example.Threshold", inputs, outputs).attribute("level", 0.)
    };
    assert_fails(
        compile(Node::new("com.example.Other", &["w"], &["y"])),
        ErrorKind::Unsupported,
        "com.example.Other",
    );
    assert_fails(
        compile(Node::new("com.example.Threshold", &["w"], &["y"])),
        ErrorKind::Kernel,
        "the level is missing",
    );
    assert_fails(compile(node(&["w"], &["y"]).attribute("level", 1)), ErrorKind::Invalid, "must be a float");
    assert_fails(compile(node(&["w"], &["y"]).attribute("levle", 1.)), ErrorKind::Unsupported, "\"levle\"");
    assert_fails(compile(node(&["w", "w"], &["y"])), ErrorKind::Invalid, "the kernel takes 1");
    assert_fails(compile(node(&["w"], &["y", "a", "b", "c"])), ErrorKind::Invalid, "the kernel makes 3");

    let step = build(node(&["w"], &["y"]))?
        .training_step(&Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(1., 0.)?))?;
    assert_fails(
        step.model().compile(&CompileOptions::new()),
        ErrorKind::Unsupported,
        "(com.example.Threshold) has no gradient",
    );
    Ok(())
}
