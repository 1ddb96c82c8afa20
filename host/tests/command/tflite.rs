//! A published TFLite model. tests/peers/check_tflite.py holds each operator to TFLite Micro.

use anabranch::{Model, Tensor, Tensors};

use crate::support::*;

const FOLDER: &str = "examples/keywords/data";
const FILE: &str = "micro_speech_quantized.tflite";

#[test]
fn a_keyword_model_gives_the_levels_of_tflite_micro() {
    let folder = Folder::new();
    folder.copy(FOLDER, FILE);
    let features = Tensor::from_fn([1, 1960], |at| (at * 37 % 97) as i8 + i8::MIN).unwrap();
    Tensors::from([("Reshape_1", features)]).save(folder.path("in.npz")).unwrap();
    folder.json(&format!("run {FILE} --input in.npz --output out.npz"), 0);

    let outputs = Tensors::load(folder.path("out.npz")).unwrap();
    assert_eq!(outputs.get("labels_softmax").unwrap().values::<i8>().unwrap(), [-128, -85, 2, -46]);
    let model = Model::load(folder.path(FILE)).unwrap();
    assert_eq!(model.quantization("labels_softmax"), Some((1.0 / 256.0, -128)));
}

#[test]
fn a_truncated_file_is_refused() {
    let bytes = std::fs::read(repository_file(FOLDER).join(FILE)).unwrap();
    // The last few bytes are padding.
    for len in (0..bytes.len() - 8).step_by(7) {
        let error = Model::from_tflite(&bytes[..len]).unwrap_err().to_string();
        assert!(error.contains("truncated"), "{len}: {error}");
    }
}
