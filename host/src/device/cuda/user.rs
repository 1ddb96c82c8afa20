//! Users' own CUDA kernels.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Cuda;
use super::driver::{Function, Geometry, Gpu, Module};
use crate::device::accelerator::{Accelerator, ExternalKernel};
use crate::device::work::{NativeLaunch, Work, WorkKind, WorkName};
use crate::device::{Device, DeviceTensor, Stream};
use crate::error::{Context, Result, ensure, unsupported};
use crate::ir::CustomKernel;
use crate::lower::Closure;
use crate::targets::cuda::UserKernel;

/// A block's size unless one is set.
const THREADS: u32 = 256;

/// Compiled CUDA code, loaded on a GPU. See `docs/cuda.md` for an example.
#[derive(Clone)]
pub struct CudaModule(Arc<Module>);

/// A kernel of a [`CudaModule`], with its launch geometry and its plain arguments.
///
/// It is passed a pointer for each tensor that it reads, then one for each that it writes, and then those arguments.
#[derive(Clone)]
#[must_use]
pub struct CudaKernel {
    name: Arc<str>,
    function: Function,
    parameters: Arc<[usize]>,
    geometry: Geometry,
    arguments: Vec<Vec<u8>>,
}

fn gpu_of(device: &Device) -> Result<&Arc<Gpu>> {
    let cuda = Accelerator::of(device)?.and_then(|own| (&*own.vendor as &dyn Any).downcast_ref::<Cuda>());
    cuda.map(|cuda| &cuda.gpu).ok_or_else(|| unsupported!("{} runs no CUDA code", device.name()))
}

impl CudaModule {
    /// Compiles CUDA C++17 with NVRTC, which has no headers. The error holds the compiler's messages.
    pub fn compile(device: &Device, source: &str) -> Result<Self> {
        Module::compile(gpu_of(device)?, source).map(Arc::new).map(Self)
    }

    /// Loads PTX, which must be no newer than the driver.
    pub fn from_ptx(device: &Device, ptx: &str) -> Result<Self> {
        Module::from_ptx(gpu_of(device)?, ptx).map(Arc::new).map(Self)
    }

    /// The `extern "C"` kernel of this name, to be run by one thread.
    pub fn kernel(&self, name: &str) -> Result<CudaKernel> {
        let function = self.0.function(name)?;
        let (parameters, geometry) = (function.parameters()?.into(), Geometry::linear(1, 1));
        Ok(CudaKernel { name: name.into(), function, parameters, geometry, arguments: Vec::new() })
    }
}

impl CudaKernel {
    /// Runs it on at least `count` threads along x, in blocks of 256.
    pub fn threads(self, count: u32) -> Self {
        self.grid([count.div_ceil(THREADS).max(1), 1, 1]).block([THREADS, 1, 1])
    }

    /// Sets the number of blocks along each axis.
    pub fn grid(mut self, blocks: [u32; 3]) -> Self {
        self.geometry.grid = blocks;
        self
    }

    /// Sets the number of a block's threads along each axis.
    pub fn block(mut self, threads: [u32; 3]) -> Self {
        self.geometry.block = threads;
        self
    }

    /// Sets a block's dynamic shared memory.
    pub fn shared_memory(mut self, bytes: u32) -> Self {
        self.geometry.shared_bytes = bytes;
        self
    }

