//! Gradients against central differences of the forward model's squared error, which is summed here as `f64`.

use anabranch::*;
use anabranch_tests::cases::{self, Case};
use anabranch_tests::random;

use crate::support::{distance, joined, run, sgd};

/// Smaller than the gap between any two operand values, so that no difference straddles a tie.
const STEP: f32 = 2e-3;

/// As a fraction of the largest slope. Rounding in the forward pass, divided by the step, is most of it.
const TOLERANCE: f64 = 2e-3;

/// The worst error of any operand's gradient, as a fraction of its largest slope.
fn error_of(case: &Case) -> Result<f64> {
    let (operands, weighted) = (case.operands(), case.with_weights());
    let mut forward = case.with_inputs().build()?.compile(&CompileOptions::new().streams(1))?;

    let label = random(forward.outputs().next().unwrap().1.shape(), 9);
    let mut loss = |operands: &Tensors| {
        let y = forward.run(operands).unwrap().get("y").unwrap().to_f64();
        y.iter().zip(label.to_f64()).map(|(y, label)| (y - label).powi(2)).sum::<f64>() / y.len() as f64
    };
    let model = weighted.build()?.gradients(&sgd(Loss::MeanSquaredError))?;
    let outputs = run(&model, &joined(&operands, &[("label", label.clone())].into()))?;
    let mut errors = vec![(outputs.get("loss").unwrap().to_f64()[0] / loss(&operands) - 1.0).abs()];
    for (name, tensor) in operands.iter() {
        let slope = |at: usize| {
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut values = tensor.values::<f32>().unwrap().to_vec();
                values[at] += step;
                loss(&joined(&operands, &[(name, Tensor::new(tensor.shape(), values).unwrap())].into()))
            });
            (above - below) / f64::from(2.0 * STEP)
        };
        let expected: Vec<_> = (0..tensor.ty().elements()).map(slope).collect();
        let actual = outputs.get(&format!("{name}.gradient")).unwrap();
        assert_eq!(actual.ty(), tensor.ty(), "{}", case.title);
        let largest = expected.iter().fold(f64::MIN_POSITIVE, |most, slope| slope.abs().max(most));
        errors.push(distance(&actual.to_f64(), &expected) / largest);
    }
    Ok(errors.into_iter().max_by(f64::total_cmp).unwrap())
}

fn assert_all_match(cases: &[Case]) {
    let (mut failures, mut worst) = (Vec::new(), 0f64);
    for case in cases {
        match error_of(case) {
            Ok(error) if error <= TOLERANCE => worst = worst.max(error),
            outcome => failures.push(format!("{}: {outcome:?}", case.title)),
        }
    }
    println!("the worst of {} cases is off by {worst:.1e}", cases.len());
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn products() {
    assert_all_match(&cases::products());
}

#[test]
fn convolutions_poolings_and_resizing() {
    assert_all_match(&cases::windows());
}

#[test]
fn elementwise_functions() {
    assert_all_match(&cases::elementwise());
}

#[test]
fn shapes_and_indexing() {
    assert_all_match(&cases::movements());
}

#[test]
fn reductions_and_normalisations() {
    assert_all_match(&cases::reductions());
}

/// The gradient of the mean square of `node`'s output, at a point that differences cannot examine.
fn gradient_at(values: [f32; 4], node: Node) -> Vec<f64> {
    let a = Tensor::new([1, 1, 4], values.to_vec()).unwrap();
    let model = ModelBuilder::new(20).weight("a", a.clone()).node(node).output("y").build().unwrap();
    let model = model.gradients(&sgd(Loss::MeanSquaredError)).unwrap();
    let mut executable = model.compile(&CompileOptions::new()).unwrap();
    let label = Tensor::from_fn(executable.inputs().next().unwrap().1.shape(), |_| -1f32).unwrap();
    executable.run(&[("a", a), ("label", label)].into()).unwrap().get("a.gradient").unwrap().to_f64()
}

#[test]
fn ties_and_zeros_go_as_in_pytorch() {
    let node = |op_type| Node::new(op_type, &["a"], &["y"]);
    assert_eq!(
        gradient_at([0., 1., 1., 0.], node("MaxPool").attribute("kernel_shape", [4])),
        [0., 4., 0., 0.]
    );
    assert_eq!(gradient_at([0., 1., 1., 0.], node("ReduceMax")), [0., 2., 2., 0.]);
    assert_eq!(gradient_at([0., 1., -1., 0.], node("Relu")), [0., 1., 0., 0.]);
    assert_eq!(gradient_at([2., 0., 3., 1.], node("ReduceProd")), [0., 12., 0., 0.]);
    assert_eq!(gradient_at([2., 0., 3., 0.], node("ReduceProd")), [0.; 4]);
}
