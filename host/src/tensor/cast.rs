//! Casts between any two element types.
//!
//! Integers wrap. A float is truncated, and saturates as an integer of 32 or 64 bits, from which it wraps to a narrower
//! one. To 4 bits it is rounded, as ONNX asks.

use std::ptr::{from_mut, from_ref};

use bytemuck::Pod;
use half::{bf16, f16};
use rten_simd::SimdOp;
use rten_vecmath::{F16ToF32, F32ToF16};

use super::{Class, DType, Number, typed, typed_mut};

/// A pair of types with no loop of its own goes through 64 bits, this many elements at a time.
const BLOCK_LEN: usize = 128;

/// Fills `target` with the elements of `source` from number `first` on. Both are aligned for their types.
pub(crate) fn cast(from: DType, source: &[u8], first: usize, to: DType, target: &mut [u8]) {
    fn map<A: Pod, T: Pod>(source: &[u8], target: &mut [u8], convert: impl Fn(A) -> T) {
        fill(target, typed(source).iter().copied().map(convert));
    }
    use DType::*;
    if from.is_packed() || to.is_packed() {
        return cast_in_blocks(from, source, first, to, target);
    }
    let rest = &source[first * from.bytes()..][..target.len() / to.bytes() * from.bytes()];
    match (from, to) {
        _ if from == to => target.copy_from_slice(rest),
        (F16, F32) => widen_float16(typed(rest), typed_mut(target)),
        (F32, F16) => round_to_float16(typed(rest), typed_mut(target)),
        (BF16, F32) => map(rest, target, |x: u16| u32::from(x) << 16),
        (F32, BF16) => map(rest, target, bf16::from_f32),
        (F64, F32) => map(rest, target, |x: f64| x as f32),
        (F32, F64) => map::<f32, _>(rest, target, f64::from),
        (U8 | Bool, F32) => map::<u8, _>(rest, target, f32::from),
        (I8, F32) => map::<i8, _>(rest, target, f32::from),
        (I32, F32) => map(rest, target, |x: i32| x as f32),
        (I64, F32) => map(rest, target, |x: i64| x as f32),
        (F32, I32) => map(rest, target, truncate),
        (F32, I8 | U8) => map(rest, target, |x| truncate(x) as u8),
        (F32, I64) => map(rest, target, |x: f32| x as i64),
        (F32, Bool) => map(rest, target, |x: f32| u8::from(x != 0.0)),
        (U8 | Bool, I32) => map::<u8, _>(rest, target, i32::from),
        (I64, I32) => map(rest, target, |x: i64| x as i32),
        (I32, I64) => map::<i32, _>(rest, target, i64::from),
        _ => cast_in_blocks(from, source, first, to, target),
    }
}

/// `x as i32`, in a form that the compiler vectorises.
#[inline(always)]
fn truncate(x: f32) -> i32 {
    const LIMIT: f32 = (1u32 << 31) as f32;
    let within = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: it is finite, and within the range of an `i32`.
    let whole: i32 = unsafe { within.to_int_unchecked() };
    whole | if x >= LIMIT { i32::MAX } else { 0 } | if x <= -LIMIT { i32::MIN } else { 0 }
}

fn widen_float16(source: &[u16], target: &mut [f32]) {
    // SAFETY: rten's `f16` is a transparent `u16`, and the conversion writes only initialised floats.
    let (source, target) = unsafe { (&*(from_ref(source) as *const _), &mut *(from_mut(target) as *mut _)) };
    F16ToF32::new(source, target).dispatch();
}

fn round_to_float16(source: &[f32], target: &mut [u16]) {
    // SAFETY: likewise.
    let target = unsafe { &mut *(from_mut(target) as *mut _) };
    F32ToF16::new(source, target).dispatch();
}

fn cast_in_blocks(from: DType, source: &[u8], first: usize, to: DType, target: &mut [u8]) {
    let available = from.element().elements_in(source.len());
    let parts = target.chunks_mut(to.element().bytes_for(BLOCK_LEN));
    let mut block = [0; BLOCK_LEN];
    for (part, first) in parts.zip((first..).step_by(BLOCK_LEN)) {
        let block = &mut block[..to.element().elements_in(part.len()).min(available - first)];
        widen(from, source, first, block);
        let bits = block.iter().copied();
        match from.element().class {
            Class::Signed => store(bits.map(|bits| Number::Signed(bits as i64)), to, part),
            Class::Bool | Class::Unsigned => store(bits.map(Number::Unsigned), to, part),
            _ => store(bits.map(|bits| Number::Float(f64::from_bits(bits))), to, part),
        }
    }
}

/// Fills `block` with the bits of elements as `f64`, `i64` or `u64`, whichever is of their class.
fn widen(from: DType, source: &[u8], first: usize, block: &mut [u64]) {
    fn map<A: Pod, T: Pod>(source: &[u8], first: usize, block: &mut [u64], convert: impl Fn(A) -> T) {
        fill(bytemuck::cast_slice_mut(block), typed(source)[first..].iter().copied().map(convert));
    }
    match from {
        DType::F16 => map::<f16, _>(source, first, block, f64::from),
        DType::BF16 => map::<bf16, _>(source, first, block, f64::from),
        DType::F32 => map::<f32, _>(source, first, block, f64::from),
        DType::I8 => map::<i8, _>(source, first, block, i64::from),
        DType::I16 => map::<i16, _>(source, first, block, i64::from),
        DType::I32 => map::<i32, _>(source, first, block, i64::from),
        DType::U8 | DType::Bool => map::<u8, _>(source, first, block, u64::from),
        DType::U16 => map::<u16, _>(source, first, block, u64::from),
        DType::U32 => map::<u32, _>(source, first, block, u64::from),
        DType::F64 | DType::I64 | DType::U64 => map(source, first, block, |bits: u64| bits),
        DType::I4 | DType::U4 => {
            for (bits, index) in block.iter_mut().zip(first..) {
                *bits = from.get(source, index).to_i64() as u64;
            }
        }
    }
}

