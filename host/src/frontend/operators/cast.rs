//! Operators that change the element type.

use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, invalid};
use crate::ir::{Op, Value};
use crate::tensor::{DType, ElementType};

pub(super) const OPERATORS: &[Definition] =
    &[define("BitCast", bit_cast), define("Cast", cast), define("CastLike", cast_like)];

fn bit_cast(c: &mut Call<'_>) -> Result<Value> {
    let (x, dtype) = (c.input(0)?, DType::from_onnx(c.required("to")?)?);
    c.apply(Op::BitCast(dtype), &[x])
}

fn cast(c: &mut Call<'_>) -> Result<Value> {
    let code = if c.opset() < 6 { code_of(&c.required::<String>("to")?)? } else { c.required("to")? };
    cast_to(c, DType::from_onnx(code)?)
}

/// The number of the type that ONNX calls `name`.
fn code_of(name: &str) -> Result<i64> {
    let own_name = match name {
        "FLOAT" => "float32",
        "DOUBLE" => "float64",
        other => other,
    };
    let element = ElementType::find(|element| element.name.eq_ignore_ascii_case(own_name));
    element.map(|element| element.onnx.into()).ok_or_else(|| invalid!("{name:?} is not an element type"))
}

fn cast_like(c: &mut Call<'_>) -> Result<Value> {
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
