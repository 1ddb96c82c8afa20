//! The one walk from a program to its lowering. A target supplies what differs.

use std::sync::Arc;

use anabranch_core::{Access, BufferId, Region};

use super::{BufferSource, Closure, KernelOp, LoweredKernel, LoweredProgram, Port, copy_cost};
use crate::error::Result;
use crate::ir::{Constant, CustomKernel, Instruction, Op, Program, Value};
use crate::plan::Label;
use crate::tensor::{TensorType, ViewType};

/// A target's share of lowering. Inputs, outputs, constants, custom operators and aliases are handled here.
pub(crate) trait Lowering<'a>: Sized {
    type Kernel;
    /// How the target holds a value: as a strided view of a buffer, say, or as a formula that is not yet computed.
    type Operand: Clone;

    fn builder(&mut self) -> &mut Builder<'a, Self::Kernel, Self::Operand>;

    /// The operand that is all of `buffer`, in row-major order.
    fn whole(&mut self, buffer: BufferId, ty: &TensorType) -> Self::Operand;

    /// Adds the kernels of an instruction that is not a custom one, and returns its result.
    fn instruction(&mut self, inst: &'a Instruction) -> Result<Self::Operand>;

    /// Whether the instruction is left for a later one's kernels to compute. Its result then has no operand.
    fn defers(&self, _inst: &Instruction) -> bool {
        false
    }

    /// Where the operand's elements lie in row-major order with no gaps. It is copied or computed if need be.
    fn materialize(&mut self, operand: &Self::Operand) -> Result<(BufferId, Region)>;

    /// The operand of one of the program's inputs.
    fn input(&mut self, buffer: BufferId, ty: &TensorType) -> Self::Operand {
        self.whole(buffer, ty)
    }

    /// As [`materialize`](Self::materialize), for one of the program's outputs.
    fn output(&mut self, operand: &Self::Operand) -> Result<(BufferId, Region)> {
        self.materialize(operand)
    }

    /// The operand of a constant, when it is first used.
    fn constant(&mut self, name: &Arc<str>, constant: &Constant) -> Self::Operand {
        let buffer = self.builder().add_constant(Label::new(name.clone(), ""), constant.clone());
        self.whole(buffer, constant.ty())
    }

    /// The custom operator's own kernel for this target, if it has one. Otherwise the host runs it.
    fn native(&self, _kernel: &CustomKernel) -> Result<Option<Closure>> {
        Ok(None)
    }

    /// Drops whatever copies it keeps for later instructions to share, since a predicated kernel may not have made them.
    fn forget_copies(&mut self) {}

    /// The operand of a value that is a constant, or has been lowered.
    fn operand(&mut self, value: Value) -> Self::Operand {
        if let Some(operand) = &self.builder().operands[value.0] {
            return operand.clone();
        }
        let ir = self.builder().ir;
        let operand = self.constant(ir.name(value), ir.constant(value).expect("instructions come in order"));
        self.builder().operands[value.0].insert(operand).clone()
    }

    /// Lowers the builder's whole program.
    fn lower(&mut self) -> Result<LoweredProgram<Self::Kernel>> {
        let ir = self.builder().ir;
        for (name, value) in &ir.inputs {
            lower_input(self, name, *value);
        }
        for (position, values) in &ir.pinned {
            self.builder().program.inputs[*position].pinned = Some(values.clone());
        }
        let mut results = Vec::new();
        for inst in &ir.instructions {
            if self.defers(inst) {
                continue;
            }
            let name = ir.name(inst.output).clone();
            let ends_backward = ir.backward_end.is_some_and(|end| *ir.name(end) == name);
            self.builder().node = SourceNode { name, ends_backward };
            let operand = match &inst.op {
                // A call's results come straight after it, and its own value is never read.
                Op::Custom(kernel) => {
                    results = lower_custom(self, inst, kernel)?;
                    continue;
                }
                Op::CustomResult(number) => self.whole(results[*number], ir.ty(inst.output)),
                Op::DrawCounter => lower_draw_counter(self, ir.ty(inst.output)),
                _ if ir.guards.is_empty() => self.instruction(inst)?,
                _ => lower_guarded(self, inst)?,
            };
            self.builder().operands[inst.output.0] = Some(operand);
        }
        for (name, value) in &ir.outputs {
            lower_output(self, name, *value)?;
        }
        self.builder().finish()
    }
}

