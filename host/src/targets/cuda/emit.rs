//! Collects a kernel graph's buffers and kernels, and at the end compiles them all at once.

use std::sync::Arc;

use anabranch_core::{Access, DeviceInfo};

use super::lazy::{Lazy, Place};
use super::source::Source;
use crate::device::cuda::driver::{Geometry, Gpu, Module};
use crate::device::cuda::{ALIGNMENT, BLOCK, Operation};
use crate::error::Result;
use crate::ir::ViewOp;
use crate::lower::{BufferSource, KernelOp, LoweredKernel, LoweredProgram};
use crate::targets::{Lowered, TargetKernel};
use crate::tensor::{DType, Layout, TensorType};

/// Costs are rough guesses in nanoseconds, which only steer the choice of streams.
const LAUNCH_COST: u64 = 2_000;
const WAIT_COST: u64 = 500;
const BYTES_PER_NANOSECOND_AND_MULTIPROCESSOR: u64 = 16;

/// Twice as many blocks as a multiprocessor holds at once. Beyond that, threads stride.
const BLOCKS_PER_MULTIPROCESSOR: u32 = 16;

pub(super) struct Emitter<'a> {
    pub info: &'a DeviceInfo,
    pub code: Lowered,
    source: Source,
    /// The kernels whose routines wait for the compiler: each one's number, entry point and blocks.
    generated: Vec<(usize, String, u32)>,
}

impl<'a> Emitter<'a> {
    pub fn new(info: &'a DeviceInfo) -> Self {
        let code = LoweredProgram::new(ALIGNMENT as u64, WAIT_COST);
        Self { info, code, source: Source::default(), generated: Vec::new() }
    }

    pub fn buffer(&mut self, name: &str, ty: &TensorType, source: BufferSource) -> Place {
        self.add_buffer(name, ty.dtype(), ty.shape(), source)
    }

    pub fn feature(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Place {
        self.add_buffer(name, dtype, shape, BufferSource::Arena)
    }

    pub fn add(&mut self, name: &str, cost: u64, accesses: Vec<Access>, op: KernelOp<TargetKernel>) {
        self.code.kernels.push(LoweredKernel::new(
            op,
            name.into(),
            cost.saturating_add(LAUNCH_COST),
            accesses,
        ));
    }

    /// Adds a kernel that calls `template`, which has work for so many threads.
    pub fn generate(
        &mut self,
        name: &str,
        template: &str,
        threads: usize,
        inputs: &[&Lazy<'_>],
        target: &Place,
    ) {
        let (entry, accesses) = self.source.add(template, inputs, target);
        let most = (self.info.multiprocessors() * BLOCKS_PER_MULTIPROCESSOR).min(self.info.grid_limits()[0]);
        let blocks = threads.div_ceil(BLOCK as usize).clamp(1, most as usize) as u32;
        let bytes: u64 =
            accesses.iter().map(|access| access.region().bytes() * access.region().count()).sum();
        let speed = BYTES_PER_NANOSECOND_AND_MULTIPROCESSOR * u64::from(self.info.cap_blocks(blocks.into()));
        self.generated.push((self.code.kernels.len(), entry, blocks));
        self.add(name, bytes / speed, accesses, KernelOp::Copy);
    }

    /// The same, for a template whose first parameter is the number of elements, each of which has a thread.
    pub fn each(
        &mut self,
        name: &str,
        template: &str,
        rest: &[String],
        inputs: &[&Lazy<'_>],
        target: &Place,
    ) {
        let count = target.layout.elements();
        let parameters = [&[count.to_string()], rest].concat().join(", ");
        self.generate(name, &format!("{template}<{parameters}>"), count, inputs, target);
    }

    pub fn store(&mut self, name: &str, lazy: &Lazy<'_>, target: &Place) {
        self.each(name, "map", &[], &[lazy], target);
    }

    /// Its elements in row-major order in memory.
    pub fn dense(&mut self, lazy: &Lazy<'_>) -> Place {
        lazy.place().filter(|place| place.layout.is_dense()).cloned().unwrap_or_else(|| {
            let copy = self.feature(lazy.name, lazy.dtype, &lazy.shape);
            self.store(lazy.name, lazy, &copy);
            copy
        })
    }

    /// For a kernel that reads each element several times.
    pub fn cheap<'n>(&mut self, lazy: &Lazy<'n>) -> Lazy<'n> {
        if lazy.term.is_cheap() { lazy.clone() } else { Lazy::at(lazy.name, self.dense(lazy)) }
    }

    pub fn repeated<'n>(&mut self, lazy: &Lazy<'n>, shape: &[usize]) -> Lazy<'n> {
        let grows = shape.iter().product::<usize>() > lazy.elements();
        if grows { self.cheap(lazy).expanded(shape) } else { lazy.expanded(shape) }
    }

    pub fn view<'n>(&mut self, lazy: &Lazy<'n>, view: &ViewOp) -> Lazy<'n> {
        let viewed = lazy.try_view(view).or_else(|| Lazy::at(lazy.name, self.dense(lazy)).try_view(view));
        viewed.expect("a dense tensor takes any shape")
    }

    pub fn reshaped<'n>(&mut self, lazy: &Lazy<'n>, shape: &[usize]) -> Lazy<'n> {
        self.view(lazy, &ViewOp::Reshape(shape.into()))
    }

    pub fn compile(mut self, gpu: &Arc<Gpu>) -> Result<Lowered> {
        if !self.generated.is_empty() {
            let module = Module::compile(gpu, &self.source.text())?;
            for (kernel, entry, blocks) in self.generated {
                let operation = Operation::Generated(module.function(&entry)?, Geometry::line(blocks, BLOCK));
                self.code.kernels[kernel].op = operation.into_op();
            }
        }
        Ok(self.code)
    }

    fn add_buffer(&mut self, name: &str, dtype: DType, shape: &[usize], source: BufferSource) -> Place {
        let layout = Layout::dense(shape);
        let buffer = self.code.add_buffer(name.into(), (layout.elements() * dtype.bytes()) as u64, source);
        Place { buffer, dtype, layout }
    }
}

/// A template's parameters.
macro_rules! parameters {
    ($($parameter:expr),* $(,)?) => {
        [$($parameter.to_string()),*]
    };
}

pub(super) use parameters;
