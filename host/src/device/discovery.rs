//! Opens devices, and says why others are missing.

use std::sync::Arc;

use super::accelerator::{Accelerator, Vendor};
use super::acl::Ascend;
use super::cpu::Cpu;
use super::cuda::Cuda;
use super::{Device, Simulation};
use crate::error::{Error, Result, failure, invalid};

/// A device, or a whole kind, that cannot be used here.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// Its name, such as `cuda` or `acl:1`.
    pub name: String,
    /// Why not.
    pub reason: String,
}

fn accelerator(vendor: Result<impl Vendor>) -> Result<Device> {
    Ok(Device::new(Arc::new(Accelerator::new(vendor?)?)))
}

/// Opens each device of one kind. If the kind's driver is missing, that is the one entry.
fn open_kind(kind: &str, found: Result<Vec<Result<impl Vendor>>>) -> Vec<Result<Device, Unavailable>> {
    let missing = |name, cause: Error| Unavailable { name, reason: cause.to_string() };
    let open =
        |(number, vendor)| accelerator(vendor).map_err(|cause| missing(format!("{kind}:{number}"), cause));
    match found {
        Ok(vendors) => vendors.into_iter().enumerate().map(open).collect(),
        Err(cause) => vec![Err(missing(kind.to_owned(), cause))],
    }
}

/// The CPU is first, since no other back end has passed its tests on hardware.
fn open_all() -> impl Iterator<Item = Result<Device, Unavailable>> {
    let accelerators =
        open_kind("cuda", Cuda::open_all()).into_iter().chain(open_kind("acl", Ascend::open_all()));
    [Ok(Device::cpu())].into_iter().chain(accelerators).chain([Ok(Simulation::new().start().device())])
}

impl Device {
    /// The CPU, where a stream is a thread.
    pub fn cpu() -> Self {
        Self::new(Arc::new(Cpu::detect()))
    }

    /// The device of this name, in any letter case: `cpu`, `cuda:N`, `acl:N`, or `sim`, which is a [`Simulation`]
    /// with seed 0. `auto` is the CPU, until the CUDA back end has passed its tests on a real GPU.
    pub fn open(name: &str) -> Result<Self> {
        let wanted = name.trim().to_ascii_lowercase();
        let unavailable = |cause| failure!(Device, "device {wanted} is unavailable: {cause}");
        let (kind, number) = wanted.split_once(':').unwrap_or((&wanted, "0"));
        match (kind, number.parse()) {
            ("auto" | "cpu", Ok(0)) => Ok(Self::cpu()),
            ("sim", Ok(0)) => Ok(Simulation::new().start().device()),
            ("cuda", Ok(number)) => accelerator(Cuda::open(number)).map_err(unavailable),
            ("acl", Ok(number)) => accelerator(Ascend::open(number)).map_err(unavailable),
            _ => Err(invalid!("there is no device {name:?}; try auto, cpu, cuda:0, acl:0 or sim")),
        }
    }

    /// The devices that can be used here. The first is `auto`.
    pub fn available() -> Vec<Self> {
        open_all().flatten().collect()
    }

    /// Those that cannot.
    pub fn unavailable() -> Vec<Unavailable> {
        open_all().filter_map(Result::err).collect()
    }
}
