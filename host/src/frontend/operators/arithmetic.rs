//! Elementwise operators and matrix products.

use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Epilogue, Op, Unary, Value};
use crate::tensor::{DType, PerAxis};

pub(super) const OPERATORS: &[Definition] = &[
    define("Abs", abs),
    define("Add", |c| binary(c, Binary::Add)),
    define("And", |c| logical(c, Binary::Min)),
    define("Cast", cast),
    define("CastLike", cast_like),
    define("Ceil", |c| unary(c, Unary::Ceil)),
    define("Clip", clip),
    define("Div", |c| binary(c, Binary::Div)),
    define("Elu", |c| c.attribute_or("alpha", 1.0).and_then(|alpha| unary(c, Unary::Elu { alpha }))),
    define("Equal", |c| binary(c, Binary::Equal)),
    define("Erf", erf),
    define("Exp", |c| unary(c, Unary::Exp)),
    define("Floor", |c| unary(c, Unary::Floor)),
    define("Gelu", gelu),
    define("Gemm", gemm),
    define("Greater", |c| swapped(c, Binary::Less)),
    define("GreaterOrEqual", |c| swapped(c, Binary::LessOrEqual)),
    define("HardSigmoid", hard_sigmoid),
    define("HardSwish", |c| unary(c, Unary::HardSwish)),
    define("IsInf", is_inf),
    define("IsNaN", |c| c.input(0).and_then(|x| c.binary(Binary::NotEqual, x, x))),
    define("LeakyRelu", |c| {
        c.attribute_or("alpha", 0.01).and_then(|alpha| unary(c, Unary::LeakyRelu { alpha }))
    }),
    define("Less", |c| binary(c, Binary::Less)),
    define("LessOrEqual", |c| binary(c, Binary::LessOrEqual)),
    define("Log", |c| unary(c, Unary::Log)),
    define("MatMul", matmul),
    define("Max", |c| variadic(c, Binary::Max)),
    define("Min", |c| variadic(c, Binary::Min)),
    define("Mish", mish),
    define("Mod", modulo),
    define("Mul", |c| binary(c, Binary::Mul)),
    define("Neg", neg),
    define("Not", not),
    define("Or", |c| logical(c, Binary::Max)),
    define("PRelu", prelu),
    define("Pow", pow),
    define("Reciprocal", |c| unary(c, Unary::Reciprocal)),
    define("Relu", relu),
    define("Round", |c| unary(c, Unary::Round)),
    define("Selu", selu),
    define("Sigmoid", |c| unary(c, Unary::Sigmoid)),
    define("Sign", sign),
    define("Softplus", |c| unary(c, Unary::Softplus)),
    define("Sqrt", |c| unary(c, Unary::Sqrt)),
    define("Sub", |c| binary(c, Binary::Sub)),
    define("Sum", |c| variadic(c, Binary::Add)),
    define("Where", select),
    define("Xor", |c| logical(c, Binary::NotEqual)),
];

pub fn unary(c: &mut Call<'_>, unary: Unary) -> Result<Value> {
    let x = c.input(0)?;
    c.unary(unary, x)
}

pub fn binary(c: &mut Call<'_>, binary: Binary) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    c.binary(binary, a, b)
}

pub fn swapped(c: &mut Call<'_>, binary: Binary) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    c.binary(binary, b, a)
}

pub fn variadic(c: &mut Call<'_>, binary: Binary) -> Result<Value> {
    let inputs = c.variadic()?;
    inputs[1..].iter().try_fold(inputs[0], |a, &b| c.binary(binary, a, b))
}

pub fn logical(c: &mut Call<'_>, operation: Binary) -> Result<Value> {
    let a = c.input(0)?;
    ensure!(c.dtype(a) == DType::Bool, "an input is {}, where bool is needed", c.dtype(a));
    binary(c, operation)
}

pub fn not(c: &mut Call<'_>) -> Result<Value> {
    let (x, no) = (c.input(0)?, c.scalar(false));
    c.binary(Binary::Equal, x, no)
}

pub fn select(c: &mut Call<'_>) -> Result<Value> {
    let (condition, yes, no) = (c.input(0)?, c.input(1)?, c.input(2)?);
    c.select(condition, yes, no)
}

pub fn neg(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.dtype(x) == DType::F32 {
        return c.unary(Unary::Neg, x);
    }
    let zero = c.zero(x)?;
    c.binary(Binary::Sub, zero, x)
}

pub fn abs(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.dtype(x) == DType::F32 {
        return c.unary(Unary::Abs, x);
    }
    let negated = neg(c)?;
    c.binary(Binary::Max, x, negated)
}

pub fn relu(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.dtype(x) == DType::F32 {
        return c.unary(Unary::RELU, x);
    }
    let zero = c.zero(x)?;
    c.binary(Binary::Max, x, zero)
}

