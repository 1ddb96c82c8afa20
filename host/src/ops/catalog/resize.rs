//! Resizing, one axis at a time, by tables of sources and weights.

use super::call::{Call, Value, axes_in, count, counts};
use super::reduction::over;
use crate::error::{Result, ensure, unsupported};
use crate::ops::{Binary, Op, Reduction};
use crate::tensor::{DType, TensorType};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

const COORDINATES: [(&str, Coordinates); 7] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::TfHalfPixel),
    ("tf_crop_and_resize", Coordinates::Crop),
];

type Rounding = fn(f64) -> f64;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |x| (x - 0.5).ceil()),
    ("round_prefer_ceil", |x| (x + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

struct Filter {
    mode: Mode,
    coordinates: Coordinates,
    /// Before opset 11 there was no choice: up when shrinking, and otherwise down.
    rounding: Option<Rounding>,
    cubic_a: f64,
    antialias: bool,
    exclude_outside: bool,
    extrapolation: f32,
}

/// One axis to resize.
struct Target {
    axis: usize,
    input: usize,
    output: usize,
    scale: f32,
    crop: [f32; 2],
}

pub fn resize(c: &mut Call<'_>) -> Result<Value> {
    let (x, is_first_version) = (c.input(0)?, c.opset < 11);
    let filter = Filter {
        mode: c.choice(
            "mode",
            &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)],
        )?,
        coordinates: if is_first_version {
            Coordinates::Asymmetric
        } else {
            c.choice("coordinate_transformation_mode", &COORDINATES)?
        },
        rounding: if is_first_version { None } else { Some(c.choice("nearest_mode", &ROUNDINGS)?) },
        cubic_a: c.attribute_or("cubic_coeff_a", -0.75f32)?.into(),
        antialias: c.flag("antialias", false)?,
        exclude_outside: c.flag("exclude_outside", false)?,
        extrapolation: c.attribute_or("extrapolation_value", 0.0)?,
    };
    let mut targets = targets(c, x, filter.coordinates == Coordinates::Crop)?;
    let mut shape = c.shape(x);
    targets.iter().for_each(|target| shape[target.axis] = target.output);
    let is_cropped = filter.coordinates == Coordinates::Crop;
    if TensorType::new(c.dtype(x), shape)? == *c.graph.type_of(x) && !is_cropped {
        return Ok(x);
    }
    targets.retain(|target| target.scale != 1.0 || target.crop != [0.0, 1.0]);
    let is_disputed = |target: &Target| {
        target.scale < 1.0 && (target.input as f32 * target.scale - target.output as f32).abs() > 0.01
    };
    if filter.coordinates == Coordinates::AlignCorners
        && !c.is_from_pytorch
        && targets.iter().any(is_disputed)
    {
        return Err(unsupported!(
            "implementations disagree on align_corners when shrinking to a fractional length; give sizes in place of scales"
        ));
    }

    let mut y = if filter.mode == Mode::Nearest { x } else { c.cast(x, DType::F32)? };
    // Inner axes first: those are the slow gathers, and when enlarging they then see the least data.
    targets.sort_by_key(|target| std::cmp::Reverse(target.axis));
    for target in &targets {
        y = filter.resample(c, y, target)?;
    }
    for target in targets.iter().filter(|_| is_cropped) {
        let is_inside = |place| (0.0..=target.input as f64 - 1.0).contains(&filter.source(target, place));
        let inside = c.table([target.output], is_inside)?;
        let fill = c.scalar(filter.extrapolation);
        let (inside, fill) = (c.along(inside, target.axis, y)?, c.cast(fill, c.dtype(y))?);
        y = c.select(inside, y, fill)?;
    }
    c.cast(y, c.dtype(x))
}

