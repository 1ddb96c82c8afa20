//! The plans that an executable and its forks share. Those that have gone unused for longest give way.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::CompiledPlan;
use crate::sync::{Mutex, lock};

/// By default, the cache keeps as many plans as fit in so many bytes, within these counts.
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
    /// What dropping it would free.
    pub bytes: u64,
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
    plans: Mutex<Vec<Arc<CachedPlan>>>,
    /// `None` for the default.
    capacity: Option<usize>,
    clock: AtomicU64,
    made: AtomicU64,
}

impl PlanCache {
    pub fn new(capacity: Option<usize>) -> Self {
        Self { plans: Mutex::default(), capacity, clock: AtomicU64::new(0), made: AtomicU64::new(0) }
    }

    pub fn plans(&self) -> Vec<Arc<CachedPlan>> {
        lock(&self.plans).clone()
    }

    /// How many plans it has been given.
    pub fn made(&self) -> u64 {
        self.made.load(Relaxed)
    }

    pub fn find(&self, is_wanted: impl Fn(&CachedPlan) -> bool) -> Option<Arc<CachedPlan>> {
        lock(&self.plans).iter().find(|plan| is_wanted(plan)).cloned()
    }

    /// Notes a use of `plan`.
    pub fn touch(&self, plan: &CachedPlan) {
        plan.last_used.store(self.clock.fetch_add(1, Relaxed), Relaxed);
    }

    /// Adds a plan, in the place of any trial and of any plan that it `replaces`.
    pub fn insert(
        &self,
        compiled: CompiledPlan,
        kind: PlanKind,
        replaces: impl Fn(&CachedPlan) -> bool,
    ) -> Arc<CachedPlan> {
        let is_first = self.made.fetch_add(1, Relaxed) == 0;
        // The first plan is alone in holding the packed weights, but later ones will share them.
        let bytes = compiled.table_bytes() + if is_first { 0 } else { compiled.unshared_constant_bytes() };
        let (last_used, is_evicted) = (AtomicU64::new(0), AtomicBool::new(false));
        let new = Arc::new(CachedPlan { compiled: Arc::new(compiled), kind, bytes, last_used, is_evicted });
        self.touch(&new);

        let mut plans = lock(&self.plans);
        let mut evicted: Vec<_> =
            plans.extract_if(.., |old| old.kind == PlanKind::Trial || replaces(old)).collect();
        plans.push(Arc::clone(&new));
        while self.is_overfull(&plans) {
            let older = plans[..plans.len() - 1].iter().enumerate();
            let candidates = older.filter(|(_, plan)| plan.kind != PlanKind::Attached);
            let Some((stalest, _)) = candidates.min_by_key(|(_, plan)| plan.last_used.load(Relaxed)) else {
                break;
            };
            evicted.push(plans.remove(stalest));
        }
        drop(plans);
        evicted.iter().for_each(|plan| plan.is_evicted.store(true, Relaxed));
        new
    }

    fn is_overfull(&self, plans: &[Arc<CachedPlan>]) -> bool {
        if let Some(capacity) = self.capacity {
            return plans.len() > capacity;
        }
        let [fewest, most] = DEFAULT_COUNTS;
        let bytes: u64 = plans.iter().map(|plan| plan.bytes).sum();
        plans.len() > most || (plans.len() > fewest && bytes > DEFAULT_BYTES)
    }
}