    /// Appends an argument: a number, an array, or a `repr(C)` struct that derives [`bytemuck::NoUninit`].
    pub fn argument(mut self, value: impl bytemuck::NoUninit) -> Self {
        self.arguments.push(bytemuck::bytes_of(&value).to_vec());
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A node of a plan, with so many tensors.
    ///
    /// # Safety
    ///
    /// The kernel keeps within the tensors that the node is declared with.
    pub(crate) unsafe fn closure(&self, tensors: usize) -> Result<Closure> {
        // SAFETY: the conditions are the same.
        let launch =
            unsafe { self.launcher(tensors) }.context(|| WorkName::Kernel(Arc::clone(&self.name)))?;
        Ok(ExternalKernel { launch, owner: Some(Arc::clone(&self.function.module.gpu) as _), obstacle: None }
            .into_closure())
    }

    /// # Safety
    ///
    /// The kernel keeps within the tensors that the launcher is declared with.
    unsafe fn launcher(&self, tensors: usize) -> Result<NativeLaunch> {
        self.prepare(tensors)?;
        let Self { function, geometry, arguments, .. } = self.clone();
        Ok(NativeLaunch::new(move |stream, tensors| {
            let arguments = tensors.iter().map(bytemuck::bytes_of).chain(arguments.iter().map(Vec::as_slice));
            // SAFETY: the parameters have been checked, and the user has vouched for what it does with them.
            unsafe { function.launch(stream, geometry, arguments) }
        }))
    }

    fn prepare(&self, tensors: usize) -> Result<()> {
        let given: Vec<_> =
            std::iter::repeat_n(8, tensors).chain(self.arguments.iter().map(Vec::len)).collect();
        ensure!(
            given == *self.parameters,
            "its parameters have {:?} bytes, but {tensors} tensor(s) and {} argument(s) make {given:?}",
            self.parameters,
            self.arguments.len()
        );
        let (Geometry { grid, block, shared_bytes }, info) = (self.geometry, &self.function.module.gpu.info);
        let (threads, most) = (block.into_iter().fold(1, u32::saturating_mul), info.threads_per_block());
        ensure!(
            (1..=most).contains(&threads),
            "its block is {block:?}, and may have from 1 to {most} threads"
        );
        let limits = info.grid_limits();
        ensure!(
            grid.iter().zip(limits).all(|(blocks, limit)| (1..=limit).contains(blocks)),
            "its grid is {grid:?}, and may be from [1, 1, 1] to {limits:?}"
        );
        self.function
            .allow_shared_memory(shared_bytes)
            .context(|| format!("{shared_bytes} bytes of shared memory"))
    }
}

impl Stream {
    /// Queues a CUDA kernel. The number and the sizes of its parameters are checked.
    ///
    /// # Safety
    ///
    /// The kernel reads only within `reads` and `writes`, and writes only within `writes`.
    #[track_caller]
    pub unsafe fn launch_cuda(
        &self,
        kernel: &CudaKernel,
        reads: &[&DeviceTensor],
        writes: &[&DeviceTensor],
    ) -> Result<()> {
        let name = WorkName::Kernel(Arc::clone(&kernel.name));
        ensure!(
            Arc::ptr_eq(&kernel.function.module.gpu, gpu_of(self.device())?),
            "{name} belongs to another device"
        );
        // SAFETY: the conditions are the same.
        let launch = unsafe { kernel.launcher(reads.len() + writes.len()) }.context(|| &name)?;
        self.issue(name, Work::new(reads, writes, WorkKind::Native { launch, is_instant: true }))
    }
}

impl CustomKernel {
    /// Runs `kernel` instead on the GPU that it was loaded for, which keeps the plan a CUDA graph. It is given
    /// each input and then each output, and must write all of those.
    ///
    /// # Safety
    ///
    /// The kernel reads only within its inputs and outputs, and writes only within its outputs.
    #[must_use]
    pub unsafe fn on_cuda(mut self, kernel: CudaKernel) -> Self {
        // SAFETY: the conditions are the same.
        let closure = unsafe { kernel.closure(self.reads + self.outputs.len()) };
        self.native = Some(Box::new(UserKernel(closure)));
        self
    }
}

impl fmt::Debug for CudaModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaModule(of cuda:{})", self.0.gpu.ordinal)
    }
}

impl fmt::Debug for CudaKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaKernel")
            .field("name", &self.name)
            .field("geometry", &self.geometry)
            .finish_non_exhaustive()
    }
}
