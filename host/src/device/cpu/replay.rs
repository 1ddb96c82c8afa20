//! A plan whose streams' threads run the kernels themselves.

use std::sync::Arc;

use anabranch_core::{BufferId, KernelId, StreamId};

use crate::device::Device;
use crate::device::backend::{Buffers, Identity, Launch, Loaded, Ports};
use crate::device::hosted::{Code, Memory, Status};
use crate::device::reservation::Reservation;
use crate::device::threads::{Kernels, Replayer, Threads};
use crate::error::Result;
use crate::plan::Plan;

pub(super) struct LoadedPlan {
    replayer: Replayer<Memory>,
    device: Identity,
    _reservation: Reservation,
}

impl LoadedPlan {
    pub fn new(
        device: &Device,
        threads: &Threads,
        identity: Identity,
        plan: Arc<Plan>,
        code: Code,
    ) -> Result<Self> {
        let streams = plan.streams().max(1);
        let memory = Memory::new(plan, code)?;
        // The caller's own thread is stream 0.
        let reservation = Reservation::new(device, streams, streams - 1)?;
        let replayer = Replayer::new(memory, threads.lanes_of(&reservation.streams)?, identity);
        Ok(Self { replayer, device: identity, _reservation: reservation })
    }
}

impl Loaded for LoadedPlan {
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        self.device.check_caller()?;
        self.replayer.kernels().bind(ports, buffers)?;
        // SAFETY: the buffers are borrowed for all of this call, and the caller vouches for the state.
        unsafe { self.replayer.run(launch) }
    }
}

impl Kernels for Memory {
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
