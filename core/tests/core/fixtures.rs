//! Owned graphs and plans, random and hand-made.

use anabranch_core::*;
use fastrand::Rng;

#[derive(Clone, Debug, Default)]
pub struct OwnedGraph {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    pub accesses: Vec<Access>,
    pub wait_cost: u64,
}

/// How many cases `ANABRANCH_CASES` asks for.
pub fn cases(default: u64) -> u64 {
    std::env::var("ANABRANCH_CASES")
        .map_or(default, |cases| cases.parse().expect("ANABRANCH_CASES must be a whole number"))
}

pub fn on(stream: u32) -> StreamSet {
    StreamSet::NONE.with(StreamId::new(stream))
}

pub fn launch(kernel: KernelId) -> Action {
    Action::Launch(kernel)
}

pub fn record(event: u32) -> Action {
    Action::Record(EventId::new(event))
}

pub fn wait(event: u32) -> Action {
    Action::Wait(EventId::new(event))
}

impl OwnedGraph {
    pub fn buffer(&mut self, kind: BufferKind, bytes: u64) -> BufferId {
        self.buffers.push(Buffer::new(kind, bytes));
        BufferId::new(self.buffers.len() as u32 - 1)
    }

    pub fn feature(&mut self, bytes: u64) -> BufferId {
        self.buffer(BufferKind::Feature, bytes)
    }

    pub fn kernel_with(&mut self, cost: u64, streams: StreamSet, accesses: &[Access]) -> KernelId {
        let first = self.accesses.len() as u32;
        self.accesses.extend(accesses);
        self.kernels.push(Kernel::new(cost, streams, first..self.accesses.len() as u32));
        KernelId::new(self.kernels.len() as u32 - 1)
    }

    /// A kernel that uses whole buffers.
    pub fn kernel(
        &mut self,
        cost: u64,
        streams: StreamSet,
        reads: &[BufferId],
        writes: &[BufferId],
    ) -> KernelId {
        let whole = |buffer: BufferId| Region::new(0, self.buffers[buffer.index()].bytes());
        let reads = reads.iter().map(|&buffer| Access::read(buffer, whole(buffer)));
        let accesses: Vec<_> =
            reads.chain(writes.iter().map(|&buffer| Access::write(buffer, whole(buffer)))).collect();
        self.kernel_with(cost, streams, &accesses)
    }

