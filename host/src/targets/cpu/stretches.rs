//! Operators that can compute any stretch of their output: row functions, sums, and all that is left to
//! the plain evaluation.

use std::ops::Range;
use std::sync::Arc;

use super::Lowering;
use super::places::{Place, ending_in, row_major};
use super::tiles::{Nanoseconds, Reads, Tile};
use crate::error::Result;
use crate::ir::reference::{Evaluator, typed, typed_mut};
use crate::ir::{Instruction, Op, Reduction, RowOp, Value};
use crate::kernels::{RowKernel, SumKernel};
use crate::tensor::{Layout, TensorType, inverse};

impl Lowering<'_> {
    /// Tiles `target` in row-major order, at multiples of `granule`. For each tile's elements, `make` gives
    /// the reads and a function that fills a stretch, given the number of the stretch's first element.
    pub fn stretches<F>(
        &mut self,
        target: &Place,
        granule: usize,
        cost: Nanoseconds,
        make: impl Fn(Range<usize>) -> (Reads, F),
    ) -> Result<()>
    where
        F: Fn(&[&[u8]], &mut [u8], usize) -> Result<()> + Send + Sync + 'static,
    {
        let (elements, size) = (target.layout.elements(), target.dtype.bytes());
        let (row_len, stride) = match target.layout.runs()[..] {
            [(len, 1), (_, stride)] => (Some(len), stride),
            [(_, stride @ 2..)] => (Some(1), stride),
            _ => {
                assert!(target.layout.is_dense(), "a destination is evenly spaced rows");
                (None, 0)
            }
        };
        self.tiles.add(cost, (elements, row_len.unwrap_or(granule)), |part| {
            let (first, len) = (part.start, row_len.unwrap_or(part.len()));
            let rows = Layout {
                offset: target.layout.position(first),
                shape: [part.len() / len, len][..].into(),
                strides: [stride, 1][..].into(),
            };
            let (reads, fill) = make(part);
            Tile {
                reads,
                write: target.with(rows).write_rows(),
                kernel: Box::new(move |reads, out| {
                    let mut out = out.of::<u8>(len * size);
                    (0..out.count()).try_for_each(|row| fill(reads, out.row(row), first + row * len))
                }),
            }
        })
    }

    pub fn rows(&mut self, inst: &Instruction, op: RowOp) -> Result<Place> {
        let x = self.place(inst.inputs[0]);
        let len = x.layout.shape[x.rank() - 1];
        let order = ending_in(x.rank() - 1, x.layout.order().to_vec());
        let x = self.dense_in(&x, &order)?;
        let parameters = self.dense_inputs(&inst.inputs[1..])?;
        let (target, simd) = (self.destination(inst.output, &order), self.simd);
        self.stretches(&target.transposed(&order), len, x.layout.elements() as u64 / 2, |part| {
            let own = x.read(x.layout.offset + part.start..x.layout.offset + part.end);
            let reads = [own].into_iter().chain(parameters.iter().map(Place::read_all)).collect();
            (reads, move |reads: &[&[u8]], out: &mut [u8], first: usize| {
                let rows = &typed(reads[0])[first - part.start..];
                simd.run(RowKernel { op, len, rows, parameters: &reads[1..], out: typed_mut(out) });
                Ok(())
            })
        })?;
        Ok(target)
    }

    pub fn sum(&mut self, inst: &Instruction, reduction: Reduction, axis: usize) -> Result<Place> {
        let x = self.place(inst.inputs[0]);
        let order = x.layout.order();
        let (x, simd) = (self.dense_in(&x, &order)?, self.simd);
        let len = x.layout.shape[axis];
        let inner = Layout::dense_in(&x.layout.shape, &order).strides[axis] as usize;
        let divisor = if reduction == Reduction::Mean { len as f32 } else { 1.0 };
        let target = self.fresh(x.dtype, Layout::dense_in(self.program.ty(inst.output).shape(), &order));
        self.stretches(&target.transposed(&order), inner, x.layout.elements() as u64 / 8, |part| {
            let reads = vec![x.read(x.layout.offset + part.start * len..x.layout.offset + part.end * len)];
            (reads, move |reads: &[&[u8]], out: &mut [u8], _| {
                simd.run(SumKernel { len, inner, divisor, values: typed(reads[0]), out: typed_mut(out) });
                Ok(())
            })
        })?;
        Ok(target)
    }

    pub fn dense_inputs(&mut self, inputs: &[Value]) -> Result<Vec<Place>> {
        let dense = |&input| {
            let place = self.place(input);
            self.dense_in(&place, &row_major(place.rank()))
        };
        inputs.iter().map(dense).collect()
    }

    pub fn plain(&mut self, inst: &Instruction) -> Result<Place> {
        let x = self.place(inst.inputs[0]);
        let output = self.program.ty(inst.output);
        let mut op = inst.op.clone();
        let (mut x_order, mut order) = (row_major(x.rank()), row_major(output.rank()));
        // What works along one axis and keeps the others can take them in the order that they lie in.
        let keeps_axes = output.rank() == x.rank();
        if let (Op::Gather { axis } | Op::Interpolate { axis } | Op::Reduce { axis, .. }, true) =
            (&mut op, keeps_axes)
        {
            (x_order, order) = (x.layout.order().to_vec(), x.layout.order().to_vec());
            *axis = inverse(&order)[*axis];
        }
        let inputs =
            [vec![self.dense_in(&x, &x_order)?.transposed(&x_order)], self.dense_inputs(&inst.inputs[1..])?]
                .concat();
        let types = inputs
            .iter()
            .map(|input| TensorType::new(input.dtype, &input.layout.shape[..]))
            .collect::<Result<Vec<_>>>()?;
        let routine = Arc::new(Evaluator::new(&op, &types.iter().collect::<Vec<_>>())?);

        let work = match &op {
            Op::MatMul { .. } => output.elements() * x.layout.shape[x.rank() - 1],
            Op::Conv { window, .. } | Op::Pool { window, .. } => output.elements() * window.taps() * 8,
            Op::Gather { .. } | Op::GatherNd { .. } | Op::Interpolate { .. } => output.elements() / 4,
            _ => output.elements().max(x.layout.elements()) * 2,
        };
        let target = self.fresh(output.dtype(), Layout::dense_in(output.shape(), &order));
        self.stretches(&target.transposed(&order), routine.granule(), work as u64, |_| {
            let routine = Arc::clone(&routine);
            (inputs.iter().map(Place::read_all).collect(), move |reads: &[&[u8]], out: &mut [u8], first| {
                routine.run(reads, out, first)
            })
        })?;
        Ok(target)
    }
}
