//! Fresh values for a weight, according to how it is used.

use std::collections::{BTreeSet, HashMap};

use crate::frontend::operators::Attribute;
use crate::frontend::{Bindings, Model, Node, VIEWS};
use crate::ir::reference::typed_mut;
use crate::tensor::Tensor;

enum Start {
    Constant(f32),
    /// Between plus and minus this.
    Uniform(f32),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Maker {
    Input(usize),
    Weight(usize),
    Node(usize),
}

/// Draws the weights of one model.
pub struct Drawer<'a> {
    model: &'a Model,
    /// For each value, the nodes that read it, but for the discrete ones, and as which input.
    readers: HashMap<&'a str, Vec<(usize, usize)>>,
    /// For each value, the position of the node, weight or input that makes it.
    makers: HashMap<&'a str, Maker>,
    rng: fastrand::Rng,
}

impl<'a> Drawer<'a> {
    pub fn new(model: &'a Model, seed: u64) -> Self {
        let mut readers = HashMap::<_, Vec<_>>::new();
        for (at, node) in model.nodes.iter().enumerate().filter(|(_, node)| !node.is_discrete()) {
            for (position, input) in node.inputs.iter().enumerate().filter(|(_, input)| !input.is_empty()) {
                readers.entry(&input[..]).or_default().push((at, position));
            }
        }
        let inputs = model.inputs.iter().enumerate().map(|(at, input)| (input.name(), Maker::Input(at)));
        let weights = model.weights.iter().enumerate().map(|(at, (name, _))| (&name[..], Maker::Weight(at)));
        let mut makers: HashMap<_, _> = inputs.chain(weights).collect();
        for (at, node) in model.nodes.iter().enumerate() {
            makers.extend(
                node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (&name[..], Maker::Node(at))),
            );
        }
        Self { model, readers, makers, rng: fastrand::Rng::with_seed(seed) }
    }

    /// Overwrites `tensor`, the weight `name`.
    pub fn draw(&mut self, name: &str, tensor: &mut Tensor) {
        let start = self.user(name).map_or(Start::Constant(0.0), |(node, position)| {
            let carried = Some(&node.inputs[position]).filter(|&value| value != name);
            let shape = carried.and_then(|value| self.shape_of(value));
            start_of(node, position, shape.as_deref().unwrap_or(tensor.shape()))
        });
        typed_mut(tensor.bytes_mut()).fill_with(|| match start {
            Start::Constant(value) => value,
            Start::Uniform(bound) => (self.rng.f32() * 2.0 - 1.0) * bound,
        });
    }

    /// The shape of `value`, unless it depends on a symbolic dimension.
    fn shape_of(&self, value: &str) -> Option<Vec<usize>> {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(name) = pending.pop() {
            if let Some(&maker) = self.makers.get(name)
                && needed.insert(maker)
                && let Maker::Node(at) = maker
            {
                pending.extend(self.model.nodes[at].inputs.iter().map(String::as_str));
            }
        }
        let mut part = Model::empty(self.model.dialect);
        for maker in needed {
            match maker {
                Maker::Input(at) => part.inputs.push(self.model.inputs[at].clone()),
                Maker::Weight(at) => part.weights.push(self.model.weights[at].clone()),
                Maker::Node(at) => part.nodes.push(self.model.nodes[at].clone()),
            }
        }
        part.outputs.push((value.to_owned(), None));
        let program = part.specialize(&Bindings::default(), false).ok()?;
        Some(program.ty(program.outputs[0].1).shape().to_vec())
    }

    /// The first node that computes with the weight, and which of its inputs that is.
    fn user(&self, name: &str) -> Option<(&'a Node, usize)> {
        let readers = |name: &str| self.readers.get(name).into_iter().flatten().copied();
        let mut pending: BTreeSet<_> = readers(name).collect();
        loop {
            let (at, position) = pending.pop_first()?;
            let node = &self.model.nodes[at];
            if !VIEWS.contains(&&node.op_type[..]) {
                return Some((node, position));
            }
            pending.extend(node.outputs.iter().flat_map(|output| readers(output)));
        }
    }
}

fn start_of(node: &Node, position: usize, shape: &[usize]) -> Start {
    let from_end = |back: usize| shape.iter().rev().nth(back).or(shape.first()).copied().unwrap_or(1);
    let is_set = |flag: &str| {
        node.attributes.iter().any(|(name, value)| name == flag && !matches!(value, Attribute::Int(0)))
    };
    let fan_in = match (&node.op_type[..], position) {
        ("Conv" | "ConvTranspose", 1) => shape.iter().skip(1).product(),
        ("Gemm" | "MatMul", 0) => from_end(usize::from(is_set("transA"))),
        ("Gemm" | "MatMul", 1) => from_end(usize::from(!is_set("transB"))),
        // Embeddings have a variance of one.
        ("Gather", _) => return Start::Uniform(3f32.sqrt()),
        ("PRelu", 1) => return Start::Constant(0.25),
        ("Mul" | "Div" | "Pow", _) => return Start::Constant(1.0),
        ("BatchNormalization", 3) => return Start::Constant(0.0),
        (op_type, 1 | 4) if op_type.ends_with("Normalization") => return Start::Constant(1.0),
        ("Add" | "Sub" | "Sum", _) | (_, 2) => return Start::Constant(0.0),
        _ => from_end(0),
    };
    Start::Uniform(1.0 / (fan_in.max(1) as f32).sqrt())
}
