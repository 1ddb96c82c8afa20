//! Layers that keep their input's shape: functions of one or two elements, and softmax.

use anabranch_micro::fixed_point::{Levels, Multiplier};
use anabranch_micro::kernel::Kernel;
use anabranch_micro::layers::{Add, Addend, Axis, Bits, Clamp, FloatBinary, FloatMap, Lookup, Mul, Pairing};
use anabranch_micro::portable;

use super::builder::{Builder, View, plain, row_axis};
use super::network::{ChosenKernel, Destination, Source, Storage};
use crate::error::{Result, unsupported};
use crate::ir::{Binary, Unary};
use crate::tensor::{Layout, PerAxis};

/// A view with no gaps, cut into rows.
struct DenseRows {
    view: View,
    order: PerAxis<usize>,
    /// The position in `order` of the axis that counts the rows.
    axis: Option<usize>,
    rows: usize,
    /// In a row.
    elements: usize,
}

impl DenseRows {
    fn source(&self) -> Source {
        let row_bytes = self.elements * self.view.element_bytes;
        Source::dense(self.view.storage, self.view.start(), row_bytes, Axis::pointwise(self.rows))
    }

    /// The rows of `view`, if each is a period that repeats along one of these rows, with the length of that period.
    fn periods(&self, view: &View) -> Option<(Source, usize)> {
        let size = view.element_bytes;
        let mut layout = view.layout.broadcast(&self.view.layout.shape).transposed(&self.order);
        let stride = self.axis.map_or(0, |axis| layout.strides[axis] * size as isize);
        if let Some(axis) = self.axis {
            layout.shape[axis] = 1;
        }
        let period = match layout.runs()[..] {
            [] | [(_, 0)] => 1,
            [(len, 1)] | [(len, 1), (_, 0)] => len,
            _ => return None,
        };
        let is_aligned = view.start().is_multiple_of(4) && stride % 4 == 0;
        let rows = Source::dense(view.storage, view.start(), period * size, Axis::pointwise(self.rows));
        (is_aligned || !(period * size).is_multiple_of(4)).then_some((Source { stride, ..rows }, period))
    }
}

impl Builder {
    /// The innermost axis of `order` is never cut.
    fn dense_rows(&mut self, view: &View, order: PerAxis<usize>) -> Result<DenseRows> {
        let view = self.dense(view, &order)?;
        let shape = view.layout.transposed(&order).shape;
        let axis = row_axis(&shape, view.element_bytes);
        let rows = axis.map_or(1, |axis| shape[axis]);
        Ok(DenseRows { elements: view.layout.elements() / rows, view, order, axis, rows })
    }

    fn like(&mut self, x: &DenseRows, element_bytes: usize) -> Result<(View, Destination)> {
        let output = self.tensor(element_bytes, &x.view.layout.shape, &x.order)?;
        let (tensor, row_bytes) = (output.tensor(), x.elements * element_bytes);
        Ok((output, Destination { tensor, start: 0, rows: x.rows, row_bytes }))
    }

    /// A function of one element, to one of `element_bytes`. `choose` hears how many a row has.
    pub fn map(
        &mut self,
        x: &View,
        element_bytes: usize,
        choose: impl FnOnce(&mut Self, usize) -> Result<ChosenKernel>,
    ) -> Result<View> {
        let x = self.dense_rows(x, x.layout.order())?;
        let (kernel, (output, rows)) = (choose(self, x.elements)?, self.like(&x, element_bytes)?);
        self.layer(kernel, vec![x.source()], rows)?.is_elementwise = true;
        Ok(output)
    }

    /// A function of the last axis. `choose` hears how many pixels a row has, and how many channels a pixel.
    pub fn along_last_axis(
        &mut self,
        x: &View,
        choose: impl FnOnce(&mut Self, usize, usize) -> Result<ChosenKernel>,
    ) -> Result<View> {
        let (mut order, channels) = (x.layout.order(), x.layout.shape.last().map_or(1, |&len| len));
        order.sort_by_key(|&axis| axis + 1 == x.layout.shape.len());
        let x = self.dense_rows(x, order)?;
        let kernel = choose(self, x.elements / channels, channels)?;
        let (output, rows) = self.like(&x, x.view.element_bytes)?;
        self.layer(kernel, vec![x.source()], rows)?;
        Ok(output)
    }

    /// A function of two elements. The second operand is the one that repeats at no cost.
    fn zip(
        &mut self,
        [first, second]: [&View; 2],
        shape: &[usize],
        choose: impl FnOnce(&mut Self, Pairing) -> Result<ChosenKernel>,
    ) -> Result<View> {
        let first = first.with_layout(first.layout.broadcast(shape));
        let first = self.dense_rows(&first, first.layout.order())?;
        let (repeated, period) = self.repeated(second, &first)?;
        let kernel = choose(self, Pairing { period, repeats: first.elements / period })?;
        let (output, rows) = self.like(&first, first.view.element_bytes)?;
        self.layer(kernel, vec![first.source(), repeated], rows)?.is_elementwise = true;
        Ok(output)
    }

