//! Convolutions and poolings.

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Epilogue, Op, Pooling, Value, Window, WindowAxis};
use crate::tensor::{DType, PerAxis, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("AveragePool", average_pool),
    define("Conv", conv),
    define("ConvTranspose", conv_transpose),
    define("MaxPool", max_pool),
];

#[derive(Clone, Copy, PartialEq)]
enum Padding {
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

/// The inputs from a window's first tap to its last.
fn extent(axis: &WindowAxis) -> isize {
    ((axis.kernel - 1) * axis.dilation + 1) as isize
}

/// The inputs and padding that the axis's outputs cover.
fn coverage(axis: &WindowAxis) -> isize {
    (axis.output as isize - 1) * axis.stride as isize + extent(axis)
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
fn read_axes(c: &mut Call<'_>, x: Value, weights: Option<Value>) -> Result<(Vec<WindowAxis>, Padding)> {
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
    let (kernel, rank) = (counts("a kernel dimension", &kernel, 1)?, kernel.len());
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
    ensure!(
        padding == Padding::Stated || pads.iter().all(|&pad| pad == 0),
        "both auto_pad and pads are given"
    );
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
        count("the dilated kernel's size", extent(&axis) as i64, 1).map(|_| axis)
    });
    Ok((axes.collect::<Result<_>>()?, padding))
}

pub fn window(c: &mut Call<'_>, x: Value, weights: Option<Value>, round_up: bool) -> Result<Window> {
    let (mut axes, padding) = read_axes(c, x, weights)?;
    for axis in &mut axes {
        if padding.is_same() {
            axis.output = axis.input.div_ceil(axis.stride);
            // Where a kernel is shorter than its stride, a pooling is centred and a convolution is not.
            let total = coverage(axis) - axis.input as isize;
            padding.share(axis, if weights.is_some() { total.max(0) } else { total });
            continue;
        }
        let stride = axis.stride as isize;
        let padded = axis.input as isize + axis.pad_before + axis.pad_after;
        let room = padded - extent(axis) + if round_up { stride - 1 } else { 0 };
        ensure!(room >= 0, "the kernel spans {}, but the padded input only {padded}", extent(axis));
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
        let full = coverage(axis) + extra[at] as isize;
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

fn pool_window(c: &mut Call<'_>) -> Result<(Value, Window)> {
    let (x, round_up) = (c.input(0)?, c.flag("ceil_mode", false)?);
    Ok((x, window(c, x, None, round_up)?))
}

pub fn average_pool(c: &mut Call<'_>) -> Result<Value> {
    let (x, window) = pool_window(c)?;
    let count_padding = c.flag("count_include_pad", false)?;
    c.apply(Op::Pool { pooling: Pooling::Average { count_padding }, window }, &[x])
}

pub fn max_pool(c: &mut Call<'_>) -> Result<Value> {
    let ((x, window), column_major) = (pool_window(c)?, c.flag("storage_order", false)?);
    if c.node.output_count > 1 {
        let indices = Op::Pool { pooling: Pooling::MaxIndex { column_major }, window: window.clone() };
        c.node.further_outputs = vec![c.apply(indices, &[x])?];
    }
    c.apply(Op::Pool { pooling: Pooling::Max, window }, &[x])
}
