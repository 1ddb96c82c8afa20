//! Poolings, and reductions along an axis.

use anabranch_micro::fixed_point::{Levels, Multiplier};
use anabranch_micro::layers::{Bits, Clamp, FloatMean, FloatPool, Mean, Pool};
use anabranch_micro::portable;

use super::builder::{Builder, View, plain};
use super::images::Images;
use crate::error::{Result, unsupported};
use crate::ir::{Window, WindowAxis};

/// The bounds of an int8 that nothing clamps.
pub(super) const ANY_LEVEL: [i32; 2] = [i8::MIN as i32, i8::MAX as i32];

impl Builder {
    /// Of int8 or of floats.
    pub fn max_pool(&mut self, images: &Images, shape: &[usize]) -> Result<View> {
        let (set, &Images { window, channels, .. }) = (self.set, with_taps(images)?);
        let kernel = match images.view.element_bytes {
            1 => plain(Pool { window, channels, low: ANY_LEVEL[0], high: ANY_LEVEL[1] }, |layer| {
                set.max_pool(layer)
            }),
            _ => plain(FloatPool { window, channels, output: Clamp::NONE }, portable::float_max_pool),
        };
        self.slide(images, &kernel, shape)
    }

    /// The mean of the taps that are not padding, within these bounds if it is int8.
    pub fn average_pool(&mut self, images: &Images, [low, high]: [i32; 2], shape: &[usize]) -> Result<View> {
        let (set, &Images { window, channels, .. }) = (self.set, with_taps(images)?);
        let kernel = match images.view.element_bytes {
            1 => plain(Pool { window, channels, low, high }, |layer| set.average_pool(layer)),
            _ => plain(FloatPool { window, channels, output: Clamp::NONE }, portable::float_average_pool),
        };
        self.slide(images, &kernel, shape)
    }

    pub fn mean(
        &mut self,
        images: &Images,
        input_zero_point: i32,
        multiplier: Multiplier,
        output: Levels,
        shape: &[usize],
    ) -> Result<View> {
        let (set, &Images { window, channels, .. }) = (self.set, with_taps(images)?);
        let kernel =
            plain(Mean { window, channels, input_zero_point, multiplier, output }, |layer| set.mean(layer));
        self.slide(images, &kernel, shape)
    }

    /// The sum of each window of floats, over `divisor`.
    pub fn float_mean(&mut self, images: &Images, divisor: usize, shape: &[usize]) -> Result<View> {
        let &Images { window, channels, .. } = with_taps(images)?;
        let kernel = plain(
            FloatMean { window, channels, scale: Bits::of(1.0 / divisor as f32) },
            portable::float_mean,
        );
        self.slide(images, &kernel, shape)
    }
}

fn with_taps(images: &Images) -> Result<&Images> {
    if images.has_empty_window() { Err(unsupported!("a pooling of padding alone")) } else { Ok(images) }
}

/// What an average divides all its sums by; `None` if that is the number of taps inside, and varies.
pub(super) fn common_divisor(window: &Window, count_padding: bool) -> Result<Option<usize>> {
    let is_even = |axis: &WindowAxis| {
        let line = Window(vec![*axis]);
        (1..axis.output).all(|output| line.divisor(output, count_padding) == line.divisor(0, count_padding))
    };
    match window.0.iter().all(is_even) {
        true => Ok(Some(window.divisor(0, count_padding))),
        false if count_padding => {
            Err(unsupported!("an average that counts padding, and whose windows pass its end"))
        }
        false => Ok(None),
    }
}