fn targets(c: &mut Call<'_>, x: Value, is_cropped: bool) -> Result<Vec<Target>> {
    let shape = c.shape(x);
    let axes = axes_in(&c.attribute_or("axes", (0..shape.len() as i64).collect::<Vec<_>>())?, shape.len())?;
    let scales = match c.opset {
        ..9 => c.required::<Vec<f32>>("scales")?.into_iter().map(f64::from).collect(),
        opset => c.fixed(if opset < 11 { 1 } else { 2 })?.map_or(Vec::new(), |scales| scales.to_f64()),
    };
    let sizes = counts("a size", &c.list("sizes", 3, 11)?.unwrap_or_default(), 0)?;
    let are_whole = scales.len() + sizes.len() == axes.len() && (scales.is_empty() || sizes.is_empty());
    ensure!(are_whole, "either scales or sizes must have an entry for each of {} axes", axes.len());
    let roi = if is_cropped {
        c.fixed(1)?.map_or(Vec::new(), |roi| roi.to_f64())
    } else {
        [0.0, 1.0].map(|end| vec![end; axes.len()]).concat()
    };
    ensure!(roi.len() == 2 * axes.len(), "roi has {} entries for {} axes", roi.len(), axes.len());

    let ratios = || sizes.iter().zip(&axes).map(|(&size, &axis)| size as f64 / shape[axis] as f64);
    let policies = [
        ("stretch", None),
        ("not_larger", ratios().reduce(f64::min)),
        ("not_smaller", ratios().reduce(f64::max)),
    ];
    let common_scale = c.choice("keep_aspect_ratio_policy", &policies)?;
    let targets = axes.iter().enumerate().map(|(at, &axis)| {
        let input = shape[axis];
        let (scale, length) = match (scales.get(at), common_scale) {
            (Some(&scale), _) => (scale, (input as f32 * scale as f32).floor().into()),
            (None, Some(scale)) => (scale, (input as f64 * scale).round()),
            (None, None) => (sizes[at] as f64 / input.max(1) as f64, sizes[at] as f64),
        };
        let output = count("a resized dimension", length as i64, 0)?;
        ensure!(
            scale >= 0.0 && (input > 0 || output == 0),
            "axis {axis} of {shape:?} cannot be scaled by {scale}"
        );
        Ok(Target {
            axis,
            input,
            output,
            scale: scale as f32,
            crop: [roi[at] as f32, roi[axes.len() + at] as f32],
        })
    });
    targets.collect()
}

impl Filter {
    /// Where in the input the output's `place` lies. This is worked out in `f32`, as other implementations
    /// do, since rounding decides which pixel is nearest.
    fn source(&self, target: &Target, place: usize) -> f64 {
        let [place, input, output] = [place, target.input, target.output].map(|count| count as f32);
        let (scale, [from, to]) = (target.scale, target.crop);
        let centred = (place + 0.5) / scale - 0.5;
        f64::from(match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if target.output == 1 => 0.0,
            Coordinates::Crop if target.output == 1 => 0.5 * (from + to) * (input - 1.0),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centred,
            Coordinates::HalfPixelSymmetric => centred + input / 2.0 * (1.0 - output / (input * scale)),
            Coordinates::Asymmetric => place / scale,
            Coordinates::TfHalfPixel => (place + 0.5) / scale,
            Coordinates::AlignCorners | Coordinates::Crop => {
                from * (input - 1.0) + place * (to - from) * (input - 1.0) / (output - 1.0)
            }
        })
    }

    fn weight(&self, distance: f64) -> f64 {
        let a = self.cubic_a;
        match (self.mode, distance.abs()) {
            (Mode::Cubic, d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Mode::Cubic, d @ ..2.0) => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            (_, d) => (1.0 - d).max(0.0),
        }
    }

    fn resample(&self, c: &mut Call<'_>, x: Value, target: &Target) -> Result<Value> {
        let (axis, last) = (target.axis, target.input as f64 - 1.0);
        let index = |place: f64| place.min(last).max(0.0) as i64;
        if self.mode == Mode::Nearest || target.output == 0 {
            let round = self.rounding.unwrap_or(if target.scale < 1.0 { f64::ceil } else { f64::floor });
            let indices = c.table([target.output], |place| index(round(self.source(target, place))))?;
            return c.graph.apply(Op::Gather { axis }, &[x, indices]);
        }

        let widening = if self.antialias { f64::from(1.0 / target.scale).max(1.0) } else { 1.0 };
        let radius = (widening * if self.mode == Mode::Cubic { 2.0 } else { 1.0 }).ceil();
        let taps = count("the filter's width", 2 * radius as i64, 2)?;
        // Each entry of the tables: the input that it takes, and how far that is from the source.
        let entry = |number: usize| {
            let source = self.source(target, number / taps);
            let place = source.floor() + (number % taps) as f64 + 1.0 - radius;
            (place, place - source)
        };
        let indices = c.table([target.output, taps], |number| index(entry(number).0))?;
        let weights = c.table([target.output, taps], |number| match entry(number) {
            (place, _) if self.exclude_outside && !(0.0..=last).contains(&place) => 0.0,
            (_, distance) => self.weight(distance / widening) as f32,
        })?;
        let totals = over(c, Reduction::Sum, weights, &[1])?;
        let weights = c.binary(Binary::Div, weights, totals)?;
        c.graph.apply(Op::Interpolate { axis }, &[x, indices, weights])
    }
}
