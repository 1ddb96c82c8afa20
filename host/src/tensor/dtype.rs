//! Element types.

use std::fmt;

use super::Storage;
use crate::error::{Result, invalid, unsupported};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `f32`
    F32,
    /// `i64`
    I64,
    /// `i32`
    I32,
    /// `bool`, one byte each
    Bool,
}

impl DType {
    /// The size of one element in bytes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::Bool => 1,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::I64 | Self::I32)
    }

    /// The type with this number in ONNX files.
    pub(crate) fn from_onnx(code: i64) -> Result<Self> {
        let (name, advice) = match code {
            1 => return Ok(Self::F32),
            6 => return Ok(Self::I32),
            7 => return Ok(Self::I64),
            9 => return Ok(Self::Bool),
            10 | 16 => (
                if code == 10 { "float16" } else { "bfloat16" },
                "half-precision (fp16) models are not supported yet; export as float32",
            ),
            2 | 3 => (
                if code == 2 { "uint8" } else { "int8" },
                "8-bit and quantised models are not supported yet; export as float32",
            ),
            17..=26 => {
                ("a type of 8 bits or fewer", "quantised models are not supported yet; export as float32")
            }
            4 | 5 | 8 | 11..=15 => {
                let names = [
                    "uint16",
                    "int16",
                    "",
                    "",
                    "string",
                    "",
                    "",
                    "float64",
                    "uint32",
                    "uint64",
                    "complex64",
                    "complex128",
                ];
                (names[code as usize - 4], "only float32, int64, int32 and bool are supported")
            }
            _ => return Err(invalid!("{code} is not an element type")),
        };
        Err(unsupported!("the element type is {name}: {advice}"))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "float32",
            Self::I64 => "int64",
            Self::I32 => "int32",
            Self::Bool => "bool",
        })
    }
}

pub(super) mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {
        fn store(values: Vec<Self>) -> super::Storage;
    }
}

/// A Rust type that a tensor can hold: `f32`, `i64`, `i32` or `bool`.
pub trait Element: sealed::Sealed {
    /// The matching [`DType`].
    const DTYPE: DType;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $convert:expr) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $type {
            fn store(values: Vec<Self>) -> Storage {
                Storage::$dtype($convert(values))
            }
        }
    };
}

element!(f32, F32, std::convert::identity);
element!(i64, I64, std::convert::identity);
element!(i32, I32, std::convert::identity);
element!(bool, Bool, |values: Vec<bool>| values.into_iter().map(u8::from).collect());
