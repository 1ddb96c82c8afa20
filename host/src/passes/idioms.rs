//! Fuses the functions that exporters spell out: GELU, SiLU, hard swish and layer normalisation.

use std::f32::consts::SQRT_2;
use std::sync::LazyLock;

use super::pattern::{Match, Pattern, Symbol};
use crate::ir::{Binary, Function, Op, Operands, Program, ROOT_2_OVER_PI, Reduction, RowOp, Unary};

/// A formula, and the one instruction that computes it.
struct Idiom {
    formula: Pattern,
    /// The instruction's operator and inputs, or `None` to turn the match down.
    fused: fn(&Match<'_>) -> Option<(Op, Operands)>,
}

const X: Symbol = Symbol(0);
const EPSILON: Symbol = Symbol(1);
const NORMALIZED: Symbol = Symbol(2);
const SCALE: Symbol = Symbol(3);
const PARAMETER: Symbol = Symbol(4);
const ARGUMENT: Symbol = Symbol(5);

/// In the order that they are looked for.
static IDIOMS: LazyLock<[Idiom; 7]> = LazyLock::new(|| {
    let centred = || X - row_mean(X);
    [
        Idiom { formula: X * (erf(ARGUMENT.is((X / PARAMETER) | (X * PARAMETER))) + 1.0) * 0.5, fused: gelu },
        Idiom {
            formula: X * (tanh((X + X * X * X * 0.044715) * ROOT_2_OVER_PI) + 1.0) * 0.5,
            fused: |found| Some(activation(Unary::GeluTanh, found)),
        },
        Idiom { formula: X * sigmoid(X), fused: |found| Some(activation(Unary::Silu, found)) },
        Idiom { formula: X * hard_sigmoid(X), fused: |found| Some(activation(Unary::HardSwish, found)) },
        Idiom { formula: centred() / sqrt(row_mean(centred() * centred()) + EPSILON), fused: normalization },
        // A normalisation then takes in its scale, and after that its bias.
        Idiom { formula: NORMALIZED.is(normalize(&[X])) * PARAMETER, fused: with_parameter },
        Idiom { formula: NORMALIZED.is(normalize(&[X, SCALE])) + PARAMETER, fused: with_parameter },
    ]
});

/// Replaces the last instruction of each idiom, and drops the others unless something else reads them.
pub(super) fn fuse(program: &mut Program) {
    // A constant of a higher rank than `X` changes the shape, which the fused instruction would not.
    let keeps_type = |found: &Match<'_>| found.program.ty(found[X]) == found.program.ty(found.root);
    for idiom in &*IDIOMS {
        idiom.formula.rewrite(program, |found| if keeps_type(found) { (idiom.fused)(found) } else { None });
    }
    program.prune();
}

fn erf(x: Pattern) -> Pattern {
    Pattern::unary(Unary::Erf, x)
}

fn tanh(x: Pattern) -> Pattern {
    Pattern::unary(Unary::Tanh, x)
}

fn sigmoid(x: Symbol) -> Pattern {
    Pattern::unary(Unary::Sigmoid, x)
}

fn hard_sigmoid(x: Symbol) -> Pattern {
    Pattern::unary(Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }, x)
}

fn sqrt(x: Pattern) -> Pattern {
    Pattern::unary(Unary::Sqrt, x)
}

/// The mean along the last axis.
pub(super) fn row_mean(x: impl Into<Pattern>) -> Pattern {
    Pattern::OpWhere(
        |op, ty| matches!(op, Op::Reduce { reduction: Reduction::Mean, axis } if axis + 1 == ty.rank()),
        vec![x.into()],
    )
}

/// A normalisation with any epsilon.
fn normalize(inputs: &[Symbol]) -> Pattern {
    Pattern::OpWhere(
        |op, _| matches!(op, Op::Row(RowOp::Normalize { .. })),
        inputs.iter().map(|&input| input.into()).collect(),
    )
}

fn activation(function: Unary, found: &Match<'_>) -> (Op, Operands) {
    (Op::Map(Function::Unary(function)), Operands::from_slice(&[found[X]]))
}

/// A model in half precision has √2 rounded, and its results show that.
fn gelu(found: &Match<'_>) -> Option<(Op, Operands)> {
    let constant = found.program.known_scalar(found[PARAMETER])?;
    let divides = found.producer(found[ARGUMENT])?.op == Op::Map(Function::Binary(Binary::Div));
    let scale = if divides { SQRT_2 / constant } else { SQRT_2 * constant };
    match (scale - 1.0).abs() {
        ..2e-6 => Some(activation(Unary::Gelu, found)),
        ..2e-4 => Some(activation(Unary::ScaledGelu { scale }, found)),
        _ => None,
    }
}

fn normalization(found: &Match<'_>) -> Option<(Op, Operands)> {
    let epsilon = found.program.known_scalar(found[EPSILON])?;
    Some((Op::Row(RowOp::Normalize { epsilon }), Operands::from_slice(&[found[X]])))
}

/// The normalisation with one more input, which must be a vector as long as a row.
fn with_parameter(found: &Match<'_>) -> Option<(Op, Operands)> {
    let row = found.program.ty(found[X]).shape().last_chunk::<1>()?;
    if found.program.ty(found[PARAMETER]).shape() != row {
        return None;
    }
    let normalization = found.producer(found[NORMALIZED])?;
    let mut inputs = normalization.inputs.clone();
    inputs.push(found[PARAMETER]);
    Some((normalization.op.clone(), inputs))
}
