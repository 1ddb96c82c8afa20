//! Elementwise functions and copies, which read any layout as it is.

use smallvec::SmallVec;

use super::CpuLowering;
use super::layouts::Views;
use super::tiles::{ELEMENT_GRANULE, Nanoseconds, Tile};
use super::view::BufferView;
use crate::ir::reference::Map;
use crate::ir::{Binary, Function, Instruction, Unary};
use crate::kernels::{Elementwise, Kernel, Transpose};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout};

/// Fewer elements than this are copied as fast one by one.
const LEAST_TRANSPOSED: usize = 1 << 10;

impl CpuLowering<'_> {
    pub fn map(&mut self, inst: &Instruction, function: Function) -> BufferView {
        let (shape, mut operands) = (self.ir.ty(inst.output).shape(), Views::new());
        for &input in &inst.inputs {
            let mut operand = self.operand(input);
            if operand.shape() != shape {
                operand.layout = operand.layout.broadcast(shape);
            }
            operands.push(operand);
        }
        let order = self.prevailing_order(&operands);
        let target = self.distinct_target(inst.output, &mut operands, &order);
        let target = target.unwrap_or_else(|| self.destination(inst.output, &order));
        self.elementwise(function, &operands, &target);
        target.repeated_to(shape)
    }

    pub fn copy(&mut self, source: BufferView, target: &BufferView) {
        if source.elements() > 0 && !self.try_transpose(&source, target) {
            self.elementwise(Function::Cast(source.dtype), &[source], target);
        }
    }

    /// Copies in blocks, if the source's adjacent elements go down the columns of the target's matrices.
    fn try_transpose(&mut self, source: &BufferView, target: &BufferView) -> bool {
        if source.elements() < LEAST_TRANSPOSED || source.dtype.is_packed() {
            return false;
        }
        let order = target.order();
        let (runs, target) = (source.layout.transposed(&order).runs(), target.clone().transposed(&order));
        let &[(columns, column_stride @ 2..), (rows @ 4.., 1), ref outer @ ..] = &runs[..] else {
            return false;
        };
        if !target.layout.is_dense() && target.layout.runs()[0] != (columns, 1) {
            return false;
        }
        let (shape, strides) = outer.iter().rev().copied().unzip();
        let matrices = Layout { offset: source.layout.offset, shape, strides };
        let matrix_extent = rows + (columns - 1) * column_stride as usize;
        self.add_tiles_of(source.elements() as u64, &target, columns, |part, write| {
            let first_row = part.start / columns;
            let starts = matrices.extent_of(first_row / rows..part.end.div_ceil(rows * columns));
            let matrices = Box::new(matrices.rebased(starts.start));
            let (column_stride, element_bytes) = (column_stride as usize, source.dtype.bytes());
            let kernel = Transpose { matrices, rows, columns, column_stride, first_row, element_bytes };
            Tile::new(
                Kernel::Transpose(kernel),
                [source.read(starts.start..starts.end - 1 + matrix_extent)],
                write,
            )
        });
        true
    }

    fn elementwise(&mut self, function: Function, operands: &[BufferView], target: &BufferView) {
        let order = target.order();
        let mut layouts = SmallVec::<[_; 3]>::new();
        for operand in operands {
            layouts.push((operand.dtype, operand.clone().transposed(&order).layout));
        }
        let cost = cost(function, &layouts, target.elements());
        let (function, activation) = match function {
            Function::Unary(unary) if target.dtype == DType::F32 => (Function::Cast(DType::F32), Some(unary)),
            other => (other, None),
        };
        self.add_tiles_of(cost, &target.clone().transposed(&order), ELEMENT_GRANULE, |part, write| {
            let mut reads = SmallVec::<[_; 3]>::new();
            for (operand, (_, layout)) in operands.iter().zip(&mut layouts) {
                layout.offset = operand.layout.offset;
                let extent = layout.extent_of(part.clone());
                // The kernel counts from the start of its read, so the offset may wrap below zero.
                layout.offset = layout.offset.wrapping_sub(extent.start);
                reads.push(operand.read(extent));
            }
            let map = Map::new(function, &layouts);
            let kernel = Elementwise { map, activation, dtype: target.dtype, first_element: part.start };
            Tile::new(Kernel::Elementwise(kernel), reads, write)
        });
    }
}

/// Whether the elements of its innermost runs are apart.
pub fn is_scattered(layout: &Layout) -> bool {
    let innermost = layout.shape.iter().zip(&layout.strides).rfind(|&(&len, _)| len > 1);
    innermost.is_some_and(|(_, stride)| stride.abs() > 1)
}

/// What computing one element costs, in eighths of a nanosecond.
pub fn eighths_each(function: Function) -> u64 {
    use Unary::*;
    match function {
        Function::Unary(Acosh | Asinh | Atanh | Cosh | Sinh | Tan) | Function::Binary(Binary::Pow) => 40,
        Function::Unary(Acos | Asin | Atan | Elu { .. } | Log | Softplus) => 5,
        Function::Unary(
            Cos | Erf | Exp | Gelu | GeluTanh | ScaledGelu { .. } | Sigmoid | Silu | Sin | Tanh,
        ) => 5,
        _ => 1,
    }
}

fn cost(function: Function, operands: &[(DType, Layout)], elements: usize) -> Nanoseconds {
    let has_scattered = operands.iter().any(|(_, layout)| is_scattered(layout));
    let reading = if has_scattered { 8 } else { 1 + operands.len() as u64 / 2 };
    elements as u64 * eighths_each(function).max(reading) / 8
}
