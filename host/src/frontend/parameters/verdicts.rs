//! Whether each weight trains, before a recipe has its say.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::usage::kinds_by_use;
use super::{Doubt, Kind};
use crate::frontend::operators::Attribute;
use crate::frontend::{Model, Node};
use crate::ir::mark_live;
use crate::tensor::{DType, Tensor};

/// Whether a weight trains, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Trains,
    Frozen,
    Buffer,
    NotFloat,
    NotFinite,
    Unreached,
    Unsettled(Doubt),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trains => "trains",
            Self::Frozen => "is frozen",
            Self::Buffer => "is a buffer or a constant",
            Self::NotFloat => "holds no floats",
            Self::NotFinite => "has a value that is not finite",
            Self::Unreached => "gets no gradient",
            Self::Unsettled(doubt) => return doubt.fmt(f),
        })
    }
}

impl Node {
    /// The inputs that gradients flow to, and then the settings: bounds, scales, statistics and the like.
    pub(crate) fn operands_and_settings(&self) -> (&[String], &[String]) {
        let first = |count: usize| self.inputs.split_at(count.min(self.inputs.len()));
        match &self.op_type[..] {
            _ if self.is_discrete() => (&[], &[]),
            "CastLike" => (first(1).0, &[]),
            "Bernoulli" | "EyeLike" | "Hardmax" | "Multinomial" | "OneHot" | "Range" => first(0),
            "RandomNormalLike" | "RandomUniformLike" => first(0),
            "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss" => first(1),
            "Clip" | "Dropout" | "Pad" | "Resize" | "Upsample" => first(1),
            "BatchNormalization" => first(3),
            _ => (&self.inputs, &[]),
        }
    }
}

/// The values that a gradient of `prediction` flows to.
fn reached<'a>(model: &'a Model, prediction: &'a str) -> HashSet<&'a str> {
    let mut reached = HashSet::from([prediction]);
    let attached_inputs = |node: &'a Node| {
        let operands = node.operands_and_settings().0.iter().enumerate();
        let attached =
            operands.filter(move |&(position, _)| !model.provenance.annotations.detaches(node, position));
        attached.map(|(_, name)| name).chain(&node.captures).map(String::as_str)
    };
    mark_live(&mut reached, model.nodes.iter().map(|node| (node.output_names(), attached_inputs(node))));
    reached
}

/// The verdict on each weight of a restored model where no pattern has a say, and then on each parameter that it has lost.
pub(crate) fn default_verdicts<'a>(model: &'a Model, prediction: &'a str) -> Vec<(&'a str, Verdict)> {
    let (reached, annotations) = (reached(model, prediction), &model.provenance.annotations);
    let by_use = if model.provenance.is_from_file { kinds_by_use(model) } else { HashMap::new() };
    let verdict = |name: &str, tensor: &Tensor| {
        let Ok(values @ [_, ..]) = tensor.values::<f32>() else { return Verdict::NotFloat };
        let presumed = match model.provenance.is_from_file {
            true => by_use.get(name).copied().unwrap_or(Kind::Unsettled(Doubt::Role)),
            false if tensor.ty().rank() > 0 => Kind::Parameter,
            false => Kind::Buffer,
        };
        match annotations.kind(name).unwrap_or(presumed) {
            _ if !values.iter().all(|value| value.is_finite()) => Verdict::NotFinite,
            _ if !reached.contains(name) => Verdict::Unreached,
            Kind::Parameter => Verdict::Trains,
            Kind::Buffer => Verdict::Buffer,
            Kind::Unsettled(doubt) => Verdict::Unsettled(doubt),
        }
    };
    let mut verdicts: Vec<_> =
        model.weights.iter().map(|(name, tensor)| (&name[..], verdict(name, &tensor.values()))).collect();

    // Whoever trains a model with a single candidate means that one, unless its layers are in Constant nodes.
    let is_matrix = |node: &Node| matches!(node.attribute_named("value"), Some(Attribute::Tensor(tensor)) if tensor.ty().rank() > 1 && tensor.dtype() == DType::F32);
    let mut candidates =
        verdicts.iter_mut().map(|(_, verdict)| verdict).filter(|verdict| verdict.is_candidate());
    if let (Some(only @ Verdict::Unsettled(Doubt::Role)), None) = (candidates.next(), candidates.next())
        && !model.nodes.iter().any(is_matrix)
    {
        *only = Verdict::Trains;
    }
    let dropped = annotations.roles.iter().filter(|(_, role)| role.kind == Kind::Unsettled(Doubt::Dropped));
    verdicts.extend(dropped.map(|(name, _)| (&name[..], Verdict::Unsettled(Doubt::Dropped))));
    verdicts
}

impl Verdict {
    /// Whether a recipe may choose to train the weight.
    pub fn is_candidate(self) -> bool {
        matches!(self, Self::Trains | Self::Unsettled(_))
    }
}
