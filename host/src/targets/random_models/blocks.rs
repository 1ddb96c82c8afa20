//! Random products with weights that are quantised by block.

use fastrand::Rng;

use super::Case;
use crate::device::Device;
use crate::{CompileOptions, DType, ModelBuilder, Node, Tensor, Tensors};

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Of any bits.
fn codes(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let bytes = Tensor::from_fn(shape, |_| rng.u8(..)).unwrap();
    bytes.cast(dtype).unwrap()
}

fn floats(rng: &mut Rng, dtype: DType, shape: &[usize], limit: f32) -> Tensor {
    Tensor::from_fn(shape, |_| (rng.f32() * 2.0 - 1.0) * limit).unwrap().cast(dtype).unwrap()
}

/// From `x` to `product`, by MatMulNBits.
fn nbits(rng: &mut Rng, mut builder: ModelBuilder, [depth, columns]: [usize; 2]) -> ModelBuilder {
    let (bits, block) = (pick(rng, &[2, 4, 8]), pick(rng, &[4, 12, 16, 32, 32, 64, 128]));
    let (blocks, dtype) = (depth.div_ceil(block), pick(rng, &[DType::F32, DType::F16, DType::BF16]));
    let zero_points = match rng.u8(..4) {
        0 | 1 => Some(codes(rng, DType::U8, &[columns, (blocks * bits).div_ceil(8)])),
        2 => Some(floats(rng, dtype, &[columns, blocks], 9.0)),
        _ => None,
    };
    let stored = [
        ("codes", Some(codes(rng, DType::U8, &[columns, blocks, block * bits / 8]))),
        ("scales", Some(floats(rng, dtype, &[columns, blocks], 1.0))),
        ("zero_points", zero_points),
        (
            "groups",
            (rng.u8(..6) == 0).then(|| Tensor::from_fn([depth], |_| rng.i32(0..blocks as i32)).unwrap()),
        ),
    ];
    let mut inputs = vec!["x"];
    for (name, tensor) in stored {
        inputs.push(if tensor.is_some() { name } else { "" });
        if let Some(tensor) = tensor {
            builder = builder.weight(name, tensor);
        }
    }
    let level = pick(rng, &[0, 4, 4]);
    let attributes =
        [("K", depth), ("N", columns), ("bits", bits), ("block_size", block), ("accuracy_level", level)];
    let node = Node::new("com.microsoft.MatMulNBits", &inputs, &["product"]);
    builder.node(attributes.into_iter().fold(node, |node, (name, value)| node.attribute(name, value as i64)))
}

/// The same, by DequantizeLinear and Gemm.
fn dequantized(rng: &mut Rng, builder: ModelBuilder, [depth, columns]: [usize; 2]) -> ModelBuilder {
    let (dtype, is_transposed) = (pick(rng, &[DType::I4, DType::U4, DType::I8, DType::U8]), rng.bool());
    let oriented = |rows: usize| if is_transposed { vec![columns, rows] } else { vec![rows, columns] };
    let (block, shape) = match rng.u8(..4) {
        0 => (0, vec![]),
        1 => (0, vec![columns]),
        _ => {
            let block = pick(rng, &[3, 8, 32, 50]);
            (block as i64, oriented(depth.div_ceil(block)))
        }
    };
    let dequantize = Node::new("DequantizeLinear", &["codes", "scales", "zero_points"], &["weights"])
        .attribute("axis", i64::from(is_transposed == (block > 0)))
        .attribute("block_size", block);
    builder
        .weight("codes", codes(rng, dtype, &oriented(depth)))
        .weight("scales", floats(rng, DType::F32, &shape, 1.0))
        .weight("zero_points", codes(rng, dtype, &shape))
        .node(dequantize)
        .node(
            Node::new("Gemm", &["x", "weights"], &["product"]).attribute("transB", i64::from(is_transposed)),
        )
}

impl Case {
    /// A product with a random epilogue. The simulator says what is expected, without fusion.
    pub fn block_product(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let rows = if seed.is_multiple_of(10) { rng.usize(60..150) } else { rng.usize(1..8) };
        let size @ [depth, columns] = [rng.usize(1..200), rng.usize(1..90)];
        let inputs: Tensors = [("x", floats(rng, DType::F32, &[rows, depth], 1.0))].into();
        let builder = ModelBuilder::new(21).input("x", DType::F32, [rows, depth]);
        let mut builder =
            if rng.u8(..3) > 0 { nbits(rng, builder, size) } else { dequantized(rng, builder, size) };

        let mut last = "product";
        for (name, sum, shape) in [("bias", "biased", &[columns][..]), ("residual", "sum", &[rows, columns])]
        {
            if rng.bool() {
                builder = builder.weight(name, floats(rng, DType::F32, shape, 9.0));
                builder = builder.node(Node::new("Add", &[std::mem::replace(&mut last, sum), name], &[sum]));
            }
        }
        let activation = Node::new(pick(rng, &["Identity", "Relu", "Neg"]), &[last], &["y"]);
        let model = builder.node(activation).output("y").build().unwrap();
        let options = CompileOptions::new().device(Device::open("sim").unwrap()).fusion(false);
        let expected = model.compile(&options).unwrap().run(&inputs).unwrap().clone();
        Self { seed, model, inputs, expected }
    }

    /// Fails unless the model gives back its weights as they were before `run`, which may pack them.
    pub fn assert_keeps_weights(&self, run: impl FnOnce(&Self)) {
        let before = self.model.weights();
        run(self);
        assert_eq!(self.model.weights(), before, "seed {}", self.seed);
    }
}
