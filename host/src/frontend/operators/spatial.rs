//! Windows, and the convolutions that slide them.

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Binary, Epilogue, Op, Value, Window, WindowAxis, joined};
use crate::tensor::{DType, PerAxis, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("Col2Im", col2im).settings(&[1, 2]),
    define("Conv", conv),
    define("ConvTranspose", conv_transpose),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Stated,
    Valid,
    SameUpper,
    SameLower,
}

impl Padding {
    fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Shares `total` between the two ends of `axis`.
    fn share(self, axis: &mut WindowAxis, total: isize) {
        axis.pad_before = if self == Self::SameUpper { total / 2 } else { (total + 1) / 2 };
        axis.pad_after = total - axis.pad_before;
    }
}

/// A list attribute of `len` entries, each at least `least`, which is also their default.
fn per_axis(c: &mut Call<'_>, name: &str, len: usize, least: usize) -> Result<PerAxis<usize>> {
    let values = counts(
        format_args!("an entry of {name:?}"),
        &c.attribute_or(name, PerAxis::from_elem(least as i64, len))?,
        least,
    )?;
    ensure!(values.len() == len, "attribute {name:?} has {} entries, where {len} are needed", values.len());
    Ok(values)
}

/// The attributes that all these operators share, with the size of `x` as both input and output.
pub(super) fn read_axes(
    c: &mut Call<'_>,
    x: Value,
    weights: Option<Value>,
) -> Result<(Vec<WindowAxis>, Padding)> {
    let (shape, weights) = (c.shape(x), weights.map(|weights| c.shape(weights)));
    let implied =
        weights.as_ref().map(|weights| weights.iter().skip(2).map(|&dim| dim as i64).collect::<Vec<_>>());
    let kernel = match implied {
        Some(implied) => {
            let stated = c.attribute_or("kernel_shape", implied.clone())?;
            ensure!(stated == implied, "kernel_shape is {stated:?}, but the weights' is {implied:?}");
            stated
        }
        None => c.required("kernel_shape")?,
    };
    let (mut axes, padding) = axes_of(c, &shape, &kernel)?;
    for axis in axes.iter_mut().filter(|_| padding != Padding::Stated) {
        // As in onnxruntime, a pooling's `auto_pad` overrides its `pads`.
        ensure!(
            weights.is_none() || axis.pad_before + axis.pad_after == 0,
            "both auto_pad and pads are given"
        );
        (axis.pad_before, axis.pad_after) = (0, 0);
    }
    Ok((axes, padding))
}

fn axes_of(c: &mut Call<'_>, shape: &[usize], kernel: &[i64]) -> Result<(Vec<WindowAxis>, Padding)> {
    let (kernel, rank) = (counts("a kernel dimension", kernel, 1)?, kernel.len());
    ensure!(rank > 0 && shape.len() == rank + 2, "a kernel of {kernel:?} does not fit an input of {shape:?}");
    TensorType::new(DType::F32, &kernel)?;
    let strides = per_axis(c, "strides", rank, 1)?;
    let dilations = per_axis(c, "dilations", rank, 1)?;
    let pads = per_axis(c, "pads", 2 * rank, 0)?;
    let modes = [
        ("NOTSET", Padding::Stated),
        ("", Padding::Stated),
        ("VALID", Padding::Valid),
        ("SAME_UPPER", Padding::SameUpper),
        ("SAME_LOWER", Padding::SameLower),
    ];
    let padding = c.choice("auto_pad", &modes)?;
    let axes = (0..rank).map(|at| {
        let axis = WindowAxis {
            input: shape[at + 2],
            output: shape[at + 2],
            kernel: kernel[at],
            stride: strides[at],
            dilation: dilations[at],
            pad_before: pads[at] as isize,
            pad_after: pads[rank + at] as isize,
        };
        count("the dilated kernel's size", axis.extent() as i64, 1).map(|_| axis)
    });
    Ok((axes.collect::<Result<_>>()?, padding))
}

pub(super) fn window(c: &mut Call<'_>, x: Value, weights: Option<Value>, round_up: bool) -> Result<Window> {
    let (axes, padding) = read_axes(c, x, weights)?;
    slide(axes, padding, weights.is_some(), round_up)
}

