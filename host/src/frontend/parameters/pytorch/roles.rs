//! Gives every weight its role, and names the parameters that have none.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fx::operator_in;
use super::graph::{FxGraph, PlaceholderId};
use super::identify::Evidence;
use super::stored::Fold;
use super::ties::Joins;
use super::uses::{Instance, Instances};
use crate::frontend::Model;
use crate::frontend::parameters::sharing::is_uniform;
use crate::frontend::parameters::{Doubt, Kind, Role};
use crate::tensor::DType;

/// What the optimiser may have taken away.
struct Removals<'a> {
    /// The modules in which it has merged two computations.
    merged_modules: &'a HashSet<&'a str>,
    /// Whether it has dropped any arithmetic, as it does a product with 1 or a sum with 0.
    has_lost_arithmetic: bool,
    /// The placeholders that have no weight, although the forward pass may have used them. It never uses some, such as those
    /// of a head that was not asked for, and PyTorch does not train those either.
    weightless: Vec<PlaceholderId>,
}

impl<'a> Removals<'a> {
    fn new(
        model: &Model,
        graph: &FxGraph<'_>,
        instances: &Instances,
        evidence: &Evidence,
        merged_modules: &'a HashSet<&'a str>,
    ) -> Self {
        let weights: HashSet<_> = model.weights.iter().map(|(name, _)| &name[..]).collect();
        let removed: HashSet<_> =
            graph.removed().filter(|name| !weights.contains(name)).map(operator_in).collect();
        let has_lost_arithmetic =
            ["add", "sub", "mul", "div"].iter().any(|operator| removed.contains(operator));
        let calls = graph
            .calls
            .values()
            .filter(|call| !call.operator.starts_with("sym_") && !call.operator.ends_with("_like"));
        let taken: HashSet<_> = calls.flat_map(|call| &call.references).collect();

        let weightless = graph.placeholders.iter().enumerate().filter(|(id, placeholder)| {
            let (module, leaf) = placeholder.module_and_leaf();
            let has = |leaf| graph.by_target.contains_key(&format!("{module}.{leaf}")[..]);
            let is_of_layer = matches!(leaf, "weight" | "bias") && has("weight") && has("bias");
            let may_be_used = taken.contains(&placeholder.name)
                || !merged_modules.is_empty()
                || (has_lost_arithmetic && !is_of_layer)
                || evidence.has_guess_above(module);
            let is_held = instances.contains_key(id)
                || evidence.aliases.contains_key(id)
                || weights.contains(placeholder.target);
            may_be_used && !is_held && leaf != "num_batches_tracked"
        });
        Self { merged_modules, has_lost_arithmetic, weightless: weightless.map(|(id, _)| id).collect() }
    }

    /// `module` owns the parameter of these instances.
    fn mark_doubts(&self, instances: &mut [Instance], module: &str) {
        let has_several = instances.len() > 1;
        for instance in instances {
            // An inferred use may be of another tensor that is equal, or have been merged with one.
            let may_be_other = has_several && (is_uniform(&instance.tensor) || !self.weightless.is_empty());
            if instance.is_guess && (may_be_other || self.merged_modules.contains(module)) {
                instance.doubt.get_or_insert(Doubt::Sharing);
            }
            if instance.fold == Fold::Sliced
                && instance.tensor.ty().elements() == 1
                && self.has_lost_arithmetic
            {
                instance.doubt.get_or_insert(Doubt::Partial);
            }
            if instance.fold == Fold::Computed {
                instance.doubt.get_or_insert(Doubt::Computed);
            }
        }
    }
}

pub(super) fn assign(
    model: &mut Model,
    graph: &FxGraph<'_>,
    instances: Instances,
    evidence: &Evidence,
    merged_modules: &HashSet<&str>,
) -> BTreeMap<String, Role> {
    let removals = Removals::new(model, graph, &instances, evidence, merged_modules);
    let target = |id: PlaceholderId| graph.placeholders[id].target.to_owned();
    let dropped = removals.weightless.iter().filter(|&&id| graph.placeholders[id].is_parameter);
    let mut roles: BTreeMap<_, _> =
        dropped.map(|&id| (target(id), Kind::Unsettled(Doubt::Dropped).into())).collect();
    let mut aliases = HashMap::<_, Vec<_>>::new();
    for (&alias, &source) in BTreeMap::from_iter(&evidence.aliases) {
        aliases.entry(source).or_default().push(target(alias));
    }

    let mut joins = Joins::new(model);
    for (source, mut instances) in instances {
        let placeholder = &graph.placeholders[source];
        if placeholder.is_parameter {
            removals.mark_doubts(&mut instances, placeholder.module_and_leaf().0);
            joins.join(&mut instances);
        }
        for instance in instances {
            let kind = if placeholder.is_parameter {
                instance.doubt.map_or(Kind::Parameter, Kind::Unsettled)
            } else {
                Kind::Buffer
            };
            let names =
                [target(source)].into_iter().chain(aliases.get(&source).into_iter().flatten().cloned());
            let aliases = names.filter(|name| *name != instance.name).collect();
            roles.insert(instance.name, Role { kind, aliases });
        }
    }
    joins.apply(model);
    for (name, _) in model.weights.iter().filter(|(_, tensor)| tensor.ty().dtype() == DType::F32) {
        roles.entry(name.clone()).or_insert(Kind::Buffer.into());
    }
    roles
}
