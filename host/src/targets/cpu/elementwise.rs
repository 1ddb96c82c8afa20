//! Elementwise functions and copies, which read any layout as it is.

use super::Lowering;
use super::places::Place;
use crate::error::Result;
use crate::ir::reference::{Map, typed_mut};
use crate::ir::{Binary, Function, Instruction, Unary};
use crate::kernels::Activate;
use crate::tensor::DType;

/// Tiles start at multiples of this many elements, so that two seldom share a cache line.
pub const GRANULE: usize = 64;

/// A function of one element is applied to this many bytes at a time, just after they are copied.
const CHUNK_BYTES: usize = 8 << 10;

impl Lowering<'_> {
    pub fn map(&mut self, inst: &Instruction, function: Function) -> Result<Place> {
        let shape = self.program.ty(inst.output).shape();
        let mut operands: Vec<_> = inst.inputs.iter().map(|&input| self.place(input)).collect();
        operands.iter_mut().for_each(|operand| operand.layout = operand.layout.broadcast(shape));
        let target = self.destination(inst.output, &self.prevailing_order(&operands));
        self.elementwise(function, &operands, &target).map(|()| target)
    }

    pub fn copy(&mut self, source: &Place, target: &Place) -> Result<()> {
        if source.layout.elements() == 0 {
            return Ok(());
        }
        self.elementwise(Function::Cast(source.dtype), std::slice::from_ref(source), target)
    }

    fn elementwise(&mut self, function: Function, operands: &[Place], target: &Place) -> Result<()> {
        let (order, simd) = (target.layout.order(), self.simd);
        let operands: Vec<_> = operands.iter().map(|operand| operand.transposed(&order)).collect();
        let is_scattered = operands
            .iter()
            .any(|operand| operand.layout.runs().first().is_some_and(|&(_, stride)| stride.abs() > 1));
        let eighths_of_a_nanosecond = match function {
            Function::Unary(Unary::Cos | Unary::Elu { .. } | Unary::Log | Unary::Sin | Unary::Softplus)
            | Function::Binary(Binary::Pow) => 40,
            _ if is_scattered => 8,
            Function::Unary(
                Unary::Erf
                | Unary::Exp
                | Unary::Gelu
                | Unary::GeluTanh
                | Unary::Sigmoid
                | Unary::Silu
                | Unary::Tanh,
            ) => 5,
            _ => 1 + operands.len() as u64 / 2,
        };
        let (function, activation) = match function {
            Function::Unary(unary) => (Function::Cast(DType::F32), Some(unary)),
            other => (other, None),
        };
        self.stretches(
            &target.transposed(&order),
            GRANULE,
            target.layout.elements() as u64 * eighths_of_a_nanosecond / 8,
            |part| {
                let extents =
                    operands.iter().map(|operand| (operand, operand.layout.extent_of(part.clone())));
                let layouts: Vec<_> = extents
                    .clone()
                    .map(|(operand, extent)| (operand.dtype, operand.layout.rebased(extent.start)))
                    .collect();
                let map = Map::new(function, &layouts);
                (
                    extents.map(|(operand, extent)| operand.read(extent)).collect(),
                    move |reads: &[&[u8]], out: &mut [u8], first: usize| {
                        let Some(unary) = activation else { return map.run(reads, out, first) };
                        for (chunk, first) in
                            out.chunks_mut(CHUNK_BYTES).zip((first..).step_by(CHUNK_BYTES / size_of::<f32>()))
                        {
                            map.run(reads, chunk, first)?;
                            simd.run(Activate(unary, typed_mut(chunk)));
                        }
                        Ok(())
                    },
                )
            },
        )
    }
}
