//! Puts the channels of a colour image last. A general transposition would move its bytes one by one.

use crate::kernels::Simd;

/// Some pixels of a batch of images, each of which is one plane of bytes after another.
#[derive(Debug)]
pub struct Planes {
    pub plane_len: usize,
    /// Counted through all the images.
    pub first_pixel: usize,
}

impl Planes {
    pub const COUNT: usize = 3;

    pub fn interleave(&self, simd: Simd, images: &[u8], out: &mut [u8]) {
        let (mut out, mut pixel) = (out.as_chunks_mut::<{ Self::COUNT }>().0, self.first_pixel);
        while !out.is_empty() {
            let (image, start) = (pixel / self.plane_len, pixel % self.plane_len);
            let (own, rest) = out.split_at_mut(out.len().min(self.plane_len - start));
            let [red, green, blue] =
                [0, 1, 2].map(|plane| &images[(image * Self::COUNT + plane) * self.plane_len + start..]);
            pixel += own.len();
            simd.vectorize(
                #[inline(always)]
                move || {
                    for (((pixel, &red), &green), &blue) in own.iter_mut().zip(red).zip(green).zip(blue) {
                        *pixel = [red, green, blue];
                    }
                },
            );
            out = rest;
        }
    }
}
