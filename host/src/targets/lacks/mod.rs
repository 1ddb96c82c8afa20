//! What an accelerator or a chip lacks for a model, gathered for one error.

mod model;
mod program;

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
pub(crate) use model::name_operators;
pub(super) use program::is_portable;

use crate::error::{Error, Result, unsupported};
use crate::tensor::DType;

/// The element types that accelerators have.
pub(crate) const ACCELERATOR_TYPES: [DType; 4] = [DType::F32, DType::I64, DType::I32, DType::Bool];

/// A program does not know its nodes' operators, so this stands for one until [`name_operators`] has looked it up.
pub(super) const UNNAMED_OPERATOR: &str = "an operator that only the CPU has";

/// An error names so many nodes for each thing that is lacking.
const NAMED_NODES: usize = 3;

/// The error that [`check`](Self::check) gives has this as its payload.
#[derive(Clone)]
pub(super) struct Lacks {
    device: String,
    /// For each thing that is lacking, the nodes that need it.
    nodes: IndexMap<String, IndexSet<Arc<str>>>,
}

impl Lacks {
    pub fn new(device: &str) -> Self {
        Self { device: device.to_owned(), nodes: IndexMap::new() }
    }

    pub fn add(&mut self, lack: impl ToString, node: impl Into<Arc<str>>) {
        self.nodes.entry(lack.to_string()).or_default().insert(node.into());
    }

    fn add_type(&mut self, dtype: DType, node: &str) {
        if !ACCELERATOR_TYPES.contains(&dtype) {
            self.add(dtype, node);
        }
    }

    /// Fails with all that is lacking, if anything is.
    pub fn check(self) -> Result<()> {
        if self.nodes.is_empty() { Ok(()) } else { Err(self.into_error()) }
    }

    fn into_error(self) -> Error {
        let describe = |(lack, nodes): (&String, &IndexSet<Arc<str>>)| {
            let named: Vec<_> = nodes.iter().take(NAMED_NODES).map(|node| format!("{node:?}")).collect();
            match nodes.len() - named.len() {
                0 => format!("{lack} (for {})", named.join(", ")),
                more => format!("{lack} (for {} and {more} more)", named.join(", ")),
            }
        };
        let lacks: Vec<_> = self.nodes.iter().map(describe).collect();
        unsupported!("not supported on {}: {}", self.device, lacks.join("; ")).with_payload(self)
    }
}
