//! What is generic over the two float types that primitives compute in.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// Declares [`Real`] with these functions of one argument: the standard library's, and those that `libm` has.
macro_rules! real {
    (std: $($std:ident),*; libm: $($libm:ident),*) => {
        /// `f32` or `f64`.
        pub(crate) trait Real:
            bytemuck::Pod
            + PartialOrd
            + From<f32>
            + Neg<Output = Self>
            + Add<Output = Self>
            + Sub<Output = Self>
            + Mul<Output = Self>
            + Div<Output = Self>
        {
            fn nearest(value: f64) -> Self;
            $(fn $std(self) -> Self;)*
            $(fn $libm(self) -> Self;)*
        }

        real!(f32, $($std),*; $($libm),*);
        real!(f64, $($std),*; $($libm),*);
    };
    ($type:ty, $($std:ident),*; $($libm:ident),*) => {
        impl Real for $type {
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }

            $(
                #[inline(always)]
                fn $std(self) -> Self {
                    <$type>::$std(self)
                }
            )*

            $(
                #[inline(always)]
                fn $libm(self) -> Self {
                    libm::Libm::<Self>::$libm(self)
                }
            )*
        }
    };
}

real! {
    std: abs, acos, asin, atan, ceil, cos, cosh, exp, exp_m1, floor, ln, ln_1p, round_ties_even, sin, sinh, sqrt, tan, tanh;
    libm: acosh, asinh, atanh, erf, erfc
}
