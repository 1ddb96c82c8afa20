//! Finds the instructions whose results need never be stored, because the kernel of their one reader can compute them.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::attention::AttentionMatch;
use crate::ir::{Function, Instruction, Op, Program, RowOp, Value};
use crate::kernels::{Formula, READ_LIMIT, STEP_LIMIT};
use crate::tensor::DType;

/// Smaller values stay in the first-level cache, so storing them costs next to nothing.
const LEAST_FUSED_ELEMENTS: usize = 1 << 12;

#[derive(Default)]
pub struct Fusions {
    /// By value; empty if nothing is fused.
    is_deferred: Vec<bool>,
    /// By their outputs.
    attentions: HashMap<Value, AttentionMatch>,
}

/// The number of the one formula that reads a value, or else one of the constants. As an enum, its comparison would branch
/// on uninitialised bytes, which valgrind reports to C programs.
#[derive(Clone, Copy, PartialEq)]
struct Readers(usize);

impl Readers {
    const NONE: Self = Self(usize::MAX);
    const OTHERS: Self = Self(usize::MAX - 1);
}

/// What a formula needs so far.
#[derive(Clone, Default)]
struct Needs {
    reads: SmallVec<[Value; READ_LIMIT]>,
    /// Further reads, of a normalisation's moments.
    moments: usize,
    steps: usize,
}

impl Fusions {
    pub fn of(ir: &Program) -> Self {
        // A training step's kernels mark the end of its backward pass, and update state in place.
        if !ir.is_fused || ir.backward_end.is_some() {
            return Self::default();
        }
        let mut fusions =
            Self { is_deferred: vec![false; ir.value_count()], attentions: AttentionMatch::all(ir) };
        fusions.defer_attentions(ir);
        fusions.grow_formulas(ir);
        fusions
    }

    pub fn is_deferred(&self, value: Value) -> bool {
        self.is_deferred.get(value.0) == Some(&true)
    }

    /// The attention whose result is `value`, if there is one.
    pub fn take_attention(&mut self, value: Value) -> Option<AttentionMatch> {
        self.attentions.remove(&value)
    }

    /// Defers whatever only attentions need, and compute themselves. Several may share a mask.
    fn defer_attentions(&mut self, ir: &Program) {
        if self.attentions.is_empty() {
            return;
        }
        let mut is_needed = vec![false; ir.value_count()];
        let conditions = ir.guards.iter().map(|guard| guard.condition);
        ir.outputs
            .iter()
            .map(|&(_, value)| value)
            .chain(conditions)
            .for_each(|value| is_needed[value.0] = true);
        for inst in ir.instructions.iter().rev() {
            if !is_needed[inst.output.0] {
                self.is_deferred[inst.output.0] = true;
            } else if let Some(found) = self.attentions.get(&inst.output) {
                found.reads().for_each(|value| is_needed[value.0] = true);
            } else {
                inst.inputs.iter().for_each(|value| is_needed[value.0] = true);
            }
        }
    }

    /// Goes backwards, so that an instruction's readers have been placed before it is.
    fn grow_formulas(&mut self, ir: &Program) {
        let (mut readers, mut formulas) =
            (vec![Readers::NONE; ir.value_count()], Vec::<(Value, Needs)>::new());
        ir.outputs.iter().for_each(|(_, value)| readers[value.0] = Readers::OTHERS);
        self.attentions
            .values()
            .flat_map(AttentionMatch::reads)
            .for_each(|value| readers[value.0] = Readers::OTHERS);
        // The next large value, in the program's order, that is stored.
        let mut next_stored = Value(ir.value_count());
        for inst in ir.instructions.iter().rev() {
            let is_large = ir.ty(inst.output).elements() >= LEAST_FUSED_ELEMENTS;
            let place = if !is_formula_step(ir, inst) || self.is_deferred(inst.output) {
                Readers::OTHERS
            } else if let Readers(number) = readers[inst.output.0]
                && is_large
                && !ir.is_traced(inst.output)
                && let Some((root, needs)) = formulas.get_mut(number)
                && ir.ty(*root) == ir.ty(inst.output)
                && (next_stored == *root || !joins_two(ir, inst))
                && let Some(grown) = needs.clone().with(ir, inst)
            {
                (*needs, self.is_deferred[inst.output.0]) = (grown, true);
                Readers(number)
            } else {
                formulas.push((inst.output, Needs::default().with(ir, inst).expect("one instruction fits")));
                Readers(formulas.len() - 1)
            };
            if is_large && !self.is_deferred(inst.output) && !matches!(inst.op, Op::View(_)) {
                next_stored = inst.output;
            }
            // A normalisation's input is stored, since its moments are taken first.
            let place = if matches!(inst.op, Op::Row(_)) { Readers::OTHERS } else { place };
            for input in &inst.inputs {
                let readers = &mut readers[input.0];
                *readers = if [Readers::NONE, place].contains(readers) { place } else { Readers::OTHERS };
            }
        }
    }
}

impl Needs {
    /// `None` if a kernel has no room for that.
    fn with(mut self, ir: &Program, inst: &Instruction) -> Option<Self> {
        self.reads.retain(|read| *read != inst.output);
        for &input in &inst.inputs {
            if !self.reads.contains(&input) && ir.known_scalar(input).is_none() {
                self.reads.push(input);
            }
        }
        let is_normalization = matches!(inst.op, Op::Row(_));
        self.moments += if is_normalization { 2 } else { 0 };
        self.steps += if is_normalization { 2 } else { 1 };
        (self.reads.len() + self.moments <= READ_LIMIT && self.steps <= STEP_LIMIT).then_some(self)
    }
}

/// Whether putting it off would keep two computed tensors alive in place of one, as with each term of a running sum.
fn joins_two(ir: &Program, inst: &Instruction) -> bool {
    let is_whole = |value: Value| ir.producer(value).is_some() && ir.ty(value) == ir.ty(inst.output);
    matches!(inst.inputs[..], [a, b] if a != b && is_whole(a) && is_whole(b))
}

pub fn is_formula_step(ir: &Program, inst: &Instruction) -> bool {
    let is_supported = match inst.op {
        Op::Map(Function::Unary(_)) => true,
        Op::Map(Function::Binary(binary)) => Formula::supports(binary),
        Op::Row(RowOp::Normalize { .. }) => inst.inputs.len() == 1,
        _ => false,
    };
    is_supported && inst.inputs.iter().all(|&input| ir.ty(input).dtype() == DType::F32)
}
