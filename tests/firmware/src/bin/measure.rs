//! Plans, stores, loads, verifies and runs 64 kernels on 4 streams, and fails if that takes too much memory.

#![no_std]
#![no_main]

use anabranch_core::{
    Access, Buffer, BufferId, BufferKind, Flag, Graph, GraphBuilder, Kernel, PlanFile, Planner, Region,
    StreamSet, Verifier, VerifyError,
};
use anabranch_footprint::{Memory, STREAMS, Slots, adjust, plan, replay};
use cortex_m as _;
use cortex_m_semihosting::{debug, hprintln};

const KERNELS: usize = 64;
const STEPS: u32 = 3;
const STACK_LIMIT: usize = 1 << 10;
const LENT_LIMIT: usize = 8 << 10;

type Tables = ([Buffer; KERNELS + 2], [Kernel; KERNELS + 1], [Access; 3 * KERNELS]);
const EMPTY: Tables = ([Buffer::EMPTY; _], [Kernel::EMPTY; _], [Access::EMPTY; _]);

#[cortex_m_rt::entry]
fn main() -> ! {
    for (name, is_loop) in [("once", false), ("loop", true)] {
        let (mut built, mut adjusted) = (EMPTY, EMPTY);
        let graph = lattice(&mut built, is_loop);
        let slots = Slots(&mut adjusted.0, &mut adjusted.1, &mut adjusted.2);
        let (graph, stack) = with_stack_measured(|| adjust(&graph, slots));
        report(name, "stack to adjust", stack, STACK_LIMIT);
        measure(name, graph.unwrap(), if is_loop { STEPS } else { 1 });
    }
    exit(debug::EXIT_SUCCESS)
}

/// Rows of four kernels. Each reads two buffers of the row before, one in strides, and writes its own. In a loop,
/// the first row's input comes from a fetch, which with its take makes up the number.
fn lattice(tables: &mut Tables, is_loop: bool) -> Graph<'_> {
    let mut builder = GraphBuilder::new(&mut tables.0, &mut tables.1, &mut tables.2);
    let (all, strided) = (Region::new(0, 64), Region::strided(2, 4, 12, 5));
    let kind = if is_loop { BufferKind::Feature } else { BufferKind::Input };
    let input = builder.buffer(Buffer::new(kind, 64)).unwrap();
    if is_loop {
        builder.fetch(50, StreamSet::ALL, &[Access::write(input, all)]).unwrap();
    }
    for kernel in 0..KERNELS as u32 - if is_loop { 2 } else { 0 } {
        let above = |column: u32| {
            BufferId::new((kernel / 4 * 4 + column % 4).saturating_sub(3) * u32::from(kernel >= 4))
        };
        let own = builder.buffer(Buffer::new(BufferKind::Feature, 64)).unwrap();
        let written = if kernel % 2 == 0 { all } else { Region::strided(0, 6, 8, 8) };
        let accesses = [
            Access::read(above(kernel), all),
            Access::read(above(kernel + 1), strided),
            Access::write(own, written),
        ];
        builder.kernel(u64::from(10 + kernel % 7), StreamSet::ALL, &accesses).unwrap();
    }
    builder.finish().unwrap()
}

fn measure(name: &str, graph: Graph<'_>, steps: u32) {
    let planner = Planner::new(graph, STREAMS).unwrap();
    let (storage_bytes, planner_bytes) = (planner.storage_bytes(), planner.scratch_bytes());
    let mut lent = [0xa5; LENT_LIMIT];
    let (storage, scratch) = lent.split_at_mut(storage_bytes);

    let refusal = planner.plan(&mut storage[1..], scratch).unwrap_err();
    assert_eq!(refusal.needed, storage_bytes as u64);
    let refusal = planner.plan(storage, &mut scratch[1..planner_bytes]).unwrap_err();
    assert_eq!(refusal.needed, planner_bytes as u64);
    let (planned, stack) = with_stack_measured(|| plan(&graph, storage, &mut scratch[..planner_bytes]));
    let planned = planned.unwrap();
    assert_eq!((graph.kernels().len(), planned.streams()), (KERNELS, STREAMS));
    report(name, "stack to plan", stack, STACK_LIMIT);

    let verifier = Verifier::new(graph, planned);
    let verifier_bytes = verifier.scratch_bytes();
    let refusal = verifier.verify(&mut scratch[1..verifier_bytes]).unwrap_err();
    assert!(matches!(refusal, VerifyError::Scratch(error) if error.needed == verifier_bytes as u64));
    report(name, "lent to plan and verify", storage_bytes + planner_bytes.max(verifier_bytes), LENT_LIMIT);

    // The file starts at an odd address.
    let (mut flash, mut end) = ([0u32; 4096], 1);
    let flash = bytemuck::cast_slice_mut(&mut flash);
    let append = |piece: &[u8]| {
        flash[end..][..piece.len()].copy_from_slice(piece);
        end += piece.len();
    };
    PlanFile::write(graph, planned, &[], append).unwrap();
    let file = &flash[1..end];

    let storage_bytes = PlanFile::new(file).unwrap().storage_bytes();
    let mut memory = Memory {
        storage: &mut storage[..storage_bytes],
        scratch: &mut scratch[..verifier_bytes],
        arena: &mut [0; 4096],
        flags: &mut [const { Flag::new() }; KERNELS],
    };
    let (launches, stack) = with_stack_measured(|| replay(file, &mut memory, steps));
    assert_eq!(launches, Some(KERNELS as u32 * steps));
    report(name, "stack to load, verify and run", stack, STACK_LIMIT);
    report(name, "lent to load and verify", storage_bytes + verifier_bytes, LENT_LIMIT);
}

/// Paints the stack below this frame, and finds the lowest word that `job` changes.
#[inline(never)]
fn with_stack_measured<T>(job: impl FnOnce() -> T) -> (T, usize) {
    const PAINT: u32 = 0xc0de_5ac4;
    const DEPTH: usize = 16 << 10;
    let top: usize;
    // SAFETY: no interrupt is enabled, so the memory below the stack pointer is unused, and the board has far more
    // of it than this. In assembly, the painting takes no stack of its own.
    unsafe {
        core::arch::asm!(
            "mov {top}, sp", "sub {at}, {top}, {depth}",
            "2:", "str {paint}, [{at}], #4", "cmp {at}, {top}", "bne 2b",
            top = out(reg) top, at = out(reg) _, depth = in(reg) DEPTH, paint = in(reg) PAINT,
        );
    }
    let result = job();
    let mut lowest = top - DEPTH;
    // SAFETY: these are the painted words, and the return address of `job` ends the search below the top.
    while unsafe { core::ptr::with_exposed_provenance::<u32>(lowest).read_volatile() } == PAINT {
        lowest += size_of::<u32>();
    }
    (result, top - lowest)
}

fn report(name: &str, what: &str, bytes: usize, limit: usize) {
    hprintln!("{}: {}: {} bytes of {}", name, what, bytes, limit);
    assert!((1..=limit).contains(&bytes));
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    hprintln!("{}", info);
    exit(debug::EXIT_FAILURE)
}
