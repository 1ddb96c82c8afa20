//! The integer kernels against the reference evaluation, bit for bit, and what quantised models are lowered to.

use fastrand::Rng;

use super::{lower, model};
use crate::device::Device;
use crate::kernels::{InstructionSet, Simd};
use crate::lower::BufferSource;
use crate::tensor::TensorType;
use crate::{CompileOptions, DType, Model, ModelBuilder, Node, Tensor, Tensors};

/// A model of random operands, each of which is a weight or an input.
struct Draft {
    rng: Rng,
    builder: Option<ModelBuilder>,
    inputs: Tensors,
    /// Whether bytes are only the ends of their ranges, at which a shortcut would saturate.
    is_extreme: bool,
}

impl Draft {
    fn new(seed: u64) -> Self {
        let (builder, is_extreme) = (Some(ModelBuilder::new(21)), seed.is_multiple_of(5));
        Self { rng: Rng::with_seed(seed), builder, inputs: Tensors::new(), is_extreme }
    }

    fn build(&mut self, step: impl FnOnce(ModelBuilder) -> ModelBuilder) {
        self.builder = self.builder.take().map(step);
    }

    fn node(&mut self, node: Node) {
        self.build(|builder| builder.node(node));
    }

    fn operand(&mut self, name: &str, tensor: Tensor, is_weight: bool) {
        if is_weight {
            return self.build(|builder| builder.weight(name, tensor));
        }
        self.build(|builder| builder.input(name, tensor.dtype(), tensor.shape().iter().copied()));
        self.inputs.insert(name, tensor);
    }

    fn bytes(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let mut tensor = Tensor::zeros(&TensorType::new(dtype, shape).unwrap()).unwrap();
        self.rng.fill(tensor.bytes_mut());
        if self.is_extreme {
            let [usual, rare] = if dtype == DType::U8 { [255, 0] } else { [128, 127] };
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = if *byte < 240 { usual } else { rare });
        }
        tensor
    }

    fn floats(&mut self, shape: &[usize], least: f32) -> Tensor {
        Tensor::from_fn(shape, |_| least * (1.0 + self.rng.f32())).unwrap()
    }

    /// Adds `{name}_scale` and `{name}_zero`, and returns the type of the zero points.
    fn parameters(&mut self, name: &str, shape: &[usize], least_scale: f32) -> DType {
        let dtype = if self.rng.bool() { DType::U8 } else { DType::I8 };
        let (scales, mut zero_points) = (self.floats(shape, least_scale), self.bytes(dtype, shape));
        if self.rng.bool() {
            zero_points.bytes_mut().fill(0);
        }
        self.operand(&format!("{name}_scale"), scales, true);
        self.operand(&format!("{name}_zero"), zero_points, true);
        dtype
    }

    /// Adds floats that are dequantised, with a scale for each index of `axis` if there is one.
    fn dequantized(&mut self, name: &str, shape: &[usize], axis: Option<usize>, is_weight: bool) {
        let dtype = self.parameters(name, &Vec::from_iter(axis.map(|axis| shape[axis])), 0.01);
        let [levels, scale, zero] = ["levels", "scale", "zero"].map(|part| format!("{name}_{part}"));
        let values = self.bytes(dtype, shape);
        self.operand(&levels, values, is_weight);
        let node = Node::new("DequantizeLinear", &[&levels, &scale, &zero], &[name]);
        self.node(node.attribute("axis", axis.unwrap_or(0) as i64));
    }

    /// Adds an image `x`, and gives `node` a window over it. Returns the kernel's shape too.
    fn window(&mut self, node: Node, channels: usize) -> (Node, Vec<usize>) {
        let rank = self.rng.usize(1..4);
        let mut list =
            |len, range: std::ops::Range<i64>| Vec::from_iter((0..len).map(|_| self.rng.i64(range.clone())));
        let (kernel, strides, dilations) = (list(rank, 1..4), list(rank, 1..3), list(rank, 1..3));
        let (pads, room) = (list(2 * rank, 0..2), list(rank, 1..[150, 14, 4][rank - 1]));
        let lens = (0..rank).map(|at| ((kernel[at] - 1) * dilations[at] + room[at]) as usize);
        let shape = Vec::from_iter([self.rng.usize(1..3), channels].into_iter().chain(lens));
        self.dequantized("x", &shape, None, false);
        let node = node.attribute("kernel_shape", kernel.clone()).attribute("strides", strides);
        let node = node.attribute("dilations", dilations).attribute("pads", pads);
        (node, kernel.iter().map(|&len| len as usize).collect())
    }

    /// Adds the product `p` of `x` and weights of this shape, and makes `y` from it by one of the epilogues.
    fn product(&mut self, node: Node, weights: &[usize], channel_axis: usize) {
        let (axis, is_weight) = (self.rng.bool().then_some(channel_axis), self.rng.u8(..4) > 0);
        // A constant vector would be folded into floats, whose product is not exact.
        let is_vector = weights.iter().filter(|&&len| len > 1).count() <= 1;
        self.dequantized("w", weights, axis, is_weight && !is_vector);
        self.node(node.clone());
        match self.rng.u8(..4) {
            0 => self.node(Node::new("Identity", &["p"], &["y"])),
            1 => self.node(Node::new("Relu", &["p"], &["y"])),
            2 => self.node(Node::new("Neg", &["p"], &["y"])),
            _ => {
                self.node(Node { outputs: vec!["residual".into()], ..node });
                self.node(Node::new("Add", &["p", "residual"], &["y"]));
            }
        }
    }

    /// Quantises `y` or not.
    fn finish(&mut self, is_quantized: bool, least_scale: f32) -> (Model, Tensors) {
        self.parameters("y", &[], least_scale);
        self.node(Node::new("QuantizeLinear", &["y", "y_scale", "y_zero"], &["q"]));
        let builder = self.builder.take().unwrap().output(if is_quantized { "q" } else { "y" });
        (builder.build().unwrap(), self.inputs.clone())
    }

    /// Runs the finished model on each instruction set. Returns how many plans had several streams.
    fn assert_is_exact(mut self, is_quantized: bool, least_scale: f32) -> usize {
        let (model, inputs) = self.finish(is_quantized, least_scale);
        let compile =
            |device, streams| model.compile(&CompileOptions::new().device(device).streams(streams)).unwrap();
        let expected = compile(Device::open("sim").unwrap(), 1).run(&inputs).unwrap().clone();
        let mut multi_stream = 0;
        for simd in Simd::available() {
            let (streams, seed) = (self.rng.usize(2..6), self.rng.get_seed());
            let mut executable = compile(Device::cpu_with(simd), streams);
            let actual = executable.run_shuffled(&inputs, seed).unwrap();
            assert_eq!(actual, &expected, "{}, {streams} streams, state {seed}", simd.name());
            multi_stream += usize::from(executable.plan().streams() > 1);
        }
        multi_stream
    }
}

