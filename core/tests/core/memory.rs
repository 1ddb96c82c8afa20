//! Memory in which each kernel writes a hash of what it reads, so that any wrong order or overlap changes the results.

use anabranch_core::*;

use crate::fixtures::OwnedPlan;

pub struct Memory<'a> {
    graph: Graph<'a>,
    origins: &'a [Origin],
    /// Every buffer's place in `bytes`.
    offsets: Vec<usize>,
    /// How many copies of each lie there, if any has several.
    copies: Vec<u8>,
    bytes: Vec<u8>,
    /// For each buffer and each byte of its copies, the step that last wrote it, plus one.
    written: Vec<Vec<u32>>,
    hashes: Vec<(u32, KernelId, u64)>,
}

#[derive(Debug, PartialEq)]
pub struct Results {
    /// What each of the original kernels read in each step.
    hashes: Vec<(u32, KernelId, u64)>,
    /// What is left in the buffers that outlive the run.
    outside: Vec<Vec<u8>>,
}

fn mix(hash: u64, value: u64) -> u64 {
    (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23)
}

impl<'a> Memory<'a> {
    /// The features lie in the plan's arena, or with no plan, apart.
    pub fn new(graph: Graph<'a>, origins: &'a [Origin], plan: Option<&OwnedPlan>) -> Self {
        let mut end = plan.map_or(0, |plan| plan.arena_bytes as usize);
        let place = |(number, buffer): (usize, &Buffer)| match plan {
            Some(plan) if buffer.kind() == BufferKind::Feature => plan.offsets[number] as usize,
            _ => {
                end += buffer.bytes() as usize;
                end - buffer.bytes() as usize
            }
        };
        let offsets = graph.buffers().iter().enumerate().map(place).collect();
        let copies = plan.map_or(Vec::new(), |plan| plan.copies.clone());
        let ring_bytes = |buffer: usize| {
            graph.ring_bytes(BufferId::new(buffer as u32), copies.get(buffer).map_or(1, |&n| n.into()))
        };
        let written = (0..graph.buffers().len()).map(|buffer| vec![0; ring_bytes(buffer) as usize]).collect();
        Self { graph, origins, offsets, copies, bytes: vec![0; end], written, hashes: Vec::new() }
    }

    /// What a graph means: how many steps it runs on `batches` batches, and their results.
    pub fn run_in_order(graph: Graph<'_>, steps: u32, batches: u32) -> (u32, Results) {
        let kernels = || (0..graph.kernels().len() as u32).map(KernelId::new);
        let fetch = kernels().find(|kernel| graph.kernels()[kernel.index()].role() == KernelRole::Fetch);
        let done = if fetch.is_some() { steps.min(batches) } else { steps };
        let origins: Vec<_> = kernels().map(Origin::Kernel).collect();
        let mut memory = Memory::new(graph, &origins, None);
        (0..done).for_each(|step| kernels().for_each(|kernel| memory.compute(step, kernel)));
        // It takes one more fetch to find that the data has ended.
        if let Some(fetch) = fetch.filter(|_| done < steps) {
            memory.compute(done, fetch);
        }
        (done, memory.results())
    }

    pub fn compute(&mut self, step: u32, kernel: KernelId) {
        let accesses = self.graph.accesses(kernel);
        let Origin::Kernel(original) = self.origins[kernel.index()] else {
            let [from, to] = [0, 1].map(|access| accesses[access].buffer().index());
            self.written[to] = self.written[from].clone();
            let source = self.offsets[from]..self.offsets[from] + self.written[to].len();
            return self.bytes.copy_within(source, self.offsets[to]);
        };
        let mut hash = mix(original.index() as u64, u64::from(step + 1) << 32);
        for access in accesses {
            let (buffer, region) = (access.buffer().index(), access.region());
            let is_feature = self.graph.buffers()[buffer].kind() == BufferKind::Feature;
            let copy = self.copies.get(buffer).map_or(0, |&copies| step % u32::from(copies));
            let stride = self.graph.buffers()[buffer].bytes().next_multiple_of(self.graph.alignment());
            let rows = (0..region.count()).map(|row| region.start() + row * region.stride());
            for byte in rows.flat_map(|start| start..start + region.bytes()) {
                let at = (u64::from(copy) * stride + byte) as usize;
                let value = &mut self.bytes[self.offsets[buffer] + at];
                // A feature's bytes that this step has not written may hold anything.
                if access.is_write() {
                    (*value, self.written[buffer][at]) = (mix(hash, byte) as u8, step + 1);
                } else if !is_feature || self.written[buffer][at] == step + 1 {
                    hash = mix(hash, u64::from(*value));
                }
            }
        }
        self.hashes.push((step, original, hash));
    }

    pub fn results(mut self) -> Results {
        self.hashes.sort();
        let outside = (self.graph.buffers().iter().zip(self.offsets))
            .filter(|(buffer, _)| buffer.kind() != BufferKind::Feature)
            .map(|(buffer, offset)| self.bytes[offset..][..buffer.bytes() as usize].to_vec())
            .collect();
        Results { hashes: self.hashes, outside }
    }
}
