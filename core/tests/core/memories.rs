//! Memory regions: packing into them, the check of a placement, and the arenas that a driver gets.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

const TCM: MemoryId = MemoryId::new(0);
const SRAM: MemoryId = MemoryId::new(1);

/// A graph with the capacities of its memories, and a list for each buffer. An empty one allows any memory.
#[derive(Clone)]
struct Chip {
    graph: OwnedGraph,
    capacities: Vec<u64>,
    lists: Vec<Vec<MemoryId>>,
}

impl Chip {
    fn new(graph: OwnedGraph, capacities: &[u64], given: &[(BufferId, &[MemoryId])]) -> Self {
        let mut lists = vec![Vec::new(); graph.buffers.len()];
        given.iter().for_each(|(buffer, list)| lists[buffer.index()] = list.to_vec());
        Self { graph, capacities: capacities.to_vec(), lists }
    }

    fn random(rng: &mut Rng, graph: OwnedGraph, most_bytes: u64) -> Self {
        let capacities: Vec<_> = (0..rng.usize(1..=3)).map(|_| rng.u64(1..=most_bytes / 64) * 64).collect();
        let mut chip = Self::new(graph, &capacities, &[]);
        for (list, buffer) in chip.lists.iter_mut().zip(&chip.graph.buffers) {
            if buffer.kind() == BufferKind::Feature && rng.bool() {
                list.extend((0..capacities.len() as u32).map(MemoryId::new));
                rng.shuffle(list);
                list.truncate(rng.usize(1..=capacities.len()));
            }
        }
        chip
    }

    fn choices(&self, buffer: usize) -> Vec<MemoryId> {
        match &self.lists[buffer][..] {
            [] => (0..self.capacities.len() as u32).map(MemoryId::new).collect(),
            list => list.to_vec(),
        }
    }

    fn with_map<T>(&self, use_map: impl FnOnce(MemoryMap<'_>) -> T) -> T {
        let mut slots = vec![Preference::ANY; self.lists.len()];
        let mut builder = MemoryMapBuilder::new(&mut slots);
        self.capacities.iter().for_each(|&bytes| _ = builder.memory(bytes).unwrap());
        for (list, buffer) in self.lists.iter().zip(0..).filter(|(list, _)| !list.is_empty()) {
            builder.prefer(BufferId::new(buffer), list).unwrap();
        }
        use_map(builder.finish(&self.graph.graph()).unwrap())
    }

    fn tuner(&self, streams: usize) -> Tuner<'_> {
        Tuner::new(Planner::new(self.graph.graph(), streams).unwrap())
    }

    /// The plan has passed both checks.
    fn plan(&self, tuner: Tuner<'_>) -> Result<(OwnedPlan, Partition), TuneError> {
        let (plan, partition) = self.with_map(|map| {
            let (mut storage, mut scratch) =
                (dirty(tuner.storage_bytes()), dirty(tuner.mapped_scratch_bytes()));
            tuner
                .plan_in(&map, &mut storage, &mut scratch)
                .map(|(planned, arenas)| (OwnedPlan::of(planned), arenas))
        })?;
        assert_eq!((plan.faults(&self.graph), self.faults(&plan, partition)), (vec![], vec![]));
        assert_eq!(plan.arena_bytes, partition.total_bytes());
        Ok((plan, partition))
    }

    fn faults(&self, plan: &OwnedPlan, partition: Partition) -> Vec<PlacementFault> {
        let mut faults = Vec::new();
        let first = plan.with_verified(&self.graph, |verified| {
            self.with_map(|map| verified.mapped_reporting(&map, partition, |fault| faults.push(fault)).err())
        });
        assert_eq!(first, faults.first().copied());
        faults
    }

    fn homes(&self, streams: usize) -> Vec<MemoryId> {
        let (plan, partition) = self.plan(self.tuner(streams)).unwrap();
        plan.offsets.iter().map(|&offset| partition.locate(offset).unwrap().0).collect()
    }
}

/// One kernel writes them all, so none can share bytes.
fn alive_together(sizes: &[u64]) -> (OwnedGraph, Vec<BufferId>) {
    let mut graph = OwnedGraph::default();
    let buffers: Vec<_> = sizes.iter().map(|&bytes| graph.feature(bytes)).collect();
    graph.kernel(1, StreamSet::ALL, &[], &buffers);
    (graph, buffers)
}

