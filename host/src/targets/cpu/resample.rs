//! Gathers and interpolations by constant tables, of which resizing and padding are made.

use std::sync::Arc;

use super::CpuLowering;
use super::reduction::{AlongAxis, inner_len};
use super::tiles::{Tile, scaled};
use super::view::BufferView;
use crate::error::Result;
use crate::ir::Instruction;
use crate::kernels::{Kernel, ResampleTile, Resampling};
use crate::lower::Lowering;

/// The reference evaluation gathers blocks of this length as fast.
const LONG_BLOCK: usize = 64;

impl CpuLowering<'_> {
    /// `inst` is a gather or an interpolation.
    pub fn resample(&mut self, inst: &Instruction, axis: usize) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let Some(resampling) = self.resampling(inst, x.shape()[axis], inner_len(&x, axis)).map(Arc::new)
        else {
            return self.reference(inst);
        };
        let AlongAxis { x, order, len, inner } = self.along_axis(x, axis)?;
        let target = self.allocate_for(inst.output, &order);
        let outputs = resampling.indices.len() / resampling.taps;
        self.add_tiles((target.elements() * resampling.taps) as u64 / 4, target.elements(), inner, |part| {
            let blocks = part.start / inner / outputs..part.end.div_ceil(inner * outputs);
            let tile = ResampleTile {
                resampling: Arc::clone(&resampling),
                first_output: part.start / inner % outputs,
            };
            Tile::new(
                Kernel::Resample(tile),
                [x.read_dense(scaled(&blocks, len * inner))],
                target.write_dense(part),
            )
        });
        Ok(target)
    }

    /// `None` if the reference evaluation is as good, or has an index to report.
    fn resampling(&self, inst: &Instruction, len: usize, inner: usize) -> Option<Resampling> {
        let (taps, weights) = match (self.ir.ty(inst.inputs[1]).shape(), inst.inputs.get(2)) {
            ([_], None) if inner < LONG_BLOCK => (1, Vec::new()),
            (&[_, taps], Some(&weights)) if taps.is_multiple_of(2) => {
                (taps, self.ir.known(weights)?.values().ok()?.to_vec())
            }
            _ => return None,
        };
        let place = |&index: &i64| u32::try_from(if index < 0 { index + len as i64 } else { index }).ok();
        let indices = self.ir.known(inst.inputs[1])?.values::<i64>().ok()?.iter();
        let indices = indices
            .map(|index| place(index).filter(|&place| (place as usize) < len))
            .collect::<Option<Vec<_>>>()?;
        let runs = indices.chunk_by(|index, next| next.checked_sub(*index) == Some(1));
        let runs = runs.scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end));
        let unmoved = runs.max_by_key(ExactSizeIterator::len)?;
        Some(Resampling { len, inner, indices, weights, taps, unmoved })
    }
}
