//! One GPU, and the context in which calls to it are made.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use anabranch_core::{Capability, DeviceInfo, InfoCache};
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUcontext, CUctx_st, CUdevice, CUdevice_attribute};

use super::api::{Driver, foreign};
use super::compiler::Architecture;
use super::{Handle, Libraries};
use crate::error::{Context, Error, Result, failure};
use crate::heap::Heap;
use crate::sync::unpoisoned;

static INFO: Mutex<InfoCache<Heap>> = Mutex::new(InfoCache::new());

const NOT_READY: u32 = 600;

/// Compute modes, of which 0 lets any process in.
const PROHIBITED: u32 = 2;
const EXCLUSIVE_PROCESS: u32 = 3;

/// Whether the context is beyond use after this status: bad memory or a bad link, a kernel that crashed, leaked or ran
/// too long, an ended MPS client, or a failed external device.
fn is_sticky(status: u32) -> bool {
    matches!(status, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
}

/// Calls the driver with the GPU's context current.
macro_rules! cu {
    ($gpu:expr, $name:ident $arguments:tt) => {
        $gpu.check(stringify!($name), cu!(@status $gpu, $name $arguments))
    };
    (@status $gpu:expr, $name:ident $arguments:tt) => {
        $gpu.in_context(|| super::api::foreign!($gpu.libraries.driver, driver::$name $arguments))
    };
}

pub(super) use cu;

pub(in crate::device) struct Gpu {
    pub libraries: &'static Libraries,
    pub ordinal: u32,
    pub info: DeviceInfo,
    pub(super) architecture: Architecture,
    device: CUdevice,
    /// The primary context, which other libraries in the process share. It costs hundreds of megabytes, so it is
    /// made when first needed, and then kept for as long as the process lasts.
    context: OnceLock<Handle<CUctx_st>>,
    /// The first, which later calls report, since the driver's own errors then tell nothing.
    sticky_error: OnceLock<Error>,
}

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Self> {
        let (libraries, mut device) = (Libraries::get()?, 0);
        if ordinal >= libraries.devices {
            return Err(failure!(Device, "the driver has {} GPU(s), numbered from 0", libraries.devices));
        }
        // SAFETY: the pointer is to a local.
        let status = unsafe { foreign!(libraries.driver, driver::cuDeviceGet(&mut device, ordinal as i32)) };
        libraries.driver.check("cuDeviceGet", status)?;
        let info = unpoisoned(INFO.lock()).get_or_query(ordinal, || query(libraries, device))?;
        let architecture = Architecture::of(&libraries.nvrtc, info.capability())?;
        check_admission(&libraries.driver, device)?;
        Ok(Self {
            libraries,
            ordinal,
            info,
            architecture,
            device,
            context: OnceLock::new(),
            sticky_error: OnceLock::new(),
        })
    }

    pub(super) fn context(&self) -> Result<CUcontext> {
        if self.context.get().is_none() {
            let (driver, mut context) = (&self.libraries.driver, null_mut());
            // SAFETY: the pointer is to a local.
            let status =
                unsafe { foreign!(driver, driver::cuDevicePrimaryCtxRetain(&mut context, self.device)) };
            driver.check("cuDevicePrimaryCtxRetain", status)?;
            _ = self.context.set(Handle(context));
        }
        Ok(self.context.wait().0)
    }

    /// Runs `call` in the context, and leaves the thread with whichever it had.
    pub(super) fn in_context<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        let (driver, context) = (&self.libraries.driver, self.context()?);
        // SAFETY: the context is never released.
        let pushed = unsafe { foreign!(driver, driver::cuCtxPushCurrent_v2(context)) };
        self.check("cuCtxPushCurrent", Ok(pushed))?;
        let outcome = call();
        // SAFETY: the pointer is to a temporary.
        unsafe { foreign!(driver, driver::cuCtxPopCurrent_v2(&mut null_mut())) };
        Ok(outcome)
    }

    pub(super) fn check(&self, call: &str, status: Result<u32>) -> Result<()> {
        let status = status?;
        self.libraries.driver.check(call, status).map_err(|error| {
            if is_sticky(status) {
                _ = self
                    .sticky_error
                    .set(failure!(Device, "{error}; the process must restart to use this GPU again"));
            }
            self.sticky_error.get().cloned().unwrap_or(error)
        })
    }

    /// Turns a query's status into its answer.
    pub(super) fn is_ready(&self, call: &str, status: Result<u32>) -> Result<bool> {
        match status? {
            NOT_READY => Ok(false),
            status => self.check(call, Ok(status)).map(|()| true),
        }
    }
}

/// Fails if the compute mode keeps this process out. Only taking an exclusive GPU tells whether it is free, and it is
/// given back at once, so that listing the devices holds none.
fn check_admission(driver: &Driver, device: CUdevice) -> Result<()> {
    match attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)? {
        PROHIBITED => Err(failure!(Device, "its compute mode prohibits all use")),
        // SAFETY: the pointer is to a temporary, and what is released has just been retained.
        EXCLUSIVE_PROCESS => unsafe {
            let status = foreign!(driver, driver::cuDevicePrimaryCtxRetain(&mut null_mut(), device));
            driver
                .check("cuDevicePrimaryCtxRetain", status)
                .context(|| "it is in exclusive mode, and not free")?;
            let status = foreign!(driver, driver::cuDevicePrimaryCtxRelease_v2(device));
            driver.check("cuDevicePrimaryCtxRelease", status)
        },
        _ => Ok(()),
    }
}

fn attribute(driver: &Driver, device: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    let status = unsafe { foreign!(driver, driver::cuDeviceGetAttribute(&mut value, attribute, device)) };
    driver.check("cuDeviceGetAttribute", status).map(|()| value as u32)
}

fn query(Libraries { driver, .. }: &Libraries, device: CUdevice) -> Result<DeviceInfo> {
    let mut name = [0u8; 256];
    // SAFETY: the name's length is passed with it.
    let status = unsafe { foreign!(driver, driver::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) };
    driver.check("cuDeviceGetName", status)?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let get = |name| attribute(driver, device, name);
    let (multiprocessors, threads) =
        (get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?, get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?);
    Ok(DeviceInfo::new(&name, multiprocessors, threads)
        .with_capability(Capability::new(
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u16,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u16,
        ))
        .with_shared_memory_bytes(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?.into())
        .with_grid_limits([
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ]))
}
