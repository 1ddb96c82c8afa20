//! Lowers a program to the layers of `anabranch-micro`, for a microcontroller.

mod builder;
mod elementwise;
mod fixed_point;
mod floats;
mod images;
mod in_place;
mod lowering;
mod moves;
mod network;
mod pools;
mod products;
mod quantized;

use std::fmt;
use std::str::FromStr;

use anabranch_micro::kernel::InstructionSet;
use anabranch_micro::{dsp, helium, portable};
pub(crate) use lowering::lower;
pub(crate) use network::{Layer, Network, Port, Source, Storage};

use crate::error::{Error, Result, invalid};

/// A kind of microcontroller that a model can be [compiled for](crate::Model::compile_for).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chip {
    /// Cortex-M0, M0+, M3 and M23. Its kernels suit any other processor too.
    CortexM0,
    /// Cortex-M4, M7, and an M33 that has the DSP instructions.
    CortexM4,
    /// Cortex-M52, M55 and M85, with Helium.
    CortexM55,
    /// 32-bit RISC-V with multiplication.
    Rv32,
}

impl Chip {
    /// Every chip.
    pub const ALL: &[Self] = &[Self::CortexM0, Self::CortexM4, Self::CortexM55, Self::Rv32];

    /// What the command calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CortexM0 => "cortex-m0",
            Self::CortexM4 => "cortex-m4",
            Self::CortexM55 => "cortex-m55",
            Self::Rv32 => "rv32",
        }
    }

    /// The Rust target that it is most often built for.
    pub fn rust_target(self) -> &'static str {
        match self {
            Self::CortexM0 => "thumbv6m-none-eabi",
            Self::CortexM4 => "thumbv7em-none-eabihf",
            Self::CortexM55 => "thumbv8m.main-none-eabihf",
            Self::Rv32 => "riscv32imac-unknown-none-elf",
        }
    }

    fn instruction_set(self) -> &'static dyn InstructionSet {
        match self {
            Self::CortexM0 | Self::Rv32 => &portable::Portable,
            Self::CortexM4 => &dsp::Dsp,
            Self::CortexM55 => &helium::Helium,
        }
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Takes a [name](Chip::name) in any letter case, with or without its hyphen.
impl FromStr for Chip {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let letters = |name: &str| name.replace(['-', '_', ' '], "").to_ascii_lowercase();
        Self::ALL.iter().copied().find(|chip| letters(chip.name()) == letters(text)).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|chip| chip.name()).collect();
            invalid!("there is no chip {text:?}; the names are {}", names.join(", "))
        })
    }
}
