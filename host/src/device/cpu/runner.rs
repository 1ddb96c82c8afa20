//! Runs a plan on as many threads as pay.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::Cpu;
use crate::compile::LinkedPlan;
use crate::device::Reservation;
use crate::device::backend::{Buffers, Launch, PlanRunner, Ports};
use crate::device::host::{HostPlan, KernelLauncher};
use crate::device::thread_tuner::ThreadTuner;
use crate::device::threads::Replayer;
use crate::error::Result;

/// Divides the cores among the runs that a device has in progress. A thread beyond the cores would only make the
/// others of its run spin while it waits for one.
#[repr(align(128))] // Every fork writes the count, so nothing else shares its cache line.
pub(super) struct Cores {
    count: usize,
    runs: AtomicUsize,
}

impl Cores {
    pub fn new(count: usize) -> Self {
        Self { count, runs: AtomicUsize::new(0) }
    }

    /// Calls `run`, which does not unwind, with its share of the cores. This never waits.
    fn share<T>(&self, run: impl FnOnce(usize) -> T) -> T {
        let runs = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
        let outcome = run((self.count / runs).max(1));
        self.runs.fetch_sub(1, Ordering::Relaxed);
        outcome
    }
}

pub(super) struct CpuRunner {
    replayer: Replayer<HostPlan>,
    /// `None` if each stream needs a thread of its own.
    tuner: Option<ThreadTuner>,
    cores: Arc<Cores>,
}

impl CpuRunner {
    pub fn new(cpu: &Cpu, reservation: &mut Reservation, linked: LinkedPlan) -> Result<Self> {
        let streams = linked.plan.streams().max(1);
        let can_block = linked.kernels().any(|kernel| linked.is_blocking(kernel));
        let may_share_threads = linked.is_pure && !can_block && !linked.plan.is_loop() && streams > 1;
        let estimate = Duration::from_nanos(linked.plan.graph().total_cost());
        let plan = HostPlan::new(linked)?;
        Ok(Self {
            replayer: Replayer::new(plan, &cpu.threads, reservation.streams_beside_caller(streams)?)?,
            tuner: may_share_threads.then(|| reservation.tuners.for_plan(estimate)),
            cores: Arc::clone(&cpu.cores),
        })
    }
}

impl PlanRunner for CpuRunner {
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        self.replayer.kernels().bind(ports, buffers)?;
        // A trace is to show each stream on its own.
        let is_inspected = launch.tracer.is_some() || launch.shuffle.is_some();
        let Some(tuner) = self.tuner.as_mut().filter(|_| !is_inspected) else {
            // SAFETY: the buffers are borrowed for all of this call, and the caller vouches for the state.
            return unsafe { self.replayer.run(launch) };
        };
        let usable_cores = self.cores.count.min(self.replayer.kernels().plan().streams());
        self.cores.share(|cores| {
            let threads = if tuner.is_serial() { 1 } else { cores };
            let start = Instant::now();
            // SAFETY: likewise.
            let steps = unsafe { self.replayer.run_on(threads, launch) }?;
            // A run that other runs have crowded says nothing about either mode.
            if cores >= usable_cores {
                tuner.note(start.elapsed());
            }
            Ok(steps)
        })
    }
}

#[test]
fn runs_in_progress_divide_the_cores_and_give_them_back() {
    let cores = Cores::new(2);
    assert_eq!(
        cores.share(|first| cores.share(|second| cores.share(|third| [first, second, third]))),
        [2, 1, 1]
    );
    assert_eq!(cores.share(|alone| alone), 2);
}
