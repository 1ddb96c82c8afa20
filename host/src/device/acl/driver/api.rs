//! The loaded CANN: its functions, its errors, and our share in its start and end.

use std::ffi::CStr;
use std::sync::OnceLock;

use super::loading::Libraries;
use super::table::*;
use crate::error::{Result, failure};

/// Calls a function that needs no context. It is the core's unless a group is given.
macro_rules! call {
    ($api:expr, $name:ident $arguments:tt) => {
        $api.check(stringify!($name), ($api.core.$name) $arguments)
    };
    ($api:expr, $group:expr => $name:ident $arguments:tt) => {
        $api.check(stringify!($name), ($group.$name) $arguments)
    };
}

pub(super) use call;

pub(super) const NEEDS_KERNELS: &str = ", so CANN's kernel package for this chip may be missing";

pub(in crate::device) struct Api {
    pub(super) libraries: Libraries,
    pub(super) core: Core,
    pub(super) version: Option<Version>,
    pub(super) overflow: Option<Overflow>,
    pub(super) release: Option<Release>,
    pub(super) pools: Option<Pools>,
    pub(super) control: Result<Control>,
    pub(super) models: Result<Models>,
    pub(super) operators: Result<(Descriptors, Executors)>,
    counted: Option<Counted>,
}

/// # Safety
///
/// `text` is null, or a C string.
pub(super) unsafe fn owned(text: *const Char) -> String {
    // SAFETY: see above.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text.cast()) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// Checks what one of the driver's constructors has returned.
pub(super) fn non_null<T>(object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(failure!(Device, "CANN could not make a descriptor")) } else { Ok(object) }
}

impl Api {
    /// Loads it on the first call. A failure is not remembered.
    fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Api> = OnceLock::new();
        LOADED.get().map_or_else(|| Self::load().map(|loaded| LOADED.get_or_init(|| loaded)), Ok)
    }

    fn load() -> Result<Self> {
        let libraries = Libraries::load()?;
        Ok(Self {
            core: Core::find(&libraries)?,
            version: Version::find(&libraries).ok(),
            overflow: Overflow::find(&libraries).ok(),
            release: Release::find(&libraries).ok(),
            pools: Pools::find(&libraries).ok(),
            control: Control::find(&libraries),
            models: Models::find(&libraries),
            operators: Descriptors::find(&libraries).and_then(|own| Ok((own, Executors::find(&libraries)?))),
            counted: Counted::find(&libraries).ok(),
            libraries,
        })
    }

    /// Takes the text of this thread's latest errors. One that is left would turn up in the next.
    pub(super) fn take_error_text(&self) -> String {
        // SAFETY: it is copied before the next call.
        unsafe { owned((self.core.aclGetRecentErrMsg)()) }
    }

    pub(super) fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let name =
            ERRORS.iter().find(|(_, code)| *code == status).map_or("an unknown code", |(name, _)| name);
        let hint = match status {
            ACLNN_ERR_INNER_OPP_PATH_NOT_FOUND => ", so source CANN's set_env.sh, which sets ASCEND_OPP_PATH",
            // An operator that cannot load a kernel mostly reports only the null pointer that it was left with.
            ACLNN_ERR_INNER_FIND_KERNEL_ERROR
            | ACLNN_ERR_INNER_NULLPTR
            | ACLNN_ERR_INNER_OPP_KERNEL_PKG_NOT_FOUND => NEEDS_KERNELS,
            _ => "",
        };
        // The real cause may be on any line.
        let text = self.take_error_text();
        let (text, colon) = (text.trim(), if text.trim().is_empty() { "" } else { ": " });
        Err(failure!(Device, "{call} failed with {name} ({status}){hint}{colon}{text}"))
    }
}

/// Keeps ACL initialised.
pub(in crate::device) struct Session(pub(super) &'static Api);

impl Session {
    pub fn start() -> Result<Self> {
        let api = Api::get()?;
        // SAFETY: null stands for no configuration file.
        match unsafe { (api.core.aclInit)(std::ptr::null()) } {
            ACL_ERROR_REPEAT_INITIALIZE => drop(api.take_error_text()),
            status => {
                api.check("aclInit", status).map_err(|error| error.about(api.libraries.path().display()))?
            }
        }
        Ok(Self(api))
    }

    /// There is at least one.
    pub fn devices(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.0, aclrtGetDeviceCount(&mut count)) }?;
        if count == 0 {
            Err(failure!(Device, "{} finds no card", self.0.libraries.path().display()))
        } else {
            Ok(count)
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A release that has this counts every `aclInit`, repeats too. Plain `aclFinalize` would end ACL for others.
        if let Some(counted) = &self.0.counted {
            // SAFETY: the pointer is to a temporary.
            _ = unsafe { call!(self.0, counted => aclFinalizeReference(&mut 0)) };
        }
    }
}
