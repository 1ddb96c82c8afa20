//! The plans that one executable has loaded for a model, or for one segment of it.

use std::sync::Arc;

use super::draws::Draws;
use super::fetches::Fetches;
use super::inputs::RunInputs;
use super::shared::{Request, Shared};
use super::shrink::ShrinkPolicy;
use super::sink::{FetchNotes, Sink};
use crate::compile::{CachedPlan, CompiledPlan, LinkedPlan, PlanKind};
use crate::device::{PlanRunner, Reservation};
use crate::error::{Result, invalid};
use crate::lower::Port;
use crate::targets::Target;

/// A plan that an accelerator or the simulator has loaded holds events, graphs and staging, so by default few are kept.
const LOADED_OFF_THE_CPU: usize = 4;

/// Once a quick plan has done so many nanoseconds of work, by its own estimate, the thorough search is a small part of that.
const WORK_BEFORE_SEARCH: u64 = 5_000_000_000;

pub(super) struct LoadedPlan {
    cached: Arc<CachedPlan>,
    pub loaded: Box<dyn PlanRunner>,
    pub fetches: Fetches,
    /// For a quick plan, the steps that it will run before a thorough one is made.
    steps_before_search: Option<u64>,
}

impl LoadedPlan {
    pub fn compiled(&self) -> &CompiledPlan {
        &self.cached.compiled
    }

    /// The plan, and the device's form of it to run.
    pub fn parts(&mut self) -> (&CompiledPlan, &mut dyn PlanRunner) {
        (&self.cached.compiled, &mut *self.loaded)
    }

    fn is_attached(&self) -> bool {
        self.cached.kind == PlanKind::Attached
    }
}

pub(super) struct Plans {
    /// The latest comes first. They must be dropped before the streams that they were loaded on.
    loaded: Vec<LoadedPlan>,
    pub shared: Arc<Shared>,
    /// A fork's own sink, in the place of the shared one.
    sink: Option<Sink>,
    pub notes: Arc<FetchNotes>,
    pub draws: Draws,
    /// Counts the changes of the latest plan.
    pub turn: u64,
    /// For the staging that the plans hold.
    shrink: ShrinkPolicy,
}

impl Plans {
    /// None is loaded yet, so there is no [latest](Self::latest).
    pub fn new(shared: Arc<Shared>, draws: Draws) -> Self {
        Self {
            loaded: Vec::new(),
            shared,
            sink: None,
            notes: Arc::default(),
            draws,
            turn: 0,
            shrink: ShrinkPolicy::new(),
        }
    }

    /// The same latest plan and the same one to launch, on other streams.
    pub fn fork(&self, streams: &mut Reservation) -> Result<Self> {
        self.fork_with_sink(streams, None)
    }

    pub fn fork_with_sink(&self, streams: &mut Reservation, sink: Option<Sink>) -> Result<Self> {
        let mut fork = Self { sink, ..Self::new(Arc::clone(&self.shared), self.draws.fork()) };
        let attached = self.loaded.iter().skip(1).find(|plan| plan.is_attached());
        for plan in attached.into_iter().chain(self.loaded.first()) {
            fork.load(streams, Arc::clone(&plan.cached))?;
        }
        Ok(fork)
    }

    /// The latest plan, unless there is none or it is a trial.
    pub fn used(&self) -> Option<&CompiledPlan> {
        self.loaded.first().filter(|plan| plan.cached.kind != PlanKind::Trial).map(LoadedPlan::compiled)
    }

    pub fn latest(&self) -> &LoadedPlan {
        &self.loaded[0]
    }

    pub fn latest_mut(&mut self) -> &mut LoadedPlan {
        &mut self.loaded[0]
    }

    /// The arena that the latest plan needs. A trial never runs.
    pub fn arena_bytes(&self) -> u64 {
        self.used().map_or(0, |compiled| compiled.plan.arena_bytes())
    }

    /// The plans that it keeps in memory: the cache's, and any that the cache has let go of.
    pub fn held(&self) -> Vec<Arc<CachedPlan>> {
        let mut plans = self.shared.cache.plans();
        let own = self.loaded.iter().map(|plan| &plan.cached);
        plans.extend(own.filter(|plan| plan.is_evicted()).cloned());
        plans
    }

    pub fn staging_bytes(&self) -> u64 {
        self.loaded.iter().map(|plan| plan.loaded.staging_bytes()).sum()
    }

