//! What a model's file holds, whether or not it can be run.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::Refusals;
use crate::error::{Error, ErrorKind, Result};

/// What `anabranch inspect` prints.
#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    /// `ONNX` or `TFLite`.
    pub format: &'static str,
    /// The program that wrote the file, and its version.
    pub producer: String,
    /// The version of ONNX's own operator set.
    pub opset: Option<i64>,
    /// What a run must be given.
    pub inputs: Vec<ValueSummary>,
    /// What it gives.
    pub outputs: Vec<ValueSummary>,
    /// How many nodes have each operator, those of subgraphs and functions included.
    pub operators: BTreeMap<String, usize>,
    /// The weights as training names them.
    pub weights: Vec<WeightSummary>,
    /// How many numbers train by default.
    pub parameters: u64,
    /// The operators, element types, inputs and outputs that are refused, or else why the model does not load.
    pub unsupported: Vec<String>,
}

/// A value as the file declares it.
#[derive(Debug, Default, Serialize)]
pub struct ValueSummary {
    /// Its name.
    pub name: String,
    /// NumPy's name for its elements' type.
    pub dtype: String,
    /// Each length is a number, a symbol or null.
    pub shape: Option<Vec<Value>>,
    /// What one level stands for, if a TFLite file states that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f32>,
    /// The level that stands for zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero_point: Option<i32>,
}

/// A weight, and whether it trains by default.
#[derive(Debug, Serialize)]
pub struct WeightSummary {
    /// Its name, type and shape.
    #[serde(flatten)]
    pub value: ValueSummary,
    /// PyTorch's names for it, where they are not its own.
    pub aliases: Vec<String>,
    /// `None` if the file does not tell.
    pub trains: Option<bool>,
    /// The same in words.
    pub reason: String,
}

impl Inspection {
    /// Lists what an import found unsupported. Any other error is passed on.
    pub(super) fn add_refusals(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unsupported {
            return Err(error);
        }
        self.unsupported = error.payload().map_or_else(|| vec![error.to_string()], Refusals::list);
        Ok(())
    }
}

impl WeightSummary {
    pub(super) fn frozen(value: ValueSummary, reason: &str) -> Self {
        Self { value, aliases: Vec::new(), trains: Some(false), reason: reason.to_owned() }
    }
}
