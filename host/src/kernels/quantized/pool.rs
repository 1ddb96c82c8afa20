//! Poolings of 8-bit images, sixteen channels of a pixel at a time.

use super::lanes::{self, LANES, PaddedImage, each, level, sign_of};
use super::levels::{bounds, round_within};
use crate::ir::AveragePool;
use crate::kernels::{Rows, Simd, WindowTile};
use crate::tensor::DType;

/// The channels in a cache line.
const LINE: usize = 64;

pub fn max(simd: Simd, tile: &WindowTile, dtype: DType, image: &[u8], out: Rows<'_, u8>) {
    let sign = sign_of(dtype);
    if tile.patches.depth >= LINE {
        return max_by_lines(simd, tile, sign, image, out);
    }
    let larger =
        move |most: [u8; LANES], bytes: &[u8; LANES]| each(|lane| most[lane].max(bytes[lane] ^ sign));
    let finish = move |_| move |most: [u8; LANES]| each(|lane| most[lane] ^ sign);
    sweep(simd, tile, image, out, [0; LANES], larger, finish);
}

/// The last line of a pixel's channels may overlap the one before.
fn max_by_lines(simd: Simd, tile: &WindowTile, sign: u8, image: &[u8], out: Rows<'_, u8>) {
    let (patches, channels) = (&*tile.patches, tile.patches.depth);
    let (mut out, mut origins) = (out.of::<u8>(channels), patches.origins(tile.first_patch));
    simd.vectorize(
        #[inline(always)]
        move || {
            for row in 0..out.count() {
                let origin = origins.advance();
                for channel in (0..channels).step_by(LINE).map(|channel| channel.min(channels - LINE)) {
                    let (start, mut most) =
                        (origin.offset.wrapping_add(tile.offset).wrapping_add(channel), [0; LINE]);
                    for tap in &patches.taps {
                        if origin.is_inside || patches.sees(&origin, tap) {
                            let bytes = &image[start.wrapping_add(tap.offset)..][..LINE];
                            for lane in 0..LINE {
                                most[lane] = (bytes[lane] ^ sign).max(most[lane]);
                            }
                        }
                    }
                    most.iter_mut().for_each(|most| *most ^= sign);
                    out.row(row)[channel..][..LINE].copy_from_slice(&most);
                }
            }
        },
    );
}

/// It sums floats, in the order of the taps, so that a tie rounds as it does unfused.
pub fn average(
    simd: Simd,
    tile: &WindowTile,
    pool: &AveragePool,
    dtype: DType,
    image: &[u8],
    out: Rows<'_, u8>,
) {
    let (sign, input, output) = (sign_of(dtype), pool.input, pool.output);
    let [floor, ceiling] = bounds(pool.dtype, output.zero_point);
    let add = move |sums: [f32; LANES], bytes: &[u8; LANES]| {
        each(|lane| sums[lane] + input.dequantize(level(bytes[lane], sign)))
    };
    let finish = move |patch: usize| {
        let divisor = pool.window.divisor(patch % pool.window.outputs(), pool.count_padding) as f32;
        let level = move |sum: f32| round_within(sum / divisor / output.scale, floor, ceiling);
        move |sums: [f32; LANES]| each(|lane| level(sums[lane]).wrapping_add_signed(output.zero_point) as u8)
    };
    sweep(simd, tile, image, out, [0.0; LANES], add, finish);
}

/// Folds the taps that fall on the image. `finish` gives, for the number of a patch, what makes bytes of its results.
pub fn sweep<T: Copy, Finish: Fn(T) -> [u8; LANES]>(
    simd: Simd,
    tile: &WindowTile,
    image: &[u8],
    out: Rows<'_, u8>,
    initial: T,
    fold: impl Fn(T, &[u8; LANES]) -> T,
    finish: impl Fn(usize) -> Finish,
) {
    let (patches, channels, image) = (&*tile.patches, tile.patches.depth, PaddedImage::new(image, 0));
    let (mut out, mut origins) = (out.of::<u8>(channels), patches.origins(tile.first_patch));
    simd.vectorize(
        #[inline(always)]
        move || {
            for row in 0..out.count() {
                let (origin, finish) = (origins.advance(), finish(tile.first_patch + row));
                for channel in (0..channels).step_by(LANES) {
                    let (start, mut result) =
                        (origin.offset.wrapping_add(tile.offset).wrapping_add(channel), initial);
                    for tap in &patches.taps {
                        if origin.is_inside || patches.sees(&origin, tap) {
                            result = fold(result, image.lanes(start.wrapping_add(tap.offset)));
                        }
                    }
                    lanes::store(finish(result), out.row(row), channel, LANES.min(channels - channel));
                }
            }
        },
    );
}
