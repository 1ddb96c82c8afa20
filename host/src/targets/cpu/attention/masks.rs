//! Matches what is done to an attention's scores, and binds the masks to a kernel's reads.
//!
//! A mask with a row for each query is *opened* into what it is made of: a choice of floats into its condition, and that
//! into the parts of a conjunction or the positions that it compares. Those are mostly vectors, so no square is stored.

use super::matching::{fusible, matrix_shape};
use crate::error::Result;
use crate::ir::{Binary, Function, Instruction, Op, Program, Unary, Value, ViewOp};
use crate::kernels::{Hiding, Mask, MaskBase, MaskTest, MatrixStack, ScoreStep};
use crate::tensor::DType;

/// How many operators deep a mask is opened.
const DEPTH_LIMIT: usize = 4;

/// A [`ScoreStep`] in terms of values. Its masks broadcast to the shape of `scores`.
pub enum StepMatch {
    Unary(Unary),
    Binary { binary: Binary, base: Base, hidings: Vec<HidingMatch>, scores: Value },
    Hide { hidings: Vec<HidingMatch>, scores: Value },
}

#[derive(Clone, Copy)]
pub enum Base {
    Scalar(f32),
    Floats(Value),
}

pub struct HidingMatch {
    test: Test,
    hides_if: bool,
    fill: f32,
}

#[derive(Clone, Copy)]
enum Test {
    Flags(Value),
    KeyPrecedes { keys: Value, queries: Value, is_strict: bool },
}

/// The other of two values, and the one that is a known scalar.
pub fn sole_scalar(ir: &Program, [a, b]: [Value; 2]) -> Option<(Value, f32)> {
    ir.known_scalar(b).map(|scalar| (a, scalar)).or_else(|| Some((b, ir.known_scalar(a)?)))
}

/// `value` before any broadcasts, which a mask is given anyway.
fn unexpanded(ir: &Program, mut value: Value) -> Value {
    while let Some(Instruction { op: Op::View(ViewOp::Expand(_)), inputs, .. }) = fusible(ir, value) {
        value = inputs[0];
    }
    value
}

/// The instruction that makes `value`, if that varies with both queries and keys.
fn square(ir: &Program, value: Value, depth: usize) -> Option<&Instruction> {
    fusible(ir, value).filter(|_| depth > 0 && !matrix_shape(ir, value).contains(&1))
}

/// If `inst` chooses between a scalar and something else: that, and how it is hidden.
fn choice(ir: &Program, inst: &Instruction, depth: usize) -> Option<(Value, Vec<HidingMatch>)> {
    let (Op::Map(Function::Where), &[condition, yes, no]) = (&inst.op, &inst.inputs[..]) else { return None };
    let ((kept, fill), mut hidings) = (sole_scalar(ir, [yes, no])?, Vec::new());
    add_hidings(ir, condition, ir.known_scalar(no).is_none(), fill, depth, &mut hidings);
    Some((kept, hidings))
}

fn add_hidings(
    ir: &Program,
    condition: Value,
    hides_if: bool,
    fill: f32,
    depth: usize,
    all: &mut Vec<HidingMatch>,
) {
    let condition = unexpanded(ir, condition);
    let is_all = |value, flag: bool| {
        ir.known(value).is_some_and(|flags| flags.bytes().iter().all(|&byte| (byte != 0) == flag))
    };
    if is_all(condition, !hides_if) {
        return;
    }
    let mut hiding = HidingMatch { test: Test::Flags(condition), hides_if, fill };
    if let Some(Instruction { op: Op::Map(Function::Binary(binary)), inputs, .. }) =
        square(ir, condition, depth)
    {
        let [a, b] = [inputs[0], inputs[1]].map(|input| unexpanded(ir, input));
        let precedes = |keys, queries, is_strict| {
            (matrix_shape(ir, keys)[0] == 1 && matrix_shape(ir, queries)[1] == 1)
                .then_some(Test::KeyPrecedes { keys, queries, is_strict })
        };
        match (*binary, ir.ty(a).dtype(), hides_if) {
            // These are And and Or.
            (Binary::Min, DType::Bool, false) | (Binary::Max, DType::Bool, true) => {
                return [a, b]
                    .into_iter()
                    .for_each(|part| add_hidings(ir, part, hides_if, fill, depth - 1, all));
            }
            (Binary::Equal, DType::Bool, _) if is_all(b, false) => {
                return add_hidings(ir, a, !hides_if, fill, depth - 1, all);
            }
            (Binary::Less | Binary::LessOrEqual, DType::I64, _) => {
                let is_strict = *binary == Binary::Less;
                if let Some(test) = precedes(a, b, is_strict) {
                    hiding.test = test;
                } else if let Some(test) = precedes(b, a, !is_strict) {
                    (hiding.test, hiding.hides_if) = (test, !hides_if);
                }
            }
            _ => (),
        }
    }
    all.push(hiding);
}

