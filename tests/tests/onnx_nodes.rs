//! The small test models of the onnx package. Each runs twice: with its inputs given at run time, and with them folded.

use std::collections::BTreeMap;
use std::path::Path;

use anabranch::{CompileOptions, DType, ErrorKind, Model, Result, Tensor, Tensors};
use anabranch_tests::{difference, entries, folder_from};

const DISPUTED: &str = "implementations disagree on align_corners when shrinking to a fractional length";

/// The plain cases that we refuse, by the start of their names, with the reason that the error gives.
const REFUSED: &[(&str, &str)] = &[
    ("test_maxunpool_export_with_output_shape", "implementations disagree on whether the indices count"),
    ("test_image_decoder_", "ImageDecoder"),
    ("test_resize_downsample_scales_cubic_align_corners", DISPUTED),
    ("test_resize_downsample_scales_linear_align_corners", DISPUTED),
];

/// These expect values that nothing in their files settles, so they count as no pass. Each has the error that it is held
/// to instead: Bernoulli's draws are any, and the reference's own rounding left 2e-7 where an inverse DFT gives 0.
const UNREPEATABLE: &[(&str, f64)] = &[("test_bernoulli", 1.0), ("test_dft_inverse", 1e-4)];

fn unrepeatable_error(case: &str) -> Option<f64> {
    UNREPEATABLE.iter().find(|(start, _)| case.starts_with(start)).map(|&(_, error)| error)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Passed,
    Refused,
    Unrepeatable,
}

fn read_tensors<'a>(folder: &Path, prefix: &str, names: impl Iterator<Item = &'a str>) -> Result<Tensors> {
    let read =
        |at: usize| Tensor::from_onnx(&std::fs::read(folder.join(format!("{prefix}_{at}.pb"))).unwrap());
    names.enumerate().map(|(at, name)| Ok((name, read(at)?))).collect()
}

/// ONNX's own tolerance.
fn tolerance(dtype: DType, expected: f64) -> f64 {
    match dtype {
        DType::BF16 => 1e-7 + expected.abs() / 64.0,
        DType::F16 | DType::F32 | DType::F64 => 1e-7 + 1e-3 * expected.abs(),
        _ => 0.0,
    }
}

/// Returns the wrong answers.
fn run_case(folder: &Path, case: &str) -> Result<Vec<String>> {
    let (model, mut wrong) = (Model::load(folder.join(case).join("model.onnx"))?, Vec::new());
    for data in entries(&folder.join(case)).iter().filter(|path| path.is_dir()) {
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
                let allowed = |value| unrepeatable_error(case).unwrap_or(tolerance(expected.dtype(), value));
                let how = difference(actual, expected, allowed);
                wrong.extend(how.map(|how| format!("{mode}, {name}: {how}")));
            }
        }
    }
    Ok(wrong)
}

/// A plain case must pass or be listed. Any other may also be refused as unsupported.
fn judge(folder: &Path, case: &str, is_plain: bool) -> std::result::Result<Verdict, String> {
    let reason = REFUSED.iter().find(|(start, _)| case.starts_with(start)).map(|(_, reason)| reason);
    match run_case(folder, case) {
        Ok(_) if reason.is_some() => Err("it is listed as refused, but runs".to_owned()),
        Ok(wrong) if !wrong.is_empty() => Err(wrong.join("; ")),
        Ok(_) if unrepeatable_error(case).is_some() => Ok(Verdict::Unrepeatable),
        Ok(_) => Ok(Verdict::Passed),
        Err(error) if reason.is_some_and(|reason| error.to_string().contains(reason)) => Ok(Verdict::Refused),
        Err(error) if !is_plain && error.kind() == ErrorKind::Unsupported => Ok(Verdict::Refused),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
#[ignore = "needs ANABRANCH_ONNX_NODE_TESTS, which .ci/run provides"]
fn no_case_is_wrong_and_each_plain_one_passes_or_is_listed() {
    let folder = folder_from("ANABRANCH_ONNX_NODE_TESTS");
    // The onnx package decides which cases are plain, so that a wrong refusal cannot excuse itself.
    let list = std::fs::read_to_string(folder.join("cases.txt")).unwrap();
    let (mut failures, mut counts) = (Vec::new(), BTreeMap::<_, BTreeMap<_, usize>>::new());
    for line in list.lines() {
        let (case, group) = line.split_once(' ').unwrap();
        match judge(&folder, case, group.ends_with("plain")) {
            Ok(verdict) => *counts.entry(group).or_default().entry(verdict).or_default() += 1,
            Err(how) => failures.push(format!("{case}: {how}")),
        }
    }
    counts.iter().for_each(|(group, verdicts)| println!("{group}: {verdicts:?}"));
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
    let plain = &counts["node plain"];
    assert_eq!(plain.values().sum::<usize>(), 1516);
    assert!(plain[&Verdict::Passed] >= 1465);
}
