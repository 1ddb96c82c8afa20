//! Kernels for the DSP instructions of the Cortex-M4, M7 and M33.

use crate::kernel::InstructionSet;

/// Armv7E-M, or Armv8-M with the DSP extension.
#[derive(Clone, Copy, Debug)]
pub struct Dsp;

impl InstructionSet for Dsp {}