    pub fn graph(&self) -> Graph<'_> {
        Graph::new(&self.buffers, &self.kernels, &self.accesses)
            .unwrap()
            .with_wait_cost(self.wait_cost)
            .unwrap()
    }

    pub fn plan(&self, streams: usize) -> OwnedPlan {
        OwnedPlan::made_by(Planner::new(self.graph(), streams).unwrap())
    }

    pub fn without_pins(&self) -> Self {
        let mut graph = Self { buffers: self.buffers.clone(), ..Self::default() };
        for kernel in (0..self.kernels.len() as u32).map(KernelId::new) {
            graph.kernel_with(1, StreamSet::ALL, self.graph().accesses(kernel));
        }
        graph
    }

    /// Kernels with whole, partial, strided and empty accesses, empty buffers, updates in place, pins and zero costs.
    pub fn random(rng: &mut Rng, kernels: usize, streams: usize) -> Self {
        let mut graph = Self { wait_cost: rng.choice([0, 0, 3, 40]).unwrap(), ..Self::default() };
        let mut readable = vec![graph.buffer(BufferKind::Input, 64), graph.buffer(BufferKind::Parameter, 64)];
        let (window, pin_odds) = (rng.usize(2..12), rng.choice([0.0, 0.2, 1.0]).unwrap());
        for _ in 0..kernels {
            let recent = |rng: &mut Rng, all: &[BufferId]| {
                all[rng.usize(all.len().saturating_sub(window).max(1)..all.len())]
            };
            let mut accesses = Vec::new();
            for _ in 0..rng.usize(..4) {
                let buffer = if rng.u8(..8) == 0 { readable[0] } else { recent(rng, &readable) };
                accesses.push(Access::read(buffer, graph.random_region(rng, buffer)));
            }
            if rng.u8(..3) == 0 {
                let buffer = recent(rng, &readable);
                accesses.push(Access::write(buffer, graph.random_region(rng, buffer)));
            } else {
                let kind = if rng.u8(..10) == 0 { BufferKind::Output } else { BufferKind::Feature };
                let bytes = rng.choice([0, 8, 8, 40, 40, 64, 64, 100, 100, 128, 128, 320, 320]).unwrap();
                readable.push(graph.buffer(kind, bytes));
                let written = Region::new(0, rng.u64(bytes.min(1)..=bytes));
                accesses.push(Access::write(readable[readable.len() - 1], written));
            }
            let pin = if rng.f64() < pin_odds { on(rng.u32(..streams as u32)) } else { StreamSet::ALL };
            graph.kernel_with(rng.choice([0, 1, 5, 20, 90]).unwrap(), pin, &accesses);
        }
        graph
    }

    pub fn fetch(&mut self, streams: StreamSet, reads: &[BufferId], writes: &[BufferId]) -> KernelId {
        let fetch = self.kernel(50, streams, reads, writes);
        self.kernels[fetch.index()] = self.kernels[fetch.index()].with_role(KernelRole::Fetch);
        fetch
    }

    /// A random step with up to two fetches in the middle, whose batches are then mixed into the parameter. The
    /// fetches may keep a position in their data, and may be pinned to the stream after the step's `streams`.
    pub fn random_loop(rng: &mut Rng, kernels: usize, streams: usize) -> Self {
        let mut graph = Self::random(rng, kernels, streams);
        let pin = if rng.u8(..5) == 0 { on(streams as u32) } else { StreamSet::ALL };
        let position = Vec::from_iter(rng.bool().then(|| graph.buffer(BufferKind::Parameter, 8)));
        for _ in 0..rng.usize(..3) {
            let bytes = if rng.u8(..10) == 0 { 0 } else { rng.u64(1..200) };
            let (batch, mixed, parameter) = (graph.feature(bytes), graph.feature(64), BufferId::new(1));
            graph.fetch(pin, &position, &[&[batch], &position[..]].concat());
            let part = Access::read(batch, graph.random_region(rng, batch));
            graph.kernel_with(20, StreamSet::ALL, &[part, Access::write(mixed, Region::new(0, 64))]);
            graph.kernel(5, StreamSet::ALL, &[batch, mixed, parameter], &[parameter]);
        }
        graph
    }

    pub fn adjusted(&self) -> (Self, Vec<Origin>) {
        let adjuster = Adjuster::new(self.graph()).unwrap();
        let [buffers, kernels, accesses] = adjuster.slots_needed();
        let mut new = Self {
            buffers: vec![Buffer::EMPTY; buffers],
            kernels: vec![Kernel::EMPTY; kernels],
            accesses: vec![Access::EMPTY; accesses],
            wait_cost: self.wait_cost,
        };
        adjuster.adjust(GraphBuilder::new(&mut new.buffers, &mut new.kernels, &mut new.accesses)).unwrap();
        (new, adjuster.origins().collect())
    }

    fn random_region(&self, rng: &mut Rng, buffer: BufferId) -> Region {
        let size = self.buffers[buffer.index()].bytes();
        if size == 0 {
            return Region::new(0, 0);
        }
        let start = rng.u64(..size);
        match rng.u8(..3) {
            0 => Region::new(0, size),
            1 => Region::new(start, rng.u64(..=size - start)),
            _ => {
                let stride = rng.u64(1..=(size - start).min(16));
                Region::strided(start, rng.u64(1..=stride), stride, (size - start) / stride)
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnedPlan {
    pub streams: Vec<Vec<Action>>,
    pub offsets: Vec<u64>,
    pub copies: Vec<u8>,
    pub arena_bytes: u64,
    pub makespan: u64,
    pub lower_bound_bytes: u64,
}

/// Storage that holds rubbish, as a caller's may.
pub fn dirty(bytes: usize) -> Vec<u8> {
    vec![0xa5; bytes]
}

impl OwnedPlan {
    pub fn new(streams: &[&[Action]], offsets: &[u64], arena_bytes: u64) -> Self {
        let streams = streams.iter().map(|stream| stream.to_vec()).collect();
        Self { streams, offsets: offsets.to_vec(), arena_bytes, ..Self::default() }
    }

    pub fn made_by(planner: Planner<'_>) -> Self {
        let mut storage = dirty(planner.storage_bytes());
        Self::of(planner.plan(&mut storage, &mut dirty(planner.scratch_bytes())).unwrap())
    }

    pub fn tuned_by(tuner: Tuner<'_>) -> Result<Self, TuneError> {
        tuner.plan(&mut dirty(tuner.storage_bytes()), &mut dirty(tuner.scratch_bytes())).map(Self::of)
    }

    /// By the tuner within `limit`, or else within the least memory that it can manage.
    pub fn squeezed(planner: Planner<'_>, limit: u64) -> Self {
        let within = |limit| {
            Self::tuned_by(Tuner::new(planner).effort(1 << 17).memory_limit(limit))
                .inspect(|plan| assert!(plan.arena_bytes <= limit))
        };
        match within(limit) {
            Err(TuneError::DoesNotFit { smallest_bytes, .. }) => within(smallest_bytes).unwrap(),
            tuned => tuned.unwrap(),
        }
    }

    pub fn made_quickly(planner: Planner<'_>) -> Option<Self> {
        let quick = QuickPlanner::new(planner);
        quick
            .plan(&mut dirty(quick.storage_bytes()), &mut dirty(quick.scratch_bytes()))
            .unwrap()
            .map(Self::of)
    }

    /// By the planner, the quick planner, the tuner, or the tuner within the least memory that it can manage.
    pub fn made_in_some_way(planner: Planner<'_>, way: u64) -> Self {
        match way / 2 % 4 {
            0 => Self::made_by(planner),
            1 => Self::made_quickly(planner).unwrap(),
            2 => Self::squeezed(planner, u64::MAX),
            _ => Self::squeezed(planner, 0),
        }
    }

    pub fn of(planned: Planned<'_>) -> Self {
        let plan = planned.plan();
        Self {
            streams: (0..plan.streams() as u32)
                .map(|stream| plan.actions(StreamId::new(stream)).collect())
                .collect(),
            offsets: plan.offsets().to_vec(),
            copies: plan.all_copies().to_vec(),
            arena_bytes: plan.arena_bytes(),
            makespan: planned.makespan(),
            lower_bound_bytes: planned.lower_bound_bytes(),
        }
    }

    pub fn with_plan<T>(&self, use_plan: impl FnOnce(Plan<'_>) -> T) -> T {
        let commands: Vec<_> = self.streams.iter().flatten().map(|&action| Command::new(action)).collect();
        let ends: Vec<_> = (1..=self.streams.len())
            .map(|n| self.streams[..n].iter().map(|s| s.len() as u32).sum())
            .collect();
        use_plan(
            Plan::new(&commands, &ends, &self.offsets, self.arena_bytes).unwrap().with_copies(&self.copies),
        )
    }

    pub fn with_verified<T>(&self, graph: &OwnedGraph, use_plan: impl FnOnce(Verified<'_>) -> T) -> T {
        self.with_plan(|plan| {
            let verifier = Verifier::new(graph.graph(), plan);
            use_plan(verifier.verify_pipelined(&mut dirty(verifier.pipelined_scratch_bytes())).unwrap())
        })
    }

    /// Also holds the indexed check to the same verdict.
    pub fn faults(&self, graph: &OwnedGraph) -> Vec<Fault> {
        self.with_plan(|plan| {
            let (verifier, mut indexed) = (Verifier::new(graph.graph(), plan), Vec::new());
            let mut scratch = dirty(verifier.indexed_scratch_bytes());
            let outcome = verifier.verify_indexed(&mut scratch, |fault| indexed.push(fault));
            assert_eq!(outcome.err(), indexed.first().map(|&fault| VerifyError::Unsafe(fault)));
            if plan.is_pipelined() {
                let refusal = verifier.verify_pipelined(&mut dirty(verifier.pipelined_scratch_bytes())).err();
                assert_eq!(
                    matches!(refusal, Some(VerifyError::Unsafe(_))),
                    !indexed.is_empty(),
                    "{refusal:?}"
                );
                return indexed;
            }

            let mut faults = Vec::new();
            let outcome =
                verifier.verify_reporting(&mut dirty(verifier.scratch_bytes()), |fault| faults.push(fault));
            assert_eq!(outcome.err(), faults.first().map(|&fault| VerifyError::Unsafe(fault)));
            assert_eq!(indexed.is_empty(), faults.is_empty(), "{indexed:?} {faults:?}");
            faults
        })
    }

    /// The faults of `steps` steps of this loop, which is sound, written out.
    pub fn unrolled_faults(&self, graph: &OwnedGraph, steps: u32) -> Vec<Fault> {
        self.with_verified(graph, |verified| {
            let unroller = Unroller::new(verified, steps).unwrap();
            let mut storage = dirty(unroller.storage_bytes());
            let unrolled = unroller.unroll(&mut storage).unwrap();
            assert!(!unrolled.plan().is_loop());
            let (verifier, mut faults) = (Verifier::new(unrolled.graph(), unrolled.plan()), Vec::new());
            let outcome =
                verifier.verify_reporting(&mut dirty(verifier.scratch_bytes()), |fault| faults.push(fault));
            assert_eq!(outcome.is_ok(), faults.is_empty());
            faults
        })
    }

    pub fn waits(&self) -> usize {
        self.with_plan(|plan| plan.waits())
    }

    pub fn events(&self) -> usize {
        self.with_plan(|plan| plan.events())
    }

    /// Each record's stream and position, with those of the wait that takes it.
    pub fn pairs(&self) -> Vec<[(usize, usize); 2]> {
        let mut next = vec![0; self.streams.len()];
        let mut raised = vec![None; self.events()];
        let mut pairs = Vec::new();
        while next.iter().zip(&self.streams).any(|(&next, stream)| next < stream.len()) {
            for (stream, next) in next.iter_mut().enumerate() {
                match self.streams[stream].get(*next) {
                    Some(Action::Record(event)) => raised[event.index()] = Some((stream, *next)),
                    Some(Action::Wait(event)) => match raised[event.index()].take() {
                        Some(record) => pairs.push([record, (stream, *next)]),
                        None => continue,
                    },
                    _ => (),
                }
                *next += 1;
            }
        }
        pairs
    }
}
