//! What firmware does with the core, for the programs that measure it. Each job is one function that is never
//! inlined, so the compiler knows nothing of its arguments.

#![no_std]

use core::hint::black_box;
use core::task::Poll;

use anabranch_core::{
    Access, Adjuster, Arena, Arenas, Buffer, BufferId, Driver, Executor, ExtendedPlanFile, Flag, Graph,
    GraphBuilder, Kernel, KernelId, Plan, PlanFile, Planner, StreamId, Verified, Verifier,
};

pub const STREAMS: usize = 4;

/// Defines a panic handler with which a program links only if it can reach no panic.
#[macro_export]
macro_rules! forbid_panics {
    () => {
        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
            // SAFETY: nothing defines it, so no program that could call it is ever linked.
            unsafe extern "C" {
                safe fn a_panic_is_reachable() -> !;
            }
            a_panic_is_reachable()
        }
    };
}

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

/// The same for a file with two memory regions, of which `second` lends the second. Its steps do not overlap.
#[inline(never)]
pub fn replay_in_regions(file: &[u8], memory: &mut Memory<'_>, second: &mut [u8], steps: u32) -> Option<u32> {
    let mut file = ExtendedPlanFile::new(file);
    let file = value(&mut file)?;
    let mut loaded = file.plan_in(memory.storage);
    let (plan, map, partition) = value(&mut loaded)?;
    let mut verified = Verifier::new(file.graph(), *plan).verify(memory.scratch);
    let verified = value(&mut verified)?;
    let mut arenas = Arenas::new(*value(&mut verified.mapped(map, *partition))?, [memory.arena, second]);
    let arenas = value(&mut arenas)?;
    drive::<false>(verified, memory.flags, steps, |buffer| _ = black_box(arenas.buffers([buffer])))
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
    let mut arena = Arena::new(*verified, arena);
    let arena = value(&mut arena)?;
    drive::<PIPELINED>(verified, flags, steps, |buffer| {
        black_box(if PIPELINED {
            arena.buffers_in_step(black_box(0), [buffer])
        } else {
            arena.buffers([buffer])
        });
    })
}

/// Runs the plan with a driver that passes each access's buffer to `fetch_bytes`.
fn drive<const PIPELINED: bool>(
    verified: &Verified<'_>,
    flags: &mut [Flag],
    steps: u32,
    fetch_bytes: impl FnMut(BufferId),
) -> Option<u32> {
    let mut executor = Executor::<STREAMS, PIPELINED>::sized(*verified, flags);
    let mut driver = Engines { graph: verified.graph(), fetch_bytes, launches: 0 };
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
struct Engines<'a, F> {
    graph: Graph<'a>,
    fetch_bytes: F,
    launches: u32,
}

impl<F: FnMut(BufferId)> Driver for Engines<'_, F> {
    type Error = ();

    fn launch(&mut self, _: StreamId, kernel: KernelId) -> Result<(), ()> {
        for access in self.graph.accesses(kernel) {
            (self.fetch_bytes)(access.buffer());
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
