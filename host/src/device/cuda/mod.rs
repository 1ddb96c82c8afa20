//! NVIDIA's GPUs.
//!
//! A stream is a CUDA stream with a thread in front of it. Kernels, copies, records and waits pass straight through
//! to the driver while that thread is idle; it takes over only for Rust code and for waits whose record is not yet
//! issued. The device therefore never waits for the host, and no call that waits for the device can deadlock.

mod driver;
mod lower;
mod queue;
mod replay;
#[cfg(test)]
mod tests;
mod transfer;
mod user;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_core::DeviceInfo;
use driver::{Event, Gemm, Gpu, Libraries};
use queue::Queue;
use transfer::Transfers;
pub use user::{CudaKernel, CudaModule};

use super::backend::{Backend, Identity, Loaded, Progress, Raw, Remote, Request, Resource, Tuning};
use super::hosted::Code;
use super::threads::{EVENT_LIMIT, STREAM_LIMIT, Threads};
use super::work::Label;
use super::{Device, EventFlags, StreamFlags};
use crate::error::{Result, ensure, failure};
use crate::model::Program;
use crate::plan::{KernelGraph, Plan};
use crate::signal::deadline_after;
use crate::sync::{Mutex, lock};

/// An Inception block has four branches.
const DEFAULT_STREAMS: usize = 4;

/// Of the arena's buffers, as cuBLAS asks of a workspace.
const ALIGNMENT: usize = 256;

/// The threads in a block of one of our kernels, as in `kernels/launch.cu`.
const BLOCK: u32 = 256;

/// What a plan's native kernel is. Each is given the address of each of its accesses.
#[derive(Clone)]
enum Operation {
    Own(CudaKernel),
    /// Its last parameter says where to report a bad value.
    Generated(driver::Function, driver::Geometry),
    Product(Gemm),
}

pub(super) struct Cuda {
    threads: Threads,
    objects: Mutex<Objects>,
    constants: replay::Constants,
    transfers: Arc<Transfers>,
}

/// By the handles of their threads' twins. Whoever submits a record or a wait holds this, so that both agree.
#[derive(Default)]
struct Objects {
    queues: HashMap<Raw, Arc<Queue>>,
    events: HashMap<Raw, Events>,
}

struct Events {
    /// The one that is timed, and that users see.
    own: Arc<Event>,
    /// Recorded only once, so that a later record cannot move a wait that a thread still holds.
    latest: Arc<Event>,
    is_recorded: bool,
    spins: bool,
}

impl Objects {
    fn queue(&self, stream: Raw) -> Result<Arc<Queue>> {
        self.queues.get(&stream).cloned().ok_or_else(|| failure!(Device, "the GPU has no such stream"))
    }

    fn events(&mut self, event: Raw) -> Result<&mut Events> {
        self.events.get_mut(&event).ok_or_else(|| failure!(Device, "the GPU has no such event"))
    }
}

impl Cuda {
    /// How many GPUs there are, which is at least one.
    pub fn count() -> Result<u32> {
        Libraries::get().map(|libraries| libraries.devices)
    }

    pub fn open(ordinal: u32) -> Result<Self> {
        let transfers = Arc::new(Transfers::new(&Arc::new(Gpu::open(ordinal)?)));
        Ok(Self {
            threads: Threads::new(),
            objects: Mutex::default(),
            constants: Default::default(),
            transfers,
        })
    }

    fn gpu(&self) -> &Arc<Gpu> {
        &self.transfers.gpu
    }

    fn queue(&self, stream: Raw) -> Result<Arc<Queue>> {
        lock(&self.objects).queue(stream)
    }

    /// Waits first for the thread to issue the work, and then for the device to do it.
    fn progress(&self, goal: Resource, deadline: Option<Instant>) -> Result<Progress> {
        let (issued, is_done) = match goal {
            Resource::Event(event) => {
                let mut objects = lock(&self.objects);
                let (mark, latest) =
                    (self.threads.latest_record(event)?, Arc::clone(&objects.events(event)?.latest));
                drop(objects);
                mark.wait(deadline);
                let issued = mark.progress();
                let is_done = !matches!(issued, Progress::Pending) && latest.wait(deadline)?;
                (issued, is_done)
            }
            _ => {
                let issued = self.threads.progress(goal, deadline)?;
                let is_done =
                    !matches!(issued, Progress::Pending) && self.queue(goal.raw())?.wait_until(deadline)?;
                (issued, is_done)
            }
        };
        Ok(if is_done { issued } else { Progress::Pending })
    }
}

impl Backend for Cuda {
    fn name(&self) -> String {
        format!("cuda:{}", self.gpu().ordinal)
    }

    fn description(&self) -> String {
        let Gpu { info, libraries, .. } = &**self.gpu();
        format!("{}, capability {}, CUDA {}", info.name(), info.capability(), libraries.version())
    }

    fn default_streams(&self) -> usize {
        DEFAULT_STREAMS
    }

    fn stream_limit(&self) -> usize {
        STREAM_LIMIT
    }

    fn event_limit(&self) -> usize {
        EVENT_LIMIT
    }

