//! A loaded plan, and the choice of how to replay it: as a WHILE node, as a graph, or kernel by kernel.

mod capture;
mod constants;
mod engine;
mod feed;
mod mailbox;
mod packing;
mod ports;
mod ring;

use std::sync::Arc;

use anabranch_core::{KernelId, Names, StreamId};
pub(super) use constants::Constants;
use engine::Engine;
use feed::Feed;
use ports::HostPorts;

use super::Cuda;
use super::driver::GraphExec;
use crate::device::backend::{Buffers, Identity, Launch, Loaded, Ports, Tuning};
use crate::device::reservation::Reservation;
use crate::device::threads::{Lane, Replayer};
use crate::device::{Code, Device, LoopForm, Routine};
use crate::error::Result;
use crate::plan::Plan;

/// A graph has its addresses built in, so each set of a caller's tensors needs one. This many are kept.
const GRAPH_LIMIT: usize = 8;

pub(super) struct LoadedPlan {
    /// With the addresses that each was captured for. The latest used comes first.
    graphs: Vec<(Vec<u64>, GraphExec)>,
    engine: Arc<Engine>,
    feed: Option<Arc<Feed>>,
    replayer: Replayer<Arc<Engine>>,
    host_ports: Option<HostPorts>,
    /// This launch's addresses, as [`Engine::bind`] takes them.
    addresses: Vec<u64>,
    form: LoopForm,
    /// Why the form is not a better one.
    fallback: Option<String>,
    /// Whether the latest launch was traced or shuffled, which a graph cannot be.
    was_inspected: bool,
    /// The thread of stream 0, whose part in a stream replay the caller takes.
    fetcher: Arc<Lane>,
    device: Identity,
    _reservation: Reservation,
}

impl LoadedPlan {
    pub fn new(cuda: &Cuda, device: &Device, plan: Arc<Plan>, code: Code, tuning: Tuning) -> Result<Self> {
        let streams = plan.streams().max(1);
        let reservation = Reservation::new(device, streams, streams)?;
        let queues =
            reservation.streams.iter().map(|stream| cuda.queue(stream.raw()?)).collect::<Result<_>>()?;
        let engine = Arc::new(Engine::new(cuda, queues, plan, code, tuning)?);

        let in_rust = engine.code.routines.iter().position(|routine| matches!(routine, Routine::General(_)));
        let (form, fallback) = match in_rust
            .map(|kernel| engine.plan.graph().kernel(KernelId::new(kernel as u32)))
        {
            Some(kernel) => {
                (LoopForm::StreamReplay, Some(format!("{kernel} is Rust code, which a graph cannot hold")))
            }
            None if engine.plan.is_loop() && !tuning.avoids_device_loop => (LoopForm::WhileNode, None),
            None => (LoopForm::GraphReplay, None),
        };
        let (mut lanes, device) = (cuda.threads.lanes_of(&reservation.streams)?, Identity::of(cuda));
        Ok(Self {
            graphs: Vec::new(),
            feed: if form == LoopForm::StreamReplay { None } else { Feed::new(&engine)? },
            fetcher: lanes.remove(0),
            replayer: Replayer::new(Arc::clone(&engine), lanes, device),
            host_ports: None,
            addresses: Vec::new(),
            was_inspected: false,
            _reservation: reservation,
            engine,
            form,
            fallback,
            device,
        })
    }

    /// # Safety
    ///
    /// As for [`Loaded::run`], and the streams are idle.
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
        self.addresses.push(arena.native.raw());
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
        self.addresses.extend(state.iter().map(|tensor| tensor.raw()));
        engine.status.reset();
        engine.mailbox.reset(stream, self.feed.is_some())?;

        self.was_inspected = launch.tracer.is_some() || launch.shuffle.is_some();
        let steps = if self.was_inspected || self.form == LoopForm::StreamReplay {
            engine.bind(&self.addresses);
            stream.synchronize()?;
            // SAFETY: the host's kernels work on copies, so no device memory is ever borrowed.
            unsafe { self.replayer.run(launch) }?
        } else {
            self.run_graph(&launch)?
        };
        match (&mut self.host_ports, ports) {
            (Some(own), Ports::Host { outputs, .. }) => own.download(stream, outputs)?,
            _ => stream.synchronize()?,
        }
        engine.mailbox.fault(&engine.plan).map_or(Ok(steps), Err)
    }

    fn run_graph(&mut self, launch: &Launch) -> Result<u32> {
        match self.graphs.iter().position(|(addresses, _)| *addresses == self.addresses) {
            Some(position) => self.graphs[..=position].rotate_right(1),
            None => {
                self.graphs.truncate(GRAPH_LIMIT - 1);
                let graph = self.capture()?;
                self.graphs.insert(0, (self.addresses.clone(), graph));
            }
        }
        // A wait for an event from outside cannot be a node of a loop, so it holds the whole graph.
        launch.before_update.as_ref().map(|copied| copied.outlast(None)).transpose()?;
        let (graph, steps) = (&self.graphs[0].1, if self.engine.plan.is_loop() { launch.steps } else { 1 });
        match &self.feed {
            Some(feed) => feed.run(graph, &self.fetcher, steps),
            None => graph.launch(self.engine.stream(StreamId::new(0))).map(|()| 1),
        }
    }

    fn capture(&mut self) -> Result<GraphExec> {
        self.engine.bind(&self.addresses);
        let capture = |repeats| capture::capture(&self.engine, self.feed.as_deref(), repeats);
        match capture(self.form == LoopForm::WhileNode) {
            Err(refusal) if self.form == LoopForm::WhileNode => {
                let graph = capture(false)?;
                (self.form, self.fallback) = (LoopForm::GraphReplay, Some(refusal.to_string()));
                Ok(graph)
            }
            captured => captured,
        }
    }
}

impl Loaded for LoadedPlan {
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        self.device.check_caller()?;
        // SAFETY: the caller vouches for the state. A launch that succeeds leaves the streams idle, and so does this.
        let outcome = unsafe { self.launch(ports, buffers, launch) };
        outcome.inspect_err(|_| self.engine.streams().for_each(|stream| _ = stream.settle(Ok(()))))
    }

    fn form(&self) -> Option<(LoopForm, Option<&str>)> {
        Some(if self.was_inspected && self.form != LoopForm::StreamReplay {
            (LoopForm::StreamReplay, Some("a graph cannot be traced or shuffled"))
        } else {
            (self.form, self.fallback.as_deref())
        })
    }
}
