//! Chains that run band by band. Most tests plan for tiny caches, so that small models have bands.

use fastrand::Rng;

use super::{lower, model, random};
use crate::device::Device;
use crate::kernels::{InstructionSet, Simd};
use crate::lower::BufferSource;
use crate::passes::{Specializer, SpecializerOptions};
use crate::targets::cpu::Caches;
use crate::targets::random_models::Case;
use crate::{Model, Node, Tensor, Tensors};

fn with_tiny_caches(simd: Simd, private_bytes: u64) -> Device {
    Device::cpu_with_caches(
        simd,
        Caches { private_bytes, shared_bytes: 2 * private_bytes, miss_cost: 100.0, memory_cost: 300.0 },
    )
}

/// A network of images, which all have the same number of channels.
struct Network {
    rng: Rng,
    channels: usize,
    weights: Vec<(String, Tensor)>,
    nodes: Vec<Node>,
}

impl Network {
    fn new(seed: u64, channels: usize) -> Self {
        Self { rng: Rng::with_seed(seed), channels, weights: Vec::new(), nodes: Vec::new() }
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        self.weights.push((format!("w{}", self.weights.len()), tensor));
        format!("w{}", self.weights.len() - 1)
    }

    fn weight(&mut self, shape: &[usize]) -> String {
        let (seed, fan_in) = (self.rng.u64(..), shape[1..].iter().product::<usize>());
        self.constant(random(shape, seed, |_| 1.5 / (fan_in as f32).sqrt()))
    }

    fn node(&mut self, op_type: &str, inputs: &[&str], finish: impl FnOnce(Node) -> Node) -> String {
        let output = format!("v{}", self.nodes.len());
        self.nodes.push(finish(Node::new(op_type, inputs, &[&output])));
        output
    }

    fn conv(&mut self, x: &str, [filters, depth, taps]: [usize; 3], stride: i64, groups: usize) -> String {
        let filters = self.weight(&[filters, depth, taps, taps]);
        self.node("Conv", &[x, &filters], |node| {
            let node = node.attribute("pads", [taps as i64 / 2; 4]).attribute("strides", [stride; 2]);
            node.attribute("group", groups as i64)
        })
    }

    fn inverted_residual(&mut self, x: &str, taps: usize, stride: i64) -> String {
        let (narrow, wide) = (self.channels, 3 * self.channels);
        let expanded = self.conv(x, [wide, narrow, 1], 1, 1);
        let filtered = self.conv(&expanded, [wide, 1, taps], stride, wide);
        let projected = self.conv(&filtered, [narrow, wide, 1], 1, 1);
        if stride == 1 { self.node("Add", &[x, &projected], |node| node) } else { projected }
    }

    fn fire(&mut self, x: &str) -> String {
        let parts = [(2, 1), (self.channels - 2, 3)]
            .map(|(filters, taps)| self.conv(x, [filters, self.channels, taps], 1, 1));
        self.node("Concat", &[&parts[0], &parts[1]], |node| node.attribute("axis", 1))
    }

    fn squeeze_and_excite(&mut self, x: &str) -> String {
        let mean = self.node("GlobalAveragePool", &[x], |node| node);
        let gate = self.node("Sigmoid", &[&mean], |node| node);
        let gated = self.node("Mul", &[x, &gate], |node| node);
        self.conv(&gated, [self.channels, self.channels, 1], 1, 1)
    }

    fn feed_forward(&mut self, x: &str) -> String {
        let (narrow, wide) = (self.channels, 4 * self.channels);
        let [scale, up, down] =
            [&[narrow][..], &[narrow, wide], &[wide, narrow]].map(|shape| self.weight(shape));
        let rows = self.node("Transpose", &[x], |node| node.attribute("perm", [0, 2, 3, 1]));
        let normal = self.node("LayerNormalization", &[&rows, &scale], |node| node.attribute("epsilon", 0.1));
        let hidden = self.node("MatMul", &[&normal, &up], |node| node);
        let hidden = self.node("Gelu", &[&hidden], |node| node);
        let rows = self.node("MatMul", &[&hidden, &down], |node| node);
        self.node("Transpose", &[&rows], |node| node.attribute("perm", [0, 3, 1, 2]))
    }

    fn quantized_convs(&mut self, x: &str) -> String {
        let [scale, zero] =
            [Tensor::scalar(0.25f32), Tensor::scalar(0i8)].map(|tensor| self.constant(tensor));
        let (channels, mut x) =
            (self.channels, self.node("QuantizeLinear", &[x, &scale, &zero], |node| node));
        for (depth, taps) in [(channels, 1), (1, 3), (channels, 3)] {
            let filters = Tensor::from_fn([channels, depth, taps, taps], |_| self.rng.i8(-2..3)).unwrap();
            let filters = self.constant(filters);
            x = self.node(
                "QLinearConv",
                &[&x, &scale, &zero, &filters, &scale, &zero, &scale, &zero],
                |node| {
                    node.attribute("pads", [taps as i64 / 2; 4]).attribute("group", (channels / depth) as i64)
                },
            );
        }
        self.node("DequantizeLinear", &[&x, &scale, &zero], |node| node)
    }