pub fn sign(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let zero = c.zero(x)?;
    let (is_positive, is_negative) = (c.binary(Binary::Less, zero, x)?, c.binary(Binary::Less, x, zero)?);
    let (plus, minus) = (c.cast(is_positive, c.dtype(x))?, c.cast(is_negative, c.dtype(x))?);
    let sign = c.binary(Binary::Sub, plus, minus)?;
    if c.dtype(x) != DType::F32 {
        return Ok(sign);
    }
    // Only comparisons read `x`, so no gradient reaches it.
    let (is_nan, nan) = (c.binary(Binary::NotEqual, x, x)?, c.scalar(f32::NAN));
    c.select(is_nan, nan, sign)
}

pub fn is_inf(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let mut equals = |attribute, infinity| {
        // Nothing equals NaN.
        let sought = if c.flag(attribute, true)? { infinity } else { f32::NAN };
        c.with_float(Binary::Equal, x, sought)
    };
    let (low, high) =
        (equals("detect_negative", f32::NEG_INFINITY)?, equals("detect_positive", f32::INFINITY)?);
    c.binary(Binary::Max, low, high)
}

pub fn mish(c: &mut Call<'_>) -> Result<Value> {
    let (x, soft) = (c.input(0)?, unary(c, Unary::Softplus)?);
    let gate = c.unary(Unary::Tanh, soft)?;
    c.binary(Binary::Mul, x, gate)
}

pub fn selu(c: &mut Call<'_>) -> Result<Value> {
    let (alpha, gamma) = (c.attribute_or("alpha", 1.673_263_2)?, c.attribute_or("gamma", 1.050_701)?);
    let elu = unary(c, Unary::Elu { alpha })?;
    c.with_float(Binary::Mul, elu, gamma)
}

pub fn erf(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let float = c.cast(x, DType::F32)?;
    let result = c.unary(Unary::Erf, float)?;
    c.cast(result, c.dtype(x))
}

pub fn gelu(c: &mut Call<'_>) -> Result<Value> {
    let form = c.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?;
    unary(c, form)
}

pub fn hard_sigmoid(c: &mut Call<'_>) -> Result<Value> {
    let (alpha, beta) = (c.attribute_or("alpha", 0.2)?, c.attribute_or("beta", 0.5)?);
    unary(c, Unary::HardSigmoid { alpha, beta })
}

pub fn prelu(c: &mut Call<'_>) -> Result<Value> {
    let (x, result) = (c.input(0)?, binary(c, Binary::PRelu)?);
    ensure!(c.shape(result) == c.shape(x), "the slope does not broadcast to {:?}", c.shape(x));
    Ok(result)
}

pub fn modulo(c: &mut Call<'_>) -> Result<Value> {
    let operation = if c.flag("fmod", false)? { Binary::Remainder } else { Binary::Modulo };
    binary(c, operation)
}

pub fn clip(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.opset() < 11 {
        let (min, max) = (c.attribute_or("min", f32::MIN)?, c.attribute_or("max", f32::MAX)?);
        return c.unary(clamp(min, max), x);
    }
    let (low, high) = (c.optional(1), c.optional(2));
    let known =
        |bound: Option<Value>, absent| bound.map_or(Some(absent), |bound| c.program.known_scalar(bound));
    if let (DType::F32, Some(min), Some(max)) =
        (c.dtype(x), known(low, f32::NEG_INFINITY), known(high, f32::INFINITY))
    {
        return c.unary(clamp(min, max), x);
    }
    [(Binary::Max, low), (Binary::Min, high)].into_iter().try_fold(x, |x, (limit, bound)| match bound {
        Some(bound) => c.reshape(bound, []).and_then(|bound| c.binary(limit, x, bound)),
        None => Ok(x),
    })
}

/// PyTorch's `clamp` passes its gradient at a bound. Its ReLU6 and Hardtanh do not, and only their bounds tell them apart.
fn clamp(min: f32, max: f32) -> Unary {
    let is_activation = [(0.0, 6.0), (-1.0, 1.0)].contains(&(min, max));
    Unary::Clip { min, max, is_closed: min <= max && !is_activation }
}

pub fn pow(c: &mut Call<'_>) -> Result<Value> {
    let (base, exponent) = (c.input(0)?, c.input(1)?);
    if !c.dtype(exponent).is_integer() {
        return power(c, base, exponent);
    }
    if c.dtype(base) != DType::F32 {
        let dtype = c.dtype(base);
        let common = if dtype.is_integer() && dtype != c.dtype(exponent) { DType::I64 } else { dtype };
        let (base, exponent) = (c.cast(base, common)?, c.cast(exponent, common)?);
        return c.binary(Binary::Pow, base, exponent).and_then(|power| c.cast(power, dtype));
    }
    let (exponent, rounded) = (c.cast(exponent, DType::I64)?, c.cast(exponent, DType::F32)?);
    let result = power(c, base, rounded)?;
    // A float drops the last digits of a large exponent, and those decide the sign.
    let dropped = c.cast(rounded, DType::I64).and_then(|kept| c.binary(Binary::Sub, exponent, kept))?;
    if c.program.known(dropped).is_some_and(|dropped| dropped.iter_f64().all(|rest| rest == 0.0)) {
        return Ok(result);
    }
    let (is_negative, dropped) = (c.with_float(Binary::Less, base, 0.0)?, c.cast(dropped, DType::F32)?);
    let (minus_one, one) = (c.scalar(-1f32), c.scalar(1f32));
    let sign = c.select(is_negative, minus_one, one).and_then(|unit| c.binary(Binary::Pow, unit, dropped))?;
    c.binary(Binary::Mul, result, sign)
}

