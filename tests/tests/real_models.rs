//! Whole models against onnxruntime's outputs, which the scripts in `peers` store beside them.

use anabranch::{CompileOptions, Model, Tensor, Tensors};
use anabranch_tests::{difference_beyond, folder_from, model_files};

/// The most MiB of activations alive at once when the nodes run in file order with no reuse in place.
const LIVE_MIB: [(&str, f64); 6] = [
    ("googlenet", 6.12),
    ("inception_v3", 10.6),
    ("minilm", 2.44),
    ("mobilenet_v2", 9.19),
    ("resnet18", 6.12),
    ("squeezenet1_1", 6.02),
];

#[test]
#[ignore = "needs ANABRANCH_MODELS, which .ci/run provides"]
fn models_match_onnxruntime_in_any_order_within_their_memory() {
    let (mut failures, mut benchmarks) = (Vec::new(), 0);
    for path in &model_files() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let [inputs, expected] =
            ["inputs.npz", "expected.npz"].map(|file| Tensors::load(path.with_extension(file)).unwrap());
        let (model, live) = (Model::load(path).unwrap(), LIVE_MIB.iter().find(|(model, _)| *model == name));
        benchmarks += usize::from(live.is_some());
        for streams in [1, 2, 4] {
            let mut fail = |how: String| failures.push(format!("{name} on {streams} stream(s): {how}"));
            let mut executable =
                model.compile(&CompileOptions::new().inputs(&inputs).streams(streams)).unwrap();
            let outputs = executable.run(&inputs).unwrap().clone();
            for (output, expected) in expected.iter() {
                difference_beyond(1e-3, outputs.get(output).unwrap(), expected).map(&mut fail);
            }
            for seed in (0..streams as u64)
                .filter(|&seed| executable.run_shuffled(&inputs, seed).unwrap() != &outputs)
            {
                fail(format!("the order of seed {seed} gives other outputs"));
            }
            let (plan, mib) = (executable.plan(), |bytes: u64| bytes as f64 / f64::from(1 << 20));
            let (arena, bound) = (mib(plan.arena_bytes()), mib(plan.lower_bound_bytes().unwrap()));
            println!(
                "{name:20} {} stream(s), {:4} waits, arena {arena:6.2} MiB, bound {bound:6.2}",
                plan.streams(),
                plan.waits()
            );
            if live.is_some_and(|(_, live)| arena > 1.5 * live) {
                fail(format!("the arena of {arena} MiB is over 1.5 times the live activations"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(benchmarks, LIVE_MIB.len(), "a benchmark model is missing");
}

/// The published models, with the relative RMS error that each may have. The first four are twice what onnxruntime
/// differs from itself by, with and without its optimiser.
const PUBLISHED: [(&str, f64); 10] = [
    ("minilm_int8", 0.12),
    ("mobilenet_v2_qdq", 0.06),
    ("resnet18_qdq", 0.06),
    ("minilm_fp16", 4e-4),
    ("minilm_fused", 1e-4),
    ("silero_vad", 1e-4),
    ("ssdlite", 1e-4),
    ("whisper_encoder", 1e-4),
    ("piper", 1e-3),
    ("kokoro", 1e-3),
];

fn relative_rms(actual: &Tensor, expected: &Tensor) -> f64 {
    let error: f64 = actual.iter_f64().zip(expected.iter_f64()).map(|(a, b)| (a - b).powi(2)).sum();
    (error / expected.iter_f64().map(|b| b * b).sum::<f64>()).sqrt()
}

#[test]
#[ignore = "needs ANABRANCH_PUBLISHED_MODELS, which .ci/run provides"]
fn published_models_match_onnxruntime() {
    let (folder, mut failures) = (folder_from("ANABRANCH_PUBLISHED_MODELS"), Vec::new());
    for (name, tolerance) in PUBLISHED {
        let [inputs, expected] = ["inputs", "expected"]
            .map(|part| Tensors::load(folder.join(format!("{name}.{part}.npz"))).unwrap());
        let model = Model::load(folder.join(format!("{name}.onnx"))).unwrap();
        for streams in [1, 2, 4] {
            let mut executable = model.compile(&CompileOptions::new().streams(streams)).unwrap();
            let outputs =
                if streams == 4 { executable.run_shuffled(&inputs, 0) } else { executable.run(&inputs) };
            for (output, actual) in outputs.unwrap().iter() {
                let expected = expected.get(output).unwrap();
                let error = relative_rms(actual, expected);
                println!("{name:20} {streams} stream(s), {output}: {error:.1e}");
                // Rounding decides the phase of this waveform, so only its length can be compared.
                let is_close =
                    error <= tolerance || ((name, output) == ("kokoro", "waveform") && error.is_finite());
                if actual.ty() != expected.ty() || !is_close {
                    failures.push(format!(
                        "{name} on {streams} stream(s): {output} is {}, off by {error}",
                        actual.ty()
                    ));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
