//! Seeded graphs of operators on odd shapes.

use fastrand::Rng;

use crate::{DType, ModelBuilder, Node, Tensor, Tensors};

/// A model under construction, whose values are named by number.
pub(super) struct Draft {
    pub rng: Rng,
    pub builder: ModelBuilder,
    pub inputs: Tensors,
    names: usize,
}

impl Draft {
    fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), builder: ModelBuilder::new(20), inputs: Tensors::new(), names: 0 }
    }

    /// One convolution of constant weights and unit strides, among the neighbours that it may be fused with.
    pub fn of_filter(seed: u64, kernel: &[usize]) -> (Self, [String; 2]) {
        let (mut draft, plain) = (Self::new(seed), |node| node);
        let (channels, filters) = (draft.pick(&[13, 32, 75, 99]), draft.pick(&[7, 41, 64, 70]));
        let mut shape = vec![draft.pick(&[1, 1, 2]), channels];
        let side = if kernel.len() == 1 { 200 } else { draft.pick(&[12, 28]) };
        shape.extend(kernel.iter().map(|&taps| draft.rng.usize(taps.max(side / 3)..side)));
        let x = draft.random(&shape, 1.0);
        let x = draft.input(x);
        let scale = (3.0 / (channels * kernel.iter().product::<usize>()) as f32).sqrt();
        let weights = draft.random(&[&[filters, channels], kernel].concat(), scale);
        let (weights, bias) = (draft.weight(weights), draft.operand(&[filters], 1.0));
        let pads: Vec<_> = kernel.iter().chain(kernel).map(|&taps| draft.rng.i64(0..=taps as i64)).collect();
        let inputs = [&x[..], &weights, if draft.rng.bool() { &bias } else { "" }];
        let mut y = draft.node("Conv", &inputs, |node| node.attribute("pads", pads));
        let other = draft.operand(&draft.shape(&y), 1.0);
        if draft.rng.bool() {
            y = draft.node("Add", &[&y, &other], plain);
        }
        let activation = draft.pick(&["Identity", "Relu", "Tanh"]);
        y = draft.node(activation, &[&y], plain);
        if draft.rng.bool() {
            y = draft.node("Concat", &[&y, &other], |node| node.attribute("axis", 1));
        }
        (draft, [y, x])
    }

    /// A chain of operators, with the names of its last value and of any one.
    pub fn of(seed: u64) -> (Self, [String; 2]) {
        let mut draft = Self::new(seed);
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

    /// Branches that part from any earlier value and join others of their shape, with the names of all their ends.
    pub fn of_branches(seed: u64) -> (Self, Vec<String>) {
        let mut draft = Self::new(seed);
        let shape =
            [draft.pick(&[1, 2]), draft.pick(&[8, 22, 37]), draft.rng.usize(12..24), draft.rng.usize(12..24)];
        let x = draft.random(&shape, 1.0);
        let (mut values, mut ends) = (vec![draft.input(x)], Vec::<String>::new());
        for _ in 0..draft.rng.usize(4..12) {
            let source = values[draft.rng.usize(..values.len())].clone();
            let value = draft.extend(&source);
            // Tanh keeps the values of long paths in one range.
            let mut value = draft.node("Tanh", &[&value], |node| node);
            let shape = draft.shape(&value);
            ends.retain(|end| *end != source);
            if let Some(at) = ends.iter().position(|end| draft.shape(end) == shape) {
                value = draft.node("Sub", &[&ends.swap_remove(at), &value], |node| node);
            }
            values.push(value.clone());
            ends.push(value);
        }
        (draft, ends)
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

    pub fn random(&mut self, shape: &[usize], scale: f32) -> Tensor {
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

    pub fn shape(&self, value: &str) -> Vec<usize> {
        let model = self.builder.clone().output(value).build().unwrap();
        let program = crate::passes::Specializer::new(model, Default::default())
            .unwrap()
            .specialize(&Default::default())
            .unwrap();
        program.ty(program.outputs[0].1).shape().to_vec()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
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
