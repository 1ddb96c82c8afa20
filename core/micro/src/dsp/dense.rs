//! Layers with one output pixel, four channels at a time. Each weight is used once, so the input is widened as it is
//! read, and no scratch is needed.

#[cfg(dsp)]
use core::mem::offset_of;

use super::filter::{Filter, scales_are_fast, shared_word};
use super::scale::{Scale, clamp, clamp_cost, scale_cost};
use super::{pack_words, variant};
use crate::band::{Band, Place};
use crate::kernel::{Kernel, Packer};
use crate::layers::{Axis, Conv, Filters};

/// The channels that are summed together.
const GROUP: usize = 4;
/// The steps of one pass of the inner loop.
const UNROLLED: usize = 8;

pub fn suits(layer: &Conv) -> bool {
    let is_one_run =
        |axis: Axis| axis.output == 1 && axis.padding == 0 && axis.dilation == 1 && axis.kernel <= axis.input;
    layer.groups == 1 && is_one_run(layer.window.y) && is_one_run(layer.window.x) && run_bytes(layer) >= 4
}

/// What is read of each row.
#[inline(always)]
fn run_bytes(layer: &Conv) -> usize {
    layer.window.x.kernel * layer.input_channels
}

/// A step reads a word. So that a run ends with a whole one, its first step takes only so many bytes.
#[inline(always)]
fn head_bytes(layer: &Conv) -> usize {
    (run_bytes(layer) - 1) % 4 + 1
}

/// Packs how far apart the groups' scales are, which is 0 if all channels have the same; the scales; and for each
/// group, its starting sums and its weights.
#[inline]
pub fn select(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let groups = (0..layer.output_channels.div_ceil(GROUP)).map(|group| {
        [[0, 1], [2, 3]].map(|pair| pair.map(|i| Filter::of(layer, filters, GROUP * group + i)))
    });
    let mixes = groups.clone().flatten().all(|[_, high]| high.mixes(high.bias));
    let is_general = !mixes || !scales_are_fast(layer, filters);

    let is_shared = filters.multipliers.iter().all(|multiplier| *multiplier == filters.multipliers[0]);
    pack_words([if is_shared { 0 } else { SCALES_BYTES as i32 }], packer);
    for filter in groups.clone().take(if is_shared { 1 } else { usize::MAX }).flatten().flatten() {
        pack_words(Scale::new(filter.multiplier, layer.output, is_general).words(), packer);
    }
    for pairs in groups {
        for [low, high] in pairs.map(|pair| pair.map(|filter| filter.bias)) {
            pack_words([low, if is_general { high } else { low.wrapping_add(high << 8) }], packer);
        }
        for [a, b, c, d] in indices(layer) {
            for two in [[a, c], [b, d]] {
                pack_words(pairs.map(|pair| shared_word(&pair, two, is_general)), packer);
            }
        }
    }
    if is_general {
        variant!(run_dense::<true>, |_, _| 0, |layer, _| cost(layer, true))
    } else {
        variant!(run_dense::<false>, |_, _| 0, |layer, _| cost(layer, false))
    }
}

/// For each step, the index in a filter of each byte's weight.
fn indices(layer: &Conv) -> impl Iterator<Item = [Option<usize>; 4]> {
    let (run, head) = (run_bytes(layer), head_bytes(layer));
    (0..layer.window.y.kernel).flat_map(move |row| {
        let steps = [(0, head)].into_iter().chain((head..run).step_by(4).map(|start| (start, 4)));
        steps.map(move |(start, len)| {
            [0, 1, 2, 3].map(|byte| (byte < len).then_some(row * run + start + byte))
        })
    })
}

fn cost(layer: &Conv, is_general: bool) -> u64 {
    let (steps, channels) = (run_bytes(layer).div_ceil(4), layer.output_channels as u64);
    let row = steps * if is_general { 21 } else { 16 } + 2 * steps.div_ceil(UNROLLED) + 12;
    let group = layer.window.y.kernel as u64 * row as u64 + 18 + 4 * scale_cost(is_general);
    let ragged = if channels.is_multiple_of(4) { 0 } else { 50 };
    90 + channels.div_ceil(4) * group + ragged + clamp_cost(&layer.output, channels)
}

const SCALES_BYTES: usize = GROUP * size_of::<Scale>();

