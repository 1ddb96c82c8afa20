//! Device memory, and host memory that the device can reach.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CUpointer_attribute};

use super::gpu::cu;
use super::{Gpu, Handle};
use crate::error::{Context, Result};

impl Gpu {
    /// The address is a multiple of 256.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        let allocated = unsafe { cu!(self, cuMemAlloc_v2(&mut address, bytes.max(1))) };
        allocated.map(|()| address).context(|| format!("{bytes} bytes of device memory"))
    }

    /// The driver waits for the whole device first.
    pub fn free(&self, address: u64) -> Result<()> {
        // SAFETY: the driver checks the address, and the host holds no reference to device memory.
        unsafe { cu!(self, cuMemFree_v2(address)) }
    }

    /// Whether `address` lies in an allocation on this GPU.
    pub fn holds(&self, address: u64) -> bool {
        let (mut ordinal, attribute) = (-1, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        // SAFETY: this attribute is an `int`.
        let known =
            unsafe { cu!(self, cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address)) };
        known.is_ok() && ordinal == self.ordinal as i32
    }
}

pub(in crate::device) struct Allocation {
    gpu: Arc<Gpu>,
    pub address: u64,
}

impl Allocation {
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        Ok(Self { address: gpu.allocate(bytes)?, gpu: Arc::clone(gpu) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        _ = self.gpu.free(self.address);
    }
}

/// Page-locked host memory, mapped into the device's addresses. It starts as zeros.
pub(in crate::device) struct Pinned {
    gpu: Arc<Gpu>,
    start: Handle<u8>,
    pub len: usize,
    /// Where kernels see it.
    pub address: u64,
}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: the pointer is to a local.
        let allocated =
            unsafe { cu!(gpu, cuMemHostAlloc(&mut start, len.max(1), CU_MEMHOSTALLOC_DEVICEMAP)) };
        allocated.context(|| format!("{len} bytes of pinned memory"))?;
        let mut this = Self { gpu: Arc::clone(gpu), start: Handle(start.cast()), len, address: 0 };
        // SAFETY: these are the bytes that were just allocated.
        unsafe {
            this.start().write_bytes(0, len);
            cu!(gpu, cuMemHostGetDevicePointer_v2(&mut this.address, start, 0))?;
        }
        Ok(this)
    }

    pub fn start(&self) -> *mut u8 {
        self.start.0
    }

    /// # Safety
    ///
    /// No copy or kernel that uses it is queued.
    pub unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and borrowed as `self` is.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more, and the driver waits for the device first.
        _ = unsafe { cu!(self.gpu, cuMemFreeHost(self.start().cast())) };
    }
}
