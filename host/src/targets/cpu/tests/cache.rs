//! Attention on a cache that is updated in place.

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
        let (key_heads, size) = (3 - seed as usize % 3, [64, 6, 36, 16][seed as usize % 4]);
        let (heads, pairs) = (
            key_heads * rng.choice([1, 2, 3, if size < 64 { 7 } else { 1 }]).unwrap(),
            rng.usize(size / 4..=size / 2),
        );
        let attributes = Node::new("", &[], &[])
            .attribute("num_heads", heads as i64)
            .attribute("kv_num_heads", key_heads as i64)
            .attribute("do_rotary", i64::from(seed % 5 < 4))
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
    for seed in 0..6 {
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
    for seed in 1..5 {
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

#[test]
fn a_token_turns_its_heads_on_each_stream_and_three_key_heads_are_shared_by_two() {
    let kernels = |streams| {
        let executable = Layer::new(0, 1).on_cache(DType::F32, on(Device::cpu(), streams));
        assert_eq!(executable.plan().streams(), streams);
        executable.plan().kernels()
    };
    // The rotary embedding, the append and the attention; with two streams, also the merge of its parts.
    assert_eq!([kernels(1), kernels(2)], [3, 2 * 3 + 1]);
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
