//! `anabranch inspect`

use std::path::Path;

use anabranch::command::{Inspection, ValueSummary};
use serde_json::Value;

use crate::report::{Failure, Report, counted};

pub fn inspect(path: &Path) -> Result<Report, Failure> {
    let inspection = Inspection::of(path)?;
    let mut report = Report::default();
    let format = match (inspection.format, inspection.opset) {
        (_, Some(opset)) => format!("opset {opset}"),
        ("ONNX", None) => "no opset".to_owned(),
        (format, None) => format.to_owned(),
    };
    let producer = if inspection.producer.is_empty() { "an unnamed producer" } else { &inspection.producer };
    report.line("model", format_args!("{format}, from {}", producer.escape_debug()));
    inspection.inputs.iter().for_each(|input| report.line("input", describe(input)));
    inspection.outputs.iter().for_each(|output| report.line("output", describe(output)));
    let operators =
        inspection.operators.iter().map(|(name, count)| format!("{} {count}", name.escape_debug()));
    report.line("operators", operators.collect::<Vec<_>>().join(", "));
    for weight in &inspection.weights {
        let aliases = weight.aliases.iter().map(|alias| format!("; also {}", alias.escape_debug()));
        report.line(
            "weight",
            format_args!("{}: {}{}", describe(&weight.value), weight.reason, aliases.collect::<String>()),
        );
    }
    let count = |trains| inspection.weights.iter().filter(|weight| weight.trains == trains).count();
    let unsettled = match count(None) {
        0 => String::new(),
        unsettled => format!("; --train or --freeze must settle {unsettled} more"),
    };
    report.line(
        "trains",
        format_args!(
            "{} in {}{unsettled}",
            counted(inspection.parameters as usize, "parameter"),
            counted(count(Some(true)), "weight")
        ),
    );
    if !inspection.unsupported.is_empty() {
        report.line("unsupported", inspection.unsupported.join(", ").replace(char::is_control, "?"));
    }
    if let Ok(Value::Object(fields)) = serde_json::to_value(&inspection) {
        fields.into_iter().for_each(|(name, value)| report.field(&name, value));
    }
    Ok(report)
}

/// As in `image, float32 [batch, 3, ?]`.
fn describe(value: &ValueSummary) -> String {
    let length = |len: &Value| match len {
        Value::String(symbol) => symbol.escape_debug().to_string(),
        Value::Number(len) => len.to_string(),
        _ => "?".to_owned(),
    };
    let shape = match &value.shape {
        Some(shape) => format!("[{}]", shape.iter().map(length).collect::<Vec<_>>().join(", ")),
        None => "of unknown shape".to_owned(),
    };
    let quantization = match value.scale.zip(value.zero_point) {
        Some((scale, zero_point)) => format!(", scale {scale}, zero point {zero_point}"),
        None => String::new(),
    };
    format!("{}, {} {shape}{quantization}", value.name.escape_debug(), value.dtype)
}
