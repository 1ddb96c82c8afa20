//! The optimisers: their settings, their state, and the instructions that update it.

use std::fmt;

use crate::error::{Result, ensure};
use crate::ir::{Binary, Function, Op, Program, Update, Value};
use crate::tensor::Tensor;

/// How gradients change the weights. The formulas are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    rate: f64,
    method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Sgd { momentum: f64 },
    Adam { betas: [f64; 2], epsilon: f64 },
}

fn check_positive(what: &str, value: f64) -> Result<()> {
    ensure!(
        value > 0.0 && (value as f32).is_normal(),
        "{what} is {value}, but must be above 0 and fit float32"
    );
    Ok(())
}

fn check_fraction(what: &str, value: f64) -> Result<()> {
    ensure!((0.0..1.0).contains(&value), "{what} is {value}, but must be at least 0 and below 1");
    Ok(())
}

impl Optimizer {
    /// Stochastic gradient descent. With a momentum of 0 it keeps no state.
    pub fn sgd(learning_rate: f64, momentum: f64) -> Result<Self> {
        check_positive("the learning rate", learning_rate)?;
        check_fraction("the momentum", momentum)?;
        Ok(Self { rate: learning_rate, method: Method::Sgd { momentum } })
    }

    /// Adam, with betas of 0.9 and 0.999 and an epsilon of 1e-8.
    pub fn adam(learning_rate: f64) -> Result<Self> {
        Self::adam_with(learning_rate, [0.9, 0.999], 1e-8)
    }

    /// Adam, with every setting given.
    pub fn adam_with(learning_rate: f64, betas: [f64; 2], epsilon: f64) -> Result<Self> {
        check_positive("the learning rate", learning_rate)?;
        betas.iter().try_for_each(|&beta| check_fraction("a beta", beta))?;
        check_positive("epsilon", epsilon)?;
        Ok(Self { rate: learning_rate, method: Method::Adam { betas, epsilon } })
    }

    /// `sgd` or `adam`.
    pub fn name(&self) -> &'static str {
        match self.method {
            Method::Sgd { .. } => "sgd",
            Method::Adam { .. } => "adam",
        }
    }

    /// Its state before the first step: each kind of average for every weight, then Adam's count of steps.
    pub(super) fn initial_state(&self, weights: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
        let (averages, count): (&[&str], _) = match self.method {
            Method::Sgd { momentum: 0.0 } => (&[], None),
            Method::Sgd { .. } => (&["momentum"], None),
            Method::Adam { .. } => (&["first_moment", "second_moment"], Some("adam.steps")),
        };
        let zeros = |average: &'static str| {
            weights
                .iter()
                .map(move |(name, weight)| Ok((format!("{name}.{average}"), Tensor::zeros(weight.ty())?)))
        };
        let count = count.map(|name| Ok((name.to_owned(), Tensor::scalar(0i64))));
        averages.iter().copied().flat_map(zeros).chain(count).collect()
    }

    /// Replaces each piece of `state`, the weights and then the optimiser's own, by its next value. That is one
    /// elementwise instruction whose first input is the old value, which no later instruction reads.
    pub(super) fn update(
        &self,
        program: &mut Program,
        state: &mut [Value],
        gradients: &[Value],
    ) -> Result<()> {
        let (weights, own) = state.split_at_mut(gradients.len());
        let (rate, count) = (self.rate as f32, gradients.len());
        if let (Method::Adam { .. }, [.., steps]) = (self.method, &mut *own) {
            let one = program.add_constant(&"one".into(), Tensor::scalar(1i64));
            advance(program, steps, Function::Binary(Binary::Add), &[one])?;
        }
        let mut apply = |piece: &mut Value, update, operands: &[Value]| {
            advance(program, piece, Function::Update(update), operands)
        };
        let descend = Update::Blend { keep: 1.0, gain: -rate };
        for (at, (weight, &gradient)) in weights.iter_mut().zip(gradients).enumerate() {
            match self.method {
                Method::Sgd { momentum: 0.0 } => apply(weight, descend, &[gradient])?,
                Method::Sgd { momentum } => {
                    apply(&mut own[at], Update::Blend { keep: momentum as f32, gain: 1.0 }, &[gradient])?;
                    apply(weight, descend, &[own[at]])?;
                }
                Method::Adam { betas, epsilon } => {
                    let [keep, gain] = [betas[0], 1.0 - betas[0]].map(|share| share as f32);
                    apply(&mut own[at], Update::Blend { keep, gain }, &[gradient])?;
                    let [keep, gain] = [betas[1], 1.0 - betas[1]].map(|share| share as f32);
                    apply(&mut own[count + at], Update::BlendSquare { keep, gain }, &[gradient])?;
                    let update = Update::Adam { rate, epsilon: epsilon as f32, betas };
                    apply(weight, update, &[own[at], own[count + at], own[2 * count]])?;
                }
            }
        }
        Ok(())
    }
}

fn advance(program: &mut Program, piece: &mut Value, function: Function, operands: &[Value]) -> Result<()> {
    let name = format!("{} update", program.name(*piece));
    *piece = program.apply(&name.into(), Op::Map(function), &[&[*piece], operands].concat())?;
    Ok(())
}

/// The name and every setting, as in `sgd(lr=0.1, momentum=0.9)`.
impl fmt::Display for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(lr={}, ", self.name(), self.rate)?;
        match self.method {
            Method::Sgd { momentum } => write!(f, "momentum={momentum})"),
            Method::Adam { betas: [first, second], epsilon } => {
                write!(f, "betas=({first}, {second}), eps={epsilon:e})")
            }
        }
    }
}
