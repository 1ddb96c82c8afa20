//! The plans that an executable and its forks share. Those that have gone unused for longest give way.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::CompiledPlan;
use crate::sync::{Mutex, lock};

/// By default, the cache holds so many bytes beyond what its largest plan needs alone, within these counts of plans.
const DEFAULT_BYTES: u64 = 16 << 20;
const DEFAULT_COUNTS: [usize; 2] = [4, 1024];

/// Why a plan was made, which decides how long it is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PlanKind {
    /// For made-up lengths, to check the model and pack its weights. The first real plan replaces it.
    Trial,
    /// For a new shape. A thorough one replaces it if the shape keeps coming.
    Quick,
    Thorough,
    /// It uses the sink's containers. It is the only plan to launch, and is always kept.
    Attached,
}

impl PlanKind {
    pub fn serves_runs(self) -> bool {
        matches!(self, Self::Quick | Self::Thorough)
    }
}

pub(crate) struct CachedPlan {
    pub compiled: Arc<CompiledPlan>,
    pub kind: PlanKind,
    /// The bytes of its tables, and of those with its constants.
    table_bytes: u64,
    total_bytes: u64,
    /// The cache's clock when an executable last turned to it.
    last_used: AtomicU64,
    is_evicted: AtomicBool,
}

impl CachedPlan {
    /// Whether the cache has let go of it, as executables then should.
    pub fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }
}

pub(crate) struct PlanCache {
    contents: Mutex<Contents>,
    /// `None` for the default.
    capacity: Option<usize>,
    clock: AtomicU64,
    made: AtomicU64,
}

impl PlanCache {
    pub fn new(capacity: Option<usize>) -> Self {
        Self { contents: Mutex::default(), capacity, clock: AtomicU64::new(0), made: AtomicU64::new(0) }
    }

    pub fn plans(&self) -> Vec<Arc<CachedPlan>> {
        lock(&self.contents).plans.clone()
    }

    /// How many plans it has been given.
    pub fn made(&self) -> u64 {
        self.made.load(Relaxed)
    }

    pub fn find(&self, is_wanted: impl Fn(&CachedPlan) -> bool) -> Option<Arc<CachedPlan>> {
        lock(&self.contents).plans.iter().find(|plan| is_wanted(plan)).cloned()
    }

    /// Notes a use of `plan`.
    pub fn touch(&self, plan: &CachedPlan) {
        plan.last_used.store(self.clock.fetch_add(1, Relaxed), Relaxed);
    }

    /// Notes that `plan` is still in use, with no write unless other plans have been used since.
    pub fn refresh(&self, plan: &CachedPlan) {
        let now = self.clock.load(Relaxed);
        if plan.last_used.load(Relaxed) + 1 < now {
            plan.last_used.store(now - 1, Relaxed);
        }
    }

    /// Adds a plan, in the place of any trial and of any plan that it `replaces`. If another thread has meanwhile added
    /// one that `is_wanted`, returns that instead.
    pub fn insert(
        &self,
        compiled: CompiledPlan,
        kind: PlanKind,
        is_wanted: impl Fn(&CachedPlan) -> bool,
        replaces: impl Fn(&CachedPlan) -> bool,
    ) -> Arc<CachedPlan> {
        self.made.fetch_add(1, Relaxed);
        let table_bytes = compiled.table_bytes();
        let new = Arc::new(CachedPlan {
            table_bytes,
            total_bytes: table_bytes + weights(&compiled).map(|(_, bytes)| bytes).sum::<u64>(),
            compiled: Arc::new(compiled),
            kind,
            last_used: AtomicU64::new(0),
            is_evicted: AtomicBool::new(false),
        });
        self.touch(&new);

        // These are freed once the lock is released.
        let mut evicted = Vec::new();
        let mut contents = lock(&self.contents);
        if let Some(known) = contents.plans.iter().find(|known| is_wanted(known)) {
            return Arc::clone(known);
        }
        while let Some(old) =
            contents.plans.iter().position(|old| old.kind == PlanKind::Trial || replaces(old))
        {
            evicted.push(contents.remove(old));
        }
        contents.push(Arc::clone(&new));
        while let Some(stalest) = self.is_overfull(&contents).then(|| contents.stalest()).flatten() {
            evicted.push(contents.remove(stalest));
        }
        new
    }

    fn is_overfull(&self, Contents { plans, bytes, .. }: &Contents) -> bool {
        if let Some(capacity) = self.capacity {
            return plans.len() > capacity;
        }
        let [fewest, most] = DEFAULT_COUNTS;
        let largest = plans.iter().map(|plan| plan.total_bytes).max().unwrap_or(0);
        plans.len() > most || (plans.len() > fewest && *bytes > largest + DEFAULT_BYTES)
    }
}

#[derive(Default)]
struct Contents {
    /// The newest is last.
    plans: Vec<Arc<CachedPlan>>,
    /// How many times the plans use each constant, by its id.
    uses: HashMap<u64, usize>,
    /// Of the plans' tables, and of each constant once.
    bytes: u64,
}

impl Contents {
    fn push(&mut self, plan: Arc<CachedPlan>) {
        self.bytes += plan.table_bytes;
        for (id, bytes) in weights(&plan.compiled) {
            let uses = self.uses.entry(id).or_default();
            self.bytes += if *uses == 0 { bytes } else { 0 };
            *uses += 1;
        }
        self.plans.push(plan);
    }

    fn remove(&mut self, position: usize) -> Arc<CachedPlan> {
        let plan = self.plans.remove(position);
        plan.is_evicted.store(true, Relaxed);
        self.bytes -= plan.table_bytes;
        for (id, bytes) in weights(&plan.compiled) {
            let uses = self.uses.get_mut(&id).expect("it was counted when the plan came");
            *uses -= 1;
            if *uses == 0 {
                self.uses.remove(&id);
                self.bytes -= bytes;
            }
        }
        plan
    }

    /// The position of the plan to give way, which is never the newest.
    fn stalest(&self) -> Option<usize> {
        let older = self.plans[..self.plans.len() - 1].iter().enumerate();
        let candidates = older.filter(|(_, plan)| plan.kind != PlanKind::Attached);
        candidates.min_by_key(|(_, plan)| plan.last_used.load(Relaxed)).map(|(position, _)| position)
    }
}

/// The id and the bytes of the elements behind each of a plan's constants.
fn weights(plan: &CompiledPlan) -> impl Iterator<Item = (u64, u64)> {
    plan.constants().map(|constant| (constant.owner().id(), constant.ty().bytes() as u64))
}
