//! Random models with their reference evaluation, against which a target's tuned and fused kernels are tested.

mod blocks;
mod draft;

use std::collections::HashMap;

use draft::Draft;

use crate::device::Device;
use crate::ir::{Op, Program, Value, reference};
use crate::passes::{Specializer, SpecializerOptions};
use crate::{CompileOptions, Executable, Loss, Model, Optimizer, Recipe, Tensor, Tensors, TrainingStep};

pub(crate) struct Case {
    seed: u64,
    model: Model,
    inputs: Tensors,
    expected: Tensors,
}

impl Case {
    pub fn inference(seed: u64) -> Self {
        Self::evaluated(seed, Draft::of(seed))
    }

    pub fn filter(seed: u64, kernel: &[usize]) -> Self {
        Self::evaluated(seed, Draft::of_filter(seed, kernel))
    }

    /// Here the simulator's one stream says what is expected.
    pub fn branching(seed: u64) -> Self {
        let (draft, ends) = Draft::of_branches(seed);
        let model = ends.iter().fold(draft.builder, |builder, end| builder.output(end)).build().unwrap();
        let options = CompileOptions::new().device(Device::open("sim").unwrap()).streams(1);
        let expected = model.compile(&options).unwrap().run(&draft.inputs).unwrap().clone();
        Self { seed, model, inputs: draft.inputs, expected }
    }

    fn evaluated(seed: u64, (draft, outputs): (Draft, [String; 2])) -> Self {
        Self::of(seed, draft.builder.output(&outputs[0]).output(&outputs[1]).build().unwrap(), draft.inputs)
    }

    pub fn of(seed: u64, model: Model, inputs: Tensors) -> Self {
        // Folding is the reference evaluation.
        let options = CompileOptions::new().device(Device::cpu());
        let folded = inputs.iter().fold(options, |options, (name, x)| options.constant(name, x.clone()));
        let expected = model.compile(&folded).unwrap().run(&Tensors::new()).unwrap().clone();
        Self { seed, model, inputs, expected }
    }

    /// A training step; `None` if the model has nothing to train.
    pub fn training(seed: u64) -> Option<Self> {
        let (mut draft, [output, _]) = Draft::of(seed);
        let shape = draft.shape(&output);
        let (loss, label) = if draft.rng.bool() && shape[1] > 1 && shape[1] != shape[shape.len() - 1] {
            let label =
                Tensor::from_fn([&shape[..1], &shape[2..]].concat(), |_| draft.rng.i64(0..shape[1] as i64));
            (Loss::CrossEntropy, label.unwrap())
        } else {
            (Loss::MeanSquaredError, draft.random(&shape, 1.0))
        };
        // The rates make up for the mean, so that an error in a gradient shows in the weights.
        let rate = label.ty().elements() as f64;
        let optimizer = draft.pick(&[
            Optimizer::sgd(rate, 0.5).unwrap(),
            Optimizer::adam_with(rate, [0.8, 0.9], 1.0).unwrap(),
        ]);
        let model = draft.builder.output(&output).build().unwrap();
        let step = model.training_step(&Recipe::new(loss, optimizer)).ok()?;
        let mut inputs = draft.inputs;
        inputs.insert("label", label);
        step.initial_state().iter().for_each(|(name, tensor)| _ = inputs.insert(name, tensor.clone()));

        let specialize = |fuses| {
            let options = SpecializerOptions { fuses, ..SpecializerOptions::default() };
            Specializer::new(step.model().clone(), options).unwrap().specialize(&(&inputs).into()).unwrap()
        };
        assert_updates_come_last(&specialize(true), &step);
        let expected = evaluate_by_reference(&specialize(false), &inputs);
        Some(Self { seed, model: step.model().clone(), inputs, expected })
    }

    /// Returns how many streams the plan had.
    pub fn assert_is_exact(&self, device: Device, streams: usize) -> usize {
        let mut executable =
            self.model.compile(&CompileOptions::new().device(device).streams(streams)).unwrap();
        assert_eq!(
            executable.run(&self.inputs).unwrap(),
            &self.expected,
            "seed {}, {streams} streams",
            self.seed
        );
        executable.plan().streams()
    }

    pub fn assert_agrees(&self, device: Device, streams: usize) -> Executable {
        let Self { seed, model, inputs, expected } = self;
        let case = format!("seed {seed}, {}, {streams} streams", device.description());
        let mut executable =
            model.compile(&CompileOptions::new().inputs(inputs).device(device).streams(streams)).unwrap();
        let actual = executable.run(inputs).unwrap().clone();
        actual
            .iter()
            .zip(expected.iter())
            .for_each(|((_, actual), (_, expected))| assert_close(actual, expected, &case));
        assert_eq!(executable.run_shuffled(inputs, *seed).unwrap(), &actual, "{case}");
        executable
    }
}

fn assert_close(actual: &Tensor, expected: &Tensor, case: &str) {
    assert_eq!(actual.ty(), expected.ty(), "{case}");
    let largest = expected.to_f64().iter().fold(1.0, |most, value| value.abs().max(most));
    for (at, (actual, expected)) in actual.to_f64().into_iter().zip(expected.to_f64()).enumerate() {
        assert!(
            (actual - expected).abs() <= 1e-4 * largest,
            "{case}: element {at} is {actual}, not {expected}"
        );
    }
}

/// Runs each instruction of the unfused program by itself.
fn evaluate_by_reference(program: &Program, inputs: &Tensors) -> Tensors {
    let given = program.inputs.iter().map(|(name, value)| (*value, inputs.get(name).unwrap().clone()));
    let mut values: HashMap<_, _> = given.collect();
    for inst in &program.instructions {
        let operand = |input| program.known(input).unwrap_or_else(|| &values[&input]);
        let operands: Vec<_> = inst.inputs.iter().copied().map(operand).collect();
        values.insert(inst.output, reference::evaluate(&inst.op, &operands).unwrap());
    }
    program.outputs.iter().map(|(name, value)| (name, values[value].clone())).collect()
}

/// What lets a target write each piece of state over its old value.
fn assert_updates_come_last(program: &Program, step: &TrainingStep) {
    let find = |values: &[(String, Value)], name| values.iter().find(|(other, _)| other == name).unwrap().1;
    let backward_end = program.producer(program.backward_end.unwrap()).unwrap();
    let computing =
        program.instructions[backward_end..].iter().filter(|inst| !matches!(inst.op, Op::View(_)));
    assert_eq!(computing.count(), 1 + step.pairs().len());
    for (input, output) in step.pairs() {
        let (old, new) = (find(&program.inputs, input), find(&program.outputs, output));
        let at = program.producer(new).unwrap();
        assert!(at > backward_end && matches!(program.instructions[at].op, Op::Map(_)));
        assert!(program.instructions[at].inputs[0] == old && program.ty(old) == program.ty(new));
        assert!(program.instructions[at + 1..].iter().all(|later| !later.inputs.contains(&old)));
    }
}
