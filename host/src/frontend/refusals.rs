//! All that keeps a model from loading, for one error to list.

use std::collections::{BTreeMap, BTreeSet};

use super::{CustomOperator, operators};
use crate::error::{Result, unsupported};
use crate::tensor::ElementType;

/// The error that [`check`](Self::check) gives has this as its payload.
#[derive(Debug, Default)]
pub(crate) struct Refusals {
    operators: BTreeSet<String>,
    /// For each element type, the first thing that has it.
    element_types: BTreeMap<&'static str, String>,
    /// The values that are of a kind that they may not be, such as a map.
    values: Vec<String>,
}

impl Refusals {
    /// Notes the operator, unless it is supported or among `custom`.
    pub fn add_operator(&mut self, op_type: &str, custom: &[CustomOperator]) {
        if !operators::is_supported(op_type) && custom.iter().all(|own| own.name() != op_type) {
            self.add_unsupported_operator(op_type.to_owned());
        }
    }

    pub fn add_unsupported_operator(&mut self, name: String) {
        self.operators.insert(name);
    }

    /// Notes the element type with this number in ONNX, unless a tensor may have it.
    pub fn add_element_type(&mut self, code: i64, holder: impl FnOnce() -> String) {
        if let Some(element) = ElementType::from_onnx(code).filter(|element| element.dtype().is_none()) {
            self.add_unsupported_type(element.name, holder);
        }
    }

    pub fn add_unsupported_type(&mut self, name: &'static str, holder: impl FnOnce() -> String) {
        self.element_types.entry(name).or_insert_with(holder);
    }

    pub fn add_value(&mut self, value: &str, kind: &str) {
        self.values.push(format!("{value} is {kind}"));
    }

    /// The operators, the element types and then the values.
    pub fn list(&self) -> Vec<String> {
        let types = self.element_types.keys().map(|&name| name.to_owned());
        self.operators.iter().cloned().chain(types).chain(self.values.iter().cloned()).collect()
    }

    pub fn check(self) -> Result<()> {
        let operators = self.operators.iter().map(|name| name.escape_debug().to_string()).collect();
        let types = self.element_types.iter().map(|(name, holder)| format!("{name}, in {holder}")).collect();
        let groups: [(_, Vec<_>, _); 3] = [
            ("operators", operators, ", "),
            ("element types", types, "; "),
            ("values", self.values.clone(), ", "),
        ];
        let groups = groups.iter().filter(|(_, items, _)| !items.is_empty());
        let groups: Vec<_> =
            groups.map(|(what, items, comma)| format!("unsupported {what}: {}", items.join(comma))).collect();
        if groups.is_empty() { Ok(()) } else { Err(unsupported!("{}", groups.join("; ")).with_payload(self)) }
    }
}
