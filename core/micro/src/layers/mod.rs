//! The constants of each kind of layer. They hold only structs, arrays and integers, so that their `Debug` is their
//! source. No length in them is 0.

mod float;
mod int8;
mod moves;
mod window;

pub use float::{
    Bits, Clamp, FloatBinary, FloatConv, FloatMap, FloatMean, FloatPool, FloatSoftmax, Quantize,
};
pub use int8::{Add, Addend, Conv, Filters, Lookup, Mean, Mul, Pairing, Pool, Softmax};
pub use moves::{Fill, Gather, Stride};
pub use window::{Axis, Window};
