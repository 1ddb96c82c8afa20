//! ONNX's own node tests. Each runs twice: with its inputs given at run time, and with them folded.

use std::collections::BTreeSet;
use std::path::Path;

use anabranch::{CompileOptions, DType, ErrorKind, Model, Result, Tensor, Tensors};
use anabranch_tests::{difference, entries, folder_from};

const DISPUTED: &str = "implementations disagree on align_corners when shrinking to a fractional length";
const RANDOM: &str = "training mode drops elements at random";

/// The cases within our operators and types that we refuse, with the reason that the error gives.
const REFUSED: &[(&str, &str)] = &[
    ("test_maxunpool_export_with_output_shape", "implementations disagree on whether the indices count"),
    ("test_resize_downsample_scales_cubic_align_corners", DISPUTED),
    ("test_resize_downsample_scales_linear_align_corners", DISPUTED),
    ("test_training_dropout", RANDOM),
    ("test_training_dropout_default", RANDOM),
    ("test_training_dropout_default_mask", RANDOM),
    ("test_training_dropout_mask", RANDOM),
];

fn read_tensors<'a>(folder: &Path, prefix: &str, names: impl Iterator<Item = &'a str>) -> Result<Tensors> {
    let read =
        |at: usize| Tensor::from_onnx(&std::fs::read(folder.join(format!("{prefix}_{at}.pb"))).unwrap());
    names.enumerate().map(|(at, name)| Ok((name, read(at)?))).collect()
}

/// Returns the wrong answers.
fn run_case(case: &Path) -> Result<Vec<String>> {
    let (model, mut wrong) = (Model::load(case.join("model.onnx"))?, Vec::new());
    for data in entries(case).iter().filter(|path| path.is_dir()) {
        let inputs = read_tensors(data, "input", model.inputs().iter().map(|input| input.name()))?;
        let expected = read_tensors(data, "output", model.output_names())?;
        let folded = inputs
            .iter()
            .fold(CompileOptions::new(), |options, (name, tensor)| options.constant(name, tensor.clone()));
        for (mode, options, inputs) in
            [("run", CompileOptions::new().inputs(&inputs), &inputs), ("folded", folded, &Tensors::new())]
        {
            let mut executable = model.compile(&options)?;
            for ((name, actual), (_, expected)) in
                executable.run_shuffled(inputs, 0)?.iter().zip(expected.iter())
            {
                // ONNX's own tolerance.
                let tolerance =
                    |value: f64| if expected.dtype() == DType::F32 { 1e-7 + 1e-3 * value.abs() } else { 0.0 };
                wrong.extend(
                    difference(actual, expected, tolerance).map(|how| format!("{mode}, {name}: {how}")),
                );
            }
        }
    }
    Ok(wrong)
}

#[test]
#[ignore = "needs ANABRANCH_ONNX_NODE_TESTS, which .ci/run provides"]
fn every_case_within_our_operators_and_types_passes_or_is_listed() {
    let folder = folder_from("ANABRANCH_ONNX_NODE_TESTS");
    // The onnx package decides which cases are ours, so that a wrong refusal cannot excuse itself.
    let summary = std::fs::read_to_string(folder.join("cases.txt")).unwrap();
    let operators: BTreeSet<_> = anabranch::operators().collect();
    let (mut failures, mut within, mut refused, mut outside) = (Vec::new(), 0, 0, 0);
    for line in summary.lines() {
        let mut words = line.split(' ');
        let name = words.next().unwrap();
        let has_our_types = words.next() == Some("supported-types");
        let is_within = has_our_types && words.all(|operator| operators.contains(operator));
        let reason = REFUSED.iter().find(|(case, _)| *case == name).map(|(_, reason)| reason);
        *(if is_within { &mut within } else { &mut outside }) += 1;
        match run_case(&folder.join(name)) {
            Ok(_) if reason.is_some() => failures.push(format!("{name} is listed as refused, but runs")),
            Ok(wrong) => failures.extend(wrong.iter().map(|how| format!("{name}, {how}"))),
            Err(error) if reason.is_some_and(|reason| error.to_string().contains(reason)) => refused += 1,
            Err(error) if !is_within && error.kind() == ErrorKind::Unsupported => (),
            Err(error) => failures.push(format!("{name}: {error}")),
        }
    }
    println!(
        "{within} cases are within our operators and types, of which {refused} are refused; {outside} are outside"
    );
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
    assert!(within > 500 && refused == REFUSED.len() && refused * 20 <= within);
}
