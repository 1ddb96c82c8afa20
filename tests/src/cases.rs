//! A use of each operator. Those of [`others`] have no gradient to check.

#![allow(missing_docs, reason = "the names say it")]

use anabranch::{Attribute, DType, ModelBuilder, Node, Tensor, Tensors};

pub struct Case {
    pub title: String,
    /// The last one gives `y`.
    pub nodes: Vec<Node>,
    /// The shapes of the trainable operands, which are named `a`, `b` and `c`.
    pub shapes: Vec<Vec<usize>>,
    pub constants: Vec<(String, Tensor)>,
    /// The operands' values lie between these.
    pub range: [f32; 2],
    opset: i64,
}

const OPERANDS: [&str; 3] = ["a", "b", "c"];

/// One node, whose inputs are the operands and then `constants`.
pub fn with(op_type: &str, shapes: &[&[usize]], constants: &[Tensor]) -> Case {
    let names: Vec<_> = (0..constants.len()).map(|at| format!("k{at}")).collect();
    let inputs: Vec<_> =
        OPERANDS[..shapes.len()].iter().copied().chain(names.iter().map(String::as_str)).collect();
    Case {
        title: format!("{op_type} of {shapes:?}"),
        nodes: vec![Node::new(op_type, &inputs, &["y"])],
        shapes: shapes.iter().map(|shape| shape.to_vec()).collect(),
        constants: names.into_iter().zip(constants.iter().cloned()).collect(),
        range: [-2.0, 2.0],
        opset: 20,
    }
}

pub fn op(op_type: &str, shapes: &[&[usize]]) -> Case {
    with(op_type, shapes, &[])
}

pub fn list<const N: usize>(values: [i64; N]) -> Tensor {
    Tensor::new([N], values.to_vec()).unwrap()
}

fn indices<const N: usize>(shape: &[usize], values: [i64; N]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    Tensor::new([N], values.to_vec()).unwrap()
}

impl Case {
    /// Evenly spaced values in a seeded order.
    pub fn operands(&self) -> Tensors {
        let [low, high] = self.range;
        let operand = |(seed, shape): (usize, &Vec<usize>)| {
            let (len, phase) = (shape.iter().product(), 0.3 + 0.13 * seed as f32);
            let mut values: Vec<_> =
                (0..len).map(|at| low + (high - low) * (at as f32 + phase) / len as f32).collect();
            fastrand::Rng::with_seed(seed as u64).shuffle(&mut values);
            (OPERANDS[seed], Tensor::new(&shape[..], values).unwrap())
        };
        self.shapes.iter().enumerate().map(operand).collect()
    }

    pub fn with_inputs(&self) -> ModelBuilder {
        let operands = OPERANDS.iter().zip(&self.shapes);
        operands.fold(self.builder(), |model, (name, shape)| model.input(name, DType::F32, shape.clone()))
    }

    pub fn with_weights(&self) -> ModelBuilder {
        self.operands().iter().fold(self.builder(), |model, (name, x)| model.weight(name, x.clone()))
    }

    fn builder(&self) -> ModelBuilder {
        let model =
            self.nodes.iter().cloned().fold(ModelBuilder::new(self.opset).output("y"), ModelBuilder::node);
        self.constants.iter().fold(model, |model, (name, tensor)| model.weight(name, tensor.clone()))
    }

    pub fn set(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        let (node, value) = (self.nodes.pop().unwrap(), value.into());
        self.title += &format!(", {name} = {value:?}");
        self.nodes.push(node.attribute(name, value));
        self
    }

    fn within(self, low: f32, high: f32) -> Self {
        Self { range: [low, high], ..self }
    }

    fn wired<const N: usize>(self, nodes: [(&str, &[&str], &[&str]); N]) -> Self {
        Self {
            nodes: nodes.map(|(op_type, inputs, outputs)| Node::new(op_type, inputs, outputs)).into(),
            ..self
        }
    }
}

