//! A graph of primitives whose shapes are all known.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Constant, ConstantFolder, CustomKernel, Emitter, Op, mark_live};
use crate::error::{Result, invalid};
use crate::tensor::{DType, Element, Tensor, TensorType};

/// A tensor in a graph of primitives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Value(pub usize);

/// The values that one operation reads or makes. The usual number needs no allocation.
pub(crate) type Operands = SmallVec<[Value; 4]>;

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub op: Op,
    pub inputs: Operands,
    pub output: Value,
}

/// An output that updates an input in place, so that the two are one piece of state.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub input: String,
    pub output: String,
}

/// A branch of an `If` whose condition only the run knows. Its values are garbage when it is not taken.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub values: Range<Value>,
    /// One bool.
    pub condition: Value,
    pub runs_if: bool,
}

#[derive(Debug)]
struct ValueInfo {
    /// For an instruction's output, the node that the instruction came from. Names need not be unique.
    name: Arc<str>,
    ty: TensorType,
    /// The position of the instruction that makes it.
    producer: Option<u32>,
    constant: Option<Constant>,
    /// The elements of a constant that is no literal, once they have been asked for.
    elements: OnceCell<Box<Tensor>>,
}

/// The instructions are in an order that they can run in: that of their outputs, until quantisation is fused. None has an
/// empty output. Only a custom one, the draw counter, or one that the folder leaves to the run, has nothing but constants
/// for inputs.
#[derive(Debug)]
pub(crate) struct Program {
    pub folder: ConstantFolder,
    values: Vec<ValueInfo>,
    /// A pass may rewrite an instruction in its place, but not its output, and leaves removing it to [`prune`](Self::prune).
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<(String, Value)>,
    pub outputs: Vec<(String, Value)>,
    /// The inputs that a shape depends on, by position, with the only values that they may have.
    pub pinned: Vec<(usize, Tensor)>,
    /// The value that was [required](Self::require) but is not known, if building the program failed for that.
    pub missing: Option<Value>,
    /// In a training step, the output of the backward pass's last instruction that is not a view. Only collectives and
    /// updates of the state compute anything after it.
    pub backward_end: Option<Value>,
    pub aliases: Vec<Alias>,
    /// Each comes after those that are nested in it.
    pub guards: Vec<Guard>,
    draw_counter: Option<Value>,
    /// Whether fusion was asked for, so that a target may fuse further.
    pub is_fused: bool,
    /// The nodes that trace points name, whose kernels a target must therefore keep.
    pub traced: Vec<String>,
    /// For each half-precision value that was [stored](Emitter::store_as) from a float32 one, that one.
    pub(super) unrounded: HashMap<Value, Value>,
}

impl Program {
    pub fn new(folder: ConstantFolder) -> Self {
        Self {
            folder,
            values: Vec::new(),
            instructions: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            pinned: Vec::new(),
            missing: None,
            backward_end: None,
            aliases: Vec::new(),
            guards: Vec::new(),
            draw_counter: None,
            is_fused: false,
            traced: Vec::new(),
            unrounded: HashMap::default(),
        }
    }

    /// Makes room for so many inputs and constants, and so many instructions.
    pub fn reserve(&mut self, leaves: usize, instructions: usize) {
        self.values.reserve(leaves + instructions);
        self.instructions.reserve(instructions);
    }

