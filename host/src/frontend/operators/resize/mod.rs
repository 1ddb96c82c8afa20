//! Resizing, one axis at a time, by tables of sources and weights.

mod coordinates;
mod integers;

use coordinates::{COORDINATES, Coordinates, Fraction, ROUNDINGS, Rounding, Target};

use super::call::{Call, axes_in, count, counts};
use super::definition::{Definition, define};
use super::reduction::over;
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Binary, Op, Reduction, Value};
use crate::tensor::{DType, TensorType};

pub(super) const OPERATORS: &[Definition] =
    &[define("Resize", resize).settings(&[1, 2, 3]), define("Upsample", resize).settings(&[1, 2, 3])];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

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

pub fn resize(c: &mut Call<'_>) -> Result<Value> {
    let (x, is_first_version) = (c.input(0)?, c.opset() < 11);
    let filter = Filter {
        mode: c.choice(
            "mode",
            &[
                ("nearest", Mode::Nearest),
                ("linear", Mode::Linear),
                ("bilinear", Mode::Linear),
                ("cubic", Mode::Cubic),
            ],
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
    if TensorType::new(c.dtype(x), shape)? == *c.ty(x) && !is_cropped {
        return Ok(x);
    }
    targets.retain(|target| target.scale.value() != 1.0 || target.crop.map(Fraction::value) != [0.0, 1.0]);
    let is_disputed = |target: &Target| {
        let scale = target.scale.value();
        scale < 1.0 && (target.input as f64 * scale - target.output as f64).abs() > 0.01
    };
    if filter.coordinates == Coordinates::AlignCorners
        && !c.node.dialect.has_exporter
        && targets.iter().any(is_disputed)
    {
        return Err(unsupported!(
            "implementations disagree on align_corners when shrinking to a fractional length; give sizes in place of scales"
        ));
    }

    // Inner axes first: those are the slow gathers, and when enlarging they then see the least data.
    targets.sort_by_key(|target| std::cmp::Reverse(target.axis));
    let mut y = match filter.mode {
        Mode::Nearest => targets.iter().try_fold(x, |y, target| filter.pick_nearest(c, y, target))?,
        _ if c.dtype(x).is_integer() => filter.interpolate_integers(c, x, &targets)?,
        _ => {
            let floats = if c.dtype(x).is_float() { x } else { c.cast(x, DType::F32)? };
            targets.iter().try_fold(floats, |y, target| filter.interpolate(c, y, target))?
        }
    };
    for target in targets.iter().filter(|_| is_cropped) {
        let is_inside =
            |place| (0.0..=target.input as f64 - 1.0).contains(&target.source(filter.coordinates, place));
        let inside = c.table([target.output], is_inside)?;
        let (inside, fill) = (c.along(inside, target.axis, y)?, c.scalar_like(y, filter.extrapolation)?);
        y = c.select(inside, y, fill)?;
    }
    c.cast(y, c.dtype(x))
}

/// There are none if sizes are given instead.
fn scales(c: &mut Call<'_>) -> Result<Vec<f64>> {
    let opset = c.opset();
    if opset < 7
        && let Some(height) = c.attribute::<f32>("height_scale")?
    {
        return Ok(vec![1.0, 1.0, height.into(), c.required::<f32>("width_scale")?.into()]);
    }
    if opset < 9 {
        return Ok(c.required::<Vec<f32>>("scales")?.into_iter().map(f64::from).collect());
    }
    Ok(c.optional_setting(if opset < 11 { 1 } else { 2 })?.map_or(Vec::new(), |scales| scales.to_f64()))
}

fn targets(c: &mut Call<'_>, x: Value, is_cropped: bool) -> Result<Vec<Target>> {
    let shape = c.shape(x);
    let axes = axes_in(&c.attribute_or("axes", (0..shape.len() as i64).collect::<Vec<_>>())?, shape.len())?;
    let scales = scales(c)?;
    let sizes = counts("a size", &c.list("sizes", 3, 11)?.unwrap_or_default(), 0)?;
    let are_whole = scales.len() + sizes.len() == axes.len() && (scales.is_empty() || sizes.is_empty());
    ensure!(are_whole, "either scales or sizes must have an entry for each of {} axes", axes.len());
    let roi = if is_cropped { c.optional_setting(1)?.filter(|roi| roi.ty().elements() > 0) } else { None };
    let roi = roi.map_or_else(|| [0.0, 1.0].map(|end| vec![end; axes.len()]).concat(), |roi| roi.to_f64());
    ensure!(roi.len() == 2 * axes.len(), "roi has {} entries for {} axes", roi.len(), axes.len());

    let ratio = |at: usize| Fraction(sizes[at] as f64, shape[axes[at]].max(1) as f64);
    let by_value = |a: &Fraction, b: &Fraction| a.value().total_cmp(&b.value());
    let policies = [
        ("stretch", None),
        ("not_larger", (0..sizes.len()).map(ratio).min_by(by_value)),
        ("not_smaller", (0..sizes.len()).map(ratio).max_by(by_value)),
    ];
    let common_scale = c.choice("keep_aspect_ratio_policy", &policies)?;
    let targets = axes.iter().enumerate().map(|(at, &axis)| {
        let input = shape[axis];
        let (scale, length) = match (scales.get(at), common_scale) {
            (Some(&scale), _) => {
                (Fraction::behind(scale as f32), (input as f32 * scale as f32).floor().into())
            }
            (None, Some(scale)) => (scale, (input as f64 * scale.0 / scale.1).round()),
            (None, None) => (ratio(at), sizes[at] as f64),
        };
        let output = count("a resized dimension", length as i64, 0)?;
        ensure!(
            scale.value() >= 0.0 && (input > 0 || output == 0),
            "axis {axis} of {shape:?} cannot be scaled by {}",
            scale.value()
        );
        Ok(Target {
            axis,
            input,
            output,
            scale,
            is_scale_rounded: scales.get(at).is_some_and(|&given| given != scale.value()),
            crop: [roi[at], roi[axes.len() + at]].map(|end| Fraction::behind(end as f32)),
        })
    });
    targets.collect()
}

impl Filter {
    fn weight(&self, distance: f64) -> f64 {
        let a = self.cubic_a;
        match (self.mode, distance.abs()) {
            (Mode::Cubic, d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Mode::Cubic, d @ ..2.0) => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            (_, d) => (1.0 - d).max(0.0),
        }
    }

    fn pick_nearest(&self, c: &mut Call<'_>, x: Value, target: &Target) -> Result<Value> {
        let implied = if target.scale.value() < 1.0 { Rounding::Ceil } else { Rounding::Floor };
        let rounding = self.rounding.unwrap_or(implied);
        let indices = c.table([target.output], |place| {
            target.index(target.nearest(self.coordinates, rounding, place))
        })?;
        c.apply(Op::Gather { axis: target.axis }, &[x, indices])
    }

    fn interpolate(&self, c: &mut Call<'_>, x: Value, target: &Target) -> Result<Value> {
        let (indices, weights) = self.tables(c, target, c.dtype(x))?;
        c.apply(Op::Interpolate { axis: target.axis }, &[x, indices, weights])
    }

    /// The inputs that each output takes and their weights, both as `[outputs, taps]`.
    fn tables(&self, c: &mut Call<'_>, target: &Target, dtype: DType) -> Result<(Value, Value)> {
        let is_widened = self.antialias && target.output > 0;
        let widening = if is_widened { (1.0 / target.scale.value()).max(1.0) } else { 1.0 };
        let radius = (widening * if self.mode == Mode::Cubic { 2.0 } else { 1.0 }).ceil();
        let taps = count("the filter's width", 2 * radius as i64, 2)?;
        // Each entry of the tables: the input that it takes, and how far that is from the source.
        let entry = |number: usize| {
            let source = target.source(self.coordinates, number / taps);
            let place = source.floor() + (number % taps) as f64 + 1.0 - radius;
            (place, place - source)
        };
        let indices = c.table([target.output, taps], |number| target.index(entry(number).0))?;
        let weight = |number| match entry(number) {
            (place, _) if self.exclude_outside && !(0.0..target.input as f64).contains(&place) => 0.0,
            (_, distance) => self.weight(distance / widening),
        };
        let weights = match dtype {
            DType::F64 => c.table([target.output, taps], weight)?,
            _ => c.table([target.output, taps], |number| weight(number) as f32)?,
        };
        let totals = over(c, Reduction::Sum, weights, &[1])?;
        Ok((indices, c.binary(Binary::Div, weights, totals)?))
    }
}
