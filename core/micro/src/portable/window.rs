//! The part of a sliding window that is not padding.

use crate::layers::Axis;

/// The taps of one output that fall on the input, along one axis. They follow one another.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    pub first: usize,
    pub len: usize,
    /// The input that the first falls on.
    pub source: usize,
}

impl Taps {
    /// It counts the padding tap by tap, since there is little of it and a Cortex-M0 cannot divide.
    pub fn of(axis: &Axis, output: usize) -> Self {
        let mut source = (output * axis.stride).wrapping_sub(axis.padding);
        let mut last = source.wrapping_add((axis.kernel - 1) * axis.dilation);
        let (mut first, mut end) = (0, axis.kernel);
        while source >= axis.input && first < end {
            source = source.wrapping_add(axis.dilation);
            first += 1;
        }
        while last >= axis.input && first < end {
            last = last.wrapping_sub(axis.dilation);
            end -= 1;
        }
        Self { first, len: end - first, source }
    }
}