#[test]
fn convolutions_are_exact() {
    let mut multi_stream = 0;
    for seed in 0..120 {
        let mut draft = Draft::new(seed);
        let [groups, depth, filters] = match seed % 3 {
            0 => [draft.rng.usize(1..70), 1, 1],
            1 if seed % 4 == 0 => [1, 3, draft.rng.usize(1..50)],
            1 => [1, draft.rng.usize(1..40), draft.rng.usize(1..50)],
            _ => [draft.rng.usize(2..4), draft.rng.usize(1..9), draft.rng.usize(1..20)],
        };
        let conv = Node::new("Conv", &["x", "w", "bias"], &["p"]).attribute("group", groups as i64);
        let ((conv, kernel), bias) =
            (draft.window(conv, groups * depth), draft.floats(&[groups * filters], 1.0));
        draft.operand("bias", bias, true);
        draft.product(conv, &[vec![groups * filters, depth], kernel].concat(), 0);
        multi_stream += draft.assert_is_exact(seed % 2 == 0, 0.1);
    }
    assert!(multi_stream > 2, "only {multi_stream} plans had several streams");
}

/// On most instruction sets these take Winograd's method, in tiles of lines or of filters.
#[test]
fn large_convolutions_of_three_by_three_are_exact() {
    for (seed, [images, height, width, filters]) in [[2, 10, 13, 16], [1, 4, 38, 30]].into_iter().enumerate()
    {
        let mut draft = Draft::new(1 + seed as u64);
        draft.dequantized("x", &[images, 14, height, width], None, false);
        let weights = draft.bytes(DType::I8, &[filters, 14, 3, 3]);
        draft.operand("levels", weights, true);
        draft.operand("scale", Tensor::scalar(0.01f32), true);
        draft.node(Node::new("DequantizeLinear", &["levels", "scale"], &["w"]));
        draft.node(Node::new("Conv", &["x", "w"], &["y"]).attribute("pads", vec![1i64; 4]));
        draft.assert_is_exact(seed == 0, 0.1);
    }
}

#[test]
fn matrix_products_are_exact() {
    let mut multi_stream = 0;
    for seed in 0..90 {
        let mut draft = Draft::new(seed);
        let limits = [[300, 40, 40], [9, 600, 200], [30, 70, 50]][seed as usize % 3];
        let [rows, depth, columns] = limits.map(|limit| draft.rng.usize(1..limit));
        let [lhs_batch, rhs_batch] = [(); 2].map(|()| if draft.rng.u8(..4) == 0 { 3 } else { 1 });
        draft.dequantized("x", &[lhs_batch, rows, depth], None, false);
        draft.product(Node::new("MatMul", &["x", "w"], &["p"]), &[rhs_batch, depth, columns], 2);
        multi_stream += draft.assert_is_exact(seed % 2 == 0, 0.1);
    }
    assert!(multi_stream > 2, "only {multi_stream} plans had several streams");
}

