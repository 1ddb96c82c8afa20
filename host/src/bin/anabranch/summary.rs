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
        dtype if dtype.is_float() => significant(value),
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
        // An `f64` would lose the last digits of 64-bit integers.
        let shown: Vec<_> = match (tensor.values::<i64>(), tensor.values::<u64>()) {
            (Ok(signed), _) => signed.iter().map(i64::to_string).collect(),
            (_, Ok(unsigned)) => unsigned.iter().map(u64::to_string).collect(),
            _ => values().map(show).collect(),
        };
        facts.push(format!("[{}]", shown.join(", ")));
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
