//! How the compiler asks an instruction set for a layer's kernel. None of this is linked into firmware.

use crate::band::Band;
use crate::layers::{Add, Conv, Filters, Lookup, Mean, Mul, Pool, Softmax};
use crate::portable;

/// Takes a kernel's constants in the order that it reads them. They are little-endian, and end up in flash.
pub type Packer<'a> = &'a mut dyn FnMut(&[u8]);

/// A function that computes bands of a layer of the kind `L`.
#[derive(Clone, Copy, Debug)]
pub struct Kernel<L> {
    /// The path of `run` from the crate's root, for generated code.
    pub path: &'static str,
    /// The band must be [valid](Band).
    pub run: unsafe fn(&L, &Band),
    /// The scratch that a band of so many rows needs.
    pub scratch_bytes: fn(&L, rows: usize) -> usize,
    /// About how many instructions a band of so many rows takes. The compiler chooses the heights of bands by it.
    pub cost: fn(&L, rows: usize) -> u64,
}

/// The [`Kernel`] of a function, as in `kernel!(portable::run_add, cost: ..)` or `kernel!(dsp::run_conv, scratch_bytes: ..,
/// cost: ..)`. It does not compile unless the function is public by that path.
macro_rules! kernel {
    ($first:ident $(:: $rest:ident)+, cost: $cost:expr $(,)?) => {
        $crate::kernel::kernel!($first $(:: $rest)+, scratch_bytes: |_, _| 0, cost: $cost)
    };
    ($first:ident $(:: $rest:ident)+, scratch_bytes: $scratch_bytes:expr, cost: $cost:expr $(,)?) => {{
        pub use $crate::$first $(:: $rest)+ as public_function;
        $crate::kernel::Kernel {
            path: concat!(stringify!($first) $(, "::", stringify!($rest))+),
            run: public_function,
            scratch_bytes: $scratch_bytes,
            cost: $cost,
        }
    }};
}
pub(crate) use kernel;

/// Each method picks the best kernel for a layer, and packs its constants. All give the same bits.
pub trait InstructionSet {
    fn conv(&self, layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
        portable::conv(layer, filters, packer)
    }

    fn add(&self, layer: &Add, packer: Packer<'_>) -> Kernel<Add> {
        portable::add(layer, packer)
    }

    fn mul(&self, layer: &Mul) -> Kernel<Mul> {
        portable::mul(layer)
    }

    fn max_pool(&self, layer: &Pool) -> Kernel<Pool> {
        portable::max_pool(layer)
    }

    fn average_pool(&self, layer: &Pool) -> Kernel<Pool> {
        portable::average_pool(layer)
    }

    fn mean(&self, layer: &Mean) -> Kernel<Mean> {
        portable::mean(layer)
    }

    fn softmax(&self, layer: &Softmax, packer: Packer<'_>) -> Kernel<Softmax> {
        portable::softmax(layer, packer)
    }

    /// `table` has the output for each input from -128 up.
    fn lookup(&self, layer: &Lookup, table: &[i8; 256], packer: Packer<'_>) -> Kernel<Lookup> {
        portable::lookup(layer, table, packer)
    }
}
