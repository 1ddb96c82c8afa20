//! One element of any type.

use std::fmt;

use half::{bf16, f16};

use super::DType;

/// An element of any type, held exactly. Its conversions are those of a [cast](mod@super::cast).
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Float(f64),
    Signed(i64),
    Unsigned(u64),
}

macro_rules! casts {
    ($($name:ident: $type:ty),*) => {
        $(
            #[inline]
            pub fn $name(self) -> $type {
                match self {
                    Self::Float(value) => value as $type,
                    Self::Signed(value) => value as $type,
                    Self::Unsigned(value) => value as $type,
                }
            }
        )*
    };
}

impl Number {
    casts!(to_f64: f64, to_f32: f32, to_i64: i64, to_i32: i32);

    #[inline]
    pub fn to_u64(self) -> u64 {
        match self {
            Self::Float(value) if value > 0.0 => value as u64,
            _ => self.to_i64() as u64,
        }
    }

    #[inline]
    pub fn to_nibble(self) -> u8 {
        let whole =
            if let Self::Float(value) = self { value.round_ties_even() as i32 } else { self.to_i32() };
        whole as u8 & 0xf
    }

    #[inline]
    pub fn to_bool(self) -> bool {
        self.to_f64() != 0.0
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            // A float32 would otherwise get the digits of a float64.
            Self::Float(value) if f64::from(value as f32) == value => (value as f32).fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
        }
    }
}

impl DType {
    /// Element `index` of little-endian `bytes`.
    #[inline(always)]
    pub(crate) fn get(self, bytes: &[u8], index: usize) -> Number {
        macro_rules! read {
            ($type:ty) => {
                <$type>::from_le_bytes(bytes.as_chunks().0[index]).into()
            };
        }
        let nibble_at_top = || bytes[index / 2] >> (index % 2 * 4) << 4;
        match self {
            Self::F16 => Number::Float(read!(f16)),
            Self::BF16 => Number::Float(read!(bf16)),
            Self::F32 => Number::Float(read!(f32)),
            Self::F64 => Number::Float(read!(f64)),
            Self::I4 => Number::Signed((nibble_at_top() as i8 >> 4).into()),
            Self::I8 => Number::Signed(read!(i8)),
            Self::I16 => Number::Signed(read!(i16)),
            Self::I32 => Number::Signed(read!(i32)),
            Self::I64 => Number::Signed(read!(i64)),
            Self::U4 => Number::Unsigned((nibble_at_top() >> 4).into()),
            Self::U8 | Self::Bool => Number::Unsigned(read!(u8)),
            Self::U16 => Number::Unsigned(read!(u16)),
            Self::U32 => Number::Unsigned(read!(u32)),
            Self::U64 => Number::Unsigned(read!(u64)),
        }
    }
}

#[test]
fn elements_of_16_8_and_4_bits_are_sized_and_read() {
    let source = &[0xf8, 0xc1, 0x07, 0x3c];
    let cases: [(DType, usize, &[f32]); 8] = [
        (DType::F16, 4, &[-2.0 - 63.0 / 64.0, 1.0 + 7.0 / 1024.0]),
        (DType::BF16, 4, &[-31.0, 135.0 / 16384.0]),
        (DType::I16, 4, &[-15880., 15367.]),
        (DType::U16, 4, &[49656., 15367.]),
        (DType::I8, 3, &[-8., -63., 7.]),
        (DType::U8, 3, &[248., 193., 7.]),
        (DType::I4, 3, &[-8., -1., 1., -4., 7.]),
        (DType::U4, 2, &[8., 15., 1., 12.]),
    ];
    for (dtype, bytes, expected) in cases {
        assert_eq!(dtype.element().bytes_for(expected.len()), bytes, "{dtype}");
        for (index, &value) in expected.iter().enumerate() {
            assert_eq!(dtype.get(&source[..bytes], index).to_f32(), value, "{dtype} {index}");
        }
    }
}
