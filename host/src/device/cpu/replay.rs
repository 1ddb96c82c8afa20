//! A plan whose streams' threads run the kernels themselves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_core::{BufferId, KernelId, StreamId};

use super::pace::Pace;
use crate::compile::LinkedPlan;
use crate::device::backend::{Buffers, DeviceId, Launch, PlanRunner, Ports};
use crate::device::host::HostPlan;
use crate::device::reservation::Reservation;
use crate::device::threads::{KernelLauncher, Replayer, Threads};
use crate::error::Result;
use crate::lower::Status;
use crate::plan::Plan;

pub(super) struct LoadedPlan {
    replayer: Replayer<HostPlan>,
    device: DeviceId,
    /// `None` unless the streams may share threads.
    pace: Option<Pace>,
    cores: usize,
}

impl LoadedPlan {
    pub fn new(
        reservation: &mut Reservation,
        threads: &Threads,
        identity: DeviceId,
        linked: LinkedPlan,
        cores: usize,
    ) -> Result<Self> {
        let streams = linked.plan.streams().max(1);
        let may_share = linked.is_pure && !linked.plan.is_loop() && streams > 1;
        let pace = may_share.then(|| Pace::new(Duration::from_nanos(linked.plan.graph().total_cost())));
        let memory = HostPlan::new(linked)?;
        // The caller's own thread is stream 0.
        let lanes = threads.workers_of(reservation.reserve(streams, streams - 1)?)?;
        Ok(Self { replayer: Replayer::new(memory, lanes, identity), device: identity, pace, cores })
    }
}

impl PlanRunner for LoadedPlan {
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        self.device.check_no_reentry()?;
        self.replayer.kernels().bind(ports, buffers)?;
        // A trace is to show each stream on its own.
        let Some(pace) = self.pace.as_mut().filter(|_| launch.tracer.is_none() && launch.shuffle.is_none())
        else {
            // SAFETY: the buffers are borrowed for all of this call, and the caller vouches for the state.
            return unsafe { self.replayer.run(launch) };
        };
        let (start, threads) = (Instant::now(), if pace.is_alone { 1 } else { self.cores });
        // SAFETY: likewise.
        unsafe { self.replayer.run_on(threads, launch) }.inspect(|_| pace.note(start.elapsed()))
    }
}

impl KernelLauncher for HostPlan {
    fn plan(&self) -> &Arc<Plan> {
        self.plan()
    }

    fn status(&self) -> &Status {
        &self.status
    }

    unsafe fn launch(&self, _: StreamId, kernel: KernelId, _: bool) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.launch(kernel) }
    }

    unsafe fn launch_all(&self, kernels: impl Iterator<Item = KernelId>) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.launch_all(kernels) }
    }

    unsafe fn poison(&self, _: StreamId, buffer: BufferId) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.poison(buffer) };
        Ok(())
    }
}
