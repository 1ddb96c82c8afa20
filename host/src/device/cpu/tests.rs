//! Random models on odd shapes: the tuned, fused and tiled run against the plain evaluation, which is what
//! folding uses when every input is a constant.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;

use super::Cpu;
use super::kernels::{Activate, Simd};
use crate::device::Device;
use crate::model::{Bindings, Program};
use crate::ops::catalog::Value;
use crate::ops::{Op, Unary, plain};
use crate::{
    CompileOptions, DType, Loss, Model, ModelBuilder, Node, Optimizer, Recipe, Tensor, Tensors, TrainingStep,
};

/// A model under construction, whose values are named by number.
struct Draft {
    rng: Rng,
    builder: ModelBuilder,
    inputs: Tensors,
    names: usize,
}

impl Draft {
    /// A chain of operators, with the names of its last value and of any one.
    fn of(seed: u64) -> (Self, [String; 2]) {
        let mut draft = Self {
            rng: Rng::with_seed(seed),
            builder: ModelBuilder::new(20),
            inputs: Tensors::new(),
            names: 0,
        };
        let mut shape = vec![draft.pick(&[1, 1, 3]), draft.pick(&[1, 3, 8, 22, 37])];
        let (axes, side) = draft.pick(&[(1, 90), (2, 24), (2, 24), (3, 7)]);
        shape.extend((0..axes).map(|_| draft.rng.usize(1..side)));
        let x = draft.random(&shape, 1.0);
        let mut values = vec![draft.input(x)];
        for _ in 0..draft.rng.usize(1..7) {
            values.push(draft.extend(&values[values.len() - 1]));
        }
        let outputs = [values.len() - 1, draft.rng.usize(..values.len())].map(|at| values[at].clone());
        (draft, outputs)
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn weight(&mut self, tensor: Tensor) -> String {
        let name = self.name();
        self.builder = self.builder.clone().weight(&name, tensor);
        name
    }

    fn list(&mut self, values: &[i64]) -> String {
        self.weight(Tensor::vector(values.to_vec()).unwrap())
    }

    fn random(&mut self, shape: &[usize], scale: f32) -> Tensor {
        Tensor::new(
            shape,
            (0..shape.iter().product()).map(|_| (self.rng.f32() * 2.0 - 1.0) * scale).collect(),
        )
        .unwrap()
    }

    fn input(&mut self, tensor: Tensor) -> String {
        let name = self.name();
        self.builder = self.builder.clone().input(&name, DType::F32, tensor.shape().to_vec());
        self.inputs.insert(&name, tensor);
        name
    }

    /// Mostly a weight, but sometimes an input.
    fn operand(&mut self, shape: &[usize], scale: f32) -> String {
        let tensor = self.random(shape, scale);
        if self.rng.u8(..4) == 0 { self.input(tensor) } else { self.weight(tensor) }
    }

    fn node(&mut self, op_type: &str, inputs: &[&str], attributes: impl FnOnce(Node) -> Node) -> String {
        let name = self.name();
        self.builder = self.builder.clone().node(attributes(Node::new(op_type, inputs, &[&name])));
        name
    }

    fn shape(&self, value: &str) -> Vec<usize> {
        let model = self.builder.clone().output(value).build().unwrap();
        let program = model.specialize(&Default::default(), false).unwrap();
        program.ty(program.outputs[0].1).shape().to_vec()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A kernel's shape, and the attributes of a window in which it fits `shape`.
    fn window(&mut self, shape: &[usize]) -> (Vec<usize>, impl FnOnce(Node) -> Node + use<>) {
        let kernel: Vec<_> = shape[2..].iter().map(|_| self.rng.i64(1..=3)).collect();
        let [strides, dilations] =
            [(); 2].map(|()| kernel.iter().map(|_| self.pick(&[1, 1, 2])).collect::<Vec<i64>>());
        let mut pads: Vec<_> = kernel.iter().chain(&kernel).map(|&kernel| self.rng.i64(0..kernel)).collect();
        for axis in 0..kernel.len() {
            pads[axis] = pads[axis].max((kernel[axis] - 1) * dilations[axis] + 1 - shape[axis + 2] as i64);
        }
        let dims = kernel.iter().map(|&dim| dim as usize).collect();
        (dims, |node| {
            node.attribute("kernel_shape", kernel)
                .attribute("strides", strides)
                .attribute("dilations", dilations)
                .attribute("pads", pads)
        })
    }

    fn conv(&mut self, x: &str, shape: &[usize]) -> String {
        let groups = self.pick(&[1, 1, shape[1], if shape[1].is_multiple_of(2) { 2 } else { 1 }]);
        let width = if groups == shape[1] && groups > 1 {
            self.pick(&[1, 1, 2])
        } else {
            self.pick(&[1, 5, 8, 16, 19, 40])
        };
        let (kernel, window) = self.window(shape);
        let scale = (3.0 / (shape[1] / groups * kernel.iter().product::<usize>()) as f32).sqrt();
        let weights = self.operand(&[&[groups * width, shape[1] / groups], &kernel[..]].concat(), scale);
        let bias = self.operand(&[groups * width], 1.0);
        let inputs = [x, &weights, if self.rng.bool() { &bias } else { "" }];
        self.node("Conv", &inputs, |node| window(node).attribute("group", groups as i64))
    }

    fn matmul(&mut self, x: &str, shape: &[usize]) -> String {
        let (rank, len) = (shape.len(), self.pick(&[1, 7, 16, 33]));
        let stack: Vec<_> =
            shape[self.rng.usize(..=rank - 2)..rank - 2].iter().map(|&dim| self.pick(&[1, dim])).collect();
        let on_left = self.rng.u8(..4) == 0;
        let (matrix, depth) = if on_left {
            ([len, shape[rank - 2]], shape[rank - 2])
        } else {
            ([shape[rank - 1], len], shape[rank - 1])
        };
        let other = self.operand(&[&stack[..], &matrix].concat(), (3.0 / depth as f32).sqrt());
        self.node("MatMul", &if on_left { [&other[..], x] } else { [x, &other] }, |node| node)
    }

    /// One more operator, which keeps the rank.
    fn extend(&mut self, x: &str) -> String {
        let (shape, plain) = (self.shape(x), |node| node);
        let axis = self.rng.usize(..shape.len());
        let is_large = shape.iter().product::<usize>() > 40_000;
        let on_axis = |node: Node| node.attribute("axis", axis as i64);
        match if is_large { 0 } else { self.rng.u8(..18) } {
            0 => {
                let step = if is_large { 2 } else { self.pick(&[1, 2, -1]) };
                let ends = if step > 0 { [i64::from(shape[axis] > 1), i64::MAX] } else { [-1, i64::MIN] };
                let lists = [ends[0], ends[1], axis as i64, step].map(|value| self.list(&[value]));
                self.node("Slice", &[x, &lists[0], &lists[1], &lists[2], &lists[3]], plain)
            }
            1..=3 => self.conv(x, &shape),
            4 | 5 => self.matmul(x, &shape),
            6 => {
                let op_type = self.pick(&["MaxPool", "AveragePool"]);
                let (_, window) = self.window(&shape);
                let pooled = self.node(op_type, &[x], |node| match op_type {
                    "MaxPool" => window(node),
                    _ => window(node).attribute("count_include_pad", 1),
                });
                // A window that sees only padding gives minus infinity.
                self.node("Relu", &[&pooled], plain)
            }
            7 => {
                let op_type =
                    self.pick(&["Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish", "LeakyRelu", "Erf", "Neg"]);
                self.node(op_type, &[x], plain)
            }
            8..=10 => {
                let forms = [
                    shape.clone(),
                    shape.iter().enumerate().map(|(at, &dim)| if at == 1 { dim } else { 1 }).collect(),
                    shape[axis..].to_vec(),
                ];
                let (form, op_type) = (self.rng.usize(..3), self.pick(&["Add", "Add", "Mul", "Sub"]));
                let other = self.operand(&forms[form], 1.0);
                self.node(op_type, &[&other, x], plain)
            }
            11 => {
                let mut order: Vec<_> = (0..shape.len() as i64).collect();
                self.rng.shuffle(&mut order);
                self.node("Transpose", &[x], |node| node.attribute("perm", order))
            }
            12 => {
                let mut dims: Vec<_> = shape.iter().map(|&dim| dim as i64).collect();
                (dims[axis], dims[(axis + 1) % shape.len()]) =
                    (1, dims[axis] * dims[(axis + 1) % shape.len()]);
                let dims = self.list(&dims);
                self.node("Reshape", &[x, &dims], plain)
            }
            13 => {
                let weights = self.operand(
                    &[vec![shape[1], shape[1]], vec![1; shape.len() - 2]].concat(),
                    1.0 / (shape[1] as f32).sqrt(),
                );
                let mixed = self.node("Conv", &[x, &weights], plain);
                let bent = self.node("Abs", &[x], plain);
                let inner = self.node("Concat", &[&mixed, x], on_axis);
                self.node("Concat", &[&inner, &bent], on_axis)
            }
            14 => {
                let op_type = self.pick(&["Softmax", "LogSoftmax"]);
                self.node(op_type, &[x], on_axis)
            }
            15 => {
                let scale = self.operand(&shape[axis..], 1.0);
                let bias = self.operand(&shape[axis..], 1.0);
                self.node("LayerNormalization", &[x, &scale, &bias], |node| {
                    on_axis(node).attribute("epsilon", 0.1)
                })
            }
            16 => {
                let op_type = self.pick(&["ReduceMean", "ReduceSum", "ReduceMax"]);
                let axes = self.list(&[axis as i64]);
                self.node(op_type, &[x, &axes], plain)
            }
            _ => {
                let groups = self.pick(&[1, shape[1]]);
                let kernel = vec![self.rng.usize(1..=3); shape.len() - 2];
                let weights = self.operand(&[&[shape[1], 2], &kernel[..]].concat(), 0.5);
                let strides: Vec<_> = kernel.iter().map(|_| self.rng.i64(1..=2)).collect();
                self.node("ConvTranspose", &[x, &weights], |node| {
                    node.attribute("group", groups as i64).attribute("strides", strides)
                })
            }
        }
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

/// Returns how many of the plans had several streams.
fn assert_tiles_agree(model: &Model, inputs: &Tensors, expected: &Tensors, seed: u64) -> usize {
    let mut spread = 0;
    for (simd, streams) in
        [(Simd::detect(), 1), (Simd::detect(), 2 + seed as usize % 6), (Simd::portable(), 3)]
    {
        let case = format!("seed {seed}, {} lanes, {streams} streams", simd.lanes);
        let device = Device::new(Arc::new(Cpu::with(simd)));
        let mut executable =
            model.compile(&CompileOptions::new().inputs(inputs).device(device).streams(streams)).unwrap();
        let actual = executable.run(inputs).unwrap().clone();
        actual
            .iter()
            .zip(expected.iter())
            .for_each(|((_, actual), (_, expected))| assert_close(actual, expected, &case));
        assert_eq!(executable.run_shuffled(inputs, seed).unwrap(), &actual, "{case}");
        spread += usize::from(executable.plan().streams() > 1);
    }
    spread
}

#[test]
fn tuned_tiles_agree_with_the_plain_evaluation_in_any_legal_order() {
    let mut spread = 0;
    for seed in 0..600 {
        let (draft, outputs) = Draft::of(seed);
        let model = draft.builder.output(&outputs[0]).output(&outputs[1]).build().unwrap();

        let folded = draft
            .inputs
            .iter()
            .fold(CompileOptions::new(), |options, (name, x)| options.constant(name, x.clone()));
        let expected = model.compile(&folded).unwrap().run(&Tensors::new()).unwrap().clone();
        spread += assert_tiles_agree(&model, &draft.inputs, &expected, seed);
    }
    assert!(spread > 200, "only {spread} plans had several streams");
}

/// Runs each step of the unfused program by itself.
fn evaluate_plainly(program: &Program, inputs: &Tensors) -> Tensors {
    let given = program.inputs.iter().map(|(name, value)| (*value, inputs.get(name).unwrap().clone()));
    let mut values: HashMap<_, _> = given.collect();
    for step in &program.steps {
        let operand = |input| program.constant(input).unwrap_or_else(|| &values[&input]);
        let operands: Vec<_> = step.inputs.iter().copied().map(operand).collect();
        values.insert(step.output, plain::evaluate(&step.op, &operands).unwrap());
    }
    program.outputs.iter().map(|(name, value)| (name, values[value].clone())).collect()
}

/// What lets a device write each piece of state over its old value.
fn assert_updates_come_last(program: &Program, step: &TrainingStep) {
    let find = |values: &[(String, Value)], name| values.iter().find(|(other, _)| other == name).unwrap().1;
    let backward_end = program.producer(program.backward_end.unwrap()).unwrap();
    let computing = program.steps[backward_end..].iter().filter(|step| !matches!(step.op, Op::View(_)));
    assert_eq!(computing.count(), 1 + step.pairs().len());
    for (input, output) in step.pairs() {
        let (old, new) = (find(&program.inputs, input), find(&program.outputs, output));
        let at = program.producer(new).unwrap();
        assert!(at > backward_end && matches!(program.steps[at].op, Op::Map(_)));
        assert!(program.steps[at].inputs[0] == old && program.ty(old) == program.ty(new));
        assert!(program.steps[at + 1..].iter().all(|later| !later.inputs.contains(&old)));
    }
}

#[test]
fn tuned_training_steps_agree_with_the_plain_evaluation() {
    let (mut spread, mut trained) = (0, 0);
    for seed in 0..200 {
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
        let Ok(step) = model.training_step(&Recipe::new(loss, optimizer)) else { continue };
        let mut inputs = draft.inputs;
        inputs.insert("label", label);
        step.initial_state().iter().for_each(|(name, tensor)| _ = inputs.insert(name, tensor.clone()));

        let bindings = Bindings { examples: inputs.clone(), ..Bindings::default() };
        assert_updates_come_last(&step.model().specialize(&bindings, true).unwrap(), &step);
        let expected = evaluate_plainly(&step.model().specialize(&bindings, false).unwrap(), &inputs);
        spread += assert_tiles_agree(step.model(), &inputs, &expected, seed);
        trained += 1;
    }
    assert!(
        trained > 120 && spread > 100,
        "only {trained} models trained, and {spread} plans had several streams"
    );
}

#[test]
fn vector_activations_agree_with_the_plain_ones_at_the_extremes() {
    let sizes = [0.0, 1e-20, 1e-3, 0.5, 3.0, 20.0, 87.0, 100.0, 1e10, f32::MAX, f32::NAN];
    let inputs: Vec<f32> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    for unary in
        [Unary::Erf, Unary::Exp, Unary::Gelu, Unary::GeluTanh, Unary::Sigmoid, Unary::Silu, Unary::Tanh]
    {
        let mut outputs = inputs.clone();
        Simd::detect().run(Activate(unary, &mut outputs));
        for (&x, actual) in inputs.iter().zip(outputs) {
            let expected = unary.apply(x);
            let is_close = actual == expected || (actual - expected).abs() <= 2e-6 * expected.abs().max(1.0);
            assert!(
                is_close || (actual.is_nan() && expected.is_nan()),
                "{unary:?}({x}) is {actual}, not {expected}"
            );
        }
    }
}
