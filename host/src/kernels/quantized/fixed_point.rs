//! TFLite's integer arithmetic, by the functions that the chips use, in loops that the compiler vectorises.

use anabranch_micro::fixed_point::{Levels, average};
use anabranch_micro::layers::{Add, Mul, Pairing};

use super::lanes::{LANES, Sums, each};
use super::pool::sweep;
use crate::ir::FixedPointOp;
use crate::ir::reference::{typed, typed_mut};
use crate::kernels::{Rows, Simd, WindowTile};

/// The kernel pairs the elements, so a layer sees one of each input.
const ONE_PAIR: Pairing = Pairing { period: 1, repeats: 1 };

/// A lookup, or arithmetic on two inputs of one shape.
pub fn map(simd: Simd, op: &FixedPointOp, reads: &[&[u8]], mut out: Rows<'_, u8>) {
    for row in 0..out.count() {
        let inputs = [reads[0], reads[reads.len() - 1]].map(|input| &input[row * out.row_len()..]);
        map_row(simd, op, inputs, out.row(row));
    }
}

fn map_row(simd: Simd, op: &FixedPointOp, reads: [&[u8]; 2], out: &mut [u8]) {
    match *op {
        FixedPointOp::Lookup { ref table, .. } => look_up(table, reads[0], out),
        FixedPointOp::Add { addends, multiplier, output } => {
            let layer = Add { pairing: ONE_PAIR, addends, multiplier, output };
            zip(
                simd,
                reads,
                out,
                #[inline(always)]
                move |first, second| layer.apply(first, second),
            );
        }
        FixedPointOp::Mul { zero_points, multiplier, output } => {
            let layer = Mul { pairing: ONE_PAIR, zero_points, multiplier, output };
            zip(
                simd,
                reads,
                out,
                #[inline(always)]
                move |first, second| layer.apply(first, second),
            );
        }
        _ => unreachable!("{op:?} is not elementwise"),
    }
}

fn look_up(table: &[u8; 256], bytes: &[u8], out: &mut [u8]) {
    for (out, &byte) in out.iter_mut().zip(bytes) {
        *out = table[usize::from(byte)];
    }
}

fn zip(simd: Simd, reads: [&[u8]; 2], out: &mut [u8], function: impl Fn(i8, i8) -> i8) {
    simd.vectorize(
        #[inline(always)]
        move || {
            let function = function;
            for ((out, &first), &second) in
                typed_mut(out).iter_mut().zip(typed(reads[0])).zip(typed(reads[1]))
            {
                *out = function(first, second);
            }
        },
    );
}

/// An average pooling or a mean.
pub fn pool(simd: Simd, tile: &WindowTile, op: &FixedPointOp, image: &[u8], out: Rows<'_, u8>) {
    let add = |(sums, count): (Sums, i32), bytes: &[u8; LANES]| {
        (each(|lane| sums[lane] + i32::from(bytes[lane].cast_signed())), count + 1)
    };
    let level = |sum: i32, count: i32| match *op {
        FixedPointOp::AveragePool { low, high, .. } => {
            Levels { zero_point: 0, low, high }.apply(average(sum, count))
        }
        FixedPointOp::Mean { input_zero_point, multiplier, output, .. } => {
            output.apply(multiplier.apply(sum.wrapping_sub(input_zero_point.wrapping_mul(count))))
        }
        _ => unreachable!("{op:?} has no window"),
    };
    let finish = |_| |(sums, count): (Sums, i32)| each(|lane| level(sums[lane], count).cast_unsigned());
    sweep(simd, tile, image, out, ([0; LANES], 0), add, finish);
}
