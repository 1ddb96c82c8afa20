//! Operators that draw random numbers.

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use super::indexing::count_at_most;
use crate::error::{Result, ensure, invalid};
use crate::ir::{Binary, Distribution, Op, Random, RowOp, Value};
use crate::tensor::{DType, PerAxis, Tensor, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("Bernoulli", bernoulli),
    define("Dropout", dropout).settings(&[1, 2]),
    define("Multinomial", multinomial),
    define("RandomNormal", |c| stated_type(c).and_then(|ty| normal(c, &ty))),
    define("RandomNormalLike", |c| input_type(c).and_then(|ty| normal(c, &ty))),
    define("RandomUniform", |c| stated_type(c).and_then(|ty| uniform(c, &ty))),
    define("RandomUniformLike", |c| input_type(c).and_then(|ty| uniform(c, &ty))),
];

fn stated_type(c: &mut Call<'_>) -> Result<TensorType> {
    let shape = counts("a dimension", &c.required::<PerAxis<i64>>("shape")?, 0)?;
    TensorType::new(c.dtype_or("dtype", DType::F32)?, shape)
}

/// The input's type, but with the elements that the node states, if it does.
fn input_type(c: &mut Call<'_>) -> Result<TensorType> {
    let like = c.input(0)?;
    TensorType::new(c.dtype_or("dtype", c.dtype(like))?, c.shape(like))
}

/// A node with no `seed` gets one from its name and its place, so that no two draw alike.
fn draw(c: &mut Call<'_>, distribution: Distribution, seed: Option<i64>, ty: TensorType) -> Result<Value> {
    let own_seed = || crc32fast::hash(&[c.name.as_bytes(), &c.program.value_count().to_le_bytes()].concat());
    let seed = seed.map_or_else(own_seed, |seed| seed as u32);
    let counter = c.program.draw_counter();
    c.apply(Op::Random(Random { distribution, seed, ty }), &[counter])
}

/// Draws as the node's `seed` says, in a precision that suffices for `ty`.
fn draw_for(c: &mut Call<'_>, distribution: Distribution, ty: &TensorType) -> Result<Value> {
    ensure!(ty.dtype().is_float(), "the numbers are {}, where floats are needed", ty.dtype());
    let seed = c.attribute::<f32>("seed")?.map(|seed| seed as i64);
    let dtype = if ty.dtype().is_half() { DType::F32 } else { ty.dtype() };
    draw(c, distribution, seed, TensorType::new(dtype, ty.shape())?)
}

fn normal(c: &mut Call<'_>, ty: &TensorType) -> Result<Value> {
    let mut x = draw_for(c, Distribution::Normal, ty)?;
    for (binary, attribute, neutral) in [(Binary::Mul, "scale", 1f32), (Binary::Add, "mean", 0.0)] {
        let operand = c.attribute_or(attribute, neutral)?;
        if operand != neutral {
            x = c.with_float(binary, x, operand)?;
        }
    }
    c.cast(x, ty.dtype())
}

fn uniform(c: &mut Call<'_>, ty: &TensorType) -> Result<Value> {
    let (low, high) = (c.attribute_or("low", 0f32)?, c.attribute_or("high", 1f32)?);
    let unit = draw_for(c, Distribution::Uniform, ty)?;
    let width = c.scalar_like(unit, high).and_then(|high| c.with_float(Binary::Sub, high, low))?;
    let x = c.binary(Binary::Mul, unit, width).and_then(|offset| c.with_float(Binary::Add, offset, low))?;
    c.cast(x, ty.dtype())
}

fn bernoulli(c: &mut Call<'_>) -> Result<Value> {
    let (probabilities, dtype) = (c.input(0)?, input_type(c)?.dtype());
    let unit = draw_for(c, Distribution::Uniform, &c.ty(probabilities).clone())?;
    let is_one = c.binary(Binary::Less, unit, probabilities)?;
    c.cast(is_one, dtype)
}

fn multinomial(c: &mut Call<'_>) -> Result<Value> {
    let (logits, samples) = (c.input(0)?, count("sample_size", c.attribute_or("sample_size", 1)?, 0)?);
    let [rows, classes @ (1..)] = c.shape(logits)[..] else {
        return Err(invalid!("the input {:?} is not a matrix of one or more classes", c.shape(logits)));
    };
    let probabilities =
        c.apply(Op::Row(RowOp::Softmax), &[logits]).and_then(|narrow| c.cast(narrow, DType::F64))?;
    let bounds = c.apply(Op::Row(RowOp::CumSum { exclusive: false, reverse: false }), &[probabilities])?;
    let total = c.slice(bounds, 1, classes - 1..classes)?;
    let unit = draw_for(c, Distribution::Uniform, &TensorType::new(DType::F64, [rows, samples])?)?;
    let drawn = c.binary(Binary::Mul, unit, total).and_then(|sought| count_at_most(c, bounds, sought))?;
    c.dtype_or("dtype", DType::I32).and_then(|dtype| c.cast(drawn, dtype))
}

fn dropout(c: &mut Call<'_>) -> Result<Value> {
    // Before opset 12 nothing in a model could ask for training, and runtimes ignore these.
    c.attribute::<f32>("ratio")?;
    c.attribute::<i64>("is_test")?;
    let (x, seed) = (c.input(0)?, c.attribute("seed")?);
    let only = |tensor: Tensor| tensor.iter_f64().next();
    let is_training = c.optional_setting(2)?.and_then(only).is_some_and(|mode| mode != 0.0);
    let ratio = if is_training { c.optional_setting(1)?.and_then(only).unwrap_or(0.5) as f32 } else { 0.0 };
    ensure!((0.0..1.0).contains(&ratio), "the ratio is {ratio}, outside the range from 0 to below 1");
    if ratio == 0.0 {
        if c.node.output_count > 1 {
            let kept = if c.opset() < 10 { c.scalar_like(x, 1.0)? } else { c.scalar(true) };
            c.node.further_outputs = vec![c.expand(kept, c.shape(x))?];
        }
        return Ok(x);
    }
    let unit = draw(c, Distribution::NumpyUniform, seed, TensorType::new(DType::F32, c.shape(x))?)?;
    let threshold = c.scalar(ratio);
    let is_kept = c.binary(Binary::LessOrEqual, threshold, unit)?;
    c.node.further_outputs = vec![is_kept];
    let factors =
        c.cast(is_kept, c.dtype(x)).and_then(|mask| c.with_float(Binary::Div, mask, 1.0 - ratio))?;
    c.binary(Binary::Mul, x, factors)
}
