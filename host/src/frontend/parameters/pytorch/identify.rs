//! Finds the placeholder behind each use of a weight.

use std::collections::{HashMap, HashSet};

use super::fx::{Argument, FxCall, operator_in, strings};
use super::graph::{FxGraph, PlaceholderId};
use super::stored::{Fold, Stored};
use crate::frontend::Node;
use crate::frontend::parameters::Doubt;

/// What one input of a node stands for.
#[derive(Clone)]
pub(super) struct Use {
    pub source: Option<PlaceholderId>,
    pub fold: Fold,
    pub doubt: Option<Doubt>,
    /// If the source is only inferred: what the input is known as. Uses that differ in this may differ in their sources.
    pub guess: Option<String>,
}

/// What identifying has learnt of the placeholders that no use is found for.
#[derive(Default)]
pub(super) struct Evidence {
    /// Those that another stands for too: they are tied to it, or were folded with it.
    pub aliases: HashMap<PlaceholderId, PlaceholderId>,
    /// The modules in which a source was only inferred. A node of no known module counts for the root, "".
    pub guessing_modules: HashSet<String>,
}

impl Evidence {
    /// Whether a source was inferred in `module`, or in one that contains it.
    pub fn has_guess_above(&self, module: &str) -> bool {
        let outer = module.match_indices('.').map(|(at, _)| &module[..at]);
        outer.chain(["", module]).any(|module| self.guessing_modules.contains(module))
    }
}

pub(super) struct Identifier<'a, 'b> {
    graph: &'b FxGraph<'a>,
    /// The placeholders that some weight is made from.
    stored: HashSet<PlaceholderId>,
    /// Those, and the ones that some call takes.
    mentioned: HashSet<PlaceholderId>,
    pub evidence: Evidence,
}

impl<'a, 'b> Identifier<'a, 'b> {
    pub fn new<'c>(graph: &'b FxGraph<'a>, weights: impl Iterator<Item = &'c Stored>) -> Self {
        let references = graph.calls.values().flat_map(|call| &call.references);
        let taken = references.filter_map(|name| graph.by_name.get(name)).copied();
        let stored: HashSet<_> = weights.flat_map(|stored| stored.sources.iter().copied()).collect();
        Self {
            graph,
            mentioned: taken.chain(stored.iter().copied()).collect(),
            stored,
            evidence: Evidence::default(),
        }
    }

    /// The input at `position` of `node` is the weight `root`, or a view of it.
    pub fn identify(&mut self, node: &Node, position: usize, root: &str, stored: &Stored) -> Use {
        let graph = self.graph;
        let mut own = Use { source: stored.source(), fold: stored.fold, doubt: None, guess: None };
        self.evidence.aliases.extend(stored.sources.iter().skip(1).map(|&other| (other, stored.sources[0])));
        let Some(call) = graph.call_of(node) else {
            self.evidence.guessing_modules.insert(String::new());
            return own;
        };
        if call.is_batch_norm() && node.op_type != "BatchNormalization" {
            return self.identify_normalized(call, own);
        }
        let is_own = |name: &str| name == root || (own.source.is_some() && graph.viewed(name) == own.source);
        let weights = call
            .references
            .iter()
            .copied()
            .filter(|name| graph.is_removed(name) || graph.viewed(name).is_some());
        let reference = match (call.argument(node, position), &weights.collect::<Vec<_>>()[..]) {
            (Argument::Reference(name), _) => Some(name),
            (Argument::Internal, _) | (Argument::Unknown, []) => return Use { source: None, ..own },
            (Argument::Unknown, &[only]) if is_own(only) => Some(only),
            // No other argument can have been merged into this weight.
            (Argument::Unknown, all)
                if all.iter().all(|name| graph.viewed(name).is_some_and(|id| self.stored.contains(&id))) =>
            {
                all.iter().copied().find(|name| is_own(name))
            }
            (Argument::Unknown, _) => None,
        };
        // A call that is no layer may have folded anything into its argument, as attention does its scale.
        let takes_own =
            call.references.iter().any(|name| own.source.is_some() && graph.viewed(name) == own.source);
        if own.fold != Fold::None && takes_own && !call.is_layer() {
            own.fold = Fold::Computed;
        }
        if let Some(source) = reference.and_then(|name| graph.viewed(name)) {
            self.note_tie(source, call);
            let is_as_stored = own.fold == Fold::None || (own.source == Some(source) && !call.is_layer());
            return Use {
                source: Some(source),
                fold: if is_as_stored { own.fold } else { Fold::Rearranged },
                ..own
            };
        }
        let mut made_from = graph.exported.folded_from.get(root).into_iter().flat_map(|list| strings(list));
        // A weight that is not finite is a mask, whichever one it is.
        if reference.is_some_and(|name| name == root || made_from.any(|value| value == name))
            || !stored.is_finite()
        {
            return own;
        }
        // The calls between the placeholder and this use are gone, so the module has to tell.
        self.evidence.guessing_modules.insert(call.module().to_owned());
        let guess = match reference {
            // The parts of a split are of one tensor.
            Some(name) if operator_in(name) == "getitem" && node.inputs[position] != root => {
                call.module().to_owned()
            }
            Some(name) => name.to_owned(),
            None => format!("{} {position}", node.label()),
        };
        Use { source: own.source.map(|source| self.counterpart(source, call)), guess: Some(guess), ..own }
    }

    /// A weight of a product that has taken in the normalisation `call`, whose own parameters are lost.
    fn identify_normalized(&mut self, call: &FxCall<'a>, own: Use) -> Use {
        let folded = call.references.iter().filter_map(|name| self.graph.by_name.get(name).copied());
        let mut folded: Vec<_> = folded.filter(|&id| self.graph.placeholders[id].is_parameter).collect();
        // A bias that folding made has no placeholder, and stands for the normalisation's.
        let source = own.source.or(folded.last().copied());
        if let Some(source) = source {
            folded.extend(self.placeholder_in(self.graph.placeholders[source].module_and_leaf().0, "bias"));
            self.evidence.aliases.extend(folded.into_iter().map(|id| (id, source)));
        }
        Use { source, doubt: Some(Doubt::FoldedNormalization), ..own }
    }

    /// The placeholder that is to the module of `call` what `source` is to its own, if nothing else accounts for that.
    fn counterpart(&self, source: PlaceholderId, call: &FxCall<'a>) -> PlaceholderId {
        let (_, leaf) = self.graph.placeholders[source].module_and_leaf();
        let mut siblings = call.scopes.iter().rev().filter_map(|module| self.placeholder_in(module, leaf));
        siblings.find(|id| *id == source || !self.mentioned.contains(id)).unwrap_or(source)
    }

    fn placeholder_in(&self, module: &str, leaf: &str) -> Option<PlaceholderId> {
        let target = if module.is_empty() { leaf.to_owned() } else { format!("{module}.{leaf}") };
        self.graph.by_target.get(&target[..]).copied()
    }

    /// Calls take a tied parameter by one of its names, whichever module they run in.
    pub fn note_tie(&mut self, source: PlaceholderId, call: &FxCall<'a>) {
        let (_, leaf) = self.graph.placeholders[source].module_and_leaf();
        if let Some(other) =
            self.placeholder_in(call.module(), leaf).filter(|id| !self.mentioned.contains(id))
        {
            self.evidence.aliases.insert(other, source);
        }
    }
}
