//! A decoder's operators: attention on a cache in place, rotary embeddings and RMS normalisation.

use std::ops::Range;

use super::random;
use super::random::assert_all_agree;
use crate::device::Device;
use crate::frontend::Dim;
use crate::frontend::operators::internal::{CACHE_APPEND, CACHE_ATTENTION, CACHED_GROUP_QUERY};
use crate::ir::CacheShape;
use crate::kernels::Simd;
use crate::targets::random_models::Case;
use crate::{CompileOptions, DType, Executable, Model, ModelBuilder, Node, Tensor, Tensors};

const CAPACITY: usize = 512;

/// A random GroupQueryAttention of packed inputs, and the tokens that it is given.
struct Layer {
    shape: CacheShape,
    attributes: Node,
    weights: Vec<(&'static str, Tensor)>,
    /// `[1, tokens, width]`
    sequence: Tensor,
}

impl Layer {
    fn new(seed: u64, tokens: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (key_heads, size) = (rng.usize(1..4), rng.choice([6, 16, 36]).unwrap());
        let (heads, pairs) = (key_heads * rng.choice([1, 2, 3, 7]).unwrap(), rng.usize(size / 4..=size / 2));
        let attributes = Node::new("", &[], &[])
            .attribute("num_heads", heads as i64)
            .attribute("kv_num_heads", key_heads as i64)
            .attribute("do_rotary", i64::from(rng.u8(0..4) > 0))
            .attribute("rotary_interleaved", rng.i64(0..2))
            .attribute("softcap", rng.choice([0f32, 1.5]).unwrap())
            .attribute("local_window_size", rng.choice([-1i64, -1, 1, 37]).unwrap());
        let mut weights = Vec::from_iter(
            [("cos", 1), ("sin", 2)].map(|(name, table)| (name, random(&[CAPACITY, pairs], table, |_| 1.0))),
        );
        weights.extend(rng.bool().then(|| ("sinks", random(&[heads], 3, |_| 4.0))));
        let sequence = random(&[1, tokens, (heads + 2 * key_heads) * size], seed, |_| 2.0);
        Self {
            shape: CacheShape { key_heads, key_size: size, value_size: size },
            attributes,
            weights,
            sequence,
        }
    }

    /// `state` has the names of inputs 3 to 6.
    fn model(&self, builder: ModelBuilder, state: [&str; 4], outputs: &[&str]) -> Model {
        let sinks = self.weights.get(2).map_or("", |(name, _)| *name);
        let inputs = [&["x", "", ""][..], &state, &["cos", "sin", "", "", sinks]].concat();
        let node = Node::new("com.microsoft.GroupQueryAttention", &inputs, outputs);
        let builder = builder.node(Node { attributes: self.attributes.attributes.clone(), ..node });
        let builder =
            self.weights.iter().fold(builder, |builder, (name, weight)| builder.weight(name, weight.clone()));
        let builder =
            builder.input("x", DType::F32, [Dim::from(1), "tokens".into(), self.sequence.shape()[2].into()]);
        outputs.iter().fold(builder, |builder, output| builder.output(output)).build().unwrap()
    }

    /// The whole sequence at once, through the operator as it is spelt out for any model.
    fn expected(&self) -> Vec<f64> {
        let tokens = self.sequence.shape()[1] as i32;
        let builder = ModelBuilder::new(20)
            .weight("last", Tensor::vector(vec![tokens - 1]).unwrap())
            .weight("total", Tensor::scalar(tokens));
        let model = self.model(builder, ["", "", "last", "total"], &["y"]);
        let mut executable =
            model.compile(&CompileOptions::new().device(Device::cpu()).fusion(false)).unwrap();
        executable.run(&[("x", self.sequence.clone())].into()).unwrap().get("y").unwrap().to_f64()
    }

