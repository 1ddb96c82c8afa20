//! Joins the parts of an attention that was cut along its positions.

use std::ops::Range;

use crate::ir::reference::typed;

/// The floats that follow a partial sum: the maximum and the total of its softmax.
pub const SOFTMAX_LEN: usize = 2;

/// Those of `others` even parts of a line that part `number` of `count` overlaps.
#[inline]
pub fn touched(number: usize, count: usize, others: usize) -> Range<usize> {
    number * others / count..((number + 1) * others).div_ceil(count)
}

/// Joins the partial sums that `count` tiles of an attention wrote, one after another. It reads those and the span.
#[derive(Clone, Copy, Debug)]
pub struct MergeParts {
    pub key_heads: usize,
    pub group: usize,
    pub value_size: usize,
    pub count: usize,
}

impl MergeParts {
    #[inline(always)]
    pub fn run(&self, reads: &[&[u8]], out: &mut [f32]) {
        let (mut partials, span) = (typed::<f32>(reads[0]), typed::<i64>(reads[1]));
        let (size, len) = (self.value_size, self.value_size + SOFTMAX_LEN);
        out.fill(0.0);
        if span[0] == span[1] {
            return;
        }
        for (key_head, out) in out.chunks_mut(self.group * size).enumerate() {
            let own;
            (own, partials) =
                partials.split_at(touched(key_head, self.key_heads, self.count).len() * self.group * len);
            for (member, out) in out.chunks_mut(size).enumerate() {
                let parts = own.chunks(len).skip(member).step_by(self.group).map(|part| part.split_at(size));
                let max = parts.clone().map(|(_, softmax)| softmax[0]).fold(f32::MIN, f32::max);
                let mut total = 0.0;
                for (sums, softmax) in parts {
                    let factor = (softmax[0] - max).exp();
                    total += softmax[1] * factor;
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum * factor);
                }
                out.iter_mut().for_each(|out| *out /= total);
            }
        }
    }
}