impl StepMatch {
    /// `binary` of some `scores` and `mask`.
    pub fn binary(ir: &Program, binary: Binary, mask: Value, scores: Value, opens: bool) -> Self {
        let (mut base, mut hidings) = (unexpanded(ir, mask), Vec::new());
        for depth in (1..=DEPTH_LIMIT).rev().filter(|_| opens) {
            let Some((kept, inner)) = square(ir, base, depth).and_then(|inst| choice(ir, inst, depth)) else {
                break;
            };
            base = unexpanded(ir, kept);
            hidings.splice(..0, inner);
        }
        let base = ir.known_scalar(base).map_or(Base::Floats(base), Base::Scalar);
        Self::Binary { binary, base, hidings, scores }
    }

    /// `inst`, if it chooses between scores and a scalar.
    pub fn hiding(ir: &Program, inst: &Instruction, opens: bool) -> Option<Self> {
        let (_, hidings) = choice(ir, inst, if opens { DEPTH_LIMIT } else { 0 })?;
        Some(Self::Hide { hidings, scores: inst.output })
    }

    /// The scores whose shape its masks take, if it has any.
    pub fn masked(&self) -> Option<Value> {
        match *self {
            Self::Binary { scores, .. } | Self::Hide { scores, .. } => self.reads().next().and(Some(scores)),
            Self::Unary(_) => None,
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = Value> {
        let (base, hidings) = match self {
            Self::Unary(_) => (None, &[][..]),
            Self::Binary { base: Base::Floats(base), hidings, .. } => (Some(*base), &hidings[..]),
            Self::Binary { hidings, .. } | Self::Hide { hidings, .. } => (None, &hidings[..]),
        };
        let tested = hidings.iter().flat_map(|hiding| match hiding.test {
            Test::Flags(flags) => [Some(flags), None],
            Test::KeyPrecedes { keys, queries, .. } => [Some(keys), Some(queries)],
        });
        base.into_iter().chain(tested.flatten())
    }

    /// Adds the kernel's steps. `stack` is given each mask, with the scores that it broadcasts to.
    pub fn bind(
        &self,
        steps: &mut Vec<ScoreStep>,
        mut stack: impl FnMut(Value, Value) -> Result<MatrixStack>,
    ) -> Result<()> {
        match *self {
            Self::Unary(unary) => steps.push(ScoreStep::Unary(unary)),
            Self::Binary { binary, base, ref hidings, scores } => {
                let base = match base {
                    Base::Scalar(value) => MaskBase::Scalar(value),
                    Base::Floats(floats) => MaskBase::Floats(stack(floats, scores)?),
                };
                let hidings = hidings.iter().map(|hiding| hiding.bind(|value| stack(value, scores)));
                steps
                    .push(ScoreStep::Binary(binary, Mask { base, hidings: hidings.collect::<Result<_>>()? }));
            }
            Self::Hide { ref hidings, scores } => {
                for hiding in hidings {
                    steps.push(ScoreStep::Hide(hiding.bind(|value| stack(value, scores))?));
                }
            }
        }
        Ok(())
    }
}

impl HidingMatch {
    fn bind(&self, mut stack: impl FnMut(Value) -> Result<MatrixStack>) -> Result<Hiding> {
        let test = match self.test {
            Test::Flags(flags) => MaskTest::Flags(stack(flags)?),
            Test::KeyPrecedes { keys, queries, is_strict } => {
                MaskTest::KeyPrecedes { keys: stack(keys)?, queries: stack(queries)?, is_strict }
            }
        };
        Ok(Hiding { test, hides_if: self.hides_if, fill: self.fill })
    }
}
