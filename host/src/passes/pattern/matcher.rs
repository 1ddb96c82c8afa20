//! Matches a pattern by backtracking, with no allocation.
//!
//! Each method is given a continuation, which matches the rest of the pattern. When that fails, the method tries its
//! next choice, so a symbol that one part binds wrongly does not spoil the match.

use std::ops::Index;

use super::{Pattern, SYMBOL_LIMIT, Symbol};
use crate::ir::{Binary, Function, Instruction, Op, Program, Value};

/// How far a constant may be from a pattern's number.
const TOLERANCE: f32 = 1e-6;

/// The values that a pattern's symbols are bound to.
pub(in crate::passes) struct Match<'a> {
    pub program: &'a Program,
    bound: [Option<Value>; SYMBOL_LIMIT],
}

impl Index<Symbol> for Match<'_> {
    type Output = Value;

    fn index(&self, symbol: Symbol) -> &Value {
        self.bound[symbol.0].as_ref().expect("the symbol is in the pattern")
    }
}

/// Matches the rest of the pattern, and says whether it did.
type Continuation<'a, 'b> = &'b mut dyn FnMut(&mut Match<'a>) -> bool;

/// Some of a chain's terms, with a bit for each.
type TermSet = u32;

impl Pattern {
    /// What `accept` makes of the first match at `root` that it does not turn down.
    #[inline]
    pub fn find<T>(
        &self,
        program: &Program,
        root: &Instruction,
        accept: impl Fn(&Match<'_>) -> Option<T>,
    ) -> Option<T> {
        if !self.admits(program, root) {
            return None;
        }
        let mut accepted = None;
        Match { program, bound: [None; SYMBOL_LIMIT] }.value(self, root.output, &mut |found| {
            accepted = accept(found);
            accepted.is_some()
        });
        accepted
    }

    /// False if the instruction's operator or its number of inputs rules a match out.
    #[inline]
    fn admits(&self, program: &Program, instruction: &Instruction) -> bool {
        let Instruction { op, inputs, output } = instruction;
        match self {
            Self::Op(wanted, patterns) => patterns.len() == inputs.len() && op == wanted,
            Self::OpWhere(test, patterns) => patterns.len() == inputs.len() && test(op, program.ty(*output)),
            Self::Chain(function, _) => is_binary(op, *function),
            Self::Scalar(_) => false,
            Self::Symbol(_) | Self::Either(_) | Self::Named(..) => true,
        }
    }
}

fn is_binary(op: &Op, function: Binary) -> bool {
    matches!(op, Op::Map(Function::Binary(other)) if *other == function)
}

impl<'a> Match<'a> {
    /// The instruction that makes `value`, if one does.
    pub fn producer(&self, value: Value) -> Option<&'a Instruction> {
        self.program.producer(value).map(|at| &self.program.instructions[at])
    }

    fn value(&mut self, pattern: &Pattern, value: Value, then: Continuation<'a, '_>) -> bool {
        match pattern {
            Pattern::Symbol(symbol) => self.bind(*symbol, value, then),
            Pattern::Scalar(wanted) => {
                let scalar = self.program.known_scalar(value);
                scalar.is_some_and(|scalar| (scalar - wanted).abs() <= TOLERANCE) && then(self)
            }
            Pattern::Op(_, inputs) | Pattern::OpWhere(_, inputs) => {
                let producer = self.producer(value).filter(|producer| pattern.admits(self.program, producer));
                producer.is_some_and(|producer| self.each(inputs, &producer.inputs, then))
            }
            Pattern::Chain(function, terms) => {
                self.chain(*function, terms, (1 << terms.len()) - 1, value, then)
            }
            Pattern::Either(choices) => choices.iter().any(|choice| self.value(choice, value, then)),
            Pattern::Named(symbol, inner) => {
                self.value(inner, value, &mut |found| found.bind(*symbol, value, then))
            }
        }
    }

    fn bind(&mut self, symbol: Symbol, value: Value, then: Continuation<'a, '_>) -> bool {
        if let Some(bound) = self.bound[symbol.0] {
            return bound == value && then(self);
        }
        self.bound[symbol.0] = Some(value);
        let is_match = then(self);
        self.bound[symbol.0] = None;
        is_match
    }

    /// Matches each value with the pattern at its position.
    fn each(&mut self, patterns: &[Pattern], values: &[Value], then: Continuation<'a, '_>) -> bool {
        match (patterns, values) {
            ([pattern, patterns @ ..], [value, values @ ..]) => {
                self.value(pattern, *value, &mut |found| found.each(patterns, values, then))
            }
            _ => then(self),
        }
    }

    /// Matches `value` with the terms in `set`, by trying each way to share them between its two operands.
    fn chain(
        &mut self,
        function: Binary,
        terms: &[Pattern],
        set: TermSet,
        value: Value,
        then: Continuation<'a, '_>,
    ) -> bool {
        if set.is_power_of_two() {
            return self.value(&terms[set.ilog2() as usize], value, then);
        }
        let Some(producer) = self.producer(value).filter(|producer| is_binary(&producer.op, function)) else {
            return false;
        };
        let mut proper_subsets = (1..set).filter(|subset| subset & !set == 0);
        proper_subsets.any(|left| {
            self.chain(function, terms, left, producer.inputs[0], &mut |found| {
                found.chain(function, terms, set & !left, producer.inputs[1], then)
            })
        })
    }
}
