//! Loaded code, and launches of it.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunc_st, CUfunction_attribute, CUmod_st};

use super::gpu::cu;
use super::{Gpu, Handle, compiler};
use crate::device::accelerator::{from_raw, to_raw};
use crate::device::backend::Raw;
use crate::error::{Result, ensure, invalid};
use crate::sync::{Mutex, lock};

const INVALID_VALUE: u32 = 1;
const NOT_FOUND: u32 = 500;

pub(in crate::device) struct Module {
    pub gpu: Arc<Gpu>,
    handle: Handle<CUmod_st>,
    /// The dynamic shared memory that each function has been allowed.
    shared_memory_limits: Mutex<HashMap<Raw, u32>>,
}

#[derive(Clone)]
pub(in crate::device) struct Function {
    pub module: Arc<Module>,
    handle: Arc<Handle<CUfunc_st>>,
}

/// A launch's configuration.
#[derive(Clone, Copy, Debug)]
pub(in crate::device) struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Geometry {
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0 }
    }
}

impl Module {
    pub fn compile(gpu: &Arc<Gpu>, source: &str) -> Result<Self> {
        // SAFETY: the image is NVRTC's.
        unsafe { Self::load(gpu, &compiler::compile(gpu, source)?) }
    }

    pub fn from_ptx(gpu: &Arc<Gpu>, ptx: &str) -> Result<Self> {
        // The driver would take ELF's magic number at its word, and follow the offsets after it.
        ensure!(!ptx.trim_start().starts_with(char::is_control), "the PTX is not text");
        let ptx =
            CString::new(ptx.trim_end_matches('\0')).map_err(|_| invalid!("the PTX holds a zero byte"))?;
        // SAFETY: the image is text that ends in a zero.
        unsafe { Self::load(gpu, ptx.as_bytes_with_nul()) }
    }

    /// # Safety
    ///
    /// `image` is NVRTC's, or text that ends in a zero.
    unsafe fn load(gpu: &Arc<Gpu>, image: &[u8]) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: either kind of image tells where it ends.
        unsafe { cu!(gpu, cuModuleLoadData(&mut handle, image.as_ptr().cast())) }?;
        Ok(Self { gpu: Arc::clone(gpu), handle: Handle(handle), shared_memory_limits: Mutex::default() })
    }

    /// This also makes the driver load the function, which it otherwise puts off until the first launch.
    pub fn function(self: &Arc<Self>, name: &str) -> Result<Function> {
        let missing = || invalid!("there is no kernel {name:?}; in CUDA C it must be declared extern \"C\"");
        let (text, mut handle) = (CString::new(name).map_err(|_| missing())?, null_mut());
        // SAFETY: the name ends in a zero.
        match unsafe {
            cu!(@status self.gpu, cuModuleGetFunction(&mut handle, self.handle.0, text.as_ptr()))
        }? {
            NOT_FOUND => return Err(missing()),
            status => self.gpu.check("cuModuleGetFunction", Ok(status))?,
        }
        Ok(Function { module: Arc::clone(self), handle: Arc::new(Handle(handle)) })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: its functions are gone, and whatever launched them has waited for them.
        _ = unsafe { cu!(self.gpu, cuModuleUnload(self.handle.0)) };
    }
}

impl Function {
    /// The size of each parameter.
    pub fn parameters(&self) -> Result<Vec<usize>> {
        let (gpu, mut sizes) = (&self.module.gpu, Vec::new());
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the pointers are to locals.
            match unsafe {
                cu!(@status gpu, cuFuncGetParamInfo(self.handle.0, sizes.len(), &mut offset, &mut size))
            }? {
                INVALID_VALUE => return Ok(sizes),
                status => gpu.check("cuFuncGetParamInfo", Ok(status)).map(|()| sizes.push(size))?,
            }
        }
    }

    /// The limit only ever rises, as other launches of the function may be waiting.
    pub fn allow_shared_memory(&self, bytes: u32) -> Result<()> {
        let (mut shared_memory_limits, function) = (lock(&self.module.shared_memory_limits), self.handle.0);
        let allowed = shared_memory_limits.entry(to_raw(function)).or_default();
        if bytes > *allowed {
            let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is alive.
            unsafe {
                cu!(
                    self.module.gpu,
                    cuFuncSetAttribute(function, attribute, bytes.try_into().unwrap_or(i32::MAX))
                )
            }?;
            *allowed = bytes;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The stream is alive, and the arguments match the parameters. The module, and all that the kernel touches, are
    /// [lent](crate::device::accelerator::Stream#lending-memory).
    pub unsafe fn launch<'a>(
        &self,
        stream: Raw,
        Geometry { grid: [x, y, z], block: [width, height, depth], shared_bytes }: Geometry,
        arguments: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<()> {
        let mut pointers: Vec<_> =
            arguments.into_iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        let (function, stream, pointers) = (self.handle.0, from_raw(stream), pointers.as_mut_ptr());
        // SAFETY: the driver copies the arguments before it returns.
        unsafe {
            cu!(
                self.module.gpu,
                cuLaunchKernel(
                    function,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared_bytes,
                    stream,
                    pointers,
                    null_mut()
                )
            )
        }
    }
}