/// What dense.s reads, in its order.
#[repr(C)]
struct Dense {
    first_row: *const u8,
    head_bytes: usize,
    run_bytes: usize,
    /// Of the rows after the first.
    places: *const Place,
    places_end: *const Place,
    memories: *const *mut u8,
    scales: *const u8,
    scales_step: usize,
    zero_point: i32,
    output: *mut u8,
    output_end: *mut u8,
    weights: *const u8,
}

pub unsafe fn run_dense<const GENERAL: bool>(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { run(layer, band, multiply::<GENERAL>) }
}

unsafe fn run(layer: &Conv, band: &Band, multiply: unsafe fn(&Dense)) {
    let (input, channels, rows) = (band.inputs[0], layer.output_channels, layer.window.y.kernel);
    let (groups, ragged) = (channels / GROUP, channels % GROUP);
    // SAFETY: The band is valid, and `select` packed whole groups.
    unsafe {
        let (scales_step, scales) = (band.packed.cast::<u32>().read() as usize, band.packed.add(4));
        let mut dense = Dense {
            first_row: input.row(0),
            head_bytes: head_bytes(layer),
            run_bytes: run_bytes(layer),
            places: input.places.add(1),
            places_end: input.places.add(rows),
            memories: input.memories,
            scales,
            scales_step,
            zero_point: layer.output.zero_point,
            output: band.output,
            output_end: band.output.add(channels - ragged),
            weights: scales.add(SCALES_BYTES + (channels - 1) / GROUP * scales_step),
        };
        if groups > 0 {
            multiply(&dense);
        }
        if ragged > 0 {
            let (mut levels, rest) = ([0; GROUP], dense.output_end);
            dense.scales = scales.add(groups * scales_step);
            dense.weights = dense.weights.add(groups * 16 * (1 + rows * dense.run_bytes.div_ceil(4)));
            let range = levels.as_mut_ptr_range();
            (dense.output, dense.output_end) = (range.start, range.end);
            multiply(&dense);
            // Volatile, lest this loop bring `memcpy` into the firmware.
            (0..ragged).for_each(|i| rest.add(i).write_volatile(*range.start.add(i)));
        }
        clamp(&layer.output, band.output, channels);
    }
}

#[cfg(dsp)]
#[inline(never)]
unsafe fn multiply<const GENERAL: bool>(dense: &Dense) {
    // SAFETY: The caller vouches for the rows, the packed groups and the output.
    unsafe {
        super::assembly::routine!(
            "dense.s",
            general = const GENERAL as u8,
            unrolled = const UNROLLED,
            offset_bits = const Place::OFFSET_LIMIT.ilog2(),
            places_end = const offset_of!(Dense, places_end),
            memories = const offset_of!(Dense, memories),
            scales = const offset_of!(Dense, scales),
            output = const offset_of!(Dense, output),
            in("r0") dense
        )
    }
}

#[cfg(not(dsp))]
unsafe fn multiply<const GENERAL: bool>(dense: &Dense) {
    use super::simd::{Words, even, load, odd};
    use super::{filter::multiply_shared, scale::scale};
    let mut packed = Words(dense.weights);
    // SAFETY: The caller vouches for the rows, the packed groups and the output.
    unsafe {
        let places =
            core::slice::from_raw_parts(dense.places, dense.places_end.offset_from_unsigned(dense.places));
        for group in 0..dense.output_end.offset_from_unsigned(dense.output) / GROUP {
            let mut pairs: [[i32; 2]; 2] = bytemuck::cast(packed.take::<GROUP>());
            let others = places.iter().map(|place| place.address(dense.memories).cast_const());
            for row in [dense.first_row].into_iter().chain(others) {
                for start in [0].into_iter().chain((dense.head_bytes..dense.run_bytes).step_by(4)) {
                    for inputs in [even, odd].map(|widen| widen(load(row.add(start)))) {
                        pairs =
                            pairs.map(|sums| multiply_shared(GENERAL, sums, inputs, packed.take::<1>()[0]));
                    }
                }
            }
            let sums =
                pairs.map(|[low, high]| [low, if GENERAL { high } else { high.wrapping_sub(low) >> 8 }]);
            let mut scales = Words(dense.scales.add(group * dense.scales_step));
            for (i, &sum) in sums.as_flattened().iter().enumerate() {
                *dense.output.add(GROUP * group + i) = scale(GENERAL, sum, scales.take(), dense.zero_point);
            }
        }
    }
}
