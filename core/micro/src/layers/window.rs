//! The sliding window of a convolution or a pooling.

use core::ops::Range;

/// Output `o` sees inputs `o * stride + tap * dilation - padding`, for each `tap` below `kernel`. Any may be outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
}

impl Axis {
    /// Each of `len` outputs sees the input of its own number.
    pub const fn pointwise(len: usize) -> Self {
        Self { input: len, output: len, kernel: 1, stride: 1, dilation: 1, padding: 0 }
    }

    /// The input that `tap` of `output` falls on, unless it falls on padding.
    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let input = (output * self.stride + tap * self.dilation).wrapping_sub(self.padding);
        (input < self.input).then_some(input)
    }

    /// The inputs from the first tap of `outputs` to their last, less the padding.
    #[inline(always)]
    pub fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let end = outputs.end.saturating_sub(1) * self.stride + (self.kernel - 1) * self.dilation + 1;
        let inside = |padded: usize| padded.saturating_sub(self.padding).min(self.input);
        inside(outputs.start * self.stride)..inside(end)
    }
}

/// A band depends on the input's rows within the [reach](Axis::reach) of `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Window {
    pub y: Axis,
    pub x: Axis,
}

impl Window {
    pub const fn taps(&self) -> usize {
        self.y.kernel * self.x.kernel
    }
}
