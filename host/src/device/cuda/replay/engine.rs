//! Turns a plan's kernels into calls of the driver, whether those are run or captured.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::{Access, Action, BufferId, KernelId, Names, StreamId};

use super::constants::Constant;
use super::mailbox::Mailbox;
use super::packing::{Packing, rows_of};
use crate::device::backend::Tuning;
use crate::device::cuda::driver::{Blas, Gpu, Pinned, Stream};
use crate::device::cuda::queue::Queue;
use crate::device::cuda::{Cuda, Operation};
use crate::device::hosted::{POISON, Status};
use crate::device::threads::Kernels;
use crate::device::{Code, Home, Routine};
use crate::error::{Context, Result, unsupported};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};

pub(super) struct Engine {
    pub gpu: Arc<Gpu>,
    pub plan: Arc<Plan>,
    pub code: Code,
    pub mailbox: Mailbox,
    pub status: Status,
    streams: Vec<PlanStream>,
    /// Each buffer's address. But for the constants', they are valid only during a launch.
    addresses: Vec<AtomicU64>,
    /// The kernels that the host runs.
    packings: HashMap<KernelId, Packing>,
    /// The kernels after which their stream launches another at once.
    followed: HashSet<KernelId>,
    _constants: Vec<Option<Arc<Constant>>>,
}

struct PlanStream {
    queue: Arc<Queue>,
    blas: Option<Mutex<Blas>>,
    /// For the operands of the host's kernels. It is allocated by the first.
    staging: Mutex<Option<Pinned>>,
}

fn operation(routine: &Routine) -> Option<&Operation> {
    if let Routine::Native(native) = routine { native.downcast_ref() } else { None }
}

impl Engine {
    /// There is a queue for each of the plan's streams, and at least one.
    pub fn new(
        cuda: &Cuda,
        queues: Vec<Arc<Queue>>,
        plan: Arc<Plan>,
        code: Code,
        tuning: Tuning,
    ) -> Result<Self> {
        code.check_views(&plan)?;
        let (gpu, verified, mut packings) = (Arc::clone(cuda.gpu()), plan.verified(), HashMap::new());
        for (routine, kernel) in code.routines.iter().zip((0..).map(KernelId::new)) {
            let name = || plan.graph().kernel(kernel);
            match (routine, operation(routine)) {
                (Routine::General(_) | Routine::Blocking(_), _) => {
                    _ = packings.insert(kernel, Packing::new(&plan, kernel, 0))
                }
                (_, Some(Operation::Own(own))) => {
                    own.prepare(&gpu, verified.graph().accesses(kernel).len()).context(name)?
                }
                (Routine::Copy, _) | (_, Some(_)) => (),
                _ => return Err(unsupported!("{} is for another kind of device", name())),
            }
        }
        let (mut streams, mut followed) = (Vec::new(), HashSet::new());
        for (queue, stream) in queues.into_iter().zip((0..).map(StreamId::new)) {
            let launch = |action| if let Action::Launch(kernel) = action { Some(kernel) } else { None };
            let launches: Vec<_> = verified.plan().actions(stream).map(launch).collect();
            followed.extend(launches.windows(2).filter_map(|pair| pair[1].and(pair[0])));
            let multiplies = |kernel: &KernelId| {
                matches!(operation(&code.routines[kernel.index()]), Some(Operation::Product(_)))
            };
            let blas = launches.iter().flatten().any(multiplies).then(|| Blas::new(&gpu, tuning.allows_tf32));
            streams.push(PlanStream {
                queue,
                blas: blas.transpose()?.map(Mutex::new),
                staging: Mutex::default(),
            });
        }
        let constants = cuda.constants.upload(&code.homes, &cuda.transfers)?;
        let addresses =
            constants.iter().map(|constant| constant.as_ref().map_or(0, |own| own.memory.address));
        Ok(Self {
            addresses: addresses.map(AtomicU64::new).collect(),
            mailbox: Mailbox::new(&gpu)?,
            status: Status::default(),
            _constants: constants,
            gpu,
            plan,
            code,
            streams,
            packings,
            followed,
        })
    }

