//! The outputs of runs that bring no buffers for them. One set serves every shape.

use super::shrink::ShrinkPolicy;
use crate::error::Result;
use crate::lower::Port;
use crate::tensor::{Tensor, Tensors};

pub(super) struct Results {
    pub tensors: Tensors,
    /// If they are the outputs of a whole step, the [turn](super::plans::Plans::turn) of the plan that ran it.
    pub made_in: Option<u64>,
    shrink: ShrinkPolicy,
}

impl Results {
    pub fn new() -> Self {
        Self { tensors: Tensors::new(), made_in: None, shrink: ShrinkPolicy::new() }
    }

    pub fn held_bytes(&self) -> u64 {
        self.tensors.iter().map(|(_, tensor)| tensor.storage_id().bytes as u64).sum()
    }

    /// Gives the tensors the types of `ports`. They keep the room of larger runs until those stop coming.
    pub fn reshape(&mut self, ports: &[Port]) -> Result<()> {
        let is_wasteful = self.shrink.note(output_bytes(ports), self.held_bytes()).is_some();
        if is_wasteful || self.tensors.len() != ports.len() {
            self.made_in = None;
            self.tensors = Tensors::new();
            self.tensors = ports
                .iter()
                .map(|port| Ok((&*port.name, Tensor::zeros(&port.ty)?)))
                .collect::<Result<_>>()?;
        }
        for (tensor, port) in self.tensors.tensors_mut().zip(ports) {
            if *tensor.ty() != port.ty {
                tensor.reuse_for(&port.ty)?;
            }
        }
        Ok(())
    }
}

pub(super) fn output_bytes(ports: &[Port]) -> u64 {
    ports.iter().map(|port| port.ty.bytes() as u64).sum()
}