    /// Its cache starts full of NaN.
    fn on_cache(&self, dtype: DType, options: CompileOptions) -> Executable {
        let ty = self.shape.ty(dtype, CAPACITY).unwrap();
        let builder =
            ModelBuilder::new(20).input("cache", dtype, ty.shape().to_vec()).input("span", DType::I64, [2]);
        let mut model = self.model(builder, ["cache", "", "span", ""], &["y", "updated"]);
        model.nodes[0].op_type = CACHED_GROUP_QUERY.into();
        let mut examples = self.step(0..1, 1);
        examples.insert("cache", Tensor::from_fn(ty.shape(), |_| f32::NAN).unwrap().cast(dtype).unwrap());
        model.compile(&options.inputs(&examples).pair("cache", "updated")).unwrap()
    }

    /// The inputs for these positions, padded to so many rows with NaN.
    fn step(&self, positions: Range<usize>, rows: usize) -> Tensors {
        let width = self.sequence.shape()[2];
        let live = &self.sequence.values::<f32>().unwrap()[positions.start * width..positions.end * width];
        let x = Tensor::from_fn([1, rows, width], |at| live.get(at).copied().unwrap_or(f32::NAN)).unwrap();
        [("x", x), ("span", span(positions.start as i64, positions.end as i64))].into()
    }