    fn info(&self) -> Result<DeviceInfo> {
        Ok(self.gpu().info.clone())
    }

    fn now(&self) -> Duration {
        self.threads.epoch.elapsed()
    }

    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<Raw> {
        let queue = Queue::new(&self.transfers, priority, flags.contains(StreamFlags::FAST_SYNC))?;
        let stream = self.threads.create_stream(Identity::of(self), flags)?;
        lock(&self.objects).queues.insert(stream, Arc::new(queue));
        Ok(stream)
    }

    fn stop_on_failure(&self, _: Raw) -> Result<()> {
        Ok(())
    }

    fn create_event(&self, flags: EventFlags) -> Result<Raw> {
        let spins = flags.contains(EventFlags::FAST_SYNC);
        let own = Arc::new(Event::with(self.gpu(), flags.contains(EventFlags::TIMING), spins)?);
        let latest = Arc::new(Event::with(self.gpu(), false, spins)?);
        let event = self.threads.create_event(flags)?;
        lock(&self.objects).events.insert(event, Events { own, latest, is_recorded: false, spins });
        Ok(event)
    }

    fn allocate(&self, bytes: usize) -> Result<Raw> {
        let address = self.gpu().allocate(bytes)?;
        self.transfers.zero(address, bytes).map(|()| address).inspect_err(|_| _ = self.gpu().free(address))
    }

    fn remote(&self) -> Option<&dyn Remote> {
        Some(self)
    }

    fn native_handle(&self, resource: Resource) -> Result<u64> {
        match resource {
            Resource::Stream(stream) => Ok(self.queue(stream)?.stream.native()),
            Resource::Event(event) => Ok(lock(&self.objects).events(event)?.own.native()),
            Resource::Memory(address) => Ok(address),
        }
    }

    fn release(&self, resource: Resource) -> Result<()> {
        match resource {
            Resource::Stream(stream) => {
                let issued = self.threads.destroy_stream(Identity::of(self), stream);
                let finished = self.queue(stream).and_then(|queue| queue.finish());
                let queue = lock(&self.objects).queues.remove(&stream);
                drop(queue);
                issued.and(finished)
            }
            Resource::Event(event) => {
                lock(&self.objects).events.remove(&event);
                self.threads.destroy_event(event)
            }
            Resource::Memory(address) => self.gpu().free(address),
        }
    }

    fn drain(&self, stream: Raw) -> Result<()> {
        self.threads.drain(stream).and(self.queue(stream)?.finish())
    }

    fn submit(&self, stream: Raw, label: Label, request: Request) -> Result<()> {
        let queue = self.queue(stream)?;
        queue.retire();
        let pass = |request| self.threads.pass_through(stream, label.clone(), request);
        match request {
            Request::Work(work) => pass(Request::Work(queue.translate(work))),
            Request::Record(event) => {
                let mut objects = lock(&self.objects);
                let events = objects.events(event)?;
                if events.is_recorded {
                    events.latest = Arc::new(Event::with(self.gpu(), false, events.spins)?);
                }
                pass(Request::Work(queue.record([&events.own, &events.latest].map(Arc::clone))))?;
                pass(request).map(|()| events.is_recorded = true)
            }
            Request::Wait { event, .. } => {
                let mut objects = lock(&self.objects);
                let latest = Arc::clone(&objects.events(event)?.latest);
                pass(request).and_then(|()| pass(Request::Work(queue.wait(latest))))
            }
        }
    }

    fn touch(&self, _: Raw, _: Label, _: bool) -> Result<()> {
        Ok(())
    }

    fn query(&self, goal: Resource) -> Result<Progress> {
        self.progress(goal, Some(self.threads.epoch))
    }

    fn sync(&self, goal: Resource, timeout: Option<Duration>) -> Result<Progress> {
        self.progress(goal, deadline_after(timeout))
    }

    fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        let own = |event| lock(&self.objects).events(event).map(|events| Arc::clone(&events.own));
        own(end)?.since(&*own(start)?)
    }

    fn forget_failure(&self, stream: Raw) -> Result<()> {
        self.threads.lane(stream).map(|lane| drop(lane.take_failure()))
    }

    fn lower(&self, program: &Program, _: usize) -> Result<(KernelGraph, Code)> {
        lower::lower(program, self.gpu())
    }

    fn load(&self, device: &Device, plan: Arc<Plan>, code: Code, tuning: Tuning) -> Result<Box<dyn Loaded>> {
        Ok(Box::new(replay::LoadedPlan::new(self, device, plan, code, tuning)?))
    }
}

impl Remote for Cuda {
    fn upload(&self, source: &[u8], target: Raw) -> Result<()> {
        self.transfers.upload(source, target)
    }

    fn download(&self, source: Raw, target: &mut [u8]) -> Result<()> {
        self.transfers.download(source, target)
    }

    fn retire(&self) {
        let queues: Vec<_> = lock(&self.objects).queues.values().cloned().collect();
        queues.iter().for_each(|queue| queue.retire());
    }

    fn check_address(&self, address: Raw) -> Result<()> {
        ensure!(self.gpu().holds(address), "{address:#x} is not in the memory of {}", self.name());
        Ok(())
    }
}
