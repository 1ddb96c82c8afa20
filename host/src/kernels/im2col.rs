//! Im2col, col2im and the gradient of a max pooling, a whole image at a time.

use std::ops::Range;
use std::sync::Arc;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, MaskOps, NumOps};

use super::simd::{SimdKernel, load, store};
use crate::allocate::zeroed;
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{PatchOp, Window};

/// The pixel of a tap that falls in padding.
const PADDING: u32 = u32::MAX;

#[derive(Debug)]
pub struct Im2ColTable {
    /// For each output and tap, the pixel that it falls on.
    sources: Vec<u32>,
    taps: usize,
    pixels: usize,
    channels: usize,
}

impl Im2ColTable {
    pub fn new(window: &Window, channels: usize) -> Result<Self> {
        let (taps, mut sources) = (window.taps(), zeroed(window.outputs() * window.taps())?);
        for (number, source) in sources.iter_mut().enumerate() {
            *source = window.source(number / taps, number % taps).map_or(PADDING, |pixel| pixel as u32);
        }
        Ok(Self { sources, taps, pixels: window.inputs(), channels })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.sources[..])
    }

    /// Where the channels of the pixel `source` start, unless it is padding.
    #[inline(always)]
    fn start(&self, source: u32) -> Option<usize> {
        (source != PADDING).then_some(source as usize * self.channels)
    }

    #[inline(always)]
    fn im2col<I: Isa>(&self, isa: I, image: &[f32], out: &mut [f32]) {
        for (out, &source) in out.chunks_exact_mut(self.channels).zip(&self.sources) {
            copy_or_clear(isa, self.start(source).map(|start| &image[start..]), out);
        }
    }

    /// Packs a panel of the im2col matrix of `images`, which has a row for each output of each.
    #[inline(always)]
    pub fn pack_panel<I: Isa>(
        &self,
        isa: I,
        images: &[f32],
        first_row: usize,
        columns: Range<usize>,
        panel: &mut [f32],
    ) {
        let (width, outputs, image_len) =
            (2 * isa.f32().len(), self.sources.len() / self.taps, self.pixels * self.channels);
        let mut column = columns.start;
        while column < columns.end {
            let (tap, channel) = (column / self.channels, column % self.channels);
            let len = (self.channels - channel).min(columns.end - column);
            let (mut image, mut output) = (first_row / outputs * image_len + channel, first_row % outputs);
            for row in panel.chunks_exact_mut(width) {
                let pixel =
                    self.start(self.sources[output * self.taps + tap]).map(|start| &images[image + start..]);
                // With the usual width a constant, the copy needs no loop.
                if len == width {
                    copy_or_clear(isa, pixel, row);
                } else {
                    copy_or_clear(isa, pixel, &mut row[column - columns.start..][..len]);
                }
                (image, output) =
                    if output + 1 == outputs { (image + image_len, 0) } else { (image, output + 1) };
            }
            column += len;
        }
    }

    #[inline(always)]
    fn col2im<I: Isa>(&self, isa: I, taps: &[f32], out: &mut [f32]) {
        let ops = isa.f32();
        out.fill(0.0);
        for (values, &source) in taps.chunks_exact(self.channels).zip(&self.sources) {
            let Some(start) = self.start(source) else { continue };
            for (sums, values) in
                out[start..][..self.channels].chunks_mut(ops.len()).zip(values.chunks(ops.len()))
            {
                store(isa, ops.add(load(isa, sums), load(isa, values)), sums);
            }
        }
    }

    #[inline(always)]
    fn max_pool_grad<I: Isa>(
        &self,
        isa: I,
        image: &[f32],
        maxima: &[f32],
        gradient: &[f32],
        out: &mut [f32],
    ) {
        let ops = isa.f32();
        out.fill(0.0);
        for (output, sources) in self.sources.chunks_exact(self.taps).enumerate() {
            for channel in (0..self.channels).step_by(ops.len()) {
                let (at, len) = (output * self.channels + channel, ops.len().min(self.channels - channel));
                let (maxima, mut left) = (load(isa, &maxima[at..][..len]), load(isa, &gradient[at..][..len]));
                let starts = sources.iter().filter_map(|&source| self.start(source));
                for start in starts.clone() {
                    let wins = ops.eq(load(isa, &image[start + channel..][..len]), maxima);
                    let sums = &mut out[start + channel..][..len];
                    store(isa, ops.add(load(isa, sums), ops.select(left, ops.zero(), wins)), sums);
                    left = ops.select(ops.zero(), left, wins);
                }
                if isa.m32().all(ops.eq(maxima, maxima)) {
                    continue;
                }
                // Nothing equals a maximum that is NaN, so its gradient is left for the last NaN.
                for start in starts.rev() {
                    let values = load(isa, &image[start + channel..][..len]);
                    let (is_number, sums) = (ops.eq(values, values), &mut out[start + channel..][..len]);
                    store(isa, ops.add(load(isa, sums), ops.select(ops.zero(), left, is_number)), sums);
                    left = ops.select(left, ops.zero(), is_number);
                }
            }
        }
    }
}

/// A call of the library's copy would cost more than so few elements do.
#[inline(always)]
fn copy_or_clear<I: Isa>(isa: I, source: Option<&[f32]>, out: &mut [f32]) {
    let ops = isa.f32();
    match (source, out) {
        (source, [only]) => *only = source.map_or(0.0, |source| source[0]),
        (Some(source), out) => {
            for (values, out) in source[..out.len()].chunks(ops.len()).zip(out.chunks_mut(ops.len())) {
                store(isa, load(isa, values), out);
            }
        }
        (None, out) => {
            for out in out.chunks_mut(ops.len()) {
                store(isa, ops.zero(), out);
            }
        }
    }
}

/// Each read, like the output, holds the same whole images.
#[derive(Debug)]
pub struct PatchKernel {
    pub op: PatchOp,
    pub table: Arc<Im2ColTable>,
}

impl SimdKernel for PatchKernel {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, reads: &[&[u8]], out: &mut [f32]) {
        let table = &*self.table;
        let (image, columns) = (table.pixels * table.channels, table.sources.len() * table.channels);
        let pooled = columns / table.taps;
        let out_len = if self.op == PatchOp::Im2Col { columns } else { image };
        for (number, out) in out.chunks_exact_mut(out_len).enumerate() {
            let read = |input: usize, len: usize| &typed(reads[input])[number * len..][..len];
            match self.op {
                PatchOp::Im2Col => table.im2col(isa, read(0, image), out),
                PatchOp::Col2Im => table.col2im(isa, read(0, columns), out),
                PatchOp::MaxPoolGrad => {
                    table.max_pool_grad(isa, read(0, image), read(1, pooled), read(2, pooled), out)
                }
            }
        }
    }
}
