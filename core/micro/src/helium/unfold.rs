//! Copies columns of a convolution's input, as high as its window, into a strip in the scratch.
//!
//! This does the job of im2col. But each column's rows follow one another, so a patch is a run of the strip's bytes,
//! and neighbouring patches overlap rather than repeat.

use super::VECTOR;
use super::runs::less_padding;
use crate::band::{Band, Place};
use crate::kernel::Packer;
use crate::layers::{Axis, Conv};
use crate::portable::window::Taps;

/// The bytes of a column.
#[inline(always)]
pub(super) fn pitch(layer: &Conv) -> usize {
    layer.window.y.kernel * layer.input_channels
}

/// Whether one vector holds several pixels, and is scattered to their columns by offsets of one byte.
#[inline(always)]
fn scatters(layer: &Conv) -> bool {
    layer.input_channels < 8 && layer.window.x.dilation == 1 && layer.window.y.kernel <= 16
}

#[inline(always)]
pub(super) fn packed_bytes(layer: &Conv) -> usize {
    if scatters(layer) { VECTOR } else { 0 }
}

/// Packs the offsets to scatter by, if any.
pub(super) fn pack(layer: &Conv, packer: Packer<'_>) {
    for lane in 0..packed_bytes(layer) {
        packer(&[(lane / layer.input_channels * pitch(layer) + lane % layer.input_channels) as u8]);
    }
}

/// The instructions for a strip of so many columns.
pub(super) fn cost(layer: &Conv, columns: usize) -> u64 {
    let channels = layer.input_channels;
    let row = if scatters(layer) {
        8 * columns.div_ceil(VECTOR / channels)
    } else {
        columns * (7 + 3 * channels.div_ceil(VECTOR))
    };
    135 + less_padding(&layer.window.y, layer.window.y.kernel as u64 * (14 + row as u64))
}

/// An end of the strip, which is first filled with the zero point.
#[derive(Clone, Copy)]
#[repr(C)]
struct Margin {
    start: *mut i8,
    bytes: usize,
}

/// The routine's job. It reads runs of these fields with one instruction, so their order matters.
#[repr(C)]
pub(super) struct Unfold {
    zero_point: i32,
    margins: [Margin; 2],
    /// Of the first row that is not padding, and the bytes from each such place to the next.
    place: *const Place,
    place_step: usize,
    memories: *const *mut u8,
    rows: usize,
    /// Where in a row the first column that is not padding lies, and where the first row's part of it goes.
    source: usize,
    target: *mut i8,
    columns: usize,
    channels: usize,
    /// From one copy or scatter to the next.
    source_step: usize,
    target_step: usize,
    /// Null unless it scatters.
    offsets: *const u8,
}

impl Unfold {
    #[inline(always)]
    pub fn new(layer: &Conv, band: &Band, packed: *const u8) -> Self {
        let (channels, window) = (layer.input_channels, &layer.window);
        let at_once = if scatters(layer) { VECTOR.checked_div(channels).unwrap_or(0) } else { 1 };
        Self {
            zero_point: layer.input_zero_point,
            margins: [Margin { start: core::ptr::null_mut(), bytes: 0 }; 2],
            place: core::ptr::null(),
            place_step: window.y.dilation * size_of::<Place>(),
            memories: band.inputs[0].memories,
            rows: 0,
            source: 0,
            target: core::ptr::null_mut(),
            columns: 0,
            channels,
            source_step: at_once * window.x.dilation * channels,
            target_step: at_once * pitch(layer),
            offsets: if scatters(layer) { packed } else { core::ptr::null() },
        }
    }

