//! The table of element types, and those of them that a tensor can have.

use std::fmt;
use std::ops::RangeInclusive;
use std::panic::RefUnwindSafe;

use bytemuck::{CheckedBitPattern, NoUninit, Pod};
use half::{bf16, f16};
use safetensors::Dtype as Safetensors;

use crate::error::{Result, invalid, unsupported};

/// The type of a tensor's elements.
// A discriminant is the type's ONNX code, which finds its row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `f32`
    F32 = 1,
    /// `i64`
    I64 = 7,
    /// `i32`
    I32 = 6,
    /// `bool`, one byte each
    Bool = 9,
    /// [`half::f16`]
    F16 = 10,
    /// [`half::bf16`]
    BF16 = 16,
    /// `f64`
    F64 = 11,
    /// `i8`
    I8 = 3,
    /// `u8`
    U8 = 2,
    /// `i16`
    I16 = 5,
    /// `u16`
    U16 = 4,
    /// `u32`
    U32 = 12,
    /// `u64`
    U64 = 13,
    /// Signed integers of 4 bits, two to a byte, the first in its low half. No [`Element`] matches it.
    I4 = 22,
    /// The same, unsigned.
    U4 = 21,
}

/// What an element's bits mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Bool,
    Signed,
    Unsigned,
    /// IEEE 754.
    Float,
    /// The upper half of a float32.
    BFloat,
    /// Only its name is known: nothing decodes it.
    Opaque,
}

/// All that is known about one type that a file can hold, whether or not it is a [`DType`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ElementType {
    pub onnx: i32,
    pub name: &'static str,
    pub class: Class,
    /// Elements of under 8 bits are packed, the first in the lowest bits of a byte.
    pub bits: usize,
    /// NumPy's `descr`, without the byte order.
    pub numpy: Option<&'static str>,
    pub safetensors: Option<Safetensors>,
}

#[rustfmt::skip]
static ELEMENT_TYPES: [ElementType; 26] = [
    row(1,  "float32",        Class::Float,    32,  Some("f4"), Some(Safetensors::F32)),
    row(2,  "uint8",          Class::Unsigned, 8,   Some("u1"), Some(Safetensors::U8)),
    row(3,  "int8",           Class::Signed,   8,   Some("i1"), Some(Safetensors::I8)),
    row(4,  "uint16",         Class::Unsigned, 16,  Some("u2"), Some(Safetensors::U16)),
    row(5,  "int16",          Class::Signed,   16,  Some("i2"), Some(Safetensors::I16)),
    row(6,  "int32",          Class::Signed,   32,  Some("i4"), Some(Safetensors::I32)),
    row(7,  "int64",          Class::Signed,   64,  Some("i8"), Some(Safetensors::I64)),
    row(8,  "string",         Class::Opaque,   0,   None,       None),
    row(9,  "bool",           Class::Bool,     8,   Some("b1"), Some(Safetensors::BOOL)),
    row(10, "float16",        Class::Float,    16,  Some("f2"), Some(Safetensors::F16)),
    row(11, "float64",        Class::Float,    64,  Some("f8"), Some(Safetensors::F64)),
    row(12, "uint32",         Class::Unsigned, 32,  Some("u4"), Some(Safetensors::U32)),
    row(13, "uint64",         Class::Unsigned, 64,  Some("u8"), Some(Safetensors::U64)),
    row(14, "complex64",      Class::Opaque,   64,  None,       None),
    row(15, "complex128",     Class::Opaque,   128, None,       None),
    row(16, "bfloat16",       Class::BFloat,   16,  None,       Some(Safetensors::BF16)),
    row(17, "float8e4m3fn",   Class::Opaque,   8,   None,       None),
    row(18, "float8e4m3fnuz", Class::Opaque,   8,   None,       None),
    row(19, "float8e5m2",     Class::Opaque,   8,   None,       None),
    row(20, "float8e5m2fnuz", Class::Opaque,   8,   None,       None),
    row(21, "uint4",          Class::Unsigned, 4,   None,       None),
    row(22, "int4",           Class::Signed,   4,   None,       None),
    row(23, "float4e2m1",     Class::Opaque,   4,   None,       None),
    row(24, "float8e8m0",     Class::Opaque,   8,   None,       None),
    row(25, "uint2",          Class::Unsigned, 2,   None,       None),
    row(26, "int2",           Class::Signed,   2,   None,       None),
];

const fn row(
    onnx: i32,
    name: &'static str,
    class: Class,
    bits: usize,
    numpy: Option<&'static str>,
    safetensors: Option<Safetensors>,
) -> ElementType {
    ElementType { onnx, name, class, bits, numpy, safetensors }
}

