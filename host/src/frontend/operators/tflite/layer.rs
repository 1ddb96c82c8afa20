//! What a TFLite file says of an operator's tensors, and the steps that many operators share.

use std::sync::Arc;

use anabranch_micro::fixed_point::{Levels, Multiplier, quantize};

use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::operators::call::{Call, counts};
use crate::ir::{Affine, FixedPointOp, Unary, Value, is_8_bit, levels};
use crate::tensor::{DType, PerAxis, RANK_LIMIT, Shape, TensorType};

/// The least and the greatest number that an activation lets through.
pub type Bounds = [f32; 2];

pub const UNBOUNDED: Bounds = [f32::NEG_INFINITY, f32::INFINITY];
pub const RELU: Bounds = [0.0, f32::INFINITY];
pub const RELU_N1_TO_1: Bounds = [-1.0, 1.0];
pub const RELU6: Bounds = [0.0, 6.0];

pub struct Layer {
    /// Of each input, and then of the output. A tensor that has no single scale has 0.
    scales: Vec<f32>,
    zero_points: Vec<i64>,
    /// Of the output.
    pub dtype: DType,
    /// Likewise. After a reshape, one length may be -1.
    shape: PerAxis<i64>,
    /// The fused activation.
    pub bounds: Bounds,
}

impl Layer {
    /// Has `define` spell the operator out, and holds the result to the output's declaration. Axes of length 1 may come
    /// and go, which is all that options such as `keep_dims` decide.
    pub fn emit(c: &mut Call<'_>, define: fn(&mut Call<'_>, &Self) -> Result<Value>) -> Result<Value> {
        let layer = Self::read(c)?;
        let y = define(c, &layer)?;
        let made = c.ty(y);
        let declared = TensorType::new(layer.dtype, layer.shape_for(made.elements())?)?;
        let lengths = |ty: &TensorType| Shape::from_iter(ty.shape().iter().copied().filter(|&len| len != 1));
        let agrees = made.dtype() == declared.dtype() && lengths(made) == lengths(&declared);
        ensure!(agrees, "the output is {made}, but is declared as {declared}");
        c.reshape(y, declared.shape())
    }

    fn read(c: &mut Call<'_>) -> Result<Self> {
        let bounds = match c.attribute_or("fused_activation_function", 0i64)? {
            0 => UNBOUNDED,
            1 => RELU,
            2 => RELU_N1_TO_1,
            3 => RELU6,
            other => {
                return Err(unsupported!("fused activation {other} is not supported; only the Relus are"));
            }
        };
        Ok(Self {
            scales: c.required("scales")?,
            zero_points: c.required("zero_points")?,
            dtype: DType::from_onnx(c.required("output_type")?)?,
            shape: c.required("output_shape")?,
            bounds,
        })
    }

    /// The output's declared shape, where a length of -1 takes what is left of so many elements.
    pub fn shape_for(&self, elements: usize) -> Result<Shape> {
        ensure!(self.shape.len() <= RANK_LIMIT, "the output has more than {RANK_LIMIT} dimensions");
        let mut lengths = self.shape.clone();
        let open = lengths.iter().position(|&len| len == -1);
        open.into_iter().for_each(|axis| lengths[axis] = 1);
        let mut shape = counts("a length of the output", &lengths, 0)?;
        if let Some(axis) = open {
            shape[axis] = elements / TensorType::new(self.dtype, &shape)?.elements().max(1);
        }
        Ok(shape)
    }

    /// Whether it computes in int8.
    pub fn is_quantized(&self) -> bool {
        self.dtype == DType::I8
    }

    /// The scale and the zero point of an input.
    pub fn input(&self, c: &mut Call<'_>, position: usize) -> Result<Affine> {
        let x = c.input(position)?;
        self.affine(position, c.dtype(x), format_args!("input {position}"))
    }

    pub fn output(&self) -> Result<Affine> {
        self.affine(self.scales.len() - 1, self.dtype, format_args!("the output"))
    }

    fn affine(&self, operand: usize, dtype: DType, what: std::fmt::Arguments<'_>) -> Result<Affine> {
        let (scale, zero_point) = (self.scales[operand], self.zero_points[operand]);
        ensure!(is_8_bit(dtype), "{what} is {dtype}, where 8 bits are needed");
        ensure!(scale > 0.0 && scale.is_finite(), "{what} lacks a single scale that is positive and finite");
        let level = i32::try_from(zero_point).ok().filter(|level| levels(dtype).contains(level));
        Ok(Affine {
            scale,
            zero_point: level.ok_or_else(|| invalid!("{what} has the zero point {zero_point}"))?,
        })
    }

    /// The output's zero point, which is 0 if it has none.
    pub fn zero_point(&self) -> i64 {
        if is_8_bit(self.dtype) { self.zero_points[self.zero_points.len() - 1] } else { 0 }
    }

    /// Fails unless the levels of an input, which are copied, mean the same numbers in the output.
    pub fn check_same_levels(&self, input: usize, scale_tolerance: f32) -> Result<()> {
        let [own, output] = [input, self.scales.len() - 1].map(|at| (self.scales[at], self.zero_points[at]));
        if !is_8_bit(self.dtype) || ((own.0 - output.0).abs() <= scale_tolerance && own.1 == output.1) {
            return Ok(());
        }
        Err(unsupported!("input {input} has the scale and zero point {own:?}, and the output {output:?}"))
    }

    /// The output's zero point, with the levels that the fused activation lets through.
    pub fn levels(&self) -> Result<Levels> {
        Ok(levels_within(self.output()?, self.bounds))
    }

    /// Applies the fused activation as an operator of its own.
    pub fn activate(&self, c: &mut Call<'_>, y: Value) -> Result<Value> {
        let [min, max] = self.bounds;
        match c.dtype(y) {
            _ if self.bounds == UNBOUNDED => Ok(y),
            DType::F32 => c.unary(Unary::clip(min, max), y),
            DType::I8 => clamp(c, y, self.levels()?),
            other => Err(unsupported!("a fused activation of {other} is not supported")),
        }
    }
}

pub fn levels_within(Affine { scale, zero_point }: Affine, bounds: Bounds) -> Levels {
    let [low, high] = bounds.map(|bound| quantize(bound, scale, zero_point).into());
    Levels { zero_point, low, high }
}

pub fn multiplier(real: f64) -> Result<Multiplier> {
    Multiplier::new(real).ok_or_else(|| invalid!("the scales give a multiplier of {real}, outside 0 to 2^30"))
}

/// From levels of one scale to those of another.
pub fn rescaling(from: Affine, to: Affine) -> Result<Multiplier> {
    multiplier(f64::from(from.scale) / f64::from(to.scale))
}

pub fn clamp(c: &mut Call<'_>, x: Value, Levels { low, high, .. }: Levels) -> Result<Value> {
    lookup(c, x, DType::I8, |level| level.clamp(low, high))
}

/// Applies a function of one level by a table. The result saturates to `dtype`.
pub fn lookup(c: &mut Call<'_>, x: Value, dtype: DType, function: impl Fn(i32) -> i32) -> Result<Value> {
    let (input_dtype, (low, high)) = (c.dtype(x), levels(dtype).into_inner());
    let table: [u8; 256] = std::array::from_fn(|byte| {
        let level = if input_dtype == DType::I8 { i32::from(byte as i8) } else { byte as i32 };
        function(level).clamp(low, high) as u8
    });
    if dtype == input_dtype && table.into_iter().eq(0..=u8::MAX) {
        return Ok(x);
    }
    c.apply(FixedPointOp::Lookup { table: Arc::new(table), dtype }.into(), &[x])
}
