//! Windows that keep the channels apart: poolings and depthwise convolutions.

mod any;
mod rules;
mod sliding;

use std::sync::Arc;

use rules::{Average, Max, Rule, Weighted};
use sliding::Sliding;

use super::activation::Finish;
use super::patches::Patches;
use super::simd::Simd;
use crate::ir::Epilogue;
use crate::ir::reference::typed;
use crate::kernels::Rows;

#[derive(Clone)]
pub enum Combine {
    Max,
    /// With the reciprocal of each output's divisor.
    Average(Arc<Vec<f32>>),
    /// With weights of `[taps, channels]`.
    Weighted {
        epilogue: Epilogue,
        residual_stride: usize,
    },
}

pub struct WindowKernel {
    pub simd: Simd,
    pub patches: Arc<Patches>,
    pub combine: Combine,
    pub first_patch: usize,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
}

impl WindowKernel {
    pub fn run(&self, reads: &[&[u8]], out: Rows<'_, u8>) {
        let (kernel, out, image) = (self, out.of(self.patches.depth), typed(reads[0]));
        match self.combine {
            Combine::Max => Sweep { kernel, image, out, rule: Max }.run(),
            Combine::Average(ref scales) => {
                Sweep { kernel, image, out, rule: Average(scales, self.first_patch) }.run()
            }
            Combine::Weighted { epilogue, residual_stride } => {
                let (bias, residual) = epilogue.split(&reads[2..]);
                let rule = Weighted {
                    weights: typed(reads[1]),
                    channels: self.patches.depth,
                    bias: bias.map(typed),
                    residual: residual.map(|residual| (typed(residual), residual_stride)),
                    finish: Finish::new(epilogue.activation),
                };
                Sweep { kernel, image, out, rule }.run();
            }
        }
    }
}

struct Sweep<'a, R> {
    kernel: &'a WindowKernel,
    image: &'a [f32],
    out: Rows<'a, f32>,
    rule: R,
}

impl<R: Rule> Sweep<'_, R> {
    fn run(self) {
        let simd = self.kernel.simd;
        match self.kernel.patches.sliding_axis() {
            Some((axis, pitch)) => simd.run(Sliding { sweep: self, axis, pitch }),
            None => simd.run(self),
        }
    }
}
