//! Multiplies patches of a convolution's input by all its filters.
//!
//! A tile is two patches by four filters, so that six loads feed eight multiplications. A patch's last vector may be
//! partial. It is taken first, under a predicate, which leaves the loop over the rest with none.

use core::array::from_fn;

use super::requantize::{pack_biases, pack_scales, rectifies, weights_of};
use super::{LANES, VECTOR};
use crate::kernel::Packer;
use crate::layers::{Conv, Filters};

/// The bytes of a patch: a column of the window after another, and in each a row's channels after another's.
#[inline(always)]
pub(super) fn depth(layer: &Conv) -> usize {
    layer.window.taps() * layer.input_channels
}

/// For each four filters, packs a vector of each in turn, and then their biases and scales.
pub(super) fn pack(layer: &Conv, filters: &Filters<'_>, is_general: bool, packer: Packer<'_>) {
    let (channels, height, width) = (layer.input_channels, layer.window.y.kernel, layer.window.x.kernel);
    let weight = |filter, i: usize| {
        let (column, row) = (i / channels / height, i / channels % height);
        let weight = weights_of(filters, filter).get((row * width + column) * channels + i % channels);
        weight.filter(|_| column < width).map_or(0, |&weight| weight as u8)
    };
    let last = (depth(layer) - 1) / VECTOR;
    for first in (0..layer.output_channels).step_by(LANES) {
        let lanes = from_fn(|lane| first + lane);
        for vector in [last].into_iter().chain(0..last) {
            for filter in lanes {
                packer(&from_fn::<_, VECTOR, _>(|i| weight(filter, vector * VECTOR + i)));
            }
        }
        pack_biases(layer, filters, lanes, 0, packer);
        pack_scales(filters, lanes, is_general, packer);
    }
}

/// The instructions for so many pairs of patches in one call, and for one more patch if `patches` is odd.
pub(super) fn cost(layer: &Conv, patches: usize) -> u64 {
    let (vectors, tiles) =
        (depth(layer).div_ceil(VECTOR) as u64, layer.output_channels.div_ceil(LANES) as u64);
    let pass = |pixels: u64| {
        let general = if rectifies(layer) { 0 } else { 4 * pixels + 2 };
        20 + tiles * (11 + 10 * pixels + general + (5 * pixels + 4) * vectors + 2 * ((vectors - 1) / 4))
    };
    let (pairs, singles) = (patches as u64 / 2, patches as u64 % 2);
    (pairs.min(1) + singles) * 50 + pairs * pass(2) + singles * pass(1)
}

/// The routine's job. It reads runs of these fields with one instruction, so their order matters.
#[repr(C)]
pub(super) struct Matmul {
    zero_point: i32,
    is_general: u32,
    filters: usize,
    /// The routine keeps here where the last tile of a pixel goes.
    last_tile: usize,
    patches: [*const i8; 2],
    passes: usize,
    packed: *const u8,
    /// From the patches of one pass to those of the next.
    step: usize,
    /// The bytes of a patch before its last vector, and in that.
    body: usize,
    tail: usize,
    /// The filters before the last tile.
    leading_filters: usize,
    output: *mut i8,
    low: i32,
    high: i32,
}

impl Matmul {
    #[inline(always)]
    pub fn new(layer: &Conv, is_general: u32, packed: *const u8, output: *mut u8) -> Self {
        let body = (depth(layer) - 1) / VECTOR * VECTOR;
        Self {
            zero_point: layer.output.zero_point,
            is_general,
            filters: layer.output_channels,
            last_tile: 0,
            patches: [core::ptr::null(); 2],
            passes: 0,
            packed,
            step: 0,
            body,
            tail: depth(layer) - body,
            leading_filters: (layer.output_channels - 1) / LANES * LANES,
            output: output.cast(),
            low: layer.output.low,
            high: layer.output.high,
        }
    }

