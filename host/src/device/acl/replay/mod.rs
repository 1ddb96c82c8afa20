//! Launches a plan's kernels, and chooses its form.

mod chunks;
mod reports;
mod slots;
mod stored;
mod switch_loop;

use std::sync::Arc;

use anabranch_core::{KernelId, StreamId};
use chunks::ChunkQueue;
use reports::Reports;
use stored::StoredStep;

use super::driver::Card;
use crate::compile::CompiledPlan;
use crate::device::LoopForm;
use crate::device::accelerator::{CapturedStep, Dispatcher, Feed, RingOptions, Stream, VendorKernels};
use crate::device::backend::BackendOptions;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::targets::acl::Kernel;

pub(super) struct LoadedKernels {
    card: Arc<Card>,
    reports: Arc<Reports>,
    wants_switch: bool,
}

impl LoadedKernels {
    pub fn new(card: &Arc<Card>, compiled: &CompiledPlan, options: BackendOptions) -> Result<Self> {
        let reports = Arc::new(Reports::new(&(Arc::clone(card) as _), compiled)?);
        Ok(Self { card: Arc::clone(card), reports, wants_switch: options.uses_device_loop.unwrap_or(false) })
    }
}

impl VendorKernels for LoadedKernels {
    unsafe fn issue(
        &self,
        dispatcher: &Dispatcher,
        target: &Stream,
        _: StreamId,
        kernel: KernelId,
    ) -> Result<()> {
        let (accesses, addresses) = (dispatcher.accesses(kernel), dispatcher.addresses(kernel));
        match Kernel::of(dispatcher.linked.op(kernel)).expect("the kernel was lowered for this device") {
            Kernel::Call { call, workspace } => {
                let range = |at: usize| addresses[at]..addresses[at] + accesses[at].region().bytes();
                let workspace = workspace.map_or(0..0, range);
                // SAFETY: the caller lends the kernel's buffers, the workspace among them.
                unsafe { self.card.queue_call(call, target, &|access| addresses[access], workspace) }
            }
            // SAFETY: the caller lends the kernel's word, and the dispatcher that holds the reports.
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
        let tries_switch = plan.is_loop() && self.wants_switch;
        let no_switch = self.card.lack_of_switch().filter(|_| tries_switch);
        let switch = (tries_switch && no_switch.is_none()).then_some(LoopForm::StreamSwitch);
        let graph = self.card.chip.captures.then_some(LoopForm::GraphReplay);
        if switch.or(graph).is_none() {
            return (Vec::new(), Some(format!("{} cannot capture", self.card.info.name())));
        }
        (switch.into_iter().chain(graph).collect(), no_switch)
    }

    fn ring_options(&self) -> RingOptions {
        // A loop on the device can read only the device's memory.
        RingOptions { uploads_every_batch: self.wants_switch, header_bytes: self.reports.bytes() }
    }

    fn capture(
        &self,
        dispatcher: &Dispatcher,
        feed: Option<&Feed>,
        form: LoopForm,
    ) -> Result<Box<dyn CapturedStep>> {
        let stored = match (form, feed) {
            (LoopForm::StreamSwitch, Some(feed)) => StoredStep::switch_loop(&self.card, feed, &self.reports),
            _ => StoredStep::capture(&self.card, dispatcher, feed, &self.reports),
        };
        Ok(Box::new(ChunkQueue::new(stored?, dispatcher, Arc::clone(&self.reports))?))
    }
}
