//! Turns a plan's kernels into calls of the driver, whether those are run or captured.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::{Access, Action, BufferId, KernelId, KernelRole, Names, StreamId};

use super::VendorKernels;
use super::staging::{StagingLayout, rows_of};
use crate::compile::LinkedPlan;
use crate::device::accelerator::eager::EagerStream;
use crate::device::accelerator::external::launch_in_context;
use crate::device::accelerator::{Accelerator, Allocation, ExternalKernel, Pinned, Runtime, Stream};
use crate::device::backend::BackendOptions;
use crate::device::host::{KernelLauncher, POISON};
use crate::error::{Context, Result, catching_panics, ensure};
use crate::lower::{BufferSource, Closure, KernelOp, Status};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};
use crate::targets::Target;

pub(in crate::device) struct Dispatcher {
    pub runtime: Arc<dyn Runtime>,
    pub plan: Arc<Plan>,
    pub linked: LinkedPlan,
    pub vendor: Box<dyn VendorKernels>,
    pub(super) target: Target,
    pub(super) status: Status,
    streams: Vec<PlanStream>,
    /// Each buffer's address. But for the constants', they are valid only during a launch.
    addresses: Vec<AtomicU64>,
    /// The kernels that the host runs.
    host_kernels: HashMap<KernelId, StagingLayout>,
    /// The kernels that another follows at once on their stream, so that a stream replay need not wait for them.
    chained: HashSet<KernelId>,
    _constants: Vec<Arc<Allocation>>,
}

struct PlanStream {
    queue: Arc<EagerStream>,
    /// For the operands of the host's kernels. It grows as they need.
    staging: Mutex<Option<Pinned>>,
}

impl Dispatcher {
    /// There is a queue for each of the plan's streams, and at least one.
    pub(super) fn new(
        device: &Accelerator,
        queues: Vec<Arc<EagerStream>>,
        linked: LinkedPlan,
        options: BackendOptions,
    ) -> Result<Self> {
        let plan = Arc::clone(&linked.plan);
        let runtime = Arc::clone(device.runtime());
        let mut host_kernels = HashMap::new();
        for kernel in linked.kernels() {
            if linked.closure(kernel).is_some_and(|closure| closure.on_host().is_some()) {
                host_kernels.insert(kernel, StagingLayout::new(&plan, kernel, 0));
            }
            let owner = external(&linked, kernel).and_then(|external| external.owner.as_ref());
            ensure!(
                owner.is_none_or(|owner| Arc::ptr_eq(owner, &runtime)),
                "{} belongs to another device",
                plan.graph().kernel(kernel)
            );
        }
        let mut chained = HashSet::new();
        for stream in (0..plan.streams() as u32).map(StreamId::new) {
            let launch = |action| if let Action::Launch(kernel) = action { Some(kernel) } else { None };
            let launches: Vec<_> = plan.verified().plan().actions(stream).map(launch).collect();
            chained.extend(launches.windows(2).filter_map(|pair| pair[1].and(pair[0])));
        }
        let streams =
            queues.into_iter().map(|queue| PlanStream { queue, staging: Mutex::default() }).collect();
        let mut addresses = vec![0; linked.buffers().len()];
        let mut constants = Vec::new();
        for (buffer, source) in linked.buffers() {
            if let BufferSource::Constant(constant) = source {
                let memory = device.constants.upload(constant, &device.transfers)?;
                addresses[buffer.index()] = memory.address;
                constants.push(memory);
            }
        }
        Ok(Self {
            addresses: addresses.into_iter().map(AtomicU64::new).collect(),
            vendor: device.vendor.load(&linked, options)?,
            target: device.vendor.target(options),
            status: Status::default(),
            _constants: constants,
            runtime,
            plan,
            linked,
            streams,
            host_kernels,
            chained,
        })
    }

    /// Takes the arena's address, and then those of the inputs, the outputs and the state. Whoever issues a kernel
    /// vouches for them.
    pub fn bind(&self, addresses: &[u64]) {
        let offsets = self.plan.verified().plan().offsets();
        for (buffer, _) in self.linked.buffers().filter(|(_, source)| **source == BufferSource::Arena) {
            self.addresses[buffer.index()].store(addresses[0] + offsets[buffer.index()], Ordering::Relaxed);
        }
        let ports = self.linked.inputs.iter().chain(&self.linked.outputs).chain(&self.linked.state);
        for (port, &address) in ports.zip(&addresses[1..]) {
            self.addresses[port.buffer.index()].store(address, Ordering::Relaxed);
        }
    }

    pub fn streams(&self) -> impl ExactSizeIterator<Item = &Stream> {
        self.streams.iter().map(|stream| &stream.queue.stream)
    }

    pub fn stream(&self, stream: StreamId) -> &Stream {
        &self.streams[stream.index()].queue.stream
    }

    pub fn accesses(&self, kernel: KernelId) -> &[Access] {
        self.plan.verified().graph().accesses(kernel)
    }

    pub fn address(&self, access: &Access) -> u64 {
        self.addresses[access.buffer().index()].load(Ordering::Relaxed) + access.region().start()
    }

    pub fn addresses(&self, kernel: KernelId) -> Vec<u64> {
        self.accesses(kernel).iter().map(|access| self.address(access)).collect()
    }