pub fn products() -> Vec<Case> {
    vec![
        op("Gemm", &[&[5, 7], &[7, 3], &[3]]),
        op("Gemm", &[&[9, 18], &[19, 18], &[19]]).set("transB", 1),
        op("Gemm", &[&[7, 5], &[3, 7], &[5, 1]])
            .set("transA", 1)
            .set("transB", 1)
            .set("alpha", 0.5)
            .set("beta", 2.0),
        op("MatMul", &[&[300, 2], &[2, 3]]),
        op("MatMul", &[&[2, 3, 4], &[4, 5]]),
        op("MatMul", &[&[3, 4], &[2, 4, 5]]),
        op("MatMul", &[&[2, 1, 3, 4], &[3, 4, 2]]),
        op("MatMul", &[&[4], &[2, 4, 3]]),
        op("MatMul", &[&[3, 4], &[4]]),
        op("Einsum", &[&[2, 3, 4], &[2, 5, 4]]).set("equation", "bik,bjk->bij"),
    ]
}

pub fn windows() -> Vec<Case> {
    let image: &[usize] = &[2, 4, 5, 6];
    let mut cases = vec![
        op("Conv", &[&[2, 3, 9], &[4, 3, 3], &[4]]).set("dilations", [2]).set("pads", [1, 3]),
        op("Conv", &[image, &[3, 4, 3, 2], &[3]]).set("pads", [1, 0, 1, 2]),
        op("Conv", &[image, &[3, 4, 1, 1]]),
        op("Conv", &[image, &[3, 4, 1, 1]]).set("pads", [2, 0, 0, 1]),
        op("Conv", &[image, &[3, 4, 1, 1]]).set("strides", [2, 2]),
        op("Conv", &[image, &[6, 2, 2, 3], &[6]]).set("group", 2),
        op("Conv", &[image, &[6, 2, 2, 2]]).set("group", 2).set("strides", [2, 3]).set("dilations", [2, 1]),
        op("Conv", &[image, &[4, 1, 3, 3], &[4]]).set("group", 4).set("auto_pad", "SAME_UPPER"),
        op("Conv", &[image, &[4, 1, 3, 3]]).set("group", 4).set("strides", [2, 2]).set("pads", [1, 1, 1, 1]),
        op("Conv", &[image, &[8, 1, 3, 3]]).set("group", 4),
        op("Conv", &[&[1, 2, 3, 4, 5], &[3, 2, 2, 3, 2], &[3]]).set("pads", [1, 0, 1, 0, 1, 1]),
        op("Conv", &[&[1, 2, 3, 4, 5], &[3, 2, 2, 3, 2]]).set("strides", [1, 1, 2]),
        op("ConvTranspose", &[image, &[4, 3, 2, 3], &[3]]).set("strides", [2, 1]).set("pads", [0, 1, 1, 0]),
        op("ConvTranspose", &[image, &[4, 1, 2, 2]])
            .set("group", 2)
            .set("strides", [2, 2])
            .set("output_padding", [1, 0]),
        op("GlobalAveragePool", &[image]),
        op("GlobalMaxPool", &[image]),
        op("AveragePool", &[image])
            .set("kernel_shape", [3, 3])
            .set("pads", [1, 1, 1, 1])
            .set("count_include_pad", 1),
        op("LRN", &[image]).set("size", 3).set("alpha", 0.5),
    ];
    for pool in ["MaxPool", "AveragePool"] {
        cases.extend([
            op(pool, &[&[2, 11, 7]]).set("kernel_shape", [2]).set("dilations", [2]),
            op(pool, &[image]).set("kernel_shape", [3, 3]).set("pads", [1, 1, 1, 1]),
            op(pool, &[image]).set("kernel_shape", [2, 2]).set("strides", [2, 3]).set("ceil_mode", 1),
            op(pool, &[&[1, 2, 3, 4, 5]]).set("kernel_shape", [2, 2, 2]),
        ]);
    }
    for mode in ["nearest", "linear", "cubic"] {
        let resize = with("Resize", &[&[1, 2, 4, 5]], &[floats([1.0, 1.0, 2.0, 0.6])]);
        cases.push(resize.wired([("Resize", &["a", "", "k0"], &["y"])]).set("mode", mode));
    }
    cases
}

