//! A 3×3 window over whole blocks, with every tap's address in registers.

use super::{BLOCK, finishing_cost};
use crate::band::Band;
use crate::fixed_point::Levels;
use crate::layers::Conv;

pub(super) fn cost(layer: &Conv, rows: usize) -> u64 {
    let x = &layer.window.x;
    let pixel = 19 + (layer.input_channels / BLOCK) as u64 * (51 + finishing_cost(layer));
    let edges = crate::helium::runs::edges(x) as u64;
    100 + rows as u64 * (105 + x.output as u64 * pixel + 24 * edges)
}

/// A row of the window. For one that is padding, it is the zero points, and has no step.
#[derive(Clone, Copy)]
#[repr(C)]
struct Row {
    start: *const i8,
    column_step: usize,
}

/// A row of the output. The routine reads runs of these fields with one instruction, so their order matters.
#[repr(C)]
struct Job {
    rows: [Row; 3],
    packed: *const u8,
    /// That of the first tap. It wraps below zero.
    column: usize,
    /// In each row, from a tap to the next.
    tap_steps: [usize; 3],
    /// A window that starts at a column below this meets no padding.
    interior: usize,
    stride: usize,
    is_general: u32,
    blocks: usize,
    width: usize,
    dilation: usize,
    zero_points: *const i8,
    output: *mut i8,
    end: *mut i8,
    levels: Levels,
}

pub unsafe fn run_depthwise_3x3(layer: &Conv, band: &Band) {
    let (x, channels) = (&layer.window.x, layer.input_channels);
    // SAFETY: The band is valid, so it holds what `depthwise` packed, and the rows that its taps fall on.
    unsafe {
        let zero_points = band.packed.add(size_of::<u32>()).cast::<i8>();
        let padding = Row { start: zero_points, column_step: 0 };
        let mut job = Job {
            rows: [padding; 3],
            packed: zero_points.add(channels).cast(),
            column: x.padding.wrapping_neg(),
            tap_steps: [0; 3],
            interior: x.input.saturating_sub(2 * x.dilation),
            stride: x.stride,
            is_general: *band.packed.cast(),
            blocks: channels / BLOCK,
            width: x.input,
            dilation: x.dilation,
            zero_points,
            output: band.output.cast(),
            end: band.output.cast(),
            levels: layer.output,
        };
        for y in band.first..band.first + band.rows {
            for tap in 0..3 {
                let source = layer.window.y.source(y, tap);
                let row =
                    source.map_or(padding, |y| Row { start: band.inputs[0].row(y), column_step: channels });
                (job.rows[tap], job.tap_steps[tap]) = (row, x.dilation * row.column_step);
            }
            (job.output, job.end) = (job.end, job.end.add(x.output * channels));
            convolve(&job);
        }
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn convolve(job: &Job) {
    // SAFETY: It reads the taps that fall on the rows and what was packed, and writes from `output` to `end`.
    unsafe {
        depthwise_routine!(
            job: Job, [column, is_general, width, dilation, zero_points, output, end],
            r"
            column .req r7

            // Turns the fields of a `Row` into the addresses of its first two taps. There are too few low registers
            // for the third, which is kept as its distance from the second.
            .macro locate left, middle, step
                mla \left, \middle, column, \left
                add \middle, \left, \step
            .endm
            // Each load overlaps a multiplication, so the odd channels' sum is a tap behind.
            .macro tap input, product, previous
                vldrb.s16 \product, [\input], #8
            .ifc \previous, even
                vshr.u32 odd, even, #16
            .else
                vqdmlah.s32 odd, \previous, half
            .endif
                vldrb.s16 q4, [packed], #8
                vmlas.i16 \product, q4, offset
                vadd.i32 even, even, \product
            .endm
            .macro pad_if_outside top, middle, bottom
                ldr r12, [sp, #{width}]
                cmp column, r12
                blo 6f
                mov \top, lr
                mov \middle, lr
                mov \bottom, lr
            6:
            .endm
            .macro next_column
                ldr r12, [sp, #{dilation}]
                add column, r12
            .endm

                start_blocks
            2:  ldm sp, {{r0-r12}}                          // Each pixel.
                locate r0, r1, r8
                locate r2, r3, r9
                locate r4, r5, r10
                add r12, column
                str r12, [sp, #{column}]
                cmp column, r11
                bhs 5f
            3:  ldrd r12, lr, [sp, #{is_general}]
                cmp r12, #0
                load_scalars
                dls lr, lr
            4:  vldrb.s16 even, [r0], #8                    // Each block.
                vldrb.s16 q4, [packed], #8
                vmlas.i16 even, q4, offset
                add r7, r1, r8
                tap r1, q2, even
                tap r7, q3, q2
                tap r2, q2, q3
                add r7, r3, r9
                tap r3, q3, q2
                tap r7, q2, q3
                tap r4, q3, q2
                add r7, r5, r10
                tap r5, q2, q3
                tap r7, q3, q2
                ldr r7, [sp, #{output}]
                vqdmlah.s32 odd, q3, half
                finish_block
                vstrb.16 even, [r7], #8
                str r7, [sp, #{output}]
                le lr, 4b
                ldr r0, [sp, #{end}]
                cmp r7, r0
                bne 2b
                b 9f

            5:  ldr lr, [sp, #{zero_points}]                // A pixel at an edge.
                add r8, r1
                add r9, r3
                add r10, r5
                pad_if_outside r0, r2, r4
                next_column
                pad_if_outside r1, r3, r5
                next_column
                pad_if_outside r8, r9, r10
                sub r8, r1
                sub r9, r3
                sub r10, r5
                b 3b
                general_form

            .irp name, locate, tap, pad_if_outside, next_column
                .purgem \name
            .endr
            "
        )
    }
}

#[cfg(not(helium))]
unsafe fn convolve(job: &Job) {
    let (mut output, mut column) = (job.output.cast::<[i8; BLOCK]>(), job.column);
    while output.cast() != job.end {
        let tap = |i: usize, tap: usize| {
            let row = job.rows[i];
            let is_inside = column < job.interior || column.wrapping_add(tap * job.dilation) < job.width;
            let offset = column.wrapping_mul(row.column_step).wrapping_add(tap * job.tap_steps[i]);
            if is_inside { row.start.wrapping_add(offset) } else { job.zero_points }
        };
        let taps = [0, 1, 2].map(|row| [0, 1, 2].map(|i| tap(row, i).cast::<[i8; BLOCK]>()));
        let mut packed = crate::helium::requantize::Reader(job.packed);
        for block in 0..job.blocks {
            // SAFETY: It reads the taps that fall on the rows and what was packed, and writes from `output` to `end`.
            unsafe {
                let inputs = taps.as_flattened().iter().map(|tap| *tap.add(block));
                output.write(super::block_levels(inputs, &mut packed, job.is_general != 0, job.levels));
                output = output.add(1);
            }
        }
        column = column.wrapping_add(job.stride);
    }
}
