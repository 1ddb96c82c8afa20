//! Sums and differences. TFLite scales the coarser input by exactly a half, so that one needs only a product, and the
//! other is looked up in a table.

use super::pack_words;
use super::scale::{Scale, clamp, clamp_cost};
use crate::band::Band;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Add, Addend};

/// The elements of one pass of the inner loop.
const UNROLLED: usize = 8;

/// What is packed.
#[repr(C)]
struct Constants {
    /// Which input is linear in its level: 0 or 1.
    linear: u32,
    slope: i32,
    /// In the general form, with a shift to the right.
    scale: Scale,
    /// By the other input's bits: its term, plus the linear input's at level 0.
    table: [i32; 256],
}

fn slope(addend: &Addend) -> Option<i32> {
    let slope = addend.apply(1) - addend.apply(0);
    (i8::MIN..i8::MAX).all(|level| addend.apply(level + 1) - addend.apply(level) == slope).then_some(slope)
}

pub fn select(layer: &Add, packer: Packer<'_>) -> Option<Kernel<Add>> {
    let (linear, slope) = (0..2).find_map(|i| Some((i, slope(&layer.addends[i])?)))?;
    let scale = Some(Scale::general(layer.multiplier)).filter(|scale| scale.power < 0)?;
    let term = |bits: u8| layer.addends[1 - linear].apply(bits as i8) + layer.addends[linear].apply(0);
    pack_words([linear as i32, slope].into_iter().chain(scale.words()).chain((0..=255).map(term)), packer);
    Some(kernel!(dsp::run_add, cost: cost))
}

fn cost(layer: &Add, rows: usize) -> u64 {
    let (period, repeats) = (layer.pairing.period as u64, layer.pairing.repeats as u64);
    let row = 26 + repeats * (9 * period + 2 * (period / UNROLLED as u64) + 38);
    45 + rows as u64 * row + clamp_cost(&layer.output, rows as u64 * repeats * period)
}

pub unsafe fn run_add(layer: &Add, band: &Band) {
    let (period, mut output) = (layer.pairing.period, band.output);
    // SAFETY: The band is valid, so the rows are as long as `pairing` says.
    unsafe {
        let constants = &*band.packed.cast::<Constants>();
        for y in band.first..band.first + band.rows {
            let (mut first, second) = (band.inputs[0].row::<u8>(y), band.inputs[1].row::<u8>(y));
            for _ in 0..layer.pairing.repeats {
                let (linear, other) = if constants.linear == 0 { (first, second) } else { (second, first) };
                add(&Run {
                    linear,
                    other,
                    output,
                    len: period,
                    zero_point: layer.output.zero_point,
                    constants,
                });
                (first, output) = (first.add(period), output.add(period));
            }
        }
        clamp(&layer.output, band.output, output.offset_from_unsigned(band.output));
    }
}

/// What add.s reads, in its order.
#[repr(C)]
struct Run<'a> {
    linear: *const u8,
    other: *const u8,
    output: *mut u8,
    len: usize,
    zero_point: i32,
    constants: &'a Constants,
}

#[cfg(dsp)]
#[inline(never)]
unsafe fn add(run: &Run<'_>) {
    // SAFETY: The caller vouches for so many elements of each.
    unsafe { super::assembly::routine!("add.s", unrolled = const UNROLLED, in("r0") run) }
}

#[cfg(not(dsp))]
unsafe fn add(run: &Run<'_>) {
    let Constants { slope, scale, table, .. } = run.constants;
    for i in 0..run.len {
        // SAFETY: The caller vouches for so many elements of each.
        unsafe {
            let sum = table[usize::from(*run.other.add(i))] + i32::from(*run.linear.add(i) as i8) * slope;
            *run.output.add(i) =
                super::scale::scale(true, sum, scale.words().map(|word| word as u32), run.zero_point);
        }
    }
}
