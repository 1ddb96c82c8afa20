//! Operators on the bits of integers.

use super::arithmetic::binary;
use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, invalid};
use crate::ir::{Binary, Bitwise, Value};

pub(super) const OPERATORS: &[Definition] = &[
    define("BitShift", shift),
    define("BitwiseAnd", |c| binary(c, Binary::Bitwise(Bitwise::And))),
    define("BitwiseNot", not),
    define("BitwiseOr", |c| binary(c, Binary::Bitwise(Bitwise::Or))),
    define("BitwiseXor", |c| binary(c, Binary::Bitwise(Bitwise::Xor))),
];

fn not(c: &mut Call<'_>) -> Result<Value> {
    let (x, ones) = (c.input(0)?, c.scalar(-1i64));
    let ones = c.cast(ones, c.dtype(x))?;
    c.binary(Binary::Bitwise(Bitwise::Xor), x, ones)
}

fn shift(c: &mut Call<'_>) -> Result<Value> {
    let shift = match c.required::<String>("direction")?.as_str() {
        "LEFT" => Bitwise::ShiftLeft,
        "RIGHT" => Bitwise::ShiftRight,
        other => return Err(invalid!("the direction is {other:?}, where \"LEFT\" or \"RIGHT\" is needed")),
    };
    binary(c, Binary::Bitwise(shift))
}
