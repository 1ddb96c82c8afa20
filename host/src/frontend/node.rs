//! A node of a model.

use crate::frontend::CustomOperator;
use crate::frontend::operators::{self, Attribute, Definition, Half};
use crate::tensor::DType;

/// One use of an ONNX operator. Values are joined by name; an empty name leaves an optional one out.
#[derive(Clone, Debug)]
pub struct Node {
    pub(crate) name: String,
    pub(crate) op_type: String,
    pub(crate) inputs: Vec<String>,
    /// The values around it that its subgraphs read, at any depth.
    pub(crate) captures: Vec<String>,
    pub(crate) outputs: Vec<String>,
    pub(crate) attributes: Vec<(String, Attribute)>,
    pub(crate) custom: Option<CustomOperator>,
    /// Set only while compiling, if the node has been split where it counts.
    pub(crate) half: Option<Half>,
}

impl Node {
    /// A node with no attributes.
    pub fn new(op_type: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Self {
            name: String::new(),
            op_type: op_type.to_owned(),
            inputs: owned(inputs),
            captures: Vec::new(),
            outputs: owned(outputs),
            attributes: Vec::new(),
            custom: None,
            half: None,
        }
    }

    /// Sets an attribute.
    #[must_use]
    pub fn attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.attributes.retain(|(other, _)| other != name);
        self.attributes.push((name.to_owned(), value.into()));
        self
    }

    /// Sets the name for messages and plans, which is otherwise that of the first output.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub(crate) fn label(&self) -> &str {
        [&self.name].into_iter().chain(&self.outputs).find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    /// The values that it or its subgraphs read, without the optional ones that it leaves out.
    pub(crate) fn input_names(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().chain(&self.captures).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The values that it makes, without the optional ones that it leaves out.
    pub(crate) fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// How many outputs it has, up to the last that is not left out.
    pub(crate) fn output_count(&self) -> usize {
        self.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// A custom operator has none.
    pub(crate) fn definition(&self) -> Option<&'static Definition> {
        operators::find(&self.op_type).filter(|_| self.custom.is_none())
    }

    /// The inputs whose values must be known to spell it out.
    pub(crate) fn setting_names(&self) -> impl Iterator<Item = &str> {
        let (own, counted) = Half::split_inputs(self.half, &self.inputs);
        let positions = self.definition().map_or(&[][..], |definition| definition.settings);
        let listed = positions.iter().filter_map(|&position| own.get(position));
        listed.chain(counted.first()).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Whether it may give other values each time that it runs.
    pub(crate) fn is_random(&self) -> bool {
        self.op_type.starts_with("Random")
            || matches!(&self.op_type[..], "Bernoulli" | "Dropout" | "Multinomial")
    }

    pub(crate) fn attribute_named(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, value)| value)
    }

    /// Whether it has subgraphs, or makes or takes a sequence or an optional. No primitives stand for such a node.
    pub(crate) fn is_control(&self) -> bool {
        let op_type = self.op_type.as_str();
        self.custom.is_none()
            && (matches!(op_type, "If" | "Loop" | "Scan" | "SplitToSequence" | "ConcatFromSequence")
                || op_type.starts_with("Sequence")
                || op_type.starts_with("Optional"))
    }

    /// Whether it gives integers or bools, which no gradient passes through.
    pub(crate) fn is_discrete(&self) -> bool {
        match &self.op_type[..] {
            "ArgMax" | "ArgMin" | "Shape" | "Size" | "IsInf" | "IsNaN" => true,
            "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" => true,
            "And" | "Not" | "Or" | "Xor" => true,
            "Cast" => {
                !matches!(self.attribute_named("to"), Some(&Attribute::Int(to)) if DType::from_onnx(to).is_ok_and(DType::is_float))
            }
            _ => false,
        }
    }

    pub(crate) fn describe(&self) -> String {
        format!("node {:?} ({})", self.label(), self.op_type)
    }
}
