//! Replays a compiled model's plan in lent arenas. Generated code wraps this in types that know the model's ports.

use core::convert::Infallible;
use core::marker::PhantomData;
use core::task::Poll;

use anabranch_core::{CompiledCursor, Driver, KernelId, Step, StreamId};

use crate::band::Place;
use crate::model::{Arena, ArenaTooSmall};
use crate::program::Program;

/// Where each memory starts, as [`Place::address`] takes them.
#[derive(Debug)]
#[repr(C)]
struct Memories<const ARENAS: usize> {
    constants: *const u8,
    arenas: [*mut u8; ARENAS],
}

/// Bytes that are aligned to 4, and lent for `'a`.
#[derive(Debug)]
pub struct Lent<'a>(&'a mut [u8]);

impl<'a> Lent<'a> {
    /// It does not compile if the arena is too small.
    #[inline]
    pub fn arena<const NEEDED: usize, const BYTES: usize>(arena: &'a mut Arena<BYTES>) -> Self {
        const { assert!(BYTES >= NEEDED, "the arena is smaller than the model's ARENA_BYTES") };
        Self(&mut arena.0)
    }

    /// So many bytes, from the first aligned address.
    #[inline]
    pub fn bytes(memory: &'a mut [u8], bytes: usize) -> Result<Self, ArenaTooSmall> {
        let padding = memory.as_ptr().addr().wrapping_neg() % 4;
        let refusal = ArenaTooSmall { needed: padding + bytes, available: memory.len() };
        memory.get_mut(padding..padding + bytes).map(Self).ok_or(refusal)
    }
}

/// One run of a model, from before its first kernel to after its last.
#[derive(Debug)]
pub struct Inference<'a, const ARENAS: usize> {
    launcher: Launcher<ARENAS>,
    cursor: CompiledCursor,
    lent: PhantomData<&'a mut [u8]>,
}

// SAFETY: Its pointers stand for the `&mut` of each arena, and for constants.
unsafe impl<const ARENAS: usize> Send for Inference<'_, ARENAS> {}

impl<'a, const ARENAS: usize> Inference<'a, ARENAS> {
    /// # Safety
    /// The arenas are as many, and as large, as the program was planned for.
    #[inline]
    pub unsafe fn new(program: &'static Program, arenas: [Lent<'a>; ARENAS]) -> Self {
        let arenas = arenas.map(|Lent(bytes)| bytes.as_mut_ptr());
        let memories = Memories { constants: program.constants.0.as_ptr(), arenas };
        let cursor = CompiledCursor::new(program.commands);
        Self { launcher: Launcher { program, memories }, cursor, lent: PhantomData }
    }

    /// Passes over the kernels that an earlier inference in the same arenas has run.
    #[inline]
    pub fn resume(&mut self, kernels: usize) {
        self.cursor = CompiledCursor::new(self.launcher.program.commands.get(kernels..).unwrap_or_default());
    }

    /// # Safety
    /// The place is in one of the arenas.
    #[inline]
    pub unsafe fn address(&self, place: Place) -> *mut u8 {
        // SAFETY: The caller vouches for it.
        unsafe { place.address((&raw const self.launcher.memories).cast()) }
    }

    /// Runs the next kernel. It is ready once there is none left.
    pub fn step(&mut self) -> Poll<()> {
        let Ok(_) = self.cursor.step(&mut self.launcher);
        if self.cursor.has_ended() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Runs all the kernels that are left.
    pub fn finish(&mut self) {
        while self.cursor.step(&mut self.launcher) == Ok(Step::Advanced) {}
    }
}

#[derive(Debug)]
struct Launcher<const ARENAS: usize> {
    program: &'static Program,
    memories: Memories<ARENAS>,
}

impl<const ARENAS: usize> Driver for Launcher<ARENAS> {
    type Error = Infallible;

    #[inline]
    fn launch(&mut self, _: StreamId, kernel: KernelId) -> Result<(), Infallible> {
        if let Some(call) = self.program.calls.get(kernel.index())
            && let Some(layer) = self.program.layers.get(usize::from(call.layer))
        {
            // SAFETY: The program's maker vouched for its calls, and the inference's for the arenas.
            unsafe { layer.launch(call, (&raw const self.memories).cast()) };
        }
        Ok(())
    }
}
