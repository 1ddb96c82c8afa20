//! Making and verifying a plan.

use core::ffi::c_char;
use core::fmt;

use anabranch_core::{
    Fault, Graph, KernelId, MemoryMap, Names, Partition, PlacementFault, Plan, Planner, Verified,
};

use crate::boundary::{Exclusive, Lender, Object, Out, Shared, anb_memory, guard, write_text};
use crate::form::{Form, PLAIN};
use crate::graph::anb_graph;
use crate::pipeline::anb_timing;
use crate::status::*;

pub(crate) type Regions = (MemoryMap<'static>, Partition);

/// Why the verifier refused a plan.
#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    Unsafe(Fault),
    Placement(PlacementFault),
}

pub(crate) enum Proof {
    Missing { graph: Graph<'static>, plan: Plan<'static> },
    Found(Verified<'static>),
}

/// Commands for each stream, and a place for each feature buffer. It runs only after `anb_plan_verify`.
pub struct anb_plan {
    pub(crate) proof: Proof,
    pub(crate) flaw: Option<Flaw>,
    pub(crate) form: &'static Form,
    pub(crate) checksum: u32,
    /// Keeps the tables of the graph as they are, unless they are in a file.
    pub(crate) source: Option<Shared<anb_graph>>,
    /// These two lie in the plan's lent memory, so that a plan without them needs no room for them.
    pub(crate) regions: Option<&'static Regions>,
    pub(crate) timing: Option<&'static anb_timing>,
}

impl Object for anb_plan {
    const TAG: [u8; 4] = *b"plan";
}

impl anb_plan {
    #[inline(always)]
    pub(crate) fn new(graph: Graph<'static>, plan: Plan<'static>, form: &'static Form) -> Self {
        let proof = Proof::Missing { graph, plan };
        Self { proof, flaw: None, form, checksum: 0, source: None, regions: None, timing: None }
    }

    /// This and the next two are valid while the plan is.
    pub(crate) fn graph(&self) -> Graph<'static> {
        match &self.proof {
            Proof::Missing { graph, .. } => *graph,
            Proof::Found(verified) => verified.graph(),
        }
    }

    pub(crate) fn plan(&self) -> Plan<'static> {
        match &self.proof {
            Proof::Missing { plan, .. } => *plan,
            Proof::Found(verified) => verified.plan(),
        }
    }

    pub(crate) fn verified(&self) -> Outcome<&Verified<'static>> {
        if let Proof::Found(verified) = &self.proof { Ok(verified) } else { Err(ANB_UNVERIFIED) }
    }

    pub(crate) fn region_count(&self) -> usize {
        self.regions.map_or(0, |(_, partition)| partition.arena_bytes().len())
    }

    /// The number by which the caller knows `kernel`.
    pub(crate) fn number_of(&self, kernel: KernelId) -> u32 {
        let origin = self.source.as_ref().and_then(|graph| graph.origins.get(kernel.index()));
        origin.map_or(kernel.index() as u32, |&number| number)
    }
}

impl Names for anb_plan {
    fn kernel(&self, kernel: KernelId) -> impl fmt::Display {
        KernelId::new(self.number_of(kernel))
    }
}

/// What every planner is given.
pub(crate) struct Request {
    pub source: Shared<anb_graph>,
    /// It is valid while `source` is held, which the plan must do.
    pub graph: Graph<'static>,
    pub lender: Lender,
    pub scratch: Lender,
}

impl Request {
    /// The contract is the conventions.
    pub unsafe fn new(
        graph: *const anb_graph,
        memory: *mut anb_memory,
        scratch: *mut anb_memory,
    ) -> Outcome<Self> {
        // SAFETY: the contract is the same.
        let (source, (lender, scratch)) = unsafe { (Shared::new(graph)?, Lender::pair(memory, scratch)?) };
        require(![&lender, &scratch].iter().any(|lent| lent.span().contains(&graph.addr())), ANB_INVALID)?;
        // SAFETY: the plan holds `source`, so the graph is neither changed nor freed before it.
        let graph = unsafe { source.unbound() }.checked().map_err(|_| ANB_BAD_GRAPH)?;
        Ok(Self { source, graph, lender, scratch })
    }
}

/// Plans `graph` on at most `streams` streams, from 1 to 64. A graph with a fetch becomes a loop, and so does any
/// that `is_sunk`. `scratch` is free again on return. The graph cannot change until the plan is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_new(
    graph: *const anb_graph,
    streams: usize,
    is_sunk: bool,
    memory: *mut anb_memory,
    scratch: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (Request { source, graph, mut lender, mut scratch }, out) =
            unsafe { (Request::new(graph, memory, scratch)?, Out::new(plan)?) };
        let planner = Planner::new(graph, streams).map_err(|_| ANB_BAD_GRAPH)?;
        let planner = if is_sunk { planner.sunk() } else { planner };
        let (vacancy, storage) = (lender.object(), lender.bytes(planner.storage_bytes()));
        let plan =
            planner.plan(storage, scratch.bytes(planner.scratch_bytes())).map_err(|_| ANB_TOO_SMALL)?.plan();
        out.give(vacancy.fill(anb_plan { source: Some(source), ..anb_plan::new(graph, plan, &PLAIN) })?)
    })
}

/// Proves the plan free of races and deadlocks, and within its memory regions, or returns `ANB_UNSAFE_PLAN`. `scratch`
/// is free again on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_verify(plan: *mut anb_plan, scratch: *mut anb_memory) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut own, mut scratch) = unsafe { (Exclusive::new(plan)?, Lender::new(scratch)?) };
        require(!scratch.span().contains(&plan.addr()), ANB_INVALID)?;
        (own.form.verify)(&mut own, &mut scratch)
    })
}

/// Writes the first fault that `anb_plan_verify` found; an empty string if none. The text is cut to fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_explain(
    plan: *const anb_plan,
    text: *mut c_char,
    bytes: usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, write) =
            unsafe { (Shared::new(plan)?, |why: &dyn fmt::Display| write_text(text, bytes, why)) };
        match plan.flaw {
            Some(Flaw::Unsafe(fault)) => write(&fault.named(&*plan)),
            Some(Flaw::Placement(fault)) => write(&fault),
            None => write(&""),
        }
    })
}

/// The number of streams that the plan uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_streams(plan: *const anb_plan, streams: *mut usize) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, out) = unsafe { (Shared::new(plan)?, Out::new(streams)?) };
        out.give(plan.plan().streams())
    })
}

/// The number of events that it uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_events(plan: *const anb_plan, events: *mut usize) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, out) = unsafe { (Shared::new(plan)?, Out::new(events)?) };
        out.give(plan.plan().events())
    })
}

/// The checksum of the file that it was loaded from; otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_checksum(plan: *const anb_plan, checksum: *mut u32) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, out) = unsafe { (Shared::new(plan)?, Out::new(checksum)?) };
        out.give(plan.checksum)
    })
}

/// Ends the plan's use of its memory, and of its graph or file; `ANB_BUSY` until its executors are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_free(plan: *mut anb_plan) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    guard(|| unsafe { Exclusive::new(plan) }.map(Exclusive::free))
}
