//! Quantising and dequantising, and elementwise functions between the two. Nothing that they read has gaps.

use std::ops::Range;

use super::lanes::sign_of;
use super::levels::{self, UNSCALED};
use super::narrow::Narrowing;
use super::sum::LinearSum;
use crate::ir::reference::typed;
use crate::ir::{Affine, Binary, Granularity, LevelMap, is_8_bit};
use crate::kernels::Simd;
use crate::kernels::activation::Activate;
use crate::tensor::{DType, TensorType};

/// Floats between two steps are kept on the stack, this many at a time.
const CHUNK_LEN: usize = 1024;

/// Reads its own elements, and all the scales and zero points.
#[derive(Debug)]
pub struct Conversion {
    pub granularity: Granularity,
    /// Of all the integers, with the axes in the order that they lie in.
    pub ty: TensorType,
    pub has_one_zero_point: bool,
    pub first_element: usize,
}

/// The parameters of a run of elements.
enum Run<'a> {
    Shared(Affine),
    Each { scales: &'a [f32], zero_points: &'a [f32] },
}

impl Conversion {
    pub fn quantize(&self, simd: Simd, reads: &[&[u8]], out: &mut [u8]) {
        let (floats, dtype, mut scaled) = (typed::<f32>(reads[0]), self.ty.dtype(), [0.0; CHUNK_LEN]);
        self.for_each_run(simd, reads, floats.len(), &mut |elements, run| {
            let out = &mut out[elements.start * dtype.bytes()..elements.end * dtype.bytes()];
            match run {
                Run::Shared(affine) => levels::quantize(simd, &floats[elements], affine, dtype, out),
                Run::Each { scales, zero_points } => {
                    let scaled = &mut scaled[..elements.len()];
                    scaled.copy_from_slice(&floats[elements]);
                    update(simd, scaled, scales, |x, scale| (x / scale).round_ties_even());
                    update(simd, scaled, zero_points, |level, zero_point| level + zero_point);
                    levels::quantize(simd, scaled, UNSCALED, dtype, out);
                }
            }
        });
    }

    pub fn dequantize(&self, simd: Simd, reads: &[&[u8]], out: &mut [f32]) {
        let dtype = self.ty.dtype();
        self.for_each_run(simd, reads, out.len(), &mut |elements, run| {
            let (first, out) = (elements.start, &mut out[elements]);
            match run {
                Run::Shared(affine) => levels::dequantize(simd, reads[0], first, affine, dtype, out),
                Run::Each { scales, zero_points } => {
                    levels::dequantize(simd, reads[0], first, UNSCALED, dtype, out);
                    update(simd, out, zero_points, |level, zero_point| level - zero_point);
                    update(simd, out, scales, |level, scale| level * scale);
                }
            }
        });
    }

    /// Cuts the kernel's `len` elements into runs.
    fn for_each_run(
        &self,
        simd: Simd,
        reads: &[&[u8]],
        len: usize,
        visit: &mut dyn FnMut(Range<usize>, Run<'_>),
    ) {
        let (scales, dtype) = (typed::<f32>(reads[1]), self.ty.dtype());
        let zero_point = |at| dtype.get(reads[2], if self.has_one_zero_point { 0 } else { at }).to_i32();
        let (mut zero_points, mut start) = ([zero_point(0) as f32; CHUNK_LEN], 0);
        while start < len {
            let number = self.first_element + start;
            let (at, (most, is_shared)) =
                (self.granularity.scale_of(&self.ty, number), self.run_from(number));
            let count = most.min(len - start).min(if is_shared { usize::MAX } else { CHUNK_LEN });
            let run = if is_shared {
                Run::Shared(Affine { scale: scales[at], zero_point: zero_point(at) })
            } else {
                if !self.has_one_zero_point {
                    levels::dequantize(simd, reads[2], at, UNSCALED, dtype, &mut zero_points[..count]);
                }
                Run::Each { scales: &scales[at..][..count], zero_points: &zero_points[..count] }
            };
            visit(start..start + count, run);
            start += count;
        }
    }

    /// How many elements from this one on either share a scale or have consecutive ones, and whether they share.
    fn run_from(&self, number: usize) -> (usize, bool) {
        let (axis, block) = match self.granularity {
            Granularity::Tensor => return (usize::MAX, true),
            Granularity::Axis(axis) => (axis, None),
            Granularity::Block { axis, len } => (axis, Some(len)),
        };
        let (len, inner) = (self.ty.shape()[axis], self.ty.stride(axis));
        let index = number % len;
        match (inner, block) {
            (1, None) => (len - index, false),
            (1, Some(block)) => ((block - index % block).min(len - index), true),
            _ => (inner - number % inner, block.is_none()),
        }
    }
}

/// Sets each value to a function of it and its operand.
fn update(simd: Simd, values: &mut [f32], operands: &[f32], function: impl Fn(f32, f32) -> f32) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for (value, &operand) in values.iter_mut().zip(operands) {
                *value = function(*value, operand);
            }
        },
    );
}

/// `dtypes` are those of the operands.
pub fn map(simd: Simd, map: &LevelMap, dtypes: [DType; 2], reads: &[&[u8]], out: &mut [u8]) {
    if let Some(factors) = map.linear_sum().filter(|_| dtypes.into_iter().all(is_8_bit)) {
        let narrowing = Narrowing::new(map.dtype, 0, [f32::NEG_INFINITY, f32::INFINITY]);
        let (terms, signs) = ([reads[0], reads[1]], dtypes.map(sign_of));
        return simd.run(LinearSum { terms, signs, factors, narrowing, out });
    }
    let (mut values, mut operands, size) = ([0.0; CHUNK_LEN], [0.0; CHUNK_LEN], map.dtype.bytes());
    for (out, first) in out.chunks_mut(CHUNK_LEN * size).zip((0..).step_by(CHUNK_LEN)) {
        let (values, operands) = (&mut values[..out.len() / size], &mut operands[..out.len() / size]);
        if let Some([a, b, c]) = map.linear_sum() {
            levels::dequantize(simd, reads[0], first, UNSCALED, dtypes[0], values);
            levels::dequantize(simd, reads[1], first, UNSCALED, dtypes[1], operands);
            update(
                simd,
                values,
                operands,
                #[inline(always)]
                move |x, y| x.mul_add(a, y.mul_add(b, c)),
            );
            levels::quantize(simd, values, UNSCALED, map.dtype, out);
            continue;
        }
        levels::dequantize(simd, reads[0], first, map.input, dtypes[0], values);
        if let Some((binary, affine)) = map.binary {
            levels::dequantize(simd, reads[1], first, affine, dtypes[1], operands);
            match binary {
                Binary::Add => update(simd, values, operands, |a, b| a + b),
                Binary::Sub => update(simd, values, operands, |a, b| a - b),
                _ => update(simd, values, operands, |a, b| a * b),
            }
        }
        if let Some(activation) = map.activation {
            simd.run(Activate(activation, values));
        }
        levels::quantize(simd, values, map.output, map.dtype, out);
    }
}
