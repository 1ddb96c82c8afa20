//! What firmware does with the core, for the programs that measure it. Each job is one function that is never
//! inlined, so the compiler knows nothing of its arguments.

#![no_std]

use core::hint::black_box;
use core::task::Poll;

use anabranch_core::{
    Access, Adjuster, Arena, Buffer, Driver, Executor, ExtendedPlanFile, Flag, Graph, GraphBuilder, Kernel,
    KernelId, Plan, PlanFile, Planner, StreamId, Verified, Verifier,
};

pub const STREAMS: usize = 4;

pub struct Memory<'a> {
    pub storage: &'a mut [u8],
    pub scratch: &'a mut [u8],
    pub arena: &'a mut [u8],
    pub flags: &'a mut [Flag],
}

pub struct Slots<'a>(pub &'a mut [Buffer], pub &'a mut [Kernel], pub &'a mut [Access]);

/// Loads, verifies and runs a `.plan` file, and returns the number of launches.
#[inline(never)]
pub fn replay(file: &[u8], memory: &mut Memory<'_>, steps: u32) -> Option<u32> {
    let mut verified = load(file, memory.storage).as_ref()?.verify(memory.scratch);
    run::<false>(value(&mut verified)?, memory.arena, memory.flags, steps)
}

/// The same for a file whose plan may be pipelined.
#[inline(never)]
pub fn replay_pipelined(file: &[u8], memory: &mut Memory<'_>, steps: u32) -> Option<u32> {
    let mut verified = load_extended(file, memory.storage).as_ref()?.verify_pipelined(memory.scratch);
    run::<true>(value(&mut verified)?, memory.arena, memory.flags, steps)
}

/// Hoists a graph's fetches.
#[inline(never)]
pub fn adjust<'a>(graph: &Graph<'_>, slots: Slots<'a>) -> Option<Graph<'a>> {
    let builder = GraphBuilder::new(slots.0, slots.1, slots.2);
    value(&mut value(&mut Adjuster::new(*graph))?.adjust(builder)).copied()
}

/// Plans a graph.
#[inline(never)]
pub fn plan<'a>(graph: &Graph<'_>, storage: &'a mut [u8], scratch: &mut [u8]) -> Option<Plan<'a>> {
    let mut planner = Planner::new(*graph, black_box(STREAMS));
    Some(value(&mut value(&mut planner)?.plan(storage, scratch))?.plan())
}

#[inline(never)]
fn load<'a>(file: &'a [u8], storage: &'a mut [u8]) -> Option<Verifier<'a>> {
    let mut file = PlanFile::new(file);
    let file = value(&mut file)?;
    Some(Verifier::new(file.graph(), *value(&mut file.plan(storage))?))
}

#[inline(never)]
fn load_extended<'a>(file: &'a [u8], storage: &'a mut [u8]) -> Option<Verifier<'a>> {
    let mut file = ExtendedPlanFile::new(file);
    let file = value(&mut file)?;
    Some(Verifier::new(file.graph(), *value(&mut file.plan(storage))?))
}

#[inline(never)]
fn run<const PIPELINED: bool>(
    verified: &Verified<'_>,
    arena: &mut [u8],
    flags: &mut [Flag],
    steps: u32,
) -> Option<u32> {
    let (mut arena, mut executor) =
        (Arena::new(*verified, arena), Executor::<STREAMS, PIPELINED>::sized(*verified, flags));
    let mut driver = Engines::<PIPELINED> { graph: verified.graph(), arena: value(&mut arena)?, launches: 0 };
    let executor = value(&mut executor)?;
    executor.set_steps(steps);
    loop {
        if let Poll::Ready(outcome) = executor.poll(&mut driver) {
            return outcome.ok().map(|()| driver.launches);
        }
    }
}

/// Keeps the code that fills in the error, as firmware that reports it does. Unlike `?`, it leaves no copy of the
/// value on the stack.
fn value<T, E>(result: &mut Result<T, E>) -> Option<&mut T> {
    result.as_mut().map_err(black_box).ok()
}

/// A driver whose answers the compiler cannot foresee.
struct Engines<'a, 'm, const PIPELINED: bool> {
    graph: Graph<'a>,
    arena: &'a mut Arena<'m>,
    launches: u32,
}

impl<const PIPELINED: bool> Driver for Engines<'_, '_, PIPELINED> {
    type Error = ();

    fn launch(&mut self, _: StreamId, kernel: KernelId) -> Result<(), ()> {
        for access in self.graph.accesses(kernel) {
            black_box(match PIPELINED {
                true => self.arena.buffers_in_step(black_box(0), [access.buffer()]),
                false => self.arena.buffers([access.buffer()]),
            });
        }
        self.launches += 1;
        black_box(Ok(()))
    }

    fn poll(&mut self, _: StreamId) -> Poll<Result<(), ()>> {
        black_box(Poll::Ready(Ok(())))
    }

    fn has_ended(&mut self, _: StreamId) -> Result<bool, ()> {
        black_box(Ok(false))
    }
}
