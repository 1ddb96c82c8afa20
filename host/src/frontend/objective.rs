//! What a training step computes beyond its nodes.

use std::fmt::Debug;

use super::Bindings;
use crate::error::Result;
use crate::ir::{Program, Value};

/// The loss, the backward pass and the update. These are added to the IR once the shapes are known.
pub(crate) trait Objective: Debug + Send + Sync {
    /// The name of the input that the prediction is compared with. Its type depends on the prediction's.
    fn label(&self) -> &str;

    /// The names of the values that it reads.
    fn sources(&self) -> Vec<&str>;

    /// Extends a program whose outputs are the [`sources`](Self::sources), and returns the values of the model's
    /// outputs. `describe` names the node that a value came from, for messages.
    fn append(
        &self,
        program: &mut Program,
        bindings: &Bindings<'_>,
        describe: &dyn Fn(Value) -> String,
    ) -> Result<Vec<Value>>;
}
