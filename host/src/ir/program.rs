//! A graph of primitives whose shapes are all known.

use std::cell::OnceCell;
use std::sync::Arc;

use super::Constant;
use super::allowance::Allowance;
use crate::error::Result;
use crate::ir::{CustomKernel, Function, Op, ViewOp, reference};
use crate::tensor::{DType, Tensor, TensorType};

/// A tensor in a graph of primitives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Value(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub output: Value,
}

/// An output that updates an input in place, so that the two are one piece of state.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub input: String,
    pub output: String,
}

#[derive(Debug)]
struct Entry {
    /// For an instruction's output, the node that the instruction came from. Names need not be unique.
    name: Arc<str>,
    ty: TensorType,
    constant: Option<Constant>,
    /// The constant's values, once they have been asked for.
    values: OnceCell<Tensor>,
}

/// The instructions are in an order that they can run in. No instruction has an empty output, and none but a custom
/// one has only constant inputs.
#[derive(Debug)]
pub(crate) struct Program {
    pub allowance: Allowance,
    values: Vec<Entry>,
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<(String, Value)>,
    pub outputs: Vec<(String, Value)>,
    /// The inputs that a shape depends on, by position, with the only values that they may have.
    pub pinned: Vec<(usize, Tensor)>,
    /// In a training step, the output of the backward pass's last step that is not a view. Only collectives and
    /// updates of the state compute anything after it.
    pub backward_end: Option<Value>,
    pub aliases: Vec<Alias>,
    /// Whether fusion was asked for, so that a device may fuse further.
    pub is_fused: bool,
}

impl Program {
    /// An empty program, in which folding may make so many bytes.
    pub fn new(folding_limit: u64) -> Self {
        let (values, instructions, inputs, outputs, pinned, aliases) = Default::default();
        let allowance = Allowance::new(folding_limit);
        Self {
            allowance,
            values,
            instructions,
            inputs,
            outputs,
            pinned,
            backward_end: None,
            aliases,
            is_fused: false,
        }
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn name(&self, value: Value) -> &Arc<str> {
        &self.values[value.0].name
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.0].ty
    }

    pub fn constant(&self, value: Value) -> Option<&Constant> {
        self.values[value.0].constant.as_ref()
    }

    /// The elements of a constant. Asking for those of a packed weight unpacks it.
    pub fn known(&self, value: Value) -> Option<&Tensor> {
        let Entry { constant, values, .. } = &self.values[value.0];
        constant.as_ref().map(|constant| values.get_or_init(|| constant.values()))
    }

    pub fn add_variable(&mut self, name: &str, ty: TensorType) -> Value {
        self.values.push(Entry { name: name.into(), ty, constant: None, values: OnceCell::new() });
        Value(self.values.len() - 1)
    }

    pub fn add_constant(&mut self, name: &str, constant: impl Into<Constant>) -> Value {
        let constant = constant.into();
        let value = self.add_variable(name, constant.ty().clone());
        self.values[value.0].constant = Some(constant);
        value
    }

    /// Adds an instruction, unless it changes nothing or its result is already known.
    pub fn apply(&mut self, name: &str, op: Op, inputs: &[Value]) -> Result<Value> {
        let types: Vec<_> = inputs.iter().map(|&input| self.ty(input)).collect();
        let ty = op.output_type(&types)?;
        let keeps_order = match &op {
            Op::View(ViewOp::Transpose(order)) => order.is_sorted(),
            Op::View(ViewOp::Slice { span, .. }) => span.step > 0,
            Op::View(_) | Op::Map(Function::Cast(_)) => true,
            _ => false,
        };
        if keeps_order && ty == *self.ty(inputs[0]) {
            return Ok(inputs[0]);
        }
        if ty.elements() == 0 {
            return Ok(self.add_constant(name, Tensor::zeros(&ty)?));
        }
        if inputs.iter().all(|&input| self.constant(input).is_some()) {
            if !matches!(op, Op::View(ViewOp::Reshape(_))) {
                let operations = op.operations(&types, &ty);
                self.allowance.spend(&ty, operations)?;
            }
            let constants: Vec<_> = inputs.iter().filter_map(|&input| self.known(input)).collect();
            let folded = reference::evaluate(&op, &constants)?;
            return Ok(self.add_constant(name, folded));
        }
        let output = self.add_variable(name, ty);
        self.instructions.push(Instruction { op, inputs: inputs.to_vec(), output });
        Ok(output)
    }

    /// Adds a call of a user's kernel, and returns its outputs.
    pub fn add_custom(&mut self, name: &str, kernel: CustomKernel, inputs: Vec<Value>) -> Result<Vec<Value>> {
        // As a float, the call lies on a gradient's path, and so is refused there.
        let (call, types) =
            (self.add_variable(name, TensorType::new(DType::F32, [])?), kernel.outputs.clone());
        self.instructions.push(Instruction { op: Op::Custom(kernel.into()), inputs, output: call });
        let result = |(number, ty): (usize, TensorType)| {
            if ty.elements() == 0 {
                return Ok(self.add_constant(name, Tensor::zeros(&ty)?));
            }
            let output = self.add_variable(name, ty);
            self.instructions.push(Instruction { op: Op::CustomResult(number), inputs: vec![call], output });
            Ok(output)
        };
        types.into_iter().enumerate().map(result).collect()
    }

    /// For each value, whether any of `roots` depends on it.
    pub fn ancestry(&self, roots: impl IntoIterator<Item = Value>) -> Vec<bool> {
        let mut is_needed = vec![false; self.values.len()];
        roots.into_iter().for_each(|root| is_needed[root.0] = true);
        for inst in self.instructions.iter().rev() {
            if is_needed[inst.output.0] {
                inst.inputs.iter().for_each(|input| is_needed[input.0] = true);
            }
        }
        is_needed
    }

    /// Drops the instructions and constants that no output depends on.
    pub fn prune(&mut self) {
        let is_needed = self.ancestry(self.outputs.iter().map(|&(_, value)| value));
        self.instructions.retain(|inst| is_needed[inst.output.0]);
        let computed =
            self.instructions.iter().filter(|inst| !matches!(inst.op, Op::View(_))).map(|inst| inst.output);
        self.backward_end = self.backward_end.and_then(|end| computed.rev().find(|&value| value <= end));
        self.values
            .iter_mut()
            .zip(is_needed)
            .filter(|(_, needed)| !needed)
            .for_each(|(entry, _)| (entry.constant, entry.values) = (None, OnceCell::new()));
    }

    /// For each value, how many times instructions and outputs use it.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let uses = self
            .instructions
            .iter()
            .flat_map(|inst| &inst.inputs)
            .chain(self.outputs.iter().map(|(_, value)| value));
        uses.for_each(|value| counts[value.0] += 1);
        counts
    }

    /// The position of the instruction that makes `value`. Instructions keep the order of their outputs.
    pub fn producer(&self, value: Value) -> Option<usize> {
        self.instructions.binary_search_by_key(&value, |inst| inst.output).ok()
    }

    /// Changes the type of an input that no instruction reads yet.
    pub fn retype(&mut self, input: Value, ty: TensorType) {
        self.values[input.0].ty = ty;
    }

    pub fn rename_after(&mut self, value: Value, other: Value) {
        self.values[value.0].name = self.name(other).clone();
    }
}
