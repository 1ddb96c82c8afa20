//! Layers whose every output depends on one element of each input. Their output may be an input.

use super::{clamp, instructions, repeat};
use crate::band::Band;
use crate::fixed_point::{self, Levels};
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Add, Bits, Clamp, FloatBinary, FloatMap, Lookup, Mul, Pairing, Quantize};

/// Applies `function` to each of the `elements` of each row of a valid band.
#[inline(always)]
unsafe fn map<T: Copy, U>(elements: usize, band: &Band, function: impl Fn(T) -> U) {
    let mut output = band.output.cast::<U>();
    for y in band.first..band.first + band.rows {
        // SAFETY: The band is valid, so each row has so many elements.
        unsafe {
            let mut input = band.inputs[0].row::<T>(y);
            repeat(elements, || {
                output.write(function(*input));
                (input, output) = (input.add(1), output.add(1));
            });
        }
    }
}

/// Applies `function` to each pair of elements of a valid band.
#[inline(always)]
unsafe fn zip<T: Copy>(pairing: Pairing, band: &Band, function: impl Fn(T, T) -> T) {
    let mut output = band.output.cast::<T>();
    for y in band.first..band.first + band.rows {
        // SAFETY: The band is valid, so the rows are as long as `pairing` says.
        unsafe {
            let (mut first, period) = (band.inputs[0].row::<T>(y), band.inputs[1].row::<T>(y));
            for _ in 0..pairing.repeats {
                let mut second = period;
                repeat(pairing.period, || {
                    output.write(function(*first, *second));
                    (first, second, output) = (first.add(1), second.add(1), output.add(1));
                });
            }
        }
    }
}

fn zip_cost(pairing: Pairing, rows: usize, each: usize) -> u64 {
    instructions([rows, pairing.repeats, pairing.period, each])
}

pub fn add(_: &Add, _: Packer<'_>) -> Kernel<Add> {
    kernel!(portable::run_add, cost: |layer: &Add, rows| zip_cost(layer.pairing, rows, 60))
}

pub unsafe fn run_add(layer: &Add, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { zip(layer.pairing, band, |first, second| layer.apply(first, second)) }
}

pub fn mul(_: &Mul) -> Kernel<Mul> {
    kernel!(portable::run_mul, cost: |layer: &Mul, rows| zip_cost(layer.pairing, rows, 30))
}

pub unsafe fn run_mul(layer: &Mul, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { zip(layer.pairing, band, |first, second| layer.apply(first, second)) }
}

/// `table` has the output for each input from -128 up.
pub fn lookup(_: &Lookup, table: &[i8; 256], packer: Packer<'_>) -> Kernel<Lookup> {
    // The kernel indexes by the input's bits, so the negative levels come last.
    let (negative, positive) = bytemuck::cast_slice(table).split_at(128);
    packer(positive);
    packer(negative);
    kernel!(portable::run_lookup, cost: |layer: &Lookup, rows| instructions([rows, layer.elements, 6]))
}

pub unsafe fn run_lookup(layer: &Lookup, band: &Band) {
    let table = band.packed;
    // SAFETY: The band is valid, and the table has an entry for each byte.
    unsafe { map(layer.elements, band, |bits: u8| *table.add(bits.into())) }
}

/// Defines the compiler's function and the kernel of each float32 operator of two inputs.
macro_rules! float_binary {
    ($($name:ident, $run:ident: $operator:tt;)*) => {$(
        pub fn $name(_: &FloatBinary) -> Kernel<FloatBinary> {
            kernel!(portable::$run, cost: |layer: &FloatBinary, rows| zip_cost(layer.pairing, rows, 16))
        }

        pub unsafe fn $run(layer: &FloatBinary, band: &Band) {
            let range = layer.output;
            // SAFETY: The band is valid.
            unsafe { zip(layer.pairing, band, |first: f32, second| clamp(first $operator second, range)) }
        }
    )*};
}

float_binary! {
    float_add, run_float_add: +;
    float_sub, run_float_sub: -;
    float_mul, run_float_mul: *;
    float_div, run_float_div: /;
}

/// Defines the compiler's function and the kernel of each function of one element, from the instructions that an
/// element takes and its formula.
macro_rules! unary {
    ($(
        $(#[$doc:meta])*
        $name:ident, $run:ident, $each:literal: |$layer:tt: $kind:ty, $x:ident: $element:ty| $formula:expr;
    )*) => {$(
        $(#[$doc])*
        pub fn $name(_: &$kind) -> Kernel<$kind> {
            kernel!(portable::$run, cost: |layer: &$kind, rows| instructions([rows, layer.elements, $each]))
        }

        pub unsafe fn $run(layer: &$kind, band: &Band) {
            // A copy stays in registers, as no output can overwrite it.
            let $layer = *layer;
            let function = |$x: $element| $formula;
            // SAFETY: The band is valid.
            unsafe { map(layer.elements, band, function) }
        }
    )*};
}

/// A float32 near this has no bits for a fraction, so a sum with it is rounded to a whole number, with ties to even.
const NO_FRACTION: f32 = (3 << 22) as f32;
const RELU6: Clamp = Clamp { low: Bits::of(0.0), high: Bits::of(6.0) };

unary! {
    /// The constants are the least output and the greatest.
    float_clip, run_float_clip, 14: |layer: FloatMap, x: f32| {
        clamp(x, Clamp { low: layer.constants[0], high: layer.constants[1] })
    };
    /// The first constant is the slope below zero.
    float_leaky_relu, run_float_leaky_relu, 10: |layer: FloatMap, x: f32| {
        if x < 0.0 { x * layer.constants[0].get() } else { x }
    };
    float_sigmoid, run_float_sigmoid, 80: |_: FloatMap, x: f32| 1.0 / (1.0 + libm::expf(-x));
    float_tanh, run_float_tanh, 110: |_: FloatMap, x: f32| libm::tanhf(x);
    float_hard_swish, run_float_hard_swish, 18: |_: FloatMap, x: f32| x * clamp(x + 3.0, RELU6) / 6.0;
    /// Rounds ties away from zero, as TFLite does.
    quantize, run_quantize, 20: |layer: Quantize, x: f32| {
        fixed_point::quantize(x, layer.scale.get(), layer.zero_point)
    };
    /// Rounds ties to even, as ONNX does.
    quantize_ties_even, run_quantize_ties_even, 20: |layer: Quantize, x: f32| {
        let steps = x / layer.scale.get() + NO_FRACTION - NO_FRACTION;
        Levels::all(layer.zero_point).apply((steps as i16).into())
    };
    dequantize, run_dequantize, 8: |layer: Quantize, x: i8| {
        (i32::from(x) - layer.zero_point) as f32 * layer.scale.get()
    };
}