#[test]
fn a_buffer_lies_in_the_best_of_its_memories_that_has_room() {
    let (graph, b) = alive_together(&[128, 128, 64, 64]);
    let lists = [(b[1], &[TCM][..]), (b[3], &[SRAM, TCM])];
    assert_eq!(Chip::new(graph.clone(), &[512, 512], &lists).homes(1), [TCM, TCM, TCM, SRAM]);
    assert_eq!(Chip::new(graph.clone(), &[192, 512], &lists).homes(1), [SRAM, TCM, TCM, SRAM]);
    assert_eq!(Chip::new(graph, &[256, 128], &lists).homes(1)[1], TCM);
}

#[test]
fn what_does_not_fit_names_its_memory_its_need_and_the_capacity() {
    let (graph, b) = alive_together(&[100, 128, 64]);
    let chip = Chip::new(graph, &[4096, 200], &[(b[0], &[SRAM]), (b[1], &[SRAM])]);
    let error = chip.plan(chip.tuner(2)).unwrap_err();
    assert_eq!(error, TuneError::MemoryFull { memory: SRAM, needed_bytes: 256, capacity_bytes: 200 });
    assert!(error.to_string().starts_with("region 1 needs 256 bytes"), "{error}");

    let roomy = Chip { capacities: vec![4096, 256], ..chip };
    let error = roomy.plan(roomy.tuner(2).memory_limit(300)).unwrap_err();
    assert_eq!(error, TuneError::DoesNotFit { limit_bytes: 300, smallest_bytes: 320 });
}

#[test]
fn the_need_that_a_refusal_names_is_enough() {
    for seed in 0..200 {
        let mut chip = Chip::new(OwnedGraph::random(&mut Rng::with_seed(seed), 40, 1), &[256, 64], &[]);
        if let Err(TuneError::MemoryFull { memory, needed_bytes, .. }) = chip.plan(chip.tuner(1)) {
            chip.capacities[memory.index()] = needed_bytes;
        }
        assert_eq!(chip.plan(chip.tuner(1)).err(), None, "seed {seed}");
    }
}

#[test]
fn concurrency_is_given_up_for_a_capacity() {
    let mut graph = OwnedGraph::default();
    let mut lists = Vec::new();
    for _ in 0..4 {
        let (large, small) = (graph.feature(1024), graph.feature(64));
        graph.kernel(10, StreamSet::ALL, &[], &[large]);
        graph.kernel(10, StreamSet::ALL, &[large], &[small]);
        lists.extend([(large, &[TCM][..]), (small, &[SRAM])]);
    }
    let makespans = [4096, 2048, 1024].map(|tcm| {
        let chip = Chip::new(graph.clone(), &[tcm, 1 << 30], &lists);
        chip.plan(chip.tuner(4)).unwrap().0.makespan
    });
    assert_eq!(makespans, [20, 40, 80]);
}

#[test]
fn random_graphs_and_loops_keep_to_their_memories_and_fit_if_one_stream_does() {
    let mut fitted = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let graph = OwnedGraph::random_loop(&mut rng, 20, 3).adjusted().0;
        let graph = if seed % 2 == 0 { graph.without_pins() } else { graph };
        let chip = Chip::random(&mut rng, graph, 1536);
        let plan = |streams| chip.plan(chip.tuner(streams).effort(1 << 14));
        match plan(4) {
            Ok(_) => fitted += 1,
            Err(TuneError::MemoryFull { memory, needed_bytes, capacity_bytes }) => {
                assert!(needed_bytes > capacity_bytes && capacity_bytes == chip.capacities[memory.index()]);
                assert!(seed % 2 == 1 || plan(1).is_err(), "seed {seed}");
            }
            Err(error) => panic!("seed {seed}: {error}"),
        }
    }
    assert!((100..270).contains(&fitted), "{fitted}");
}

#[test]
fn random_pipelined_loops_keep_to_their_memories() {
    let mut rotating = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let graph = OwnedGraph::random_loop(&mut rng, 12, 3);
        let chip = Chip::random(&mut rng, graph, 2048);
        let (graph, in_flight) = (chip.graph.graph(), rng.u32(1..5));
        let pipeliner = Pipeliner::new(graph, 4, in_flight).unwrap().effort(1 << 18);
        let (mut storage, mut scratch) =
            (dirty(pipeliner.storage_bytes()), dirty(pipeliner.mapped_scratch_bytes()));
        chip.with_map(|map| match pipeliner.plan_in(&map, &mut storage, &mut scratch) {
            Ok((pipelined, partition)) => {
                let verifier = Verifier::new(graph, pipelined.plan());
                let verified = verifier.verify_pipelined(&mut dirty(verifier.pipelined_scratch_bytes()));
                assert_eq!(
                    verified.map(|verified| verified.mapped(&map, partition).err()),
                    Ok(None),
                    "seed {seed}"
                );
                rotating += usize::from(!pipelined.plan().all_copies().is_empty());
            }
            Err(error) => assert!(matches!(error, TuneError::MemoryFull { .. }), "seed {seed}: {error}"),
        });
    }
    assert!(rotating > 30, "{rotating}");
}

