//! A loaded plan, and the choice of how to replay it: as a loop on the device, as a graph, or kernel by kernel.

mod constants;
mod engine;
mod feed;
mod graphs;
mod native;
mod packing;
mod ports;
mod ring;
mod weak_cache;

use std::sync::Arc;

use anabranch_core::StreamId;
pub(super) use constants::Constants;
pub(in crate::device) use engine::Engine;
pub(in crate::device) use feed::Feed;
use graphs::Graphs;
pub(in crate::device) use native::{Captured, Native, Recorder, RingNeeds};
use ports::HostPorts;
pub(in crate::device) use ring::Ring;
pub(in crate::device) use weak_cache::WeakCache;

use super::Accelerator;
use crate::compile::LinkedPlan;
use crate::device::LoopForm;
use crate::device::backend::{BackendOptions, Buffers, Launch, PlanRunner, Ports};
use crate::device::reservation::Reservation;
use crate::device::threads::{Replayer, Worker};
use crate::error::{Result, catching_panics};

pub(super) struct LoadedPlan {
    graphs: Graphs,
    engine: Arc<Engine>,
    feed: Option<Arc<Feed>>,
    replayer: Replayer<Arc<Engine>>,
    host_ports: Option<HostPorts>,
    /// This launch's addresses, as [`Engine::bind`] takes them.
    addresses: Vec<u64>,
    /// Whether the latest launch was traced or shuffled, which a graph cannot be.
    was_inspected: bool,
    /// Whether it ran as a graph.
    was_graph: bool,
    /// The thread of stream 0, whose part in a stream replay the caller takes.
    fetcher: Arc<Worker>,
}

impl LoadedPlan {
    pub fn new(
        owner: &Accelerator,
        reservation: &mut Reservation,
        linked: LinkedPlan,
        tuning: BackendOptions,
    ) -> Result<Self> {
        let count = linked.plan.streams().max(1);
        let streams = reservation.streams(count)?;
        let queues =
            streams.iter().map(|stream| owner.streams.get(stream.handle()?.get())).collect::<Result<_>>()?;
        let engine = Arc::new(Engine::new(owner, queues, linked, tuning)?);

        let (forms, obstacle) = engine
            .obstacle()
            .map_or_else(|| engine.native.forms(&engine.plan), |why| (Vec::new(), Some(why)));
        let threads = &owner.streams.threads;
        Ok(Self {
            feed: if forms.is_empty() { None } else { Feed::new(&engine)? },
            graphs: Graphs::new(forms, obstacle),
            fetcher: threads.worker_of(&streams[0])?,
            replayer: Replayer::new(Arc::clone(&engine), threads, &streams[1..])?,
            host_ports: None,
            addresses: Vec::new(),
            was_inspected: false,
            was_graph: false,
            engine,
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
        let engine = Arc::clone(&self.engine);
        let stream = engine.stream(StreamId::new(0));
        assert!(arena.len() >= engine.plan.arena_bytes());
        self.addresses.clear();
        self.addresses.push(arena.address());
        match &mut ports {
            Ports::Host { inputs, .. } => {
                let own = self.host_ports.take().map_or_else(|| HostPorts::new(&engine, stream), Ok)?;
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
        engine.status.reset();
        // SAFETY: the engine outlasts the launch.
        unsafe { engine.native.reset(stream, self.feed.is_some()) }?;

        self.was_inspected = launch.tracer.is_some() || launch.shuffle.is_some();
        let capture = |form| {
            engine.bind(&self.addresses);
            // SAFETY: the buffers are borrowed for this launch, which has queued no kernel yet.
            unsafe { engine.native.warm_up(&engine, stream) }?;
            engine.native.capture(&engine, self.feed.as_deref(), form)
        };
        let graph = if self.was_inspected { None } else { self.graphs.choose(&self.addresses, capture) };
        self.was_graph = graph.is_some();
        let steps = if let Some(graph) = graph {
            // A wait for an event from outside cannot be a node of a loop, so it holds the whole graph.
            launch.before_update.as_ref().map(|copied| copied.wait_ignoring_failure(None)).transpose()?;
            let steps = if engine.plan.is_loop() { launch.steps } else { 1 };
            // SAFETY: the graph was captured for these very addresses, which are borrowed until the streams are idle.
            unsafe {
                match &self.feed {
                    Some(feed) => feed.run(graph, &self.fetcher, steps),
                    None => graph.launch(stream).map(|()| 1),
                }
            }?
        } else {
            engine.bind(&self.addresses);
            stream.synchronize()?;
            // SAFETY: the host's kernels work on copies, so no device memory is ever borrowed.
            unsafe { self.replayer.run(launch) }?
        };
        match (&mut self.host_ports, ports) {
            // SAFETY: the upload was on this stream.
            (Some(own), Ports::Host { outputs, .. }) => unsafe { own.download(stream, outputs) }?,
            _ => stream.synchronize()?,
        }
        engine.native.fault(&engine.plan).map_or(Ok(steps), Err)
    }
}

impl PlanRunner for LoadedPlan {
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        // SAFETY: the caller vouches for the state. A launch that succeeds leaves the streams idle, and one that fails
        // or panics is waited for here.
        let outcome = catching_panics(|| unsafe { self.launch(ports, buffers, launch) });
        outcome.inspect_err(|_| self.engine.streams().for_each(|stream| _ = stream.sync_then(Ok(()))))
    }

    fn fetched(&self, step: u32) -> Option<Vec<Vec<u8>>> {
        let ring = self.feed.as_ref().filter(|_| self.was_graph)?.batches.as_ref()?;
        // SAFETY: a launch borrows `self` mutably.
        Some(unsafe { ring.copies(step) })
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
            (form, _) if self.was_inspected && form != LoopForm::StreamReplay => {
                (LoopForm::StreamReplay, Some("a graph cannot be traced or shuffled"))
            }
            chosen => chosen,
        })
    }
}
