//! What the tests share.

pub mod accelerator;
pub mod cases;
pub mod decoders;
pub mod nested_models;

use std::path::{Path, PathBuf};

use anabranch::{ErrorKind, Model, Node, Result, Tensor, Tensors};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/ascend.md")]
#[doc = include_str!("../../docs/cuda.md")]
#[doc = include_str!("../../docs/devices.md")]
#[doc = include_str!("../../docs/executor.md")]
#[doc = include_str!("../../docs/export.md")]
#[doc = include_str!("../../docs/gradients.md")]
#[doc = include_str!("../../docs/library.md")]
#[doc = include_str!("../../docs/segments.md")]
#[doc = include_str!("../../docs/simulator.md")]
#[doc = include_str!("../../docs/streams.md")]
#[doc = include_str!("../../docs/training.md")]
struct Manual;

/// The folder of outside data that this environment variable names.
pub fn folder_from(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; see docs/testing.md")).into()
}

/// What `folder` holds, sorted.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = folder.read_dir().unwrap_or_else(|cause| panic!("{}: {cause}", folder.display()));
    let mut paths: Vec<_> = listing.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The ONNX files in the folder that `ANABRANCH_MODELS` names; there is at least one.
pub fn model_files() -> Vec<PathBuf> {
    let mut paths = entries(&folder_from("ANABRANCH_MODELS"));
    paths.retain(|path| path.extension() == Some("onnx".as_ref()));
    assert!(!paths.is_empty(), "ANABRANCH_MODELS holds no model");
    paths
}

/// The digit classifier, its images repeated `copies` times, and their labels.
pub fn digits(copies: usize) -> (Model, Tensors, Vec<i64>) {
    // The tests may have been carried to another machine.
    let package = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let folder = Path::new(&package).join("../examples/digits");
    let images = Tensors::load(folder.join("images.npz")).unwrap();
    let images = Tensor::new(
        [10 * copies, 1, 8, 8],
        images.get("image").unwrap().values::<f32>().unwrap().repeat(copies),
    );
    let labels = (0..10).cycle().take(10 * copies).collect();
    (Model::load(folder.join("digits.onnx")).unwrap(), [("image", images.unwrap())].into(), labels)
}

/// Seeded floats from -1 to 1.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect()).unwrap()
}

/// Says how the tensors differ, if their types do or an element is further off than `tolerance` of the
/// expected value allows. NaN matches only NaN.
pub fn difference(actual: &Tensor, expected: &Tensor, tolerance: impl Fn(f64) -> f64) -> Option<String> {
    if actual.ty() != expected.ty() {
        return Some(format!("{}, where {} is expected", actual.ty(), expected.ty()));
    }
    let is_close = |a: f64, e: f64| {
        a == e || (a.is_nan() && e.is_nan()) || (e.is_finite() && (a - e).abs() <= tolerance(e))
    };
    let mut pairs = actual.to_f64().into_iter().zip(expected.to_f64()).enumerate();
    pairs
        .find(|&(_, (a, e))| !is_close(a, e))
        .map(|(at, (a, e))| format!("element {at} is {a}, where {e} is expected"))
}

/// As [`difference`], allowing `fraction` of the largest expected value.
pub fn difference_beyond(fraction: f64, actual: &Tensor, expected: &Tensor) -> Option<String> {
    let largest = expected
        .to_f64()
        .into_iter()
        .filter(|value| value.is_finite())
        .fold(0.0, |most, value| value.abs().max(most));
    difference(actual, expected, |_| fraction * largest)
}

/// Checks that there is an error of this kind, with these words in it.
#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

/// Layers from `input` to `output`, both 4 × 64, that are each too small for streams to share, and their one weight `w`.
pub fn layer_chain(input: &str, output: &str) -> (Vec<Node>, Tensor) {
    const LAYERS: usize = 60;
    let name = |layer| match layer {
        0 => input.to_owned(),
        LAYERS => output.to_owned(),
        _ => format!("hidden {layer}"),
    };
    let layer = |layer| {
        let product = format!("product {layer}");
        [
            Node::new("MatMul", &[&name(layer), "w"], &[&product]),
            Node::new("Tanh", &[&product], &[&name(layer + 1)]),
        ]
    };
    ((0..LAYERS).flat_map(layer).collect(), random(&[64, 64], 0))
}
