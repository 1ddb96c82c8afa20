//! What nodes do in training and not in inference: they stop gradients, and keep running statistics.

use std::collections::HashSet;

use crate::error::{Result, ensure};
use crate::frontend::operators::Attribute;
use crate::frontend::parameters::NodeRule;
use crate::frontend::{Model, Names, Node};
use crate::ir::{Function, Op, Program, Update, Value};
use crate::tensor::Tensor;

/// Spells out the model's [rules](NodeRule), and returns the values through which no gradient may flow.
pub(super) fn apply_rules(model: &mut Model) -> Vec<String> {
    let annotations = model.provenance.annotations.clone();
    let mut rewriter = Rewriter { names: Names::of(model), nodes: Vec::new(), detached: Vec::new() };
    for mut node in std::mem::take(&mut model.nodes) {
        for position in 0..node.inputs.len() {
            if annotations.detaches(&node, position) {
                node.inputs[position] = rewriter.detach(&node.inputs[position]);
            }
        }
        let mut padding_index = None;
        for rule in
            node.outputs.first().and_then(|output| annotations.rules.get(output)).into_iter().flatten()
        {
            match (rule, &node.op_type[..]) {
                (&NodeRule::PaddingIndex(index), "Gather") if node.inputs.len() == 2 => {
                    padding_index = Some(index)
                }
                (NodeRule::BatchStatistics, "BatchNormalization") => {
                    node = node.attribute("training_mode", 1)
                }
                _ => (),
            }
        }
        match padding_index {
            Some(index) => rewriter.push_padded_embedding(node, index),
            None => rewriter.nodes.push(node),
        }
    }
    model.nodes = rewriter.nodes;
    rewriter.detached
}

struct Rewriter {
    names: Names,
    nodes: Vec<Node>,
    detached: Vec<String>,
}

impl Rewriter {
    /// Adds a node, and returns the name of its output.
    fn push(&mut self, mut node: Node, wanted: String) -> String {
        node.outputs = vec![self.names.fresh(wanted)];
        self.nodes.push(node);
        self.nodes[self.nodes.len() - 1].outputs[0].clone()
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        self.push(Node::new("Constant", &[], &[]).attribute("value", tensor), "constant".to_owned())
    }

    /// A product with 1 is a value of its own, where an Identity would be the same one.
    fn detach(&mut self, value: &str) -> String {
        let one = self.constant(Tensor::scalar(1f32));
        let one = self.push(Node::new("CastLike", &[&one, value], &[]), "one".to_owned());
        let copy = self.push(Node::new("Mul", &[value, &one], &[]), format!("{value}.detached"));
        self.detached.push(copy.clone());
        copy
    }

    /// `Where(indices == index, detach(rows), rows)`, since the table may also be a head's, whose gradient that row does get.
    fn push_padded_embedding(&mut self, gather: Node, index: i64) {
        let (indices, output) = (gather.inputs[1].clone(), gather.outputs[0].clone());
        let rows = self.push(gather, format!("{output}.rows"));
        let (index, last_axis) = (self.constant(Tensor::scalar(index)), Tensor::scalar(-1i64).reshaped(&[1]));
        let last_axis = self.constant(last_axis.expect("one element fits that shape"));
        let index =
            self.push(Node::new("CastLike", &[&index, &indices], &[]), format!("{output}.padding_index"));
        let column =
            self.push(Node::new("Unsqueeze", &[&indices, &last_axis], &[]), format!("{output}.indices"));
        let is_padding =
            self.push(Node::new("Equal", &[&column, &index], &[]), format!("{output}.is_padding"));
        let fixed = self.detach(&rows);
        self.nodes.push(Node::new("Where", &[&is_padding, &fixed, &rows], &[&output]));
    }
}

impl Node {
    fn uses_batch_statistics(&self) -> bool {
        self.op_type == "BatchNormalization"
            && matches!(self.attribute_named("training_mode"), Some(Attribute::Int(1..)))
    }
}

