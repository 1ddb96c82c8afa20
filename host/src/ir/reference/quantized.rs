//! The primitives of quantisation, one output element at a time.

use super::product::stack_index;
use super::{Task, typed_mut};
use crate::ir::{
    Affine, AveragePool, Binary, Granularity, IntegerProduct, LevelMap, ProductKind, ProductOutput,
    QuantizedOp, Window,
};
use crate::tensor::{DType, TensorType};

/// An input of integers of any type.
#[derive(Clone, Copy)]
struct Integers<'a> {
    ty: &'a TensorType,
    bytes: &'a [u8],
}

impl Integers<'_> {
    /// An input of one element has it at every number.
    fn get(self, number: usize) -> i32 {
        self.ty.dtype().get(self.bytes, if self.ty.elements() == 1 { 0 } else { number }).to_i32()
    }
}

impl<'a> Task<'a> {
    fn levels(&self, input: usize) -> Integers<'a> {
        Integers { ty: &self.types[input], bytes: self.inputs[input] }
    }

    /// The scale and zero point of an element, from the second and third inputs.
    fn affine(&self, granularity: Granularity, number: usize) -> Affine {
        let at = granularity.scale_of(self.output, number);
        Affine { scale: self.input(1)[at], zero_point: self.levels(2).get(at) }
    }

    /// As [`fill`](Self::fill), for integers of any whole number of bytes up to four.
    fn fill_levels(&self, out: &mut [u8], compute: impl Fn(usize) -> i32) {
        let size = self.output.dtype().bytes();
        for (element, number) in out.chunks_exact_mut(size).zip(self.first..) {
            element.copy_from_slice(&compute(number).to_le_bytes()[..size]);
        }
    }
}

pub(super) fn run(task: Task<'_>, op: &QuantizedOp, out: &mut [u8]) {
    let dtype = task.output.dtype();
    match op {
        QuantizedOp::Quantize(granularity) => task.fill_levels(out, |number| {
            task.affine(*granularity, number).quantize(task.input(0)[number], dtype)
        }),
        QuantizedOp::Dequantize(granularity) => task.fill(typed_mut(out), |number| {
            task.affine(*granularity, number).dequantize(task.levels(0).get(number))
        }),
        QuantizedOp::Range => task.fill(typed_mut(out), |end| range(task.input(0))[end]),
        QuantizedOp::DynamicScale => {
            task.fill(typed_mut(out), |_| Affine::spanning(range(task.input(0))).scale)
        }
        QuantizedOp::DynamicZeroPoint => {
            task.fill_levels(out, |_| Affine::spanning(range(task.input(0))).zero_point)
        }
        QuantizedOp::Product(product) => integer_product(task, product, out),
        QuantizedOp::Map(map) => task.fill_levels(out, |number| mapped(task, map, number)),
        QuantizedOp::AveragePool(pool) => task.fill_levels(out, |number| average(task, pool, number)),
    }
}

fn mapped(task: Task<'_>, map: &LevelMap, number: usize) -> i32 {
    if let Some([a, b, c]) = map.linear_sum() {
        let [x, y] = [0, 1].map(|input| task.levels(input).get(number) as f32);
        return Affine { scale: 1.0, zero_point: 0 }.quantize(x.mul_add(a, y.mul_add(b, c)), map.dtype);
    }
    let first = map.input.dequantize(task.levels(0).get(number));
    let result =
        match map.binary.map(|(binary, affine)| (binary, affine.dequantize(task.levels(1).get(number)))) {
            None => first,
            Some((Binary::Add, second)) => first + second,
            Some((Binary::Sub, second)) => first - second,
            Some((_, second)) => first * second,
        };
    map.output.quantize(map.activation.map_or(result, |activation| activation.apply(result)), map.dtype)
}

fn average(task: Task<'_>, pool: &AveragePool, number: usize) -> i32 {
    let window = &pool.window;
    let (plane, place) = (number / window.outputs(), number % window.outputs());
    let sources = (0..window.taps()).filter_map(|tap| window.source(place, tap));
    let floats =
        sources.map(|source| pool.input.dequantize(task.levels(0).get(plane * window.inputs() + source)));
    pool.output.quantize(floats.sum::<f32>() / window.divisor(place, pool.count_padding) as f32, pool.dtype)
}

