//! Copies an image of few channels to channels-last, with its padding as zeros. The GEMM reads a patch that overlaps
//! padding tap by tap, which is slow when a tap is only a few elements.

use super::interleave::zip_columns;
use crate::tensor::{Layout, PerAxis};

/// The channels of the usual input, whose planes are interleaved in blocks.
const COLOURS: usize = 3;

#[derive(Debug)]
pub struct Pad {
    /// As `[batch, …, channels]`.
    pub source: Layout,
    /// For each axis before the channels, the zeros in front, and the padded length.
    pub axes: PerAxis<(isize, usize)>,
}

impl Pad {
    /// The elements in a line of pixels along the last axis.
    pub fn line_len(&self) -> usize {
        self.axes[self.axes.len() - 1].1 * self.source.shape[self.axes.len()]
    }

    /// Fills `out` with the lines from number `first` on.
    #[inline(never)]
    pub fn run(&self, image: &[f32], out: &mut [f32], first: usize) {
        let (Layout { shape, strides, .. }, last) = (&self.source, self.axes.len() - 1);
        let ((before, len), channels) = (self.axes[last], shape[last + 1]);
        let seen = [before, before + shape[last] as isize].map(|x| x.clamp(0, len as isize) as usize);
        for (out, line) in out.chunks_exact_mut(len * channels).zip(first..) {
            out.fill(0.0);
            let Some(start) = self.line_start(line) else { continue };
            if strides[last..] == [channels as isize, 1] && seen[0] < seen[1] {
                let (out, start) = (
                    &mut out[seen[0] * channels..seen[1] * channels],
                    start + (seen[0] as isize - before) * strides[last],
                );
                out.copy_from_slice(&image[start as usize..][..out.len()]);
                continue;
            }
            if (channels, strides[last]) == (COLOURS, 1) && seen[0] < seen[1] {
                let first = start + seen[0] as isize - before;
                let plane = |channel| &image[(first + channel as isize * strides[last + 1]) as usize..];
                zip_columns(
                    std::array::from_fn(plane),
                    &mut out.as_chunks_mut::<COLOURS>().0[seen[0]..seen[1]],
                );
                continue;
            }
            for channel in 0..channels {
                let mut at = start
                    + channel as isize * strides[last + 1]
                    + (seen[0] as isize - before) * strides[last];
                for pixel in out[seen[0] * channels..seen[1] * channels].chunks_exact_mut(channels) {
                    pixel[channel] = image[at as usize];
                    at += strides[last];
                }
            }
        }
    }

    /// `None` for a line of padding.
    fn line_start(&self, mut line: usize) -> Option<isize> {
        let mut start = self.source.offset as isize;
        for (axis, &(before, len)) in self.axes[..self.axes.len() - 1].iter().enumerate().rev() {
            let index = (line % len) as isize - before;
            start += (0..self.source.shape[axis] as isize)
                .contains(&index)
                .then(|| index * self.source.strides[axis])?;
            line /= len;
        }
        Some(start)
    }
}
