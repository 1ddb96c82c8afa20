//! Arithmetic that is generic over the element type. Integers wrap, and a bool is a `u8` of 0 or 1.

pub(super) trait Scalar: bytemuck::Pod + PartialOrd {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;
    const IS_FLOAT: bool;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// An integer divided by zero gives zero here; callers report it.
    fn div(self, other: Self) -> Self;
    fn rem(self, other: Self) -> Self;
    fn pow(self, other: Self) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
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

    #[inline(always)]
    fn cast<T: Scalar>(self) -> T {
        if Self::IS_FLOAT { T::from_f64(self.to_f64()) } else { T::from_i64(self.to_i64()) }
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

impl Scalar for f32 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const LOWEST: Self = Self::NEG_INFINITY;
    const HIGHEST: Self = Self::INFINITY;
    const IS_FLOAT: bool = true;

    methods! {
        add(self: Self, other: Self) -> Self = self + other;
        sub(self: Self, other: Self) -> Self = self - other;
        mul(self: Self, other: Self) -> Self = self * other;
        div(self: Self, other: Self) -> Self = self / other;
        rem(self: Self, other: Self) -> Self = self % other;
        pow(self: Self, other: Self) -> Self = self.powf(other);
        to_f64(self: Self) -> f64 = self.into();
        to_i64(self: Self) -> i64 = self as i64;
        from_f64(value: f64) -> Self = value as Self;
        from_i64(value: i64) -> Self = value as Self;
    }
}

macro_rules! integer {
    ($type:ty, $highest:expr, |$value:ident| $convert:expr) => {
        impl Scalar for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = $highest;
            const IS_FLOAT: bool = false;

            methods! {
                add(self: Self, other: Self) -> Self = self.wrapping_add(other);
                sub(self: Self, other: Self) -> Self = self.wrapping_sub(other);
                mul(self: Self, other: Self) -> Self = self.wrapping_mul(other);
                div(self: Self, other: Self) -> Self = if other == 0 { 0 } else { self.wrapping_div(other) };
                rem(self: Self, other: Self) -> Self = if other == 0 { 0 } else { self.wrapping_rem(other) };
                pow(self: Self, other: Self) -> Self = match u32::try_from(other.to_i64()) {
                    Ok(exponent) => self.wrapping_pow(exponent),
                    Err(_) => Self::from_f64(self.to_f64().powf(other.to_f64())),
                };
                to_f64(self: Self) -> f64 = self as f64;
                to_i64(self: Self) -> i64 = self.into();
                from_f64($value: f64) -> Self = $convert;
                from_i64($value: i64) -> Self = $convert;
            }
        }
    };
}

integer!(i64, i64::MAX, |value| value as i64);
integer!(i32, i32::MAX, |value| value as i32);
integer!(u8, 1, |value| u8::from(value as f64 != 0.0));

/// Evaluates `$body` with `$scalar` standing for the Rust type of `$dtype`.
macro_rules! with_scalar {
    ($dtype:expr, $scalar:ident => $body:expr) => {
        with_scalar!(@match $dtype, $scalar, $body, F32: f32, I64: i64, I32: i32, Bool: u8)
    };
    (@match $dtype:expr, $scalar:ident, $body:expr, $($variant:ident: $type:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $scalar = $type;
                $body
            })*
        }
    };
}

pub(super) use with_scalar;
