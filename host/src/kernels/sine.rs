//! Sines and cosines, with a small relative error for any argument.

use std::f32::consts::{FRAC_1_PI, PI};

use rten_simd::ops::{BitOps, FloatOps, IntOps, MaskOps, NumOps};
use rten_simd::{Isa, Simd};

use super::erf::polynomial;
use super::simd::{at_least, at_most, load, store};
use crate::ir::Unary;

/// Beyond this, the number of half turns is too rough in `f32`.
const LARGE: f32 = (1 << 20) as f32;

/// Replaces each value by its sine, or by its cosine.
#[inline(always)]
pub fn sines<I: Isa, const IS_COSINE: bool>(isa: I, values: &mut [f32]) {
    let (ops, unary) = (isa.f32(), if IS_COSINE { Unary::Cos } else { Unary::Sin });
    if !rounds_once(isa) {
        return values.iter_mut().for_each(|value| *value = unary.apply(*value));
    }
    for values in values.chunks_mut(ops.len()) {
        let x = load(isa, values);
        store(isa, sine::<I, IS_COSINE>(isa, x), values);
        if isa.m32().any(ops.gt(ops.abs(x), ops.splat(LARGE))) {
            mend_large(unary, x.to_array().as_ref(), values);
        }
    }
}

/// Whether `mul_add` is fused, as the reduction needs. The portable one is not.
#[inline(always)]
fn rounds_once<I: Isa>(isa: I) -> bool {
    let (ops, near_one) = (isa.f32(), isa.f32().splat(1.0 + f32::EPSILON));
    let lost = ops.mul_add(near_one, near_one, ops.neg(ops.mul(near_one, near_one)));
    isa.m32().any(ops.gt(lost, ops.zero()))
}

#[cold]
fn mend_large(unary: Unary, arguments: &[f32], results: &mut [f32]) {
    for (result, &x) in results.iter_mut().zip(arguments).filter(|(_, x)| x.abs() > LARGE) {
        *result = unary.apply(x);
    }
}

/// Takes a multiple of π from `x` by Cody and Waite's method, which leaves a polynomial little over ±π/2 to cover.
#[inline(always)]
fn sine<I: Isa, const IS_COSINE: bool>(isa: I, x: I::F32) -> I::F32 {
    // Adding this rounds to a whole number, and leaves that number's parity in the lowest bit.
    const ROUNDER: f32 = (3 << 22) as f32;
    const PI_PARTS: [f32; 3] = [PI, -8.742_278e-8, -3.430_249e-15];
    // A minimax fit of `(sin(r) - r) / r³`, in `r²`.
    const CURVE: [f32; 5] = [-0.166_666_67, 0.008_333_33, -0.000_198_407_67, 2.752_025e-6, -2.379_982_4e-8];
    let (ops, size) = (isa.f32(), isa.f32().abs(x));
    let offset = ops.splat(if IS_COSINE { 0.5 } else { 0.0 });
    let rounded = ops.add(ops.mul_add(size, ops.splat(FRAC_1_PI), offset), ops.splat(ROUNDER));
    let half_turns = ops.sub(ops.sub(rounded, ops.splat(ROUNDER)), offset);
    let mut rest = size;
    for part in PI_PARTS {
        rest = ops.mul_add(half_turns, ops.splat(-part), rest);
    }
    let square = ops.mul(rest, rest);
    let y = ops.mul_add(ops.mul(rest, square), polynomial(isa, CURVE, square), rest);
    let y = at_most(isa, ops.one(), at_least(isa, ops.splat(-1.0), y));
    let parity: I::F32 = isa.i32().shift_left::<31>(rounded.reinterpret_cast()).reinterpret_cast();
    ops.xor(y, if IS_COSINE { parity } else { ops.xor(parity, ops.xor(x, size)) })
}
