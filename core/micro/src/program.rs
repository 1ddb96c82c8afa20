//! The tables of a compiled model, as generated source holds them in flash.

use core::fmt;

use anabranch_core::Command;

use crate::band::{Band, Place, Rows};

/// A model's constants. They are memory 0, and its arenas are the memories after it.
#[derive(Debug)]
#[repr(C, align(4))]
pub struct Constants<B: ?Sized>(pub B);

/// A kernel with all that its calls share.
#[derive(Debug)]
pub struct Layer<L> {
    pub kernel: unsafe fn(&L, &Band),
    pub parameters: L,
    pub packed: Place,
    /// For each input, where each of its rows starts.
    pub inputs: [&'static [Place]; 2],
}

/// A [`Layer`] of any kind. Through it the linker keeps just the kernels that a model names.
pub trait Launch: Sync {
    /// # Safety
    /// With these memories, the call makes a [valid](Band) band.
    unsafe fn launch(&self, call: &Call, memories: *const *mut u8);
}

impl<L: Sync> Launch for Layer<L> {
    unsafe fn launch(&self, call: &Call, memories: *const *mut u8) {
        // SAFETY: The caller vouches for the places, and for the band.
        unsafe { (self.kernel)(&self.parameters, &band(call, memories, self.packed, &self.inputs)) }
    }
}

/// All kinds of layer share this. Were it inlined, Rust 1.95 at `opt-level = "z"` for RISC-V would outline it again,
/// with a jump that overwrites the register that holds the kernel's address.
#[inline(never)]
unsafe fn band(call: &Call, memories: *const *mut u8, packed: Place, inputs: &[&[Place]; 2]) -> Band {
    let rows = |places: &[Place]| Rows { memories, places: places.as_ptr() };
    // SAFETY: The caller vouches for the places.
    unsafe {
        Band {
            first: call.first.into(),
            rows: call.rows.into(),
            output: call.output.address(memories),
            inputs: [rows(inputs[0]), rows(inputs[1])],
            packed: packed.address(memories),
            scratch: call.scratch.address(memories),
        }
    }
}

/// One kernel of the plan: a band of one layer's rows.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub layer: u16,
    pub first: u16,
    pub rows: u16,
    pub output: Place,
    pub scratch: Place,
}

/// A compiled model.
pub struct Program {
    pub(crate) commands: &'static [Command],
    pub(crate) calls: &'static [Call],
    pub(crate) layers: &'static [&'static dyn Launch],
    pub(crate) constants: &'static Constants<[u8]>,
}

impl Program {
    /// A command that launches kernel `n` makes `calls[n]`.
    ///
    /// # Safety
    /// With the arenas that it was planned for, whatever they hold, each call makes a [valid](Band) band.
    /// None writes the constants.
    pub const unsafe fn new(
        commands: &'static [Command],
        calls: &'static [Call],
        layers: &'static [&'static dyn Launch],
        constants: &'static Constants<[u8]>,
    ) -> Self {
        Self { commands, calls, layers, constants }
    }
}

// By hand, since a `Debug` in the layers' vtables would link the formatting code.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("calls", &self.calls.len()).finish_non_exhaustive()
    }
}