    /// Takes the arena's address, and then those of the inputs, the outputs and the state.
    pub fn bind(&self, addresses: &[u64]) {
        let Code { homes, inputs, outputs, state, .. } = &self.code;
        let features = self.addresses.iter().zip(self.plan.verified().plan().offsets()).zip(homes);
        for ((address, offset), _) in features.filter(|(_, home)| matches!(home, Home::Arena)) {
            address.store(addresses[0] + offset, Ordering::Relaxed);
        }
        for (buffer, &address) in inputs.iter().chain(outputs).chain(state).zip(&addresses[1..]) {
            self.addresses[buffer.index()].store(address, Ordering::Relaxed);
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

    /// Queues a kernel that the device runs on `target`, which stands for the plan's `stream`.
    pub fn issue(&self, target: &Stream, stream: StreamId, kernel: KernelId) -> Result<()> {
        let accesses = self.accesses(kernel);
        let addresses: Vec<_> = accesses.iter().map(|access| self.address(access)).collect();
        let issued = match operation(&self.code.routines[kernel.index()]) {
            None => target.copy(addresses[0], addresses[1], accesses[0].region().bytes() as usize),
            // SAFETY: it was prepared when loading, and the user vouched for it when adding it.
            Some(Operation::Own(own)) => unsafe { own.launch(target, &addresses) },
            Some(Operation::Generated(function, geometry)) => {
                let site = self.mailbox.site(kernel);
                let arguments = addresses.iter().map(bytemuck::bytes_of).chain([bytemuck::bytes_of(&site)]);
                // SAFETY: its parameters were written from its accesses, and of pinned memory it uses only atomics.
                unsafe { function.launch(target, *geometry, arguments) }
            }
            Some(Operation::Product(gemm)) => {
                let blas = self.streams[stream.index()].blas.as_ref().expect("its stream has a handle");
                lock(blas).multiply(target, gemm, addresses.try_into().expect("a product has four accesses"))
            }
        };
        issued.context(|| self.plan.graph().kernel(kernel))
    }

    /// Waits for the stream, and fails if any kernel has met a bad value.
    fn settle(&self, stream: &Stream, queued: Result<()>) -> Result<()> {
        stream.settle(queued).and_then(|()| self.mailbox.fault(&self.plan).map_or(Ok(()), Err))
    }

    fn run_on_host(&self, stream: StreamId, packing: &Packing) -> Result<()> {
        let (mut staging, stream) = (lock(&self.streams[stream.index()].staging), self.stream(stream));
        let block = match staging.take().filter(|block| block.len >= packing.end) {
            Some(block) => staging.insert(block),
            None => staging.insert(Pinned::new(&self.gpu, packing.end)?),
        };
        let parts = self.accesses(packing.kernel).iter().zip(&packing.accesses);
        let parts = parts.map(|(own, packed)| (own, packed.region().start() as usize));
        // It may read what it writes, or leave some of that as it is.
        let fetched = parts
            .clone()
            .try_for_each(|(own, at)| stream.download(self.address(own), block, at, rows_of(own)));
        self.settle(stream, fetched)?;
        let routine = &self.code.routines[packing.kernel.index()];
        // SAFETY: the block is locked, and the copies into it are over.
        unsafe { packing.run(&self.plan, routine, &self.status, block, 0) }?;
        let mut writes = parts.filter(|(own, _)| own.is_write());
        stream.settle(
            writes.try_for_each(|(own, at)| stream.upload(block, at, self.address(own), rows_of(own))),
        )
    }
}

/// Stream replay. The threads carry the events, so a stream's kernels must be over before it records one.
impl Kernels for Arc<Engine> {
    fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    fn status(&self) -> &Status {
        &self.status
    }

    unsafe fn launch(&self, stream: StreamId, kernel: KernelId, must_end: bool) -> Result<()> {
        let target = self.stream(stream);
        match self.packings.get(&kernel) {
            Some(packing) => self.run_on_host(stream, packing),
            None if self.followed.contains(&kernel) && !must_end => self.issue(target, stream, kernel),
            None => self.settle(target, self.issue(target, stream, kernel)),
        }
    }

    unsafe fn poison(&self, stream: StreamId, buffer: BufferId) -> Result<()> {
        let bytes = self.plan.verified().graph().buffers()[buffer.index()].bytes() as usize;
        self.stream(stream).fill(self.addresses[buffer.index()].load(Ordering::Relaxed), POISON, bytes)
    }
}