fn range(values: &[f32]) -> [f32; 2] {
    values.iter().fold([0.0; 2], |[min, max], &value| [min.min(value), max.max(value)])
}

fn integer_product(task: Task<'_>, product: &IntegerProduct, out: &mut [u8]) {
    let inputs = product.inputs(&[0, 1, 2, 3, 4, 5, 6][..task.inputs.len()]);
    let sum = |number| match &product.kind {
        ProductKind::MatMul { transposed_rhs } => matmul_sum(task, *transposed_rhs, number),
        ProductKind::Conv { window, groups } => conv_sum(task, window, *groups, number),
    };
    let channels = Granularity::Axis(product.kind.channel_axis(task.output.rank()));
    if let ProductOutput::Rescaled(rescale) = &product.output {
        return task.fill(typed_mut(out), |number| {
            rescale.apply(channels.scale_of(task.output, number), sum(number))
        });
    }
    let Some(scales) = inputs.scale.map(|scale| task.input::<f32>(scale)) else {
        return task.fill(typed_mut(out), sum);
    };
    let scaled = |number| {
        let channel = channels.scale_of(task.output, number);
        let (before, after) = match inputs.bias {
            Some(bias) if task.types[bias].dtype() == DType::I32 => (task.input(bias)[channel], 0.0),
            bias => (0, bias.map_or(0.0, |bias| task.input(bias)[channel])),
        };
        let biased = sum(number).wrapping_add(before) as f32 * scales[channel % scales.len()] + after;
        let whole = biased + inputs.residual.map_or(0.0, |residual| task.input(residual)[number]);
        product.epilogue.activation.map_or(whole, |activation| activation.apply(whole))
    };
    match inputs.output_zero {
        None => task.fill(typed_mut(out), scaled),
        Some(zero_point) => {
            let output = Affine { scale: 1.0, zero_point: task.levels(zero_point).get(0) };
            task.fill_levels(out, |number| output.quantize(scaled(number), task.output.dtype()));
        }
    }
}

/// The sum for one channel, over pairs of positions in the two operands.
fn dot(task: Task<'_>, channel: usize, positions: impl Iterator<Item = (usize, usize)>) -> i32 {
    let (lhs, rhs) = (task.levels(0), task.levels(1));
    let (lhs_zero, rhs_zero) = (task.levels(2).get(0), task.levels(3).get(channel));
    positions.fold(0, |sum, (a, b)| sum.wrapping_add((lhs.get(a) - lhs_zero) * (rhs.get(b) - rhs_zero)))
}

fn matmul_sum(task: Task<'_>, transposed_rhs: bool, number: usize) -> i32 {
    let shape = task.output.shape();
    let (rows, columns) = (shape[shape.len() - 2], shape[shape.len() - 1]);
    let depth = task.shape(0)[task.types[0].rank() - 1];
    let (matrix, row, column) = (number / columns / rows, number / columns % rows, number % columns);
    let (depth_stride, column_stride) = if transposed_rhs { (1, depth) } else { (columns, 1) };
    let lhs = (stack_index(task.shape(0), shape, matrix) * rows + row) * depth;
    let rhs = stack_index(task.shape(1), shape, matrix) * depth * columns + column * column_stride;
    dot(task, column, (0..depth).map(|k| (lhs + k, rhs + k * depth_stride)))
}

fn conv_sum(task: Task<'_>, window: &Window, groups: usize, number: usize) -> i32 {
    let (filters, depth) = (task.shape(1)[0], task.shape(1)[1]);
    let (inputs, outputs, taps) = (window.inputs(), window.outputs(), window.taps());
    let (image, filter) = (number / outputs / filters, number / outputs % filters);
    let first_channel = (image * groups + filter / (filters / groups)) * depth;
    let taps_read = if depth == 0 { 0 } else { taps };
    let sources = (0..taps_read).filter_map(|tap| Some((tap, window.source(number % outputs, tap)?)));
    let positions = sources.flat_map(|(tap, source)| {
        (0..depth).map(move |c| ((first_channel + c) * inputs + source, (filter * depth + c) * taps + tap))
    });
    dot(task, filter, positions)
}
