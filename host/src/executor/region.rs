//! The classes of an executable's memory, and feature memory that several share.

use std::ops::{Deref, DerefMut};

use super::Executable;
use crate::device::{Arena, Device};
use crate::error::{Result, ensure};

/// An executable's memory by class, in bytes. All are known once it is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemorySizes {
    /// The weights as the device lays them out, once for all its plans.
    pub constant_bytes: u64,
    /// The state.
    pub parameter_bytes: u64,
    /// The latest plan's arena.
    pub feature_bytes: u64,
    /// The latest plan's outputs.
    pub output_bytes: u64,
}

impl Executable {
    /// How much memory of each class it uses.
    pub fn memory(&self) -> MemorySizes {
        MemorySizes {
            constant_bytes: self.plans.constant_bytes(),
            parameter_bytes: self.state.types().map(|(_, ty)| ty.bytes() as u64).sum(),
            feature_bytes: self.plan().arena_bytes(),
            output_bytes: self.outputs().map(|(_, ty)| ty.bytes() as u64).sum(),
        }
    }
}

/// One arena for the features of several executables, each compiled with
/// [`shared_features`](crate::CompileOptions::shared_features). It grows to the largest.
///
/// Only one can borrow it at a time, so two can never run in it at once:
///
/// ```compile_fail,E0499
/// # use anabranch::*;
/// fn both(region: &mut FeatureRegion, a: &mut Executable, b: &mut Executable) -> Result<()> {
///     let (mut a, mut b) = (region.lend(a)?, region.lend(b)?);
///     a.run(&Tensors::new()).and(b.run(&Tensors::new())).map(drop)
/// }
/// ```
pub struct FeatureRegion {
    device: Device,
    arena: Option<Arena>,
}

impl FeatureRegion {
    /// An empty region on `device`.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), arena: None }
    }

    /// Its size so far.
    pub fn bytes(&self) -> u64 {
        self.arena.as_ref().map_or(0, Arena::len)
    }

    /// Lets `executable` run in the region, for as long as the loan lasts.
    pub fn lend<'a>(&'a mut self, executable: &'a mut Executable) -> Result<Loan<'a>> {
        self.device.check_owns("executable", executable.device())?;
        ensure!(
            executable.plans.options.shares_features,
            "the executable has its own features; compile it with shared_features"
        );
        Arena::ensure(&mut self.arena, &self.device, executable.plan().arena_bytes())?;
        executable.arena = self.arena.take();
        Ok(Loan { region: self, executable })
    }
}

impl std::fmt::Debug for FeatureRegion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FeatureRegion").field("device", &self.device).field("bytes", &self.bytes()).finish()
    }
}

/// An executable that has a [`FeatureRegion`] to run in.
#[derive(Debug)]
pub struct Loan<'a> {
    region: &'a mut FeatureRegion,
    executable: &'a mut Executable,
}

impl Deref for Loan<'_> {
    type Target = Executable;

    fn deref(&self) -> &Executable {
        self.executable
    }
}

impl DerefMut for Loan<'_> {
    fn deref_mut(&mut self) -> &mut Executable {
        self.executable
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.region.arena = self.executable.arena.take();
    }
}
