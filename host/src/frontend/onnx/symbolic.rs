//! The element type and dimensions of what a node makes, where its inputs' shapes are not fixed.
//!
//! Each rule states only what is certain. Trying out some lengths would not do: a Slice, for one, follows
//! its input's length up to its own end and no further.

use super::facts::{Fact, Facts, Lengths};
use super::node::{input, integer};
use crate::frontend::operators::Attribute;
use crate::frontend::{Dim, Node};
use crate::tensor::{DType, RANK_LIMIT};

const ONE: Option<Dim> = Some(Dim::Fixed(1));

#[rustfmt::skip]
const BROADCASTING: &[&str] = &[
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mod",
    "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor",
];

/// The operators whose result has the shape of their first input.
#[rustfmt::skip]
const SHAPE_KEEPING: &[&str] = &[
    "Abs", "BatchNormalization", "Cast", "CastLike", "Ceil", "Clip", "Cos", "CumSum", "Dropout", "Elu", "Erf",
    "Exp", "Floor", "Gelu", "GroupNormalization", "HardSigmoid", "HardSwish", "Identity",
    "InstanceNormalization", "IsInf", "IsNaN", "LRN", "LayerNormalization", "LeakyRelu", "Log", "LogSoftmax",
    "Mish", "Neg", "Not", "PRelu", "RMSNormalization", "Reciprocal", "Relu", "Round", "ScatterElements",
    "ScatterND", "Selu", "Sigmoid", "Sign", "Sin", "Softmax", "Softplus", "Sqrt", "Tanh", "Trilu",
];

/// The facts of the leading outputs; none for an operator that has no rule here.
pub(super) fn of_outputs(node: &Node, facts: &Facts) -> Vec<Fact> {
    let rules = Rules { node, facts };
    let Some((dtype, lengths)) = rules.dtype().zip(rules.result()) else { return Vec::new() };
    let further = match node.op_type.as_str() {
        "BatchNormalization" => facts.input(node, 3).map(|mean| Fact::new(dtype, mean.lengths())),
        "Dropout" if facts.dialect.opset >= 10 => Some(Fact::new(DType::Bool, lengths.clone())),
        "Dropout" | "Split" => Some(Fact::new(dtype, lengths.clone())),
        "LayerNormalization" => Some(Fact::new(dtype, vec![None; lengths.len()])),
        "MaxPool" => Some(Fact::new(DType::I64, lengths.clone())),
        _ => None,
    };
    let further = further.into_iter().cycle();
    [Fact::new(dtype, lengths)].into_iter().chain(further).take(node.outputs.len()).collect()
}

struct Rules<'a> {
    node: &'a Node,
    facts: &'a Facts,
}

