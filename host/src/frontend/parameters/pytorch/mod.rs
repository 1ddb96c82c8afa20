//! Restores a module's parameters from the metadata of PyTorch's default exporter.
//!
//! Its optimiser folds what depends only on small weights, drops biases of zeros, and stores equal weights once. But each
//! node still names the FX call that it came from, and that call its arguments.

mod fx;
mod graph;
mod identify;
mod merges;
mod roles;
mod rules;
mod stored;
mod ties;
mod uses;

use std::collections::HashMap;

use graph::FxGraph;

use super::{Annotations, Doubt, Kind};
use crate::frontend::Model;

/// The exporter's metadata, as the text that it wrote.
#[derive(Debug, Default)]
pub(crate) struct ExportedProgram {
    pub signature: String,
    /// For each weight that was folded, the list of the values that it was folded from.
    pub folded_from: HashMap<String, String>,
    /// For each node, by its first output, its FX call and the list of the modules that this ran in.
    pub calls: HashMap<String, [String; 2]>,
}

impl ExportedProgram {
    /// False if part of the metadata was stripped, or is in a format that another version of PyTorch wrote.
    pub fn is_readable(&self) -> bool {
        !self.calls.is_empty() && fx::Placeholder::all_in(&self.signature).next().is_some()
    }
}

pub(super) fn restore(model: &mut Model, exported: &ExportedProgram) -> Annotations {
    let graph = FxGraph::new(exported);
    let merges = merges::find(model, &graph);
    let (rules, unplaced) = rules::of(model, &graph, &merges.kept_calls);
    let (instances, evidence) = uses::split(model, &graph);
    let mut annotations =
        Annotations { roles: roles::assign(model, &graph, instances, &evidence, &merges.modules), rules };
    for name in rules::ancestors(model, &unplaced) {
        if annotations.kind(name) == Some(Kind::Parameter) {
            annotations.set_kind(name, Kind::Unsettled(Doubt::Gradient));
        }
    }
    annotations
}
