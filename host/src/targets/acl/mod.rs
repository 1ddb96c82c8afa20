//! From a program to aclnn's operators, one kernel for each call. Views become strided descriptors.

mod axes;
mod elementwise;
mod emit;
mod indexing;
mod products;
mod rows;
mod saturation;
mod term;

use std::collections::HashMap;
use std::sync::Arc;

use emit::Emitter;
use term::Term;

use crate::device::acl::driver::Card;
use crate::device::backend::BackendOptions;
use crate::error::Result;
use crate::ir::{CustomKernel, Function, Instruction, Op, Program, Value};
use crate::lower::{BufferSource, Closure, KernelOp};
use crate::targets::TargetKernel;
use crate::tensor::Form;

/// Fails with the name of what Ascend lacks.
type Lowered<'a> = Result<Term<'a>, String>;

struct Lowering<'a> {
    program: &'a Program,
    out: &'a Emitter<'a>,
    values: HashMap<Value, Term<'a>>,
    /// The outputs of each custom operator.
    results: HashMap<Value, Vec<Term<'a>>>,
    corrections: elementwise::Corrections<'a>,
}

pub(crate) use crate::device::acl::driver::padded;
pub(crate) use crate::device::acl::operation::Operation as Kernel;

impl Kernel {
    pub(crate) fn of(op: &KernelOp<TargetKernel>) -> Option<&Self> {
        if let KernelOp::Target(TargetKernel::Acl(kernel)) = op { Some(kernel) } else { None }
    }

    fn into_op(self) -> KernelOp<TargetKernel> {
        KernelOp::Target(TargetKernel::Acl(Box::new(self)))
    }
}

#[derive(Clone)]
pub(crate) struct Target(pub Arc<Card>, pub BackendOptions);

impl Target {
    pub fn lower(&self, program: &Program) -> Result<super::Lowered> {
        lower(program, &self.0, self.1)
    }
}

fn lower(program: &Program, card: &Arc<Card>, tuning: BackendOptions) -> Result<super::Lowered> {
    let out = &Emitter::new(card, tuning, program.backward_end.is_some());
    let input = |(name, value): &(String, Value)| {
        out.work_on(name);
        (*value, out.input(name, program.ty(*value)).checked_bits())
    };
    let values = program.inputs.iter().map(input).collect();
    let mut this =
        Lowering { program, out, values, results: HashMap::new(), corrections: Default::default() };
    for inst in &program.instructions {
        out.work_on(program.name(inst.output));
        let result = this.instruction(inst).unwrap_or_else(|lack| {
            // The rest is lowered all the same, so that one error can list everything.
            out.refuse(lack);
            out.feature(program.ty(inst.output).dtype().into(), program.ty(inst.output).shape())
        });
        this.values.insert(inst.output, result);
    }
    for (name, value) in &program.outputs {
        out.work_on(&format!("{name} to the caller"));
        out.output(name, program.ty(*value), this.value(*value).checked_output());
    }
    let mut lowered = out.finish()?;
    for (position, values) in &program.pinned {
        lowered.inputs[*position].pinned = Some(values.clone());
    }
    lowered.apply_aliases(&program.aliases).map(|()| lowered)
}