impl Rules<'_> {
    fn dtype(&self) -> Option<DType> {
        match self.node.op_type.as_str() {
            "Equal" | "Greater" | "GreaterOrEqual" | "IsInf" | "IsNaN" | "Less" | "LessOrEqual" => {
                Some(DType::Bool)
            }
            "ArgMax" | "ArgMin" => Some(DType::I64),
            "Cast" => DType::from_onnx(integer(self.node, "to", 0)?).ok(),
            "CastLike" | "Where" => self.facts.input(self.node, 1).map(Fact::dtype),
            "ConstantOfShape" => match self.node.attribute_named("value") {
                Some(Attribute::Tensor(fill)) => Some(fill.dtype()),
                _ => Some(DType::F32),
            },
            _ => self.facts.input(self.node, 0).map(Fact::dtype),
        }
    }

    fn result(&self) -> Option<Lengths> {
        let x = self.lengths(0)?;
        let image = |channels: Option<Dim>, side| {
            Some([vec![x.first()?.clone(), channels], vec![side; x.len().checked_sub(2)?]].concat())
        };
        let result = match self.node.op_type.as_str() {
            name if SHAPE_KEEPING.contains(&name) => x,
            name if BROADCASTING.contains(&name) => (1..self.node.inputs.len())
                .try_fold(x, |all, position| Some(broadcast(&all, &self.lengths(position)?)))?,
            name if name.starts_with("Reduce") => self.along_axes(&x, Self::reduce)?,
            "ArgMax" | "ArgMin" => self.reduce(&x, &[integer(self.node, "axis", 0)?])?,
            "AveragePool" | "MaxPool" => image(x.get(1)?.clone(), None)?,
            "Concat" => {
                let axis = self.axis(&x)?;
                [&x[..axis], &[None], &x[axis + 1..]].concat()
            }
            "ConstantOfShape" => self.unknown_for_each(0)?,
            "Conv" => image(self.lengths(1)?.first()?.clone(), None)?,
            "ConvTranspose" | "DepthToSpace" => image(None, None)?,
            "Expand" => broadcast(&x, &self.unknown_for_each(1)?),
            "Flatten" if integer(self.node, "axis", 1)? == 1 => vec![x.first()?.clone(), None],
            "Flatten" => vec![None; 2],
            "Gather" => {
                let axis = self.axis(&x)?;
                [&x[..axis], &self.lengths(1)?, &x[axis + 1..]].concat()
            }
            "GatherElements" => self.lengths(1)?,
            "Gemm" | "MatMul" => product(&self.matrix(0, "transA")?, &self.matrix(1, "transB")?)?,
            "GlobalAveragePool" | "GlobalMaxPool" => image(x.get(1)?.clone(), ONE)?,
            "Pad" | "Resize" | "Slice" | "Split" | "Tile" | "Upsample" => vec![None; x.len()],
            "Range" => vec![None],
            "Reshape" => self.unknown_for_each(1)?,
            "Squeeze" => self.along_axes(&x, |_, x, axes| squeeze(x, axes))?,
            "Transpose" => match self.node.attribute_named("perm") {
                Some(Attribute::Ints(order)) => order
                    .iter()
                    .map(|&axis| Some(x[axis_in(axis, x.len())?].clone()))
                    .collect::<Option<_>>()?,
                _ => x.into_iter().rev().collect(),
            },
            "Unsqueeze" => self.along_axes(&x, |_, x, axes| unsqueeze(x, axes))?,
            _ => return None,
        };
        (result.len() <= RANK_LIMIT).then_some(result)
    }

    fn lengths(&self, position: usize) -> Option<Lengths> {
        self.facts.input(self.node, position).map(Fact::lengths)
    }

    /// An unknown length for each element of a list of lengths or axes.
    fn unknown_for_each(&self, position: usize) -> Option<Lengths> {
        let &[len @ ..=RANK_LIMIT] = self.facts.input(self.node, position)?.shape()? else { return None };
        Some(vec![None; len])
    }

    fn axis(&self, x: &Lengths) -> Option<usize> {
        axis_in(integer(self.node, "axis", 0)?, x.len())
    }

    fn matrix(&self, position: usize, transposed: &str) -> Option<Lengths> {
        let mut lengths = self.lengths(position)?;
        if let (true, [.., rows, columns]) = (integer(self.node, transposed, 0)? != 0, &mut lengths[..]) {
            std::mem::swap(rows, columns);
        }
        Some(lengths)
    }

    /// Applies `rule` to the node's axes. If only a run has those, their number still settles the rank.
    fn along_axes(
        &self,
        x: &Lengths,
        rule: fn(&Self, &Lengths, &[i64]) -> Option<Lengths>,
    ) -> Option<Lengths> {
        if let Some(Attribute::Ints(axes)) = self.node.attribute_named("axes") {
            return rule(self, x, axes);
        }
        match input(self.node, 1).map(|name| self.facts.constant(name)) {
            None => rule(self, x, &[]),
            Some(Some(axes)) => rule(self, x, &axes.integers().ok()?),
            Some(None) => {
                let stand_ins: Vec<_> = (0..).take(self.unknown_for_each(1)?.len()).collect();
                Some(vec![None; rule(self, x, &stand_ins)?.len()])
            }
        }
    }

    fn reduce(&self, x: &Lengths, axes: &[i64]) -> Option<Lengths> {
        let reduces_all = axes.is_empty() && integer(self.node, "noop_with_empty_axes", 0)? == 0;
        let remnant = (integer(self.node, "keepdims", 1)? != 0).then_some(ONE);
        let lengths = x.iter().cloned().zip(listed(axes, x.len())?);
        Some(
            lengths
                .filter_map(
                    |(len, is_listed)| if is_listed || reduces_all { remnant.clone() } else { Some(len) },
                )
                .collect(),
        )
    }
}

fn axis_in(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

/// For each of `rank` axes, whether it is among `axes`.
fn listed(axes: &[i64], rank: usize) -> Option<Vec<bool>> {
    let mut is_listed = vec![false; rank];
    for &axis in axes {
        is_listed[axis_in(axis, rank)?] = true;
    }
    Some(is_listed)
}

fn squeeze(x: &Lengths, axes: &[i64]) -> Option<Lengths> {
    let kept = x.iter().zip(listed(axes, x.len())?).filter(|(_, is_listed)| !is_listed);
    // With no axes, it drops whichever happen to be of length 1.
    (!axes.is_empty()).then(|| kept.map(|(len, _)| len.clone()).collect())
}

fn unsqueeze(x: &Lengths, axes: &[i64]) -> Option<Lengths> {
    let mut old = x.iter().cloned();
    let is_new = listed(axes, x.len() + axes.len())?;
    is_new.into_iter().map(|is_new| if is_new { Some(ONE) } else { old.next() }).collect()
}

fn broadcast(a: &[Option<Dim>], b: &[Option<Dim>]) -> Lengths {
    let rank = a.len().max(b.len());
    let [a, b] = [a, b].map(|lengths| [&vec![ONE; rank - lengths.len()], lengths].concat());
    let wider = |pair| match pair {
        (Some(Dim::Fixed(1)), other) | (other, Some(Dim::Fixed(1))) => other,
        (fixed @ Some(Dim::Fixed(_)), _) | (_, fixed @ Some(Dim::Fixed(_))) => fixed,
        // A symbol may stand for 1, and then yields to the other side.
        (a, b) => a.filter(|a| Some(a) == b.as_ref()),
    };
    a.into_iter().zip(b).map(wider).collect()
}

fn product(a: &[Option<Dim>], b: &[Option<Dim>]) -> Option<Lengths> {
    match (a, b) {
        ([kept @ .., _], [_]) => Some(kept.to_vec()),
        ([_], [stack @ .., _, columns]) => Some([stack, std::slice::from_ref(columns)].concat()),
        ([left @ .., rows, _], [right @ .., _, columns]) => {
            Some([broadcast(left, right), vec![rows.clone(), columns.clone()]].concat())
        }
        _ => None,
    }
}