#[test]
fn one_memory_holds_whatever_one_arena_does() {
    for seed in 0..200 {
        let graph = OwnedGraph::random(&mut Rng::with_seed(seed), 30, 1);
        let bytes = OwnedPlan::squeezed(Planner::new(graph.graph(), 1).unwrap(), 0).arena_bytes;
        let chip = Chip::new(graph, &[bytes], &[]);
        assert_eq!(chip.plan(chip.tuner(1).effort(1 << 17)).err(), None, "seed {seed}");
    }
}

#[test]
fn buffers_that_are_alive_together_nearly_always_fit_if_any_choice_of_memories_does() {
    fn can_fit(chip: &Chip, buffer: usize, room: &mut [u64]) -> bool {
        let Some(bytes) = chip.graph.buffers.get(buffer).map(|entry| entry.bytes()) else { return true };
        chip.choices(buffer).into_iter().any(|memory| {
            let mut room = room.to_vec();
            room[memory.index()].checked_sub(bytes).is_some_and(|left| {
                room[memory.index()] = left;
                can_fit(chip, buffer + 1, &mut room)
            })
        })
    }
    let (mut feasible, mut missed) = (0, 0);
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let sizes: Vec<_> = (0..7).map(|_| rng.u64(1..8) * 64).collect();
        let chip = Chip::random(&mut rng, alive_together(&sizes).0, 1280);
        let (fits, could) =
            (chip.plan(chip.tuner(1)).is_ok(), can_fit(&chip, 0, &mut chip.capacities.clone()));
        assert!(could || !fits, "seed {seed}");
        feasible += usize::from(could);
        missed += usize::from(could && !fits);
    }
    assert!(feasible > 500 && missed * 100 <= feasible, "{missed} of {feasible}");
}

#[test]
fn thousands_of_buffers_fill_the_fast_memory_first() {
    let (mut graph, mut rng, mut recent) = (OwnedGraph::default(), Rng::with_seed(1), Vec::new());
    for _ in 0..3000 {
        let buffer = graph.feature(rng.u64(1..32) * 64);
        graph.kernel(1, StreamSet::ALL, &recent[recent.len().saturating_sub(12)..], &[buffer]);
        recent.push(buffer);
    }
    let alone = graph.plan(1).arena_bytes;
    let chip = Chip::new(graph, &[8192, 1 << 20], &[]);
    let (_, partition) = chip.plan(chip.tuner(1).effort(1 << 22)).unwrap();
    assert_eq!(partition.arena_bytes()[0], 8192);
    assert!(partition.total_bytes() <= alone + alone / 8, "{partition:?} against {alone}");
}

#[test]
fn adjacent_buffers_lie_in_a_memory_that_they_all_allow() {
    let (graph, b) = alive_together(&[64, 64, 64]);
    let chip = Chip::new(graph, &[512, 512], &[(b[1], &[SRAM]), (b[2], &[TCM])]);
    let (plan, partition) = chip.plan(chip.tuner(1).adjacent(&[&b[..2]])).unwrap();
    assert_eq!((&plan.offsets[..], partition.arena_bytes()), (&[64, 128, 0][..], &[64, 128][..]));
    assert_eq!(chip.plan(chip.tuner(1).adjacent(&[&b])), Err(TuneError::NoCommonMemory { buffer: b[2] }));
}

#[test]
fn a_staging_buffer_lies_where_its_batch_may() {
    let mut graph = OwnedGraph::default();
    let (batch, state) = (graph.feature(64), graph.buffer(BufferKind::Parameter, 8));
    graph.fetch(on(1), &[], &[batch]);
    graph.kernel(1, on(0), &[batch], &[state]);
    let chip = Chip::new(graph.adjusted().0, &[512, 512], &[(batch, &[SRAM])]);
    assert_eq!(chip.plan(chip.tuner(2)).unwrap().1.arena_bytes(), [0, 128]);
}

