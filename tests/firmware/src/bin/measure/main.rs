//! Plans, stores, loads, verifies and runs 64 kernels on 4 streams, and fails if that takes too much memory.

#![no_std]
#![no_main]

mod lattice;

use anabranch_board::{entry, measure_callees_stack, println};
use anabranch_core::{
    Action, Command, Fault, Flag, Graph, Plan, PlanFile, Planner, StreamId, Verifier, VerifyError,
};
use anabranch_footprint::{Memory, STREAMS, Slots, adjust, plan, replay};
use lattice::{EMPTY, KERNELS, lattice};

const STEPS: u32 = 3;
const STACK_LIMIT: usize = 1 << 10;
const LENT_LIMIT: usize = 8 << 10;
const HOST_CHECKSUMS: [u32; 2] = include!(concat!(env!("OUT_DIR"), "/host_checksums.rs"));

entry!(main);

fn main() -> bool {
    for (name, is_loop) in [("once", false), ("loop", true)] {
        let (mut built, mut adjusted) = (EMPTY, EMPTY);
        let graph = lattice(&mut built, is_loop);
        let slots = Slots(&mut adjusted.0, &mut adjusted.1, &mut adjusted.2);
        let (graph, stack) = measure_callees_stack(|| adjust(&graph, slots));
        report(name, "stack to adjust", stack, STACK_LIMIT);
        measure(name, graph.unwrap(), if is_loop { STEPS } else { 1 }, HOST_CHECKSUMS[usize::from(is_loop)]);
    }
    true
}

fn measure(name: &str, graph: Graph<'_>, steps: u32, host_checksum: u32) {
    let planner = Planner::new(graph, STREAMS).unwrap();
    let (storage_bytes, planner_bytes) = (planner.storage_bytes(), planner.scratch_bytes());
    let mut lent = [0xa5; LENT_LIMIT];
    let (storage, scratch) = lent.split_at_mut(storage_bytes);

    let refusal = planner.plan(&mut storage[1..], scratch).unwrap_err();
    assert_eq!(refusal.needed, storage_bytes as u64);
    let refusal = planner.plan(storage, &mut scratch[1..planner_bytes]).unwrap_err();
    assert_eq!(refusal.needed, planner_bytes as u64);
    let (planned, stack) = measure_callees_stack(|| plan(&graph, storage, &mut scratch[..planner_bytes]));
    let planned = planned.unwrap();
    assert_eq!((graph.kernels().len(), planned.streams()), (KERNELS, STREAMS));
    report(name, "stack to plan", stack, STACK_LIMIT);

    let verifier = Verifier::new(graph, planned);
    let verifier_bytes = verifier.scratch_bytes();
    let refusal = verifier.verify(&mut scratch[1..verifier_bytes]).unwrap_err();
    assert!(matches!(refusal, VerifyError::Scratch(error) if error.needed == verifier_bytes as u64));
    report(name, "lent to plan and verify", storage_bytes + planner_bytes.max(verifier_bytes), LENT_LIMIT);

    check_refusal(graph, planned, scratch);

    // The file starts at an odd address.
    let (mut flash, mut end) = ([0u32; 4096], 1);
    let flash = bytemuck::cast_slice_mut(&mut flash);
    let append = |piece: &[u8]| {
        flash[end..][..piece.len()].copy_from_slice(piece);
        end += piece.len();
    };
    assert_eq!(PlanFile::write(graph, planned, &[], append), Ok(host_checksum), "the host plans otherwise");
    let file = &flash[1..end];

    let storage_bytes = PlanFile::new(file).unwrap().storage_bytes();
    let mut memory = Memory {
        storage: &mut storage[..storage_bytes],
        scratch: &mut scratch[..verifier_bytes],
        arena: &mut [0; 4096],
        flags: &mut [const { Flag::new() }; KERNELS],
    };
    let (launches, stack) = measure_callees_stack(|| replay(file, &mut memory, steps));
    assert_eq!(launches, Some(KERNELS as u32 * steps));
    report(name, "stack to load, verify and run", stack, STACK_LIMIT);
    report(name, "lent to load and verify", storage_bytes + verifier_bytes, LENT_LIMIT);
}

/// With every buffer at one offset, the verifier must say no on the chip too.
fn check_refusal(graph: Graph<'_>, plan: Plan<'_>, scratch: &mut [u8]) {
    let (mut commands, mut ends, mut len) = ([Command::new(Action::Switch); 8 * KERNELS], [0; STREAMS], 0);
    for (stream, end) in (0..).map(StreamId::new).zip(&mut ends) {
        for action in plan.actions(stream) {
            commands[len] = Command::new(action);
            len += 1;
        }
        *end = len as u32;
    }
    let offsets = &[0; 2 * KERNELS][..graph.buffers().len()];
    let stacked = Plan::new(&commands[..len], &ends, offsets, plan.arena_bytes()).unwrap();
    let refusal = Verifier::new(graph, stacked).verify(scratch).unwrap_err();
    assert!(matches!(refusal, VerifyError::Unsafe(Fault::SharedWhileLive { .. })));
}

fn report(name: &str, what: &str, bytes: usize, limit: usize) {
    println!("{name}: {what}: {bytes} bytes of {limit}");
    assert!((1..=limit).contains(&bytes));
}
