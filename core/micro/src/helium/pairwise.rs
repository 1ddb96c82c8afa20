//! Sums, differences and products of two inputs.

use super::LANES;
use super::requantize::Scale;
use crate::band::Band;
use crate::fixed_point::{Levels, Multiplier};
use crate::kernel::{Kernel, kernel};
use crate::layers::{Add, Addend, Mul, Pairing};

/// The multiplier that TFLite gives the coarser input of a sum. It needs no rounding.
const HALF: Multiplier = Multiplier { fraction: 1 << 30, shift: 0 };

pub(super) fn add(layer: &Add) -> Option<Kernel<Add>> {
    let suits = fills_lanes(layer.pairing) && layer.addends.iter().any(|addend| addend.multiplier == HALF);
    suits.then_some(kernel!(helium::run_add, cost: |layer: &Add, rows| 115 + cost(layer.pairing, rows, 16)))
}

pub(super) fn mul(layer: &Mul) -> Option<Kernel<Mul>> {
    let cost = |layer: &Mul, rows| 50 + cost(layer.pairing, rows, 14);
    fills_lanes(layer.pairing).then_some(kernel!(helium::run_mul, cost: cost))
}

/// A vector holds no more than a period, and a scalar kernel is faster than vectors of one element.
fn fills_lanes(pairing: Pairing) -> bool {
    pairing.period > 1
}

fn cost(pairing: Pairing, rows: usize, per_vector: u64) -> u64 {
    rows as u64 * (55 + pairing.repeats as u64 * (12 + per_vector * pairing.period.div_ceil(LANES) as u64))
}

/// A row. The routines start with the first thirteen words in r0 to r12.
#[repr(C)]
struct Job<C> {
    inputs: [*const i8; 2],
    output: *mut i8,
    constants: C,
    levels: Levels,
    period: usize,
    repeats: usize,
    /// What brings each input and the output from the end of a period's last vector to their next period.
    rewinds: [isize; 3],
}

/// The job has the inputs in the layer's order, or swapped.
#[inline(always)]
unsafe fn for_each_row<C>(
    pairing: Pairing,
    is_swapped: bool,
    constants: C,
    levels: Levels,
    band: &Band,
    routine: unsafe fn(&Job<C>),
) {
    let Pairing { period, repeats } = pairing;
    let back = -(((period + LANES - 1) & !(LANES - 1)) as isize);
    let onward = back + period as isize;
    let rewinds = if is_swapped { [back, onward, onward] } else { [onward, back, onward] };
    let (inputs, output) = ([core::ptr::null(); 2], band.output.cast());
    let mut job = Job { inputs, output, constants, levels, period, repeats, rewinds };
    let rows = [&band.inputs[usize::from(is_swapped)], &band.inputs[usize::from(!is_swapped)]];
    for y in band.first..band.first + band.rows {
        // SAFETY: The caller vouches for the band, so the rows are as long as `pairing` says.
        unsafe {
            job.inputs = [rows[0].row(y), rows[1].row(y)];
            routine(&job);
            job.output = job.output.add(period * repeats);
        }
    }
}

/// The sum is `scale(first * 2^20 + offset) * sign + second * factor + rest`, and has its left shift already.
#[repr(C)]
struct Sum {
    offset: i32,
    first_scale: Scale,
    rest: i32,
    factor: i32,
    scale: Scale,
    sign: i32,
}

pub unsafe fn run_add(layer: &Add, band: &Band) {
    let is_swapped = layer.addends[1].multiplier != HALF;
    let (first, second) = (&layer.addends[usize::from(is_swapped)], &layer.addends[usize::from(!is_swapped)]);
    let left = layer.multiplier.shift.max(0) as u32;
    let factor = (second.sign << (Addend::SHIFT - 1)).wrapping_shl(left);
    let constants = Sum {
        offset: -first.zero_point << Addend::SHIFT,
        first_scale: Scale::of(first.multiplier),
        rest: factor.wrapping_mul(-second.zero_point),
        factor,
        scale: Scale::of(layer.multiplier),
        sign: first.sign.wrapping_shl(left),
    };
    // SAFETY: The band is valid.
    unsafe { for_each_row(layer.pairing, is_swapped, constants, layer.output, band, add_row) }
}

#[repr(C)]
struct Product {
    zero_points: [i32; 2],
    left: i32,
    scale: Scale,
}

pub unsafe fn run_mul(layer: &Mul, band: &Band) {
    let (zero_points, multiplier) = (layer.zero_points, layer.multiplier);
    let constants = Product { zero_points, left: multiplier.shift.max(0), scale: Scale::of(multiplier) };
    // SAFETY: The band is valid.
    unsafe { for_each_row(layer.pairing, false, constants, layer.output, band, multiply_row) }
}

