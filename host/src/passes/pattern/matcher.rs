//! Matches a pattern by backtracking, with no allocation.
//!
//! Each method is given a continuation, which matches the rest of the pattern. When that fails, the method tries its
//! next choice, so a symbol that one part binds wrongly does not spoil the match.

use std::ops::Index;

use super::{Pattern, SYMBOL_LIMIT, Symbol};
use crate::ir::{Binary, Function, Instruction, Op, Operands, Program, Value};

/// How far a constant may be from a pattern's number.
const TOLERANCE: f32 = 1e-6;

/// The values that a pattern's symbols are bound to.
pub(in crate::passes) struct Match<'a> {
    pub program: &'a Program,
    /// The value that the whole pattern computes.
    pub root: Value,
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
    /// At each instruction that computes the pattern, puts the operator and the inputs that `fused` gives, unless that
    /// turns every match down. The pattern's other instructions stay, for pruning to remove.
    pub fn rewrite(&self, program: &mut Program, fused: impl Fn(&Match<'_>) -> Option<(Op, Operands)>) {
        let mut next = 0;
        while let Some(skipped) =
            program.instructions[next..].iter().position(|root| self.admits(program, root))
        {
            let at = next + skipped;
            let root = program.instructions[at].output;
            let mut replacement = None;
            Match { program, root, bound: [None; SYMBOL_LIMIT] }.search(self, root, &mut |found| {
                replacement = fused(found);
                replacement.is_some()
            });
            if let Some((op, inputs)) = replacement {
                program.instructions[at] = Instruction { op, inputs, output: root };
            }
            next = at + 1;
        }
    }

    /// The first way in which `root` computes the pattern.
    pub fn find<'a>(&self, program: &'a Program, root: Value) -> Option<Match<'a>> {
        let mut bound = None;
        Match { program, root, bound: [None; SYMBOL_LIMIT] }.value(self, root, &mut |found| {
            bound = Some(found.bound);
            true
        });
        Some(Match { program, root, bound: bound? })
    }

    /// False if the instruction's operator or its number of inputs rules a match out.
    #[inline(always)]
    fn admits(&self, program: &Program, instruction: &Instruction) -> bool {
        let Instruction { op, inputs, output } = instruction;
        match if let Self::Named(_, inner) = self { inner } else { self } {
            Self::Op(wanted, patterns) => op == wanted && patterns.len() == inputs.len(),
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

    /// Whether `value` itself fits the pattern, whatever it is made from. Most choices end here, without recursion.
    #[inline(always)]
    fn fits(&self, pattern: &Pattern, value: Value) -> bool {
        match pattern {
            Pattern::Symbol(symbol) => self.bound[symbol.0].is_none_or(|bound| bound == value),
            Pattern::Scalar(wanted) => {
                self.program.known_scalar(value).is_some_and(|scalar| (scalar - wanted).abs() <= TOLERANCE)
            }
            Pattern::Either(_) => true,
            _ => self.producer(value).is_some_and(|producer| pattern.admits(self.program, producer)),
        }
    }

    /// Matches a value that [fits](Self::fits) the pattern.
    fn search(&mut self, pattern: &Pattern, value: Value, then: Continuation<'a, '_>) -> bool {
        match pattern {
            Pattern::Symbol(symbol) => self.bind(*symbol, value, then),
            Pattern::Scalar(_) => then(self),
            Pattern::Op(_, inputs) | Pattern::OpWhere(_, inputs) => {
                self.producer(value).is_some_and(|producer| self.each(inputs, &producer.inputs, then))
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

    fn value(&mut self, pattern: &Pattern, value: Value, then: Continuation<'a, '_>) -> bool {
        self.fits(pattern, value) && self.search(pattern, value, then)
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

    /// Matches `value` with the terms in `set`, by trying each way to share them between its two operands. The value
    /// fits the term if there is only one, and is made by `function` if there are more.
    fn chain(
        &mut self,
        function: Binary,
        terms: &[Pattern],
        set: TermSet,
        value: Value,
        then: Continuation<'a, '_>,
    ) -> bool {
        let only_term = |set: TermSet| set.is_power_of_two().then(|| &terms[set.ilog2() as usize]);
        if let Some(term) = only_term(set) {
            return self.search(term, value, then);
        }
        let Some(&[a, b]) = self.producer(value).map(|producer| &producer.inputs[..]) else { return false };
        let fits = |found: &Self, set, operand| match only_term(set) {
            Some(term) => found.fits(term, operand),
            None => found.producer(operand).is_some_and(|producer| is_binary(&producer.op, function)),
        };
        (1..set).filter(|left| left & !set == 0).any(|left| {
            let right = set & !left;
            fits(self, left, a)
                && fits(self, right, b)
                && self.chain(function, terms, left, a, &mut |found| {
                    found.chain(function, terms, right, b, then)
                })
        })
    }
}
