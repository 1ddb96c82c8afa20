//! Feature memory that several executables share.

use std::ops::{Deref, DerefMut};

use super::Executable;
use super::features::Features;
use crate::device::Device;
use crate::error::{Result, ensure};

/// One arena for the features of several executables, each compiled with
/// [`shared_features`](crate::CompileOptions::shared_features). It grows to the largest, and shrinks once many
/// runs in a row have needed at most half. None of them sees what another left there.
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
    features: Option<Features>,
}

impl FeatureRegion {
    /// An empty region on `device`.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), features: None }
    }

    /// Its size now.
    pub fn bytes(&self) -> u64 {
        self.features.as_ref().map_or(0, Features::bytes)
    }

    /// Lets `executable` run in the region, for as long as the loan lasts.
    pub fn lend<'a>(&'a mut self, executable: &'a mut Executable) -> Result<Loan<'a>> {
        self.device.check_owns("executable", executable.device())?;
        ensure!(
            executable.plans.shared.options.shares_features,
            "the executable has its own features; compile it with shared_features"
        );
        self.features
            .get_or_insert_with(Features::new)
            .reserve(&self.device, executable.plans.arena_bytes())?;
        executable.features = self.features.take();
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
        // The borrower may have been swapped for any other executable, whose arena is not the region's to take.
        if self.executable.plans.shared.options.shares_features
            && *self.executable.device() == self.region.device
        {
            self.region.features = self.executable.features.take();
        }
    }
}
