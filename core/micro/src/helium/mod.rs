//! Kernels for Helium, the vector instructions of the Cortex-M55 and M85.

use crate::kernel::InstructionSet;

/// Armv8.1-M with the integer vector instructions.
#[derive(Clone, Copy, Debug)]
pub struct Helium;

impl InstructionSet for Helium {}
