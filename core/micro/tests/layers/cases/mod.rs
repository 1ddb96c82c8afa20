//! Random layers, their naive references, and the bench that runs kernels on them. None of it needs `std`, so that
//! firmware can run the same cases. A wrong result panics.

mod bench;
mod float;
mod int8;
mod moves;
mod shapes;
mod slots;

use anabranch_micro::kernel::InstructionSet;
pub use bench::Bench;
use bench::Trial;
pub use slots::Slots;

/// A family of random layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Conv,
    Pointwise,
    Depthwise,
    Dense,
    Add,
    Mul,
    MaxPool,
    AveragePool,
    Mean,
    Softmax,
    Lookup,
    FloatConv,
    FloatPool,
    FloatBinary,
    FloatMap,
    FloatSoftmax,
    Quantize,
    Dequantize,
    Fill,
    Gather,
}

impl Kind {
    /// Those for which an instruction set may have kernels of its own.
    pub const INT8: [Self; 11] = [
        Self::Conv,
        Self::Pointwise,
        Self::Depthwise,
        Self::Dense,
        Self::Add,
        Self::Mul,
        Self::MaxPool,
        Self::AveragePool,
        Self::Mean,
        Self::Softmax,
        Self::Lookup,
    ];
    pub const FLOAT: [Self; 7] = [
        Self::FloatConv,
        Self::FloatPool,
        Self::FloatBinary,
        Self::FloatMap,
        Self::FloatSoftmax,
        Self::Quantize,
        Self::Dequantize,
    ];
    pub const MOVES: [Self; 2] = [Self::Fill, Self::Gather];
}

impl Bench<'_> {
    /// Runs the layer that `kind` and `seed` name, which is the same on every machine.
    pub fn check(&mut self, set: &dyn InstructionSet, kind: Kind, seed: u64) {
        let trial = &mut Trial::new(self.slots, self.every_band, self.call, kind, seed);
        match kind {
            Kind::Conv | Kind::Pointwise | Kind::Depthwise | Kind::Dense => int8::conv(trial, set),
            Kind::Add => int8::add(trial, set),
            Kind::Mul => int8::mul(trial, set),
            Kind::MaxPool | Kind::AveragePool => int8::pool(trial, set),
            Kind::Mean => int8::mean(trial, set),
            Kind::Softmax => int8::softmax(trial, set),
            Kind::Lookup => int8::lookup(trial, set),
            Kind::FloatConv => float::conv(trial),
            Kind::FloatPool => float::pool(trial),
            Kind::FloatBinary => float::binary(trial),
            Kind::FloatMap => float::map(trial),
            Kind::FloatSoftmax => float::softmax(trial),
            Kind::Quantize => float::quantize(trial),
            Kind::Dequantize => float::dequantize(trial),
            Kind::Fill => moves::fill(trial),
            Kind::Gather => moves::gather(trial),
        }
    }
}
