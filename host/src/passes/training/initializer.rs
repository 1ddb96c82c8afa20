//! Random initial values for a weight, according to how it is used.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::frontend::operators::Attribute;
use crate::frontend::{Dim, Model, Node, VIEWS};
use crate::ir::reference::typed_mut;
use crate::ir::{ConstantFolder, Program};
use crate::tensor::{Shape, Tensor, TensorType};

/// Shapes come from small tensors, so nothing larger is folded to find them.
const FOLDED_ELEMENTS: usize = 1 << 14;

enum Distribution {
    Constant(f32),
    /// Between plus and minus this.
    Uniform(f32),
}

/// Initialises the weights of one model.
pub struct Initializer<'a> {
    /// For each weight, the first node that computes with it or with a view of it, and as which input.
    users: HashMap<&'a str, (&'a Node, usize)>,
    /// The shapes of those views.
    shapes: HashMap<&'a str, Shape>,
}

impl<'a> Initializer<'a> {
    pub fn new(model: &'a Model, weights: &[&'a str]) -> Self {
        let mut readers = Readers::new();
        for (at, node) in model.nodes.iter().enumerate().filter(|(_, node)| !node.is_discrete()) {
            for (position, input) in node.inputs.iter().enumerate().filter(|(_, input)| !input.is_empty()) {
                readers.entry(&input[..]).or_default().push((at, position));
            }
        }
        let user = |&name: &&'a str| Some((name, first_user(model, &readers, name)?));
        let users: HashMap<_, _> = weights.iter().filter_map(user).collect();
        let views = users.values().map(|&(node, position)| node.inputs[position].as_str());
        Self { shapes: fixed_shapes(model, views), users }
    }

    /// Overwrites `tensor`, the weight `name`.
    pub fn fill(&self, name: &str, tensor: &mut Tensor, rng: &mut fastrand::Rng) {
        let distribution = self.users.get(name).map_or(Distribution::Constant(0.0), |&(node, position)| {
            let shape = self.shapes.get(node.inputs[position].as_str());
            distribution_for(node, position, shape.map_or(tensor.shape(), |shape| shape))
        });
        typed_mut(tensor.bytes_mut()).fill_with(|| match distribution {
            Distribution::Constant(value) => value,
            Distribution::Uniform(bound) => (rng.f32() * 2.0 - 1.0) * bound,
        });
    }
}

/// For each value, the positions of the nodes that read it, but for the discrete ones, and as which input.
type Readers<'a> = HashMap<&'a str, Vec<(usize, usize)>>;

fn first_user<'a>(model: &'a Model, readers: &Readers<'_>, weight: &str) -> Option<(&'a Node, usize)> {
    let readers_of = |name: &str| readers.get(name).into_iter().flatten().copied();
    let mut pending: BTreeSet<_> = readers_of(weight).collect();
    loop {
        let (at, position) = pending.pop_first()?;
        let node = &model.nodes[at];
        if !VIEWS.contains(&&node.op_type[..]) {
            return Some((node, position));
        }
        pending.extend(node.output_names().flat_map(readers_of));
    }
}

/// The shapes of `wanted` and of the values before them, but for those that depend on a symbolic dimension.
fn fixed_shapes<'a>(model: &'a Model, wanted: impl Iterator<Item = &'a str>) -> HashMap<&'a str, Shape> {
    let live = model.live_values(wanted);
    let mut program = Program::new(ConstantFolder::new(u64::MAX).leaving_large(FOLDED_ELEMENTS));
    let unnamed = Arc::from("");
    let mut values = HashMap::new();
    for input in &model.inputs {
        let fixed = |dim: &Dim| if let &Dim::Fixed(len) = dim { Some(len) } else { None };
        let shape: Option<Shape> = input.dims().and_then(|dims| dims.iter().map(fixed).collect());
        if let Some(Ok(ty)) = shape.map(|shape| TensorType::new(input.dtype(), shape)) {
            values.insert(input.name(), program.add_variable(&unnamed, ty));
        }
    }
    values.extend(
        model
            .weights
            .iter()
            .map(|(name, weight)| (&name[..], program.add_constant(&unnamed, weight.clone()))),
    );
    for node in model.nodes.iter().filter(|node| node.output_names().any(|name| live.contains(name))) {
        let inputs: Vec<_> = node.inputs.iter().map(|name| values.get(&name[..]).copied()).collect();
        if node.input_names().all(|name| values.contains_key(name))
            && let Ok(outputs) = node.expand(&mut program, model.dialect, &inputs)
        {
            values.extend(
                node.outputs.iter().map(String::as_str).zip(outputs).filter(|(name, _)| !name.is_empty()),
            );
        }
    }
    values.into_iter().map(|(name, value)| (name, Shape::from_slice(program.ty(value).shape()))).collect()
}

fn distribution_for(node: &Node, position: usize, shape: &[usize]) -> Distribution {
    let from_end = |back: usize| shape.iter().rev().nth(back).or(shape.first()).copied().unwrap_or(1);
    let is_set = |flag: &str| {
        node.attributes.iter().any(|(name, value)| name == flag && !matches!(value, Attribute::Int(0)))
    };
    let fan_in = match (&node.op_type[..], position) {
        ("Conv" | "ConvTranspose", 1) => shape.iter().skip(1).product(),
        ("Gemm" | "MatMul", 0) => from_end(usize::from(is_set("transA"))),
        ("Gemm" | "MatMul", 1) => from_end(usize::from(!is_set("transB"))),
        // Embeddings have a variance of one.
        ("Gather", _) => return Distribution::Uniform(3f32.sqrt()),
        ("PRelu", 1) => return Distribution::Constant(0.25),
        ("Mul" | "Div" | "Pow", _) => return Distribution::Constant(1.0),
        ("BatchNormalization", 3) => return Distribution::Constant(0.0),
        (op_type, 1 | 4) if op_type.ends_with("Normalization") => return Distribution::Constant(1.0),
        ("Add" | "Sub" | "Sum", _) | (_, 2) => return Distribution::Constant(0.0),
        _ => from_end(0),
    };
    Distribution::Uniform(1.0 / (fan_in.max(1) as f32).sqrt())
}
