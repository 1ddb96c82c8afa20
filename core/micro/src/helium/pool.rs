//! Maxima and means over a window.

use super::VECTOR;
use super::requantize::Scale;
use super::runs::{edges, less_padding, runs};
use crate::band::{Band, Place};
use crate::fixed_point::{Levels, Multiplier};
use crate::kernel::{Kernel, kernel};
use crate::layers::{Mean, Pool, Window};
use crate::portable::window::Taps;

/// A row of the window is summed in 16 bits.
const COLUMN_LIMIT: usize = 256;
/// Up to this many taps, [`reciprocal`] is exact: 256 times its square is below 2^31.
const AVERAGE_TAP_LIMIT: usize = 2896;

pub(super) fn max_pool() -> Kernel<Pool> {
    kernel!(helium::run_max_pool, cost: |layer: &Pool, rows| cost::<true>(&layer.window, layer.channels, rows))
}

pub(super) fn average_pool(layer: &Pool) -> Option<Kernel<Pool>> {
    let cost = |layer: &Pool, rows| cost::<false>(&layer.window, layer.channels, rows);
    let fits = layer.window.x.kernel <= COLUMN_LIMIT && layer.window.taps() <= AVERAGE_TAP_LIMIT;
    fits.then_some(kernel!(helium::run_average_pool, cost: cost))
}

pub(super) fn mean(layer: &Mean) -> Option<Kernel<Mean>> {
    let cost = |layer: &Mean, rows| cost::<false>(&layer.window, layer.channels, rows);
    (layer.window.x.kernel <= COLUMN_LIMIT).then_some(kernel!(helium::run_mean, cost: cost))
}

fn cost<const IS_MAX: bool>(window: &Window, channels: usize, rows: usize) -> u64 {
    let (lanes, block, row) = if IS_MAX { (VECTOR, 12, 10) } else { (VECTOR / 2, 30, 15) };
    let (width, edges) = (window.x.output as u64, edges(&window.x) as u64);
    let row = row * width + less_padding(&window.x, 5 * width * window.x.kernel as u64);
    let folds = less_padding(&window.y, row * window.y.kernel as u64);
    let runs = edges + u64::from(edges < width);
    50 + rows as u64
        * (60 + 110 * runs + 7 * width + channels.div_ceil(lanes) as u64 * (block * width + folds))
}

/// A little over `1 / count`, so that a rounded product's ties go away from zero.
#[inline(always)]
fn reciprocal(count: usize) -> Multiplier {
    let fraction = (1u32 << 31).checked_div(count as u32).unwrap_or(0) + 1;
    Multiplier { fraction: fraction.min(i32::MAX as u32) as i32, shift: 0 }
}

/// A run of pixels. The routine reads runs of these fields with one instruction, so their order matters.
#[repr(C)]
struct Job {
    /// Of the first row that is not padding.
    place: *const Place,
    rows: usize,
    place_step: usize,
    memories: *const *mut u8,
    /// Where in a row the first pixel's first tap that is not padding lies.
    source: usize,
    columns: usize,
    column_step: usize,
    output: *mut i8,
    pixels: usize,
    pixel_step: usize,
    channels: usize,
    /// A sum starts from this, and is then shifted left and scaled.
    bias: i32,
    left: i32,
    scale: Scale,
    levels: Levels,
}

pub unsafe fn run_max_pool(layer: &Pool, band: &Band) {
    let levels = Levels { zero_point: 0, low: layer.low, high: layer.high };
    // SAFETY: The band is valid.
    unsafe { for_each_run::<true>(&layer.window, layer.channels, levels, band, |_| (0, reciprocal(1))) }
}

pub unsafe fn run_average_pool(layer: &Pool, band: &Band) {
    let levels = Levels { zero_point: 0, low: layer.low, high: layer.high };
    // SAFETY: The band is valid.
    unsafe {
        for_each_run::<false>(&layer.window, layer.channels, levels, band, |taps| (0, reciprocal(taps)))
    }
}

pub unsafe fn run_mean(layer: &Mean, band: &Band) {
    let scaling = |taps| (layer.input_zero_point.wrapping_mul(taps as i32).wrapping_neg(), layer.multiplier);
    // SAFETY: The band is valid.
    unsafe { for_each_run::<false>(&layer.window, layer.channels, layer.output, band, scaling) }
}

