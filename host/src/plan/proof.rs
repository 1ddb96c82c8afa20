//! Owns a graph and its plan together with the verifier's proof, which borrows both.

use std::collections::HashSet;
use std::sync::OnceLock;

use anabranch_core::{
    self as core, Command, Graph, Mapped, MemoryMap, Names, Partition, Verified, Verifier, VerifyError,
};

use super::{FAULT_LIMIT, KernelGraph};
use crate::allocate::zeroed;
use crate::error::{Error, Result, ensure, invalid};

/// A plan that is not yet proved.
pub(super) struct Tables {
    pub commands: Box<[Command]>,
    pub stream_ends: Box<[u32]>,
    pub offsets: Box<[u64]>,
    /// Empty unless buffers rotate.
    pub copies: Box<[u8]>,
    pub arena_bytes: u64,
    /// Only if the graph has memory regions.
    pub partition: Option<Box<Partition>>,
}

impl Tables {
    pub fn copy_of(plan: core::Plan<'_>) -> Self {
        Self {
            commands: plan.all_commands().into(),
            stream_ends: plan.stream_ends().into(),
            offsets: plan.offsets().into(),
            copies: plan.all_copies().into(),
            arena_bytes: plan.arena_bytes(),
            partition: None,
        }
    }

    pub fn with_partition(self, partition: Option<Partition>) -> Self {
        Self { partition: partition.map(Box::new), ..self }
    }

    fn check_adjacent(&self, owned: &KernelGraph, graph: Graph<'_>) -> Result<()> {
        for pair in owned.adjacent.iter().flat_map(|group| group.windows(2)) {
            let (first, next) = (pair[0].index(), pair[1].index());
            let padded = graph.buffers()[first].bytes().next_multiple_of(graph.alignment());
            let end = self.offsets[first].saturating_add(padded);
            ensure!(
                self.offsets[next] == end,
                "{:?} are to be adjacent, so the second must be at {end}",
                [first, next].map(|buffer| &owned.buffer_names()[buffer])
            );
        }
        Ok(())
    }

    fn verify<'a>(&'a self, owned: &KernelGraph, graph: Graph<'a>) -> Result<Proved<'a>> {
        self.check_adjacent(owned, graph)?;
        let plan = core::Plan::new(&self.commands, &self.stream_ends, &self.offsets, self.arena_bytes);
        let verifier =
            Verifier::new(graph, plan.map_err(|error| invalid!("{error}"))?.with_copies(&self.copies));
        let (mut seen, mut faults) = (HashSet::new(), Vec::new());
        let outcome = verifier.verify_indexed(&mut zeroed(verifier.indexed_scratch_bytes())?, |fault| {
            if faults.len() < FAULT_LIMIT && seen.insert(fault) {
                faults.push(fault.named(owned).to_string());
            }
        });
        let verified = outcome.map_err(|error| match error {
            VerifyError::Unsafe(_) => Error::unsafe_plan(faults),
            _ => invalid!("{error}"),
        })?;
        let mapped = owned.memory_map(&graph)?.map(|map| self.verify_placement(owned, &verified, &map));
        Ok(Proved { verified, mapped: mapped.transpose()?.map(Box::new) })
    }

    fn verify_placement<'a>(
        &self,
        owned: &KernelGraph,
        verified: &Verified<'a>,
        map: &MemoryMap<'_>,
    ) -> Result<Mapped<'a>> {
        let partition =
            self.partition.as_deref().ok_or_else(|| invalid!("the plan ignores the graph's regions"))?;
        let mut faults = Vec::new();
        let outcome = verified.mapped_reporting(map, *partition, |fault| {
            if faults.len() < FAULT_LIMIT {
                faults.push(fault.named(owned).to_string());
            }
        });
        let mapped = outcome.map_err(|_| Error::unsafe_plan(faults))?;
        // The last buffer of one arena and the first of the next have adjacent offsets too.
        for group in &owned.adjacent {
            let mut memories = group.iter().filter_map(|&buffer| Some((buffer, mapped.location(buffer)?.0)));
            if let Some((first, memory)) = memories.next()
                && let Some((other, _)) = memories.find(|&(_, other)| other != memory)
            {
                let (first, other) = (owned.buffer(first), owned.buffer(other));
                return Err(invalid!(
                    "{first} and {other} are to be adjacent, so they must lie in one region"
                ));
            }
        }
        Ok(mapped)
    }
}

pub(super) struct Proved<'a> {
    pub verified: Verified<'a>,
    /// Only if the graph has memory regions.
    pub mapped: Option<Box<Mapped<'a>>>,
}

/// The tables are set while the graph is borrowed, so that one check of the graph serves planner and verifier.
pub(super) struct Owner {
    pub graph: KernelGraph,
    tables: OnceLock<Tables>,
}

self_cell::self_cell! {
    pub(super) struct Proof {
        owner: Owner,
        #[covariant]
        dependent: Proved,
    }
}

impl Proof {
    /// Checks `graph`, gets its plan from `make_tables`, and verifies that.
    pub fn of(
        mut graph: KernelGraph,
        make_tables: impl FnOnce(&KernelGraph, Graph<'_>) -> Result<Tables>,
    ) -> Result<Self> {
        graph.shrink_to_fit();
        Self::try_new(Owner { graph, tables: OnceLock::new() }, |owner| {
            let checked = owner.graph.core()?;
            let tables = make_tables(&owner.graph, checked)?;
            owner.tables.get_or_init(|| tables).verify(&owner.graph, checked)
        })
    }
}
