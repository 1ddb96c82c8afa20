//! A row of the table of operators.

use super::Call;
use crate::error::Result;
use crate::ir::Value;

/// Emits an operator's primitives, and returns its first output.
type Emit = fn(&mut Call<'_>) -> Result<Value>;

#[derive(Debug)]
pub(crate) struct Definition {
    /// Outside ONNX's default domain, this starts with the domain and a dot.
    pub name: &'static str,
    pub(super) emit: Emit,
    /// The positions of the inputs whose values must be known to emit it, such as Reshape's target. Where one is computed
    /// from the caller's data, the model is cut before the node.
    pub settings: &'static [usize],
    /// Whether it counts something in its data, and [cuts](Call::cut) the model to learn how many there are.
    pub cuts: bool,
}

pub(super) const fn define(name: &'static str, emit: Emit) -> Definition {
    Definition { name, emit, settings: &[], cuts: false }
}

impl Definition {
    pub(super) const fn settings(self, settings: &'static [usize]) -> Self {
        Self { settings, ..self }
    }

    pub(super) const fn cutting(self) -> Self {
        Self { cuts: true, ..self }
    }
}

/// One of the two nodes into which a node that [cuts](Call::cut) is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Half {
    /// Its outputs are the count and what was found.
    First,
    /// It has those as two more inputs.
    Second,
}

impl Half {
    /// The operator's own inputs, and those that come from the first half.
    pub fn split_inputs<T>(half: Option<Self>, inputs: &[T]) -> (&[T], &[T]) {
        inputs.split_at(inputs.len() - if half == Some(Self::Second) { 2 } else { 0 })
    }
}
