//! The CPU's lowering, and its kernels against the reference evaluation.

mod attention;
mod bands;
mod blocks;
mod cache;
mod channels;
mod decoder_idioms;
mod extremes;
mod gemm;
mod kernels;
mod lowering;
mod quantized;
mod random;
mod script;
mod single_operators;
mod streaming;
mod weights;
mod windows;

use super::{InstructionSet, Target};
use crate::frontend::Dim;
use crate::passes::{Specializer, SpecializerOptions};
use crate::targets::Lowered;
use crate::{DType, Model, ModelBuilder, Node, Tensor, Tensors};

fn random(shape: &[usize], seed: u64, scale: impl Fn(usize) -> f32) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |at| (rng.f32() * 2.0 - 1.0) * scale(at)).unwrap()
}

const ANY_IMAGE: [&str; 4] = ["n", "c", "h", "w"];

/// A model from `x` to `y`.
fn model<D: Into<Dim>>(
    dims: impl IntoIterator<Item = D>,
    weights: &[(&str, &Tensor)],
    nodes: impl IntoIterator<Item = Node>,
) -> Model {
    let mut builder = ModelBuilder::new(20).input("x", DType::F32, dims).output("y");
    for &(name, tensor) in weights {
        builder = builder.weight(name, tensor.clone());
    }
    nodes.into_iter().fold(builder, ModelBuilder::node).build().unwrap()
}

/// For two streams, and an `x` of this shape.
fn lower(model: &Model, shape: &[usize], instruction_set: InstructionSet) -> Lowered {
    let options = SpecializerOptions { fuses: true, ..SpecializerOptions::default() };
    let inputs: Tensors = [("x", random(shape, 0, |_| 1.0))].into();
    let program = Specializer::new(model.clone(), options).unwrap().specialize(&(&inputs).into()).unwrap();
    Target::new(instruction_set).lower(&program, 2).unwrap()
}
