//! Fuses RMS normalisation and rotary embeddings, however they are spelt out. Only the CPU has kernels for them.

use std::sync::LazyLock;

use super::idioms::row_mean;
use super::pattern::{Match, Pattern, Symbol};
use crate::ir::{Binary, DecoderOp, Function, Op, Operands, Program, Rotary, Unary, Value, ViewOp, joined};
use crate::tensor::{Span, TensorType};

/// Gives the instruction's operator and inputs, or `None` to turn the match down.
type Fuser = fn(&Match<'_>) -> Option<(DecoderOp, Operands)>;

/// The most instructions between a token's position and its angles that are compared.
const LOOKUP_DEPTH: usize = 6;

/// The most distinct tables that layers share. A model with local and global layers has four.
const SHARED_TABLES: usize = 8;

const X: Symbol = Symbol(0);
/// What an earlier formula has fused.
const FUSED: Symbol = Symbol(1);
const PARAMETER: Symbol = Symbol(2);
const COS: Symbol = Symbol(3);
const SIN: Symbol = Symbol(4);
const REAL: Symbol = Symbol(5);
const IMAGINARY: Symbol = Symbol(6);
/// The concatenation of what comes of the real parts and of the imaginary ones.
const JOINED: Symbol = Symbol(7);

static NORMALIZATIONS: LazyLock<[(Pattern, Fuser); 3]> = LazyLock::new(|| {
    let padded = || row_mean(X * X) + PARAMETER;
    let root = || Pattern::unary(Unary::Sqrt, padded());
    let power = Pattern::Op(Op::Map(Function::Binary(Binary::Pow)), vec![padded(), (-0.5).into()]);
    let inverse_root = Pattern::unary(Unary::Reciprocal, root()) | (Pattern::from(1.0) / root()) | power;
    let is_norm = |op: &Op, _: &TensorType| matches!(op, Op::Decoder(DecoderOp::RmsNorm { .. }));
    [
        (X * inverse_root, normalization as Fuser),
        (X / root(), normalization),
        (FUSED.is(Pattern::OpWhere(is_norm, vec![X.into()])) * PARAMETER, with_scale),
    ]
});

static ROTATIONS: LazyLock<[(Pattern, Fuser); 7]> = LazyLock::new(|| {
    let (real, imaginary) = (|| REAL.is(slice(X)), || IMAGINARY.is(slice(X)));
    let rest = || PARAMETER.is(slice(X));
    let turned = || vec![real() * COS - imaginary() * SIN, imaginary() * COS + real() * SIN];
    let swapped = || vec![Pattern::unary(Unary::Neg, imaginary()), real()];
    let interleaved =
        |parts: Vec<Pattern>| reshape(JOINED.is(concat(parts.into_iter().map(reshape).collect())));
    let is_rotary = |op: &Op, _: &TensorType| matches!(op, Op::Decoder(DecoderOp::Rotary(_)));
    let earlier = Pattern::OpWhere(is_rotary, vec![REAL.is(slice(X)), COS.into(), SIN.into()]);
    [
        (concat(turned()), (|found| rotation(found, false)) as Fuser),
        (concat([turned(), vec![rest()]].concat()), |found| partial_rotation(found, false)),
        (interleaved(turned()), |found| rotation(found, true)),
        (concat(vec![interleaved(turned()), rest()]), |found| partial_rotation(found, true)),
        (X * COS + concat(swapped()) * SIN, |found| rotation(found, false)),
        (X * COS + interleaved(swapped()) * SIN, |found| rotation(found, true)),
        (concat(vec![FUSED.is(earlier), rest()]), with_rest),
    ]
});

pub(super) fn fuse(program: &mut Program) {
    let has = |test: fn(&Op) -> bool| program.instructions.iter().any(|inst| test(&inst.op));
    // Most programs lack what the formulas need, and each new shape comes through here.
    let normalizations = if has(|op| matches!(op, Op::Reduce { .. })) { &NORMALIZATIONS[..] } else { &[] };
    let rotations = if has(|op| matches!(op, Op::View(ViewOp::Slice { .. }))) { &ROTATIONS[..] } else { &[] };
    for (formula, fuser) in normalizations.iter().chain(rotations) {
        formula.rewrite(program, |found| {
            let (op, inputs) = fuser(found)?;
            let (op, types) =
                (Op::from(op), Vec::from_iter(inputs.iter().map(|&input| found.program.ty(input))));
            // The shape rule turns down other types, and parameters that broadcast in other ways.
            (op.output_type(&types).ok()? == *found.program.ty(found.root)).then_some((op, inputs))
        });
    }
    if !rotations.is_empty() && program.guards.is_empty() {
        share_tables(program);
    }
    if !(normalizations.is_empty() && rotations.is_empty()) {
        program.prune();
    }
}

/// Where each layer looks up the same angles, makes them all read the first layer's.
fn share_tables(program: &mut Program) {
    let mut tables = Vec::new();
    for at in 0..program.instructions.len() {
        if !matches!(program.instructions[at].op, Op::Decoder(DecoderOp::Rotary(_))) {
            continue;
        }
        for input in [1, 2] {
            let own = program.instructions[at].inputs[input];
            match tables.iter().find(|&&table| is_same(program, [table, own], LOOKUP_DEPTH)) {
                Some(&table) => program.instructions[at].inputs[input] = table,
                None if tables.len() < SHARED_TABLES => tables.push(own),
                None => (),
            }
        }
    }
}

/// Whether two values are equal constants, or come of the same ones by the same steps, of which there are at most `depth`.
fn is_same(program: &Program, values: [Value; 2], depth: usize) -> bool {
    let producers = values.map(|value| program.producer(value).map(|at| &program.instructions[at]));
    match (values.map(|value| program.constant(value)), producers) {
        _ if values[0] == values[1] => true,
        ([Some(a), Some(b)], _) => {
            a.id() == b.id() || a.as_literal().is_some_and(|a| Some(a) == b.as_literal())
        }
        (_, [Some(a), Some(b)])
            if depth > 0 && matches!(a.op, Op::Gather { .. } | Op::View(_) | Op::Map(_)) =>
        {
            a.op == b.op && a.inputs.iter().zip(&b.inputs).all(|(&a, &b)| is_same(program, [a, b], depth - 1))
        }
        _ => false,
    }
}

/// Along the last axis.
fn slice(x: Symbol) -> Pattern {
    Pattern::OpWhere(
        |op, ty| matches!(op, Op::View(ViewOp::Slice { axis, .. }) if axis + 1 == ty.rank()),
        vec![x.into()],
    )
}

/// Along the last axis.
fn concat(parts: Vec<Pattern>) -> Pattern {
    Pattern::OpWhere(|op, ty| matches!(op, Op::Concat { axis } if axis + 1 == ty.rank()), parts)
}

fn reshape(x: Pattern) -> Pattern {
    Pattern::OpWhere(|op, _| matches!(op, Op::View(ViewOp::Reshape(_))), vec![x])
}

fn normalization(found: &Match<'_>) -> Option<(DecoderOp, Operands)> {
    let epsilon = found.program.known_scalar(found[PARAMETER])?;
    Some((DecoderOp::RmsNorm { epsilon }, Operands::from_slice(&[found[X]])))
}

fn with_scale(found: &Match<'_>) -> Option<(DecoderOp, Operands)> {
    Some((fused(found)?, Operands::from_slice(&[found[X], found[PARAMETER]])))
}

fn fused(found: &Match<'_>) -> Option<DecoderOp> {
    if let Op::Decoder(op) = found.producer(found[FUSED])?.op { Some(op) } else { None }
}

/// What the slice that makes `value` takes.
fn span(found: &Match<'_>, value: Value) -> Option<Span> {
    if let Op::View(ViewOp::Slice { span, .. }) = found.producer(value)?.op { Some(span) } else { None }
}

/// With a single pair, a table could broadcast along the row, so that is turned down.
fn rotation(found: &Match<'_>, is_interleaved: bool) -> Option<(DecoderOp, Operands)> {
    let spans = [span(found, found[REAL])?, span(found, found[IMAGINARY])?];
    let rotary = Rotary { pairs: spans[0].len, is_interleaved };
    let step = 1 + isize::from(is_interleaved);
    let takes_pairs = spans == rotary.places(0).map(|start| Span { start, step, len: rotary.pairs });
    let shape = |symbol| found.program.ty(found[symbol]).shape();
    let joins_pairs = !is_interleaved || shape(JOINED) == &joined([shape(REAL), &[2]])[..];
    (takes_pairs && joins_pairs && rotary.pairs > 1)
        .then(|| (DecoderOp::Rotary(rotary), rotary_inputs(found)))
}

fn rotary_inputs(found: &Match<'_>) -> Operands {
    Operands::from_slice(&[found[X], found[COS], found[SIN]])
}

/// Whether the last part of a concatenation takes each row from element `start` on.
fn is_rest(found: &Match<'_>, start: usize) -> Option<bool> {
    Some(span(found, found[PARAMETER])? == Span::from(start..*found.program.ty(found[X]).shape().last()?))
}

fn partial_rotation(found: &Match<'_>, is_interleaved: bool) -> Option<(DecoderOp, Operands)> {
    is_rest(found, 2 * span(found, found[REAL])?.len)?.then(|| rotation(found, is_interleaved))?
}

/// The rotation of the start of each row takes in the rest.
fn with_rest(found: &Match<'_>) -> Option<(DecoderOp, Operands)> {
    let turned = span(found, found[REAL])?;
    let fits = turned == Span::from(0..turned.len) && is_rest(found, turned.len)?;
    fits.then_some((fused(found)?, rotary_inputs(found)))
}