    /// Takes `view` as it lies if it can, or else reordered, or else spread over the whole shape.
    fn repeated(&mut self, view: &View, first: &DenseRows) -> Result<(Source, usize)> {
        if let Some(found) = first.periods(view) {
            return Ok(found);
        }
        let shape = &first.view.layout.shape;
        let compact = unrepeated(view.layout.broadcast(shape));
        let compact = self.dense(&view.with_layout(compact), &first.order)?;
        if let Some(found) = first.periods(&compact) {
            return Ok(found);
        }
        let spread = self.dense(&compact.with_layout(compact.layout.broadcast(shape)), &first.order)?;
        Ok(first.periods(&spread).expect("it lies as the first operand does"))
    }

    /// `table` has the output for each input from -128 up.
    pub fn lookup(&mut self, x: &View, table: &[i8; 256]) -> Result<View> {
        if table.iter().copied().eq(i8::MIN..=i8::MAX) {
            return Ok(x.clone());
        }
        let set = self.set;
        self.map(x, 1, |builder, elements| {
            builder.packed(Lookup { elements }, |layer, packer| set.lookup(layer, table, packer))
        })
    }

    pub fn add(
        &mut self,
        operands: [(&View, Addend); 2],
        shape: &[usize],
        multiplier: Multiplier,
        output: Levels,
    ) -> Result<View> {
        let (set, (views, addends)) = (self.set, larger_first(operands));
        self.zip(views, shape, |builder, pairing| {
            builder
                .packed(Add { pairing, addends, multiplier, output }, |layer, packer| set.add(layer, packer))
        })
    }

    /// Each operand comes with its zero point.
    pub fn mul(
        &mut self,
        operands: [(&View, i32); 2],
        shape: &[usize],
        multiplier: Multiplier,
        output: Levels,
    ) -> Result<View> {
        let (set, (views, zero_points)) = (self.set, larger_first(operands));
        self.zip(views, shape, |_, pairing| {
            Ok(plain(Mul { pairing, zero_points, multiplier, output }, |layer| set.mul(layer)))
        })
    }

    pub fn float_binary(&mut self, binary: Binary, operands: [&View; 2], shape: &[usize]) -> Result<View> {
        let sorted = larger_first(operands.map(|view| (view, ()))).0;
        let (choose, operands): (fn(&FloatBinary) -> Kernel<FloatBinary>, _) = match binary {
            Binary::Add => (portable::float_add, sorted),
            Binary::Mul => (portable::float_mul, sorted),
            Binary::Sub => (portable::float_sub, operands),
            Binary::Div => (portable::float_div, operands),
            Binary::PRelu => {
                let [x, slope] = operands;
                let below = self.float_unary(Unary::clip(f32::NEG_INFINITY, 0.0), x)?;
                let below = self.float_binary(Binary::Mul, [&below, slope], shape)?;
                let above = self.float_unary(Unary::RELU, x)?;
                return self.float_binary(Binary::Add, [&above, &below], shape);
            }
            _ => return Err(unsupported!("{binary:?} of floats")),
        };
        self.zip(operands, shape, |_, pairing| {
            Ok(plain(FloatBinary { pairing, output: Clamp::NONE }, choose))
        })
    }

    fn with_float(&mut self, binary: Binary, x: &View, second: f32) -> Result<View> {
        let second = self.float(second)?;
        self.float_binary(binary, [x, &second], &x.layout.shape)
    }

    pub fn float_unary(&mut self, unary: Unary, x: &View) -> Result<View> {
        let (choose, constants): (fn(&FloatMap) -> Kernel<FloatMap>, _) = match unary {
            Unary::Clip { min, max, .. } => (portable::float_clip, [min, max]),
            Unary::LeakyRelu { alpha } => (portable::float_leaky_relu, [alpha, 0.0]),
            Unary::Abs => (portable::float_leaky_relu, [-1.0, 0.0]),
            Unary::Sigmoid => (portable::float_sigmoid, [0.0; 2]),
            Unary::Tanh => (portable::float_tanh, [0.0; 2]),
            Unary::HardSwish => (portable::float_hard_swish, [0.0; 2]),
            Unary::Neg => return self.with_float(Binary::Mul, x, -1.0),
            Unary::HardSigmoid { alpha, beta } => {
                let scaled = self.with_float(Binary::Mul, x, alpha)?;
                let line = self.with_float(Binary::Add, &scaled, beta)?;
                return self.float_unary(Unary::clip(0.0, 1.0), &line);
            }
            Unary::Silu => {
                let gate = self.float_unary(Unary::Sigmoid, x)?;
                return self.float_binary(Binary::Mul, [&gate, x], &x.layout.shape);
            }
            _ => return Err(unsupported!("{unary:?} of floats")),
        };
        self.map(x, 4, |_, elements| {
            Ok(plain(FloatMap { elements, constants: constants.map(Bits::of) }, choose))
        })
    }
}

/// With a length of 1 along each axis that only repeats its elements.
fn unrepeated(mut layout: Layout) -> Layout {
    layout
        .shape
        .iter_mut()
        .zip(&layout.strides)
        .filter(|(_, stride)| **stride == 0)
        .for_each(|(len, _)| *len = 1);
    layout
}

/// Sorts the operands of a function that commutes, each with its parameter.
fn larger_first<T: Copy>(mut operands: [(&View, T); 2]) -> ([&View; 2], [T; 2]) {
    let size = |view: &View| (unrepeated(view.layout.clone()).elements(), view.storage != Storage::Constants);
    if size(operands[0].0) < size(operands[1].0) {
        operands.reverse();
    }
    (operands.map(|(view, _)| view), operands.map(|(_, parameter)| parameter))
}