    fn any_block(&mut self, x: &str) -> String {
        let (taps, stride) = (self.rng.usize(1..4) * 2 + 1, 1 + i64::from(self.rng.usize(..3) == 0));
        let pool = |node: Node| {
            node.attribute("kernel_shape", [3, 1])
                .attribute("strides", [stride, 1])
                .attribute("pads", [1, 0, 1, 0])
        };
        match self.rng.usize(..9) {
            0 => self.node("MaxPool", &[x], pool),
            1 => self.node("AveragePool", &[x], pool),
            2 => self.fire(x),
            3 => self.squeeze_and_excite(x),
            4 => self.feed_forward(x),
            // The next layer's lines are then this one's columns.
            5 => self.node("Transpose", &[x], |node| node.attribute("perm", [0, 1, 3, 2])),
            6 => self.conv(x, [self.channels, self.channels, taps - 2], stride, 1),
            _ => self.inverted_residual(x, taps, stride),
        }
    }

    fn model(mut self, shape: &[usize], output: &str) -> Model {
        self.nodes.push(Node::new("Identity", &[output], &["y"]));
        let weights = Vec::from_iter(self.weights.iter().map(|(name, tensor)| (&**name, tensor)));
        model(shape.to_vec(), &weights, self.nodes)
    }
}

/// Returns how many of the plans keep a halo from one band for the next.
fn assert_bands_agree(case: &Case, seed: u64, private_bytes: u64) -> usize {
    let settings =
        Simd::available().chain([Simd::portable()]).zip([1 + seed as usize % 3, 1 + (seed as usize + 1) % 3]);
    let plans =
        settings.map(|(simd, streams)| case.assert_agrees(with_tiny_caches(simd, private_bytes), streams));
    plans.filter(|executable| executable.plan().to_json().contains(" halo")).count()
}

#[test]
fn chains_of_usual_blocks_agree_with_the_reference_evaluation() {
    let halos = (0..48).map(|seed| {
        let mut network = Network::new(seed, 5 + seed as usize % 4);
        let shape =
            [1 + seed as usize / 16, network.channels, network.rng.usize(9..30), network.rng.usize(3..7)];
        let output = (0..3).fold("x".to_owned(), |x, _| network.any_block(&x));
        let case =
            Case::of(seed, network.model(&shape, &output), [("x", random(&shape, seed, |_| 1.0))].into());
        assert_bands_agree(&case, seed, 4 << 10)
    });
    let halos: usize = halos.sum();
    assert!(halos > 30, "only {halos} plans had halos");
}

#[test]
fn chains_of_integers_agree_with_the_reference_evaluation() {
    let (mut network, shape) = (Network::new(0, 9), [2, 9, 47, 11]);
    let output = network.quantized_convs("x");
    let case = Case::of(0, network.model(&shape, &output), [("x", random(&shape, 0, |_| 3.0))].into());
    assert_eq!(assert_bands_agree(&case, 0, 4 << 10), 2);
}

#[test]
fn random_models_agree_with_the_reference_evaluation_in_bands() {
    (0..100).for_each(|seed| _ = assert_bands_agree(&Case::inference(seed), seed, 1 << 10));
}

#[test]
fn only_what_outgrows_the_cache_is_kept_in_rings() {
    let feature_bytes = |shape: [usize; 4]| {
        let mut network = Network::new(0, shape[1]);
        let output = network.inverted_residual("x", 3, 1);
        let lowered = lower(&network.model(&shape, &output), &shape, InstructionSet::Avx2);
        let features = lowered.buffers.iter().filter(|buffer| buffer.source == BufferSource::Arena);
        let expanded =
            features.filter(|buffer| &*buffer.label.stem == "v1" && buffer.label.suffix.is_empty());
        Vec::from_iter(expanded.map(|buffer| buffer.bytes))
    };
    assert_eq!(feature_bytes([1, 24, 14, 14]), [72 * 14 * 14 * 4]);
    let rings = feature_bytes([1, 24, 224, 224]);
    assert!(rings.len() == 2 && rings.iter().all(|&bytes| bytes < 72 * 224 * 224 * 4 / 8), "{rings:?}");
}

#[test]
fn one_images_gate_goes_into_the_weights_of_its_projection() {
    for (images, is_read_again, is_folded) in [(1, false, true), (2, false, false), (1, true, false)] {
        let (mut network, shape) = (Network::new(0, 9), [images, 9, 11, 10]);
        let mut output = network.squeeze_and_excite("x");
        if is_read_again {
            output = network.node("Add", &[&output, "v2"], |node| node);
        }
        let (model, inputs) =
            (network.model(&shape, &output), Tensors::from([("x", random(&shape, 0, |_| 1.0))]));
        let options = SpecializerOptions { fuses: true, is_for_cpu: true, ..SpecializerOptions::default() };
        let program =
            Specializer::new(model.clone(), options).unwrap().specialize(&(&inputs).into()).unwrap();
        let gating = program.instructions.iter().find(|inst| &**program.name(inst.output) == "v2").unwrap();
        assert_eq!(program.ty(gating.output).shape(), if is_folded { [9, 9, 1, 1] } else { shape });
        Case::of(0, model, inputs).assert_agrees(Device::cpu(), 2);
    }
}
