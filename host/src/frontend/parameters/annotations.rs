//! What training must know of a model and ONNX cannot say. An exported file keeps it as JSON, in its metadata.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::frontend::Node;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Annotations {
    /// By the weight's name. A weight that is not here is judged by how it is used.
    pub roles: BTreeMap<String, Role>,
    /// By the name of the node's first output.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, Vec<NodeRule>>,
}

impl Annotations {
    pub fn kind(&self, weight: &str) -> Option<Kind> {
        self.roles.get(weight).map(|role| role.kind)
    }

    /// Whether a gradient is stopped at this input of `node`.
    pub fn detaches(&self, node: &Node, position: usize) -> bool {
        let rules = node.outputs.first().and_then(|output| self.rules.get(output));
        rules.into_iter().flatten().any(|rule| {
            matches!(rule, NodeRule::Detach { op_type, input } if *op_type == node.op_type && *input == position)
        })
    }

    /// Whether `node` does more in training than its operator says, and so must stay as it is.
    pub fn has_rule(&self, node: &Node) -> bool {
        node.outputs.first().is_some_and(|output| self.rules.contains_key(output))
    }

    pub fn set_kind(&mut self, weight: &str, kind: Kind) {
        self.roles.entry(weight.to_owned()).or_insert(kind.into()).kind = kind;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Role {
    pub kind: Kind,
    /// PyTorch's names for it, where they are not its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
}

impl From<Kind> for Role {
    fn from(kind: Kind) -> Self {
        Self { kind, aliases: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Parameter,
    /// A mask, a table, a statistic or a literal.
    Buffer,
    Unsettled(Doubt),
}

/// Why a file does not tell whether, or how, a weight trains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Doubt {
    Role,
    Sharing,
    Computed,
    FoldedNormalization,
    Partial,
    Gradient,
    /// The parameter has no weight in the file.
    Dropped,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Role => "may be a parameter or a buffer",
            Self::Sharing => "may be one shared parameter, or several that are equal",
            Self::Computed => "was computed from a parameter when exporting",
            Self::Partial => "is part of a parameter, of which another part may be missing",
            Self::Gradient => "may get another gradient in PyTorch than the file describes",
            Self::FoldedNormalization => "has a batch normalisation folded into it",
            Self::Dropped => "is a parameter that the file does not hold",
        })
    }
}

/// What a node does in training, and not in inference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NodeRule {
    /// No gradient flows to this input. Fusing moves inputs, so the rule holds only for this operator.
    Detach { op_type: String, input: usize },
    /// A Gather gives this row of its table no gradient.
    PaddingIndex(i64),
    /// A BatchNormalization uses the batch's statistics.
    BatchStatistics,
}
