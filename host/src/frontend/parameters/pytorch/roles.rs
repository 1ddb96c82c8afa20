//! Gives every weight its role, and names the parameters that have none.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fx::operator_in;
use super::graph::{FxGraph, PlaceholderId};
use super::identify::Evidence;
use super::stored::Fold;
use super::ties::Joins;
use super::uses::{Form, Forms};
use crate::frontend::Model;
use crate::frontend::parameters::sharing::is_fill;
use crate::frontend::parameters::{Doubt, Kind, Role};
use crate::tensor::DType;

/// What the optimiser may have taken away.
struct Losses<'a> {
    /// The modules in which it has merged two computations.
    merged_modules: &'a HashSet<&'a str>,
    /// It drops a product with 1 or a sum with 0.
    has_lost_arithmetic: bool,
    /// The placeholders that have no weight, although the forward pass may have used them. It never uses some, such as those
    /// of a head that was not asked for, and PyTorch does not train those either.
    unheld: Vec<PlaceholderId>,
}

impl<'a> Losses<'a> {
    fn new(
        model: &Model,
        graph: &FxGraph<'_>,
        forms: &Forms,
        evidence: &Evidence,
        merged_modules: &'a HashSet<&'a str>,
    ) -> Self {
        let weights: HashSet<_> = model.weights.iter().map(|(name, _)| &name[..]).collect();
        let gone: HashSet<_> = graph.gone().filter(|name| !weights.contains(name)).map(operator_in).collect();
        let has_lost_arithmetic = ["add", "sub", "mul", "div"].iter().any(|operator| gone.contains(operator));
        let calls = graph
            .calls
            .values()
            .filter(|call| !call.operator.starts_with("sym_") && !call.operator.ends_with("_like"));
        let taken: HashSet<_> = calls.flat_map(|call| &call.references).collect();

        let unheld = graph.placeholders.iter().enumerate().filter(|(id, placeholder)| {
            let (module, leaf) = placeholder.module_and_leaf();
            let has = |leaf| graph.by_target.contains_key(&format!("{module}.{leaf}")[..]);
            let is_of_layer = matches!(leaf, "weight" | "bias") && has("weight") && has("bias");
            let may_be_used = taken.contains(&placeholder.name)
                || !merged_modules.is_empty()
                || (has_lost_arithmetic && !is_of_layer)
                || evidence.has_guess_above(module);
            let is_held = forms.contains_key(id)
                || evidence.aliases.contains_key(id)
                || weights.contains(placeholder.target);
            may_be_used && !is_held && leaf != "num_batches_tracked"
        });
        Self { merged_modules, has_lost_arithmetic, unheld: unheld.map(|(id, _)| id).collect() }
    }

    /// `module` owns the parameter of these forms.
    fn cast_doubt(&self, forms: &mut [Form], module: &str) {
        let has_several = forms.len() > 1;
        for form in forms {
            // An inferred use may be of another tensor that is equal, or have been merged with one.
            let may_be_other = has_several && (is_fill(&form.tensor) || !self.unheld.is_empty());
            if form.is_guess && (may_be_other || self.merged_modules.contains(module)) {
                form.doubt.get_or_insert(Doubt::Sharing);
            }
            if form.fold == Fold::Sliced && form.tensor.ty().elements() == 1 && self.has_lost_arithmetic {
                form.doubt.get_or_insert(Doubt::Partial);
            }
            if form.fold == Fold::Computed {
                form.doubt.get_or_insert(Doubt::Computed);
            }
        }
    }
}

pub(super) fn assign(
    model: &mut Model,
    graph: &FxGraph<'_>,
    forms: Forms,
    evidence: &Evidence,
    merged_modules: &HashSet<&str>,
) -> BTreeMap<String, Role> {
    let losses = Losses::new(model, graph, &forms, evidence, merged_modules);
    let target = |id: PlaceholderId| graph.placeholders[id].target.to_owned();
    let dropped = losses.unheld.iter().filter(|&&id| graph.placeholders[id].is_parameter);
    let mut roles: BTreeMap<_, _> =
        dropped.map(|&id| (target(id), Kind::Unsettled(Doubt::Dropped).into())).collect();
    let mut aliases = HashMap::<_, Vec<_>>::new();
    for (&alias, &source) in BTreeMap::from_iter(&evidence.aliases) {
        aliases.entry(source).or_default().push(target(alias));
    }

    let mut joins = Joins::new(model);
    for (source, mut forms) in forms {
        let placeholder = &graph.placeholders[source];
        if placeholder.is_parameter {
            losses.cast_doubt(&mut forms, placeholder.module_and_leaf().0);
            joins.join(&mut forms);
        }
        for form in forms {
            let kind = if placeholder.is_parameter {
                form.doubt.map_or(Kind::Parameter, Kind::Unsettled)
            } else {
                Kind::Buffer
            };
            let names =
                [target(source)].into_iter().chain(aliases.get(&source).into_iter().flatten().cloned());
            let aliases = names.filter(|name| *name != form.name).collect();
            roles.insert(form.name, Role { kind, aliases });
        }
    }
    joins.apply(model);
    for (name, _) in model.weights.iter().filter(|(_, tensor)| tensor.ty().dtype() == DType::F32) {
        roles.entry(name.clone()).or_insert(Kind::Buffer.into());
    }
    roles
}
