//! Lowers linear quantisation. ONNX scales by floats, which become the chip's fixed-point multipliers, so an output may
//! differ from the host's by a level.

use anabranch_micro::fixed_point::{Levels, Multiplier};
use anabranch_micro::layers::{Addend, Bits, Quantize};
use anabranch_micro::portable;

use super::builder::{View, plain};
use super::lowering::Lowering;
use super::pools::{ANY_LEVEL, common_divisor};
use super::products::Requantization;
use crate::error::{Result, unsupported};
use crate::ir::{
    Affine, AveragePool, Binary, Granularity, IntegerProduct, LevelMap, Op, ProductKind, ProductOutput,
    QuantizedOp, Unary, Value, is_8_bit, reference,
};
use crate::tensor::{DType, Tensor, TensorType};

/// With the greatest sum that a fused product can have, this still fits int32.
const LARGEST_BIAS: f64 = 1e9;

/// A product's sums are lowered with the rescaling that reads them.
pub(super) fn is_sums(op: &Op) -> bool {
    matches!(op, Op::Quantized(QuantizedOp::Product(IntegerProduct { output: ProductOutput::Sums, .. })))
}

pub(super) fn conversion(elements: usize, affine: Affine) -> Quantize {
    Quantize { elements, scale: Bits::of(affine.scale), zero_point: affine.zero_point }
}

fn multiplier(real: f64) -> Result<Multiplier> {
    Multiplier::new(real).ok_or_else(|| unsupported!("a ratio of scales that is negative or over 2^30"))
}

/// What is subtracted from a level of `dtype` to make it the int8 that the chip keeps.
fn bias_of(dtype: DType) -> Result<i32> {
    if is_8_bit(dtype) { Ok(if dtype == DType::U8 { 128 } else { 0 }) } else { Err(unsupported!("{dtype}")) }
}

fn as_kept(affine: Affine, dtype: DType) -> Result<Affine> {
    Ok(Affine { zero_point: affine.zero_point - bias_of(dtype)?, ..affine })
}

/// The levels of `output` that an activation leaves.
fn levels(output: Affine, activation: Option<Unary>) -> Result<Levels> {
    let (min, max) = match activation {
        None => (f32::NEG_INFINITY, f32::INFINITY),
        Some(Unary::Clip { min, max, .. }) => (min, max),
        Some(other) => return Err(unsupported!("{other:?} between integer arithmetic and its quantisation")),
    };
    let [low, high] = [min, max].map(|bound| output.quantize(bound, DType::I8));
    Ok(Levels { zero_point: output.zero_point, low: low.min(high), high })
}

