//! Pooling boxes of an image into bins. However large a box is, only its part within the image costs time.

use std::ops::Range;

use bytemuck::Pod;
use num_traits::Float;

use super::{Tap, Task, add_bilinear, float, split, with_corners};
use crate::error::Result;
use crate::ir::{RegionPooling, bad_value};

pub(super) fn run<T: Float + Pod>(
    task: Task<'_>,
    pooling: RegionPooling,
    bins: [usize; 2],
    out: &mut [T],
) -> Result<()> {
    let &[batch, height, width, channels] = task.shape(0) else { unreachable!("the images have two axes") };
    for (out, number) in out.chunks_exact_mut(channels).zip(task.first / channels..) {
        let (row, column) = (number / bins[1], number % bins[1]);
        let (region, row) = (row / bins[0], row % bins[0]);
        let index = task.input::<i64>(2)[region];
        if !(0..batch as i64).contains(&index) {
            return Err(bad_value::index(index, batch as i64));
        }
        let image = &task.input::<T>(0)[index as usize * height * width * channels..];
        let [x1, y1, x2, y2] = task.input::<T>(1).as_chunks().0[region];
        let rows =
            Side { start: y1, end: y2, bin: row, bins: bins[0], pixels: height, stride: width * channels };
        let columns =
            Side { start: x1, end: x2, bin: column, bins: bins[1], pixels: width, stride: channels };
        match pooling {
            RegionPooling::Align { is_max, samples, is_half_pixel } => {
                let [rows, columns] = [rows, columns].map(|side| Samples::new(side, samples, is_half_pixel));
                if is_max {
                    align_max(image, &rows, &columns, out)
                } else {
                    align_mean(image, &rows, &columns, out)
                }
            }
            RegionPooling::Max => max_of_pixels(image, rows, columns, out),
            RegionPooling::Crop { is_nearest, fill } => {
                match [rows, columns].map(|side| side.crop(is_nearest)) {
                    [Some(rows), Some(columns)] => {
                        out.fill(T::zero());
                        add_bilinear(image, rows, columns, out);
                    }
                    _ => out.fill(float(fill)),
                }
            }
        }
    }
    Ok(())
}

/// A box, one of its bins, and the image, all along one axis.
#[derive(Clone, Copy)]
struct Side<T> {
    start: T,
    end: T,
    bin: usize,
    bins: usize,
    pixels: usize,
    stride: usize,
}

impl<T: Float> Side<T> {
    /// The two pixels around `place`, or around the nearest place in the image.
    #[inline(always)]
    fn taps(&self, place: T) -> [Tap<T>; 2] {
        let (whole, rest) = split(place.max(T::zero()).min(float(self.pixels - 1)));
        let tap =
            |index: i64, weight| Tap { offset: (index as usize).min(self.pixels - 1) * self.stride, weight };
        [tap(whole, T::one() - rest), tap(whole + 1, rest)]
    }

    /// The taps of the bin's one sample, unless that is outside the image.
    fn crop(&self, is_nearest: bool) -> Option<[Tap<T>; 2]> {
        let place = match self.bins - 1 {
            0 => (self.start + self.end) / float(2),
            last if last == self.bin => self.end,
            last => self.start + (self.end - self.start) / float(last) * float(self.bin),
        };
        let is_inside = place >= T::zero() && place <= float(self.pixels - 1);
        is_inside.then(|| self.taps(if is_nearest { place.round() } else { place }))
    }

    /// Where the pixels start that the bin touches, once the box is rounded to whole ones.
    fn whole_pixels(&self) -> impl Iterator<Item = usize> + Clone {
        let start = self.start.round();
        let size = (self.end.round() - start + T::one()).max(T::one()) / float(self.bins);
        let inside = |place: T| split(start + place).0.clamp(0, self.pixels as i64) as usize;
        let pixels = inside((size * float(self.bin)).floor())..inside((size * float(self.bin + 1)).ceil());
        pixels.map(|pixel| pixel * self.stride)
    }
}

fn max_of_pixels<T: Float>(image: &[T], rows: Side<T>, columns: Side<T>, out: &mut [T]) {
    let columns = columns.whole_pixels();
    let mut pixels =
        rows.whole_pixels().flat_map(|row| columns.clone().map(move |column| &image[row + column..]));
    let Some(first) = pixels.next() else { return out.fill(T::zero()) };
    out.copy_from_slice(&first[..out.len()]);
    pixels
        .for_each(|pixel| out.iter_mut().zip(pixel).for_each(|(best, &value)| *best = larger(*best, value)));
}

/// NaN wins, as in MaxPool.
#[inline(always)]
fn larger<T: Float>(a: T, b: T) -> T {
    if (a > b) | a.is_nan() { a } else { b }
}

/// RoiAlign's evenly spaced samples of one bin, along one axis.
struct Samples<T> {
    side: Side<T>,
    start: T,
    size: T,
    count: T,
    /// The numbers of those that may be within the image.
    near: Range<i64>,
}

impl<T: Float> Samples<T> {
    #[inline(always)]
    fn new(side: Side<T>, stated: Option<usize>, is_half_pixel: bool) -> Self {
        let len = side.end - side.start;
        let size = if is_half_pixel { len } else { len.max(T::one()) } / float(side.bins);
        let start = side.start + size * float(side.bin);
        if let Some(count) = stated {
            return Self { side, start, size, count: float(count), near: 0..count as i64 };
        }
        // Several samples are over half a pixel apart, so the image has room for no more than this.
        let (count, most) = (size.ceil().max(T::zero()), 2 * side.pixels as i64 + 8);
        let first = (split((-T::one() - start) * count / size).0 - 1).max(0);
        Self { side, start, size, count, near: first..split(count).0.min(first + most) }
    }

    /// The taps of the samples that are no more than a pixel outside the image. The others count as zero.
    #[inline(always)]
    fn taps(&self) -> impl Iterator<Item = [Tap<T>; 2]> {
        let place = |number: i64| self.start + (float::<T>(number) + float(0.5)) * self.size / self.count;
        let is_inside = |&place: &T| place >= -T::one() && place <= float(self.side.pixels);
        self.near.clone().map(place).filter(is_inside).map(|place| self.side.taps(place))
    }
}

fn align_mean<T: Float>(image: &[T], rows: &Samples<T>, columns: &Samples<T>, out: &mut [T]) {
    let share = Tap { offset: 0, weight: (rows.count * columns.count).recip() };
    out.fill(T::zero());
    for [top, bottom] in rows.taps() {
        columns
            .taps()
            .for_each(|columns| add_bilinear(image, [top.and(share), bottom.and(share)], columns, out));
    }
}

/// As ONNX's tests have it, this is the largest of the samples' weighted terms, and not of their sums.
fn align_max<T: Float>(image: &[T], rows: &Samples<T>, columns: &Samples<T>, out: &mut [T]) {
    let is_whole =
        |samples: &Samples<T>| samples.count > T::zero() && samples.count == float(samples.taps().count());
    out.fill(if is_whole(rows) && is_whole(columns) { T::neg_infinity() } else { T::zero() });
    for rows in rows.taps() {
        for columns in columns.taps() {
            with_corners(image, rows, columns, out, |best, terms| terms.into_iter().fold(best, larger));
        }
    }
}
