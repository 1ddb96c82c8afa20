//! Computes a token's small operators on every stream that reads them.
//!
//! Between two products that all the streams share, one stream would wait for the others' parts, compute the operator,
//! and then be waited for. With a replica on each, the streams meet once.

use anabranch_core::{Access, BufferId, StreamId};
use smallvec::SmallVec;

use crate::ir::{DecoderOp, Op, Program};
use crate::kernels::Kernel;
use crate::lower::{BufferSource, KernelOp, LoweredKernel};
use crate::plan::Label;
use crate::targets::{Lowered, TargetKernel};

type CpuKernel = LoweredKernel<TargetKernel>;

/// Only a program that appends to a cache is changed: elsewhere, small operators are too few to matter.
pub fn replicate_small_kernels(ir: &Program, program: &mut Lowered) {
    if !ir.instructions.iter().any(|inst| inst.op == Op::Decoder(DecoderOp::Append)) {
        return;
    }
    let (kernels, buffers) = (std::mem::take(&mut program.kernels), program.buffers.len());
    let mut writers = vec![0usize; buffers];
    for write in kernels.iter().flat_map(|kernel| &kernel.accesses).filter(|access| access.is_write()) {
        writers[write.buffer().index()] += 1;
    }
    let mut replicator = Replicator { program, writers, readers: vec![SmallVec::new(); buffers] };
    for kernel in kernels.into_iter().rev() {
        match replicator.streams_for(&kernel) {
            Some((result, streams)) => replicator.place_replicas(&kernel, result, &streams),
            None => replicator.place(kernel),
        }
    }
    program.kernels.reverse();
}

/// Puts the kernels back last to first, so that a kernel's readers have been replicated before it is.
struct Replicator<'a> {
    program: &'a mut Lowered,
    /// For each of the original buffers, how many kernels write it.
    writers: Vec<usize>,
    /// For each of those, the positions of the kernels that read it.
    readers: Vec<SmallVec<[usize; 4]>>,
}

impl Replicator<'_> {
    fn place(&mut self, kernel: CpuKernel) {
        for read in kernel.accesses.iter().filter(|access| !access.is_write()) {
            self.readers[read.buffer().index()].push(self.program.kernels.len());
        }
        self.program.kernels.push(kernel);
    }

    /// The kernel's result and the favourites of its readers, if it is a whole operator and those are several.
    fn streams_for(&self, kernel: &CpuKernel) -> Option<(BufferId, Vec<StreamId>)> {
        let (program, result) = (&self.program, kernel.accesses.last()?.buffer());
        let is_private = *program.source(result) == BufferSource::Arena
            && program.updates.iter().all(|update| update.buffer != result);
        if self.writers[result.index()] != 1 || !is_private || copy_of(&kernel.op).is_none() {
            return None;
        }
        let favourites = self.readers[result.index()].iter().map(|&reader| program.kernels[reader].favourite);
        let mut streams = favourites.collect::<Option<Vec<_>>>()?;
        streams.sort_unstable_by_key(|stream| stream.index());
        streams.dedup();
        (streams.len() > 1).then_some((result, streams))
    }

    /// Each reader of `result` then reads the replica on its own stream.
    fn place_replicas(&mut self, kernel: &CpuKernel, result: BufferId, streams: &[StreamId]) {
        for (number, &stream) in streams.iter().enumerate().rev() {
            let original = &self.program.buffers[result.index()];
            let own = match number {
                0 => result,
                _ => self.program.add_buffer(original.label.clone(), original.bytes, BufferSource::Arena),
            };
            for &reader in &self.readers[result.index()] {
                if self.program.kernels[reader].favourite == Some(stream) {
                    redirect(&mut self.program.kernels[reader], result, own);
                }
            }
            let label = Label { tile: Some([number as u16, streams.len() as u16]), ..kernel.label.clone() };
            let op = copy_of(&kernel.op).expect("only such kernels are replicated");
            let mut replica = LoweredKernel::new(op, label, kernel.cost, kernel.accesses.clone());
            replica.favourite = Some(stream);
            redirect(&mut replica, result, own);
            self.place(replica);
        }
    }
}

/// The same operation again, if it is of a kind that is small in a token and has no scratch.
fn copy_of(op: &KernelOp<TargetKernel>) -> Option<KernelOp<TargetKernel>> {
    let KernelOp::Target(TargetKernel::Cpu(instruction_set, kernel)) = op else { return None };
    let copy = match kernel {
        Kernel::Decoder(kernel) if !kernel.has_scratch() => Kernel::Decoder(*kernel),
        Kernel::Elementwise(kernel) => Kernel::Elementwise(kernel.clone()),
        Kernel::Row(kernel) => Kernel::Row(*kernel),
        _ => return None,
    };
    Some(KernelOp::Target(TargetKernel::Cpu(*instruction_set, copy)))
}

fn redirect(kernel: &mut CpuKernel, from: BufferId, to: BufferId) {
    for access in kernel.accesses.iter_mut().filter(|access| access.buffer() == from) {
        let new = if access.is_write() { Access::write } else { Access::read };
        *access = new(to, access.region());
    }
}
