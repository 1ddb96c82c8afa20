//! A loaded plan, and the choice of how to replay it: as a loop on the device, as a graph, or kernel by kernel.

mod constants;
mod dispatcher;
mod feed;
mod graphs;
mod ports;
mod ring;
mod staging;
mod vendor;
mod weak_cache;

use std::sync::Arc;

use anabranch_core::StreamId;
pub(super) use constants::Constants;
pub(in crate::device) use dispatcher::Dispatcher;
pub(in crate::device) use feed::Feed;
use graphs::GraphCache;
use ports::HostPorts;
pub(in crate::device) use ring::Ring;
pub(in crate::device) use vendor::{CaptureStreams, CapturedStep, RingOptions, VendorKernels};
pub(in crate::device) use weak_cache::WeakCache;

use super::Accelerator;
use crate::compile::LinkedPlan;
use crate::device::LoopForm;
use crate::device::backend::{BackendOptions, Buffers, Launch, PlanRunner, Ports};
use crate::device::reservation::Reservation;
use crate::device::threads::{Replayer, Worker};
use crate::error::{Result, catching_panics};

/// An executable's plans share its streams. That is sound because a launch borrows the executable, and leaves those
/// streams and their threads idle however it ends, and because a step is captured or bound on streams of its own.
pub(super) struct LoadedPlan {
    graphs: GraphCache,
    dispatcher: Arc<Dispatcher>,
    feed: Option<Arc<Feed>>,
    replayer: Replayer<Arc<Dispatcher>>,
    host_ports: Option<HostPorts>,
    /// This launch's addresses, as [`Dispatcher::bind`] takes them.
    addresses: Vec<u64>,
    /// Of the latest launch. A graph can be neither.
    was_traced_or_shuffled: bool,
    /// Whether the latest launch ran as a graph.
    was_graph: bool,
    /// The thread of stream 0, which runs a feed's fetch. In a stream replay the caller runs that stream instead.
    fetcher: Arc<Worker>,
}

impl LoadedPlan {
    pub fn new(
        owner: &Accelerator,
        reservation: &mut Reservation,
        linked: LinkedPlan,
        options: BackendOptions,
    ) -> Result<Self> {
        let count = linked.plan.streams().max(1);
        let streams = reservation.streams(count)?;
        let queues =
            streams.iter().map(|stream| owner.streams.get(stream.handle()?.get())).collect::<Result<_>>()?;
        let dispatcher = Arc::new(Dispatcher::new(owner, queues, linked, options)?);

        let (forms, obstacle) = match dispatcher.obstacle() {
            Some(obstacle) => (Vec::new(), Some(obstacle)),
            None => dispatcher.vendor.forms(&dispatcher.plan),
        };
        let threads = &owner.streams.threads;
        Ok(Self {
            feed: if forms.is_empty() { None } else { Feed::new(&dispatcher)? },
            graphs: GraphCache::new(forms, obstacle),
            fetcher: threads.worker_of(&streams[0])?,
            replayer: Replayer::new(Arc::clone(&dispatcher), threads, &streams[1..])?,
            host_ports: None,
            addresses: Vec::new(),
            was_traced_or_shuffled: false,
            was_graph: false,
            dispatcher,
        })
    }

    /// # Safety
    ///
    /// As for [`PlanRunner::run`], and the streams are idle. If this fails, the caller waits for them.
    unsafe fn launch(
        &mut self,
        mut ports: Ports<'_, '_>,
        Buffers { state, arena }: Buffers<'_>,
        launch: Launch,
    ) -> Result<u32> {
        let dispatcher = Arc::clone(&self.dispatcher);
        let stream = dispatcher.stream(StreamId::new(0));
        assert!(arena.len() >= dispatcher.plan.arena_bytes());
        self.addresses.clear();
        self.addresses.push(arena.address());
        match &mut ports {
            Ports::Host { inputs, .. } => {
                let own = self.host_ports.take().map_or_else(|| HostPorts::new(&dispatcher, stream), Ok)?;
                let own = self.host_ports.insert(own);
                // SAFETY: the streams are idle.
                unsafe { own.upload(stream, inputs) }?;
                self.addresses.extend(own.addresses());
            }
            Ports::Device { inputs, outputs } => {
                for tensor in inputs.iter().chain(*outputs) {
                    self.addresses.push(tensor.address_to_use()?);
                }
            }
        }
        self.addresses.extend(state.iter().map(|tensor| tensor.handle().0));
        dispatcher.status.reset();
        // SAFETY: the dispatcher outlives the launch.
        unsafe { dispatcher.vendor.reset(stream, self.feed.is_some()) }?;

        self.was_traced_or_shuffled = launch.tracer.is_some() || launch.shuffle.is_some();
        let capture = |form| {
            dispatcher.bind(&self.addresses);
            // SAFETY: the buffers are borrowed for this launch, which has queued no kernel yet.
            unsafe { dispatcher.vendor.warm_up(&dispatcher, stream) }?;
            dispatcher.vendor.capture(&dispatcher, self.feed.as_deref(), form)
        };
        let graph =
            if self.was_traced_or_shuffled { None } else { self.graphs.choose(&self.addresses, capture) };
        self.was_graph = graph.is_some();
        let steps = if let Some(graph) = graph {
            // A wait for an event from outside cannot be a node of a loop, so it holds the whole graph.
            launch.before_update.as_ref().map(|copied| copied.wait_ignoring_failure(None)).transpose()?;
            let steps = if dispatcher.plan.is_loop() { launch.steps } else { 1 };
            // SAFETY: the graph was captured for these very addresses, which are borrowed until the streams are idle.
            unsafe {
                match &self.feed {
                    Some(feed) => feed.run(graph, &self.fetcher, steps),
                    None => graph.launch(stream).map(|()| 1),
                }
            }?
        } else {
            dispatcher.bind(&self.addresses);
            stream.synchronize()?;
            // SAFETY: the host's kernels work on copies, so no device memory is ever borrowed.
            unsafe { self.replayer.run(launch) }?
        };
        match (&mut self.host_ports, ports) {
            // SAFETY: the upload was on this stream.
            (Some(own), Ports::Host { outputs, .. }) => unsafe { own.download(stream, outputs) }?,
            _ => stream.synchronize()?,
        }
        dispatcher.vendor.fault(&dispatcher.plan).map_or(Ok(steps), Err)
    }
}

impl PlanRunner for LoadedPlan {
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        // SAFETY: the caller vouches for the state. A launch that succeeds leaves the streams idle, and one that fails
        // or panics is waited for here.
        let outcome = catching_panics(|| unsafe { self.launch(ports, buffers, launch) });
        outcome.inspect_err(|_| self.dispatcher.streams().for_each(|stream| _ = stream.sync_then(Ok(()))))
    }

    fn fetched(&self, step: u32) -> Option<Vec<Vec<u8>>> {
        let ring = self.feed.as_ref().filter(|_| self.was_graph)?.batches.as_ref()?;
        // SAFETY: a launch borrows `self` mutably.
        Some(unsafe { ring.copy_slot(step) })
    }

    fn staging_bytes(&self) -> u64 {
        self.host_ports.as_ref().map_or(0, HostPorts::bytes)
    }

    fn release_staging(&mut self) {
        self.graphs.clear();
        self.host_ports = None;
    }

    fn form(&self) -> Option<(LoopForm, Option<&str>)> {
        Some(match self.graphs.form() {
            (form, _) if self.was_traced_or_shuffled && form != LoopForm::StreamReplay => {
                (LoopForm::StreamReplay, Some("a graph cannot be traced or shuffled"))
            }
            chosen => chosen,
        })
    }
}