/// Takes each Dropout out of training mode, as PyTorch's `eval` does.
pub(super) fn stop_dropping(model: &mut Model) {
    for node in model.nodes.iter_mut().filter(|node| node.op_type == "Dropout" && node.custom.is_none()) {
        node.inputs.truncate(2);
    }
}

/// Makes each BatchNormalization use its running statistics, as PyTorch's `eval` does.
pub(super) fn use_running_statistics(model: &mut Model) {
    let read: HashSet<_> = model.nodes.iter().flat_map(Node::input_names).map(str::to_owned).collect();
    for node in model.nodes.iter_mut().filter(|node| node.uses_batch_statistics()) {
        if node.outputs.iter().skip(1).all(|name| name.is_empty() || !read.contains(name)) {
            node.attributes.retain(|(name, _)| name != "training_mode");
            node.outputs.truncate(1);
        }
    }
}

/// The running mean and variance of one BatchNormalization in training mode.
#[derive(Clone, Debug)]
pub(super) struct RunningStatistics {
    /// The weights that hold them.
    pub weights: [String; 2],
    /// The node's input, and the mean and variance of that.
    pub sources: [String; 3],
    momentum: f32,
    node: String,
}

/// Makes each normalisation that keeps running statistics in weights give those of the batch.
pub(super) fn track_statistics(model: &mut Model) -> Vec<RunningStatistics> {
    let weights: HashSet<_> = model.weights.iter().map(|(name, _)| name.clone()).collect();
    let read: HashSet<_> = model.nodes.iter().flat_map(Node::input_names).map(str::to_owned).collect();
    let mut names = Names::of(model);
    let mut tracked = Vec::new();
    for node in std::mem::take(&mut model.nodes) {
        let ([x, _, _, mean, variance], [output, further @ ..]) = (&node.inputs[..], &node.outputs[..])
        else {
            model.nodes.push(node);
            continue;
        };
        if !node.uses_batch_statistics()
            || mean == variance
            || !weights.contains(mean)
            || !weights.contains(variance)
        {
            model.nodes.push(node);
            continue;
        }
        let momentum = if let Some(&Attribute::Float(momentum)) = node.attribute_named("momentum") {
            momentum
        } else {
            0.9
        };
        let [own_mean, own_variance] =
            ["mean", "variance"].map(|role| names.fresh(format!("{output}.{role}")));
        // With no momentum, the further outputs are the batch's own statistics.
        let mut measuring = node.clone().attribute("momentum", 0.0);
        measuring.outputs = vec![output.clone(), own_mean.clone(), own_variance.clone()];
        tracked.push(RunningStatistics {
            weights: [mean.clone(), variance.clone()],
            sources: [x.clone(), own_mean, own_variance],
            momentum,
            node: node.describe(),
        });
        if further.iter().any(|name| !name.is_empty() && read.contains(name)) {
            measuring.outputs[0] = names.fresh(output.clone());
            model.nodes.push(node);
        }
        model.nodes.push(measuring);
    }
    tracked
}

impl RunningStatistics {
    /// The next values of the two `running` ones, given the values of the sources.
    pub fn update(
        &self,
        program: &mut Program,
        running: [Value; 2],
        sources: [Value; 3],
    ) -> Result<[Value; 2]> {
        let [x, mean, variance] = sources;
        let count = program.ty(x).elements() / program.ty(mean).elements().max(1);
        ensure!(
            count > 1,
            "{} needs more than one value for each channel in training, but gets {}",
            self.node,
            program.ty(x)
        );
        let mut blend = |old: Value, new: Value, correction: f32| {
            let update = Update::Blend { keep: self.momentum, gain: (1.0 - self.momentum) * correction };
            let name = format!("{} update", program.name(old));
            program.apply(&name.into(), Op::Map(Function::Update(update)), &[old, new])
        };
        // PyTorch keeps the unbiased variance, and ONNX gives the biased one.
        Ok([blend(running[0], mean, 1.0)?, blend(running[1], variance, count as f32 / (count - 1) as f32)?])
    }
}
