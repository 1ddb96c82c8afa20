//! RMS normalisation.

use crate::ir::reference::typed;
use crate::kernels::reduction::sum;

/// Normalises rows. It reads those, and any scale.
#[derive(Clone, Copy, Debug)]
pub struct RmsNorm {
    pub epsilon: f32,
    pub len: usize,
    /// Between the rows that it reads.
    pub stride: usize,
}

impl RmsNorm {
    #[inline(always)]
    pub fn run(&self, reads: &[&[u8]], out: &mut [f32]) {
        for (number, out) in out.chunks_exact_mut(self.len).enumerate() {
            let row = &typed::<f32>(reads[0])[number * self.stride..][..self.len];
            let factor = 1.0 / (sum(row, |x| x * x) / self.len as f32 + self.epsilon).sqrt();
            let pairs = out.iter_mut().zip(row);
            match reads.get(1) {
                Some(scale) => {
                    pairs.zip(typed::<f32>(scale)).for_each(|((out, x), scale)| *out = x * factor * scale)
                }
                None => pairs.for_each(|(out, x)| *out = x * factor),
            }
        }
    }
}
