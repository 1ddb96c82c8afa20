//! Windows that keep the channels apart: poolings and depthwise convolutions.

mod general;
mod reducers;
mod sliding;
mod strip;

use std::sync::Arc;

use reducers::{Average, Max, Reducer, Weighted};
use sliding::{Pass, pass};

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
    fn sweep<R: Reducer>(&self, simd: Simd, image: &[u8], out: Rows<'_, u8>, reducer: R) {
        let mut sweep =
            Sweep { simd, kernel: self, image: typed(image), out: out.of(self.patches.depth), reducer };
        match sweep.plane().and_then(|plane| Some((plane, sliding_pass(plane.width_and_stride())?))) {
            Some((plane, pass)) => sweep.slide(plane, pass),
            None => simd.run(sweep),
        }
    }
}

/// Each is compiled for every instruction set, so only the usual windows of a convolution or a pooling have one.
fn sliding_pass<R: Reducer>(width_and_stride: (usize, usize)) -> Option<Pass<R>> {
    Some(match width_and_stride {
        (2, 2) if const { !R::HAS_WEIGHTS } => pass::<R, 2, 2>,
        (3, 1) => pass::<R, 3, 1>,
        (3, 2) => pass::<R, 3, 2>,
        (5, 1) => pass::<R, 5, 1>,
        (5, 2) if const { R::HAS_WEIGHTS } => pass::<R, 5, 2>,
        (7, 1) if const { R::HAS_WEIGHTS } => pass::<R, 7, 1>,
        (7, 2) if const { R::HAS_WEIGHTS } => pass::<R, 7, 2>,
        _ => return None,
    })
}

/// A tile with its operands.
struct Sweep<'a, R> {
    simd: Simd,
    kernel: &'a WindowTile,
    image: &'a [f32],
    out: Rows<'a, f32>,
    reducer: R,
}
