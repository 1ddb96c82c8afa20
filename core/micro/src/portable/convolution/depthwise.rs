//! Convolutions with one filter for each channel.
//!
//! The scratch holds a pointer to the input pixel under each tap. Taps on the padding point to a pixel of zeros,
//! which is packed before the tiles.

use core::ops::Range;

use super::dot::Tap;
use super::{Convolution, Shape};
use crate::band::{Band, Rows};
use crate::kernel::Packer;
use crate::portable::{LANES, instructions, lanes};

#[inline(always)]
fn padding_bytes<C: Convolution>(channels: usize) -> usize {
    (channels * size_of::<C::Element>()).next_multiple_of(4)
}

/// The last tile ends with the last channel, and so may overlap the one before.
pub(super) fn pack<C: Convolution>(
    shape: &Shape<'_>,
    packer: Packer<'_>,
    tile: impl Fn([usize; LANES], Packer<'_>),
) {
    (0..padding_bytes::<C>(shape.groups)).for_each(|_| packer(&[shape.padding]));
    for channel in (0..shape.groups).step_by(LANES) {
        tile(lanes!(lane => channel.min(shape.groups - LANES) + lane), packer);
    }
}

/// It is enough for the host's pointers too.
pub(super) fn scratch_bytes<C: Convolution>(layer: &C, _rows: usize) -> usize {
    layer.shape().window.taps() * size_of::<u64>()
}

pub(super) fn cost<C: Convolution>(layer: &C, rows: usize) -> u64 {
    let Shape { window, groups, .. } = layer.shape();
    let pixel = 60 + 15 * window.taps() + groups.div_ceil(LANES) * (26 * window.taps() + 130);
    60 + instructions([rows, window.x.output, pixel])
}

/// Computes a valid band.
#[inline(always)]
pub(super) unsafe fn run<C: Convolution>(layer: &C, band: &Band) {
    let shape = layer.shape();
    let (taps, channels) = (band.scratch.cast::<Tap<C::Element>>(), shape.groups);
    let mut output = band.output.cast::<C::Element>();
    // SAFETY: The band is valid, and each tap points to a pixel of so many channels.
    unsafe {
        for y in band.first..band.first + band.rows {
            for x in 0..shape.window.x.output {
                let end = find_taps(&shape, &band.inputs[0], band.packed.cast(), [y, x], taps);
                multiply(
                    layer,
                    &(taps.cast_const()..end),
                    band.packed.add(padding_bytes::<C>(channels)).cast(),
                    output,
                );
                output = output.add(channels);
            }
        }
    }
}

/// Computes one pixel.
#[inline(never)]
unsafe fn multiply<C: Convolution>(
    layer: &C,
    taps: &Range<*const Tap<C::Element>>,
    mut weights: *const [C::Element; LANES],
    output: *mut C::Element,
) {
    let (shape, mut first) = (layer.shape(), 0);
    let (mut sums, last) = (lanes!(_lane => C::Sum::default()), shape.groups - LANES);
    loop {
        // SAFETY: The caller vouches for each channel of the taps and the output, and for its tile.
        unsafe {
            let constants = weights.add(shape.window.taps()).cast::<C::Constants>();
            C::dot_depthwise(&mut sums, taps, weights, first);
            layer.store(&sums, &*constants, output.add(first), LANES);
            weights = constants.add(1).cast();
        }
        if first == last {
            break;
        }
        first = last.min(first + LANES);
    }
}

/// Fills in the taps of the output at `y` and `x`, and gives their end.
#[inline(never)]
unsafe fn find_taps<T>(
    shape: &Shape<'_>,
    input: &Rows,
    padding: *const T,
    [y, x]: [usize; 2],
    mut tap: *mut Tap<T>,
) -> *const Tap<T> {
    let (across, channels) = (shape.window.x, shape.groups);
    let left = (x * across.stride).wrapping_sub(across.padding).wrapping_mul(channels);
    // SAFETY: The band is valid, and the scratch has room for each tap.
    unsafe {
        for i in 0..shape.window.y.kernel {
            let (row, width) = match shape.window.y.source(y, i) {
                Some(source) => (input.row::<T>(source), across.input * channels),
                None => (padding, 0),
            };
            let (mut offset, end) = (left, tap.add(across.kernel));
            while tap != end {
                tap.write(Tap(if offset < width { row.add(offset) } else { padding }));
                (tap, offset) = (tap.add(1), offset.wrapping_add(across.dilation * channels));
            }
        }
    }
    tap
}
