//! Operators that sample images at places that the data decides.

use super::call::{Call, count, counts};
use super::definition::{Definition, define};
use super::spatial::window;
use crate::error::{Result, ensure};
use crate::ir::{
    Binary, Border, Epilogue, Interpolation, Op, RegionPooling, SampleOp, Units, Value, Window, WindowAxis,
    joined,
};
use crate::tensor::{DType, PerAxis, Span, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("AffineGrid", affine_grid).settings(&[1]),
    define("DeformConv", deform_conv),
    define("GridSample", grid_sample),
    define("MaxRoiPool", max_roi_pool),
    define("RoiAlign", roi_align),
    define("com.microsoft.CropAndResize", crop_and_resize).settings(&[3]),
    define("com.microsoft.GridSample", grid_sample),
];

/// Opset 20 dropped the "bi".
const INTERPOLATIONS: [(&str, Interpolation); 5] = [
    ("linear", Interpolation::Linear),
    ("bilinear", Interpolation::Linear),
    ("nearest", Interpolation::Nearest),
    ("cubic", Interpolation::Cubic),
    ("bicubic", Interpolation::Cubic),
];

const BORDERS: [(&str, Border); 3] =
    [("zeros", Border::Zeros), ("border", Border::Edge), ("reflection", Border::Reflection)];

/// Applies `op` to `images` and `others`. The images and the result have their channels second, as in ONNX.
fn sample(c: &mut Call<'_>, op: SampleOp, images: Value, others: &[Value]) -> Result<Value> {
    let mut order: PerAxis<_> = (0..c.rank(images)).collect();
    order[1..].rotate_left(1);
    let images = c.transpose(images, order)?;
    let samples = c.apply(Op::Sample(op), &[&[images], others].concat())?;
    let mut order: PerAxis<_> = (0..c.rank(samples)).collect();
    order[1..].rotate_right(1);
    c.transpose(samples, order)
}

fn grid_sample(c: &mut Call<'_>) -> Result<Value> {
    let (x, grid) = (c.input(0)?, c.input(1)?);
    let op = SampleOp::Points {
        interpolation: c.choice("mode", &INTERPOLATIONS)?,
        border: c.choice("padding_mode", &BORDERS)?,
        units: if c.flag("align_corners", false)? { Units::Centres } else { Units::Edges },
    };
    let (shape, places) = (c.shape(x), c.shape(grid));
    let rank = shape.len().saturating_sub(2);
    let fits = rank > 0 && places.len() == rank + 2 && (places[0], places[rank + 1]) == (shape[0], rank);
    ensure!(fits, "a grid of {places:?} does not fit an input of {shape:?}");
    // float64 holds every integer of up to 53 bits.
    let dtype = if c.dtype(x) == DType::F32 { DType::F32 } else { DType::F64 };
    let (images, grid) = (c.cast(x, dtype)?, c.cast(grid, dtype)?);
    let points = c.reshape(grid, [shape[0], places[1..=rank].iter().product(), rank])?;
    let samples = sample(c, op, images, &[points])?;
    let samples = c.reshape(samples, joined([&shape[..2], &places[1..=rank]]))?;
    c.cast(samples, c.dtype(x))
}

fn affine_grid(c: &mut Call<'_>) -> Result<Value> {
    let (theta, size) = (c.input(0)?, counts("a size", &c.integers(1)?, 0)?);
    let is_aligned = c.flag("align_corners", false)?;
    let (shape, rank) = (c.shape(theta), size.len().saturating_sub(2));
    ensure!(
        rank > 0 && *shape == [size[0], rank, rank + 1],
        "theta {shape:?} does not fit a size of {size:?}"
    );
    let (spatial, width) = (&size[2..], size[rank + 1]);
    let coordinate = |pixel: usize, len: usize| {
        let span = len as f64 - f64::from(is_aligned);
        // A lone pixel is both corners, and onnxruntime takes it for the last.
        if span == 0.0 { 1.0 } else { (2.0 * pixel as f64 + 1.0 - len as f64) / span }
    };
    // A row of the grid is a sum of `rank` rows: the one that is at 0 on the outer axes, and a step along each of those.
    let basis = c.table([rank, width, rank + 1], |number| {
        match (number / (rank + 1) / width, number % (rank + 1)) {
            (0, 0) => coordinate(number / (rank + 1), width),
            (0, term) => f64::from(term == rank),
            (step, term) => f64::from(term == step),
        }
    })?;
    let factors = c.table(joined([&spatial[..rank - 1], &[rank]]), |number| {
        let axis = rank - 1 - number % rank;
        let inner: usize = spatial[axis + 1..].iter().rev().skip(1).product();
        if axis == rank - 1 { 1.0 } else { coordinate(number / rank / inner % spatial[axis], spatial[axis]) }
    })?;
    let product = |transposed_rhs| Op::MatMul { transposed_rhs, epilogue: Epilogue::default() };
    let (basis, factors) = (c.cast(basis, c.dtype(theta))?, c.cast(factors, c.dtype(theta))?);
    let basis = c.reshape(basis, [1, rank * width, rank + 1])?;
    let rows = c.apply(product(true), &[basis, theta])?;
    let rows = c.reshape(rows, [size[0], rank, width * rank])?;
    let factors = c.reshape(factors, [1, spatial[..rank - 1].iter().product(), rank])?;
    let grid = c.apply(product(false), &[factors, rows])?;
    c.reshape(grid, joined([&size[..1], spatial, &[rank]]))
}