impl Lowering<'_> {
    pub fn quantized(&mut self, op: &QuantizedOp, inputs: &[Value], result: Value) -> Result<View> {
        let (x, shape) = (inputs[0], self.shape(result));
        match op {
            QuantizedOp::Quantize(Granularity::Tensor) => {
                let (x, affine) = (self.view(x)?, self.affine(inputs[1], inputs[2])?);
                self.builder.map(&x, 1, |_, elements| {
                    Ok(plain(conversion(elements, affine), portable::quantize_ties_even))
                })
            }
            QuantizedOp::Dequantize(Granularity::Tensor) => {
                let (x, affine) = (self.view(x)?, self.affine(inputs[1], inputs[2])?);
                self.builder
                    .map(&x, 4, |_, elements| Ok(plain(conversion(elements, affine), portable::dequantize)))
            }
            QuantizedOp::Product(product) if product.output == ProductOutput::Requantized => {
                let (requantization, factors) = self.requantization(product, inputs, shape)?;
                self.integer_product(product, inputs, &factors, &requantization, shape)
            }
            QuantizedOp::Product(_) => {
                Err(unsupported!("an integer product with no constant weights and scale"))
            }
            QuantizedOp::Map(LevelMap { binary: None, .. }) => {
                self.tabulated(&op.clone().into(), inputs, result)
            }
            &QuantizedOp::Map(LevelMap {
                input,
                binary: Some((binary, second)),
                activation,
                output,
                dtype,
            }) => {
                let affines = [as_kept(input, self.dtype(x))?, as_kept(second, self.dtype(inputs[1]))?];
                self.arithmetic(binary, inputs, affines, as_kept(output, dtype)?, activation)
            }
            QuantizedOp::AveragePool(pool) => self.average(pool, x, shape),
            QuantizedOp::Quantize(_) | QuantizedOp::Dequantize(_) => Err(unsupported!(
                "scales for each channel or block, except on the weights of an integer product"
            )),
            QuantizedOp::Range | QuantizedOp::DynamicScale | QuantizedOp::DynamicZeroPoint => {
                Err(unsupported!("dynamic quantisation"))
            }
        }
    }

    /// The numbers of a constant, which is `what`.
    fn numbers(&self, value: Value, what: &str) -> Result<Vec<f64>> {
        self.constant(value, what).map(Tensor::to_f64)
    }

    fn zero_point(&self, value: Value) -> Result<i32> {
        Ok(self.numbers(value, "a zero point")?[0] as i32 - bias_of(self.dtype(value))?)
    }

    fn affine(&self, scale: Value, zero_point: Value) -> Result<Affine> {
        Ok(Affine {
            scale: self.numbers(scale, "a scale")?[0] as f32,
            zero_point: self.zero_point(zero_point)?,
        })
    }

    /// Whether an elementwise function goes from 8 bits to 8 bits, and its other inputs are single constants.
    pub fn has_table(&self, inputs: &[Value], result: Value) -> bool {
        let is_setting =
            |&input: &Value| self.program.known(input).is_some_and(|own| own.ty().elements() == 1);
        [inputs[0], result].iter().all(|&value| is_8_bit(self.dtype(value)))
            && self.shape(inputs[0]) == self.shape(result)
            && inputs[1..].iter().all(is_setting)
    }

    /// A function that [has a table](Self::has_table), by what the host computes for each level.
    pub fn tabulated(&mut self, op: &Op, inputs: &[Value], result: Value) -> Result<View> {
        let (x, settings) = (inputs[0], inputs[1..].iter().filter_map(|&input| self.program.known(input)));
        let (input_bias, output_bias) = (bias_of(self.dtype(x))?, bias_of(self.dtype(result))?);
        let levels: Vec<_> = (-128..128).map(|level| (level + input_bias) as u8).collect();
        let levels = Tensor::from_bytes(&TensorType::new(self.dtype(x), [256])?, &levels)?;
        let outputs = reference::evaluate(op, &Vec::from_iter([&levels].into_iter().chain(settings)))?;
        let table = std::array::from_fn(|index| (i32::from(outputs.bytes()[index]) - output_bias) as i8);
        self.view(x).and_then(|x| self.builder.lookup(&x, &table))
    }

    /// The weights are multiplied by `factors`, of which there is one, or one for each channel.
    pub fn integer_product(
        &mut self,
        product: &IntegerProduct,
        inputs: &[Value],
        factors: &[f64],
        requantization: &Requantization,
        shape: &[usize],
    ) -> Result<View> {
        let own = product.inputs(inputs);
        let (weights, zero_point) = (self.constant(own.rhs, "weights")?, self.zero_point(own.lhs_zero)?);
        let (kind, zero): (&ProductKind, _) = (&product.kind, u32::from_le_bytes([zero_point as u8; 4]));
        let product = self
            .operand(own.lhs)
            .and_then(|x| self.builder.product(kind, x, weights.shape(), shape.len(), zero))?;

        let (is_signed, levels) = (weights.dtype() == DType::I8, product.in_order(weights.bytes()));
        let zero_points = self.numbers(own.rhs_zero, "a zero point")?;
        let parameters = zero_points.iter().cycle().zip(factors.iter().cycle());
        let filters = levels.chunks(levels.len() / product.output_channels).zip(parameters);
        let centred = filters.flat_map(|(filter, (&zero_point, &factor))| {
            let level = move |byte: u8| if is_signed { f64::from(byte as i8) } else { f64::from(byte) };
            filter.iter().map(move |&byte| i8::try_from(((level(byte) - zero_point) * factor).round() as i32))
        });
        let weights = centred
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| unsupported!("weights that do not fit int8 once their zero point is taken off"))?;
        self.builder.integer_product(&product, &weights, zero_point, requantization, shape)
    }

    /// Also gives a factor for each channel's weights. A channel that training has left with tiny ones has a bias past
    /// int32 at its own scale, so it takes a coarser one.
    fn requantization(
        &self,
        product: &IntegerProduct,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<(Requantization, Vec<f64>)> {
        let (own, channels) = (product.inputs(inputs), shape[product.kind.channel_axis(shape.len())]);
        let (Some(scale), Some(output_zero)) = (own.scale, own.output_zero) else {
            unreachable!("a requantised product has both")
        };
        let mut scales = Vec::from_iter(self.numbers(scale, "a scale")?.into_iter().cycle().take(channels));
        let mut biases = own.bias.map_or(Ok(vec![0.0; channels]), |bias| self.numbers(bias, "a bias"))?;
        let mut factors = vec![1.0; channels];
        if own.bias.is_some_and(|bias| self.dtype(bias) != DType::I32) {
            for ((bias, scale), factor) in biases.iter_mut().zip(&mut scales).zip(&mut factors) {
                let finest = bias.abs() / LARGEST_BIAS;
                if scale.abs() < finest {
                    (*factor, *scale) = (*scale / finest, finest);
                }
                *bias = (*bias / *scale).round();
            }
        }
        // The product's scales and its clip are in the output's levels already.
        let output = levels(
            Affine { scale: 1.0, zero_point: self.zero_point(output_zero)? },
            product.epilogue.activation,
        )?;
        let multipliers = scales.into_iter().map(multiplier).collect::<Result<_>>()?;
        let biases = biases.into_iter().map(|bias| bias as i32).collect();
        Ok((Requantization { biases, multipliers, output }, factors))
    }

    /// A sum, a difference or a product of two inputs of one shape.
    fn arithmetic(
        &mut self,
        binary: Binary,
        inputs: &[Value],
        [a, b]: [Affine; 2],
        output: Affine,
        activation: Option<Unary>,
    ) -> Result<View> {
        let (first, second, shape) = (self.view(inputs[0])?, self.view(inputs[1])?, self.shape(inputs[0]));
        let ([a_scale, b_scale, output_scale], output) =
            ([a, b, output].map(|own| f64::from(own.scale)), levels(output, activation)?);
        if binary == Binary::Mul {
            let scale = multiplier(a_scale * b_scale / output_scale)?;
            return self.builder.mul([(&first, a.zero_point), (&second, b.zero_point)], shape, scale, output);
        }
        let common = 2.0 * a_scale.max(b_scale);
        let addend = |own: Affine, sign| {
            multiplier(f64::from(own.scale) / common).map(|multiplier| Addend {
                zero_point: own.zero_point,
                multiplier,
                sign,
            })
        };
        let operands =
            [(&first, addend(a, 1)?), (&second, addend(b, if binary == Binary::Sub { -1 } else { 1 })?)];
        let scale = common / (f64::from(1 << Addend::SHIFT) * output_scale);
        if scale >= 1.0 {
            return Err(unsupported!("a sum whose scale is a millionth of its terms'"));
        }
        self.builder.add(operands, shape, multiplier(scale)?, output)
    }

    fn average(&mut self, pool: &AveragePool, x: Value, shape: &[usize]) -> Result<View> {
        let (input, output) = (as_kept(pool.input, self.dtype(x))?, as_kept(pool.output, pool.dtype)?);
        let images = self.operand(x).and_then(|x| self.builder.images(x, &pool.window, None))?;
        if let Some(divisor) = common_divisor(&pool.window, pool.count_padding)? {
            let scale = multiplier(f64::from(input.scale) / f64::from(output.scale) / divisor as f64)?;
            return self.builder.mean(
                &images,
                input.zero_point,
                scale,
                Levels::all(output.zero_point),
                shape,
            );
        }
        let means = self.builder.average_pool(&images, ANY_LEVEL, shape)?;
        let rescaled = |index| output.quantize(input.dequantize(index as i32 - 128), DType::I8) as i8;
        self.builder.lookup(&means, &std::array::from_fn(rescaled))
    }
}
