//! Loops between floats and integers of one scale, which the compiler vectorises.

use crate::ir::reference::{typed, typed_mut};
use crate::ir::{Affine, levels};
use crate::kernels::Simd;
use crate::tensor::{DType, cast};

/// What leaves numbers as they are.
pub const UNSCALED: Affine = Affine { scale: 1.0, zero_point: 0 };

/// Clamps `x`, taking NaN to `floor`, and rounds it with ties to even. The result's low 16 bits are that integer's.
#[inline(always)]
pub fn round_within(x: f32, floor: f32, ceiling: f32) -> u32 {
    /// From here to twice this, floats are one apart.
    const SHIFT: f32 = (3 << 22) as f32;
    let raised = if x > floor { x } else { floor };
    (if raised < ceiling { raised } else { ceiling } + SHIFT).to_bits()
}

/// The floor and the ceiling of what may be added to `zero_point`.
pub fn bounds(dtype: DType, zero_point: i32) -> [f32; 2] {
    let (lowest, highest) = levels(dtype).into_inner();
    [(lowest - zero_point) as f32, (highest - zero_point) as f32]
}

/// Fills `out` with integers of 8 or 16 bits.
pub fn quantize(
    simd: Simd,
    floats: &[f32],
    Affine { scale, zero_point }: Affine,
    dtype: DType,
    out: &mut [u8],
) {
    let [floor, ceiling] = bounds(dtype, zero_point);
    simd.vectorize(
        #[inline(always)]
        move || {
            let level = |x: f32| round_within(x / scale, floor, ceiling).wrapping_add_signed(zero_point);
            match dtype.bytes() {
                1 => map(floats, out, |x| level(x) as u8),
                _ => map(floats, typed_mut(out), |x| level(x) as u16),
            }
        },
    );
}

/// Fills `out` from the integers of at most 16 bits from number `first` on.
pub fn dequantize(simd: Simd, bytes: &[u8], first: usize, affine: Affine, dtype: DType, out: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        move || match dtype {
            DType::U8 => map(&bytes[first..], out, |level| affine.dequantize(level.into())),
            DType::I8 => map(&typed::<i8>(bytes)[first..], out, |level| affine.dequantize(level.into())),
            DType::U16 => map(&typed::<u16>(bytes)[first..], out, |level| affine.dequantize(level.into())),
            DType::I16 => map(&typed::<i16>(bytes)[first..], out, |level| affine.dequantize(level.into())),
            _ => {
                cast(dtype, bytes, first, DType::F32, bytemuck::cast_slice_mut(out));
                for level in out {
                    *level = (*level - affine.zero_point as f32) * affine.scale;
                }
            }
        },
    );
}

#[inline(always)]
fn map<A: Copy, B>(source: &[A], out: &mut [B], function: impl Fn(A) -> B) {
    for (out, &value) in out.iter_mut().zip(source) {
        *out = function(value);
    }
}

/// The least and the greatest of zero and the values that are not NaN.
pub fn range(simd: Simd, values: &[f32]) -> [f32; 2] {
    /// Enough to hide the latency of a comparison.
    const WIDTH: usize = 32;
    simd.vectorize(
        #[inline(always)]
        move || {
            let (mut mins, mut maxes) = ([0f32; WIDTH], [0f32; WIDTH]);
            let ((chunks, rest), mut last) = (values.as_chunks::<WIDTH>(), [0.0; WIDTH]);
            last[..rest.len()].copy_from_slice(rest);
            for chunks in [chunks, &[last]] {
                for chunk in chunks {
                    for (lane, &value) in chunk.iter().enumerate() {
                        mins[lane] = if mins[lane] > value { value } else { mins[lane] };
                        maxes[lane] = if maxes[lane] < value { value } else { maxes[lane] };
                    }
                }
            }
            [mins.into_iter().fold(0.0, f32::min), maxes.into_iter().fold(0.0, f32::max)]
        },
    )
}
