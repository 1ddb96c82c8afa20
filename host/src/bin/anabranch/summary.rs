//! An output at a glance.

use anabranch::{DType, Tensor};
use serde_json::{Value, json};

use crate::report::Report;

/// An output of at most this many elements is shown whole.
const SHOWN_WHOLE: usize = 16;

/// Adds lines for a person to `report`, and returns the same facts as JSON.
pub fn add(report: &mut Report, name: &str, tensor: &Tensor) -> Value {
    let (values, len) = (|| tensor.iter_f64(), tensor.ty().elements());
    let show = |value: f64| match tensor.dtype() {
        DType::Bool => (value != 0.0).to_string(),
        DType::F32 => significant(value),
        _ => value.to_string(),
    };
    let numbers = || values().filter(|value| !value.is_nan());
    let min = numbers().reduce(f64::min);
    let max = numbers().reduce(f64::max);
    let nans = len - numbers().count();
    let mean = numbers().sum::<f64>() / (len - nans) as f64;
    let argmax = values().position(|value| Some(value) == max);

    let mut facts = Vec::new();
    if len <= SHOWN_WHOLE {
        facts.push(format!("[{}]", values().map(show).collect::<Vec<_>>().join(", ")));
    } else if let (Some(min), Some(max), Some(argmax)) = (min, max, argmax) {
        facts.push(format!(
            "min {}, mean {}, max {} at {:?}",
            show(min),
            significant(mean),
            show(max),
            indices(argmax, tensor.shape())
        ));
    }
    facts.extend((nans > 0).then(|| format!("{nans} NaN")));
    report.line("output", format_args!("{}, {}: {}", name.escape_debug(), tensor.ty(), facts.join("; ")));
    json!({
        "name": name, "dtype": tensor.dtype().to_string(), "shape": tensor.shape(),
        "min": min, "mean": mean, "max": max, "argmax": argmax, "nans": nans,
    })
}

/// Four significant digits.
fn significant(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size @ 1e-3..1e4 => format!("{value:.*}", (3.0 - size.log10().floor()) as usize),
        _ => format!("{value:.3e}"),
    }
}

fn indices(number: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| number / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}
