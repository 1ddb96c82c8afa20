//! Depthwise convolutions, in blocks of eight channels.
//!
//! Helium has no widening multiply-add of two vectors. So the products are made in 16 bits, with [`OFFSET`] added to
//! keep them positive, and each two are summed as one word. A second accumulator sums the odd channels alone, and
//! taking that from the first leaves the even ones. A tap on padding reads zero points, which the bias cancels.
//!
//! What is packed is a word that says whether scaling takes the general form, the zero points, and then for each
//! block its weights tap by tap, its even and its odd biases, and its even and its odd scales.

/// Like `routine!`, for a job with `levels`, and with these for the text:
/// - `start_blocks`, once, which takes r0, r1 and r2.
/// - `load_scalars`, which sets `offset` and `half`.
/// - `finish_block`, which leaves a block's levels in `even`. The flags must say "not equal" for the general form, and
///   it takes q2 and q3.
/// - `general_form`, which goes out of line after `finish_block`.
#[cfg(helium)]
macro_rules! depthwise_routine {
    ($job:ident: $type:ty, [$($field:ident),*], $text:literal $(, $($operands:tt)*)?) => {
        $crate::helium::routine::routine!(
            $job: $type, vectors: 8, [levels $(, $field)*],
            concat!(
                r"
                packed .req r6
                offset .req r11
                half .req r12   // VQDMLAH by 2^15 adds the upper half of each word.
                even .req q0
                odd .req q1

                .macro start_blocks
                    add r0, sp, #{levels}
                    ldm r0, {{r0-r2}}
                    vdup.16 q5, r0
                    vdup.16 q6, r1
                    vdup.16 q7, r2
                .endm
                .macro load_scalars
                    movw offset, #{product_offset}
                    mov half, #1 << 15
                .endm
                .macro finish_block
                    vshl.i32 q2, odd, #16
                    vldrw.u32 q3, [packed], #16
                    vsub.i32 even, even, q2
                    vldrw.u32 q2, [packed], #16
                    vadd.i32 even, even, q3
                    vadd.i32 odd, odd, q2
                    bne 88f
                    scale_rectified packed, q2, q3, even
                    scale_rectified packed, q2, q3, odd
                89: narrow_to_levels even, odd, q5, q6, q7
                .endm
                .macro general_form
                88: scale_general packed, q2, q3, even
                    scale_general packed, q2, q3, odd
                    b 89b
                .endm
                ",
                $text,
                r"
                .irp name, start_blocks, load_scalars, finish_block, general_form
                    .purgem \name
                .endr
                ",
            ),
            product_offset = const $crate::helium::depthwise::OFFSET
            $(, $($operands)*)?
        )
    };
}

mod any_window;
mod three_by_three;

use core::array::from_fn;

pub use any_window::{run_depthwise, run_depthwise_gathering};
pub use three_by_three::run_depthwise_3x3;

use super::requantize::{needs_general_form, pack_biases, pack_scales, rectifies, weights_of};
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Conv, Filters};

/// The 16-bit lanes of a vector.
const BLOCK: usize = 8;
/// The least product of two levels, negated.
const OFFSET: i32 = 128 * 127;

pub(super) fn is_depthwise(layer: &Conv) -> bool {
    // With more taps, the sum of the odd channels could saturate.
    layer.groups == layer.input_channels && layer.window.taps() <= 1 << 16
}

pub(super) fn depthwise(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let gathers =
        layer.output_channels != layer.input_channels || !layer.input_channels.is_multiple_of(BLOCK);
    let is_3x3 = !gathers && (layer.window.y.kernel, layer.window.x.kernel) == (3, 3);
    let is_general = needs_general_form(layer, filters);
    packer(&u32::from(is_general).to_le_bytes());
    (0..if is_3x3 { layer.input_channels } else { BLOCK })
        .for_each(|_| packer(&[layer.input_zero_point as u8]));
    for first in (0..layer.output_channels).step_by(BLOCK) {
        if gathers {
            any_window::pack_sources(layer, first, packer);
        }
        pack_block(layer, filters, first, is_general, packer);
    }
    if is_3x3 {
        kernel!(helium::run_depthwise_3x3, cost: three_by_three::cost)
    } else if gathers {
        kernel!(helium::run_depthwise_gathering, scratch_bytes: any_window::scratch_bytes, cost: any_window::cost::<true>)
    } else {
        kernel!(helium::run_depthwise, scratch_bytes: any_window::scratch_bytes, cost: any_window::cost::<false>)
    }
}

fn pack_block(layer: &Conv, filters: &Filters<'_>, first: usize, is_general: bool, packer: Packer<'_>) {
    let taps = layer.window.taps();
    for tap in 0..taps {
        packer(&from_fn::<_, BLOCK, _>(|lane| {
            *weights_of(filters, first + lane).get(tap).unwrap_or(&0) as u8
        }));
    }
    let halves = [0, 1].map(|parity| from_fn(|lane| first + 2 * lane + parity));
    for lanes in halves {
        pack_biases(layer, filters, lanes, taps as i32 * OFFSET, packer);
    }
    for lanes in halves {
        pack_scales(filters, lanes, is_general, packer);
    }
}

/// The instructions of `finish_block`.
fn finishing_cost(layer: &Conv) -> u64 {
    if rectifies(layer) { 20 } else { 31 }
}

/// The levels of a block, given its taps' inputs. This is the heart of the routines' twins.
#[cfg(not(helium))]
unsafe fn block_levels(
    inputs: impl Iterator<Item = [i8; BLOCK]>,
    packed: &mut super::requantize::Reader,
    is_general: bool,
    levels: crate::fixed_point::Levels,
) -> [i8; BLOCK] {
    let mut sums = [0i32; BLOCK];
    // SAFETY: The caller knows that `pack_block` wrote what comes next, for so many taps.
    unsafe {
        for inputs in inputs {
            for ((sum, x), w) in sums.iter_mut().zip(inputs).zip(packed.take::<[i8; BLOCK]>()) {
                *sum += i32::from(x) * i32::from(w) + OFFSET;
            }
        }
        let biases = packed.take::<[[i32; BLOCK / 2]; 2]>();
        let scales = [packed.take_scales(is_general), packed.take_scales(is_general)];
        from_fn(|i| levels.apply(scales[i % 2][i / 2].apply(sums[i].wrapping_add(biases[i % 2][i / 2]))))
    }
}
