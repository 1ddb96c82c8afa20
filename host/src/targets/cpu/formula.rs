//! Lowers an elementwise instruction of floats, with those that were deferred to it, as one formula.

use std::sync::Arc;

use smallvec::SmallVec;

use super::CpuLowering;
use super::elementwise::{eighths_each, is_scattered};
use super::tiles::{ELEMENT_GRANULE, Tile};
use super::view::{BufferView, row_major};
use crate::error::Result;
use crate::ir::{Binary, Function, Instruction, Op, RowOp, Value};
use crate::kernels::{Formula, FormulaTile, Kernel, READ_LIMIT, Register, Step};
use crate::lower::Lowering;

/// From this size, a formula is faster than a plain map even for one function, as it is not slowed by short runs.
const MANY_ELEMENTS: usize = 1 << 14;

/// A formula goes a row of its target at a time, so rows shorter than this are better copied afterwards.
const LEAST_ROW: usize = 64;

/// A part of a formula. Its operands are the positions of earlier terms.
enum Term {
    Read(BufferView),
    Scalar(f32),
    Apply(Function, [usize; 2]),
}

#[derive(Default)]
struct Terms {
    list: Vec<Term>,
    of_values: SmallVec<[(Value, usize); 16]>,
}

impl Terms {
    fn push(&mut self, term: Term) -> usize {
        self.list.push(term);
        self.list.len() - 1
    }
}

impl CpuLowering<'_> {
    /// `inst` must be [a formula's step](super::fusion::is_formula_step).
    pub fn formula(&mut self, inst: &Instruction) -> Result<BufferView> {
        let is_alone = !inst.inputs.iter().any(|&input| self.fusions.is_deferred(input));
        if let Op::Map(function) = inst.op
            && is_alone
            && (self.ir.ty(inst.output).elements() < MANY_ELEMENTS || self.ir.backward_end.is_some())
        {
            return Ok(self.map(inst, function));
        }
        let mut terms = Terms::default();
        let result = self.add_terms(&mut terms, inst)?;
        self.evaluate(&terms.list, result, inst.output)
    }

    fn term_of(&mut self, terms: &mut Terms, value: Value) -> Result<usize> {
        if let Some(&(_, known)) = terms.of_values.iter().find(|(other, _)| *other == value) {
            return Ok(known);
        }
        let term = match self.ir.known_scalar(value) {
            Some(scalar) => terms.push(Term::Scalar(scalar)),
            None if self.fusions.is_deferred(value) => {
                let ir = self.ir;
                self.add_terms(
                    terms,
                    &ir.instructions[ir.producer(value).expect("a deferred value is computed")],
                )?
            }
            None => terms.push(Term::Read(self.operand(value))),
        };
        terms.of_values.push((value, term));
        Ok(term)
    }

    /// Returns the position of the instruction's result.
    fn add_terms(&mut self, terms: &mut Terms, inst: &Instruction) -> Result<usize> {
        match inst.op {
            Op::Map(function) => {
                let first = self.term_of(terms, inst.inputs[0])?;
                let last = self.term_of(terms, inst.inputs[inst.inputs.len() - 1])?;
                Ok(terms.push(Term::Apply(function, [first, last])))
            }
            Op::Row(RowOp::Normalize { epsilon }) => self.add_normalization(terms, inst, epsilon),
            _ => unreachable!("only maps and normalisations are steps"),
        }
    }

    /// Rows that lie across memory, as an instance's do in a channels-last image, are normalised where they are.
    fn add_normalization(&mut self, terms: &mut Terms, inst: &Instruction, epsilon: f32) -> Result<usize> {
        let x = self.operand(inst.inputs[0]);
        let node = std::mem::replace(&mut self.builder.node.name, self.ir.name(inst.output).clone());
        let result = if let Some([mean, factor]) = self.column_moments(&x, epsilon)? {
            let x = self.term_of(terms, inst.inputs[0])?;
            let [mean, factor] = [mean, factor].map(|view| terms.push(Term::Read(view)));
            let centred = terms.push(Term::Apply(Function::Binary(Binary::Sub), [x, mean]));
            Term::Apply(Function::Binary(Binary::Mul), [centred, factor])
        } else {
            Term::Read(self.row_op(inst, RowOp::Normalize { epsilon })?)
        };
        self.builder.node.name = node;
        Ok(terms.push(result))
    }

    fn evaluate(&mut self, terms: &[Term], result: usize, output: Value) -> Result<BufferView> {
        if let Term::Read(view) = &terms[result] {
            return Ok(view.clone());
        }
        let shape = self.ir.ty(output).shape();
        let read = |term: &Term| {
            if let Term::Read(view) = term { Some(view.with(view.layout.broadcast(shape))) } else { None }
        };
        let mut reads: Vec<_> = terms.iter().filter_map(read).collect();
        let order =
            if reads.is_empty() { row_major(shape.len()).into() } else { self.prevailing_order(&reads) };
        let distinct = self.distinct_target(output, &mut reads, &order);
        for read in &mut reads {
            let is_whole =
                read.elements() >= MANY_ELEMENTS && read.layout.runs().iter().all(|&(_, stride)| stride != 0);
            if is_whole && read.is_dense_in(&read.order()) && is_scattered(&read.layout.transposed(&order)) {
                *read = self.dense_in(read.clone(), &order)?;
            }
            *read = read.clone().transposed(&order);
        }
        let mut target = distinct.unwrap_or_else(|| self.destination(output, &order));
        if matches!(target.layout.transposed(&order).runs()[..], [(..LEAST_ROW, _), _] | [(_, 2..)]) {
            target = self.allocate_for(output, &order);
        }

        let (formula, eighths) = assemble(terms, &reads);
        let cost = target.elements() as u64 * eighths / 8;
        self.add_tiles_of(cost, &target.clone().transposed(&order), ELEMENT_GRANULE, |part, write| {
            let (mut read_starts, mut accesses) = ([0; READ_LIMIT], SmallVec::<[_; READ_LIMIT]>::new());
            for (start, read) in read_starts.iter_mut().zip(&reads) {
                let extent = read.layout.extent_of(part.clone());
                *start = extent.start;
                accesses.push(read.read(extent));
            }
            let tile = FormulaTile { formula: Arc::clone(&formula), read_starts, first_element: part.start };
            Tile::new(Kernel::Formula(tile), accesses, write)
        });
        Ok(target.repeated_to(shape))
    }
}

/// The formula, and what it costs for each element.
fn assemble(terms: &[Term], reads: &[BufferView]) -> (Arc<Formula>, u64) {
    let (mut formula, mut reads, mut eighths) = (Formula::default(), reads.iter(), 1);
    let mut registers = SmallVec::<[Register; 32]>::new();
    for term in terms {
        let register = match *term {
            Term::Read(_) => formula.input(&reads.next().expect("each read has a view").layout),
            Term::Scalar(value) => formula.scalar(value),
            Term::Apply(function, [a, b]) => {
                eighths += eighths_each(function);
                formula.step(match function {
                    Function::Unary(unary) => Step::Unary(unary, registers[a]),
                    Function::Binary(binary) => Step::Binary(binary, [registers[a], registers[b]]),
                    _ => unreachable!("no other function is a step"),
                })
            }
        };
        registers.push(register);
    }
    (Arc::new(formula), eighths)
}
