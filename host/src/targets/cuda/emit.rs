//! Adds buffers and kernels, and stores lazy tensors.

use anabranch_core::Access;

use super::lazy::{BufferView, LazyTensor};
use super::source::entry_point;
use super::{BLOCK_THREADS, Kernel, Target};
use crate::ir::{Program, ViewOp};
use crate::lower::{Builder, KernelOp, LoweredProgram};
use crate::targets::TargetKernel;
use crate::tensor::DType;

/// Of the arena's buffers, as cuBLAS asks of a workspace.
const ALIGNMENT: u64 = 256;

/// Costs are rough guesses in nanoseconds, which only steer the choice of streams.
const LAUNCH_COST: u64 = 2_000;
const WAIT_COST: u64 = 500;
const BYTES_PER_NANOSECOND_AND_MULTIPROCESSOR: u64 = 16;

/// Twice as many blocks as a multiprocessor holds at once. Beyond that, threads stride over the grid.
const BLOCKS_PER_MULTIPROCESSOR: u32 = 16;

/// A template's arguments.
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => {
        [$($argument.to_string()),*]
    };
}

pub(super) use arguments;

pub(super) struct Emitter<'a> {
    pub target: &'a Target,
    pub builder: Builder<'a, TargetKernel, LazyTensor>,
    /// For each value, whether the instruction that reads it may compute it: it has one reader, and is no output.
    pub may_fuse: Vec<bool>,
}

impl<'a> Emitter<'a> {
    pub fn new(target: &'a Target, ir: &'a Program) -> Self {
        let mut may_fuse: Vec<_> = ir.use_counts().into_iter().map(|uses| ir.is_fused && uses <= 1).collect();
        for (_, output) in &ir.outputs {
            may_fuse[output.0] = false;
        }
        let builder = Builder::new(ir, LoweredProgram::new(ALIGNMENT, WAIT_COST), LAUNCH_COST);
        Self { target, builder, may_fuse }
    }

    pub fn feature(&mut self, suffix: &'static str, dtype: DType, shape: &[usize]) -> BufferView {
        let buffer = self.builder.add_feature(suffix, shape.iter().product::<usize>() * dtype.bytes());
        BufferView::dense(buffer, dtype, shape)
    }

    pub fn add_kernel(&mut self, kernel: Kernel, cost: u64, accesses: Vec<Access>) {
        self.builder.add_kernel(KernelOp::Target(TargetKernel::Cuda(kernel.into())), cost, accesses);
    }

    /// Adds a kernel that calls `template`, which has work for so many threads.
    pub fn generate(&mut self, template: &str, threads: usize, inputs: &[&LazyTensor], out: &BufferView) {
        let Target { multiprocessors, max_blocks, .. } = *self.target;
        let most_blocks = (multiprocessors * BLOCKS_PER_MULTIPROCESSOR).min(max_blocks);
        let blocks = threads.div_ceil(BLOCK_THREADS as usize).clamp(1, most_blocks as usize) as u32;

        let (definition, accesses) = entry_point(template, inputs, out);
        let bytes: u64 =
            accesses.iter().map(|access| access.region().bytes() * access.region().count()).sum();
        let speed = BYTES_PER_NANOSECOND_AND_MULTIPROCESSOR * u64::from(blocks.min(multiprocessors));
        self.add_kernel(Kernel::Generated { definition, blocks }, bytes / speed, accesses);
    }

    /// Adds a kernel with a thread for each element of `out`. The template's first argument is their number.
    pub fn per_element(&mut self, template: &str, rest: &[String], inputs: &[&LazyTensor], out: &BufferView) {
        let count = out.layout.elements();
        let arguments = [&arguments![count], rest].concat().join(", ");
        self.generate(&format!("{template}<{arguments}>"), count, inputs, out);
    }

    pub fn store(&mut self, x: &LazyTensor, out: &BufferView) {
        if x.elements() > 0 {
            self.per_element("map", &[], &[x], out);
        }
    }

    /// The elements of `x` in row-major order in memory. If they must be computed, that is done under their own node.
    pub fn dense(&mut self, x: &LazyTensor) -> BufferView {
        if let Some(view) = x.in_memory().filter(|view| view.layout.is_dense()) {
            return view.clone();
        }
        let reader = self.builder.node.clone();
        self.builder.node = x.node.as_ref().unwrap_or(&reader).clone();
        let out = self.feature("", x.dtype, &x.shape);
        self.store(x, &out);
        self.builder.node = reader;
        // Each thread then reads just the element that it writes, so the two buffers may be one.
        if x.expr.first_load().is_some_and(|first| first.layout.is_dense() && first.dtype == x.dtype) {
            self.builder.allow_in_place(out.buffer);
        }
        out
    }

    /// `x` for a kernel that reads each element several times. It is stored unless it is cheap to compute again.
    pub fn rereadable(&mut self, x: &LazyTensor) -> LazyTensor {
        if x.expr.is_cheap() { x.clone() } else { self.dense(x).into() }
    }

    pub fn broadcast(&mut self, x: &LazyTensor, shape: &[usize]) -> LazyTensor {
        let repeats = shape.iter().product::<usize>() > x.elements();
        if repeats { self.rereadable(x).expanded(shape) } else { x.expanded(shape) }
    }

    pub fn view(&mut self, x: &LazyTensor, view: &ViewOp) -> LazyTensor {
        let viewed = x.try_view(view).or_else(|| LazyTensor::from(self.dense(x)).try_view(view));
        viewed.expect("a dense tensor takes any shape")
    }

    pub fn reshape(&mut self, x: &LazyTensor, shape: &[usize]) -> LazyTensor {
        self.view(x, &ViewOp::Reshape(shape.into()))
    }
}
