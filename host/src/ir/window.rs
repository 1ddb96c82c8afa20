//! The sliding window of a convolution or a pooling.

use crate::tensor::{RANK_LIMIT, Shape};

/// Output `o` sees inputs `o * stride + tap * dilation - pad_before`, for each `tap` below `kernel`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WindowAxis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: isize,
    pub pad_after: isize,
}

impl WindowAxis {
    /// An axis that is not there.
    pub const UNIT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 };

    /// The input that `tap` of `output` falls on, which may be outside.
    pub fn reach(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.pad_before
    }

    /// [`Window::source`] for a window of these axes.
    #[inline]
    pub fn source(axes: &[Self], mut output: usize, mut tap: usize) -> Option<usize> {
        let (mut input, mut stride) = (0, 1);
        for axis in axes.iter().rev() {
            let reach = usize::try_from(axis.reach(output % axis.output, tap % axis.kernel)).ok();
            input += stride * reach.filter(|&reach| reach < axis.input)?;
            output /= axis.output;
            tap /= axis.kernel;
            stride *= axis.input;
        }
        Some(input)
    }

    /// The inputs from a window's first tap to its last.
    pub fn extent(&self) -> isize {
        ((self.kernel - 1) * self.dilation + 1) as isize
    }

    /// The inputs and padding that the outputs cover.
    pub fn coverage(&self) -> isize {
        (self.output as isize - 1) * self.stride as isize + self.extent()
    }

    /// Whether a window whose first tap falls on `first` sees no padding.
    #[inline(always)]
    pub fn is_inside(&self, first: isize) -> bool {
        first >= 0 && first as usize + (self.kernel - 1) * self.dilation < self.input
    }

    /// The taps that fall on `input`, found without trying each.
    pub fn taps_on(&self, input: usize) -> InputTaps {
        let Ok(place) = usize::try_from(input as isize + self.pad_before) else {
            return InputTaps::default();
        };
        let Self { stride, dilation, .. } = *self;
        // These are the solutions of `output * stride + tap * dilation == place`.
        let least_tap = (place + stride).saturating_sub(self.output * stride).div_ceil(dilation);
        let taps = least_tap..self.kernel.min(place / dilation + 1);
        let (tap_gap, output_gap) = self.tap_spacing();
        let first = if tap_gap <= output_gap {
            taps.clone().take(tap_gap).find(|tap| (place - tap * dilation).is_multiple_of(stride))
        } else {
            let last_output = place.saturating_sub(least_tap * dilation) / stride;
            let rests = (0..=last_output)
                .rev()
                .take(output_gap.min(self.kernel))
                .map(|output| place - output * stride);
            rests.filter(|rest| rest.is_multiple_of(dilation)).map(|rest| rest / dilation).next()
        };
        match first.filter(|tap| taps.contains(tap)) {
            Some(tap) => InputTaps {
                tap,
                output: (place - tap * dilation) / stride,
                count: (taps.end - tap).div_ceil(tap_gap),
            },
            None => InputTaps::default(),
        }
    }

    /// From one of the [taps on an input](Self::taps_on) to the next: how far the tap rises, and the output falls.
    pub fn tap_spacing(&self) -> (usize, usize) {
        let (mut divisor, mut rest) = (self.stride, self.dilation);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        (self.stride / divisor, self.dilation / divisor)
    }
}

/// The taps along one axis that fall on one input: the first, with its output, and how many there are.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InputTaps {
    pub tap: usize,
    pub output: usize,
    pub count: usize,
}

/// One entry for each spatial axis. Places and taps are numbered in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window(pub Vec<WindowAxis>);

impl Window {
    pub fn inputs(&self) -> usize {
        self.0.iter().map(|axis| axis.input).product()
    }

    pub fn outputs(&self) -> usize {
        self.0.iter().map(|axis| axis.output).product()
    }

    pub fn output_shape(&self) -> Shape {
        self.0.iter().map(|axis| axis.output).collect()
    }

    pub fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.kernel).product()
    }

    /// The input that `tap` of `output` falls on, unless that is padding.
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        WindowAxis::source(&self.0, output, tap)
    }

    /// The inverse of [`source`](Self::source): each tap that falls on `input`, in order, with its output.
    pub fn taps_on(&self, mut input: usize) -> impl Iterator<Item = (usize, usize)> {
        let mut innermost_first = [(InputTaps::default(), (0, 0)); RANK_LIMIT];
        let mut count = 1;
        for (entry, axis) in innermost_first.iter_mut().zip(self.0.iter().rev()) {
            *entry = (axis.taps_on(input % axis.input), axis.tap_spacing());
            (input, count) = (input / axis.input, count * entry.0.count);
        }
        (0..count).map(move |mut number| {
            let (mut tap, mut output, mut taps, mut outputs) = (0, 0, 1, 1);
            for (axis, (first, (tap_gap, output_gap))) in self.0.iter().rev().zip(&innermost_first) {
                tap += taps * (first.tap + number % first.count * tap_gap);
                output += outputs * (first.output - number % first.count * output_gap);
                (number, taps, outputs) = (number / first.count, taps * axis.kernel, outputs * axis.output);
            }
            (tap, output)
        })
    }

    /// The most [taps that fall on](Self::taps_on) any one input.
    pub fn max_taps_per_input(&self) -> usize {
        self.0.iter().map(|axis| axis.kernel.div_ceil(axis.tap_spacing().0).min(axis.output.max(1))).product()
    }

    /// What an average at `output` divides by. With `ceil_mode` a window can overhang even the padding.
    pub fn divisor(&self, mut output: usize, count_padding: bool) -> usize {
        let mut divisor = 1;
        for axis in self.0.iter().rev() {
            let (before, after) = if count_padding { (axis.pad_before, axis.pad_after) } else { (0, 0) };
            let first = axis.reach(output % axis.output, 0);
            let taps_below =
                |place: isize| ((place - first).max(0) as usize).div_ceil(axis.dilation).min(axis.kernel);
            divisor *= taps_below(axis.input as isize + after).saturating_sub(taps_below(-before));
            output /= axis.output;
        }
        divisor
    }
}

#[test]
fn the_taps_on_an_input_are_just_those_whose_source_it_is() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..3000 {
        let axes = (0..rng.usize(1..3)).map(|_| {
            let [output, kernel, stride, dilation] = [(); 4].map(|()| rng.usize(1..8));
            let (input, pad_before) = (rng.usize(1..16), rng.isize(-2..20));
            WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after: 0 }
        });
        let window = Window(axes.collect());
        let mut expected = vec![Vec::new(); window.inputs()];
        for (tap, output) in (0..window.taps()).flat_map(|tap| (0..window.outputs()).map(move |at| (tap, at)))
        {
            if let Some(input) = window.source(output, tap) {
                expected[input].push((tap, output));
            }
        }
        let actual: Vec<Vec<_>> = (0..window.inputs()).map(|input| window.taps_on(input).collect()).collect();
        assert_eq!(actual, expected, "{window:?}");
    }
}
