//! Several vectors that take each step of a formula together.
//!
//! A polynomial is one long chain of dependent instructions. Vector after vector, those chains fill the processor's
//! scheduler before it has found enough to do; side by side, they keep its pipes busy.

use std::ops::{Add, Div, Mul, Sub};

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

use super::simd::{at_least, at_most, load, store};

/// Enough to hide the latency of a multiply-add, and few enough for sixteen registers.
pub const BUNDLE_VECTORS: usize = 4;

#[derive(Clone, Copy)]
pub struct Bundle<I: Isa, const N: usize> {
    pub isa: I,
    pub vectors: [I::F32; N],
}

/// The bundle whose vector number `$at` is `$vector`. A closure would not inherit the caller's target features.
macro_rules! each {
    ($like:expr, |$ops:ident, $at:ident| $vector:expr) => {{
        let (mut result, $ops) = ($like, $like.isa.f32());
        for $at in 0..N {
            result.vectors[$at] = $vector;
        }
        result
    }};
}

impl<I: Isa, const N: usize> Bundle<I, N> {
    #[inline(always)]
    pub fn splat(isa: I, value: f32) -> Self {
        Self { isa, vectors: [isa.f32().splat(value); N] }
    }

    /// The first `N` vectors of `values`.
    #[inline(always)]
    pub fn load(isa: I, values: &[f32]) -> Self {
        let (zeros, values) = (Self::splat(isa, 0.0), &values[..N * isa.f32().len()]);
        each!(zeros, |ops, at| ops.load(&values[at * ops.len()..]))
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32]) {
        let ops = self.isa.f32();
        let values = &mut values[..N * ops.len()];
        for at in 0..N {
            ops.store(self.vectors[at], &mut values[at * ops.len()..]);
        }
    }

    /// A bundle of the same size, with `value` in every lane.
    #[inline(always)]
    pub fn filled(self, value: f32) -> Self {
        Self::splat(self.isa, value)
    }

    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        each!(self, |ops, at| ops.mul_add(self.vectors[at], factor.vectors[at], addend.vectors[at]))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        each!(self, |ops, at| ops.abs(self.vectors[at]))
    }

    /// Where either is NaN, the result may be either.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        each!(self, |ops, at| ops.max(self.vectors[at], other.vectors[at]))
    }

    /// NaN stays.
    #[inline(always)]
    pub fn at_least(self, bound: f32) -> Self {
        each!(self, |ops, at| at_least(self.isa, ops.splat(bound), self.vectors[at]))
    }

    /// NaN stays.
    #[inline(always)]
    pub fn at_most(self, bound: f32) -> Self {
        each!(self, |ops, at| at_most(self.isa, ops.splat(bound), self.vectors[at]))
    }

    /// `below` where this is less than `bound`, and `otherwise` elsewhere.
    #[inline(always)]
    pub fn if_below(self, bound: f32, below: Self, otherwise: Self) -> Self {
        each!(self, |ops, at| {
            ops.select(below.vectors[at], otherwise.vectors[at], ops.lt(self.vectors[at], ops.splat(bound)))
        })
    }

    /// Negated where the sign of `other` is set.
    #[inline(always)]
    pub fn times_sign_of(self, other: Self) -> Self {
        each!(self, |ops, at| ops.xor(self.vectors[at], ops.and(other.vectors[at], ops.splat(-0.0))))
    }

    /// The powers of two whose biased exponents are this one's lowest bits.
    #[inline(always)]
    pub fn low_bits_as_exponent(self) -> Self {
        let integers = self.isa.i32();
        each!(self, |_ops, at| integers
            .shift_left::<23>(self.vectors[at].reinterpret_cast())
            .reinterpret_cast())
    }

    /// The coefficients come lowest first.
    #[inline(always)]
    pub fn polynomial<const TERMS: usize>(self, coefficients: [f32; TERMS]) -> Self {
        let mut sum = self.filled(coefficients[TERMS - 1]);
        for power in (0..TERMS - 1).rev() {
            sum = sum.mul_add(self, self.filled(coefficients[power]));
        }
        sum
    }
}

/// Defines each operator for a bundle on the left, and a bundle or a number on the right.
macro_rules! operators {
    ($($trait:ident::$method:ident),*) => {$(
        impl<I: Isa, const N: usize> $trait for Bundle<I, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, rhs: Self) -> Self {
                each!(self, |ops, at| ops.$method(self.vectors[at], rhs.vectors[at]))
            }
        }

        impl<I: Isa, const N: usize> $trait<f32> for Bundle<I, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, rhs: f32) -> Self {
                self.$method(self.filled(rhs))
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

/// A function of one element, for bundles of any size.
pub trait BundleFunction: Copy {
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N>;

    #[inline(always)]
    fn of_vector<I: Isa>(self, isa: I, x: I::F32) -> I::F32 {
        self.of(Bundle { isa, vectors: [x] }).vectors[0]
    }

    #[inline(always)]
    fn apply<I: Isa>(self, isa: I, values: &mut [f32]) {
        let lanes = isa.f32().len();
        let mut bundles = values.chunks_exact_mut(BUNDLE_VECTORS * lanes);
        for values in &mut bundles {
            self.of(Bundle::<I, BUNDLE_VECTORS>::load(isa, values)).store(values);
        }
        for values in bundles.into_remainder().chunks_mut(lanes) {
            store(isa, self.of_vector(isa, load(isa, values)), values);
        }
    }
}