    /// Writes the next pixels of the output, from patches that are `step` apart. If their number is odd, it leaves the
    /// last patch, and returns it.
    #[inline(always)]
    pub unsafe fn pairs(&mut self, first: *const i8, step: usize, patches: usize) -> Option<*const i8> {
        if patches > 1 {
            self.step = 2 * step;
            // SAFETY: The caller vouches for the patches and the output.
            unsafe { self.run::<2>([first, first.add(step)], patches / 2) };
        }
        (patches % 2 == 1).then_some(first.wrapping_add((patches & !1) * step))
    }

    /// Writes the next two pixels.
    #[inline(always)]
    pub unsafe fn pair(&mut self, first: *const i8, second: *const i8) {
        // SAFETY: The caller vouches for the patches and the output.
        unsafe { self.run::<2>([first, second], 1) }
    }

    /// Writes the next pixel, if a patch was left over.
    #[inline(always)]
    pub unsafe fn single(&mut self, patch: Option<*const i8>) {
        if let Some(patch) = patch {
            // SAFETY: The caller vouches for the patch and the output.
            unsafe { self.run::<1>([patch; 2], 1) }
        }
    }

    #[inline(always)]
    unsafe fn run<const PIXELS: usize>(&mut self, patches: [*const i8; 2], passes: usize) {
        (self.patches, self.passes) = (patches, passes);
        // SAFETY: The caller vouches for the patches and the output.
        unsafe {
            multiply::<PIXELS>(self);
            self.output = self.output.add(PIXELS * passes * self.filters);
        }
    }
}