#[test]
fn the_check_finds_each_way_to_break_a_map() {
    use PlacementFault::*;
    let (graph, b) = alive_together(&[128, 64]);
    let chip = Chip::new(graph, &[128, 192], &[(b[1], &[SRAM])]);
    let faults = |offsets: [u64; 2], arenas: &[u64]| {
        let plan = OwnedPlan::new(&[&[launch(KernelId::new(0))]], &offsets, 1024);
        chip.faults(&plan, Partition::new(&chip.graph.graph(), arenas).unwrap())
    };
    assert_eq!(faults([0, 128], &[128, 64]), []);
    assert_eq!(faults([0, 128], &[0, 192]), []);
    assert_eq!(faults([64, 0], &[64, 128]), [WrongMemory { buffer: b[1], memory: TCM }]);
    assert_eq!(
        faults([0, 128], &[64, 128]),
        [OutsideArena { buffer: b[0], memory: TCM, end: 128, arena_bytes: 64 }]
    );
    assert_eq!(faults([0, 192], &[128, 64]), [InNoArena { buffer: b[1] }]);
    assert_eq!(
        faults([0, 192], &[129, 64]),
        [OverCapacity { memory: TCM, arena_bytes: 129, capacity_bytes: 128 }]
    );
    assert_eq!(faults([0, 128], &[192]), [Mismatch]);
}

#[test]
fn a_map_that_makes_no_sense_is_refused() {
    use MemoryMapError::*;
    let mut graph = OwnedGraph::default();
    let (buffer, input) = (graph.feature(8), graph.buffer(BufferKind::Input, 8));
    let mut slots = [Preference::ANY; 2];
    assert_eq!(
        MemoryMapBuilder::new(&mut slots).finish(&graph.graph()).unwrap_err(),
        MemoryCount { memories: 0 }
    );
    let mut builder = MemoryMapBuilder::new(&mut slots);
    assert_eq!((builder.memory(0), builder.memory(1)), (Err(NoCapacity { memory: TCM }), Ok(TCM)));
    assert_eq!(builder.prefer(buffer, &[]), Err(NoMemory { buffer }));
    assert_eq!(builder.prefer(buffer, &[SRAM]), Err(UnknownMemory { buffer, memory: SRAM }));
    assert_eq!(builder.prefer(buffer, &[TCM, TCM]), Err(Repeated { buffer, memory: TCM }));
    assert!(matches!(builder.prefer(BufferId::new(2), &[TCM]), Err(Full(_))));
    assert_eq!(
        std::iter::repeat_with(|| builder.memory(1)).find_map(Result::err),
        Some(MemoryCount { memories: 9 })
    );
    builder.prefer(input, &[TCM]).unwrap();
    assert_eq!(builder.finish(&graph.graph()).unwrap_err(), NotAFeature { buffer: input });
}

#[test]
fn a_driver_gets_each_buffer_in_the_memory_that_was_lent_for_its_region() {
    #[repr(align(64))]
    struct Aligned([u8; 256]);
    let (graph, b) = alive_together(&[100, 64, 0, 10]);
    let chip = Chip::new(graph, &[128, 128], &[(b[0], &[SRAM])]);
    let (plan, partition) = chip.plan(chip.tuner(1)).unwrap();
    let (mut tcm, mut sram) = (Aligned([0; 256]), Aligned([0; 256]));
    plan.with_verified(&chip.graph, |verified| {
        let mapped = chip.with_map(|map| verified.mapped(&map, partition)).unwrap();
        let refusal = Arenas::new(mapped, [&mut tcm.0[..], &mut sram.0[1..191]]).unwrap_err();
        assert_eq!(refusal, ArenasError::TooSmall { memory: SRAM, needed: 191, available: 190 });
        let refusal = Arenas::new(mapped, [&mut tcm.0[..]]).unwrap_err();
        assert_eq!(refusal, ArenasError::Count { memories: 2, lent: 1 });

        let mut arenas = Arenas::new(mapped, [&mut tcm.0[..], &mut sram.0[1..192]]).unwrap();
        assert!(arenas.buffers([b[1], b[1]]).is_none() && arenas.buffers([BufferId::new(4)]).is_none());
        let all = arenas.buffers([b[0], b[1], b[2], b[3]]).unwrap();
        all.into_iter().zip(1..).for_each(|(bytes, mark)| bytes.fill(mark));
    });
    let count = |memory: &Aligned, mark| memory.0.iter().filter(|&&byte| byte == mark).count();
    assert_eq!([count(&tcm, 0), count(&tcm, 2), count(&tcm, 4)], [182, 64, 10]);
    assert_eq!((count(&sram, 0), &sram.0[64..164]), (156, &[1; 100][..]));
}