/// Samples what each tap of each output sees, and convolves those with a window that spans the taps.
fn deform_conv(c: &mut Call<'_>) -> Result<Value> {
    let (x, weights) = (c.input(0)?, c.input(1)?);
    let window = window(c, x, Some(weights), false)?;
    let groups = count("group", c.attribute_or("group", 1)?, 1)?;
    TensorType::new(c.dtype(x), window.output_shape())?;
    let (shape, filters, outputs, taps) = (c.shape(x), c.shape(weights), window.outputs(), window.taps());
    let patches = deformed_patches(c, x, &window)?;
    let mut inputs = vec![patches, c.reshape(weights, [filters[0], filters[1], 1, taps])?];
    inputs.extend(c.optional(3));
    let over_taps = Window(vec![
        WindowAxis { input: outputs, output: outputs, ..WindowAxis::UNIT },
        WindowAxis { input: taps, kernel: taps, ..WindowAxis::UNIT },
    ]);
    let epilogue = Epilogue { bias: inputs.len() > 2, ..Epilogue::default() };
    let y = c.apply(Op::Conv { window: over_taps, groups, epilogue }, &inputs)?;
    c.reshape(y, joined([&[shape[0], filters[0]], &window.output_shape()]))
}

/// DeformConv's samples, as `[batch, channels, outputs, taps]`. Each group of channels with offsets of its own is sampled
/// as an image of its own.
fn deformed_patches(c: &mut Call<'_>, x: Value, window: &Window) -> Result<Value> {
    let (shape, rank, taps) = (c.shape(x), window.0.len(), window.taps());
    let groups = count("offset_group", c.attribute_or("offset_group", 1)?, 1)?;
    ensure!(shape[1].is_multiple_of(groups), "{} channels do not make {groups} offset groups", shape[1]);
    let offsets = c.input(2)?;
    let offsets = by_tap(c, "offset", offsets, [shape[0], groups, taps, rank], window)?;
    let (images, outputs) = (c.shape(offsets)[0], window.outputs());
    let undeformed = c.table([outputs, taps, rank], |number| {
        let (axis, inner) = (&window.0[number % rank], &window.0[number % rank + 1..]);
        let output = inner.iter().fold(number / rank / taps, |output, inner| output / inner.output);
        let tap = inner.iter().fold(number / rank % taps, |tap, inner| tap / inner.kernel);
        axis.reach(output % axis.output, tap % axis.kernel) as f32
    })?;
    let undeformed = c.cast(undeformed, c.dtype(offsets))?;
    let places = c.binary(Binary::Add, offsets, undeformed)?;
    let places = c.slice(places, 3, Span { start: rank - 1, step: -1, len: rank })?;
    let points = c.reshape(places, [images, outputs * taps, rank])?;

    let op = SampleOp::Points {
        interpolation: Interpolation::Linear,
        border: Border::Zeros,
        units: Units::Pixels,
    };
    let grouped = c.reshape(x, joined([&[images, shape[1] / groups], &shape[2..]]))?;
    let mut samples = sample(c, op, grouped, &[points])?;
    if let Some(mask) = c.optional(4) {
        let mask = by_tap(c, "mask", mask, [shape[0], groups, taps, 1], window)?;
        let mask = c.reshape(mask, [images, 1, outputs * taps])?;
        samples = c.binary(Binary::Mul, samples, mask)?;
    }
    c.reshape(samples, [shape[0], shape[1], outputs, taps])
}