/// The node, input or output that kernels come from.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceNode {
    pub name: Arc<str>,
    ends_backward: bool,
}

/// Collects buffers and kernels, each under the name of the node that is being lowered.
pub(crate) struct Builder<'a, K, O> {
    pub ir: &'a Program,
    pub program: LoweredProgram<K>,
    /// What it costs to launch any kernel, in nanoseconds.
    launch_cost: u64,
    /// A target that computes a value later than its instruction puts that value's node here meanwhile.
    pub node: SourceNode,
    /// By value.
    operands: Vec<Option<O>>,
}

impl<'a, K, O: Clone> Builder<'a, K, O> {
    /// `program` is empty, and has the target's alignment and cost of a wait.
    pub fn new(ir: &'a Program, program: LoweredProgram<K>, launch_cost: u64) -> Self {
        let operands = std::iter::repeat_with(|| None).take(ir.value_count()).collect();
        Self { ir, program, launch_cost, node: SourceNode::default(), operands }
    }

    /// The current node's name, with `suffix`.
    pub fn label(&self, suffix: &'static str) -> Label {
        Label::new(self.node.name.clone(), suffix)
    }

    /// Adds a buffer in the arena.
    pub fn add_feature(&mut self, suffix: &'static str, bytes: usize) -> BufferId {
        self.program.add_buffer(self.label(suffix), bytes as u64, BufferSource::Arena)
    }

    /// Adds a buffer that holds `constant` as it is, which it then stays, so that no later plan has to unpack it.
    pub fn add_constant(&mut self, label: Label, constant: Constant) -> BufferId {
        constant.keep_plain();
        self.program.add_buffer(label, constant.ty().bytes() as u64, BufferSource::Constant(constant))
    }

    /// Adds a kernel of the current node, and returns it for any further settings.
    #[inline(always)]
    pub fn add_kernel(&mut self, op: KernelOp<K>, cost: u64, accesses: Vec<Access>) -> &mut LoweredKernel<K> {
        let kernel = LoweredKernel::new(op, self.label(""), cost.saturating_add(self.launch_cost), accesses);
        self.program.kernels.push(LoweredKernel { ends_backward: self.node.ends_backward, ..kernel });
        self.program.kernels.last_mut().expect("it has just been added")
    }

    /// Says that the kernels that write `buffer` could instead overwrite their first read, were the two aliases.
    pub fn allow_in_place(&mut self, buffer: BufferId) {
        self.program.buffers[buffer.index()].allows_in_place = true;
    }

    fn finish(&mut self) -> Result<LoweredProgram<K>> {
        let mut program = std::mem::replace(&mut self.program, LoweredProgram::new(1, 0));
        remove_unused_buffers(&mut program);
        program.apply_aliases(&self.ir.aliases).map(|()| program)
    }
}

fn lower_input<'a>(target: &mut impl Lowering<'a>, name: &str, value: Value) {
    let builder = target.builder();
    let ty = builder.ir.ty(value);
    builder.node = SourceNode { name: name.into(), ends_backward: false };
    let buffer = builder.program.add_buffer(builder.label(""), ty.bytes() as u64, BufferSource::Input);
    builder.program.inputs.push(Port::new(builder.node.name.clone(), ty, buffer));
    let operand = target.input(buffer, ty);
    target.builder().operands[value.0] = Some(operand);
}

/// Where it can, the value's own buffer becomes the caller's, so that its producer writes there.
fn lower_output<'a>(target: &mut impl Lowering<'a>, name: &str, value: Value) -> Result<()> {
    target.builder().node = SourceNode { name: name.into(), ends_backward: false };
    let operand = target.operand(value);
    let (source, region) = target.output(&operand)?;

    let builder = target.builder();
    let (ty, label) = (builder.ir.ty(value), builder.label(""));
    let own = &mut builder.program.buffers[source.index()];
    let buffer = if own.source == BufferSource::Arena && own.bytes == ty.bytes() as u64 {
        (own.source, own.label) = (BufferSource::Output, label);
        source
    } else {
        let copy = builder.program.add_buffer(label, ty.bytes() as u64, BufferSource::Output);
        if ty.bytes() > 0 {
            let accesses =
                vec![Access::read(source, region), Access::write(copy, Region::new(0, region.bytes()))];
            builder.add_kernel(KernelOp::Copy, copy_cost(ty.bytes()), accesses).label.suffix =
                " to the caller";
        }
        copy
    };
    builder.program.outputs.push(Port::new(builder.node.name.clone(), ty, buffer));
    Ok(())
}

