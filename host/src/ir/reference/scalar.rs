//! Arithmetic that is generic over the element type. Integers wrap, and a bool is a `u8` of 0 or 1.

pub(super) trait Scalar: bytemuck::Pod + PartialOrd {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;
    const IS_FLOAT: bool;
    /// Whether models compute in it enough for each function to have a loop of its own.
    const IS_COMMON: bool;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// An integer divided by zero gives zero here; callers report it.
    fn div(self, other: Self) -> Self;
    fn rem(self, other: Self) -> Self;
    fn pow(self, other: Self) -> Self;
    fn to_f64(self) -> f64;
    fn to_i128(self) -> i128;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// NaN wins.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if self > other || self.is_nan() { self } else { other }
    }

    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if self < other || self.is_nan() { self } else { other }
    }
}

macro_rules! methods {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {
        $(
            #[inline(always)]
            fn $name($($argument: $type),*) -> $result {
                $body
            }
        )*
    };
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;
            const IS_FLOAT: bool = true;
            const IS_COMMON: bool = true;

            methods! {
                add(self: Self, other: Self) -> Self = self + other;
                sub(self: Self, other: Self) -> Self = self - other;
                mul(self: Self, other: Self) -> Self = self * other;
                div(self: Self, other: Self) -> Self = self / other;
                rem(self: Self, other: Self) -> Self = self % other;
                pow(self: Self, other: Self) -> Self = self.powf(other);
                to_f64(self: Self) -> f64 = self.into();
                to_i128(self: Self) -> i128 = self as i128;
                from_f64(value: f64) -> Self = value as Self;
                from_i64(value: i64) -> Self = value as Self;
            }
        }
    )*};
}

floats!(f32, f64);

macro_rules! integers {
    ($is_common:literal: $($type:ty),*) => {$(
        impl Scalar for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;
            const IS_FLOAT: bool = false;
            const IS_COMMON: bool = $is_common;

            methods! {
                add(self: Self, other: Self) -> Self = self.wrapping_add(other);
                sub(self: Self, other: Self) -> Self = self.wrapping_sub(other);
                mul(self: Self, other: Self) -> Self = self.wrapping_mul(other);
                div(self: Self, other: Self) -> Self = if other == 0 { 0 } else { self.wrapping_div(other) };
                rem(self: Self, other: Self) -> Self = if other == 0 { 0 } else { self.wrapping_rem(other) };
                pow(self: Self, other: Self) -> Self = match u32::try_from(other.to_i128()) {
                    Ok(exponent) => self.wrapping_pow(exponent),
                    Err(_) => Self::from_f64(self.to_f64().powf(other.to_f64())),
                };
                to_f64(self: Self) -> f64 = self as f64;
                to_i128(self: Self) -> i128 = self.into();
                from_f64(value: f64) -> Self = value as Self;
                from_i64(value: i64) -> Self = value as Self;
            }
        }
    )*};
}

integers!(true: i64, i32, u8);
integers!(false: i8, i16, u16, u32, u64);

/// Evaluates `$body` with `$scalar` standing for the Rust type of `$dtype`, which primitives must compute in.
macro_rules! with_scalar {
    ($dtype:expr, $scalar:ident => $body:expr) => {
        with_scalar!(
            @match $dtype, $scalar, $body,
            F32: f32, F64: f64, I64: i64, I32: i32, I16: i16, I8: i8, U64: u64, U32: u32, U16: u16, U8 | Bool: u8
        )
    };
    (@match $dtype:expr, $scalar:ident, $body:expr, $($($variant:ident)|+: $type:ty),*) => {
        match $dtype {
            $($($crate::tensor::DType::$variant)|+ => {
                type $scalar = $type;
                $body
            })*
            other => unreachable!("the shape rule refuses {other}"),
        }
    };
}

/// The same for float32 and float64.
macro_rules! with_real {
    ($dtype:expr, $real:ident => $body:expr) => {
        $crate::ir::reference::scalar::with_scalar!(@match $dtype, $real, $body, F32: f32, F64: f64)
    };
}

/// The same for what only moves elements: `$bits` is the unsigned integer of their width.
macro_rules! with_bits {
    ($dtype:expr, $bits:ident => $body:expr) => {
        with_bits!(@match $dtype, $bits, $body, 1: u8, 2: u16, 4: u32, _: u64)
    };
    (@match $dtype:expr, $bits:ident, $body:expr, $($bytes:tt: $type:ty),*) => {
        match $dtype.bytes() {
            $($bytes => {
                type $bits = $type;
                $body
            })*
        }
    };
}

pub(super) use {with_bits, with_real, with_scalar};