/// The routine of a [`Job`]. `$setup` runs once and may set q4 and q5. `$body` loads from r0 and r1, and leaves the
/// scaled result in q0. The zero point is in r12.
#[cfg(helium)]
macro_rules! pairwise_routine {
    ($job:ident: $type:ty, vectors: $vectors:literal, $setup:literal, $body:literal $(, $($operands:tt)*)?) => {
        super::routine::routine!(
            $job: $type, vectors: $vectors, [levels, period, repeats, rewinds],
            concat!(
                "ldm sp, {{r0-r12}}",
                $setup,
                r"
                    ldrd r12, lr, [sp, #{levels} + 4]
                    vdup.32 q2, r12
                    vdup.32 q3, lr
                    ldr r12, [sp, #{levels}]
                2:  ldr lr, [sp, #{period}]
                    dlstp.32 lr, lr
                3:",
                $body,
                r"
                    vadd.i32 q0, q0, r12
                    vmax.s32 q0, q0, q2
                    vmin.s32 q0, q0, q3
                    vstrb.32 q0, [r2], #4
                    letp lr, 3b
                .irp i, 0, 1, 2
                    ldr lr, [sp, #{rewinds} + 4 * \i]
                    add r\i, lr
                .endr
                    ldr lr, [sp, #{repeats}]
                    subs lr, #1
                    str lr, [sp, #{repeats}]
                    bne 2b
                ",
            )
            $(, $($operands)*)?
        )
    };
}

#[cfg(helium)]
#[inline(never)]
unsafe fn add_row(job: &Job<Sum>) {
    // SAFETY: It reads a row of each input, and writes each vector of the output after reading it.
    unsafe {
        pairwise_routine!(
            job: Job<Sum>, vectors: 6,
            r"
            offset .req r3
            rest .req r7
            factor .req r8
            sign .req q4
            unit .req q5
                vdup.32 sign, r12
                vmov.i32 unit, #1 << {shift}
            ",
            r"
                vldrb.s32 q0, [r0], #4
                vmlas.i32 q0, unit, offset
                scale_by q0, r4, r5, r6
                vmlas.i32 q0, sign, rest
                vldrb.s32 q1, [r1], #4
                vmla.i32 q0, q1, factor
                scale_by q0, r9, r10, r11
            ",
            shift = const Addend::SHIFT
        )
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn multiply_row(job: &Job<Product>) {
    // SAFETY: It reads a row of each input, and writes each vector of the output after reading it.
    unsafe {
        pairwise_routine!(
            job: Job<Product>, vectors: 4,
            r"
            first_zero_point .req r3
            second_zero_point .req r4
            left .req r5
            ",
            r"
                vldrb.s32 q0, [r0], #4
                vsub.i32 q0, q0, first_zero_point
                vldrb.s32 q1, [r1], #4
                vsub.i32 q1, q1, second_zero_point
                vmul.i32 q0, q0, q1
                vshl.s32 q0, left
                scale_by q0, r6, r7, r8
            "
        )
    }
}

#[cfg(not(helium))]
unsafe fn zip_row<C>(job: &Job<C>, function: impl Fn(&C, i32, i32) -> i32) {
    let steps = job.rewinds.map(|rewind| job.period.next_multiple_of(LANES).wrapping_add_signed(rewind));
    for repeat in 0..job.repeats {
        for i in 0..job.period {
            // SAFETY: It reads a row of each input, and writes each element of the output after reading it.
            unsafe {
                let [first, second] = [0, 1].map(|input| *job.inputs[input].add(repeat * steps[input] + i));
                let result = function(&job.constants, first.into(), second.into());
                job.output.add(repeat * steps[2] + i).write(job.levels.apply(result));
            }
        }
    }
}

#[cfg(not(helium))]
unsafe fn add_row(job: &Job<Sum>) {
    let add = |sum: &Sum, first: i32, second: i32| {
        let first = sum.first_scale.apply((first << Addend::SHIFT) + sum.offset).wrapping_mul(sum.sign);
        sum.scale.apply(first.wrapping_add(second.wrapping_mul(sum.factor)).wrapping_add(sum.rest))
    };
    // SAFETY: The caller vouches for the job.
    unsafe { zip_row(job, add) }
}

#[cfg(not(helium))]
unsafe fn multiply_row(job: &Job<Product>) {
    let multiply = |Product { zero_points, left, scale }: &Product, first: i32, second: i32| {
        scale.apply(((first - zero_points[0]) * (second - zero_points[1])).wrapping_shl(*left as u32))
    };
    // SAFETY: The caller vouches for the job.
    unsafe { zip_row(job, multiply) }
}
