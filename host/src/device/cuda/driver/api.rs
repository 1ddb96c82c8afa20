//! Loads the driver, NVRTC and cuBLAS.
//!
//! Types and signatures are cudarc's, for CUDA 12.4. Its own loader is not used: that cannot be given a folder or a
//! version, and it panics on a missing symbol.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use crate::device::library::{Library, Search, Symbol, symbols};
use crate::error::{Error, Result, failure};

/// As the driver counts: 12.4 brought the WHILE node.
const OLDEST_VERSION: i32 = 12_040;

const STUB_LIBRARY: u32 = 34;

symbols! { Driver:
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamSynchronize cuStreamQuery cuStreamWaitEvent
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize cuEventElapsedTime
    cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost cuMemHostGetDevicePointer_v2 cuPointerGetAttribute
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemcpy2DAsync_v2 cuMemsetD8Async
    cuModuleLoadData cuModuleUnload cuModuleGetFunction cuFuncGetParamInfo cuFuncSetAttribute cuLaunchKernel
    cuGraphCreate cuGraphDestroy cuGraphConditionalHandleCreate cuGraphAddNode_v2 cuGraphGetNodes cuGraphNodeGetType
    cuStreamBeginCaptureToGraph cuStreamEndCapture cuGraphInstantiateWithFlags cuGraphExecDestroy cuGraphLaunch
}

symbols! { Nvrtc:
    nvrtcGetErrorString nvrtcGetNumSupportedArchs nvrtcGetSupportedArchs
    nvrtcCreateProgram nvrtcDestroyProgram nvrtcCompileProgram nvrtcGetProgramLogSize nvrtcGetProgramLog
    nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize nvrtcGetPTX
}

symbols! { Cublas:
    cublasGetStatusName cublasCreate_v2 cublasDestroy_v2 cublasSetMathMode cublasSetStream_v2 cublasSetWorkspace_v2
    cublasSgemm_v2 cublasSgemmStridedBatched
}

/// One of cudarc's functions. The foreign one returns a plain number here, since a newer library has statuses
/// that cudarc's enums lack.
pub(super) trait Signature: Sized {
    type Foreign: Copy;

    /// # Safety
    ///
    /// `symbol` is the function of the same name.
    unsafe fn of(self, symbol: Symbol) -> Self::Foreign {
        // SAFETY: cudarc generates its signatures from NVIDIA's headers, where every status is an `int`.
        unsafe { symbol.cast() }
    }
}

macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> Status {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> u32;
        }
        signatures!($($rest)*);
    };
}

signatures!(A B C D E F G H I J K L M N O P Q R);

/// Calls a function of `$table` with its signature in cudarc's `$library`, and gives its status.
macro_rules! foreign {
    (@inferred $argument:expr) => { _ };
    ($table:expr, $library:ident::$name:ident($($argument:expr),* $(,)?)) => {{
        let declared: unsafe fn($(super::api::foreign!(@inferred $argument)),*) -> _ = cudarc::$library::sys::$name;
        super::api::Signature::of(declared, $table.$name)($($argument),*)
    }};
}

pub(super) use foreign;

/// # Safety
///
/// `text` is null, or a C string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: see above.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

impl Nvrtc {
    pub(super) fn check(&self, call: &str, status: u32) -> Result<()> {
        // SAFETY: this is NVRTC's function for that.
        unsafe { check_library(call, status, self.nvrtcGetErrorString) }
    }
}

impl Cublas {
    pub(super) fn check(&self, call: &str, status: u32) -> Result<()> {
        // SAFETY: this is cuBLAS's function for that.
        unsafe { check_library(call, status, self.cublasGetStatusName) }
    }
}

/// # Safety
///
/// `describe` takes any status, and returns static text or null.
unsafe fn check_library(call: &str, status: u32, describe: Symbol) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: see above.
    let name = unsafe { owned(describe.cast::<unsafe extern "C" fn(u32) -> *const c_char>()(status)) };
    Err(failure!(Device, "{call} failed with {} ({status})", name.as_deref().unwrap_or("an unknown status")))
}

impl Driver {
    pub(super) fn check(&self, call: &str, status: u32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(call, status)) }
    }

    #[cold]
    fn error(&self, call: &str, status: u32) -> Error {
        let [name, text] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut text = std::ptr::null();
            // SAFETY: both take any status, and give static text or none.
            unsafe {
                describe.cast::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>()(status, &mut text);
                owned(text)
            }
        });
        let text = text.map_or(String::new(), |text| format!(": {text}"));
        failure!(
            Device,
            "{call} failed with {} ({status}){text}",
            name.as_deref().unwrap_or("an unknown status")
        )
    }

    /// Returns the version, and the number of devices.
    fn start(&self, library: &Library) -> Result<(i32, u32)> {
        let (mut version, mut count, path) = (0, 0, library.path.display());
        // SAFETY: the pointers are to locals.
        unsafe {
            match foreign!(self, driver::cuInit(0)) {
                STUB_LIBRARY => return Err(failure!(Device, "{path} is a stub for linking, and no driver")),
                status => self.check("cuInit", status).map_err(|error| error.about(&path))?,
            }
            self.check("cuDriverGetVersion", foreign!(self, driver::cuDriverGetVersion(&mut version)))?;
            self.check("cuDeviceGetCount", foreign!(self, driver::cuDeviceGetCount(&mut count)))?;
        }
        match count {
            _ if version < OLDEST_VERSION => {
                Err(failure!(Device, "{path} is for CUDA {}, and 12.4 is needed", dotted(version)))
            }
            ..=0 => Err(failure!(Device, "{path} finds no GPU")),
            _ => Ok((version, count as u32)),
        }
    }
}

fn dotted(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub(in crate::device) struct Libraries {
    pub(super) driver: Driver,
    pub(super) nvrtc: Nvrtc,
    pub(super) cublas: Cublas,
    version: i32,
    pub devices: u32,
}

impl Libraries {
    /// Loads them on the first call. A failure is not remembered.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Libraries> = OnceLock::new();
        LOADED.get().map_or_else(|| Self::load().map(|loaded| LOADED.get_or_init(|| loaded)), Ok)
    }

    /// The newest CUDA that the driver serves.
    pub fn version(&self) -> String {
        dotted(self.version)
    }

    fn load() -> Result<Self> {
        let names = &["libcuda.so.1", "libcuda.so"];
        let library = Search { title: "NVIDIA's driver", names, subfolders: &[], companion: None }.open()?;
        let driver = Driver::of(&library)?;
        let (version, devices) = driver.start(&library)?;

        // A driver runs no code from a newer major version.
        let too_new = usize::from(version < 13_000);
        let nvrtc = Search {
            title: "NVRTC",
            names: &["libnvrtc.so.13", "libnvrtc.so.12"][too_new..],
            subfolders: &["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "lib64"],
            companion: Some("libnvrtc-builtins.so"),
        };
        let cublas = Search {
            title: "cuBLAS",
            names: &["libcublas.so.13", "libcublas.so.12"][too_new..],
            subfolders: &["nvidia/cu13/lib", "nvidia/cublas/lib", "lib64"],
            companion: Some("libcublasLt.so"),
        };
        match (
            nvrtc.open().and_then(|found| Nvrtc::of(&found)),
            cublas.open().and_then(|found| Cublas::of(&found)),
        ) {
            (Ok(nvrtc), Ok(cublas)) => Ok(Self { driver, nvrtc, cublas, version, devices }),
            (Err(first), Err(second)) => Err(failure!(Device, "{first}; {second}")),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }
}
