//! Recognises functions that exporters spell out: GELU, SiLU and layer normalisation.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::ir::{Binary, Function, Op, Program, Reduction, RowOp, Unary, Value};

pub(super) fn recognize(program: &mut Program) {
    for at in 0..program.instructions.len() {
        let (matcher, y) = (Matcher(program), program.instructions[at].output);
        let activation = |unary, x| (Op::Map(Function::Unary(unary)), vec![x]);
        let found = (matcher.gelu(y).map(|x| activation(Unary::Gelu, x)))
            .or_else(|| matcher.silu(y).map(|x| activation(Unary::Silu, x)))
            .or_else(|| matcher.normalize(y))
            .or_else(|| matcher.affine_of_normalize(y));
        // A constant of higher rank would have changed the shape.
        if let Some((op, inputs)) = found.filter(|(_, inputs)| program.ty(inputs[0]) == program.ty(y)) {
            (program.instructions[at].op, program.instructions[at].inputs) = (op, inputs.into());
        }
    }
    program.prune();
}

/// Each method looks at how a value is made, and returns what it is made from.
#[derive(Clone, Copy)]
struct Matcher<'a>(&'a Program);

impl<'a> Matcher<'a> {
    fn instruction(self, y: Value) -> Option<(&'a Op, &'a [Value])> {
        self.0.producer(y).map(|at| (&self.0.instructions[at].op, &self.0.instructions[at].inputs[..]))
    }

    fn operands(self, op: Op, y: Value) -> Option<&'a [Value]> {
        self.instruction(y).filter(|(made_by, _)| **made_by == op).map(|(_, inputs)| inputs)
    }

    fn unary(self, unary: Unary, y: Value) -> Option<Value> {
        Some(self.operands(Op::Map(Function::Unary(unary)), y)?[0])
    }

    fn binary(self, binary: Binary, y: Value) -> Option<(Value, Value)> {
        self.operands(Op::Map(Function::Binary(binary)), y).map(|inputs| (inputs[0], inputs[1]))
    }

    /// The operands of a commutative function, both ways round.
    fn either(self, binary: Binary, y: Value) -> impl Iterator<Item = (Value, Value)> {
        self.binary(binary, y).into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
    }

    fn scalar(self, value: Value) -> Option<f32> {
        self.0.known_scalar(value)
    }

    fn is_about(self, value: Value, expected: f32) -> bool {
        self.scalar(value).is_some_and(|scalar| (scalar - expected).abs() <= 1e-6)
    }

    /// The other operand of a commutative function of `scalar`.
    fn beside(self, binary: Binary, scalar: f32, y: Value) -> Option<Value> {
        self.either(binary, y).find(|&(_, constant)| self.is_about(constant, scalar)).map(|(x, _)| x)
    }

    /// `x * sigmoid(x)`
    fn silu(self, y: Value) -> Option<Value> {
        self.either(Binary::Mul, y)
            .find(|&(x, gate)| self.unary(Unary::Sigmoid, gate) == Some(x))
            .map(|(x, _)| x)
    }

    /// `1 + erf(x / √2)`
    fn gelu_gate(self, y: Value) -> Option<Value> {
        let scaled = self.unary(Unary::Erf, self.beside(Binary::Add, 1.0, y)?)?;
        let divided = self.binary(Binary::Div, scaled).filter(|&(_, divisor)| self.is_about(divisor, SQRT_2));
        divided.map(|(x, _)| x).or_else(|| self.beside(Binary::Mul, FRAC_1_SQRT_2, scaled))
    }

    /// `0.5 * x * gate(x)`, however it is bracketed.
    fn gelu(self, y: Value) -> Option<Value> {
        self.either(Binary::Mul, y).find_map(|(outer, pair)| {
            let (first, second) = self.binary(Binary::Mul, pair)?;
            let orders = [[outer, first, second], [first, second, outer], [second, outer, first]];
            let mut halved = orders.into_iter().filter(|&[half, ..]| self.is_about(half, 0.5));
            halved
                .find_map(|[_, a, b]| {
                    [(a, b), (b, a)].into_iter().find(|&(x, gate)| self.gelu_gate(gate) == Some(x))
                })
                .map(|(x, _)| x)
        })
    }

    fn row_mean(self, y: Value) -> Option<Value> {
        let axis = self.0.ty(y).rank().checked_sub(1)?;
        Some(self.operands(Op::Reduce { reduction: Reduction::Mean, axis }, y)?[0])
    }

    /// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + ε)`
    fn normalize(self, y: Value) -> Option<(Op, Vec<Value>)> {
        let (centred, deviation) = self.binary(Binary::Div, y)?;
        let (x, mean) = self.binary(Binary::Sub, centred)?;
        let mut terms = self.either(Binary::Add, self.unary(Unary::Sqrt, deviation)?);
        let (variance, epsilon) =
            terms.find_map(|(variance, epsilon)| Some((variance, self.scalar(epsilon)?)))?;
        let is_match = self.row_mean(mean)? == x
            && self.binary(Binary::Mul, self.row_mean(variance)?)? == (centred, centred);
        is_match.then(|| (Op::Row(RowOp::Normalize { epsilon }), vec![x]))
    }

    /// A normalisation times its scale, or a scaled one plus its bias.
    fn affine_of_normalize(self, y: Value) -> Option<(Op, Vec<Value>)> {
        let row = self.0.ty(y).shape().last_chunk::<1>()?;
        [(Binary::Mul, 1), (Binary::Add, 2)].into_iter().find_map(|(binary, inputs_so_far)| {
            self.either(binary, y).find_map(|(normalized, parameter)| {
                let (op, inputs) = self.instruction(normalized)?;
                let fits = matches!(op, Op::Row(RowOp::Normalize { .. })) && inputs.len() == inputs_so_far;
                (fits && self.0.ty(parameter).shape() == row)
                    .then(|| (op.clone(), [inputs, &[parameter]].concat()))
            })
        })
    }
}
