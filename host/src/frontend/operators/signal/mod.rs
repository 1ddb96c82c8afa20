//! The operators of signal processing.

mod fft;
mod tables;

use fft::Direction;

use super::call::{Call, axis_in, count};
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, Value};
use crate::tensor::{DType, PerAxis, inverse};

pub(super) const OPERATORS: &[Definition] = &[
    define("BlackmanWindow", |c| tables::cosine_window(c, [0.42, 0.5, 0.08])).settings(&[0]),
    define("DFT", dft).settings(&[1, 2]),
    define("HammingWindow", |c| tables::cosine_window(c, [25.0 / 46.0, 21.0 / 46.0, 0.0])).settings(&[0]),
    define("HannWindow", |c| tables::cosine_window(c, [0.5, 0.5, 0.0])).settings(&[0]),
    define("MelWeightMatrix", tables::mel_weight_matrix).settings(&[0, 1, 2, 3, 4]),
    define("STFT", stft).settings(&[1, 3]),
];

/// A constant of `dtype` that is worked out in `f64`.
fn real_table(
    c: &mut Call<'_>,
    dtype: DType,
    shape: &[usize],
    element: impl FnMut(usize) -> f64,
) -> Result<Value> {
    let table = c.table(shape, element)?;
    c.cast(table, dtype)
}

/// A setting that is one integer.
fn integer(c: &mut Call<'_>, position: usize) -> Result<i64> {
    let values = c.integers(position)?;
    ensure!(values.len() == 1, "input {position} has {} elements, where one is needed", values.len());
    Ok(values[0])
}

/// The same as a length of at least 1, if the node has that input.
fn optional_length(c: &mut Call<'_>, name: &str, position: usize) -> Result<Option<usize>> {
    c.optional(position).map(|_| count(name, integer(c, position)?, 1)).transpose()
}

/// Fails unless `x` is floats whose last axis has a real part, and perhaps an imaginary one.
fn check_signal(c: &Call<'_>, x: Value) -> Result<()> {
    let is_signal = c.dtype(x).is_float() && matches!(c.ty(x).shape(), [_, .., 1 | 2]);
    ensure!(is_signal, "the signal is {}, where floats with a last axis of 1 or 2 are needed", c.ty(x));
    Ok(())
}

/// Applies `transform`, which takes and gives `[rows, parts, len]`, along `axis`.
fn along(
    c: &mut Call<'_>,
    x: Value,
    axis: usize,
    transform: impl FnOnce(&mut Call<'_>, Value) -> Result<Value>,
) -> Result<Value> {
    let mut order: PerAxis<_> = (0..c.rank(x)).collect();
    order[axis..].rotate_left(1);
    let x = c.transpose(x, &order)?;
    let (mut shape, outer) = (c.shape(x), order.len() - 2);
    let x = c.reshape(x, [shape[..outer].iter().product(), shape[outer], shape[outer + 1]])?;
    let y = transform(c, x)?;
    shape[outer..].copy_from_slice(&c.ty(y).shape()[1..]);
    let y = c.reshape(y, shape)?;
    c.transpose(y, inverse(&order))
}

fn spectrum(c: &mut Call<'_>, x: Value, is_onesided: bool) -> Result<Value> {
    let y = fft::transform(c, x, Direction::Forward)?;
    if is_onesided { fft::resized(c, y, c.shape(y)[2] / 2 + 1) } else { Ok(y) }
}

fn dft(c: &mut Call<'_>) -> Result<Value> {
    let (is_inverse, is_onesided) = (c.flag("inverse", false)?, c.flag("onesided", false)?);
    let x = c.input(0)?;
    check_signal(c, x)?;
    let axis = match c.opset() {
        ..20 => c.attribute_or("axis", 1)?,
        _ if c.optional(2).is_some() => integer(c, 2)?,
        _ => -2,
    };
    let (shape, axis) = (c.shape(x), axis_in(axis, c.rank(x))?);
    ensure!(axis < shape.len() - 1, "axis {axis} is that of the real and imaginary parts");
    let is_half = is_inverse && is_onesided;
    ensure!(!is_half || shape.ends_with(&[2]), "half of a spectrum must be complex");
    let own_len = if is_half { 2 * (shape[axis] as i64 - 1) } else { shape[axis] as i64 };
    let len = match optional_length(c, "dft_length", 1)? {
        Some(len) => len,
        None => count("the signal's length", own_len, 1)?,
    };
    along(c, x, axis, |c, x| {
        let x = if is_half { fft::mirrored(c, x, len)? } else { fft::resized(c, x, len)? };
        if !is_inverse {
            return spectrum(c, x, is_onesided);
        }
        let y = fft::transform(c, x, Direction::Inverse)?;
        let y = if is_half { c.slice(y, 1, 0..1)? } else { y };
        c.with_float(Binary::Div, y, len as f64)
    })
}

fn stft(c: &mut Call<'_>) -> Result<Value> {
    let (mut x, is_onesided) = (c.input(0)?, c.flag("onesided", true)?);
    // PyTorch leaves out the last axis of a real signal.
    if let [batch, samples] = c.shape(x)[..] {
        x = c.reshape(x, [batch, samples, 1])?;
    }
    check_signal(c, x)?;
    ensure!(c.rank(x) == 3, "the signal is {:?}, where 3 dimensions are needed", c.shape(x));
    let (step, window) = (count("frame_step", integer(c, 1)?, 1)?, c.optional(2));
    let len = match optional_length(c, "frame_length", 3)? {
        Some(len) => len,
        None => window.map_or(c.shape(x)[1], |window| c.ty(window).elements()),
    };
    let mut frames = frames(c, x, len, step)?;
    if let Some(window) = window {
        ensure!(c.shape(window)[..] == [len], "the window is {:?}, for frames of {len}", c.shape(window));
        let window = c.reshape(window, [len, 1])?;
        frames = c.binary(Binary::Mul, frames, window)?;
    }
    along(c, frames, 2, |c, frames| spectrum(c, frames, is_onesided))
}

/// Each stretch of `len` that starts at a multiple of `step`, as `[batch, frames, len, parts]`.
fn frames(c: &mut Call<'_>, x: Value, len: usize, step: usize) -> Result<Value> {
    let shape = c.shape(x);
    let (batch, samples, parts) = (shape[0], shape[1], shape[2]);
    ensure!((1..=samples).contains(&len), "a frame of {len} does not fit a signal of {samples}");
    let frames = (samples - len) / step + 1;
    // Frames are made of whole blocks, so there is an index for each block and not for each sample.
    let (mut block, mut remainder) = (len, step);
    while remainder > 0 {
        (block, remainder) = (remainder, block % remainder);
    }
    let (blocks, per_frame) = (samples / block, len / block);
    let x = c.slice(x, 1, 0..blocks * block)?;
    let x = c.reshape(x, [batch, blocks, block * parts])?;
    let indices =
        c.table([frames, per_frame], |at| (at / per_frame * (step / block) + at % per_frame) as i64)?;
    let gathered = c.apply(Op::Gather { axis: 1 }, &[x, indices])?;
    c.reshape(gathered, [batch, frames, len, parts])
}