    /// Fills `strip` with `columns`, of which the first is that of the window of output `x`.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        layer: &Conv,
        band: &Band,
        down: Taps,
        x: usize,
        columns: usize,
        strip: *mut i8,
    ) {
        let across = Taps::of(&Axis { kernel: columns, ..layer.window.x }, x);
        let (start, end) = (across.first * pitch(layer), (across.first + across.len) * pitch(layer));
        let filled = if down.len < layer.window.y.kernel { end } else { start };
        self.margins = [
            Margin { start: strip, bytes: filled },
            Margin { start: strip.wrapping_add(end), bytes: columns * pitch(layer) - end },
        ];
        self.place = band.inputs[0].places.wrapping_add(down.source);
        self.rows = if across.len == 0 { 0 } else { down.len };
        self.source = across.source.wrapping_mul(self.channels);
        self.target = strip.wrapping_add(start + down.first * self.channels);
        self.columns = across.len;
        // SAFETY: The caller vouches for the band and the strip, and only taps that fall on the input are read.
        unsafe { unfold(self) }
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn unfold(job: &Unfold) {
    // SAFETY: It reads the rows and columns that the job names, and writes within the strip.
    unsafe {
        super::routine::routine!(
            job: Unfold, vectors: 2, [place],
            r"
            place .req r0
            place_step .req r1
            memories .req r2
            rows .req r3
            source .req r4
            target .req r5
            left .req r6
            channels .req r7
            source_step .req r8
            target_step .req r9
            from .req r10
            to .req r11
            offsets .req q1

            .macro fill start, bytes
                wlstp.8 lr, \bytes, 3f
            2:  vstrb.8 q0, [\start], #16
                letp lr, 2b
            3:
            .endm

                ldm sp, {{r0-r4}}
                vdup.8 q0, r0
                fill r1, r2
                fill r3, r4
                add r0, sp, #{place}
                ldm r0, {{r0-r10}}
                cmp rows, #0
                beq 9f
                cmp r10, #0
                beq 4f

                vldrb.8 offsets, [r10]
                mul r12, left, channels
            2:  row_start from, place, memories, to     // Each row, scattered.
                add from, source
                mov to, target
                mov left, r12
            3:  vctp.8 left
                vpstt
                vldrbt.8 q0, [from]
                vstrbt.8 q0, [to, offsets]
                add from, source_step
                add to, target_step
                subs left, source_step
                bgt 3b
                add place, place_step
                add target, channels
                subs rows, #1
                bne 2b
                b 9f

            4:  add r12, channels, #15                  // The loop leaves both pointers after its last vector.
                bic r12, #15
                sub source_step, r12
                sub target_step, r12
            5:  row_start from, place, memories, to     // Each row, copied.
                add from, source
                mov to, target
                mov r12, left
            6:  dlstp.8 lr, channels                    // Each column.
            7:  vldrb.8 q0, [from], #16
                vstrb.8 q0, [to], #16
                letp lr, 7b
                add from, source_step
                add to, target_step
                subs r12, #1
                bne 6b
                add place, place_step
                add target, channels
                subs rows, #1
                bne 5b

            .purgem fill
            "
        )
    }
}

#[cfg(not(helium))]
unsafe fn unfold(job: &Unfold) {
    // SAFETY: It reads the rows and columns that the job names, and writes within the strip.
    unsafe {
        for Margin { start, bytes } in job.margins {
            start.write_bytes(job.zero_point as u8, bytes);
        }
        for row in 0..job.rows {
            let source = (*job.place.byte_add(row * job.place_step)).address(job.memories).add(job.source);
            let (mut from, mut to) = (source.cast::<i8>(), job.target.add(row * job.channels));
            let mut left = job.columns * job.channels;
            while left > 0 {
                if job.offsets.is_null() {
                    to.copy_from_nonoverlapping(from, job.channels);
                    left -= job.channels;
                } else {
                    (0..left.min(VECTOR)).for_each(|i| *to.add((*job.offsets.add(i)).into()) = *from.add(i));
                    left = left.saturating_sub(job.source_step);
                }
                (from, to) = (from.wrapping_add(job.source_step), to.wrapping_add(job.target_step));
            }
        }
    }
}
