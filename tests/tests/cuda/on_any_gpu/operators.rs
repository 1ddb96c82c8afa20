//! Every operator and gradient, against the plain evaluation that the simulator runs.

use anabranch::*;
use anabranch_tests::cases::{self, Case};
use anabranch_tests::{assert_fails, difference, difference_beyond, random};

crate::gpu_tests!(1;
    every_operator_and_gradient_agrees_with_the_plain_one,
    wide_groups_and_long_rows_agree_with_the_plain_ones,
    integers_and_extremes_keep_their_meanings,
    a_bad_value_names_its_kernel_and_ends_only_that_run,
    a_chain_is_one_kernel_and_names_never_reach_its_source,
    products_are_exact_unless_tf32_is_asked_for,
);

fn run(device: &Device, model: &Model, inputs: &Tensors, fuses: bool) -> Result<Tensors> {
    let options = CompileOptions::new().device(device.clone()).inputs(inputs).fusion(fuses);
    let mut executable = model.compile(&options)?;
    let outputs = executable.run(inputs)?.clone();
    for ((name, shuffled), (_, first)) in executable.run_shuffled(inputs, 1)?.iter().zip(outputs.iter()) {
        assert_eq!(
            difference(shuffled, first, |_| 0.0),
            None,
            "a kernel of {name} uses more than it declares"
        );
    }
    Ok(outputs)
}

/// How the GPU's outputs differ from the simulator's.
fn differences(device: &Device, model: &Model, inputs: &Tensors) -> Result<Vec<String>> {
    let (actual, expected) =
        (run(device, model, inputs, true)?, run(&Device::open("sim")?, model, inputs, false)?);
    let compare =
        |(name, expected)| Some(format!("{name}: {}", difference_beyond(2e-5, actual.get(name)?, expected)?));
    Ok(expected.iter().filter_map(compare).collect())
}

