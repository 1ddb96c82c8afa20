//! Patterns: formulas over symbols, such as `X * sigmoid(X)`, which match the instructions that compute a value.
//!
//! A sum or a product matches its terms in any order and however they are bracketed. Nothing else is rearranged, so
//! where exporters differ, as in `X / 2.0` and `X * 0.5`, a pattern lists both with `|`.

mod matcher;
#[cfg(test)]
mod tests;

use std::ops::{Add, BitOr, Div, Mul, Sub};

pub(super) use matcher::Match;

use crate::ir::{Binary, Function, Op, Unary};
use crate::tensor::TensorType;

/// How many symbols one pattern may have.
const SYMBOL_LIMIT: usize = 8;

/// Matches any value, and then only that value wherever else it appears in the pattern. Its number is below
/// [`SYMBOL_LIMIT`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Symbol(pub usize);

impl Symbol {
    /// Matches an instruction as `pattern` does, and binds the symbol to its output.
    pub fn is(self, pattern: Pattern) -> Pattern {
        Pattern::Named(self, Box::new(pattern))
    }
}

#[derive(Clone, Debug)]
pub(super) enum Pattern {
    Symbol(Symbol),
    /// A constant of one element, which is this number but for rounding.
    Scalar(f32),
    /// An instruction with this operator, and with these inputs in this order.
    Op(Op, Vec<Pattern>),
    /// The same, for any operator that passes the test. The test is also given the type of the instruction's output.
    OpWhere(fn(&Op, &TensorType) -> bool, Vec<Pattern>),
    /// Two or more terms, joined by a function that is commutative and associative.
    Chain(Binary, Vec<Pattern>),
    Either(Box<[Pattern; 2]>),
    Named(Symbol, Box<Pattern>),
}

impl Pattern {
    pub fn unary(function: Unary, x: impl Into<Self>) -> Self {
        Self::Op(Op::Map(Function::Unary(function)), vec![x.into()])
    }

    fn binary(function: Binary, a: Self, b: Self) -> Self {
        Self::Op(Op::Map(Function::Binary(function)), vec![a, b])
    }

    /// Joins the terms of `a` and `b`, so that a pattern's own brackets count no more than a program's.
    fn chain(function: Binary, a: Self, b: Self) -> Self {
        let terms = |operand| match operand {
            Self::Chain(inner, terms) if inner == function => terms,
            term => vec![term],
        };
        Self::Chain(function, [terms(a), terms(b)].concat())
    }
}

impl From<Symbol> for Pattern {
    fn from(symbol: Symbol) -> Self {
        Self::Symbol(symbol)
    }
}

impl From<f32> for Pattern {
    fn from(scalar: f32) -> Self {
        Self::Scalar(scalar)
    }
}

/// Defines each operator for a pattern or a symbol on the left, and a pattern, a symbol or a number on the right.
macro_rules! operators {
    ($($trait:ident::$method:ident = $build:expr;)*) => {$(
        impl<Rhs: Into<Pattern>> $trait<Rhs> for Pattern {
            type Output = Pattern;

            fn $method(self, rhs: Rhs) -> Pattern {
                $build(self, rhs.into())
            }
        }

        impl<Rhs: Into<Pattern>> $trait<Rhs> for Symbol {
            type Output = Pattern;

            fn $method(self, rhs: Rhs) -> Pattern {
                Pattern::from(self).$method(rhs)
            }
        }
    )*};
}

operators! {
    Add::add = |a, b| Pattern::chain(Binary::Add, a, b);
    Mul::mul = |a, b| Pattern::chain(Binary::Mul, a, b);
    Sub::sub = |a, b| Pattern::binary(Binary::Sub, a, b);
    Div::div = |a, b| Pattern::binary(Binary::Div, a, b);
    BitOr::bitor = |a, b| Pattern::Either(Box::new([a, b]));
}