pub fn elementwise() -> Vec<Case> {
    let row: &[&[usize]] = &[&[3, 7]];
    let anywhere = "Abs Cos Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Selu Sigmoid Sin Softplus Tanh";
    let mut cases: Vec<_> = anywhere.split(' ').map(|name| op(name, row).within(-4.0, 4.0)).collect();
    cases.extend(
        "Asinh Atan Celu Cosh Shrink Sinh Softsign Swish ThresholdedRelu"
            .split(' ')
            .map(|name| op(name, row)),
    );
    cases.extend(["Log", "Reciprocal", "Sqrt"].map(|name| op(name, row).within(0.5, 3.0)));
    cases.extend(["Acos", "Asin", "Atanh", "Tan"].map(|name| op(name, row).within(-0.8, 0.8)));
    for shapes in [[&[2, 3, 4][..], &[2, 3, 4]], [&[2, 1, 4], &[3, 1]], [&[1], &[3, 4]]] {
        cases.extend(["Add", "Sub", "Mul", "Max", "Min"].map(|name| op(name, &shapes)));
        cases.extend(["Div", "Pow"].map(|name| op(name, &shapes).within(0.5, 2.0)));
    }
    cases.extend([
        op("Gelu", row).set("approximate", "tanh"),
        op("LeakyRelu", row).set("alpha", -0.5),
        op("Acosh", row).within(1.5, 4.0),
        op("Celu", row).set("alpha", 0.7),
        op("SwiGLU", &[&[3, 7], &[3, 7]]).set("alpha", 0.7),
        op("Mean", &[&[3, 4], &[4]]),
        op("PRelu", &[&[2, 3, 4], &[3, 1]]),
        op("Sum", &[&[3, 4], &[4], &[3, 1]]),
        op("Mod", &[&[3, 2], &[2]]).set("fmod", 1).within(0.5, 4.0),
        with("Clip", row, &[floats([-1.0]), floats([0.5])]),
        with("Pow", row, &[Tensor::scalar(2f32)]),
        with("Pow", row, &[Tensor::scalar(4f32)]),
        op("Silu", row).wired([("Sigmoid", &["a"], &["gate"]), ("Mul", &["a", "gate"], &["y"])]),
        op("Where", &[&[3, 4], &[4]])
            .wired([("Less", &["a", "b"], &["less"]), ("Where", &["less", "b", "a"], &["y"])]),
    ]);
    cases
}