/// From an input with `len` channels for each group and tap, to `[batch * groups, outputs, taps, len]`.
fn by_tap(c: &mut Call<'_>, name: &str, x: Value, sizes: [usize; 4], window: &Window) -> Result<Value> {
    let [batch, groups, taps, len] = sizes;
    let needed = joined([&[batch, groups.saturating_mul(taps * len)], &window.output_shape()]);
    ensure!(c.shape(x) == needed, "the {name} is {:?}, where {needed:?} is needed", c.shape(x));
    let x = c.reshape(x, [batch * groups, taps, len, window.outputs()])?;
    c.transpose(x, [0, 3, 1, 2])
}

/// Pools `boxes`, which are in pixels, of the node's first input.
fn pool_regions(
    c: &mut Call<'_>,
    pooling: RegionPooling,
    bins: &[i64],
    [boxes, batch_indices]: [Value; 2],
) -> Result<Value> {
    let (x, bins) = (c.input(0)?, counts("the number of bins", bins, 1)?);
    ensure!(c.rank(x) == 4, "the input {:?} does not have 4 dimensions", c.shape(x));
    ensure!(bins.len() == 2, "the bins are {bins:?}, where a height and a width are needed");
    let batch_indices = c.cast(batch_indices, DType::I64)?;
    sample(c, SampleOp::Regions { pooling, bins: [bins[0], bins[1]] }, x, &[boxes, batch_indices])
}

fn in_pixels(c: &mut Call<'_>, boxes: Value) -> Result<Value> {
    let scale = c.attribute_or("spatial_scale", 1f32)?;
    c.with_float(Binary::Mul, boxes, scale)
}

fn roi_align(c: &mut Call<'_>) -> Result<Value> {
    let (boxes, batch_indices) = (c.input(1)?, c.input(2)?);
    // The default changed when the attribute came.
    let default = if c.opset() < 16 { ("output_half_pixel", false) } else { ("half_pixel", true) };
    let modes = [default, ("half_pixel", true), ("output_half_pixel", false)];
    let is_half_pixel = c.choice("coordinate_transformation_mode", &modes)?;
    let is_max = c.choice("mode", &[("avg", false), ("max", true)])?;
    let samples = count("sampling_ratio", c.attribute_or("sampling_ratio", 0)?.max(0), 0)?;
    let bins = [c.attribute_or("output_height", 1)?, c.attribute_or("output_width", 1)?];
    let mut boxes = in_pixels(c, boxes)?;
    if is_half_pixel {
        boxes = c.with_float(Binary::Sub, boxes, 0.5)?;
    }
    let pooling = RegionPooling::Align { is_max, samples: (samples > 0).then_some(samples), is_half_pixel };
    pool_regions(c, pooling, &bins, [boxes, batch_indices])
}

fn max_roi_pool(c: &mut Call<'_>) -> Result<Value> {
    let (rois, bins) = (c.input(1)?, c.required::<Vec<i64>>("pooled_shape")?);
    let shape = c.shape(rois);
    ensure!(matches!(shape[..], [_, 5]), "the regions are {shape:?}, not [n, 5]");
    let (batch_indices, boxes) = (c.slice(rois, 1, 0..1)?, c.slice(rois, 1, 1..5)?);
    let regions = [in_pixels(c, boxes)?, c.reshape(batch_indices, [shape[0]])?];
    pool_regions(c, RegionPooling::Max, &bins, regions)
}

/// Its boxes are `[y1, x1, y2, x2]`, from 0 at the first pixel to 1 at the last.
fn crop_and_resize(c: &mut Call<'_>) -> Result<Value> {
    let (x, boxes, batch_indices, bins) = (c.input(0)?, c.input(1)?, c.input(2)?, c.integers(3)?);
    let is_nearest = c.choice("mode", &[("bilinear", false), ("nearest", true)])?;
    let fill = c.attribute_or("extrapolation_value", 0.0)?;
    let (shape, corners) = (c.shape(x), c.shape(boxes));
    ensure!(
        shape.len() == 4 && matches!(corners[..], [_, 4]),
        "boxes {corners:?} do not fit an input of {shape:?}"
    );
    let swapped = c.table([4], |at| at as i64 ^ 1)?;
    let boxes = c.apply(Op::Gather { axis: 1 }, &[boxes, swapped])?;
    let last_pixels = c.table([4], |at| shape[3 - at % 2] as i64 - 1)?;
    let last_pixels = c.cast(last_pixels, c.dtype(boxes))?;
    let boxes = c.binary(Binary::Mul, boxes, last_pixels)?;
    pool_regions(c, RegionPooling::Crop { is_nearest, fill }, &bins, [boxes, batch_indices])
}
