//! Lowers TFLite's integer primitives, which are the chip's own arithmetic.

use anabranch_micro::layers::Softmax;
use anabranch_micro::portable;

use super::builder::{View, plain};
use super::lowering::Lowering;
use super::products::Requantization;
use crate::error::{Result, unsupported};
use crate::ir::{FixedPointOp, Instruction, Op, QuantizedOp, Value};
use crate::tensor::DType;

impl Lowering<'_> {
    pub fn fixed_point(&mut self, op: &FixedPointOp, inputs: &[Value], result: Value) -> Result<View> {
        let (x, shape) = (inputs[0], self.shape(result));
        match *op {
            FixedPointOp::Rescale(ref rescale) => {
                let Some(Instruction { op: Op::Quantized(QuantizedOp::Product(product)), inputs, .. }) =
                    self.program.producer(x).map(|at| &self.program.instructions[at])
                else {
                    return Err(unsupported!("a rescaling of what is no product"));
                };
                let (biases, multipliers) = (rescale.biases.clone(), rescale.multipliers.clone());
                let requantization = Requantization { biases, multipliers, output: rescale.output };
                self.integer_product(product, inputs, &[1.0], &requantization, shape)
            }
            FixedPointOp::Add { addends, multiplier, output } => {
                let (first, second) = (self.view(x)?, self.view(inputs[1])?);
                self.builder.add([(&first, addends[0]), (&second, addends[1])], shape, multiplier, output)
            }
            FixedPointOp::Mul { zero_points, multiplier, output } => {
                let (first, second) = (self.view(x)?, self.view(inputs[1])?);
                self.builder.mul(
                    [(&first, zero_points[0]), (&second, zero_points[1])],
                    shape,
                    multiplier,
                    output,
                )
            }
            FixedPointOp::AveragePool { ref window, low, high } => {
                let images = self.operand(x).and_then(|x| self.builder.images(x, window, None))?;
                self.builder.average_pool(&images, [low, high], shape)
            }
            FixedPointOp::Mean { ref window, input_zero_point, multiplier, output } => {
                let images = self.operand(x).and_then(|x| self.builder.images(x, window, None))?;
                self.builder.mean(&images, input_zero_point, multiplier, output, shape)
            }
            FixedPointOp::Softmax { multiplier, radius } => {
                let (x, set) = (self.view(x)?, self.builder.set);
                self.builder.along_last_axis(&x, |builder, pixels, channels| {
                    builder.packed(Softmax { pixels, channels, multiplier, radius }, |layer, packer| {
                        set.softmax(layer, packer)
                    })
                })
            }
            FixedPointOp::Lookup { .. } => self.tabulated(&op.clone().into(), inputs, result),
            FixedPointOp::Quantize(affine) => {
                let x = self.view(x)?;
                self.builder.map(&x, DType::I8.bytes(), |_, elements| {
                    Ok(plain(super::quantized::conversion(elements, affine), portable::quantize))
                })
            }
        }
    }
}