fn lower_draw_counter<'a, L: Lowering<'a>>(target: &mut L, ty: &TensorType) -> L::Operand {
    let builder = target.builder();
    let buffer = builder.add_feature("", ty.bytes());
    let op = builder.program.add_closure(Closure::DrawCounter);
    builder.add_kernel(op, 1, vec![Access::write(buffer, Region::new(0, ty.bytes() as u64))]);
    target.whole(buffer, ty)
}

/// Lowers an instruction, and predicates its kernels on each branch that it lies in, the outermost first.
fn lower_guarded<'a, L: Lowering<'a>>(target: &mut L, inst: &'a Instruction) -> Result<L::Operand> {
    let (ir, first_kernel) = (target.builder().ir, target.builder().program.kernels.len());
    let operand = target.instruction(inst)?;
    let kernels = first_kernel..target.builder().program.kernels.len();
    for guard in ir.guards.iter().filter(|guard| guard.values.contains(&inst.output)) {
        target.forget_copies();
        let condition = target.operand(guard.condition);
        let (buffer, region) = target.materialize(&condition)?;
        for kernel in &mut target.builder().program.kernels[kernels.clone()] {
            kernel.accesses.insert(0, Access::read(buffer, region));
            let op = std::mem::replace(&mut kernel.op, KernelOp::Copy).into();
            kernel.op = KernelOp::Guarded { runs_if: guard.runs_if, op };
        }
    }
    Ok(operand)
}

/// Returns the buffers of the call's results.
fn lower_custom<'a>(
    target: &mut impl Lowering<'a>,
    inst: &Instruction,
    kernel: &Arc<CustomKernel>,
) -> Result<Vec<BufferId>> {
    let mut accesses = Vec::new();
    for &input in &inst.inputs {
        let operand = target.operand(input);
        let (buffer, region) = target.materialize(&operand)?;
        accesses.push(Access::read(buffer, region));
    }
    let native = target.native(kernel)?;

    let builder = target.builder();
    let results: Vec<_> = kernel.outputs.iter().map(|ty| builder.add_feature("", ty.bytes())).collect();
    for (&result, ty) in results.iter().zip(&kernel.outputs) {
        accesses.push(Access::write(result, Region::new(0, ty.bytes() as u64)));
    }
    let closure = native.unwrap_or_else(|| {
        let view_types: Vec<_> =
            inst.inputs.iter().map(|&input| ViewType::flat(builder.ir.ty(input).dtype())).collect();
        let kernel = Arc::clone(kernel);
        Closure::host(move |operands| kernel.run(operands, &view_types))
    });
    let op = builder.program.add_closure(closure);
    builder.add_kernel(op, kernel.nanoseconds, accesses).is_collective = kernel.is_collective;
    Ok(results)
}

/// Drops the buffers that nothing uses, such as weights that have been packed.
fn remove_unused_buffers<K>(program: &mut LoweredProgram<K>) {
    let mut is_used = vec![false; program.buffers.len()];
    let ports = program.inputs.iter().chain(&program.outputs).map(|port| port.buffer);
    let accessed = program.kernels.iter().flat_map(|kernel| &kernel.accesses).map(|access| access.buffer());
    ports.chain(accessed).for_each(|buffer| is_used[buffer.index()] = true);
    if !is_used.contains(&false) {
        return;
    }

    let mut new_ids = Vec::with_capacity(is_used.len());
    let mut kept = 0;
    program.buffers.retain(|_| {
        let is_kept = is_used[new_ids.len()];
        new_ids.push(BufferId::new(kept));
        kept += u32::from(is_kept);
        is_kept
    });
    for port in program.inputs.iter_mut().chain(&mut program.outputs) {
        port.buffer = new_ids[port.buffer.index()];
    }
    for access in program.kernels.iter_mut().flat_map(|kernel| &mut kernel.accesses) {
        let new = if access.is_write() { Access::write } else { Access::read };
        *access = new(new_ids[access.buffer().index()], access.region());
    }
}
