//! The CPU. A stream is a thread, a kernel is one tile of an operator, and the plan is the only scheduler.

mod kernels;
mod lower;
mod memory;
mod signal;
mod streams;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use anabranch_core::StreamSet;

use super::{Backend, Loaded, Lowered};
use crate::error::Result;
use crate::model::Program;
use crate::plan::{KernelGraph, Plan};
use kernels::Simd;
use memory::{Code, Memory};
use streams::Streams;

pub(super) struct Cpu {
    simd: Simd,
    cores: usize,
}

impl Cpu {
    pub fn detect() -> Self {
        Self { simd: Simd::detect(), cores: std::thread::available_parallelism().map_or(1, usize::from) }
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        "cpu".to_owned()
    }

    fn description(&self) -> String {
        format!("{} core{}, {}", self.cores, if self.cores == 1 { "" } else { "s" }, self.simd.name())
    }

    fn default_streams(&self) -> usize {
        self.cores.min(StreamSet::LIMIT)
    }

    fn lower(&self, program: &Program, streams: usize) -> Result<(KernelGraph, Box<dyn Lowered>)> {
        let (graph, code) = lower::lower(program, self.simd, streams)?;
        Ok((graph, Box::new(code)))
    }
}

impl Lowered for Code {
    fn load(self: Box<Self>, plan: Arc<Plan>) -> Result<Box<dyn Loaded>> {
        Ok(Box::new(Streams::start(Memory::new(plan, *self)?)?))
    }
}