/// Writes `numbers` to the start of `target`, as elements of type `to`.
pub(super) fn store(mut numbers: impl Iterator<Item = Number>, to: DType, target: &mut [u8]) {
    match to {
        DType::F16 => fill(target, numbers.map(|number| f16::from_f32(number.to_f32()))),
        DType::BF16 => fill(target, numbers.map(|number| bf16::from_f32(number.to_f32()))),
        DType::F32 => fill(target, numbers.map(Number::to_f32)),
        DType::F64 => fill(target, numbers.map(Number::to_f64)),
        DType::I8 | DType::U8 => fill(target, numbers.map(|number| number.to_i32() as u8)),
        DType::I16 | DType::U16 => fill(target, numbers.map(|number| number.to_i32() as u16)),
        DType::I32 => fill(target, numbers.map(Number::to_i32)),
        DType::U32 => fill(target, numbers.map(|number| number.to_i64() as u32)),
        DType::I64 => fill(target, numbers.map(Number::to_i64)),
        DType::U64 => fill(target, numbers.map(Number::to_u64)),
        DType::Bool => fill(target, numbers.map(|number| u8::from(number.to_bool()))),
        DType::I4 | DType::U4 => {
            let mut next = || numbers.next().map_or(0, Number::to_nibble);
            target.fill_with(|| next() | next() << 4);
        }
    }
}

fn fill<T: Pod>(target: &mut [u8], values: impl Iterator<Item = T>) {
    typed_mut(target).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Tensor;

    #[test]
    fn every_type_casts_to_every_other_from_any_element_on() {
        let values = Tensor::from_fn([301], |number| (number * number % 7) as f32).unwrap();
        for &from in DType::ALL {
            let source = values.cast(from).unwrap();
            for &to in DType::ALL {
                let mut target =
                    Tensor::zeros(&values.ty().with_dtype(to).with_samples(298).unwrap()).unwrap();
                cast(from, source.bytes(), 3, to, target.bytes_mut());
                let most = if from == DType::Bool || to == DType::Bool { 1.0 } else { 7.0 };
                let expected = values.iter_f64().skip(3).map(|value| value.min(most));
                assert!(target.iter_f64().eq(expected), "{from} to {to}");
            }
        }
    }

    #[test]
    fn vectors_and_single_elements_round_to_float16_alike() {
        let halves = Tensor::from_fn([1 << 16], |bits| f16::from_bits(bits as u16)).unwrap();
        let floats = halves.cast(DType::F32).unwrap();
        for pair in floats.values::<f32>().unwrap().windows(2).filter(|pair| !pair[0].is_nan()) {
            let tie =
                if pair[1].is_finite() { pair[0].midpoint(pair[1]) } else { pair[0] * (4095.0 / 4094.0) };
            for value in [pair[0], tie.next_down(), tie, tie.next_up()] {
                let (source, mut target) = ([value; 33], [0; 33]);
                round_to_float16(&source, &mut target);
                assert_eq!(target, [f16::from_f32(value).to_bits(); 33], "{value:e}");
            }
        }
        assert!(floats.iter_f64().zip(halves.iter_f64()).all(|(a, b)| a == b || (a.is_nan() && b.is_nan())));
    }

    #[test]
    fn truncation_saturates_as_rusts_own_does() {
        let limit = 2f32.powi(31);
        for size in [0.0, 0.9, 1.5, limit.next_down(), limit, limit.next_up(), f32::INFINITY, f32::NAN] {
            assert_eq!([size, -size].map(truncate), [size as i32, -size as i32]);
        }
    }

    #[test]
    fn integers_wrap_and_floats_are_truncated_or_to_4_bits_rounded() {
        let floats = Tensor::vector(vec![-1.5f32, 2.5, 3.5, 9.0, 300.75]).unwrap();
        for (to, expected) in [
            (DType::I8, [-1, 2, 3, 9, 44]),
            (DType::U8, [255, 2, 3, 9, 44]),
            (DType::I4, [-2, 2, 4, -7, -3]),
            (DType::U4, [14, 2, 4, 9, 13]),
        ] {
            assert_eq!(floats.cast(to).unwrap().integers().unwrap(), expected, "{to}");
        }
        let large = Tensor::scalar(1.5e19).cast(DType::U64).unwrap();
        assert_eq!(large, Tensor::scalar(15_000_000_000_000_000_000u64));
        assert_eq!(large.cast(DType::F32).unwrap(), Tensor::scalar(1.5e19f32));
        assert_eq!(Tensor::scalar(-2i8).cast(DType::U64).unwrap(), Tensor::scalar(u64::MAX - 1));
    }
}
