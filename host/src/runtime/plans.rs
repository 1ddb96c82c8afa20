//! The plans that one executable has loaded, and the streams that they all run on.

use std::sync::Arc;

use super::fetches::Fetches;
use super::inputs::RunInputs;
use super::shared::{Request, Shared};
use super::shrink::ShrinkPolicy;
use super::sink::EndReason;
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
    /// The latest comes first. They are dropped before the streams.
    loaded: Vec<LoadedPlan>,
    streams: Reservation,
    pub shared: Arc<Shared>,
    pub end_reason: EndReason,
    /// Counts the changes of the latest plan.
    pub turn: u64,
    /// For the staging that the plans hold.
    shrink: ShrinkPolicy,
}

impl Plans {
    /// Loads `first`.
    pub fn new(shared: Arc<Shared>, first: Arc<CachedPlan>) -> Result<Self> {
        let streams = Reservation::new(&shared.device);
        let mut plans = Self {
            loaded: Vec::new(),
            streams,
            shared,
            end_reason: EndReason::default(),
            turn: 0,
            shrink: ShrinkPolicy::new(),
        };
        plans.load(first).map(|()| plans)
    }

    /// The same latest plan and the same one to launch, on streams of their own.
    pub fn fork(&self) -> Result<Self> {
        let attached = self.loaded.iter().find(|plan| plan.is_attached());
        let first = attached.unwrap_or(self.latest());
        let mut fork = Self::new(Arc::clone(&self.shared), Arc::clone(&first.cached))?;
        if !std::ptr::eq(first, self.latest()) {
            fork.load(Arc::clone(&self.latest().cached))?;
        }
        Ok(fork)
    }

    pub fn latest(&self) -> &LoadedPlan {
        &self.loaded[0]
    }

    pub fn latest_mut(&mut self) -> &mut LoadedPlan {
        &mut self.loaded[0]
    }

    /// The arena that the latest plan needs. A trial never runs.
    pub fn arena_bytes(&self) -> u64 {
        if self.is_on_trial() { 0 } else { self.latest().compiled().plan.arena_bytes() }
    }

    fn is_on_trial(&self) -> bool {
        self.latest().cached.kind == PlanKind::Trial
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
    pub fn select(&mut self, given: RunInputs<'_>, is_launch: bool) -> Result<()> {
        let is_attached = is_launch && self.shared.sink_ports.is_some();
        if is_attached || self.shared.source.is_none() {
            return self.select_only(given, is_attached);
        }
        let serves = |plan: &LoadedPlan| self.shared.serves(&plan.cached, given, self.latest_inputs());
        let Some(position) = self.loaded.iter().position(serves) else {
            return self.add(given, PlanKind::Quick);
        };
        self.turn_to(position);
        if self.latest_mut().steps_before_search.take_if(|left| *left == 0).is_some() {
            // The quick plan is as right as ever if this fails, as it may for want of memory.
            _ = self.add(given, PlanKind::Thorough);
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
        if self.is_on_trial() { &[] } else { &self.latest().compiled().inputs }
    }

    fn add(&mut self, given: RunInputs<'_>, kind: PlanKind) -> Result<()> {
        let stream_limit = (self.streams.len() + self.shared.device.available_streams()).max(1);
        let request = Request {
            given,
            latest: self.latest_inputs(),
            state: &self.latest().compiled().state,
            stream_limit,
            kind,
        };
        let cached = self.shared.plan_for(request)?;
        self.load(cached)
    }

    fn load(&mut self, cached: Arc<CachedPlan>) -> Result<()> {
        let (shared, compiled) = (&*self.shared, &cached.compiled);
        let mut closures = compiled.closures.clone();
        let sink = shared.attached_sink().filter(|_| cached.kind == PlanKind::Attached);
        if let Some((sink, ports)) = sink {
            closures.extend(sink.closures(ports, &shared.device, &self.end_reason)?);
        }
        let fetches = Fetches::watch(
            compiled,
            &mut closures,
            sink.and_then(|(sink, _)| sink.queue()),
            &self.end_reason,
        )?;
        let linked = LinkedPlan::new(Arc::clone(compiled), closures)?;
        let loaded = shared.device.backend()?.load(&mut self.streams, linked, shared.options.backend)?;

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
