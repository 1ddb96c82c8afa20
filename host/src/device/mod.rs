//! The things that run plans. Shapes and buffers are checked above them, once for all.

mod cpu;

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result, ensure};
use crate::model::Program;
use crate::plan::{KernelGraph, Plan};

/// What each kind of device implements.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> String;
    fn description(&self) -> String;
    fn default_streams(&self) -> usize;
    /// Cuts the program into kernels, in the device's own layout, for at most `streams` streams.
    fn lower(&self, program: &Program, streams: usize) -> Result<(KernelGraph, Box<dyn Lowered>)>;
}

/// The code and constants behind a kernel graph.
pub(crate) trait Lowered {
    /// Takes the memory and streams that `plan`, a plan of that graph, needs.
    fn load(self: Box<Self>, plan: Arc<Plan>) -> Result<Box<dyn Loaded>>;
}

/// A plan that is ready to replay.
pub(crate) trait Loaded: Send + Sync {
    /// The buffers come in the program's order.
    fn run<'a>(
        &mut self,
        inputs: &mut dyn Iterator<Item = &'a [u8]>,
        outputs: &mut dyn Iterator<Item = &'a mut [u8]>,
        replay: Replay,
    ) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) enum Replay {
    Concurrent,
    /// One kernel at a time, over poisoned memory, in the legal order that the seed picks.
    Shuffled {
        seed: u64,
    },
}

/// Somewhere to run models.
#[derive(Clone)]
pub struct Device(Arc<dyn Backend>);

/// A kind of device that cannot be used here.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// The name of the kind, such as `cuda`.
    pub name: String,
    /// Why not.
    pub reason: String,
}

impl Device {
    /// The CPU, where a stream is a thread.
    pub fn cpu() -> Self {
        Self(Arc::new(cpu::Cpu::detect()))
    }

    /// The device of this name, in any letter case. `auto` is the first that is [`available`](Self::available).
    pub fn open(name: &str) -> Result<Self> {
        let wanted = name.trim().to_ascii_lowercase();
        let kind = wanted.split(':').next().unwrap_or_default();
        if let Some(missing) = Self::unavailable().iter().find(|missing| missing.name == kind) {
            return Err(Error::new(
                ErrorKind::Device,
                format_args!("device {wanted} is unavailable: {}", missing.reason),
            ));
        }
        ensure!(
            matches!(&wanted[..], "auto" | "cpu" | "cpu:0"),
            "there is no device {name:?}; try \"auto\" or \"cpu\""
        );
        Ok(Self::cpu())
    }

    /// The devices that can be used here, best first.
    pub fn available() -> Vec<Self> {
        vec![Self::cpu()]
    }

    /// The kinds of device that cannot be used here.
    pub fn unavailable() -> Vec<Unavailable> {
        let missing = |(name, what): (&str, &str)| Unavailable {
            name: name.to_owned(),
            reason: format!("this version has no {what}"),
        };
        [("cuda", "CUDA back end"), ("acl", "Ascend back end"), ("sim", "simulator")].map(missing).to_vec()
    }

    /// The name that [`open`](Self::open) takes.
    pub fn name(&self) -> String {
        self.0.name()
    }

    /// The hardware, in a few words.
    pub fn description(&self) -> String {
        self.0.description()
    }

    /// The limit on streams unless the options set one.
    pub fn default_streams(&self) -> usize {
        self.0.default_streams()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
