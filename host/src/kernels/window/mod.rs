//! Windows that keep the channels apart: poolings and depthwise convolutions.

mod general;
mod reducers;
mod sliding;

use std::sync::Arc;

use reducers::{Average, Max, Reducer, Weighted};
use sliding::Sliding;

use super::{FusedEpilogue, Patches, Rows, Simd};
use crate::ir::reference::typed;

/// Some output pixels of a window over the image that is the kernel's first read.
#[derive(Debug)]
pub struct WindowTile {
    pub patches: Arc<Patches>,
    pub first_patch: usize,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
}

impl WindowTile {
    pub fn max_pool(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        self.sweep(simd, reads[0], out, Max);
    }

    pub fn average_pool(&self, simd: Simd, scales: &[f32], reads: &[&[u8]], out: Rows<'_, u8>) {
        self.sweep(simd, reads[0], out, Average { scales, first_output: self.first_patch });
    }

    /// After the image it reads weights of `[taps, channels]`, and the epilogue's operands.
    pub fn depthwise_conv(&self, simd: Simd, epilogue: &FusedEpilogue, reads: &[&[u8]], out: Rows<'_, u8>) {
        let (weights, epilogue) = (typed(reads[1]), epilogue.bind(&reads[2..]));
        self.sweep(simd, reads[0], out, Weighted { weights, channels: self.patches.depth, epilogue });
    }

    #[inline(never)]
    fn sweep(&self, simd: Simd, image: &[u8], out: Rows<'_, u8>, reducer: impl Reducer) {
        let sweep =
            Sweep { simd, kernel: self, image: typed(image), out: out.of(self.patches.depth), reducer };
        match self.patches.sliding_axis() {
            Some((axis, pitch)) => simd.run(Sliding { sweep, axis, pitch }),
            None => simd.run(sweep),
        }
    }
}

/// A tile with its operands.
struct Sweep<'a, R> {
    simd: Simd,
    kernel: &'a WindowTile,
    image: &'a [f32],
    out: Rows<'a, f32>,
    reducer: R,
}
