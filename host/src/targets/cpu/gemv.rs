//! Products of one row, whose time goes into reading their weights.

use std::ops::Range;

use anabranch_core::Access;

use super::CpuLowering;
use super::gemm::{GemmPart, GemmProblem};
use super::tiles::{Nanoseconds, Tile, even_part};
use super::view::{read_floats, region};
use crate::kernels::{Gemv, Kernel, Lookahead, STRIPES};
use crate::lower::{BufferSource, KernelOp};
use crate::targets::TargetKernel;

/// What one core reads from memory in a nanosecond.
const STREAMED_BYTES: usize = 25;

impl GemmProblem {
    /// Whether it is one row times one matrix, with a panel for each stripe.
    pub fn is_gemv(&self) -> bool {
        self.out.rows == 1
            && self.groups == 1
            && self.lhs.row_stride.is_some()
            && self.rhs.per_matrix >= STRIPES
    }

    fn gemv_tile(&self, panels: Range<usize>) -> Tile {
        let Self { lhs, rhs, epilogue, out, .. } = self;
        let GemmPart { columns, lhs_read, rhs_read, .. } = self.part(0..1, panels);
        let kernel = Gemv {
            columns: columns.len(),
            panel_dtype: rhs.dtype,
            epilogue: epilogue.fused(),
            lookahead: Lookahead::default(),
        };
        let weights = Access::read(rhs.buffer, region(rhs_read, rhs.dtype));
        let reads = [read_floats(lhs.buffer, lhs_read), weights].into_iter();
        Tile::new(
            Kernel::Gemv(kernel),
            reads.chain(epilogue.reads(0..1, columns.clone())),
            out.block(0..1, columns).write(),
        )
    }
}

impl CpuLowering<'_> {
    pub fn gemv(&mut self, problem: &GemmProblem) {
        let rhs = &problem.rhs;
        let panel_bytes = rhs.panel_len * rhs.dtype.bytes();
        self.add_streamed_tiles(rhs.per_matrix, &[panel_bytes], |_, panels| problem.gemv_tile(panels));
    }

    /// Cuts so many panels evenly into tiles. After its rows, a tile reads operands whose panels have `panel_bytes`. The
    /// same tile of the last such product, which the same stream is likely to have run, prefetches their starts.
    pub fn add_streamed_tiles(
        &mut self,
        panels: usize,
        panel_bytes: &[usize],
        mut make: impl FnMut(&mut Self, Range<usize>) -> Tile,
    ) {
        let cost = (panels * panel_bytes.iter().sum::<usize>() / STREAMED_BYTES) as Nanoseconds;
        let count = self.tile_count(cost).min(panels);
        let earlier = std::mem::take(&mut self.streamed_tiles);
        for number in 0..count {
            let part = even_part(panels, number, count);
            let tile = make(self, part.clone());
            self.streamed_tiles.push(self.builder.program.kernels.len());
            self.add_tile([number, count], cost / count as u64 + 1, tile);
            if let Some(&earlier) = earlier.get(number) {
                self.prefetch_from(earlier, part.len(), panel_bytes);
            }
        }
    }

    /// Has the kernel at position `earlier` prefetch for the latest one.
    fn prefetch_from(&mut self, earlier: usize, panels: usize, panel_bytes: &[usize]) {
        let (program, mut lookahead) = (&mut self.builder.program, Lookahead::default());
        let latest = program.kernels.last().expect("a tile has just been added");
        for (read, &panel_bytes) in latest.accesses[1..].iter().zip(panel_bytes) {
            if let BufferSource::Constant(constant) = program.source(read.buffer())
                && panel_bytes > 0
            {
                lookahead.add(
                    constant.keep_plain().addr() + read.region().start() as usize,
                    panels,
                    panel_bytes,
                );
            }
        }
        if let Some(KernelOp::Target(TargetKernel::Cpu(_, kernel))) =
            program.kernels.get_mut(earlier).map(|kernel| &mut kernel.op)
        {
            match kernel {
                Kernel::Gemv(gemv) => gemv.lookahead = lookahead,
                Kernel::BlockGemm(gemm) => gemm.method.look_ahead(lookahead),
                _ => (),
            }
        }
    }
}
