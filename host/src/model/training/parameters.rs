//! Tells a model's parameters from its other weights.

use std::collections::{HashMap, HashSet};

use super::Recipe;
use crate::error::{Result, ensure, invalid};
use crate::model::{Model, Node};
use crate::ops::catalog::Attribute;
use crate::tensor::DType;

impl Node {
    /// Whether it gives integers or bools, which no gradient passes through.
    pub(super) fn is_discrete(&self) -> bool {
        let is_float = |to: &Attribute| matches!(*to, Attribute::Int(to) if matches!(DType::from_onnx(to), Ok(DType::F32)));
        match &self.op_type[..] {
            "ArgMax" | "ArgMin" | "Shape" | "Size" | "IsInf" | "IsNaN" => true,
            "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" => true,
            "And" | "Not" | "Or" | "Xor" => true,
            "Cast" => !self.attributes.iter().any(|(name, to)| name == "to" && is_float(to)),
            _ => false,
        }
    }

    /// The inputs that gradients flow to, and then the settings: bounds, scales, statistics and the like.
    fn operands_and_settings(&self) -> (&[String], &[String]) {
        let first = |count: usize| self.inputs.split_at(count.min(self.inputs.len()));
        match &self.op_type[..] {
            _ if self.is_discrete() => (&[], &[]),
            "CastLike" => (first(1).0, &[]),
            "Range" => first(0),
            "Clip" | "Dropout" | "Pad" | "Resize" | "Upsample" => first(1),
            "BatchNormalization" => first(3),
            _ => (&self.inputs, &[]),
        }
    }
}

/// The names of the weights that `recipe` trains; there is at least one.
pub fn trainable(model: &Model, prediction: &str, recipe: &Recipe) -> Result<HashSet<String>> {
    let (mut reached, mut settings) = (HashSet::from([prediction]), HashMap::new());
    for node in model.nodes.iter().rev() {
        let (operands, own_settings) = node.operands_and_settings();
        settings.extend(own_settings.iter().map(|name| (name, node)));
        if node.outputs.iter().any(|name| !name.is_empty() && reached.contains(name.as_str())) {
            reached.extend(operands.iter().map(String::as_str));
        }
    }
    let mut names = HashSet::new();
    for (name, tensor) in &model.weights {
        let is_parameter =
            tensor.dtype() == DType::F32 && tensor.ty().rank() > 0 && tensor.ty().elements() > 0;
        if !is_parameter || !reached.contains(name.as_str()) || recipe.is_frozen(name) {
            continue;
        }
        if let Some(node) = settings.get(name) {
            return Err(invalid!(
                "weight {name:?} is a parameter, but also a setting of {} that must not change; freeze it, or export the two apart",
                node.describe()
            ));
        }
        names.insert(name.clone());
    }
    ensure!(!names.is_empty(), "the output {prediction:?} depends on no trainable weight");
    Ok(names)
}
