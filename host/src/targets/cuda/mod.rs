//! From a program to CUDA kernels.
//!
//! Views and elementwise functions make no kernels of their own. They build up a [`Lazy`] tensor, which the next
//! kernel computes as it reads; one is stored only if it is used twice, or cuBLAS or the caller needs it in memory.

mod emit;
mod indexing;
mod lazy;
mod product;
mod rows;
mod source;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use emit::Emitter;
use lazy::{Lazy, Place, Term};

use crate::device::cuda::CudaKernel;
use crate::device::cuda::driver::Gpu;
use crate::error::Result;
use crate::ir::{CustomKernel, Instruction, Op, Program, Value, ViewOp};
use crate::lower::{BufferSource, Closure, KernelOp, Port};
use crate::targets::{Lowered, TargetKernel};
use crate::tensor::{DType, Form};

/// A larger term is stored, which bounds a kernel's parameters and its time to compile.
const TERM_LIMIT: usize = 24;

/// The most elements, a gibibyte of floats, that are spelt out for cuBLAS as patches or as a broadcast. Beyond that a
/// kernel of ours does without. It also keeps such a copy within what a kernel can index.
const COPY_LIMIT: usize = 1 << 28;

struct Lowering<'a> {
    program: &'a Program,
    out: Emitter<'a>,
    use_counts: Vec<usize>,
    values: HashMap<Value, Lazy<'a>>,
    /// The outputs that no kernel writes yet, by position.
    unwritten: Vec<Option<Place>>,
    /// The position of the first output that each value is.
    outputs: HashMap<Value, usize>,
    /// The outputs of each custom operator.
    results: HashMap<Value, Vec<Place>>,
}

pub(crate) use crate::device::cuda::Operation as Kernel;

impl Kernel {
    pub(crate) fn of(op: &KernelOp<TargetKernel>) -> Option<&Self> {
        if let KernelOp::Target(TargetKernel::Cuda(kernel)) = op { Some(kernel) } else { None }
    }

    fn into_op(self) -> KernelOp<TargetKernel> {
        KernelOp::Target(TargetKernel::Cuda(Box::new(self)))
    }
}

#[derive(Clone)]
pub(crate) struct Target(pub Arc<Gpu>);

impl Target {
    pub fn lower(&self, program: &Program) -> Result<Lowered> {
        lower(program, &self.0)
    }
}

fn lower(program: &Program, gpu: &Arc<Gpu>) -> Result<Lowered> {
    let mut this = Lowering {
        program,
        out: Emitter::new(&gpu.info),
        use_counts: program.use_counts(),
        values: HashMap::new(),
        unwritten: Vec::new(),
        outputs: HashMap::new(),
        results: HashMap::new(),
    };
    for (name, value) in &program.inputs {
        let place = this.out.buffer(name, program.ty(*value), BufferSource::Input);
        this.out.code.inputs.push(Port::new(&name[..], program.ty(*value), place.buffer));
        this.values.insert(*value, Lazy::at(name, place));
    }
    for (position, (name, value)) in program.outputs.iter().enumerate() {
        let place = this.out.buffer(name, program.ty(*value), BufferSource::Output);
        this.out.code.outputs.push(Port::new(&name[..], program.ty(*value), place.buffer));
        this.unwritten.push(Some(place));
        this.outputs.entry(*value).or_insert(position);
    }
    program.instructions.iter().try_for_each(|inst| this.instruction(inst))?;
    for (place, (name, value)) in std::mem::take(&mut this.unwritten).into_iter().zip(&program.outputs) {
        if let Some(place) = place.filter(|place| place.layout.elements() > 0) {
            let value = this.value(*value);
            this.out.store(&format!("{name} to the caller"), &value, &place);
        }
    }
    for (position, values) in &program.pinned {
        this.out.code.inputs[*position].pinned = Some(values.clone());
    }
    let mut lowered = this.out.compile(gpu)?;
    lowered.apply_aliases(&program.aliases).map(|()| lowered)
}

impl<'a> Lowering<'a> {
    fn instruction(&mut self, inst: &Instruction) -> Result<()> {
        let (name, ty) = (self.program.name(inst.output), self.program.ty(inst.output));
        if let Op::CustomResult(number) = inst.op {
            self.values.insert(inst.output, Lazy::at(name, self.results[&inst.inputs[0]][number].clone()));
            return Ok(());
        }
        let inputs: Vec<_> = inst.inputs.iter().map(|&input| self.value(input)).collect();
        let result = match &inst.op {
            Op::Custom(kernel) => return self.custom(inst, kernel, &inputs),
            Op::Map(function) => {
                let terms = inputs.iter().map(|input| self.out.repeated(input, ty.shape()).term).collect();
                Lazy {
                    name,
                    dtype: ty.dtype(),
                    shape: ty.shape().to_vec(),
                    term: Term::Apply(*function, terms),
                }
            }
            Op::View(ViewOp::Expand(shape)) => self.out.repeated(&inputs[0], shape),
            Op::View(view) => self.out.view(&inputs[0], view),
            Op::MatMul { epilogue, .. } | Op::Conv { epilogue, .. } if *epilogue != Default::default() => {
                let sums = self.out.feature(name, ty.dtype(), ty.shape());
                self.compute(name, &inst.op, &inputs, &sums);
                let channel_axis = if let Op::Conv { .. } = inst.op { 1 } else { ty.rank() - 1 };
                self.out.finish(Lazy::at(name, sums), *epilogue, channel_axis, &inputs[2..])
            }
            op => {
                let target = self.target(inst.output);
                self.compute(name, op, &inputs, &target);
                Lazy::at(name, target)
            }
        };
        let result = if self.must_store(inst, &result) { self.store(inst.output, &result) } else { result };
        self.values.insert(inst.output, result);
        Ok(())
    }

