//! The errors of values that a kernel cannot take, which every device words alike.

use crate::error::{Error, invalid};

#[cold]
pub(crate) fn index(index: i64, len: i64) -> Error {
    invalid!("index {index} is out of range for an axis of length {len}")
}

#[cold]
pub(crate) fn label(label: i64, classes: i64) -> Error {
    invalid!("label {label} is out of range for {classes} classes, numbered from 0")
}

#[cold]
pub(crate) fn divisor() -> Error {
    invalid!("an integer is divided by zero")
}
