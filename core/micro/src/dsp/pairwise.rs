//! Sums, differences and products of two inputs.
//!
//! TFLite scales the coarser input of a sum by exactly a half, so that input needs only a product, and the other is
//! looked up in a table.

use super::pack_words;
use super::scale::{Scale, clamp, clamp_cost};
use crate::band::Band;
use crate::fixed_point::{Levels, Multiplier};
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Add, Addend, Mul, Pairing};

/// The elements of one pass of the inner loop.
const UNROLLED: usize = 8;

/// What a sum packs.
#[repr(C)]
struct Terms {
    /// Which input is linear in its level: 0 or 1.
    linear: u32,
    slope: i32,
    /// By the other input's bits: its term, plus the linear input's at level 0.
    table: [i32; 256],
}

fn slope(addend: &Addend) -> Option<i32> {
    let slope = addend.apply(1) - addend.apply(0);
    (i8::MIN..i8::MAX).all(|level| addend.apply(level + 1) - addend.apply(level) == slope).then_some(slope)
}

/// The routine has only that half of the general form.
fn shifts_right(multiplier: Multiplier) -> bool {
    Scale::general(multiplier).power < 0
}

pub fn add(layer: &Add, packer: Packer<'_>) -> Option<Kernel<Add>> {
    let (linear, slope) = (0..2).find_map(|i| Some((i, slope(&layer.addends[i])?)))?;
    let term = |bits: u8| layer.addends[1 - linear].apply(bits as i8) + layer.addends[linear].apply(0);
    shifts_right(layer.multiplier).then(|| {
        pack_words([linear as i32, slope].into_iter().chain((0..=255).map(term)), packer);
        kernel!(dsp::run_add, cost: |layer: &Add, rows| cost(layer.pairing, &layer.output, rows, 9))
    })
}

pub fn mul(layer: &Mul) -> Option<Kernel<Mul>> {
    let kernel =
        kernel!(dsp::run_mul, cost: |layer: &Mul, rows| cost(layer.pairing, &layer.output, rows, 10));
    shifts_right(layer.multiplier).then_some(kernel)
}

/// `each` is the instructions of an element.
fn cost(pairing: Pairing, output: &Levels, rows: usize, each: u64) -> u64 {
    let (period, repeats, rows) = (pairing.period as u64, pairing.repeats as u64, rows as u64);
    let row = 45 + repeats * (each * period + 2 * (period / UNROLLED as u64) + 9);
    75 + rows * row + clamp_cost(output, rows * repeats * period)
}

/// What pairwise.s reads, in its order.
#[repr(C)]
struct Row {
    /// In a sum, the linear input comes first.
    inputs: [*const u8; 2],
    output: *mut u8,
    /// For a sum, the slope and the table's address. For a product, the inputs' zero points.
    constants: [usize; 2],
    scale: Scale,
    zero_point: i32,
    period: usize,
    output_end: *mut u8,
    /// How far each input goes back after a period.
    rewinds: [usize; 2],
}

impl Row {
    /// With no inputs yet.
    #[inline(always)]
    fn new(
        pairing: Pairing,
        multiplier: Multiplier,
        output: &Levels,
        constants: [usize; 2],
        band: &Band,
    ) -> Self {
        Self {
            inputs: [core::ptr::null(); 2],
            output: band.output,
            constants,
            scale: Scale::general(multiplier),
            zero_point: output.zero_point,
            period: pairing.period,
            output_end: band.output,
            rewinds: [0, pairing.period],
        }
    }

    /// Runs `routine` on each row of a valid band.
    #[inline(always)]
    unsafe fn run(
        mut self,
        band: &Band,
        repeats: usize,
        is_swapped: bool,
        output: &Levels,
        routine: unsafe fn(&Self),
    ) {
        let [mut first, mut second] = band.inputs;
        if is_swapped {
            (first, second, self.rewinds) = (second, first, [self.period, 0]);
        }
        // SAFETY: The band is valid, so its rows have so many periods.
        unsafe {
            for y in band.first..band.first + band.rows {
                self.inputs = [first.row(y), second.row(y)];
                self.output_end = self.output.add(repeats * self.period);
                routine(&self);
                self.output = self.output_end;
            }
            clamp(output, band.output, self.output.offset_from_unsigned(band.output));
        }
    }
}

pub unsafe fn run_add(layer: &Add, band: &Band) {
    // SAFETY: The band is valid, and `add` packed the terms.
    unsafe {
        let terms = &*band.packed.cast::<Terms>();
        let constants = [terms.slope as usize, terms.table.as_ptr().expose_provenance()];
        let row = Row::new(layer.pairing, layer.multiplier, &layer.output, constants, band);
        row.run(band, layer.pairing.repeats, terms.linear == 1, &layer.output, combine::<false>);
    }
}

pub unsafe fn run_mul(layer: &Mul, band: &Band) {
    let constants = [layer.zero_points[0] as usize, layer.zero_points[1] as usize];
    let row = Row::new(layer.pairing, layer.multiplier, &layer.output, constants, band);
    // SAFETY: The band is valid.
    unsafe { row.run(band, layer.pairing.repeats, false, &layer.output, combine::<true>) }
}

#[cfg(dsp)]
#[inline(never)]
unsafe fn combine<const IS_PRODUCT: bool>(row: &Row) {
    // SAFETY: The caller vouches for the rows, and for the table.
    unsafe {
        super::assembly::routine!(
            "pairwise.s",
            is_product = const IS_PRODUCT as u8,
            unrolled = const UNROLLED,
            in("r0") row
        )
    }
}

#[cfg(not(dsp))]
unsafe fn combine<const IS_PRODUCT: bool>(row: &Row) {
    let scale = row.scale.words().map(|word| word as u32);
    // SAFETY: The caller vouches for the rows, and for the table.
    unsafe {
        for i in 0..row.output_end.offset_from_unsigned(row.output) {
            let [a, b] =
                [0, 1].map(|input| *row.inputs[input].add(i - i / row.period * row.rewinds[input]) as i8);
            let sum = if IS_PRODUCT {
                (i32::from(a) - row.constants[0] as i32) * (i32::from(b) - row.constants[1] as i32)
            } else {
                let table = core::ptr::with_exposed_provenance::<i32>(row.constants[1]);
                i32::from(a) * row.constants[0] as i32 + *table.add(usize::from(b as u8))
            };
            *row.output.add(i) = super::scale::scale(true, sum, scale, row.zero_point);
        }
    }
}