    fn compute(&mut self, name: &'a str, op: &Op, inputs: &[Lazy<'a>], target: &Place) {
        let out = &mut self.out;
        match op {
            Op::MatMul { transposed_rhs: true, .. } => {
                out.multiply(name, &inputs[0], &inputs[1].flipped(), target)
            }
            Op::MatMul { .. } => out.multiply(name, &inputs[0], &inputs[1], target),
            Op::Conv { window, groups, .. } => out.convolve(name, window, *groups, inputs, target),
            Op::ConvTranspose { window, groups } => {
                out.convolve_transposed(name, window, *groups, inputs, target)
            }
            Op::ConvBackwardWeights(window) => out.conv_backward_weights(name, window, inputs, target),
            Op::Pool { pooling, window } => out.pool(name, *pooling, window, &inputs[0], target),
            Op::Patch { patch_op, window } => out.tap(name, *patch_op, window, inputs, target),
            Op::Reduce { reduction, axis } => out.reduce(name, *reduction, *axis, &inputs[0], target),
            Op::Row(op) => out.rows(name, *op, inputs, target),
            Op::CrossEntropy => out.cross_entropy(name, inputs, target),
            Op::CrossEntropyGradient => out.cross_entropy_gradient(name, inputs, target),
            Op::Concat { axis } => out.concat(name, *axis, inputs, target),
            Op::Gather { axis } => out.gather(name, *axis, inputs, target),
            Op::GatherElements { axis } => out.gather_elements(name, *axis, inputs, target),
            Op::GatherNd { batch_dims } => out.gather_nd(name, *batch_dims, inputs, target),
            Op::ScatterNd(merge) => out.scatter_nd(name, *merge, inputs, target),
            Op::Interpolate { axis } => out.interpolate(name, *axis, inputs, target),
            Op::Custom(_) | Op::CustomResult(_) | Op::Map(_) | Op::View(_) => {
                unreachable!("these have no target")
            }
        }
    }

    fn must_store(&self, inst: &Instruction, result: &Lazy<'_>) -> bool {
        let Term::Apply(function, _) = result.term else { return false };
        // Each element of an integer quotient is checked, and the failure names its own node.
        let can_fail = source::divides(function) && result.dtype != DType::F32;
        can_fail
            || !self.program.is_fused
            || self.use_counts[inst.output.0] > 1
            || self.outputs.contains_key(&inst.output)
            || result.term.size() > TERM_LIMIT
    }

    fn store(&mut self, value: Value, lazy: &Lazy<'a>) -> Lazy<'a> {
        let target = self.target(value);
        self.out.store(lazy.name, lazy, &target);
        // Each thread then reads just the element that it writes, so the two may be one.
        if lazy.term.first_load().is_some_and(|first| first.layout.is_dense() && first.dtype == target.dtype)
        {
            self.out.code.buffers[target.buffer.index()].allows_in_place = true;
        }
        Lazy::at(lazy.name, target)
    }

    /// Where a value is computed to: the caller's buffer if it is an output.
    fn target(&mut self, value: Value) -> Place {
        let (name, ty) = (self.program.name(value), self.program.ty(value));
        let output = self.outputs.get(&value).and_then(|&position| self.unwritten[position].take());
        output.unwrap_or_else(|| self.out.feature(name, ty.dtype(), ty.shape()))
    }

    fn value(&mut self, value: Value) -> Lazy<'a> {
        let (program, out) = (self.program, &mut self.out);
        let constant = || {
            let (name, tensor) =
                (program.name(value), program.known(value).expect("instructions come in order"));
            match tensor.ty().elements() {
                0 | 1 => Lazy {
                    name,
                    dtype: tensor.dtype(),
                    shape: tensor.shape().to_vec(),
                    term: Term::literal(tensor),
                },
                _ => Lazy::at(
                    name,
                    out.buffer(
                        name,
                        tensor.ty(),
                        BufferSource::Constant(program.constant(value).cloned().expect("it is known")),
                    ),
                ),
            }
        };
        self.values.entry(value).or_insert_with(constant).clone()
    }

    fn custom(&mut self, inst: &Instruction, kernel: &Arc<CustomKernel>, inputs: &[Lazy<'a>]) -> Result<()> {
        let name = self.program.name(inst.output);
        let reads: Vec<_> = inputs.iter().map(|input| self.out.dense(input)).collect();
        let writes: Vec<_> =
            kernel.outputs.iter().map(|ty| self.out.feature(name, ty.dtype(), ty.shape())).collect();
        let routine = match kernel.native.as_ref().and_then(|native| native.downcast_ref::<CudaKernel>()) {
            // SAFETY: the caller of `on_cuda` has vouched for the kernel on the operator's inputs and outputs.
            Some(native) => unsafe { native.closure(reads.len() + writes.len()) }?,
            None => {
                let (kernel, forms): (_, Vec<_>) =
                    (Arc::clone(kernel), reads.iter().map(|read| Form::flat(read.dtype)).collect());
                Closure::host(move |operands| kernel.run(operands, &forms))
            }
        };
        let accesses = reads.iter().map(Place::read).chain(writes.iter().map(Place::write)).collect();
        let op = self.out.code.add_closure(routine);
        self.out.add(name, kernel.nanoseconds, accesses, op);
        self.results.insert(inst.output, writes);
        Ok(())
    }
}