/// `scaling` gives the bias and the multiplier of a sum of so many taps.
#[inline(always)]
unsafe fn for_each_run<const IS_MAX: bool>(
    window: &Window,
    channels: usize,
    levels: Levels,
    band: &Band,
    scaling: impl Fn(usize) -> (i32, Multiplier),
) {
    let mut output = band.output.cast::<i8>();
    for y in band.first..band.first + band.rows {
        let down = Taps::of(&window.y, y);
        for run in runs(&window.x) {
            let across = Taps::of(&window.x, run.first);
            let (bias, multiplier) = scaling(down.len * across.len);
            let job = Job {
                place: band.inputs[0].places.wrapping_add(down.source),
                rows: if across.len == 0 { 0 } else { down.len },
                place_step: window.y.dilation * size_of::<Place>(),
                memories: band.inputs[0].memories,
                source: across.source.wrapping_mul(channels),
                columns: across.len,
                column_step: window.x.dilation * channels,
                output,
                pixels: run.pixels,
                pixel_step: window.x.stride * channels,
                channels,
                bias,
                left: multiplier.shift.max(0),
                scale: Scale::of(multiplier),
                levels,
            };
            // SAFETY: The caller vouches for the band, and only taps that fall on the input are read.
            unsafe {
                reduce::<IS_MAX>(&job);
                output = output.add(run.pixels * channels);
            }
        }
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn reduce<const IS_MAX: bool>(job: &Job) {
    // SAFETY: It reads the rows and columns that the job names, and writes so many pixels.
    unsafe {
        super::routine::routine!(
            job: Job, vectors: 7, [pixel_step, bias, left, levels],
            r"
            place .req r0
            rows .req r1
            place_step .req r2
            memories .req r3
            input .req r4
            columns .req r5
            column_step .req r6
            output .req r7
            pixels .req r8
            block .req r9       // From a row's start to the block's first tap.
            left .req r10
            source .req r11
            zero_point .req q4
            low .req q5
            high .req q6

                add r0, sp, #{levels}
                ldm r0, {{r0-r2}}
            .if {is_max}
                vdup.8 low, r1
                vdup.8 high, r2
            .else
                vdup.16 zero_point, r0
                vdup.16 low, r1
                vdup.16 high, r2
            .endif
                ldm sp, {{r0-r8}}
                mov source, r4

            2:  mov block, source                   // Each pixel.
                ldrd r12, left, [sp, #{pixel_step}]
                add source, r12
            3:  ldrd place, rows, [sp]              // Each block of channels.
            .if {is_max}
                vctp.8 left
                vmov q0, low
            .else
                vctp.16 left
                ldr r12, [sp, #{bias}]
                vdup.32 q0, r12                     // The even channels.
                vdup.32 q1, r12
            .endif
                cbz rows, 6f
            4:  row_start input, place, memories, r12   // Each row.
                add input, block
            .if !{is_max}
                vmov.i16 q2, #0
            .endif
                dls lr, columns
            5:  vpst
            .if {is_max}
                vldrbt.8 q3, [input]
                add input, column_step
                vmax.s8 q0, q0, q3
                le lr, 5b
            .else
                vldrbt.s16 q3, [input]
                add input, column_step
                vadd.i16 q2, q2, q3
                le lr, 5b
                vmovlb.s16 q3, q2
                vadd.i32 q0, q0, q3
                vmovlt.s16 q3, q2
                vadd.i32 q1, q1, q3
            .endif
                add place, place_step
                subs rows, #1
                bne 4b
            6:
            .if {is_max}
                vmin.s8 q0, q0, high
                vpst
                vstrbt.8 q0, [output], #{lanes}
            .else
                add r0, sp, #{left}
                ldm r0, {{r0, r1, r4, r12}}
            .irp sum, q0, q1
                vshl.s32 \sum, r0
                scale_by \sum, r1, r4, r12
            .endr
                narrow_to_levels q0, q1, zero_point, low, high
                vpst
                vstrbt.16 q0, [output], #{lanes}
            .endif
                add block, #{lanes}
                subs left, #{lanes}
                bgt 3b
                add output, left                    // Back, after a partial block.
                subs pixels, #1
                bne 2b
            ",
            is_max = const IS_MAX as u32,
            lanes = const if IS_MAX { VECTOR } else { VECTOR / 2 }
        )
    }
}

#[cfg(not(helium))]
unsafe fn reduce<const IS_MAX: bool>(job: &Job) {
    for pixel in 0..job.pixels {
        for channel in 0..job.channels {
            // SAFETY: It reads the rows and columns that the job names, and writes so many pixels.
            unsafe {
                let taps = (0..job.rows).flat_map(|row| {
                    let row = (*job.place.byte_add(row * job.place_step)).address(job.memories).cast::<i8>();
                    let first = row.add(job.source + pixel * job.pixel_step + channel);
                    (0..job.columns).map(move |column| i32::from(*first.add(column * job.column_step)))
                });
                let result = if IS_MAX {
                    taps.fold(job.levels.low, i32::max)
                } else {
                    job.scale.apply(taps.fold(job.bias, i32::wrapping_add).wrapping_shl(job.left as u32))
                };
                job.output.add(pixel * job.channels + channel).write(job.levels.apply(result));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{AVERAGE_TAP_LIMIT, reciprocal};
    use crate::fixed_point::average;

    /// An error would show first at the largest sums, beside a tie.
    #[test]
    fn a_reciprocal_divides_exactly_up_to_the_limit() {
        for count in 1..=AVERAGE_TAP_LIMIT as i32 {
            let multiplier = reciprocal(count as usize);
            for whole in [-128, -1, 0, 126] {
                for sum in (-1..=1).map(|beside| whole * count + count / 2 + beside) {
                    assert_eq!(multiplier.apply(sum), average(sum, count), "{sum} / {count}");
                }
            }
        }
    }
}
