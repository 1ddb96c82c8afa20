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

/// Elsewhere than in a decoder, small operators are too few to matter.
pub fn replicate_small_kernels(ir: &Program, program: &mut Lowered) {
    if !ir.instructions.iter().any(|inst| inst.op == Op::Decoder(DecoderOp::Append)) {
        return;
    }
    let mut writers = vec![0usize; program.buffers.len()];
    for access in
        program.kernels.iter().flat_map(|kernel| &kernel.accesses).filter(|access| access.is_write())
    {
        writers[access.buffer().index()] += 1;
    }
    // Going backwards, a kernel's readers have been replicated before it is. `readers` has their places in `placed`.
    let (mut placed, mut readers) = (Vec::new(), vec![SmallVec::<[usize; 4]>::new(); program.buffers.len()]);
    for kernel in std::mem::take(&mut program.kernels).into_iter().rev() {
        let first = placed.len();
        let written = kernel.accesses.last().map(|write| write.buffer()).filter(|&buffer| {
            let is_result = program.updates.iter().any(|update| update.buffer == buffer);
            writers[buffer.index()] == 1 && *program.source(buffer) == BufferSource::Arena && !is_result
        });
        match written
            .and_then(|buffer| Some((buffer, reading_streams(&kernel, &placed, &readers[buffer.index()])?)))
        {
            Some((buffer, streams)) => {
                replicate(program, &kernel, buffer, &streams, &mut placed, &readers[buffer.index()])
            }
            None => placed.push(kernel),
        }
        for (place, kernel) in placed.iter().enumerate().skip(first) {
            for read in kernel.accesses.iter().filter(|access| !access.is_write()) {
                readers[read.buffer().index()].push(place);
            }
        }
    }
    placed.reverse();
    program.kernels = placed;
}

type Placed = LoweredKernel<TargetKernel>;

/// The favourites of a kernel's readers, if each has one, they differ, and the kernel is worth computing on them all.
fn reading_streams(kernel: &Placed, placed: &[Placed], readers: &[usize]) -> Option<Vec<StreamId>> {
    copy_of(&kernel.op).filter(|_| kernel.favourite.is_none())?;
    let mut streams = readers.iter().map(|&reader| placed[reader].favourite).collect::<Option<Vec<_>>>()?;
    streams.sort_unstable_by_key(|stream| stream.index());
    streams.dedup();
    (streams.len() > 1).then_some(streams)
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

/// Places a replica of `kernel` for each stream, and makes the readers of `buffer` read that of their own.
fn replicate(
    program: &mut Lowered,
    kernel: &Placed,
    buffer: BufferId,
    streams: &[StreamId],
    placed: &mut Vec<Placed>,
    readers: &[usize],
) {
    for (number, &stream) in streams.iter().enumerate().rev() {
        let original = &program.buffers[buffer.index()];
        let own = match number {
            0 => buffer,
            _ => program.add_buffer(original.label.clone(), original.bytes, BufferSource::Arena),
        };
        let label = Label { tile: Some([number as u16, streams.len() as u16]), ..kernel.label.clone() };
        let op = copy_of(&kernel.op).expect("only such kernels are replicated");
        let mut replica = LoweredKernel::new(op, label, kernel.cost, kernel.accesses.clone());
        replica.favourite = Some(stream);
        redirect(&mut replica, buffer, own);
        for &reader in readers {
            if placed[reader].favourite == Some(stream) {
                redirect(&mut placed[reader], buffer, own);
            }
        }
        placed.push(replica);
    }
}

fn redirect(kernel: &mut Placed, from: BufferId, to: BufferId) {
    for access in kernel.accesses.iter_mut().filter(|access| access.buffer() == from) {
        let new = if access.is_write() { Access::write } else { Access::read };
        *access = new(to, access.region());
    }
}
