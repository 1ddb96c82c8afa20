//! Products of codes and of activations that are rounded to int8 by block. Their sums are exact within each run.

mod quantize;
mod streamed;
mod tiled;

pub use quantize::QuantizeRows;
use rten_simd::Isa;
use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
pub use streamed::Streamed;
pub use tiled::Tiled;

use super::dot::{CodeDot, Step};

/// The activations in a [`Step`], which is the least block.
const STEP: usize = size_of::<Step>();

/// The most steps in a run. Longer runs would overflow the 16-bit sums of AVX2.
const RUN_STEPS: usize = 2;

/// Activations of one block whose products are summed as integers, and then scaled.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Run {
    steps: [Step; RUN_STEPS],
    scale: f32,
    /// Of its integers.
    sum: f32,
}

/// How a row is cut into runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Runs {
    /// The row's length before it is padded to whole blocks.
    pub depth: usize,
    /// A power of two, of at least [`STEP`].
    pub block: usize,
}

impl Runs {
    pub fn row_bytes(self) -> usize {
        self.count() * size_of::<Run>()
    }

    #[inline(always)]
    fn steps(self) -> usize {
        RUN_STEPS.min(self.block / STEP)
    }

    #[inline]
    fn count(self) -> usize {
        self.depth.next_multiple_of(self.block) / (self.steps() * STEP)
    }

    #[inline(always)]
    fn block_of(self, run: usize) -> usize {
        (run * self.steps() * STEP) >> self.block.trailing_zeros()
    }
}

/// Runs `$body` with each `$number` below four. The compiler does not always unroll such a loop, and NEON needs the
/// number of a quad as a constant.
macro_rules! four_times {
    ($number:ident => $body:expr) => {
        four_times!($number in [0 1 2 3] => $body)
    };
    ($number:ident in [$($value:literal)*] => $body:expr) => {
        $({
            let $number: usize = $value;
            $body;
        })*
    };
}
use four_times;

/// The lines of packed codes that a step takes.
#[inline(always)]
const fn step_lines(bits: i32) -> usize {
    STEP * bits as usize / 32
}

/// Takes the lowest code out of each byte of a line. They are those of four consecutive rows.
#[inline(always)]
fn next_quad<I: Isa, const BITS: i32>(isa: I, line: &mut [I::I32; 2]) -> [I::I32; 2] {
    let (ops, [low, high]) = (isa.i32(), *line);
    let mask = ops.splat(i32::from_ne_bytes([u8::MAX >> (8 - BITS); 4]));
    *line = [ops.shift_right::<BITS>(low), ops.shift_right::<BITS>(high)];
    [ops.and(low, mask), ops.and(high, mask)]
}

/// Adds the floats that the unfinished `sums` of `run` stand for to `totals`.
#[inline(always)]
fn add_scaled<I: Isa, D: CodeDot<I>, const BITS: i32>(
    isa: I,
    dot: D,
    totals: &mut [I::F32; 2],
    sums: [I::I32; 2],
    run: &Run,
    [scales, zero_points]: [[I::F32; 2]; 2],
) {
    let (ops, offset) = (isa.f32(), if BITS == 8 { D::BYTE_OFFSET } else { 0.0 });
    for half in 0..2 {
        let zero_point = ops.sub(zero_points[half], ops.splat(offset));
        let sum = isa.i32().to_float(dot.finish::<BITS>(sums[half]));
        // These integers are all below 2²⁴, so their difference is exact.
        let product = ops.mul_sub_from(zero_point, ops.splat(run.sum), sum);
        totals[half] = ops.mul_add(product, ops.mul(scales[half], ops.splat(run.scale)), totals[half]);
    }
}
