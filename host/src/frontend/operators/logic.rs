//! Comparisons, and operators on bools.

use super::arithmetic::{binary, operands};
use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Definition] = &[
    define("And", |c| logical(c, Binary::Min)),
    define("Equal", |c| binary(c, Binary::Equal)),
    define("Greater", |c| swapped(c, Binary::Less)),
    define("GreaterOrEqual", |c| swapped(c, Binary::LessOrEqual)),
    define("IsInf", is_inf),
    define("IsNaN", |c| c.input(0).and_then(|x| c.binary(Binary::NotEqual, x, x))),
    define("Less", |c| binary(c, Binary::Less)),
    define("LessOrEqual", |c| binary(c, Binary::LessOrEqual)),
    define("Not", not),
    define("Or", |c| logical(c, Binary::Max)),
    define("Where", select),
    define("Xor", |c| logical(c, Binary::NotEqual)),
];

fn swapped(c: &mut Call<'_>, binary: Binary) -> Result<Value> {
    let (a, b) = operands(c)?;
    c.binary(binary, b, a)
}

fn logical(c: &mut Call<'_>, operation: Binary) -> Result<Value> {
    let a = c.input(0)?;
    ensure!(c.dtype(a) == DType::Bool, "an input is {}, where bool is needed", c.dtype(a));
    binary(c, operation)
}

fn not(c: &mut Call<'_>) -> Result<Value> {
    let (x, no) = (c.input(0)?, c.scalar(false));
    c.binary(Binary::Equal, x, no)
}

fn select(c: &mut Call<'_>) -> Result<Value> {
    let (condition, yes, no) = (c.input(0)?, c.input(1)?, c.input(2)?);
    c.select(condition, yes, no)
}

fn is_inf(c: &mut Call<'_>) -> Result<Value> {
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
