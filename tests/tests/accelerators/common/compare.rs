//! Compares a device's operators with the reference evaluation that the simulator runs.

use anabranch::*;
use anabranch_tests::cases::{self, Case};
use anabranch_tests::{difference, difference_beyond, random};

pub fn run(device: &Device, model: &Model, inputs: &Tensors, fuses: bool) -> Result<Tensors> {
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

/// How the device's outputs differ from the simulator's.
pub fn differences(device: &Device, model: &Model, inputs: &Tensors) -> Result<Vec<String>> {
    let (actual, expected) =
        (run(device, model, inputs, true)?, run(&Device::open("sim")?, model, inputs, false)?);
    let compare =
        |(name, expected)| Some(format!("{name}: {}", difference_beyond(2e-5, actual.get(name)?, expected)?));
    Ok(expected.iter().filter_map(compare).collect())
}

pub fn differentiable_cases() -> Vec<Case> {
    let groups = [cases::products, cases::windows, cases::elementwise, cases::movements, cases::reductions];
    groups.iter().flat_map(|group| group()).collect()
}

/// Takes each case, and whether to check its gradient. Each must agree or be unsupported; returns those that are.
pub fn refusals_among<'a>(
    device: &Device,
    cases: impl Iterator<Item = (&'a Case, bool)>,
) -> Result<Vec<(String, String)>> {
    let (recipe, mut failures, mut refusals) =
        (Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0)?), Vec::new(), Vec::new());
    for (case, has_gradient) in cases {
        let (mut inputs, mut model) = (case.operands(), case.with_inputs().build()?);
        // A gradient's model also gives the loss, in which an error of the forward pass shows.
        if has_gradient {
            let forward = model.compile(&CompileOptions::new().device(Device::cpu()))?;
            inputs.insert("label", random(forward.outputs().next().unwrap().1.shape(), 9));
            model = case.with_weights().build()?.gradients(&recipe)?;
        }
        match differences(device, &model, &inputs) {
            Ok(found) if found.is_empty() => (),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                refusals.push((case.title.clone(), error.to_string()))
            }
            outcome => failures.push(format!("{}: {outcome:?}", case.title)),
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(refusals)
}

/// One model of a node for each operator, on every pair of `values`.
pub fn table<T: Element + Copy>(values: &[T], unary: &[&str], binary: &[&str]) -> Result<(Model, Tensors)> {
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

pub fn assert_table_agrees(device: &Device, model: &Model, inputs: &Tensors) -> Result<()> {
    let (actual, expected) =
        (run(device, model, inputs, true)?, run(&Device::open("sim")?, model, inputs, true)?);
    for (name, expected) in expected.iter() {
        let actual = actual.get(name).unwrap();
        match expected.dtype() {
            DType::F32 => {
                assert_eq!(difference(actual, expected, |e| 1e-7 + 1e-5 * e.abs()), None, "{name}")
            }
            _ => assert_eq!(actual, expected, "{name}"),
        }
    }
    Ok(())
}

/// Checks that a product is exact by default, and returns whether the option `tf32` changes that.
pub fn rounds_only_if_allowed(device: &Device) -> Result<bool> {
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
    Ok(rounded != x)
}