fn assert_cases_agree(device: &Device, differentiable: &[Case], others: &[Case]) -> Result<()> {
    let (recipe, mut failures) = (Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0)?), Vec::new());
    for (case, has_gradient) in
        differentiable.iter().map(|case| (case, true)).chain(others.iter().map(|case| (case, false)))
    {
        let (mut inputs, mut model) = (case.operands(), case.with_inputs().build()?);
        // A gradient's model also gives the loss, in which an error of the forward pass shows.
        if has_gradient {
            let forward = model.compile(&CompileOptions::new().device(Device::cpu()))?;
            inputs.insert("label", random(forward.outputs().next().unwrap().1.shape(), 9));
            model = case.with_weights().build()?.gradients(&recipe)?;
        }
        match differences(device, &model, &inputs) {
            Ok(found) if found.is_empty() => (),
            outcome => failures.push(format!("{}: {outcome:?}", case.title)),
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

fn every_operator_and_gradient_agrees_with_the_plain_one(device: &Device) -> Result<()> {
    let groups = [cases::products, cases::windows, cases::elementwise, cases::movements, cases::reductions];
    let (differentiable, others): (Vec<_>, _) =
        (groups.iter().flat_map(|group| group()).collect(), cases::others());
    let nodes: String =
        differentiable.iter().chain(&others).map(|case| format!("{:?}", case.nodes)).collect();
    let missing: Vec<_> = operators().filter(|name| !nodes.contains(&format!("op_type: {name:?}"))).collect();
    assert!(missing.is_empty(), "there is no case of {missing:?}");
    assert_cases_agree(device, &differentiable, &others)
}

/// Sizes at which the GPU takes another path than for the small cases.
fn wide_groups_and_long_rows_agree_with_the_plain_ones(device: &Device) -> Result<()> {
    let (op, list) = (cases::op, cases::list);
    let differentiable = [
        op("Conv", &[&[2, 16, 5, 4], &[18, 8, 3, 3], &[18]]).set("group", 2).set("pads", [1, 1, 1, 1]),
        op("ConvTranspose", &[&[2, 16, 3, 3], &[16, 9, 2, 2]]).set("group", 2).set("strides", [2, 2]),
        op("ConvTranspose", &[&[1, 3, 4, 4], &[3, 5, 1, 1]]),
        op("Softmax", &[&[3, 1300]]),
        op("LogSoftmax", &[&[700, 9]]).set("axis", 0),
        op("LayerNormalization", &[&[5, 300], &[300], &[300]]),
        cases::with("ReduceMean", &[&[70, 9000]], &[list([0])]),
        cases::with("ReduceMax", &[&[19, 150]], &[list([1])]),
    ];
    assert_cases_agree(
        device,
        &differentiable,
        &[op("ArgMin", &[&[3, 2000]]).set("axis", 1), op("Tanh", &[&[300, 4000]])],
    )
}

/// One model of a node for each operator, on every pair of `values`.
fn table<T: Element + Copy>(values: &[T], unary: &[&str], binary: &[&str]) -> Result<(Model, Tensors)> {
    let inputs = Tensors::from([
        ("a", Tensor::new([values.len(), 1], values.to_vec())?),
        ("b", Tensor::new([values.len()], values.to_vec())?),
    ]);
    let declare =
        |model: ModelBuilder, (name, x): (&str, &Tensor)| model.input(name, x.dtype(), x.shape().to_vec());
    let nodes =
        unary.iter().map(|name| (name, &["b"][..])).chain(binary.iter().map(|name| (name, &["a", "b"][..])));
    let add = |model: ModelBuilder, (name, inputs): (&&str, &[&str])| {
        let (op_type, setting) = name.split_once(' ').unwrap_or((name, ""));
        let node = Node::new(op_type, inputs, &[name]);
        let set = |node: Node, (key, value): (&str, &str)| node.attribute(key, value.parse::<i64>().unwrap());
        model.node(setting.split_once('=').into_iter().fold(node, set)).output(name)
    };
    Ok((nodes.fold(inputs.iter().fold(ModelBuilder::new(20), declare), add).build()?, inputs))
}

fn integers_and_extremes_keep_their_meanings(device: &Device) -> Result<()> {
    let casts = [
        "Cast to=1",
        "Cast to=6",
        "Cast to=7",
        "Cast to=9",
        "ArgMax",
        "ArgMin select_last_index=1",
        "ReduceMax",
    ];
    let whole = ["Add", "Sub", "Mul", "Max", "Min", "Less", "Equal", "Pow", "Div", "Mod", "Mod fmod=1"];
    let unary = [&casts[..], &["Neg", "Abs", "Sign", "ReduceSum", "ReduceProd", "ReduceMean"]].concat();
    let curves =
        "Relu Sigmoid Tanh Softplus Erf Gelu Exp Log Sqrt Round Floor Elu HardSwish IsNaN IsInf".split(' ');
    let floats = [0.0, -0.5, 2.5, 2.0, -100.0, 100.0, 3e9, -3e19, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    for (model, inputs) in [
        table(&[i64::MIN, -7, -1, 2, 3, 39, i64::MAX], &unary, &whole)?,
        table(&[i32::MIN, -7, -1, 2, 3, i32::MAX], &unary, &whole)?,
        table(
            &[true, false],
            &["Not", "Cast to=1", "ReduceMax", "ReduceMin"],
            &["And", "Or", "Xor", "Equal"],
        )?,
        table(
            &floats,
            &curves.chain(casts).collect::<Vec<_>>(),
            &["Max", "Min", "Div", "Pow", "Mod fmod=1", "LessOrEqual"],
        )?,
    ] {
        let (actual, expected) =
            (run(device, &model, &inputs, true)?, run(&Device::open("sim")?, &model, &inputs, true)?);
        for (name, expected) in expected.iter() {
            let actual = actual.get(name).unwrap();
            match expected.dtype() {
                DType::F32 => {
                    assert_eq!(difference(actual, expected, |e| 1e-7 + 1e-5 * e.abs()), None, "{name}")
                }
                _ => assert_eq!(actual, expected, "{name}"),
            }
        }
    }
    let (square, matrix) =
        (Node::new("MatMul", &["a", "a"], &["y"]), Tensor::new([2, 2], vec![1i64 << 55, 1, -3, 2])?);
    let model = ModelBuilder::new(20).input("a", DType::I64, [2, 2]).node(square).output("y").build()?;
    assert_eq!(differences(device, &model, &[("a", matrix)].into())?, [""; 0]);
    Ok(())
}

fn a_bad_value_names_its_kernel_and_ends_only_that_run(device: &Device) -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("at", DType::I64, [2])
        .weight("table", Tensor::new([3], vec![5i64, 6, 7])?);
    let model = model.node(Node::new("Gather", &["table", "at"], &["picked"]).named("lookup"));
    let model = model.node(Node::new("Div", &["picked", "at"], &["y"]).named("ratio")).output("y").build()?;
    let (mut executable, mut y) = (model.compile(&CompileOptions::new().device(device.clone()))?, [0i64; 2]);
    let mut run = |at: [i64; 2]| executable.run_into(&[(&at).into()], &mut [(&mut y).into()]).map(|()| y);
    assert_fails(
        run([1, 1 << 40]),
        ErrorKind::Invalid,
        "\"lookup\": index 1099511627776 is out of range for an axis of length 3",
    );
    assert_fails(run([1, 0]), ErrorKind::Invalid, "\"ratio\": an integer is divided by zero");
    assert_eq!(run([2, -3])?, [3, -1]);
    Ok(())
}

fn a_chain_is_one_kernel_and_names_never_reach_its_source(device: &Device) -> Result<()> {
    let name = "\"); } #error \0 */";
    let model = ModelBuilder::new(20).input(name, DType::F32, [3, 4]).weight("b", random(&[3], 1));
    let model =
        model.node(Node::new("Transpose", &[name], &["t"])).node(Node::new("Add", &["t", "b"], &["sum"]));
    let model = model.node(Node::new("Tanh", &["sum"], &["gate"]).named(name)).node(Node::new(
        "Mul",
        &["gate", "b"],
        &["y"],
    ));
    let (model, options) = (model.output("y").build()?, CompileOptions::new().device(device.clone()));
    assert_eq!(
        [model.compile(&options)?.plan().kernels(), model.compile(&options.fusion(false))?.plan().kernels()],
        [1, 3]
    );
    assert_eq!(differences(device, &model, &[(name, random(&[3, 4], 2))].into())?, [""; 0]);
    Ok(())
}

fn products_are_exact_unless_tf32_is_asked_for(device: &Device) -> Result<()> {
    const SIDE: usize = 256;
    let identity = Tensor::from_fn([SIDE, SIDE], |at| f32::from(at / SIDE == at % SIDE))?;
    let model = ModelBuilder::new(20).input("x", DType::F32, [SIDE, SIDE]).weight("w", identity);
    let (model, x) =
        (model.node(Node::new("MatMul", &["x", "w"], &["y"])).output("y").build()?, random(&[SIDE, SIDE], 0));
    let product = |options: CompileOptions| {
        Ok::<_, Error>(
            model
                .compile(&options.device(device.clone()))?
                .run(&[("x", x.clone())].into())?
                .get("y")
                .unwrap()
                .clone(),
        )
    };
    assert_eq!(product(CompileOptions::new())?, x);
    let rounded = product(CompileOptions::new().tf32(true))?;
    assert_eq!(difference_beyond(1e-3, &rounded, &x), None);
    assert_eq!(rounded != x, device.info()?.capability() >= Capability::AMPERE);
    Ok(())
}
