//! Fourier transforms, spelt out as products with small tables. Each takes O(n log n) operations.
//!
//! A signal here is `[rows, parts, len]`: the real parts, and then the imaginary ones if it has any.

use std::f64::consts::TAU;

use super::real_table;
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Epilogue, Op, Value};
use crate::tensor::Span;

/// The longest factor that a length is split into.
const RADIX_LIMIT: usize = 32;

/// A length up to this is not worth splitting.
const SHORT: usize = 64;

/// A length up to this is not worth Bluestein's algorithm, which takes three transforms of over twice the length.
const SHORT_PRIME: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forward,
    /// Without the division by the length.
    Inverse,
}

impl Direction {
    /// The real and imaginary parts of `exp(∓2πi · power / order)`, exact where either is 0.
    fn root(self, power: u64, order: usize) -> [f64; 2] {
        let (quarters, order) = (4 * (power % order as u64), order as u64);
        let (sin, cos) = (TAU / 4.0 * (quarters % order) as f64 / order as f64).sin_cos();
        let [real, imaginary] =
            [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][(quarters / order) as usize];
        [real, if self == Self::Forward { -imaginary } else { imaginary }]
    }
}

fn dims(c: &Call<'_>, x: Value) -> [usize; 3] {
    c.ty(x).shape().try_into().expect("a signal has three axes")
}

/// The complex transform of each row.
pub(super) fn transform(c: &mut Call<'_>, x: Value, direction: Direction) -> Result<Value> {
    let [.., len] = dims(c, x);
    match (2..=RADIX_LIMIT).rfind(|&radix| len.is_multiple_of(radix)) {
        Some(radix) if len > SHORT => cooley_tukey(c, x, radix, direction),
        None if len > SHORT_PRIME => bluestein(c, x, direction),
        _ => by_matrix(c, x, direction),
    }
}

/// The first `len` elements of each row, with zeros for any that it lacks.
pub(super) fn resized(c: &mut Call<'_>, x: Value, len: usize) -> Result<Value> {
    let [rows, parts, old_len] = dims(c, x);
    if len <= old_len {
        return c.slice(x, 2, 0..len);
    }
    let zero = c.zero(x)?;
    let zeros = c.expand(zero, [rows, parts, len - old_len])?;
    c.apply(Op::Concat { axis: 2 }, &[x, zeros])
}

/// The whole spectrum of a real signal of `len`, from its first half.
pub(super) fn mirrored(c: &mut Call<'_>, half: Value, len: usize) -> Result<Value> {
    let (half, missing) = (resized(c, half, len / 2 + 1)?, (len - 1) / 2);
    let reversed = c.slice(half, 2, Span { start: missing, step: -1, len: missing })?;
    let signs = real_table(c, c.dtype(half), &[2, 1], |part| [1.0, -1.0][part])?;
    let conjugates = c.binary(Binary::Mul, reversed, signs)?;
    c.apply(Op::Concat { axis: 2 }, &[half, conjugates])
}

fn by_matrix(c: &mut Call<'_>, x: Value, direction: Direction) -> Result<Value> {
    let [rows, parts, len] = dims(c, x);
    let roots: Vec<_> = (0..len as u64).map(|power| direction.root(power, len)).collect();
    let matrix = real_table(c, c.dtype(x), &[parts * len, 2 * len], |number| {
        let (row, column) = (number / (2 * len), number % (2 * len));
        let [real, imaginary] = roots[row * column % len];
        [[real, imaginary], [-imaginary, real]][row / len][column / len]
    })?;
    let x = c.reshape(x, [rows, parts * len])?;
    let product =
        c.apply(Op::MatMul { transposed_rhs: false, epilogue: Epilogue::default() }, &[x, matrix])?;
    c.reshape(product, [rows, 2, len])
}

/// Takes each row as a matrix of `radix` rows, and transforms its columns and then its rows.
fn cooley_tukey(c: &mut Call<'_>, x: Value, radix: usize, direction: Direction) -> Result<Value> {
    let [rows, parts, len] = dims(c, x);
    let width = len / radix;
    let x = regrouped(c, x, [rows, parts, radix, width], [0, 3, 1, 2], [rows * width, parts, radix])?;
    let x = by_matrix(c, x, direction)?;
    let x = regrouped(c, x, [rows, width, 2, radix], [0, 2, 3, 1], [rows, 2, len])?;
    let twiddles = roots(c, x, len, |at| direction.root((at / width * (at % width)) as u64, len))?;
    let x = multiply(c, x, twiddles)?;
    let x = regrouped(c, x, [rows, 2, radix, width], [0, 2, 1, 3], [rows * radix, 2, width])?;
    let x = transform(c, x, direction)?;
    regrouped(c, x, [rows, radix, 2, width], [0, 2, 3, 1], [rows, 2, len])
}

/// Puts the transform as a convolution with a chirp, which transforms of a power of two can do.
fn bluestein(c: &mut Call<'_>, x: Value, direction: Direction) -> Result<Value> {
    let [.., len] = dims(c, x);
    let padded = (2 * len - 1).next_power_of_two();
    let chirp_at = |at: usize| direction.root((at as u64).pow(2), 2 * len);
    let chirp = roots(c, x, len, chirp_at)?;
    let filter = roots(c, x, padded, |at| {
        let distance = at.min(padded - at);
        let [real, imaginary] = if distance < len { chirp_at(distance) } else { [0.0; 2] };
        [real, -imaginary].map(|part| part / padded as f64)
    })?;
    let filter = transform(c, filter, Direction::Forward)?;
    let x = multiply(c, x, chirp)?;
    let x = resized(c, x, padded)?;
    let x = transform(c, x, Direction::Forward)?;
    let x = multiply(c, x, filter)?;
    let x = transform(c, x, Direction::Inverse)?;
    let x = resized(c, x, len)?;
    multiply(c, x, chirp)
}

fn regrouped(
    c: &mut Call<'_>,
    x: Value,
    split: [usize; 4],
    order: [usize; 4],
    merged: [usize; 3],
) -> Result<Value> {
    let x = c.reshape(x, split)?;
    let x = c.transpose(x, order)?;
    c.reshape(x, merged)
}

/// One complex row, of the type of `like`.
fn roots(c: &mut Call<'_>, like: Value, len: usize, element: impl Fn(usize) -> [f64; 2]) -> Result<Value> {
    real_table(c, c.dtype(like), &[1, 2, len], |number| element(number % len)[number / len])
}

/// Each row of `x` times the one complex row of `factors`.
fn multiply(c: &mut Call<'_>, x: Value, factors: Value) -> Result<Value> {
    let real = c.slice(x, 1, 0..1)?;
    let product = c.binary(Binary::Mul, real, factors)?;
    if dims(c, x)[1] == 1 {
        return Ok(product);
    }
    let swapped = c.slice(factors, 1, Span { start: 1, step: -1, len: 2 })?;
    let signs = real_table(c, c.dtype(x), &[2, 1], |part| [-1.0, 1.0][part])?;
    let times_i = c.binary(Binary::Mul, swapped, signs)?;
    let imaginary = c.slice(x, 1, 1..2)?;
    let rest = c.binary(Binary::Mul, imaginary, times_i)?;
    c.binary(Binary::Add, product, rest)
}
