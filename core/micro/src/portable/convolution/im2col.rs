//! Finds the *patch* of an output pixel: the inputs under its window, in the order of a filter's weights.

use super::Shape;
use crate::band::Rows;
use crate::layers::Axis;
use crate::portable::moves::copy;
use crate::portable::window::Taps;

/// The input channels that some filters read.
pub(super) struct Group {
    pub first_channel: usize,
    pub channels: usize,
}

/// Whether patches must be copied together. If not, each is a part of one input pixel.
#[inline(always)]
pub(super) fn is_needed(shape: &Shape<'_>) -> bool {
    let needs =
        |axis: &Axis| axis.kernel > 1 || axis.padding > 0 || (axis.output - 1) * axis.stride >= axis.input;
    needs(&shape.window.y) || needs(&shape.window.x)
}

/// Whether the taps in a row of the window follow one another in the input.
#[inline(always)]
fn has_whole_rows(shape: &Shape<'_>) -> bool {
    shape.groups == 1 && shape.window.x.dilation == 1
}

pub(super) fn cost(shape: &Shape<'_>) -> usize {
    let runs = if has_whole_rows(shape) { shape.window.y.kernel } else { shape.window.taps() };
    if is_needed(shape) { 80 + 40 * runs + 3 * shape.depth() } else { 0 }
}

/// The patch of the pixel at `y` and `x` of a valid band. If copies are needed, `room` has room for it.
#[inline(never)]
pub(super) unsafe fn patch<T>(
    shape: &Shape<'_>,
    input: &Rows,
    group: &Group,
    [y, x]: [usize; 2],
    room: *mut T,
) -> *const T {
    let (window, channels) = (shape.window, group.channels);
    // SAFETY: Only taps that fall on the input are read, and each has its place in the room.
    unsafe {
        if !is_needed(shape) {
            let row = input.row::<T>(y * window.y.stride);
            return row.add(x * window.x.stride * shape.input_channels + group.first_channel);
        }
        let (down, across) = (Taps::of(&window.y, y), Taps::of(&window.x, x));
        if down.len * across.len < window.taps() {
            room.write_bytes(shape.padding, window.taps() * channels);
        }
        let (runs, run) = if has_whole_rows(shape) {
            (across.len.min(1), across.len * channels)
        } else {
            (across.len, channels)
        };
        for i in 0..down.len {
            let row = input.row::<T>(down.source + i * window.y.dilation);
            let mut source = row
                .wrapping_add(across.source.wrapping_mul(shape.input_channels))
                .wrapping_add(group.first_channel);
            let mut destination = room.add(((down.first + i) * window.x.kernel + across.first) * channels);
            for _ in 0..runs {
                copy(source.cast(), destination.cast(), run * size_of::<T>());
                source = source.wrapping_add(window.x.dilation * shape.input_channels);
                destination = destination.add(run);
            }
        }
    }
    room
}