    /// Why no graph can hold the plan, if none can.
    pub(super) fn obstacle(&self) -> Option<String> {
        self.linked.kernels().find_map(|kernel| {
            let what = if let Some(Closure::Host(_)) = self.linked.closure(kernel) {
                "Rust code"
            } else if self.is_stop(kernel) {
                "a stop that the host evaluates"
            } else {
                external(&self.linked, kernel)?.obstacle?
            };
            Some(format!("{} is {what}, which a graph cannot hold", self.plan.graph().kernel(kernel)))
        })
    }

    /// Whether it is a sink's fetch that reads what the step before has written, and so cannot run ahead.
    fn is_stop(&self, kernel: KernelId) -> bool {
        self.linked.is_blocking(kernel)
            && self.plan.verified().graph().kernels()[kernel.index()].role() == KernelRole::Fetch
            && self.accesses(kernel).iter().any(|access| !access.is_write())
    }

    /// Queues a kernel that the device runs on `target`, which stands for the plan's `stream`.
    ///
    /// # Safety
    ///
    /// The bound buffers, each of the size that the plan gives it, and the dispatcher itself are
    /// [lent](Stream#lending-memory).
    pub unsafe fn issue(&self, target: &Stream, stream: StreamId, kernel: KernelId) -> Result<()> {
        let issued = match (self.linked.op(kernel), external(&self.linked, kernel), self.accesses(kernel)) {
            // SAFETY: the verifier has shown that each access is within its buffer, which the caller lends.
            (KernelOp::Copy, _, [from, to]) => unsafe {
                assert_eq!(from.region().bytes(), to.region().bytes());
                target.copy(self.address(from), self.address(to), from.region().bytes() as usize)
            },
            // SAFETY: likewise, and these are the operands that it was declared with.
            (_, Some(own), _) => unsafe {
                launch_in_context(&*self.runtime, &own.launch, target.raw, &self.addresses(kernel))
            },
            // SAFETY: the conditions are the same.
            _ => unsafe { self.vendor.issue(self, target, stream, kernel) },
        };
        issued.context(|| self.plan.graph().kernel(kernel))
    }

    /// Waits for the stream, and fails if any kernel has met a bad value.
    fn sync_then(&self, stream: &Stream, queued: Result<()>) -> Result<()> {
        stream.sync_then(queued).and_then(|()| self.vendor.fault(&self.plan).map_or(Ok(()), Err))
    }

    /// # Safety
    ///
    /// As for [`issue`](Self::issue), until this returns.
    unsafe fn run_on_host(&self, stream: StreamId, layout: &StagingLayout) -> Result<()> {
        let (mut staging, stream) = (lock(&self.streams[stream.index()].staging), self.stream(stream));
        let block = match staging.take().filter(|block| block.len >= layout.end) {
            Some(block) => staging.insert(block),
            None => staging.insert(Pinned::new(&self.runtime, layout.end)?),
        };
        let parts = self.accesses(layout.kernel).iter().zip(&layout.accesses);
        let parts = parts.map(|(own, staged)| (own, staged.region().start() as usize));
        // The writes are downloaded too, since the kernel may read them or leave some bytes as they are.
        let downloaded = parts.clone().try_for_each(|(own, at)| {
            // SAFETY: the caller lends the buffer, and the block is locked until the copy is over.
            unsafe { stream.download(self.address(own), block, at, rows_of(own)) }
        });
        self.sync_then(stream, downloaded)?;
        // SAFETY: the block is locked, and the copies into it are over.
        unsafe { layout.run(&self.linked, &self.status, block, 0) }?;
        let uploaded = parts.filter(|(own, _)| own.is_write()).try_for_each(|(own, at)| {
            // SAFETY: as for the copies the other way.
            unsafe { stream.upload(block, at, self.address(own), rows_of(own)) }
        });
        stream.sync_then(uploaded)
    }
}

fn external(plan: &LinkedPlan, kernel: KernelId) -> Option<&ExternalKernel> {
    if let Closure::Native(native) = plan.closure(kernel)? { native.downcast_ref() } else { None }
}

/// Stream replay. The threads carry the events, so a stream's kernels must be over before it records one.
impl KernelLauncher for Arc<Dispatcher> {
    fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    fn status(&self) -> &Status {
        &self.status
    }

    unsafe fn launch(&self, stream: StreamId, kernel: KernelId, _: u32, must_end: bool) -> Result<()> {
        let target = self.stream(stream);
        // SAFETY: the launch has bound the buffers that it borrows, and waits for its streams before it returns.
        catching_panics(|| unsafe {
            match self.host_kernels.get(&kernel) {
                Some(layout) => self.run_on_host(stream, layout),
                None if self.chained.contains(&kernel) && !must_end => self.issue(target, stream, kernel),
                None => self.sync_then(target, self.issue(target, stream, kernel)),
            }
        })
    }

    unsafe fn poison(&self, stream: StreamId, buffer: BufferId) -> Result<()> {
        let bytes = self.plan.verified().graph().buffers()[buffer.index()].bytes() as usize;
        // SAFETY: as in `launch`.
        unsafe {
            self.stream(stream).fill(self.addresses[buffer.index()].load(Ordering::Relaxed), POISON, bytes)
        }
    }
}
