//! Samples at listed points, in any number of dimensions.

use bytemuck::Pod;
use num_traits::Float;

use super::{Tap, Task, add_bilinear, float, split};
use crate::ir::{Border, Interpolation, Units};
use crate::tensor::RANK_LIMIT;

#[derive(Clone, Copy)]
pub(super) struct Sampler {
    pub interpolation: Interpolation,
    pub border: Border,
    pub units: Units,
}

/// One axis of the image, and the taps along it of the current point. Those that fall on zeros are left out.
#[derive(Clone, Copy)]
struct Axis<T> {
    len: i64,
    stride: usize,
    taps: [Tap<T>; 4],
    tap_count: usize,
}

impl<T> Axis<T> {
    fn taps(&self) -> &[Tap<T>] {
        &self.taps[..self.tap_count]
    }
}

impl Sampler {
    pub fn run<T: Float + Pod>(self, task: Task<'_>, mut out: &mut [T]) {
        let (images, points, rank) = (&task.types[0], task.shape(1)[1], task.shape(1)[2]);
        let channels = images.shape()[rank + 1];
        let unit = Tap { offset: 0, weight: T::one() };
        let mut axes = [Axis { len: 0, stride: 0, taps: [unit; 4], tap_count: 0 }; RANK_LIMIT];
        let axes = &mut axes[..rank];
        for (axis, at) in axes.iter_mut().zip((1..=rank).rev()) {
            (axis.len, axis.stride) = (images.shape()[at] as i64, images.stride(at));
        }

        let mut first = task.first / channels;
        while !out.is_empty() {
            let image = &task.input::<T>(0)[first / points * images.stride(0)..];
            let count = (points - first % points).min(out.len() / channels);
            let samples;
            (samples, out) = out.split_at_mut(count * channels);
            samples.fill(T::zero());
            let places = &task.input::<T>(1)[first * rank..];
            // With their count known, the loops over few channels are unrolled.
            match (self.interpolation, rank, channels) {
                (Interpolation::Linear, 2, 1) => self.bilinear(image, axes, places, samples, 1),
                (Interpolation::Linear, 2, 3) => self.bilinear(image, axes, places, samples, 3),
                (Interpolation::Linear, 2, _) => self.bilinear(image, axes, places, samples, channels),
                _ => {
                    for (sample, place) in samples.chunks_exact_mut(channels).zip(places.chunks_exact(rank)) {
                        self.add_sample(image, axes, place, sample);
                    }
                }
            }
            first += count;
        }
    }

    /// The usual kind of sample, which needs no list of taps where all four pixels are inside the image.
    #[inline(always)]
    fn bilinear<T: Float>(
        self,
        image: &[T],
        axes: &mut [Axis<T>],
        places: &[T],
        out: &mut [T],
        channels: usize,
    ) {
        let (width, height) = (axes[0].len, axes[1].len);
        let inner_taps = |coordinate: T, len: i64, stride: usize| {
            let place = self.in_pixels(coordinate, len);
            let whole = place.to_i32().filter(|&whole| place >= T::zero() && i64::from(whole) + 1 < len)?;
            let (offset, rest) = (whole as usize * stride, place - float(whole));
            Some([Tap { offset, weight: T::one() - rest }, Tap { offset: offset + stride, weight: rest }])
        };
        for (sample, place @ &[x, y]) in out.chunks_exact_mut(channels).zip(places.as_chunks().0) {
            match (inner_taps(y, height, width as usize * channels), inner_taps(x, width, channels)) {
                (Some(rows), Some(columns)) => add_bilinear(image, rows, columns, sample),
                _ => self.add_sample(image, axes, place, sample),
            }
        }
    }

    fn add_sample<T: Float>(self, image: &[T], axes: &mut [Axis<T>], place: &[T], out: &mut [T]) {
        for (axis, &coordinate) in axes.iter_mut().zip(place) {
            self.find_taps(axis, coordinate);
            if axis.tap_count == 0 {
                return;
            }
        }
        add_taps(image, axes, Tap { offset: 0, weight: T::one() }, out);
    }