    /// Values are numbered from 0, in the order that they were added.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn name(&self, value: Value) -> &Arc<str> {
        &self.values[value.0].name
    }

    pub fn is_traced(&self, value: Value) -> bool {
        self.traced.iter().any(|name| **name == **self.name(value))
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.0].ty
    }

    pub fn constant(&self, value: Value) -> Option<&Constant> {
        self.values[value.0].constant.as_ref()
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.constant(value).is_some()
    }

    pub fn constants(&self) -> impl Iterator<Item = &Constant> {
        self.values.iter().filter_map(|info| info.constant.as_ref())
    }

    /// The elements of a constant. Asking for those of a packed weight unpacks it, so look at its type first.
    pub fn known(&self, value: Value) -> Option<&Tensor> {
        let info = &self.values[value.0];
        let constant = info.constant.as_ref()?;
        Some(constant.as_literal().unwrap_or_else(|| info.elements.get_or_init(|| constant.values().into())))
    }

    /// The element of a float constant that has just one.
    pub fn known_scalar(&self, value: Value) -> Option<f32> {
        let tensor = self.constant(value)?.as_literal().filter(|tensor| tensor.dtype() == DType::F32)?;
        if let &[scalar] = tensor.values().ok()? { Some(scalar) } else { None }
    }

    /// The elements of a value that a shape depends on.
    pub fn require(&mut self, value: Value) -> Result<&Tensor> {
        if !self.is_constant(value) {
            self.missing = Some(value);
        }
        self.known(value)
            .ok_or_else(|| invalid!("it needs the values of {:?} before the run", self.name(value)))
    }

    #[inline(always)]
    fn add_value(&mut self, name: &Arc<str>, ty: TensorType, constant: Option<Constant>) -> Value {
        let value = Value(self.values.len());
        self.values.push(ValueInfo {
            name: Arc::clone(name),
            ty,
            producer: None,
            constant,
            elements: OnceCell::new(),
        });
        value
    }

    pub fn add_variable(&mut self, name: &Arc<str>, ty: TensorType) -> Value {
        self.add_value(name, ty, None)
    }

    pub fn add_constant(&mut self, name: &Arc<str>, constant: impl Into<Constant>) -> Value {
        let constant = constant.into();
        self.add_value(name, constant.ty().clone(), Some(constant))
    }

    /// Adds a constant whose elements are `element` of their row-major numbers. It counts towards the folding limit.
    pub fn add_table<T: Element>(
        &mut self,
        name: &Arc<str>,
        shape: &[usize],
        element: impl FnMut(usize) -> T,
    ) -> Result<Value> {
        self.folder.reserve_table(&TensorType::new(T::DTYPE, shape)?)?;
        Ok(self.add_constant(name, Constant::literal(Tensor::from_fn(shape, element)?)))
    }

    /// The int64 scalar that [random](super::Random) instructions read. Each of its values gives them other numbers.
    pub fn draw_counter(&mut self) -> Value {
        let counter = self.draw_counter.unwrap_or_else(|| {
            self.add_instruction(
                &"draw counter".into(),
                Op::DrawCounter,
                &[],
                Tensor::scalar(0i64).ty().clone(),
            )
        });
        *self.draw_counter.insert(counter)
    }

    /// Adds an instruction, unless it changes nothing or its result can be folded.
    pub fn apply(&mut self, name: &Arc<str>, op: Op, inputs: &[Value]) -> Result<Value> {
        if op.is_identity(self.ty(inputs[0])) {
            return Ok(inputs[0]);
        }
        if self.constant(inputs[0]).is_some_and(|constant| constant.as_half().is_some())
            && let Some(result) = Emitter::new(self, Arc::clone(name)).apply_to_halves(&op, inputs)?
        {
            return Ok(result);
        }
        let ty = match *inputs {
            [a] => op.output_type(&[self.ty(a)]),
            [a, b] => op.output_type(&[self.ty(a), self.ty(b)]),
            _ => op.output_type(&inputs.iter().map(|&input| self.ty(input)).collect::<SmallVec<[_; 4]>>()),
        }?;
        if ty.elements() == 0 {
            return Ok(self.add_constant(name, Tensor::zeros(&ty)?));
        }
        if inputs.iter().all(|&input| self.is_constant(input)) {
            let constant = |input: &Value| self.values[input.0].constant.as_ref().expect("all are constants");
            let folded =
                self.folder.fold(&op, &inputs.iter().map(constant).collect::<SmallVec<[_; 4]>>(), &ty)?;
            if folded.is_some() {
                return Ok(self.add_value(name, ty, folded));
            }
        }
        Ok(self.add_instruction(name, op, inputs, ty))
    }

    #[inline(always)]
    fn add_instruction(&mut self, name: &Arc<str>, op: Op, inputs: &[Value], ty: TensorType) -> Value {
        let output = self.add_value(name, ty, None);
        self.values[output.0].producer = Some(self.instructions.len() as u32);
        self.instructions.push(Instruction { op, inputs: Operands::from_slice(inputs), output });
        output
    }

    /// Puts an instruction that a pass has taken out back in, after all the others.
    pub fn append(&mut self, inst: Instruction) {
        self.values[inst.output.0].producer = Some(self.instructions.len() as u32);
        self.instructions.push(inst);
    }

    /// Adds a call of a user's kernel, and returns its outputs.
    pub fn add_custom(
        &mut self,
        name: &Arc<str>,
        kernel: CustomKernel,
        inputs: &[Value],
    ) -> Result<Operands> {
        let types = kernel.outputs.clone();
        // As a float, the call lies on a gradient's path, and so is refused there.
        let call =
            self.add_instruction(name, Op::Custom(kernel.into()), inputs, TensorType::new(DType::F32, [])?);
        let result = |(number, ty): (usize, TensorType)| match ty.elements() {
            0 => Ok(self.add_constant(name, Tensor::zeros(&ty)?)),
            _ => Ok(self.add_instruction(name, Op::CustomResult(number), &[call], ty)),
        };
        types.into_iter().enumerate().map(result).collect()
    }

    /// For each value, whether it is one of `roots`, or one that they depend on.
    pub fn live_values(&self, roots: impl IntoIterator<Item = Value>) -> Vec<bool> {
        let mut is_live = vec![false; self.values.len()];
        for root in roots {
            is_live[root.0] = true;
        }
        mark_live(
            &mut is_live,
            self.instructions.iter().map(|inst| ([inst.output], inst.inputs.iter().copied())),
        );
        is_live
    }

    /// Drops the instructions and constants that no output depends on.
    pub fn prune(&mut self) {
        let is_live = self.live_values(self.outputs.iter().map(|&(_, value)| value));
        let mut kept = 0;
        self.instructions.retain(|inst| {
            let is_live = is_live[inst.output.0];
            self.values[inst.output.0].producer = is_live.then_some(kept);
            kept += u32::from(is_live);
            is_live
        });
        if let Some(end) = self.backward_end {
            let computing = self.instructions.iter().filter(|inst| !matches!(inst.op, Op::View(_)));
            self.backward_end = computing.map(|inst| inst.output).rfind(|&value| value <= end);
        }
        for (info, is_live) in self.values.iter_mut().zip(is_live) {
            if !is_live && info.constant.take().is_some() {
                info.elements.take();
            }
        }
    }

    /// For each value, how many times instructions and outputs use it.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let read = self.instructions.iter().flat_map(|inst| &inst.inputs);
        read.chain(self.outputs.iter().map(|(_, value)| value)).for_each(|value| counts[value.0] += 1);
        counts
    }

    /// The position of the instruction that makes `value`.
    pub fn producer(&self, value: Value) -> Option<usize> {
        self.values[value.0].producer.map(|position| position as usize)
    }

    /// Changes the type of a value, whose producer and readers the caller makes agree.
    pub fn retype(&mut self, value: Value, ty: TensorType) {
        self.values[value.0].ty = ty;
    }

    pub fn rename_after(&mut self, value: Value, other: Value) {
        self.values[value.0].name = Arc::clone(self.name(other));
    }
}
