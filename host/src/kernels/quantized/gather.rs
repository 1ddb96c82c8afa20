//! The integer GEMM's im2col: patches, copied into rows with the sign that the dot product takes.

use crate::kernels::Patches;
use crate::kernels::patches::{Origin, Origins};

/// Runs are copied so many bytes at a time, with whatever follows them.
const CHUNK: usize = 32;

/// The bytes from one row to the next. Each has room for its last chunk, which also keeps the rows of a tile from
/// falling into one set of the cache where the depth is a power of two.
pub fn row_bytes(depth: usize) -> usize {
    (depth + CHUNK - 1).next_multiple_of(CHUNK)
}

pub struct Gather<'a> {
    pub patches: &'a Patches,
    pub origins: Origins<'a>,
    /// Added to the origins' offsets.
    pub offset: usize,
    pub image: &'a [u8],
    pub padding: u8,
    /// What to flip in each byte.
    pub flip: u8,
}

impl Gather<'_> {
    /// Fills `out` with the next `rows` patches.
    #[inline(always)]
    pub fn fill(&mut self, rows: usize, mut out: &mut [u8]) {
        let (row_bytes, mut left) = (row_bytes(self.patches.taps.len() * self.patches.depth), rows);
        while left > 0 {
            let origin = self.origins.advance();
            let mut count = left.min(32);
            while count > 1 && !self.origins.skip_alike(&origin, count - 1) {
                count /= 2;
            }
            let (own, rest) = out.split_at_mut(count * row_bytes);
            self.copy_alike(&origin, count, own, row_bytes);
            (out, left) = (rest, left - count);
        }
    }

    /// Copies neighbouring patches that see padding at the same taps, a run of adjacent taps at a time.
    #[inline(always)]
    fn copy_alike(&self, origin: &Origin, count: usize, out: &mut [u8], row_bytes: usize) {
        let Self { patches, image, flip, .. } = *self;
        let (pitch, run, mut number) = (patches.patch_stride(), patches.adjacent_taps, 0);
        // The first tap of the next run. A run that is partly in the padding goes tap by tap.
        let mut next_run = 0;
        while let Some(tap) = patches.taps.get(number) {
            let is_seen = origin.is_inside || patches.sees(origin, tap);
            let mut taps = 1;
            if number == next_run {
                next_run += run;
                if origin.is_inside
                    || !patches.sees_line(origin, tap)
                    || (is_seen && patches.sees(origin, &patches.taps[next_run - 1]))
                {
                    taps = run;
                }
            }
            let (out, len) = (&mut out[number * patches.depth..], taps * patches.depth);
            let whole = len.next_multiple_of(CHUNK);
            number += taps;
            if !is_seen {
                copy_chunks([count, whole], &[self.padding; CHUNK], [0, 0], flip, out, row_bytes);
                continue;
            }
            let source = &image[origin.offset.wrapping_add(self.offset).wrapping_add(tap.offset)..];
            if (count - 1) * pitch + whole <= source.len() {
                copy_chunks([count, whole], source, [pitch, CHUNK], flip, out, row_bytes);
            } else {
                copy_bytes([count, len], source, pitch, flip, out, row_bytes);
            }
        }
    }
}

/// Copies `rows` runs of `len` bytes, which are whole chunks. `strides` are those of the source's runs and chunks.
#[inline(always)]
fn copy_chunks(
    [rows, len]: [usize; 2],
    source: &[u8],
    strides: [usize; 2],
    flip: u8,
    out: &mut [u8],
    row_bytes: usize,
) {
    for chunk in 0..len / CHUNK {
        let (source, out) = (&source[chunk * strides[1]..], &mut out[chunk * CHUNK..]);
        assert!(
            (rows - 1) * strides[0] + CHUNK <= source.len() && (rows - 1) * row_bytes + CHUNK <= out.len()
        );
        for row in 0..rows {
            // SAFETY: the last row's chunk is within both slices.
            unsafe {
                let mut bytes = source.as_ptr().add(row * strides[0]).cast::<[u8; CHUNK]>().read();
                bytes.iter_mut().for_each(|byte| *byte ^= flip);
                out.as_mut_ptr().add(row * row_bytes).cast::<[u8; CHUNK]>().write(bytes);
            }
        }
    }
}

/// The same for runs that the image ends too soon after.
#[inline(always)]
fn copy_bytes(
    [rows, len]: [usize; 2],
    source: &[u8],
    pitch: usize,
    flip: u8,
    out: &mut [u8],
    row_bytes: usize,
) {
    for row in 0..rows {
        for (out, byte) in out[row * row_bytes..].iter_mut().zip(&source[row * pitch..][..len]) {
            *out = byte ^ flip;
        }
    }
}
