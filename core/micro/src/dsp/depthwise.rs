//! Depthwise convolutions with any window: a pixel at a time, four channels by two taps.

use super::filter::{Filter, scales_are_fast};
use super::scale::{Scale, clamp, clamp_cost, scale_cost};
use super::simd::{splat, store};
use super::{pack_words, table_bytes, variant};
use crate::band::Band;
use crate::kernel::{Kernel, Packer};
use crate::layers::{Conv, Filters};

/// The channels of a word.
pub const GROUP: usize = 4;

pub fn suits(layer: &Conv) -> bool {
    layer.groups == layer.input_channels && layer.groups == layer.output_channels && layer.groups >= GROUP
}

/// The filters of each group. If the channels do not divide evenly, the last group overlaps the one before.
pub fn groups<'a>(layer: &Conv, filters: &Filters<'a>) -> impl Iterator<Item = [Filter<'a>; GROUP]> {
    let firsts = (0..layer.groups).step_by(GROUP).map(|first| first.min(layer.groups - GROUP));
    firsts.map(|first| core::array::from_fn(|i| Filter::of(layer, filters, first + i)))
}

/// Packs for each group its biases, its weights for each pair of taps, and its scales.
#[inline]
pub fn select(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let is_general = !scales_are_fast(layer, filters);
    for group in groups(layer, filters) {
        pack_words(group.map(|filter| filter.bias), packer);
        for tap in (0..layer.window.taps()).step_by(2) {
            for pair in group.chunks(2) {
                let weights = [tap, tap + 1].map(|tap| [0, 1].map(|i| pair[i].weight(Some(tap))));
                packer(bytemuck::cast_slice(&weights));
            }
        }
        for filter in group {
            pack_words(Scale::new(filter.multiplier, layer.output, is_general).words(), packer);
        }
    }
    if is_general {
        variant!(run_depthwise::<true>, scratch_bytes, |layer, rows| cost(layer, rows, true))
    } else {
        variant!(run_depthwise::<false>, scratch_bytes, |layer, rows| cost(layer, rows, false))
    }
}

/// A table of where each tap falls, and a pixel of padding.
fn scratch_bytes(layer: &Conv, _: usize) -> usize {
    table_bytes(layer.window.taps().next_multiple_of(2)) + layer.groups.next_multiple_of(GROUP)
}

fn cost(layer: &Conv, rows: usize, is_general: bool) -> u64 {
    let (window, channels) = (&layer.window, layer.groups as u64);
    let group = 20 * window.taps().div_ceil(2) as u64 + 16 + 4 * scale_cost(is_general);
    let table = (9 * window.taps() + 20 * window.y.kernel) as u64;
    let pixel = channels.div_ceil(4) * group + table + if channels.is_multiple_of(4) { 50 } else { 85 };
    let pixels = rows as u64 * window.x.output as u64;
    90 + channels + pixels * pixel + clamp_cost(&layer.output, pixels * channels)
}

/// What depthwise.s reads, in its order.
#[repr(C)]
struct Pixel {
    /// The first channel of each of an even number of taps.
    taps: *mut *const u8,
    taps_end: *mut *const u8,
    output: *mut u8,
    zero_point: i32,
    channels_end: usize,
    /// The first to compute.
    channel: usize,
    groups: *const u8,
}

pub unsafe fn run_depthwise<const GENERAL: bool>(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { run(layer, band, multiply::<GENERAL>) }
}

unsafe fn run(layer: &Conv, band: &Band, multiply: unsafe fn(&Pixel)) {
    let (channels, entries) = (layer.groups, layer.window.taps().next_multiple_of(2));
    // SAFETY: The band is valid, and its scratch holds the table and the padding.
    unsafe {
        let taps = band.scratch.cast::<*const u8>();
        let (taps_end, whole) = (taps.add(entries), channels / GROUP * GROUP);
        let padding = taps_end.cast::<u8>();
        let mut channel = 0;
        while channel < channels {
            store(padding.add(channel), splat(layer.input_zero_point));
            channel += GROUP;
        }
        // The partner of an odd last tap, whose weights are zero.
        taps_end.sub(1).write_unaligned(padding);
        let (zero_point, output) = (layer.output.zero_point, band.output);
        let mut pixel = Pixel {
            taps,
            taps_end,
            output,
            zero_point,
            channels_end: whole,
            channel: 0,
            groups: band.packed,
        };
        for y in band.first..band.first + band.rows {
            for x in 0..layer.window.x.output {
                find_taps(layer, band, [y, x], taps, padding);
                multiply(&pixel);
                if whole < channels {
                    let groups = band.packed.add(whole * (entries + 12));
                    multiply(&Pixel { channels_end: channels, channel: channels - GROUP, groups, ..pixel });
                }
                pixel.output = pixel.output.add(channels);
            }
        }
        clamp(&layer.output, output, pixel.output.offset_from_unsigned(output));
    }
}

#[inline(never)]
unsafe fn find_taps(
    layer: &Conv,
    band: &Band,
    [y, x]: [usize; 2],
    mut taps: *mut *const u8,
    padding: *const u8,
) {
    let (down, across, channels) = (&layer.window.y, &layer.window.x, layer.groups);
    let (left, step) = ((x * across.stride).wrapping_sub(across.padding), across.dilation * channels);
    // SAFETY: The table has an entry for each tap, and the band depends on the rows that they fall on.
    unsafe {
        for tap in 0..down.kernel {
            let (row, row_bytes) = match down.source(y, tap) {
                Some(row) => (band.inputs[0].row(row), across.input * channels),
                None => (padding, 0),
            };
            let (mut offset, end) = (left.wrapping_mul(channels), taps.add(across.kernel));
            while taps != end {
                taps.write_unaligned(if offset < row_bytes { row.add(offset) } else { padding });
                (taps, offset) = (taps.add(1), offset.wrapping_add(step));
            }
        }
    }
}

#[cfg(dsp)]
#[inline(never)]
unsafe fn multiply<const GENERAL: bool>(pixel: &Pixel) {
    // SAFETY: The caller vouches for the taps, the packed groups and the output.
    unsafe { super::assembly::routine!("depthwise.s", general = const GENERAL as u8, in("r0") pixel) }
}

#[cfg(not(dsp))]
unsafe fn multiply<const GENERAL: bool>(pixel: &Pixel) {
    use super::{scale::scale, simd::Words};
    let mut packed = Words(pixel.groups);
    // SAFETY: The caller vouches for the taps, the packed groups and the output.
    unsafe {
        for channel in (pixel.channel..pixel.channels_end).step_by(GROUP) {
            let mut sums = packed.take::<GROUP>().map(|bias| bias as i32);
            for first in (0..pixel.taps_end.offset_from_unsigned(pixel.taps)).step_by(2) {
                for (i, weight) in packed.take::<2>().into_iter().flat_map(u32::to_le_bytes).enumerate() {
                    let (lane, tap) = (i / 4 * 2 + i % 2, first + i / 2 % 2);
                    let level = *pixel.taps.add(tap).read_unaligned().add(channel + lane);
                    sums[lane] = sums[lane].wrapping_add(i32::from(level as i8) * i32::from(weight as i8));
                }
            }
            for (lane, sum) in sums.into_iter().enumerate() {
                *pixel.output.add(channel + lane) = scale(GENERAL, sum, packed.take(), pixel.zero_point);
            }
        }
    }
}
