//! Resizing, one axis at a time, as a weighted sum of gathers.

use super::call::{Call, Value, axes_in, count, counts};
use crate::error::{Result, ensure};
use crate::ops::{Binary, Op};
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
    rounding: Rounding,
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
    /// The input's length times the scale, before any rounding.
    exact: f64,
    crop: [f64; 2],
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
        rounding: if is_first_version { f64::floor } else { c.choice("nearest_mode", &ROUNDINGS)? },
        cubic_a: c.attribute_or("cubic_coeff_a", -0.75f32)?.into(),
        antialias: c.flag("antialias", false)?,
        exclude_outside: c.flag("exclude_outside", false)?,
        extrapolation: c.attribute_or("extrapolation_value", 0.0)?,
    };
    let mut targets = targets(c, x, filter.coordinates == Coordinates::Crop)?;
    let mut shape = c.shape(x);
    targets.iter().for_each(|target| shape[target.axis] = target.output);
    TensorType::new(c.dtype(x), shape)?;
    targets.retain(|target| {
        target.exact != target.input as f64
            || target.crop != [0.0, 1.0]
            || filter.coordinates == Coordinates::TfHalfPixel
    });

    let mut y = if filter.mode == Mode::Nearest { x } else { c.cast(x, DType::F32)? };
    // Inner axes first: those are the slow gathers, and when enlarging they then see the least data.
    targets.sort_by_key(|target| std::cmp::Reverse(target.axis));
    for target in &targets {
        y = filter.resample(c, y, target)?;
    }
    for target in targets.iter().filter(|_| filter.coordinates == Coordinates::Crop) {
        let is_inside = |place| (0.0..=target.input as f64 - 1.0).contains(&filter.source(target, place));
        let inside = c.vector((0..target.output).map(is_inside).collect())?;
        let fill = c.scalar(filter.extrapolation);
        let (inside, fill) = (c.along(inside, target.axis, y)?, c.cast(fill, c.dtype(y))?);
        y = c.select(inside, y, fill)?;
    }
    c.cast(y, c.dtype(x))
}

fn targets(c: &mut Call<'_>, x: Value, is_cropped: bool) -> Result<Vec<Target>> {
    let shape = c.shape(x);
    let axes = axes_in(&c.attribute_or("axes", (0..shape.len() as i64).collect::<Vec<_>>())?, shape.len())?;
    let scales = c.fixed(if c.opset < 11 { 1 } else { 2 })?.map_or(Vec::new(), |scales| scales.to_f64());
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
        let (exact, rounded) = match (scales.get(at), common_scale) {
            (Some(&scale), _) => (input as f64 * scale, (input as f32 * scale as f32).floor().into()),
            (None, Some(scale)) => (input as f64 * scale, (input as f64 * scale).round()),
            (None, None) => (sizes[at] as f64, sizes[at] as f64),
        };
        let output = count("a resized dimension", rounded as i64, 0)?;
        ensure!(
            exact >= 0.0 && (input > 0 || output == 0),
            "axis {axis} of {shape:?} cannot be resized to {exact}"
        );
        Ok(Target { axis, input, output, exact, crop: [roi[at], roi[axes.len() + at]] })
    });
    targets.collect()
}

impl Filter {
    /// Where in the input the output's `place` lies.
    fn source(&self, target: &Target, place: usize) -> f64 {
        let (place, input, exact) = (place as f64, target.input as f64, target.exact);
        let centred = (place + 0.5) * input / exact - 0.5;
        let [from, to] = target.crop;
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if target.output == 1 => 0.0,
            Coordinates::Crop if target.output == 1 => 0.5 * (from + to) * (input - 1.0),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centred,
            Coordinates::HalfPixelSymmetric => centred + input / 2.0 * (1.0 - target.output as f64 / exact),
            Coordinates::Asymmetric => place * input / exact,
            Coordinates::TfHalfPixel => centred + 0.5,
            Coordinates::AlignCorners | Coordinates::Crop => {
                from * (input - 1.0) + place * (to - from) * (input - 1.0) / (exact - 1.0)
            }
        }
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
        let sources: Vec<_> = (0..target.output).map(|place| self.source(target, place)).collect();
        let gather = |c: &mut Call<'_>, pick: &dyn Fn(f64) -> f64| {
            let indices =
                c.vector(sources.iter().map(|&source| pick(source).min(last).max(0.0) as i64).collect())?;
            c.graph.apply(Op::Gather { axis }, &[x, indices])
        };
        if self.mode == Mode::Nearest || sources.is_empty() {
            // Scales are `f32`, so a source that is meant to be a whole or a half can be just off it.
            let snapped = |source: f64| (source as f32).into();
            return gather(c, &|source| (self.rounding)(snapped(source)));
        }

        let widening = if self.antialias { (target.input as f64 / target.exact).max(1.0) } else { 1.0 };
        let radius = (widening * if self.mode == Mode::Cubic { 2.0 } else { 1.0 }).ceil() as i64;
        let taps = (1 - radius..=radius).map(|tap| tap as f64);
        let weight = |source: f64, tap: f64| match source.floor() + tap {
            place if self.exclude_outside && !(0.0..=last).contains(&place) => 0.0,
            place => self.weight((place - source) / widening),
        };
        let totals: Vec<f64> =
            sources.iter().map(|&source| taps.clone().map(|tap| weight(source, tap)).sum()).collect();
        let mut sum = None;
        for tap in taps {
            let picked = gather(c, &|source| source.floor() + tap)?;
            let weights = c.vector(
                sources
                    .iter()
                    .zip(&totals)
                    .map(|(&source, total)| (weight(source, tap) / total) as f32)
                    .collect(),
            )?;
            let term =
                c.along(weights, axis, picked).and_then(|weights| c.binary(Binary::Mul, picked, weights))?;
            sum = Some(sum.map_or(Ok(term), |sum| c.binary(Binary::Add, sum, term))?);
        }
        Ok(sum.unwrap_or(x))
    }
}
