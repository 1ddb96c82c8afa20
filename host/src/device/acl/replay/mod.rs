//! Launches a plan's kernels, and chooses its form.

mod boxes;
mod chunks;
mod replayed;
mod reports;
mod switched;

use std::sync::Arc;

use anabranch_core::{KernelId, StreamId};
use chunks::Chunked;
use replayed::Replayed;
use reports::Reports;
use switched::Switched;

use super::driver::{Card, Workspace};
use crate::compile::CompiledPlan;
use crate::device::LoopForm;
use crate::device::accelerator::{Captured, Engine, Feed, Native, RingNeeds, Stream};
use crate::device::backend::BackendOptions;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::targets::acl::Kernel;

/// A batch this large is uploaded beside the step before, and not in its own.
const UPLOADED_BYTES: usize = 256 << 10;

pub(super) struct Kernels {
    card: Arc<Card>,
    reports: Arc<Reports>,
    wants_switch: bool,
}

impl Kernels {
    pub fn new(card: &Arc<Card>, code: &CompiledPlan, tuning: BackendOptions) -> Result<Self> {
        let reports = Arc::new(Reports::new(&(Arc::clone(card) as _), code)?);
        Ok(Self { card: Arc::clone(card), reports, wants_switch: tuning.uses_device_loop.unwrap_or(false) })
    }
}

impl Native for Kernels {
    unsafe fn issue(&self, engine: &Engine, target: &Stream, _: StreamId, kernel: KernelId) -> Result<()> {
        let (accesses, addresses) = (engine.accesses(kernel), engine.addresses(kernel));
        match Kernel::of(engine.code.op(kernel)).expect("the kernel was lowered for this device") {
            Kernel::Call { call, workspace } => {
                let (address, bytes) =
                    workspace.map_or((0, 0), |at| (addresses[at], accesses[at].region().bytes()));
                // SAFETY: the caller lends the kernel's buffers, the workspace among them.
                unsafe {
                    self.card.queue_call(
                        call,
                        target,
                        &|access| addresses[access],
                        Workspace { address, bytes },
                    )
                }
            }
            // SAFETY: the caller lends the kernel's word, and the engine that holds the reports.
            Kernel::Report(_) => unsafe { self.reports.send(target, kernel, addresses[0]) },
        }
    }

    unsafe fn reset(&self, _: &Stream, _: bool) -> Result<()> {
        self.reports.clear();
        Ok(())
    }

    fn fault(&self, plan: &Plan) -> Option<Error> {
        self.reports.latest_fault(plan)
    }

    fn forms(&self, plan: &Plan) -> (Vec<LoopForm>, Option<String>) {
        let no_capture =
            (!self.card.chip.captures).then(|| format!("{} cannot capture", self.card.info.name()));
        let no_switch = (plan.is_loop() && self.wants_switch).then(|| self.card.lack_of_switch());
        match (no_switch, no_capture) {
            (Some(None), None) => (vec![LoopForm::StreamSwitch, LoopForm::GraphReplay], None),
            (Some(None), Some(_)) => (vec![LoopForm::StreamSwitch], None),
            (no_switch, None) => (vec![LoopForm::GraphReplay], no_switch.flatten()),
            (_, no_capture) => (Vec::new(), no_capture),
        }
    }

    fn ring_needs(&self) -> RingNeeds {
        // A loop on the device can read only the device's memory.
        RingNeeds {
            uploaded_bytes: if self.wants_switch { 0 } else { UPLOADED_BYTES },
            header_bytes: self.reports.bytes(),
        }
    }

    fn capture(
        &self,
        engine: &Arc<Engine>,
        feed: Option<&Feed>,
        form: LoopForm,
    ) -> Result<Box<dyn Captured>> {
        let (card, reports) = (&self.card, Arc::clone(&self.reports));
        Ok(match (form, feed) {
            (LoopForm::StreamSwitch, Some(feed)) => {
                Box::new(Chunked::new(Switched::build(card, feed, &reports)?, engine, reports)?)
            }
            _ => Box::new(Chunked::new(Replayed::capture(card, engine, feed, &reports)?, engine, reports)?),
        })
    }
}
