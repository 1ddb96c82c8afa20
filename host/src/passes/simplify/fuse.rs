//! Moves batch normalisations and additions into the convolution or matrix product before them.

use std::collections::{HashMap, HashSet};

use super::use_counts;
use crate::frontend::onnx::facts::Facts;
use crate::frontend::onnx::node::{input, integer, outputs};
use crate::frontend::operators::Attribute;
use crate::frontend::{Dim, Doubt, Kind, Model, Node};
use crate::ir::{Binary, Constant, Function, Op, reference};
use crate::tensor::{DType, Tensor};

pub(super) fn into_products(model: &mut Model, facts: &mut Facts) {
    let use_counts = use_counts(model);
    let given =
        model.inputs.iter().map(|input| &input.name).chain(model.weights.iter().map(|(name, _)| name));
    let names = given.chain(model.nodes.iter().flat_map(outputs)).cloned().collect();
    let annotations = &model.provenance.annotations;
    let has_roles = annotations.roles.values().any(|role| role.kind == Kind::Parameter);
    let old_weights = model.weights.len();
    let mut fuser = Fuser { facts, names, weights: &mut model.weights };
    let mut nodes: Vec<Option<Node>> = Vec::new();
    // The values that have a single use, and where their producers are in `nodes`.
    let mut private: HashMap<String, usize> = HashMap::new();
    for node in std::mem::take(&mut model.nodes) {
        let fused = node.inputs.iter().enumerate().find_map(|(position, name)| {
            let producer = &mut nodes[*private.get(name)?];
            if annotations.has_rule(&node) || annotations.has_rule(producer.as_ref()?) {
                return None;
            }
            let fused = fuser.fuse(producer.as_ref()?, &node, position)?;
            // The product takes the later node's place, where all that it now reads is ready.
            *producer = None;
            Some(Node { outputs: node.outputs[..1].to_vec(), ..fused })
        });
        let node = fused.unwrap_or(node);
        if let [output] = &node.outputs[..]
            && use_counts.get(output) == Some(&1)
        {
            private.insert(output.clone(), nodes.len());
        }
        nodes.push(Some(node));
    }
    model.nodes = nodes.into_iter().flatten().collect();
    // Where a file tells what trains, a weight that is made of several is no parameter of the original.
    if has_roles {
        for name in Vec::from_iter(model.weights[old_weights..].iter().map(|(name, _)| name.clone())) {
            model.annotations_mut().set_kind(&name, Kind::Unsettled(Doubt::Computed));
        }
    }
}

struct Fuser<'a> {
    facts: &'a mut Facts,
    names: HashSet<String>,
    weights: &'a mut Vec<(String, Constant)>,
}

impl Fuser<'_> {
    /// One node that does the work of `producer` and of `reader`, whose input at `position` it makes.
    fn fuse(&mut self, producer: &Node, reader: &Node, position: usize) -> Option<Node> {
        if reader.outputs.iter().skip(1).any(|name| !name.is_empty()) {
            return None;
        }
        match (producer.op_type.as_str(), reader.op_type.as_str(), reader.inputs.len()) {
            ("MatMul", "Add", 2) => self.gemm(producer, input(reader, 1 - position)?),
            ("Conv" | "ConvTranspose", "Add", 2) => self.biased(producer, reader, 1 - position),
            ("Conv" | "ConvTranspose" | "Gemm", "BatchNormalization", 5) if position == 0 => {
                self.normalized(producer, reader)
            }
            _ => None,
        }
    }

    fn gemm(&self, matmul: &Node, addend: &str) -> Option<Node> {
        let [a, b] = &matmul.inputs[..] else { return None };
        let (left, right) = (self.facts.get(a)?, self.facts.get(b)?);
        let ([rows, _], [_, columns]) = (&left.lengths()[..], &right.lengths()[..]) else { return None };
        // Add may enlarge the product, and Gemm may not. Only 1 is certain to fit a length that varies.
        let shape = [rows, columns].map(|len| if let &Some(Dim::Fixed(len)) = len { len } else { 1 });
        // Few runtimes have a Gemm of integers.
        (left.dtype() == DType::F32 && broadcasts_to(self.facts.get(addend)?.shape()?, &shape))
            .then(|| Node::new("Gemm", &[a, b, addend], &[]).named(&matmul.name))
    }

    fn biased(&mut self, conv: &Node, add: &Node, position: usize) -> Option<Node> {
        let (product, addend) =
            (Product::of(conv, self.facts)?, self.facts.input(add, position)?.constant()?);
        let mut per_channel = vec![1; product.weights.ty().rank()];
        per_channel[1] = product.channels;
        if !broadcasts_to(addend.shape(), &per_channel) {
            return None;
        }
        let bias = combine(Binary::Add, &product.bias, &addend.reshaped(&[addend.ty().elements()]).ok()?)?;
        let mut fused = conv.clone();
        fused.inputs.truncate(2);
        fused.inputs.push(self.add_weight(add, "bias", bias));
        Some(fused)
    }

    fn normalized(&mut self, producer: &Node, norm: &Node) -> Option<Node> {
        let product = Product::of(producer, self.facts)?;
        let (factor, shift) = self.factor_and_shift(norm, product.channels)?;
        let weights = product.scaled_weights(&factor)?;
        let bias = combine(Binary::Add, &combine(Binary::Mul, &product.bias, &factor)?, &shift)?;
        let mut fused = producer.clone();
        fused.attributes.retain(|(name, _)| name != "beta");
        fused.inputs.truncate(1);
        fused.inputs.extend([self.add_weight(norm, "weight", weights), self.add_weight(norm, "bias", bias)]);
        Some(fused)
    }

    /// What a normalisation with constant statistics multiplies each channel by, and then adds to it.
    fn factor_and_shift(&self, norm: &Node, channels: usize) -> Option<(Tensor, Tensor)> {
        if integer(norm, "training_mode", 0)? != 0 {
            return None;
        }
        let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|at| self.facts.input(norm, at)?.constant());
        let [zeros, ones] = [0f32, 1.0].map(|value| Tensor::from_fn([1, channels], |_| value).ok());
        let (zeros, ones) = (&zeros?, &ones?);
        let evaluate = |inputs: [&Tensor; 5]| {
            let result = self.facts.evaluate(norm, &inputs)?.reshaped(&[channels]).ok()?;
            // Inside a sum, infinities of both signs would meet and give NaN.
            result.to_f64().iter().all(|value| value.is_finite()).then_some(result)
        };
        let factor = evaluate([ones, scale?, zeros, zeros, variance?])?;
        Some((factor, evaluate([zeros, scale?, bias?, mean?, variance?])?))
    }

    /// The old weights are never changed, since other nodes may share them.
    fn add_weight(&mut self, absorbed: &Node, role: &str, tensor: Tensor) -> String {
        let mut name = format!("{}.{role}", absorbed.outputs[0]);
        while !self.names.insert(name.clone()) {
            name.push('_');
        }
        self.facts.add_constant(&name, &tensor);
        self.weights.push((name.clone(), tensor.into()));
        name
    }
}

