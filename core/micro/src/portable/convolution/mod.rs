//! Convolutions and dense layers, of int8 and of float32.
//!
//! Each kernel keeps the sums of [`LANES`] filters in registers. A *tile* is what is packed for those: their weights,
//! interleaved, and then their [`Constants`](Convolution::Constants).

mod depthwise;
mod dot;
mod float;
mod gemm;
mod im2col;
mod int8;
#[cfg(thumb1)]
mod thumb1;

pub use float::*;
pub use int8::*;

use core::ops::Range;

use self::dot::Tap;
use super::LANES;
use crate::kernel::Packer;
use crate::layers::{Axis, Window};

/// The arithmetic of a kind of convolution.
trait Convolution: Sized {
    /// Of the input, the output, and a depthwise layer's weights.
    type Element: Copy + Into<Self::Sum>;
    /// Of any other layer.
    type Weight: Copy + Into<Self::Sum>;
    type Sum: Copy + Default;
    /// What turns the sums of a tile into outputs. Its size is a multiple of 4.
    type Constants;

    fn shape(&self) -> Shape<'_>;

    fn multiply_add(sum: Self::Sum, input: Self::Sum, weight: Self::Sum) -> Self::Sum;

    /// Adds to `sum` what makes up for the form of a [`Weight`](Self::Weight), in a dot product with `inputs`.
    fn correct(sum: Self::Sum, inputs: &[Self::Element]) -> Self::Sum;

    /// [`dot::dot`], unless the chip has a better one.
    #[inline(always)]
    unsafe fn dot(
        sums: &mut [Self::Sum; LANES],
        inputs: *const Self::Element,
        weights: *const [Self::Weight; LANES],
        depth: usize,
    ) {
        // SAFETY: The caller vouches for the same.
        unsafe { dot::dot::<Self>(sums, inputs, weights, depth) }
    }

    /// Likewise, [`dot::dot_depthwise`].
    #[inline(always)]
    unsafe fn dot_depthwise(
        sums: &mut [Self::Sum; LANES],
        taps: &Range<*const Tap<Self::Element>>,
        weights: *const [Self::Element; LANES],
        first: usize,
    ) {
        // SAFETY: The caller vouches for the same.
        unsafe { dot::dot_depthwise::<Self>(sums, taps, weights, first) }
    }

    /// Writes the first `lanes` outputs of a tile, which are at least one.
    unsafe fn store(
        &self,
        sums: &[Self::Sum; LANES],
        constants: &Self::Constants,
        output: *mut Self::Element,
        lanes: usize,
    );
}

#[derive(Clone, Copy)]
struct Shape<'a> {
    window: &'a Window,
    input_channels: usize,
    output_channels: usize,
    groups: usize,
    /// Each byte of the element that stands for zero.
    padding: u8,
}

/// Which kernel runs a layer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// One filter for each channel.
    Depthwise,
    /// One output pixel, which meets all of the input.
    Dense,
    /// Any layer.
    Gemm,
}

impl Shape<'_> {
    fn form(&self) -> Form {
        let is_whole = |axis: Axis| {
            axis.output == 1 && axis.padding == 0 && axis.dilation == 1 && axis.kernel <= axis.input
        };
        if self.groups >= LANES && self.groups == self.input_channels && self.groups == self.output_channels {
            Form::Depthwise
        } else if self.groups == 1 && is_whole(self.window.y) && is_whole(self.window.x) {
            Form::Dense
        } else {
            Form::Gemm
        }
    }

    /// The weights of one filter.
    fn depth(&self) -> usize {
        self.window.taps() * self.input_channels / self.groups
    }

    /// Packs the layer for the kernel of its form. `weight` packs one by its index, and `constants` those of some filters.
    fn pack<C: Convolution>(
        &self,
        packer: Packer<'_>,
        weight: impl Fn(usize, Packer<'_>),
        constants: impl Fn([usize; LANES], Packer<'_>),
    ) {
        let depth = self.depth();
        let tile = |filters: [usize; LANES], packer: Packer<'_>| {
            for k in 0..depth {
                filters.iter().for_each(|filter| weight(filter * depth + k, packer));
            }
            constants(filters, packer);
        };
        match self.form() {
            Form::Depthwise => depthwise::pack::<C>(self, packer, tile),
            Form::Dense => gemm::pack_group(0..self.output_channels, packer, tile),
            Form::Gemm => gemm::pack(self, packer, tile),
        }
    }
}
