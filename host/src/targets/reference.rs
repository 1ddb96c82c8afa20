//! Makes each instruction one kernel, which runs its plain evaluation on row-major buffers. It shares nothing with
//! the CPU's tuned kernels, so each checks the other.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::{Access, Buffer, BufferId, BufferKind, Region, StreamSet};

use crate::error::Result;
use crate::ir::{CustomKernel, Function, Op, Program, Value, ViewOp, reference};
use crate::lower::{Code, Home, Routine};
use crate::plan::KernelGraph;
use crate::tensor::{ALIGNMENT, Form, Lender, TensorType};

/// Costs are nanoseconds on an imagined accelerator.
const LAUNCH_COST: u64 = 1_000;
const WAIT_COST: u64 = 100;
const OPERATIONS_PER_NANOSECOND: u64 = 16;

struct Lowering<'a> {
    program: &'a Program,
    graph: KernelGraph,
    code: Code,
    buffers: HashMap<Value, BufferId>,
    /// The outputs of each custom operator.
    results: HashMap<Value, Vec<BufferId>>,
}

pub(crate) fn lower(program: &Program) -> Result<(KernelGraph, Code)> {
    let graph = KernelGraph::new(ALIGNMENT as u64, WAIT_COST);
    let mut lowering =
        Lowering { program, graph, code: Code::default(), buffers: HashMap::new(), results: HashMap::new() };
    for &(ref name, value) in &program.inputs {
        let buffer = lowering.add_buffer(name, program.ty(value), BufferKind::Input, Home::Caller);
        lowering.buffers.insert(value, buffer);
        lowering.code.inputs.push(buffer);
    }
    for inst in &program.instructions {
        let name = program.name(inst.output);
        let buffer = match &inst.op {
            Op::View(ViewOp::Reshape(_)) => lowering.buffer(inst.inputs[0]),
            Op::CustomResult(number) => lowering.results[&inst.inputs[0]][*number],
            Op::Custom(kernel) => {
                let results = lowering.add_custom(name, kernel, &inst.inputs);
                lowering.results.insert(inst.output, results);
                continue;
            }
            op => {
                let buffer =
                    lowering.add_buffer(name, program.ty(inst.output), BufferKind::Feature, Home::Arena);
                lowering.add_kernel(name, op, &inst.inputs, (buffer, inst.output)).map(|()| buffer)?
            }
        };
        lowering.buffers.insert(inst.output, buffer);
    }
    for &(ref name, value) in &program.outputs {
        let buffer = lowering.add_buffer(name, program.ty(value), BufferKind::Output, Home::Caller);
        let copy = Op::Map(Function::Cast(program.ty(value).dtype()));
        lowering.add_kernel(&format!("{name} to the caller"), &copy, &[value], (buffer, value))?;
        lowering.code.outputs.push(buffer);
    }
    Ok((lowering.graph, lowering.code))
}

fn all(ty: &TensorType) -> Region {
    Region::new(0, ty.bytes() as u64)
}

impl Lowering<'_> {
    fn add_buffer(&mut self, name: &str, ty: &TensorType, kind: BufferKind, home: Home) -> BufferId {
        self.code.homes.push(home);
        self.graph.add_buffer(name, Buffer::new(kind, ty.bytes() as u64))
    }

    fn buffer(&mut self, value: Value) -> BufferId {
        if let (false, Some(tensor)) = (self.buffers.contains_key(&value), self.program.known(value)) {
            let home = Home::Weight(tensor.clone());
            let buffer = self.add_buffer(self.program.name(value), tensor.ty(), BufferKind::Constant, home);
            self.buffers.insert(value, buffer);
        }
        self.buffers[&value]
    }

    fn reads(&mut self, inputs: &[Value]) -> Vec<Access> {
        inputs.iter().map(|&input| Access::read(self.buffer(input), all(self.program.ty(input)))).collect()
    }

    fn add_custom(&mut self, name: &str, kernel: &Arc<CustomKernel>, inputs: &[Value]) -> Vec<BufferId> {
        let (mut accesses, mut results) = (self.reads(inputs), Vec::new());
        for ty in &kernel.outputs {
            let buffer = self.add_buffer(name, ty, BufferKind::Feature, Home::Arena);
            accesses.push(Access::write(buffer, all(ty)));
            results.push(buffer);
        }
        self.graph.add_kernel(name, kernel.nanoseconds.saturating_add(LAUNCH_COST), StreamSet::ALL, accesses);
        let forms: Vec<_> = inputs.iter().map(|&input| Form::flat(self.program.ty(input).dtype())).collect();
        let kernel = Arc::clone(kernel);
        self.code.routines.push(Routine::general(move |operands| kernel.run(operands, &forms)));
        results
    }

    fn add_kernel(
        &mut self,
        name: &str,
        op: &Op,
        inputs: &[Value],
        (target, like): (BufferId, Value),
    ) -> Result<()> {
        let program = self.program;
        let mut accesses = self.reads(inputs);
        accesses.push(Access::write(target, all(program.ty(like))));

        let (types, output): (Vec<_>, _) =
            (inputs.iter().map(|&input| program.ty(input)).collect(), program.ty(like));
        let work = op.operations(&types, output);
        self.graph.add_kernel(name, LAUNCH_COST + work / OPERATIONS_PER_NANOSECOND, StreamSet::ALL, accesses);

        let routine = reference::Evaluator::new(op, &types)?;
        let (reads, write): (Vec<_>, _) =
            (types.iter().map(|ty| Form::flat(ty.dtype())).collect(), Form::flat(output.dtype()));
        self.code.routines.push(Routine::general(move |operands| {
            let inputs: Vec<_> = reads.iter().map(|&form| operands.read(form).bytes()).collect();
            routine.run(&inputs, operands.write(write).bytes(), 0)
        }));
        Ok(())
    }
}
