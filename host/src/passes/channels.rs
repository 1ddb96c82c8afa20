//! Fuses across the transposes between an image's layers and those that work along its channels, as in ConvNeXt. On the CPU
//! such a transpose is only a view, since images lie channels-last.

use std::sync::LazyLock;

use super::pattern::{Pattern, Symbol};
use super::quantized::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{Binary, Function, Instruction, Op, Program, Reduction, RowOp, Unary, Value, ViewOp};
use crate::tensor::{DType, PerAxis, inverse};

/// Shorter rows are normalised faster side by side, one operator at a time.
const LEAST_CHANNELS: usize = 16;

const X: Symbol = Symbol(0);
const MEAN: Symbol = Symbol(1);
const VARIANCE: Symbol = Symbol(2);
const EPSILON: Symbol = Symbol(3);

/// A normalisation's numerator and denominator, along any axis.
static NORMALIZATION: LazyLock<[Pattern; 2]> = LazyLock::new(|| {
    let mean = |x| Pattern::OpWhere(|op, _| mean_axis(op).is_some(), vec![x]);
    let centred = || X - MEAN.is(mean(X.into()));
    [centred(), Pattern::unary(Unary::Sqrt, VARIANCE.is(mean(centred() * centred())) + EPSILON)]
});

/// Leaves what it moves for the idioms and the epilogues to take in.
pub(super) fn fuse(program: &mut Program) -> Result<()> {
    let applies = |inst: &Instruction| {
        Normalization::of(program, inst).is_some() || Hoist::all(program, inst).next().is_some()
    };
    if !program.instructions.iter().any(applies) {
        return Ok(());
    }
    program.prune();
    rewrite(program, |r, inst| {
        if let Some(Normalization { x, axis, epsilon }) = Normalization::of(r.program, inst) {
            return r.along_axis(Op::Row(RowOp::Normalize { epsilon }), x, axis).map(Some);
        }
        let hoist = Hoist::all(r.program, inst).find(|hoist| r.sole_producer(hoist.transposed).is_some());
        hoist.map(|hoist| hoist.emit(r)).transpose()
    })
}

fn producer(program: &Program, value: Value) -> Option<&Instruction> {
    program.producer(value).map(|at| &program.instructions[at])
}

fn mean_axis(op: &Op) -> Option<usize> {
    if let Op::Reduce { reduction: Reduction::Mean, axis } = op { Some(*axis) } else { None }
}

/// One that is spelt out along an axis other than the last.
struct Normalization {
    x: Value,
    axis: usize,
    epsilon: f32,
}

impl Normalization {
    fn of(program: &Program, inst: &Instruction) -> Option<Self> {
        let (Op::Map(Function::Binary(Binary::Div)), &[a, b]) = (&inst.op, &inst.inputs[..]) else {
            return None;
        };
        let numerator = NORMALIZATION[0].find(program, a)?;
        let axis_of = |mean| mean_axis(&producer(program, mean)?.op);
        let (x, axis, ty) = (numerator[X], axis_of(numerator[MEAN])?, program.ty(inst.output));
        if program.ty(x) != ty
            || axis + 1 == ty.rank()
            || ty.shape()[axis] < LEAST_CHANNELS
            || ty.dtype() != DType::F32
        {
            return None;
        }
        let denominator = NORMALIZATION[1].find(program, b)?;
        let epsilon = program.known_scalar(denominator[EPSILON])?;
        (denominator[MEAN] == numerator[MEAN] && axis_of(denominator[VARIANCE]) == Some(axis))
            .then_some(Self { x, axis, epsilon })
    }
}

/// A sum or a product that is better done before the transpose of one of its operands: a matrix product's residual, or a
/// normalisation's scale or bias.
struct Hoist {
    binary: Binary,
    source: Value,
    order: PerAxis<usize>,
    transposed: Value,
    other: Value,
}

impl Hoist {
    fn all(program: &Program, inst: &Instruction) -> impl Iterator<Item = Self> {
        (0..2).filter_map(move |position| {
            let Op::Map(Function::Binary(binary @ (Binary::Add | Binary::Mul))) = inst.op else {
                return None;
            };
            let (transposed, other, ty) =
                (inst.inputs[position], inst.inputs[1 - position], program.ty(inst.output));
            let Instruction { op: Op::View(ViewOp::Transpose(order)), inputs, .. } =
                producer(program, transposed)?
            else {
                return None;
            };
            let hoist = Self { binary, source: inputs[0], order: order.clone(), transposed, other };
            let is_residual = binary == Binary::Add
                && program.ty(other) == ty
                && hoist.follows(program, |op| matches!(op, Op::MatMul { .. }));
            let is_parameter = || {
                let (axis, shape) =
                    (order[..].iter().position(|&axis| axis + 1 == ty.rank())?, program.ty(other).shape());
                let len = shape.iter().rev().nth(ty.rank() - 1 - axis)?;
                let is_vector = *len == ty.shape()[axis] && *len == program.ty(other).elements();
                Some(is_vector && hoist.follows(program, |op| matches!(op, Op::Row(RowOp::Normalize { .. }))))
            };
            (program.ty(transposed) == ty && (is_residual || is_parameter() == Some(true))).then_some(hoist)
        })
    }

    /// Whether such an operator makes the source, but for one sum or product.
    fn follows(&self, program: &Program, is_wanted: fn(&Op) -> bool) -> bool {
        producer(program, self.source).is_some_and(|inst| match inst.op {
            Op::Map(Function::Binary(Binary::Add | Binary::Mul)) => inst
                .inputs
                .iter()
                .filter_map(|&input| producer(program, input))
                .any(|inst| is_wanted(&inst.op)),
            ref op => is_wanted(op),
        })
    }

    fn emit(self, r: &mut Rewriter<'_>) -> Result<Value> {
        let other = if r.ty(self.other) == r.ty(self.transposed) {
            r.transpose(self.other, inverse(&self.order))?
        } else {
            r.reshape(self.other, [r.ty(self.other).elements()])?
        };
        let result = r.binary(self.binary, self.source, other)?;
        r.transpose(result, &self.order)
    }
}
