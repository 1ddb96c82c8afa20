//! What is left of the FX graph, indexed.

use std::collections::{HashMap, HashSet};

use super::ExportedProgram;
use super::fx::{self, FxCall, Placeholder};
use crate::frontend::Node;

/// The position of a placeholder in the signature.
pub(super) type PlaceholderId = usize;

/// ATen's operators that only rearrange their first argument's elements, and those that take a part of them.
#[rustfmt::skip]
pub(super) const REARRANGING: [&str; 16] = [
    "_to_copy", "_unsafe_view", "alias", "clone", "contiguous", "detach", "expand", "flatten", "permute", "reshape", "squeeze",
    "t", "transpose", "type_as", "unsqueeze", "view",
];
pub(super) const SLICING: [&str; 4] = ["getitem", "narrow", "select", "slice"];

pub(super) struct FxGraph<'a> {
    pub exported: &'a ExportedProgram,
    pub placeholders: Vec<Placeholder<'a>>,
    pub by_target: HashMap<&'a str, PlaceholderId>,
    pub by_name: HashMap<&'a str, PlaceholderId>,
    /// The calls that still have a node, by name.
    pub calls: HashMap<&'a str, FxCall<'a>>,
    /// For each node's first output, the name of its call.
    call_names: HashMap<&'a str, &'a str>,
    inputs: HashSet<&'a str>,
}

impl<'a> FxGraph<'a> {
    pub fn new(exported: &'a ExportedProgram) -> Self {
        let placeholders: Vec<_> = Placeholder::all_in(&exported.signature).collect();
        let (mut calls, mut call_names) = (HashMap::new(), HashMap::new());
        for (output, [text, scopes]) in &exported.calls {
            let Some(call) = FxCall::parse(text, scopes) else { continue };
            call_names.insert(&output[..], call.name);
            calls.insert(call.name, call);
        }
        Self {
            exported,
            by_target: placeholders.iter().enumerate().map(|(id, each)| (each.target, id)).collect(),
            by_name: placeholders.iter().enumerate().map(|(id, each)| (each.name, id)).collect(),
            inputs: exported.signature.lines().filter_map(|line| line.strip_suffix(": USER_INPUT")).collect(),
            placeholders,
            calls,
            call_names,
        }
    }

    /// A node that the optimiser wrote may have none.
    pub fn call_of(&self, node: &Node) -> Option<&FxCall<'a>> {
        self.call_producing(node.outputs.first()?)
    }

    pub fn call_producing(&self, value: &str) -> Option<&FxCall<'a>> {
        self.calls.get(self.call_names.get(value)?)
    }

    /// Whether the optimiser has folded this FX node, or dropped it as doing nothing or the same as another.
    pub fn is_removed(&self, name: &str) -> bool {
        !self.calls.contains_key(name) && !self.by_name.contains_key(name) && !self.inputs.contains(name)
    }

    /// The FX nodes that are gone, and whose results are still used.
    pub fn removed(&self) -> impl Iterator<Item = &'a str> {
        let references = self.calls.values().flat_map(|call| call.references.iter().copied());
        references.chain(fx::results(&self.exported.signature)).filter(|name| self.is_removed(name))
    }

    /// The placeholder that this FX node is, or is a view of, if every call on the way is left.
    pub fn viewed(&self, mut name: &'a str) -> Option<PlaceholderId> {
        /// No module stacks more views on a parameter, and a damaged file could make a circle of them.
        const DEPTH_LIMIT: usize = 32;
        for _ in 0..DEPTH_LIMIT {
            let Some(call) = self.calls.get(name) else { break };
            let is_view = REARRANGING.contains(&call.operator) || SLICING.contains(&call.operator);
            name = call.references.first().filter(|_| is_view)?;
        }
        self.by_name.get(name).copied()
    }
}