    /// Notes that the latest plan has run, and frees the staging of far larger ones that no longer do.
    pub fn note_run(&mut self, steps: u32) {
        let [latest, others @ ..] = &mut self.loaded[..] else { return };
        self.shared.cache.refresh(&latest.cached);
        if let Some(left) = &mut latest.steps_before_search {
            *left = left.saturating_sub(steps.into());
        }
        if !self.shared.target.has_own_memory() {
            return;
        }
        let Some(largest) = others.iter().map(|plan| plan.loaded.staging_bytes()).max() else { return };
        if let Some(limit) = self.shrink.note(latest.loaded.staging_bytes(), largest) {
            let idle = others.iter_mut().filter(|plan| plan.loaded.staging_bytes() > limit);
            idle.for_each(|plan| plan.loaded.release_staging());
        }
    }

    /// Makes the plan for these inputs the latest, compiling it if need be.
    pub fn select(&mut self, streams: &mut Reservation, given: RunInputs<'_>, is_launch: bool) -> Result<()> {
        let is_attached = is_launch && self.shared.sink_ports.is_some();
        if is_attached || self.shared.source.is_none() {
            return self.select_only(given, is_attached);
        }
        let serves = |plan: &LoadedPlan| self.shared.serves(&plan.cached, given, self.latest_inputs());
        let Some(position) = self.loaded.iter().position(serves) else {
            return self.add(streams, given, PlanKind::Quick);
        };
        self.turn_to(position);
        if self.latest_mut().steps_before_search.take_if(|left| *left == 0).is_some() {
            // The quick plan is as right as ever if this fails, as it may for want of memory.
            _ = self.add(streams, given, PlanKind::Thorough);
        }
        Ok(())
    }

    /// Makes a loaded plan for runs the latest, if one `is_wanted` and is not due for the thorough search.
    pub fn promote(&mut self, is_wanted: impl Fn(&CompiledPlan) -> bool) -> bool {
        let serves = |plan: &LoadedPlan| {
            plan.cached.kind.serves_runs()
                && plan.steps_before_search != Some(0)
                && is_wanted(plan.compiled())
        };
        let position = self.loaded.iter().position(serves);
        position.inspect(|&position| self.turn_to(position)).is_some()
    }

    /// As [`select`](Self::select), where no other plan can be made.
    fn select_only(&mut self, given: RunInputs<'_>, is_attached: bool) -> Result<()> {
        let Some(position) = self.loaded.iter().position(|plan| plan.is_attached() == is_attached) else {
            return Err(invalid!("the only plan uses its sink's queues and arrays, so launch it instead"));
        };
        let ports = &self.loaded[position].compiled().inputs;
        if !given.fits(ports) {
            given.check(ports)?;
        }
        self.turn_to(position);
        Ok(())
    }

    fn turn_to(&mut self, position: usize) {
        if position > 0 {
            self.loaded[..=position].rotate_right(1);
            self.shared.cache.touch(&self.latest().cached);
            self.turn += 1;
        }
    }

    /// The shapes that bare slices are taken to have.
    fn latest_inputs(&self) -> &[Port] {
        self.used().map_or(&[], |compiled| &compiled.inputs)
    }

    fn add(&mut self, streams: &mut Reservation, given: RunInputs<'_>, kind: PlanKind) -> Result<()> {
        let request = Request { given, latest: self.latest_inputs(), stream_limit: streams.limit(), kind };
        let cached = self.shared.plan_for(request)?;
        self.load(streams, cached)
    }

    pub fn load(&mut self, streams: &mut Reservation, cached: Arc<CachedPlan>) -> Result<()> {
        let (shared, compiled) = (&*self.shared, &cached.compiled);
        let mut closures = compiled.closures.clone();
        self.draws.link(&mut closures);
        let sink = shared.attached_sink().filter(|_| cached.kind == PlanKind::Attached);
        let sink = sink.map(|(shared, ports)| (self.sink.as_ref().unwrap_or(shared), ports));
        if let Some((sink, ports)) = sink {
            closures.extend(sink.closures(ports, &shared.device, &self.notes)?);
        }
        let fetches =
            Fetches::watch(compiled, &mut closures, sink.and_then(|(sink, _)| sink.queue()), &self.notes)?;
        let linked = LinkedPlan::new(Arc::clone(compiled), closures)?;
        let loaded = shared.device.backend()?.load(streams, linked, shared.options.backend)?;

        let steps = WORK_BEFORE_SEARCH / compiled.plan.graph().total_cost().max(1);
        let steps_before_search = (cached.kind == PlanKind::Quick).then_some(steps.max(2));
        shared.cache.touch(&cached);
        self.loaded.retain(|plan| !plan.cached.is_evicted());
        self.loaded.insert(0, LoadedPlan { cached, loaded, fetches, steps_before_search });
        self.turn += 1;
        let is_limited = shared.options.further_plans.is_none() && !matches!(shared.target, Target::Cpu(_));
        if is_limited && self.loaded.len() > LOADED_OFF_THE_CPU {
            let stalest = self.loaded.iter().rposition(|plan| !plan.is_attached());
            self.loaded.remove(stalest.expect("only one plan is attached"));
        }
        Ok(())
    }
}