impl ElementType {
    pub fn find(is_wanted: impl Fn(&Self) -> bool) -> Option<&'static Self> {
        ELEMENT_TYPES.iter().find(|element| is_wanted(element))
    }

    pub fn from_onnx(code: i64) -> Option<&'static Self> {
        Self::find(|element| i64::from(element.onnx) == code)
    }

    /// `None` if no tensor can have it.
    pub fn dtype(&self) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.onnx() == self.onnx)
    }

    /// The bytes that this many elements take. A last byte that is partly filled counts.
    #[inline]
    pub const fn bytes_for(&self, elements: usize) -> usize {
        (elements as u64 * self.bits as u64).div_ceil(8) as usize
    }

    /// The elements that fit in this many bytes.
    #[inline]
    pub const fn elements_in(&self, bytes: usize) -> usize {
        (bytes as u64 * 8 / self.bits as u64) as usize
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.class, Class::Signed | Class::Unsigned)
    }

    pub fn is_float(&self) -> bool {
        matches!(self.class, Class::Float | Class::BFloat)
    }
}

impl DType {
    /// The size of one element in bytes, rounded up. [`TensorType::bytes`](super::TensorType::bytes) gives a tensor's.
    #[inline]
    pub const fn bytes(self) -> usize {
        self.element().bytes_for(1)
    }

    /// Its row of the table.
    #[inline]
    pub(crate) const fn element(self) -> &'static ElementType {
        &ELEMENT_TYPES[self as usize - 1]
    }

    pub(crate) fn is_integer(self) -> bool {
        self.element().is_integer()
    }

    /// Whether it is a floating-point type, of any width.
    pub fn is_float(self) -> bool {
        self.element().is_float()
    }

    /// Whether it is float16 or bfloat16, which primitives move and cast but do not compute in.
    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether elements share bytes. Such a tensor always lies in row-major order with no gaps.
    pub(crate) fn is_packed(self) -> bool {
        matches!(self, Self::I4 | Self::U4)
    }

    /// The values of an integer type, or of bool.
    pub(crate) fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let &ElementType { class, bits, .. } = self.element();
        match class {
            Class::Bool => Some(0..=1),
            Class::Signed => Some(-1 << (bits - 1)..=(1 << (bits - 1)) - 1),
            Class::Unsigned => Some(0..=(1 << bits) - 1),
            _ => None,
        }
    }

    /// Its number in ONNX files.
    pub(crate) fn onnx(self) -> i32 {
        self as i32
    }

    /// The type with this number in ONNX files.
    pub(crate) fn from_onnx(code: i64) -> Result<Self> {
        let element =
            ElementType::from_onnx(code).ok_or_else(|| invalid!("{code} is not an element type"))?;
        element.dtype().ok_or_else(|| unsupported!("the element type {} is not supported", element.name))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.element().name)
    }
}

mod sealed {
    use super::*;

    pub trait Sealed: NoUninit + CheckedBitPattern<Bits: Pod + Send + Sync + RefUnwindSafe> {}
}

/// A Rust type that a tensor can hold: `bool`, an integer of 8 to 64 bits, `f32`, `f64`, or one of [`half`]'s two.
pub trait Element: sealed::Sealed {
    /// The matching [`DType`].
    const DTYPE: DType;
}

macro_rules! elements {
    ($($dtype:ident: $type:ty),*) => {
        impl DType {
            pub(crate) const ALL: &[Self] = &[$(Self::$dtype,)* Self::I4, Self::U4];
        }

        $(
            impl sealed::Sealed for $type {}

            impl Element for $type {
                const DTYPE: DType = DType::$dtype;
            }

            const _: () = assert!(DType::$dtype.bytes() == size_of::<$type>());
        )*
    };
}

elements!(
    F32: f32, I64: i64, I32: i32, Bool: bool, F16: f16, BF16: bf16, F64: f64,
    I8: i8, U8: u8, I16: i16, U16: u16, U32: u32, U64: u64
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_in_the_order_of_their_codes_and_agree_with_safetensors() {
        for (position, element) in ELEMENT_TYPES.iter().enumerate() {
            assert_eq!(element.onnx as usize, position + 1);
            assert!(element.safetensors.is_none_or(|dtype| dtype.bitsize() == element.bits), "{element:?}");
        }
    }

    #[test]
    fn types_that_no_tensor_has_are_refused_by_name() {
        for (code, name) in [(8, "string"), (14, "complex64"), (17, "float8e4m3fn"), (26, "int2")] {
            let message = DType::from_onnx(code).unwrap_err().to_string();
            assert_eq!(message, format!("the element type {name} is not supported"));
        }
    }
}
