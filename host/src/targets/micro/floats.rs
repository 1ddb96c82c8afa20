//! Lowers the instructions that compute in float32.

use anabranch_micro::layers::{Bits, Clamp, FloatSoftmax};
use anabranch_micro::portable;

use super::builder::{View, plain};
use super::lowering::Lowering;
use super::pools::{ANY_LEVEL, common_divisor};
use crate::error::{Result, unsupported};
use crate::ir::{Binary, Epilogue, Function, Op, Pooling, ProductKind, Reduction, RowOp, Unary, Value};
use crate::targets::lacks::UNNAMED_OPERATOR;

impl Lowering<'_> {
    pub fn float(&mut self, op: &Op, inputs: &[Value], shape: &[usize]) -> Result<View> {
        match op {
            &Op::Map(Function::Unary(unary)) => {
                self.view(inputs[0]).and_then(|x| self.builder.float_unary(unary, &x))
            }
            &Op::Map(Function::Binary(binary)) => {
                let operands = [self.view(inputs[0])?, self.view(inputs[1])?];
                self.builder.float_binary(binary, operands.each_ref(), shape)
            }
            Op::Row(row @ (RowOp::Softmax | RowOp::LogSoftmax)) => {
                let x = self.view(inputs[0])?;
                let choose = if *row == RowOp::Softmax {
                    portable::float_softmax
                } else {
                    portable::float_log_softmax
                };
                self.builder.along_last_axis(&x, |_, pixels, channels| {
                    Ok(plain(FloatSoftmax { pixels, channels }, choose))
                })
            }
            &Op::Pool { pooling: Pooling::Average { count_padding }, ref window } => {
                let images = self.operand(inputs[0]).and_then(|x| self.builder.images(x, window, None))?;
                match common_divisor(window, count_padding)? {
                    Some(divisor) => self.builder.float_mean(&images, divisor, shape),
                    None => self.builder.average_pool(&images, ANY_LEVEL, shape),
                }
            }
            &Op::Reduce {
                reduction: reduction @ (Reduction::Mean | Reduction::Sum | Reduction::Max),
                axis,
            } => {
                let images = self.view(inputs[0]).and_then(|x| self.builder.images_along(&x, axis))?;
                match reduction {
                    Reduction::Max => self.builder.max_pool(&images, shape),
                    Reduction::Sum => self.builder.float_mean(&images, 1, shape),
                    _ => self.builder.float_mean(&images, self.shape(inputs[0])[axis], shape),
                }
            }
            Op::Conv { window, groups, epilogue } => self.float_product(
                &ProductKind::Conv { window: window.clone(), groups: *groups },
                *epilogue,
                inputs,
                shape,
            ),
            &Op::MatMul { transposed_rhs, epilogue } => {
                self.float_product(&ProductKind::MatMul { transposed_rhs }, epilogue, inputs, shape)
            }
            _ => Err(unsupported!("{UNNAMED_OPERATOR}")),
        }
    }

    fn float_product(
        &mut self,
        kind: &ProductKind,
        epilogue: Epilogue,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<View> {
        let (weights, (bias, residual)) =
            (self.constant(inputs[1], "float weights")?, epilogue.split(&inputs[2..]));
        let product = self
            .operand(inputs[0])
            .and_then(|x| self.builder.product(kind, x, weights.shape(), shape.len(), 0))?;
        let weights = product.in_order(weights.values()?);
        let biases = match bias {
            Some(bias) => self.constant(bias, "a bias")?.values()?.to_vec(),
            None => vec![0.0; product.output_channels],
        };
        let (clamp, activation) = match (epilogue.activation, residual) {
            (Some(Unary::Clip { min, max, .. }), None) => {
                (Clamp { low: Bits::of(min), high: Bits::of(max) }, None)
            }
            (activation, _) => (Clamp::NONE, activation),
        };
        let mut output = self.builder.float_product(&product, &weights, &biases, clamp, shape)?;
        if let Some(residual) = residual {
            let residual = self.view(residual)?;
            output = self.builder.float_binary(Binary::Add, [&output, &residual], shape)?;
        }
        match activation {
            Some(activation) => self.builder.float_unary(activation, &output),
            None => Ok(output),
        }
    }
}
