//! Elementwise functions and copies, which read any layout as it is.

use smallvec::SmallVec;

use super::CpuLowering;
use super::layouts::Views;
use super::tiles::{ELEMENT_GRANULE, Nanoseconds, Tile};
use super::view::BufferView;
use crate::ir::reference::Map;
use crate::ir::{Binary, Function, Instruction, Unary};
use crate::kernels::{Elementwise, Kernel};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout};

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
        let target = self.destination(inst.output, &self.prevailing_order(&operands));
        self.elementwise(function, &operands, &target);
        target
    }

    pub fn copy(&mut self, source: BufferView, target: &BufferView) {
        if source.elements() > 0 {
            self.elementwise(Function::Cast(source.dtype), &[source], target);
        }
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

fn cost(function: Function, operands: &[(DType, Layout)], elements: usize) -> Nanoseconds {
    use Unary::*;
    let is_scattered = |(_, layout): &(DType, Layout)| {
        let innermost = layout.shape.iter().zip(&layout.strides).rfind(|&(&len, _)| len > 1);
        innermost.is_some_and(|(_, stride)| stride.abs() > 1)
    };
    let eighths_each = match function {
        Function::Unary(Cos | Elu { .. } | Log | Sin | Softplus) | Function::Binary(Binary::Pow) => 40,
        Function::Unary(Acos | Acosh | Asin | Asinh | Atan | Atanh | Cosh | Sinh | Tan) => 80,
        _ if operands.iter().any(is_scattered) => 8,
        Function::Unary(Erf | Exp | Gelu | GeluTanh | Sigmoid | Silu | Tanh) => 5,
        _ => 1 + operands.len() as u64 / 2,
    };
    elements as u64 * eighths_each / 8
}