/// A Conv, ConvTranspose or Gemm whose weights and bias are constant.
struct Product {
    weights: Tensor,
    /// What is added to the product, which is zeros if the node has no bias.
    bias: Tensor,
    channels: usize,
    /// The weights as `[groups, outer, channels of a group, inner]`.
    layout: [usize; 4],
}

impl Product {
    fn of(node: &Node, facts: &Facts) -> Option<Self> {
        let weights = facts.input(node, 1)?.constant()?.clone();
        let &[first, second, ref kernel @ ..] = weights.shape() else { return None };
        let taps: usize = kernel.iter().product();
        let is_gemm = node.op_type == "Gemm";
        let layout = match node.op_type.as_str() {
            "Conv" => [1, 1, first, second * taps],
            "ConvTranspose" => {
                let groups = usize::try_from(integer(node, "group", 1)?).ok();
                let groups = groups.filter(|groups| (1..=first).contains(groups))?;
                [groups, first / groups, second, taps]
            }
            _ if facts.input(node, 0)?.lengths().len() != 2 => return None,
            _ if integer(node, "transB", 0)? != 0 => [1, 1, first, second],
            _ => [1, first, second, 1],
        };
        let channels = layout[0] * layout[2];
        let beta = match node.attribute_named("beta") {
            Some(&Attribute::Float(beta)) if is_gemm => beta,
            Some(_) => return None,
            None => 1.0,
        };
        let bias = match input(node, 2).filter(|_| beta != 0.0) {
            Some(bias) => combine(Binary::Mul, facts.constant(bias)?, &Tensor::scalar(beta))?,
            None => Tensor::from_fn([channels], |_| 0f32).ok()?,
        };
        (is_gemm || bias.shape() == [channels]).then_some(Self { weights, bias, channels, layout })
    }

    /// The weights with those of each output channel multiplied by its `factor`.
    fn scaled_weights(&self, factor: &Tensor) -> Option<Tensor> {
        let factor = factor.reshaped(&[self.layout[0], 1, self.layout[2], 1]).ok()?;
        let scaled = combine(Binary::Mul, &self.weights.reshaped(&self.layout).ok()?, &factor)?;
        scaled.reshaped(self.weights.shape()).ok()
    }
}

/// `None` if the tensors do not match, which leaves the nodes as they are for compiling to report.
fn combine(binary: Binary, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    reference::evaluate(&Op::Map(Function::Binary(binary)), &[a, b]).ok()
}

fn broadcasts_to(shape: &[usize], target: &[usize]) -> bool {
    let mut lengths = shape.iter().rev().zip(target.iter().rev());
    shape.len() <= target.len() && lengths.all(|(&len, &wanted)| len == 1 || len == wanted)
}