#[test]
fn poolings_and_sums_are_exact() {
    for seed in 0..90 {
        let mut draft = Draft::new(seed);
        let (operator, channels) =
            (["MaxPool", "AveragePool", "AveragePool"][seed as usize % 3], draft.rng.usize(1..90));
        let pool = draft.window(Node::new(operator, &["x"], &["y"]), channels).0;
        if seed % 3 == 2 {
            let shape = draft.inputs.get("x_levels").unwrap().shape().to_vec();
            draft.dequantized("other", &shape, None, false);
            draft.node(Node::new("Add", &["x", "other"], &["y"]));
        } else {
            draft.node(pool);
        }
        draft.assert_is_exact(true, 0.01);
    }
}

#[test]
fn a_sum_of_16_and_8_bits_is_exact() {
    let mut draft = Draft::new(1);
    draft.dequantized("x", &[5, 30], None, false);
    let levels = draft.bytes(DType::I16, &[5, 30]);
    draft.operand("levels", levels, false);
    draft.operand("scale", Tensor::scalar(4e-5f32), true);
    draft.node(Node::new("DequantizeLinear", &["levels", "scale"], &["wide"]));
    draft.node(Node::new("Add", &["x", "wide"], &["y"]));
    draft.assert_is_exact(true, 0.02);
}

#[test]
fn parts_of_a_concatenation_are_brought_to_its_scale_exactly() {
    for (seed, axis) in (0..6).zip([0, 1, 2].into_iter().cycle()) {
        let (mut draft, mut shape) = (Draft::new(seed), [9, 40, 37]);
        for name in ["a", "b", "c"] {
            shape[axis] = draft.rng.usize(1..40);
            draft.dequantized(name, &shape, None, false);
        }
        draft.node(Node::new("Concat", &["a", "b", "c"], &["y"]).attribute("axis", axis as i64));
        draft.assert_is_exact(true, 0.01);
    }
}

#[test]
fn a_formula_of_one_tensor_of_bytes_is_one_lookup() {
    for seed in 0..8 {
        let mut draft = Draft::new(seed);
        draft.dequantized("x", &[3, 7, 30], None, false);
        draft.parameters("gate", &[], 0.003);
        draft.operand("three", Tensor::scalar(3f32), true);
        draft.node(Node::new("Sigmoid", &["x"], &["sigmoid"]));
        draft.node(Node::new("QuantizeLinear", &["sigmoid", "gate_scale", "gate_zero"], &["gate_levels"]));
        draft.node(Node::new("DequantizeLinear", &["gate_levels", "gate_scale", "gate_zero"], &["gate"]));
        draft.node(Node::new("Mul", &["x", "gate"], &["silu"]));
        draft.node(Node::new("Div", &["silu", "three"], &["y"]));
        let (model, inputs) = draft.finish(true, 0.005);
        let [mut fused, mut unfused] = [true, false].map(|fuses| {
            let options = CompileOptions::new().device(Device::open("sim").unwrap()).fusion(fuses);
            model.compile(&options).unwrap()
        });
        let mut cpu = model.compile(&CompileOptions::new().streams(1)).unwrap();
        assert_eq!(fused.run(&inputs).unwrap(), unfused.run(&inputs).unwrap(), "seed {seed}");
        assert_eq!(cpu.run(&inputs).unwrap(), unfused.run(&inputs).unwrap(), "seed {seed}");
        assert_eq!(cpu.plan().kernels(), 1);
    }
}

#[test]
fn weights_stay_bytes_and_are_floats_only_for_a_run_that_needs_those() {
    let mut draft = Draft::new(1);
    let (weights, scale, zero) =
        (draft.bytes(DType::I8, &[32, 32, 3, 3]), Tensor::scalar(0.1f32), Tensor::scalar(3i8));
    let convert = |operator, from, to| Node::new(operator, &[from, "scale", "zero"], &[to]);
    let dequantized_weights = convert("DequantizeLinear", "levels", "w");
    let whole = vec![
        convert("QuantizeLinear", "x", "q"),
        convert("DequantizeLinear", "q", "image"),
        dequantized_weights.clone(),
        Node::new("Conv", &["image", "w"], &["p"]),
        Node::new("Relu", &["p"], &["r"]),
        convert("QuantizeLinear", "r", "y"),
    ];
    let only_weights = vec![dequantized_weights, Node::new("Conv", &["x", "w"], &["y"])];
    for (nodes, floats_in_arena) in [(whole, false), (only_weights, true)] {
        let model = model([1, 32, 3, 3], &[("levels", &weights), ("scale", &scale), ("zero", &zero)], nodes);
        let buffers = lower(&model, &[1, 32, 3, 3], InstructionSet::Avx2).buffers;
        let bytes = |is_constant: bool| {
            let chosen = buffers
                .iter()
                .filter(|buffer| matches!(buffer.source, BufferSource::Constant(_)) == is_constant);
            chosen.map(|buffer| buffer.bytes as usize).sum::<usize>()
        };
        assert!(bytes(true) < weights.ty().bytes() * 11 / 10, "{} bytes of constants", bytes(true));
        assert_eq!(bytes(false) > 4 * weights.ty().bytes(), floats_in_arena);
    }
}