pub fn movements() -> Vec<Case> {
    let cube: &[&[usize]] = &[&[3, 4, 5]];
    let mut cases = vec![
        op("Concat", &[&[2, 3, 2], &[2, 1, 2], &[2, 4, 2]]).set("axis", 1),
        op("Concat", cube).wired([("Concat", &["a", "a"], &["y"])]).set("axis", -1),
        op("Transpose", cube).set("perm", [1, 2, 0]),
        op("Flatten", cube),
        op("Dropout", cube),
        op("Trilu", cube),
        op("Squeeze", &[&[3, 1, 2]]),
        op("DepthToSpace", &[&[1, 8, 2, 3]]).set("blocksize", 2),
        op("SpaceToDepth", &[&[1, 2, 2, 4]]).set("blocksize", 2),
        op("Einsum", &[&[3, 2, 3]]).set("equation", "iji->ji"),
        with("CenterCropPad", cube, &[list([2, 7, 5])]),
        with("ReverseSequence", cube, &[list([3, 1, 2, 0])]),
        op("Split", &[&[4, 3]])
            .wired([("Split", &["a"], &["low", "high"]), ("Mul", &["low", "high"], &["y"])]),
        with("Unsqueeze", cube, &[list([1])]),
        with("Reshape", cube, &[list([6, -1])]),
        with("Expand", &[&[3, 1]], &[list([2, 3, 4])]),
        with("Tile", cube, &[list([2, 1, 3])]),
        with("Slice", cube, &[list([1, 0]), list([3, 3]), list([1, 2])]),
        with("Slice", cube, &[list([-1, 1]), list([0, 5]), list([1, 2]), list([-2, 2])]),
        with("Gather", &[&[6, 4]], &[indices(&[2, 3], [5, 0, -1, 2, 2, 0])]),
        with("Gather", cube, &[list([3, 3, 1])]).set("axis", 1),
        with("Gather", cube, &[Tensor::scalar(2i64)]).set("axis", 2),
        with("GatherElements", &[&[2, 4]], &[indices(&[2, 3], [0, 0, 3, 1, 2, -1])]).set("axis", 1),
        with("GatherND", cube, &[indices(&[3, 2], [0, 1, 2, 3, 0, 1])]),
    ];
    for mode in ["constant", "edge", "reflect", "wrap"] {
        cases.push(with("Pad", cube, &[list([0, 1, 2, 1, -1, 1])]).set("mode", mode));
    }
    for reduction in ["none", "add"] {
        let scatter = with("ScatterND", &[&[4, 3], &[2, 3]], &[indices(&[2, 1], [3, 1])]);
        cases.push(scatter.wired([("ScatterND", &["a", "k0", "b"], &["y"])]).set("reduction", reduction));
    }
    cases
}

pub fn reductions() -> Vec<Case> {
    let (cube, image): (&[&[usize]], &[usize]) = (&[&[3, 4, 5]], &[2, 4, 3, 2]);
    let mut cases = vec![
        op("LayerNormalization", &[&[2, 3, 7], &[7], &[7]]),
        op("LayerNormalization", &[&[2, 3, 4], &[3, 4]]).set("axis", 1),
        op("InstanceNormalization", &[image, &[4], &[4]]),
        op("GroupNormalization", &[image, &[2], &[2]]).set("num_groups", 2),
        with(
            "BatchNormalization",
            &[image, &[4], &[4]],
            &[floats([0.1, -0.2, 0.3, 0.0]), floats([0.5, 1.0, 2.0, 3.0])],
        ),
        with("CumSum", cube, &[Tensor::scalar(1i64)]).set("exclusive", 1),
        op("ReduceMean", cube).set("keepdims", 0),
        with("ReduceLogSum", cube, &[list([1])]).within(0.5, 2.0),
        with("ReduceLogSumExp", cube, &[list([0, 2])]),
        with("ReduceSumSquare", cube, &[list([1])]),
        op("LpNormalization", cube),
        op("MeanVarianceNormalization", &[image]),
        with("NegativeLogLikelihoodLoss", &[&[3, 4]], &[list([2, 0, 3])]).set("ignore_index", 0),
        with("SoftmaxCrossEntropyLoss", &[&[3, 4]], &[list([2, 0, 3]), floats([0.5, 1.0, 2.0, 3.0])]),
    ];
    for name in ["Softmax", "LogSoftmax"] {
        cases.extend([op(name, cube), op(name, cube).set("axis", 0), op(name, &[&[2, 40]])]);
    }
    for name in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2"] {
        cases.extend([
            with(name, cube, &[list([1])]),
            with(name, &[&[2, 3, 2]], &[list([0, 2])]).set("keepdims", 0),
        ]);
    }
    cases
}

