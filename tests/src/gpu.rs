//! Runs a test on `cuda:0`, which may be a GPU or the stand-in of `tests/stand_in/cuda`.

use std::ffi::{CString, c_char};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anabranch::{Device, Result};
use libloading::Library;

/// The stand-in's own functions. Holding this keeps other tests away from its counts.
pub struct StandIn(MutexGuard<'static, Library>);

impl StandIn {
    /// `None` unless it is the driver that Anabranch will load.
    pub fn find() -> Option<Self> {
        static LIBRARY: LazyLock<Option<Mutex<Library>>> = LazyLock::new(|| {
            let folders = std::env::var_os("ANABRANCH_LIBRARY_PATH")?;
            let path = std::env::split_paths(&folders)
                .map(|folder| folder.join("libcuda.so.1"))
                .find(|path| path.exists())?;
            // SAFETY: the tests are about to load it anyway, and only the symbol's presence is looked at.
            unsafe {
                Library::new(path)
                    .ok()
                    .filter(|library| library.get::<fn()>("standInReset").is_ok())
                    .map(Mutex::new)
            }
        });
        LIBRARY.as_ref().map(|library| Self(library.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// How many calls that can fail there have been.
    pub fn calls(&self) -> u64 {
        self.number("standInCalls")
    }

    /// How often this function has been called.
    pub fn count(&self, function: &str) -> u64 {
        let name = CString::new(function).unwrap();
        // SAFETY: this is its type in `stand_in.h`, and the name ends in a zero.
        unsafe {
            self.0.get::<unsafe extern "C" fn(*const c_char) -> u64>("standInCount").unwrap()(name.as_ptr())
        }
    }

    /// Makes the call with this number fail, and perhaps all that follow.
    pub fn fail_call(&self, number: u64, loses_context: bool) {
        // SAFETY: this is its type in `stand_in.h`.
        unsafe {
            self.0.get::<extern "C" fn(u64, i32)>("standInFailCall").unwrap()(number, loses_context.into())
        }
    }

    /// Runs `test` on a new device, under the orders that `seed` picks. It must break no rule and leave nothing.
    #[track_caller]
    pub fn check<T>(&self, seed: u64, test: impl FnOnce(&Device) -> T) -> T {
        // SAFETY: this is its type in `stand_in.h`.
        unsafe { self.0.get::<extern "C" fn(u64)>("standInReset").unwrap()(seed) };
        let census = || ["standInViolations", "standInLiveObjects"].map(|name| self.number(name));
        let (before, outcome) = (census(), test(&Device::open("cuda:0").unwrap()));
        // A stream's thread may be the last to let go of the device.
        let is_clean = (0..2000).any(|_| {
            census() == before || (std::thread::sleep(std::time::Duration::from_millis(1)), false).1
        });
        assert!(is_clean, "seed {seed}: violations and live objects went from {before:?} to {:?}", census());
        outcome
    }

    fn number(&self, function: &str) -> u64 {
        // SAFETY: this is the type in `stand_in.h` of each that is asked for.
        unsafe { self.0.get::<extern "C" fn() -> u64>(function).unwrap()() }
    }
}

/// Runs `test` once on hardware, or on the stand-in for each of so many seeds.
pub fn on_gpu(seeds: u64, test: impl Fn(&Device) -> Result<()>) {
    match StandIn::find() {
        Some(stand_in) => (0..seeds).for_each(|seed| {
            stand_in.check(seed, |device| test(device).unwrap_or_else(|error| panic!("seed {seed}: {error}")))
        }),
        None => test(&Device::open("cuda:0").unwrap()).unwrap(),
    }
}