    /// Each step is so many live tokens, of so many rows.
    fn assert_decodes(
        &self,
        mut executable: Executable,
        steps: &[[usize; 2]],
        expected: &[f64],
        tolerance: f64,
    ) {
        let (width, mut past) = (expected.len() / self.sequence.shape()[1], 0);
        for &[live, rows] in steps {
            let y = executable.run(&self.step(past..past + live, rows)).unwrap().get("y").unwrap().to_f64();
            let wanted = expected[past * width..][..live * width].iter().chain(std::iter::repeat(&0.0));
            for (at, (actual, wanted)) in y.iter().zip(wanted).enumerate() {
                assert!((actual - wanted).abs() <= tolerance, "after {past}, {at} is {actual}, not {wanted}");
            }
            past += live;
        }
    }
}

fn span(past: i64, total: i64) -> Tensor {
    Tensor::vector(vec![past, total]).unwrap()
}

fn on(device: Device, streams: usize) -> CompileOptions {
    CompileOptions::new().device(device).streams(streams)
}

#[test]
fn steps_on_a_cache_agree_with_attention_to_the_whole_sequence() {
    let steps = [[1, 1], [29, 40], [1, 1], [1, 1], [0, 1], [1, 1], [2, 40], [40, 40]];
    for seed in 0..8 {
        let layer = Layer::new(seed, 75);
        let expected = layer.expected();
        for (simd, streams) in Simd::available().zip([2 + seed as usize % 4, 1, 2, 3]) {
            let (dtype, tolerance) = if seed % 3 == 2 { (DType::F16, 1e-2) } else { (DType::F32, 2e-5) };
            let executable = layer.on_cache(dtype, on(Device::cpu_with(simd), streams));
            layer.assert_decodes(executable, &steps, &expected, tolerance);
        }
    }
}

#[test]
fn the_simulator_decodes_on_a_cache() {
    for seed in 0..6 {
        let layer = Layer::new(seed, 7);
        let executable = layer.on_cache(DType::F32, on(Device::open("sim").unwrap(), 2));
        layer.assert_decodes(executable, &[[5, 6], [1, 1], [1, 1]], &layer.expected(), 2e-5);
    }
}

#[test]
fn a_cache_is_updated_in_place_and_a_span_out_of_range_fails_the_run() {
    let layer = Layer::new(0, 1);
    let (capacity, bytes) = (CAPACITY as i64, layer.shape.ty(DType::F32, CAPACITY).unwrap().bytes() as u64);
    for device in [Device::cpu(), Device::open("sim").unwrap()] {
        let executable = layer.on_cache(DType::F32, on(device, 2));
        assert!(executable.plan().arena_bytes() < bytes, "the arena has room for a copy of the cache");
        for (past, total) in [(-1, 0), (3, 2), (0, 2), (capacity, capacity + 1), (i64::MIN, i64::MAX)] {
            let mut inputs = layer.step(0..1, 1);
            inputs.insert("span", span(past, total));
            let error = executable.fork().unwrap().run(&inputs).unwrap_err().to_string();
            assert!(error.contains(&format!("positions {past}..{total} are out of range")), "{error}");
        }
    }
}

/// Appends to a cache of random keys and values, and attends to it with a bias that hides some positions.
fn long_attention(seed: u64) -> Case {
    let mut rng = fastrand::Rng::with_seed(seed);
    let shape =
        CacheShape { key_heads: rng.usize(1..4), key_size: rng.usize(20..90), value_size: rng.usize(20..90) };
    let (heads, tokens) = (shape.key_heads * rng.usize(1..6), if seed.is_multiple_of(4) { 5 } else { 1 });
    let (ty, past) =
        (shape.ty(rng.choice([DType::F32, DType::F16]).unwrap(), CAPACITY).unwrap(), rng.i64(0..300));
    let bias_shape = [rng.choice([1, heads]).unwrap(), rng.choice([1, tokens]).unwrap(), 305];
    let bias = Tensor::from_fn(bias_shape, |at| {
        if at % 305 % 150 >= 3 && at % 305 < 140 { f32::NEG_INFINITY } else { rng.f32() }
    });
    let inputs = Tensors::from([
        ("cache", random(ty.shape(), seed, |_| 1.0).cast(ty.dtype()).unwrap()),
        ("span", span(past, past + tokens as i64)),
        ("query", random(&[1, heads, tokens, shape.key_size], 1, |_| 4.0)),
        ("key", random(&[1, shape.key_heads, tokens, shape.key_size], 2, |_| 1.0)),
        ("value", random(&[1, shape.key_heads, tokens, shape.value_size], 3, |_| 1.0)),
        ("bias", bias.unwrap()),
        ("sinks", random(&[heads], 4, |_| 3.0)),
    ]);
    let attend = Node::new("Sum", &["query", "updated", "span", "bias", "sinks"][..rng.usize(3..6)], &["y"]);
    let attend = attend.attribute("value_size", shape.value_size as i64);
    let attend = if rng.bool() {
        attend.attribute("window", rng.i64(140..300))
    } else {
        attend.attribute("causal", rng.i64(0..2))
    };
    let builder =
        ModelBuilder::new(20).node(Node::new("Sum", &["cache", "span", "key", "value"], &["updated"]));
    let mut model = with_inputs(builder.node(attend), &inputs);
    for (node, op_type) in model.nodes.iter_mut().zip([CACHE_APPEND, CACHE_ATTENTION]) {
        node.op_type = op_type.into();
    }
    Case::of(seed, model, inputs)
}

fn with_inputs(builder: ModelBuilder, inputs: &Tensors) -> Model {
    let add = |builder: ModelBuilder, (name, x): (&str, &Tensor)| {
        builder.input(name, x.dtype(), x.shape().to_vec())
    };
    inputs.iter().fold(builder, add).output("y").build().unwrap()
}

#[test]
fn long_attention_agrees_with_the_reference_evaluation_however_it_is_cut() {
    let is_cut = |executable: &Executable| executable.plan().streams() > 1;
    let cut: usize =
        (0..10).map(|seed| assert_all_agree(&long_attention(seed), seed).filter(is_cut).count()).sum();
    assert!(cut > 2, "only {cut} plans had several streams");
}

/// Each line is a node, as `output = Op input ...`. A slice is `Slice x start:end:step`, and works along the last axis, as do
/// the other operators that take an axis.
fn spelt_out(lines: &str, inputs: &Tensors) -> Model {
    let mut builder = ModelBuilder::new(20).weight("last", Tensor::vector(vec![-1i64]).unwrap());
    for (name, number) in [("1", 1.0), ("2", 2.0), ("-0.5", -0.5), ("epsilon", 0.25f32)] {
        builder = builder.weight(name, Tensor::scalar(number));
    }
    let shape = inputs.get("x").unwrap().shape().iter().map(|&len| len as i64);
    builder = builder.weight("shape", Tensor::vector(shape.collect()).unwrap());
    for line in lines.split(',') {
        let [output, "=", op, inputs @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let node = match *op {
            "Slice" => {
                let [start, end, step] = ["start", "end", "step"].map(|part| format!("{output} {part}"));
                for (name, number) in [&start, &end, &step].into_iter().zip(inputs[1].split(':')) {
                    builder =
                        builder.weight(name, Tensor::vector(vec![number.parse::<i64>().unwrap()]).unwrap());
                }
                Node::new(op, &[inputs[0], &start, &end, "last", &step], &[output])
            }
            "Concat" => Node::new(op, inputs, &[output]).attribute("axis", -1),
            "ReduceMean" | "Unsqueeze" => Node::new(op, &[inputs[0], "last"], &[output]),
            _ => Node::new(op, inputs, &[output]),
        };
        builder = builder.node(node);
    }
    with_inputs(builder, inputs)
}

/// Checks the results, and returns how many kernels one stream takes.
fn kernels(model: Model, inputs: &Tensors) -> usize {
    let counts = Vec::from_iter(
        assert_all_agree(&Case::of(0, model, inputs.clone()), 0).map(|run| run.plan().kernels()),
    );
    counts[0]
}

#[test]
fn every_spelling_of_rms_normalisation_is_one_kernel() {
    let inputs = Tensors::from([("x", random(&[2, 130, 75], 0, |_| 3.0)), ("w", random(&[75], 1, |_| 1.0))]);
    let padded = "s = Pow x 2, m = ReduceMean s, p = Add m epsilon";
    for lines in [
        "y = SimplifiedLayerNormalization x w".to_owned(),
        format!("{padded}, r = Sqrt p, i = Div 1 r, n = Mul x i, y = Mul w n"),
        format!("{padded}, r = Sqrt p, n = Div x r, y = Mul n w"),
        format!("{padded}, i = Pow p -0.5, y = Mul i x"),
    ] {
        assert_eq!(kernels(spelt_out(&lines, &inputs), &inputs), 1, "{lines}");
    }
}

#[test]
fn every_spelling_of_a_rotary_embedding_is_one_kernel_and_lookalikes_are_left() {
    let x = random(&[2, 3, 70, 40], 0, |_| 1.0);
    let with_tables = |shape: &[usize]| {
        Tensors::from([
            ("x", x.clone()),
            ("cos", random(shape, 1, |_| 1.0)),
            ("sin", random(shape, 2, |_| 1.0)),
        ])
    };
    let sum = |x, y| format!("c = Mul {x} cos, s = Mul r sin, {y} = Add c s");
    let halves = |x, [a, b]: [&str; 2]| format!("a = Slice {x} {a}, b = Slice {x} {b}, n = Neg b");
    let stacked = "u = Unsqueeze n, v = Unsqueeze a, j = Concat u v, r = Reshape j shape";
    let whole = |spans| format!("{}, r = Concat n a, {}", halves("x", spans), sum("x", "y"));
    let partial = |rest| {
        let turned = format!("p = Slice x 0:12:1, {}, r = Concat n a", halves("p", ["0:6:1", "6:12:1"]));
        format!("{turned}, {}, k = Slice x {rest}, y = Concat t k", sum("p", "t"))
    };
    for (lines, table, is_fused) in [
        (whole(["0:20:1", "20:40:1"]), &[2, 1, 70, 40][..], true),
        (whole(["20:40:1", "0:20:1"]), &[70, 40], false),
        (whole(["0:20:1", "20:40:1"]), &[70, 1], false),
        (format!("{}, {stacked}, {}", halves("x", ["0:40:2", "1:40:2"]), sum("x", "y")), &[70, 40], true),
        (partial("12:40:1"), &[70, 12], true),
        (partial("0:28:1"), &[70, 12], false),
    ] {
        let inputs = with_tables(table);
        assert_eq!(kernels(spelt_out(&lines, &inputs), &inputs) == 1, is_fused, "{lines}");
    }
    for (interleaved, turned) in [(0, 40), (1, 40), (0, 18), (1, 18)] {
        let inputs = with_tables(&[2, 70, turned / 2]);
        let node = Node::new("RotaryEmbedding", &["x", "cos", "sin"], &["y"])
            .attribute("interleaved", interleaved)
            .attribute("rotary_embedding_dim", turned as i64);
        assert_eq!(kernels(with_inputs(ModelBuilder::new(23).node(node), &inputs), &inputs), 1);
    }
}