/// Finds the outputs along each axis, and any automatic padding.
fn slide(mut axes: Vec<WindowAxis>, padding: Padding, is_conv: bool, round_up: bool) -> Result<Window> {
    for axis in &mut axes {
        if padding.is_same() {
            axis.output = axis.input.div_ceil(axis.stride);
            // Where a kernel is shorter than its stride, a pooling is centred and a convolution is not.
            let total = axis.coverage() - axis.input as isize;
            padding.share(axis, if is_conv { total.max(0) } else { total });
            continue;
        }
        let stride = axis.stride as isize;
        let padded = axis.input as isize + axis.pad_before + axis.pad_after;
        let room = padded - axis.extent();
        if room < 0 {
            // ONNX and onnxruntime round a pooling's steps towards zero, which leaves it one window or none.
            let fits = !is_conv && room > -2 * stride;
            ensure!(fits, "the kernel spans {}, but the padded input only {padded}", axis.extent());
            axis.output = usize::from(room > -stride && axis.input > 0);
            continue;
        }
        let room = room + if round_up { stride - 1 } else { 0 };
        // Rounding up never adds a window that starts beyond the input.
        let starts_beyond = round_up && room / stride * stride >= axis.input as isize + axis.pad_before;
        axis.output = (room / stride + 1) as usize - usize::from(starts_beyond);
    }
    Ok(Window(axes))
}

pub fn conv(c: &mut Call<'_>) -> Result<Value> {
    let inputs: Vec<_> =
        [Some(c.input(0)?), Some(c.input(1)?), c.optional(2)].into_iter().flatten().collect();
    let window = window(c, inputs[0], Some(inputs[1]), false)?;
    let groups = count("group", c.attribute_or("group", 1)?, 1)?;
    c.apply(
        Op::Conv { window, groups, epilogue: Epilogue { bias: inputs.len() > 2, ..Epilogue::default() } },
        &inputs,
    )
}

pub fn conv_transpose(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let weights = c.input(1)?;
    let groups = count("group", c.attribute_or("group", 1)?, 1)?;
    let (mut axes, padding) = read_axes(c, x, Some(weights))?;
    let extra = per_axis(c, "output_padding", axes.len(), 0)?;
    let stated = c
        .attribute::<Vec<i64>>("output_shape")?
        .map(|shape| counts("an output dimension", &shape, 0))
        .transpose()?;
    let (rank, stated_rank) = (axes.len(), stated.as_ref().map_or(axes.len(), PerAxis::len));
    ensure!(
        stated_rank == rank || stated_rank == rank + 2,
        "output_shape has {stated_rank} entries for {rank} axes"
    );
    for (at, axis) in axes.iter_mut().enumerate() {
        let full = axis.coverage() + extra[at] as isize;
        let size = match &stated {
            Some(shape) => shape[stated_rank - rank + at] as isize,
            None if padding.is_same() => (axis.output * axis.stride) as isize,
            None => full - axis.pad_before - axis.pad_after,
        };
        axis.input = count("an output dimension", size as i64, 0)?;
        if stated.is_some() || padding.is_same() {
            padding.share(axis, (full - size).max(0));
        }
    }
    let result = c.apply(Op::ConvTranspose { window: Window(axes), groups }, &[x, weights])?;
    let Some(bias) = c.optional(2) else { return Ok(result) };
    let bias = c.along(bias, 1, result)?;
    c.binary(Binary::Add, result, bias)
}

fn col2im(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (image, block) = (counts("an image dimension", &c.integers(1)?, 0)?, c.integers(2)?);
    let &[batch, rows, columns] = &c.shape(x)[..] else {
        return Err(invalid!("the input {:?} does not have 3 dimensions", c.shape(x)));
    };
    let planes = TensorType::new(c.dtype(x), joined([&[batch, 1], &image]))?;
    let (axes, padding) = axes_of(c, planes.shape(), &block)?;
    let window = slide(axes, padding, true, false)?;
    let taps = window.taps();
    TensorType::new(c.dtype(x), window.output_shape())?;
    let fits = rows.is_multiple_of(taps) && columns == window.outputs();
    ensure!(fits, "the input {:?} does not hold {} blocks of {block:?}", c.shape(x), window.outputs());
    let blocks = c.reshape(x, [batch, rows / taps, taps, columns])?;
    c.apply(Op::Fold(window), &[blocks])
}