    #[inline(always)]
    fn in_pixels<T: Float>(self, coordinate: T, len: i64) -> T {
        let (one, half, len) = (T::one(), float::<T>(0.5), float::<T>(len));
        match self.units {
            Units::Pixels => coordinate,
            Units::Centres => (coordinate + one) * half * (len - one),
            Units::Edges => ((coordinate + one) * len - one) * half,
        }
    }

    #[inline(always)]
    fn find_taps<T: Float>(self, axis: &mut Axis<T>, coordinate: T) {
        let (one, half) = (T::one(), float::<T>(0.5));
        let (whole, rest) = split(self.in_pixels(coordinate, axis.len));
        axis.tap_count = 0;
        let mut add = |index: i64, weight: T| {
            let index =
                if (0..axis.len).contains(&index) { Some(index) } else { self.bring_inside(index, axis.len) };
            if let Some(index) = index {
                axis.taps[axis.tap_count] = Tap { offset: index as usize * axis.stride, weight };
                axis.tap_count += 1;
            }
        };
        match self.interpolation {
            // A tie goes to the even pixel.
            Interpolation::Nearest => {
                add(whole + i64::from(rest > half || (rest == half && whole % 2 != 0)), one)
            }
            Interpolation::Linear => {
                add(whole, one - rest);
                add(whole + 1, rest);
            }
            Interpolation::Cubic => {
                (whole - 1..).zip(cubic_weights(rest)).for_each(|(index, weight)| add(index, weight));
            }
        }
    }

    /// The pixel that stands for one outside an axis, unless that is zero.
    #[inline(always)]
    fn bring_inside(self, index: i64, len: i64) -> Option<i64> {
        match self.border {
            Border::Zeros => None,
            Border::Edge => Some(index.clamp(0, len - 1)),
            Border::Reflection => {
                // A mirror at the image's edge repeats the outermost pixel, and one at that pixel's centre does not.
                let repeated = i64::from(self.units == Units::Edges);
                let period = (2 * (len - 1 + repeated)).max(1);
                let index = index.rem_euclid(period);
                Some(if index < len { index } else { period - repeated - index })
            }
        }
    }
}

/// Keys' cubic convolution with a = -0.75, for the four pixels around a place that is `rest` past the second.
fn cubic_weights<T: Float>(rest: T) -> [T; 4] {
    let (a, one) = (float::<T>(-0.75), T::one());
    let near = |d: T| ((a + float(2)) * d - (a + float(3))) * d * d + one;
    let far = |d: T| a * (((d - float(5)) * d + float(8)) * d - float(4));
    [far(one + rest), near(rest), near(one - rest), far(one + one - rest)]
}

/// Adds every combination of the taps of `axes`, which are innermost first, and of `outer`.
fn add_taps<T: Float>(image: &[T], axes: &[Axis<T>], outer: Tap<T>, out: &mut [T]) {
    match axes {
        [] => add_pixel(image, outer, out),
        [columns, rows] => add_plane(image, rows, columns, outer, out),
        [inner @ .., axis] => axis.taps().iter().for_each(|&tap| add_taps(image, inner, outer.and(tap), out)),
    }
}

#[inline(always)]
fn add_plane<T: Float>(image: &[T], rows: &Axis<T>, columns: &Axis<T>, outer: Tap<T>, out: &mut [T]) {
    if let (&[top, bottom], &[left, right]) = (rows.taps(), columns.taps()) {
        return add_bilinear(image, [outer.and(top), outer.and(bottom)], [left, right], out);
    }
    for &row in rows.taps() {
        columns.taps().iter().for_each(|&column| add_pixel(image, outer.and(row).and(column), out));
    }
}

#[inline(always)]
fn add_pixel<T: Float>(image: &[T], tap: Tap<T>, out: &mut [T]) {
    out.iter_mut().zip(&image[tap.offset..]).for_each(|(sum, &value)| *sum = *sum + tap.weight * value);
}