impl<'a> Lowering<'a> {
    fn instruction(&mut self, inst: &Instruction) -> Lowered<'a> {
        if let Op::CustomResult(number) = inst.op {
            return Ok(self.results[&inst.inputs[0]][number]);
        }
        let (ty, inputs) = (
            self.program.ty(inst.output),
            inst.inputs.iter().map(|&input| self.value(input)).collect::<Vec<_>>(),
        );
        let mut constants = inst.inputs.iter().filter_map(|&input| self.program.known(input));
        let reads_nan = self.out.saturates && constants.any(saturation::holds_nan);
        match &inst.op {
            Op::Custom(kernel) => Ok(self.custom(inst, kernel, &inputs)),
            Op::Map(Function::Where) if reads_nan => {
                Ok(inputs[0].choose(inputs[1], inputs[2]).checked_bits())
            }
            _ if reads_nan => Err("a constant that holds NaN, on a chip that saturates".into()),
            Op::Concat { axis } => Ok(indexing::concat(&inputs, *axis, ty.shape())),
            _ if inputs.iter().any(|input| input.elements() == 0) => {
                Err("an operator on an empty tensor".into())
            }
            Op::Map(Function::Update(update)) => Ok(self.corrections.update(*update, &inputs)),
            Op::Map(function) => elementwise::map(*function, &inputs),
            Op::View(view) => Ok(inputs[0].view(view)),
            Op::MatMul { transposed_rhs, epilogue } => {
                products::multiply(&inputs, *transposed_rhs, *epilogue, ty.shape())
            }
            Op::Conv { window, groups, epilogue } => {
                products::convolve(&inputs, window, *groups, *epilogue, ty.shape())
            }
            Op::Pool { pooling, window } => products::pool(inputs[0], *pooling, window, ty.shape()),
            Op::Reduce { reduction, axis } => rows::reduce(inputs[0], *reduction, *axis),
            Op::Row(op) => rows::along_rows(*op, &inputs),
            Op::CrossEntropy => Ok(rows::cross_entropy(inputs[0], inputs[1])),
            Op::CrossEntropyGradient => Ok(rows::cross_entropy_gradient(inputs[0], inputs[1])),
            Op::Gather { axis } => {
                Ok(inputs[0].select(*axis, self.indices(inst, *axis)).reshaped(ty.shape()))
            }
            Op::GatherElements { axis } => Ok(inputs[0].gather(*axis, self.indices(inst, *axis))),
            Op::Interpolate { axis } => {
                Ok(indexing::interpolate(inputs[0], *axis, self.indices(inst, *axis), inputs[2]))
            }
            Op::GatherNd { batch_dims } => {
                Ok(indexing::gather_tuples(inputs[0], inputs[1], *batch_dims).reshaped(ty.shape()))
            }
            Op::ScatterNd(_) => Err("ScatterND, which is also a gather's gradient".into()),
            Op::ConvTranspose { .. } => Err("ConvTranspose, which is also a convolution's gradient".into()),
            Op::Patch { .. } | Op::ConvBackwardWeights(_) => {
                Err("the gradient of a convolution or a pooling".into())
            }
            Op::CustomResult(_) => unreachable!("it has no operand"),
        }
    }

    fn value(&mut self, value: Value) -> Term<'a> {
        let (program, out) = (self.program, self.out);
        *self.values.entry(value).or_insert_with(|| {
            let tensor = program.known(value).expect("instructions come in order");
            out.buffer(
                program.name(value),
                tensor.dtype().into(),
                tensor.shape(),
                BufferSource::Constant(program.constant(value).cloned().expect("it is known")),
            )
        })
    }

    /// The instruction's second input, as places along an axis of its first.
    fn indices(&mut self, inst: &Instruction, axis: usize) -> Term<'a> {
        let len = self.program.ty(inst.inputs[0]).shape()[axis] as i64;
        let known =
            self.program.known(inst.inputs[1]).and_then(|indices| indexing::from_the_start(indices, len));
        match known {
            Some(indices) => self.out.constant(indices),
            None => self.value(inst.inputs[1]).checked_indices(len),
        }
    }

    fn custom(&mut self, inst: &Instruction, kernel: &Arc<CustomKernel>, inputs: &[Term<'a>]) -> Term<'a> {
        let reads: Vec<_> = inputs.iter().map(|input| input.whole()).collect();
        let writes: Vec<_> =
            kernel.outputs.iter().map(|ty| self.out.feature(ty.dtype().into(), ty.shape())).collect();
        let forms: Vec<_> =
            inst.inputs.iter().map(|&input| Form::flat(self.program.ty(input).dtype())).collect();
        let (cost, kernel) = (kernel.nanoseconds, Arc::clone(kernel));
        self.out.add(
            cost,
            &reads,
            &writes,
            self.out.closure(Closure::host(move |operands| kernel.run(operands, &forms))),
        );
        self.results.insert(inst.output, writes);
        // The call's own value is never read.
        self.out.feature(crate::device::acl::driver::ACL_FLOAT, &[0])
    }
}
