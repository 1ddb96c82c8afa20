//! Runs a test on `cuda:0` or `acl:0`, each of which may be hardware or a stand-in from `tests/stand_in`.

use std::ffi::{CString, c_char};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anabranch::{Device, LoopForm, Result};
use libloading::Library;

/// A kind of accelerator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    /// `cuda`
    Nvidia,
    /// `acl`
    Huawei,
}

impl Vendor {
    /// `None` for the CPU and the simulator.
    pub fn of(device: &Device) -> Option<Self> {
        [Self::Nvidia, Self::Huawei].into_iter().find(|vendor| device.name().starts_with(vendor.prefix()))
    }

    /// Its first device.
    pub fn open(self) -> Device {
        Device::open(self.prefix()).unwrap()
    }

    /// The form of a loop that its devices repeat by themselves.
    pub fn device_loop(self) -> LoopForm {
        match self {
            Self::Nvidia => LoopForm::WhileNode,
            Self::Huawei => LoopForm::StreamSwitch,
        }
    }

    /// Runs `test` once on hardware, or on the stand-in for each of so many seeds.
    pub fn test(self, seeds: u64, test: impl Fn(&Device) -> Result<()>) {
        match StandIn::find(self) {
            Some(stand_in) => (0..seeds).for_each(|seed| {
                stand_in
                    .check(seed, |device| test(device).unwrap_or_else(|error| panic!("seed {seed}: {error}")))
            }),
            None => test(&self.open()).unwrap(),
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Nvidia => "cuda",
            Self::Huawei => "acl",
        }
    }
}

/// A stand-in's own functions. Holding this keeps other tests away from its counts.
pub struct StandIn(MutexGuard<'static, Library>, Vendor);

fn load_stand_in(names: &[&str]) -> Option<Mutex<Library>> {
    let folders = std::env::var_os("ANABRANCH_LIBRARY_PATH")?;
    let mut paths =
        std::env::split_paths(&folders).flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    // SAFETY: the tests are about to load it anyway.
    let library = unsafe { Library::new(paths.find(|path| path.exists())?) }.ok()?;
    // SAFETY: only the symbol's presence is looked at.
    unsafe { library.get::<fn()>("standInReset") }.is_ok().then(|| Mutex::new(library))
}

impl StandIn {
    /// `None` unless it is the driver that Anabranch will load.
    pub fn find(vendor: Vendor) -> Option<Self> {
        static CUDA: LazyLock<Option<Mutex<Library>>> = LazyLock::new(|| load_stand_in(&["libcuda.so.1"]));
        static ACL: LazyLock<Option<Mutex<Library>>> =
            LazyLock::new(|| load_stand_in(&["lib64/libacl_rt.so", "lib64/libascendcl.so"]));
        let library = if vendor == Vendor::Nvidia { CUDA.as_ref() } else { ACL.as_ref() };
        library.map(|library| Self(library.lock().unwrap_or_else(PoisonError::into_inner), vendor))
    }

    /// For a test that is ignored without it.
    pub fn expect(vendor: Vendor) -> Self {
        Self::find(vendor).expect("ANABRANCH_LIBRARY_PATH names no stand-in; see docs/testing.md")
    }

    /// One of the driver's functions or its own, if it has that.
    ///
    /// # Safety
    ///
    /// `F` is the type of a pointer to it.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: see above. The library is never unloaded.
        unsafe { self.0.get::<F>(name) }.ok().map(|function| *function)
    }

    /// How many calls that can fail there have been.
    pub fn calls(&self) -> u64 {
        self.number("standInCalls")
    }

    /// How often each of these functions is called during `work`.
    pub fn count<const N: usize>(&self, functions: [&str; N], work: impl FnOnce()) -> [u64; N] {
        // SAFETY: this is its type in `stand_in.h`.
        let count =
            unsafe { self.function::<unsafe extern "C" fn(*const c_char) -> u64>("standInCount") }.unwrap();
        // SAFETY: each name ends in a zero.
        let counts =
            || functions.map(|name| CString::new(name).map(|name| unsafe { count(name.as_ptr()) }).unwrap());
        let (before, (), after) = (counts(), work(), counts());
        std::array::from_fn(|at| after[at] - before[at])
    }

    /// Makes the call with this number fail, and perhaps all that follow.
    pub fn fail_call(&self, number: u64, loses_context: bool) {
        // SAFETY: this is its type in `stand_in.h`.
        unsafe { self.function::<extern "C" fn(u64, i32)>("standInFailCall") }.unwrap()(
            number,
            loses_context.into(),
        );
    }

    /// Runs `test` on a new device, under the orders that `seed` picks. It must break no rule and leave nothing.
    #[track_caller]
    pub fn check<T>(&self, seed: u64, test: impl FnOnce(&Device) -> T) -> T {
        self.watch(seed, || test(&self.1.open()))
    }

    /// The same, for a test that opens its own devices.
    #[track_caller]
    pub fn watch<T>(&self, seed: u64, test: impl FnOnce() -> T) -> T {
        // SAFETY: this is its type in `stand_in.h`.
        unsafe { self.function::<extern "C" fn(u64)>("standInReset") }.unwrap()(seed);
        let census = || ["standInViolations", "standInLiveObjects"].map(|name| self.number(name));
        let (before, outcome) = (census(), test());
        // A stream's thread may be the last to let go of the device.
        let is_clean = (0..2000).any(|_| {
            census() == before || (std::thread::sleep(std::time::Duration::from_millis(1)), false).1
        });
        assert!(is_clean, "seed {seed}: violations and live objects went from {before:?} to {:?}", census());
        outcome
    }

    fn number(&self, function: &str) -> u64 {
        // SAFETY: this is the type in `stand_in.h` of each that is asked for.
        unsafe { self.function::<extern "C" fn() -> u64>(function) }.unwrap()()
    }
}