fn power(c: &mut Call<'_>, base: Value, exponent: Value) -> Result<Value> {
    let is_plain = c.dtype(base) == DType::F32 && c.rank(exponent) <= c.rank(base);
    match c.program.known_scalar(exponent).filter(|_| is_plain) {
        Some(2.0) => c.binary(Binary::Mul, base, base),
        Some(3.0) => c.binary(Binary::Mul, base, base).and_then(|square| c.binary(Binary::Mul, square, base)),
        _ => c.binary(Binary::Pow, base, exponent),
    }
}

pub fn cast(c: &mut Call<'_>) -> Result<Value> {
    let dtype = DType::from_onnx(c.required("to")?)?;
    cast_to(c, dtype)
}

pub fn cast_like(c: &mut Call<'_>) -> Result<Value> {
    let like = c.input(1)?;
    cast_to(c, c.dtype(like))
}

fn cast_to(c: &mut Call<'_>, dtype: DType) -> Result<Value> {
    // These two affect only 8-bit floats.
    c.attribute::<i64>("saturate")?;
    c.attribute::<String>("round_mode")?;
    let x = c.input(0)?;
    c.cast(x, dtype)
}

pub fn matmul(c: &mut Call<'_>) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    product(c, a, b, false)
}

fn product(c: &mut Call<'_>, a: Value, b: Value, transposed_rhs: bool) -> Result<Value> {
    let matmul = Op::MatMul { transposed_rhs, epilogue: Epilogue::default() };
    with_matrices(c, a, b, |c, a, b| c.apply(matmul, &[a, b]))
}

/// Applies `multiply`, which takes stacks of matrices, to operands that may be vectors.
pub fn with_matrices(
    c: &mut Call<'_>,
    a: Value,
    b: Value,
    multiply: impl FnOnce(&mut Call<'_>, Value, Value) -> Result<Value>,
) -> Result<Value> {
    if c.rank(a) > 1 && c.rank(b) > 1 {
        return multiply(c, a, b);
    }
    let (a_shape, b_shape) = (c.shape(a), c.shape(b));
    ensure!(!a_shape.is_empty() && !b_shape.is_empty(), "a scalar is not a matrix");
    // A vector is a matrix with one row on the left, or one column on the right, which the result loses.
    let a = if let [len] = a_shape[..] { c.reshape(a, [1, len])? } else { a };
    let b = if let [len] = b_shape[..] { c.reshape(b, [len, 1])? } else { b };
    let result = multiply(c, a, b)?;
    let mut shape = c.shape(result);
    if a_shape.len() == 1 {
        shape.remove(shape.len() - 2);
    }
    if b_shape.len() == 1 {
        shape.pop();
    }
    c.reshape(result, shape)
}

pub fn gemm(c: &mut Call<'_>) -> Result<Value> {
    let (mut a, b) = (c.input(0)?, c.input(1)?);
    let mut order: PerAxis<_> = (0..c.rank(a)).collect();
    let are_matrices = c.rank(b) == 2 && (order.len() == 2 || c.opset() >= 29);
    ensure!(are_matrices, "{:?} and {:?} are not both matrices", c.shape(a), c.shape(b));
    if let (true, [.., rows, columns]) = (c.flag("transA", false)?, &mut order[..]) {
        std::mem::swap(rows, columns);
        a = c.transpose(a, order)?;
    }
    let transposed_rhs = c.flag("transB", false)?;
    let alpha = c.attribute_or("alpha", 1.0)?;
    let beta = c.attribute_or("beta", 1.0)?;
    let result = product(c, a, b, transposed_rhs)?;
    let result = scaled(c, result, alpha)?;
    let Some(addend) = c.optional(2).filter(|_| beta != 0.0) else { return Ok(result) };
    let addend = scaled(c, addend, beta)?;
    let sum = c.binary(Binary::Add, result, addend)?;
    ensure!(
        c.shape(sum) == c.shape(result),
        "{:?} does not broadcast to {:?}",
        c.shape(addend),
        c.shape(result)
    );
    Ok(sum)
}

fn scaled(c: &mut Call<'_>, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    ensure!(c.dtype(x) == DType::F32 || factor.fract() == 0.0, "integers cannot be scaled by {factor}");
    let factor = c.scalar(factor);
    let factor = c.cast(factor, c.dtype(x))?;
    c.binary(Binary::Mul, x, factor)
}
