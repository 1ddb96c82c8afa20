//! CUDA C++ to machine code, through NVRTC.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use anabranch_core::Capability;
use cudarc::nvrtc::sys::nvrtcProgram;

use super::Gpu;
use super::api::{Nvrtc, foreign};
use crate::device::library::FOLDERS_VARIABLE;
use crate::error::{Result, failure, invalid};

const COMPILATION_FAILED: u32 = 6;

macro_rules! nvrtc {
    ($nvrtc:expr, $name:ident $arguments:tt) => {
        $nvrtc.check(stringify!($name), foreign!($nvrtc, nvrtc::$name $arguments))
    };
}

/// Fetches something whose size has a call of its own.
macro_rules! fetch {
    ($program:expr, $size:ident, $get:ident) => {{
        let (Program(nvrtc, program), mut size) = (&$program, 0);
        // SAFETY: the buffer has the size that was asked for.
        unsafe {
            nvrtc!(nvrtc, $size(*program, &mut size))?;
            let mut bytes = vec![0u8; size];
            nvrtc!(nvrtc, $get(*program, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }};
}

struct Program(&'static Nvrtc, nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        _ = unsafe { nvrtc!(self.0, nvrtcDestroyProgram(&mut self.1)) };
    }
}

/// What NVRTC compiles for. Machine code loads whatever the driver's minor version is. For a GPU that is newer than
/// NVRTC there is PTX, which the driver compiles.
#[derive(Clone, Copy)]
pub(super) struct Architecture {
    /// Such as 90, for capability 9.0.
    number: i32,
    is_machine_code: bool,
}

impl Architecture {
    /// Fails for a GPU that is older than all that NVRTC knows.
    pub fn of(nvrtc: &Nvrtc, capability: Capability) -> Result<Self> {
        let own = i32::from(capability.major()) * 10 + i32::from(capability.minor());
        let known = architectures(nvrtc)?;
        if let Some(&number) = known.iter().filter(|&&known| known <= own).max() {
            return Ok(Self { number, is_machine_code: number == own });
        }
        let oldest = known.into_iter().min().unwrap_or_default();
        Err(failure!(
            Device,
            "it has capability {capability}, and the NVRTC that was found starts at {}.{}; {FOLDERS_VARIABLE} can name \
             a folder with an older NVRTC and cuBLAS",
            oldest / 10,
            oldest % 10
        ))
    }
}

pub(super) fn compile(gpu: &Gpu, source: &str) -> Result<Vec<u8>> {
    let nvrtc = &gpu.libraries.nvrtc;
    let Architecture { number, is_machine_code } = gpu.architecture;
    let architecture =
        format!("--gpu-architecture={}_{number}\0", if is_machine_code { "sm" } else { "compute" });
    let options = [architecture.as_ptr().cast(), c"--std=c++17".as_ptr()];

    let source = CString::new(source).map_err(|_| invalid!("the source holds a zero byte"))?;
    let mut handle = null_mut();
    // SAFETY: the texts end in zeros, and there are no headers.
    unsafe {
        nvrtc!(
            nvrtc,
            nvrtcCreateProgram(&mut handle, source.as_ptr(), c"kernels.cu".as_ptr(), 0, null(), null())
        )
    }?;
    let program = Program(nvrtc, handle);
    // SAFETY: the options end in zeros, and their number is passed with them.
    match unsafe {
        foreign!(nvrtc, nvrtc::nvrtcCompileProgram(handle, options.len() as i32, options.as_ptr()))
    } {
        0 if is_machine_code => fetch!(program, nvrtcGetCUBINSize, nvrtcGetCUBIN),
        0 => fetch!(program, nvrtcGetPTXSize, nvrtcGetPTX),
        status => {
            let log = fetch!(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            match nvrtc.check("nvrtcCompileProgram", status) {
                Err(error) if status != COMPILATION_FAILED => Err(error.about(log)),
                _ => Err(invalid!("the CUDA source does not compile:\n{log}")),
            }
        }
    }
}

fn architectures(nvrtc: &Nvrtc) -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: the list has the length that was asked for.
    unsafe {
        nvrtc!(nvrtc, nvrtcGetNumSupportedArchs(&mut count))?;
        let mut known = vec![0; count as usize];
        nvrtc!(nvrtc, nvrtcGetSupportedArchs(known.as_mut_ptr())).map(|()| known)
    }
}