/// The sums take all eight even registers, LR too, so these loops cannot be low-overhead ones. The inner one is
/// unrolled four times instead, and entered part of the way in.
#[cfg(helium)]
#[inline(never)]
unsafe fn multiply<const PIXELS: usize>(job: &Matmul) {
    // SAFETY: It reads the patches and what was packed, and writes `PIXELS * passes` pixels.
    unsafe {
        super::routine::routine!(
            job: Matmul, vectors: 6, [filters, last_tile, patches, step, body, leading_filters, output, low],
            r"
            first .req r1
            second .req r3
            packed .req r5
            output .req r7
            first_tail .req r9
            entry .req r11
            low .req q4
            high .req q5

            .macro for_second instruction:vararg
                .if {pixels} == 2
                    \instruction
                .endif
            .endm
            .macro filter multiply, weights, first_sum, second_sum
                vldrb.8 \weights, [packed], #16
                \multiply \first_sum, q0, \weights
                for_second \multiply \second_sum, q1, \weights
            .endm
            .macro under_predicate
                .if {pixels} == 2
                    vpstt
                .else
                    vpst
                .endif
            .endm

                ldr output, [sp, #{output}]
                ldrd r0, r2, [sp, #{low}]
                vdup.32 low, r0
                vdup.32 high, r2
                ldr r0, [sp, #{body}]
                ubfx r0, r0, #4, #2             // The vectors beyond a multiple of four.
                movs r2, #16 + 20 * {pixels}    // The bytes of code for a vector.
            .balign 4                           // ADR is right only in a section that is aligned to a word.
                adr entry, 6f
                mls entry, r0, r2, entry

            2:  add r0, sp, #{patches}          // Each pass.
                ldm r0, {{r0, r2, r4, packed, r6, r8, r10, r12}}
                vctp.8 r10
                add r12, output
                str r12, [sp, #{last_tile}]
                add first_tail, r0, r8
                mov first, first_tail
                for_second add second, r2, r8
                b 4f

            3:  vstrb.32 q0, [output], #4       // Each tile, after storing the one before.
                for_second vstrb.32 q1, [r4]
            4:  under_predicate
                vldrbt.8 q0, [first]
                for_second vldrbt.8 q1, [second]
                ldrd first, second, [sp, #{patches}]
                filter vmladav.s8, q2, r0, r8
                filter vmladav.s8, q3, r2, r10
                filter vmladav.s8, q2, r4, r12
                filter vmladav.s8, q3, r6, lr
                mov pc, entry
            5:
            .rept 4
                vldrb.8 q0, [first], #16
                vldrb.8 q2, [packed], #16
                vmladava.s8 r0, q0, q2
                for_second vldrb.8 q1, [second], #16
                for_second vmladava.s8 r8, q1, q2
                filter vmladava.s8, q3, r2, r10
                filter vmladava.s8, q2, r4, r12
                filter vmladava.s8, q3, r6, lr
            .endr
            6:  cmp first, first_tail
                bne 5b

                vmov q0[2], q0[0], r0, r4
                vmov q0[3], q0[1], r2, r6
                vldrw.u32 q2, [packed], #16
                for_second vmov q1[2], q1[0], r8, r12
                for_second vmov q1[3], q1[1], r10, lr
                vadd.i32 q0, q0, q2
                ldm sp, {{r0, r2, r4, r6}}      // From `zero_point` to `last_tile`.
                for_second vadd.i32 q1, q1, q2
                cbnz r2, 8f
            .if {pixels} == 2
                scale_rectified packed, q2, q3, q0, q1
            .else
                scale_rectified packed, q2, q3, q0
            .endif
            7:  vadd.i32 q0, q0, r0
                for_second vadd.i32 q1, q1, r0
                vmax.s32 q0, q0, low
                for_second vmax.s32 q1, q1, low
                vmin.s32 q0, q0, high
                for_second vmin.s32 q1, q1, high
                for_second add r4, output
                cmp output, r6
                bne 3b
                b 22f
            8:
            .if {pixels} == 2
                scale_general packed, q2, q3, q0, q1
            .else
                scale_general packed, q2, q3, q0
            .endif
                b 7b

            22: ldr r0, [sp, #{filters}]        // The last tile may be partial.
                ldr r2, [sp, #{leading_filters}]
                subs r0, r2
                vctp.32 r0
                under_predicate
                vstrbt.32 q0, [output]
            .if {pixels} == 2
                vstrbt.32 q1, [r4]
                add output, r4, r0
                add r8, sp, #{patches}
                ldm r8, {{r0, r2, r4}}
                ldr r6, [sp, #{step}]
                add r0, r6
                add r2, r6
                subs r4, #1
                stm r8, {{r0, r2, r4}}
                bne 2b
            .endif

            .irp name, for_second, filter, under_predicate
                .purgem \name
            .endr
            ",
            pixels = const PIXELS
        )
    }
}

#[cfg(not(helium))]
unsafe fn multiply<const PIXELS: usize>(job: &Matmul) {
    let levels = crate::fixed_point::Levels { zero_point: job.zero_point, low: job.low, high: job.high };
    for pixel in 0..PIXELS * job.passes {
        // SAFETY: It reads the patches and what was packed, and writes `PIXELS * passes` pixels.
        unsafe {
            let patch = job.patches[pixel % PIXELS].add(pixel / PIXELS * job.step);
            let (body, tail) = core::slice::from_raw_parts(patch, job.body + job.tail).split_at(job.body);
            let mut packed = super::requantize::Reader(job.packed);
            for first in (0..job.filters).step_by(LANES) {
                let mut sums = [0i32; LANES];
                for vector in [tail].into_iter().chain(body.chunks(VECTOR)) {
                    for sum in &mut sums {
                        let terms = vector.iter().zip(packed.take::<[i8; VECTOR]>());
                        *sum = sum.wrapping_add(terms.map(|(&x, w)| i32::from(x) * i32::from(w)).sum());
                    }
                }
                let (biases, scales) =
                    (packed.take::<[i32; LANES]>(), packed.take_scales(job.is_general != 0));
                for lane in 0..LANES.min(job.filters - first) {
                    let level = levels.apply(scales[lane].apply(sums[lane].wrapping_add(biases[lane])));
                    job.output.add(pixel * job.filters + first + lane).write(level);
                }
            }
        }
    }
}
