//! The sliding window of a convolution or a pooling.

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

    /// Whether a window whose first tap falls on `first` sees no padding.
    #[inline(always)]
    pub fn is_inside(&self, first: isize) -> bool {
        first >= 0 && first as usize + (self.kernel - 1) * self.dilation < self.input
    }

    /// The output whose `tap` falls on `input`.
    pub fn reached_from(&self, input: usize, tap: usize) -> Option<usize> {
        let distance = usize::try_from(input as isize - self.reach(0, tap)).ok()?;
        Some(distance / self.stride).filter(|&output| distance % self.stride == 0 && output < self.output)
    }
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

    pub fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.kernel).product()
    }

    /// The input that `tap` of `output` falls on, unless that is padding.
    pub fn source(&self, mut output: usize, mut tap: usize) -> Option<usize> {
        let (mut input, mut step) = (0, 1);
        for axis in self.0.iter().rev() {
            let reach = usize::try_from(axis.reach(output % axis.output, tap % axis.kernel)).ok();
            input += step * reach.filter(|&reach| reach < axis.input)?;
            (output, tap, step) = (output / axis.output, tap / axis.kernel, step * axis.input);
        }
        Some(input)
    }

    /// The inverse of [`source`](Self::source): the output whose `tap` falls on `input`.
    pub fn target(&self, mut input: usize, mut tap: usize) -> Option<usize> {
        let (mut output, mut step) = (0, 1);
        for axis in self.0.iter().rev() {
            output += step * axis.reached_from(input % axis.input, tap % axis.kernel)?;
            (input, tap, step) = (input / axis.input, tap / axis.kernel, step * axis.output);
        }
        Some(output)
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