/// One node, which may read the operands as the int32 `i` and `j`, and a OneHot's depth and values.
fn of_integers(op_type: &str, inputs: &[&str]) -> Case {
    let cast = |from, to| Node::new("Cast", &[from], &[to]).attribute("to", 6);
    let case =
        with(op_type, &[&[3, 4], &[4]], &[Tensor::scalar(5i64), floats([-1.0, 2.0])]).within(-9.0, 40.0);
    Case { nodes: vec![cast("a", "i"), cast("b", "j"), Node::new(op_type, inputs, &["y"])], ..case }
}

pub fn others() -> Vec<Case> {
    let (cube, pair): (&[&[usize]], &[&[usize]]) = (&[&[3, 4, 5]], &[&[3, 4], &[4]]);
    let mut cases: Vec<_> = "Ceil Floor Round Sign Hardmax IsInf IsNaN Identity Shape Size"
        .split(' ')
        .map(|name| op(name, cube))
        .collect();
    cases
        .extend(["Equal", "Greater", "GreaterOrEqual", "LessOrEqual", "CastLike"].map(|name| op(name, pair)));
    cases.extend(["And", "Or", "Xor"].map(|name| {
        let compare = [
            ("Less", &["a", "b"][..], &["p"][..]),
            ("Less", &["b", "k0"], &["q"]),
            ("Not", &["q"], &["r"]),
            (name, &["p", "r"], &["y"]),
        ];
        with(name, pair, &[floats([0.0])]).wired(compare)
    }));
    cases.extend(["BitwiseAnd", "BitwiseOr", "BitwiseXor"].map(|name| of_integers(name, &["i", "j"])));
    cases.extend(["LEFT", "RIGHT"].map(|side| of_integers("BitShift", &["i", "j"]).set("direction", side)));
    cases.extend([of_integers("BitwiseNot", &["i"]), of_integers("OneHot", &["i", "k0", "k1"])]);
    for column_major in [0, 1] {
        let pool = op("MaxPool", &[&[2, 2, 4, 5]]).wired([("MaxPool", &["a"], &["maxima", "y"])]);
        cases.push(
            pool.set("kernel_shape", [2, 3]).set("pads", [1, 1, 0, 1]).set("storage_order", column_major),
        );
    }
    let scatter = with("ScatterElements", &[&[3, 4], &[2, 2]], &[indices(&[2, 2], [2, 0, 2, -1])]);
    let range = with("Range", &[&[3]], &[0f32, 3.0, 1.0].map(Tensor::scalar));
    cases.extend([
        op("ArgMax", cube).set("axis", 1),
        op("ArgMin", cube).set("select_last_index", 1),
        op("Cast", cube).set("to", 7),
        with("CumSum", cube, &[Tensor::scalar(0i64)]).set("reverse", 1),
        with("CumProd", cube, &[Tensor::scalar(1i64)]).set("exclusive", 1),
        op("EyeLike", &[&[3, 4]]),
        with("Scatter", &[&[3, 4], &[1, 2]], &[indices(&[1, 2], [2, 0])]).wired([(
            "Scatter",
            &["a", "k0", "b"],
            &["y"],
        )]),
        with("GatherND", cube, &[indices(&[3, 2, 1], [0, 1, 2, 3, -1, 1])]).set("batch_dims", 1),
        scatter.wired([("ScatterElements", &["a", "k0", "b"], &["y"])]).set("reduction", "max"),
        range.wired([("Range", &["k0", "k1", "k2"], &["steps"]), ("Mul", &["a", "steps"], &["y"])]),
        op("Constant", cube).wired([("Constant", &[], &["y"])]).set("value_floats", vec![1f32, 2.0]),
        op("ConstantOfShape", cube)
            .wired([("Shape", &["a"], &["shape"]), ("ConstantOfShape", &["shape"], &["y"])]),
        Case { opset: 9, ..with("Upsample", &[&[1, 2, 3, 3]], &[floats([1.0, 1.0, 2.0, 3.0])]) },
        Case { opset: 23, ..op("RMSNormalization", &[&[2, 7], &[7]]) },
    ]);
    cases
}
