//! Reads and casts elements of any type in the table.

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use npyz::half::{bf16, f16};

use super::{Class, DType, ElementType};

/// An element of any type, held exactly. In a cast floats saturate and integers wrap, as in a run.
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

/// Evaluates `$body` with an iterator over a range of elements. Each type that datasets often have gets a copy of it,
/// in which the compiler folds the decoding away.
macro_rules! with_numbers {
    ($element:expr, $source:expr, $range:expr, |$numbers:ident| $body:expr) => {
        with_numbers!(
            $element, $source, $range, |$numbers| $body,
            Bool 8, Unsigned 8, Signed 8, Unsigned 16, Signed 16, Float 16, Float 64
        )
    };
    ($element:expr, $source:expr, $range:expr, |$numbers:ident| $body:expr, $($class:ident $bits:literal),*) => {
        match ($element.class, $element.bits) {
            $((Class::$class, $bits) => {
                let elements = $source.as_chunks::<{ $bits / 8 }>().0[$range].iter();
                let $numbers = elements.map(|bytes| decode(Class::$class, $bits, bytes, 0));
                $body
            })*
            _ => {
                let $numbers = $range.map(|index| $element.get($source, index));
                $body
            }
        }
    };
}

#[inline(always)]
fn decode(class: Class, width: usize, bytes: &[u8], index: usize) -> Number {
    let bits = match width {
        64 => u64::from_le_bytes(bytes.as_chunks().0[index]),
        32 => u32::from_le_bytes(bytes.as_chunks().0[index]).into(),
        16 => u16::from_le_bytes(bytes.as_chunks().0[index]).into(),
        8 => bytes[index].into(),
        _ => {
            let per_byte = 8 / width;
            u64::from(bytes[index / per_byte] >> (index % per_byte * width)) & ((1 << width) - 1)
        }
    };
    match (class, width) {
        (Class::Bool | Class::Unsigned, _) => Number::Unsigned(bits),
        (Class::Signed, _) => Number::Signed((bits << (64 - width)) as i64 >> (64 - width)),
        (Class::Float, 64) => Number::Float(f64::from_bits(bits)),
        (Class::Float, 32) => Number::Float(f32::from_bits(bits as u32).into()),
        (Class::Float, _) => Number::Float(f16::from_bits(bits as u16).to_f32().into()),
        (Class::BFloat, _) => Number::Float(bf16::from_bits(bits as u16).to_f32().into()),
        (Class::Opaque, _) => unreachable!("an opaque type is refused before its elements are read"),
    }
}

impl ElementType {
    /// Element `index` of little-endian `bytes`. The class may not be [`Class::Opaque`].
    #[inline]
    pub fn get(&self, bytes: &[u8], index: usize) -> Number {
        match (self.class, self.bits) {
            // Most tensors are of these two, which then cost one comparison.
            (Class::Float, 32) => decode(Class::Float, 32, bytes, index),
            (Class::Signed, 64) => decode(Class::Signed, 64, bytes, index),
            (class, bits) => decode(class, bits, bytes, index),
        }
    }

    /// Fills `target`, which is aligned and holds elements of `dtype`, with those in `range` of `source`.
    pub fn cast(&self, source: &[u8], range: Range<usize>, dtype: DType, target: &mut [u8]) {
        with_numbers!(self, source, range, |numbers| store(numbers, dtype, target))
    }

    /// The first of `count` elements that `is_wanted`.
    pub fn position(&self, source: &[u8], count: usize, is_wanted: impl Fn(Number) -> bool) -> Option<usize> {
        with_numbers!(self, source, 0..count, |numbers| { numbers }.position(is_wanted))
    }
}

fn store(numbers: impl Iterator<Item = Number>, dtype: DType, target: &mut [u8]) {
    fn fill<T: Pod>(target: &mut [u8], values: impl Iterator<Item = T>) {
        cast_slice_mut(target).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    }
    match dtype {
        DType::F32 => fill(target, numbers.map(Number::to_f32)),
        DType::I64 => fill(target, numbers.map(Number::to_i64)),
        DType::I32 => fill(target, numbers.map(Number::to_i32)),
        DType::Bool => fill(target, numbers.map(|number| u8::from(number.to_bool()))),
    }
}

#[test]
fn elements_of_16_8_and_4_bits_are_sized_read_and_cast_by_their_rows() {
    let source = &[0xf8, 0xc1, 0x07, 0x3c];
    let cases: [(&str, usize, &[f32]); 9] = [
        ("float16", 4, &[-2.0 - 63.0 / 64.0, 1.0 + 7.0 / 1024.0]),
        ("bfloat16", 4, &[-31.0, 135.0 / 16384.0]),
        ("int16", 4, &[-15880., 15367.]),
        ("uint16", 4, &[49656., 15367.]),
        ("int8", 3, &[-8., -63., 7.]),
        ("uint8", 3, &[248., 193., 7.]),
        ("int4", 3, &[-8., -1., 1., -4., 7.]),
        ("uint4", 2, &[8., 15., 1., 12.]),
        ("int2", 2, &[0., -2., -1., -1., 1.]),
    ];
    for (name, bytes, expected) in cases {
        let element = ElementType::find(|element| element.name == name).unwrap();
        assert_eq!(element.bytes_for(expected.len()), bytes, "{name}");
        for (index, &value) in expected.iter().enumerate() {
            assert_eq!(element.get(&source[..bytes], index).to_f32(), value, "{name} {index}");
        }
        let mut cast = vec![0f32; expected.len() - 1];
        element.cast(source, 1..expected.len(), DType::F32, cast_slice_mut(&mut cast));
        assert_eq!(cast, expected[1..], "{name}");
    }
}
