//! Version 3 of the `.plan` format, with pipelined plans and memory regions.

use anabranch_core::*;
use fastrand::Rng;

use crate::file::{Launches, VERSION_1, reseal};
use crate::fixtures::*;

/// Every later release must read this file. Never write it again.
const VERSION_3: &[u8] = include_bytes!("../version-3.plan");

fn written(writer: PlanWriter<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    writer.write(|piece| bytes.extend(piece)).unwrap();
    bytes
}

#[test]
fn version_3_means_what_it_always_did() {
    let (file, mut storage) = (ExtendedPlanFile::new(VERSION_3).unwrap(), dirty(39));
    let (plan, map, partition) = file.plan_in(&mut storage).unwrap();
    assert_eq!(
        (plan.offsets(), plan.all_copies(), plan.steps_in_flight()),
        (&[64, 0, 0][..], &[2, 1, 1][..], 2)
    );
    let back = Action::WaitBack { event: EventId::new(1), passes: 2 };
    let fetch = [
        back,
        Action::Stage(0),
        launch(KernelId::new(0)),
        Action::EndOfSequence,
        record(0),
        Action::Repeat(2),
    ];
    assert!(plan.actions(StreamId::new(1)).eq(fetch));
    assert_eq!((map.capacities(), partition.arena_bytes()), (&[64, 256][..], &[64, 128][..]));
    let choices =
        |buffer: usize| map.preferences()[buffer].memories(2).map(MemoryId::index).collect::<Vec<_>>();
    assert_eq!([choices(0), choices(1)], [vec![1], vec![0, 1]]);
    let writer = PlanWriter::new(file.graph(), plan).names(file.names());
    assert_eq!(written(writer.memories(&map, &partition)), VERSION_3);
}

#[test]
fn a_reader_refuses_what_it_would_get_wrong() {
    assert_eq!(PlanFile::new(VERSION_3).unwrap_err(), PlanFileError::Extended);
    let (file, mut storage) = (ExtendedPlanFile::new(VERSION_3).unwrap(), dirty(64));
    assert_eq!(file.plan(&mut dirty(64)).unwrap_err(), PlanFileError::HasMemories);
    assert_eq!(
        ExtendedPlanFile::matching(VERSION_3, !file.checksum()).unwrap_err(),
        PlanFileError::WrongPlan
    );

    let pipelined = written(PlanWriter::new(file.graph(), file.plan_in(&mut storage).unwrap().0));
    assert_eq!(PlanFile::new(&pipelined).unwrap_err(), PlanFileError::Extended);
    let file = ExtendedPlanFile::new(&pipelined).unwrap();
    assert_eq!(file.plan(&mut dirty(64)).unwrap().all_copies(), [2, 1, 1]);
    assert_eq!(file.plan_in(&mut dirty(64)).unwrap_err(), MemoryMapError::MemoryCount { memories: 0 }.into());
}

#[test]
fn the_extended_reader_takes_version_1_which_is_written_as_it_was() {
    let (file, mut storage) = (ExtendedPlanFile::new(VERSION_1).unwrap(), dirty(55));
    let writer = PlanWriter::new(file.graph(), file.plan(&mut storage).unwrap());
    assert_eq!(written(writer.names(file.names())), VERSION_1);
}

#[test]
fn every_cut_and_every_flipped_bit_of_version_3_is_refused() {
    for len in 8..VERSION_3.len() {
        assert_eq!(ExtendedPlanFile::new(&VERSION_3[..len]).unwrap_err(), PlanFileError::Truncated);
    }
    for bit in 0..VERSION_3.len() * 8 {
        let mut bytes = VERSION_3.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(ExtendedPlanFile::new(&bytes).is_err(), "{bit}");
    }
}

#[test]
fn each_step_gets_its_copy_of_a_ring_in_its_own_memory() {
    let (file, mut storage) = (ExtendedPlanFile::new(VERSION_3).unwrap(), dirty(39));
    let (plan, map, partition) = file.plan_in(&mut storage).unwrap();
    let verified = Verifier::new(file.graph(), plan).verify_pipelined(&mut dirty(4096)).unwrap();
    let (samples, smooth, mut tcm, mut dma) = (BufferId::new(0), BufferId::new(1), [0u32; 16], [0u32; 32]);
    let lent = [bytemuck::cast_slice_mut(&mut tcm), bytemuck::cast_slice_mut(&mut dma)];
    let mut arenas = Arenas::new(verified.mapped(&map, partition).unwrap(), lent).unwrap();
    assert!(arenas.buffers([samples]).is_none() && arenas.buffers([smooth]).is_some());
    for step in 1..=3 {
        arenas
            .buffers_in_step(step, [samples, smooth])
            .unwrap()
            .into_iter()
            .for_each(|bytes| bytes.fill(step as u8));
    }
    assert_eq!([tcm[0], dma[0], dma[15], dma[16], dma[31]].map(|word| word as u8), [3, 2, 2, 3, 3]);

    let one_copy = Partition::new(&file.graph(), &[64, 64]).unwrap();
    let fault =
        PlacementFault::OutsideArena { buffer: samples, memory: MemoryId::new(1), end: 128, arena_bytes: 64 };
    assert_eq!(verified.mapped(&map, one_copy).unwrap_err(), fault);
}

/// Returns how far the file gets: 0 if it does not load, 1 if it is unsafe, 2 if it is misplaced, and 3 if it runs.
fn load_and_run(bytes: &[u8]) -> usize {
    let mut storage = dirty(512);
    let parts = ExtendedPlanFile::new(bytes).and_then(|file| Ok((file.graph(), file.plan_in(&mut storage)?)));
    let Ok((graph, (plan, map, partition))) = parts else { return 0 };
    // A wrong event's number can ask for much scratch.
    let Ok(verified) = Verifier::new(graph, plan).verify_pipelined(&mut dirty(1 << 14)) else { return 1 };
    let Ok(mapped) = verified.mapped(&map, partition) else { return 2 };
    let (mut flags, mut driver) = (Vec::from_iter((0..plan.events()).map(|_| Flag::new())), Launches(0));
    let mut executor = PipelinedExecutor::<2>::sized(verified, &mut flags).unwrap();
    executor.set_steps(3);
    assert_eq!((executor.poll(&mut driver), driver.0), (Ok(()).into(), 9));
    if let Ok(mut arenas) = Arenas::new(mapped, [&mut dirty(512)[..], &mut dirty(512)[..]]) {
        let features = (0..3).map(BufferId::new).filter(|&buffer| mapped.location(buffer).is_some());
        for (buffer, step) in features.flat_map(|buffer| [(buffer, 0), (buffer, 1)]) {
            let [bytes] = arenas.buffers_in_step(step, [buffer]).unwrap();
            assert_eq!(bytes.len() as u64, graph.buffers()[buffer.index()].bytes());
        }
    }
    3
}

#[test]
fn a_version_3_that_is_wrong_under_a_right_checksum_is_refused_or_runs_to_its_end() {
    let (mut rng, mut outcomes) = (Rng::with_seed(7), [0; 4]);
    for _ in 0..20_000 {
        let mut bytes = VERSION_3.to_vec();
        for _ in 0..rng.usize(1..3) {
            // Half of the changes fall on the tables that version 3 adds.
            let first = if rng.bool() { 16 } else { bytes.len() - 55 };
            bytes[rng.usize(first..VERSION_3.len())] =
                rng.choice([0, 1, 2, 3, 0x12, 0x21, 0x40, 0x90, 0xff]).unwrap();
        }
        reseal(&mut bytes);
        outcomes[load_and_run(&bytes)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}
