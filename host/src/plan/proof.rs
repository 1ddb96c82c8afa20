//! Owns a graph and its plan together with the verifier's proof, which borrows both.

use std::collections::HashSet;
use std::sync::OnceLock;

use anabranch_core::{self as core, Command, Graph, Verified, Verifier, VerifyError};

use super::{FAULT_LIMIT, KernelGraph};
use crate::allocate::zeroed;
use crate::error::{Error, Result, ensure, invalid};

/// A plan that is not yet proved.
pub(super) struct Tables {
    pub commands: Box<[Command]>,
    pub stream_ends: Box<[u32]>,
    pub offsets: Box<[u64]>,
    pub arena_bytes: u64,
}

impl Tables {
    pub fn copy_of(plan: core::Plan<'_>) -> Self {
        Self {
            commands: plan.all_commands().into(),
            stream_ends: plan.stream_ends().into(),
            offsets: plan.offsets().into(),
            arena_bytes: plan.arena_bytes(),
        }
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

    fn verify<'a>(&'a self, owned: &KernelGraph, graph: Graph<'a>) -> Result<Verified<'a>> {
        self.check_adjacent(owned, graph)?;
        let plan = core::Plan::new(&self.commands, &self.stream_ends, &self.offsets, self.arena_bytes);
        let verifier = Verifier::new(graph, plan.map_err(|error| invalid!("{error}"))?);
        let (mut seen, mut faults) = (HashSet::new(), Vec::new());
        let outcome = verifier.verify_indexed(&mut zeroed(verifier.indexed_scratch_bytes())?, |fault| {
            if faults.len() < FAULT_LIMIT && seen.insert(fault) {
                faults.push(fault.named(owned).to_string());
            }
        });
        outcome.map_err(|error| match error {
            VerifyError::Unsafe(_) => Error::unsafe_plan(faults),
            _ => invalid!("{error}"),
        })
    }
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
        dependent: Verified,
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
