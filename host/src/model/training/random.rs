//! Fresh values for a weight, according to how it is used.

use crate::model::{Bindings, Model, Node};
use crate::ops::catalog::Attribute;
use crate::ops::plain::typed_mut;
use crate::tensor::Tensor;

/// Operators that hand a weight on to its real user.
const CARRIERS: [&str; 10] = [
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

enum Start {
    Constant(f32),
    /// Between plus and minus this.
    Uniform(f32),
}

/// Overwrites `tensor`, the weight `name` of `model`.
pub fn draw(model: &Model, name: &str, tensor: &mut Tensor, rng: &mut fastrand::Rng) {
    let start = start_of(model, name, tensor.shape());
    typed_mut(tensor.bytes_mut()).fill_with(|| match start {
        Start::Constant(value) => value,
        Start::Uniform(bound) => (rng.f32() * 2.0 - 1.0) * bound,
    });
}

fn start_of(model: &Model, name: &str, own_shape: &[usize]) -> Start {
    let Some((node, position)) = user(model, name) else { return Start::Constant(0.0) };
    let shape = shape_of(model, &node.inputs[position]).unwrap_or_else(|| own_shape.to_vec());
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
        (op_type, 1) if op_type.ends_with("Normalization") => return Start::Constant(1.0),
        ("Add" | "Sub" | "Sum", _) | (_, 2) => return Start::Constant(0.0),
        _ => from_end(0),
    };
    Start::Uniform(1.0 / (fan_in.max(1) as f32).sqrt())
}

/// The first node that computes with the weight, and which of its inputs that is.
fn user<'a>(model: &'a Model, name: &'a str) -> Option<(&'a Node, usize)> {
    let mut forms = vec![name];
    for node in model.nodes.iter().filter(|node| !node.is_discrete()) {
        let Some(position) = node.inputs.iter().position(|input| forms.contains(&input.as_str())) else {
            continue;
        };
        if !CARRIERS.contains(&&node.op_type[..]) {
            return Some((node, position));
        }
        forms.extend(node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()));
    }
    None
}

/// The shape of `value`, unless it depends on a symbolic dimension.
fn shape_of(model: &Model, value: &str) -> Option<Vec<usize>> {
    let mut part = Model { objective: None, ..model.clone() };
    let needed = part.keep_only(value);
    part.inputs.retain(|input| needed.contains(&input.name));
    let program = part.specialize(&Bindings::default(), false).ok()?;
    Some(program.ty(program.outputs[0].1).shape().to_vec())
}
