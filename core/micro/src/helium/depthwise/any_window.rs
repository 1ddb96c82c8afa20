//! Any window, by a table of its taps in the scratch. Gathering a block's inputs allows any channels and multiplier.

use core::array::from_fn;

use super::{BLOCK, finishing_cost};
use crate::band::Band;
use crate::fixed_point::Levels;
use crate::helium::runs::{edges, runs};
use crate::kernel::Packer;
use crate::layers::{Axis, Conv, Window};

/// Where a tap lies for the first pixel of a run. It takes as much scratch on a PC as on the chip.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Tap {
    start: *const i8,
    /// 1, or 0 for padding, which stays at the zero points whatever the pixel and the block.
    #[cfg(helium)]
    is_moving: usize,
}

pub(super) fn scratch_bytes(layer: &Conv, _: usize) -> usize {
    8 * layer.window.taps()
}

pub(super) fn cost<const GATHERS: bool>(layer: &Conv, rows: usize) -> u64 {
    let (window, taps) = (&layer.window, layer.window.taps() as u64);
    let block = 13 + 2 * u64::from(GATHERS) + 8 * taps + finishing_cost(layer);
    let pixel = 7 + layer.output_channels.div_ceil(BLOCK) as u64 * block;
    let (edges, run) = (edges(&window.x), 110 + 25 * window.y.kernel as u64 + 12 * taps);
    let runs = (edges + usize::from(edges < window.x.output)) as u64;
    90 + rows as u64 * (15 + runs * run + window.x.output as u64 * pixel)
}

/// Packs the input channel of a block's first lane, and how far each lane's is from that.
pub(super) fn pack_sources(layer: &Conv, first: usize, packer: Packer<'_>) {
    let multiplier = layer.output_channels / layer.input_channels;
    let source = |lane: usize| (first + lane).min(layer.output_channels - 1) / multiplier;
    packer(&(source(0) as u32).to_le_bytes());
    packer(&from_fn::<_, BLOCK, _>(|lane| (source(lane) - source(0)) as u8));
}

/// A run of pixels. The routine reads runs of these fields with one instruction, so their order matters.
#[repr(C)]
struct Job {
    table: *mut Tap,
    taps: usize,
    is_general: u32,
    channels: usize,
    packed: *const u8,
    output: *mut i8,
    pixels: usize,
    /// In the input.
    pixel_step: usize,
    levels: Levels,
}

pub unsafe fn run_depthwise(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { for_each_run(layer, band, convolve::<false>) }
}

pub unsafe fn run_depthwise_gathering(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { for_each_run(layer, band, convolve::<true>) }
}

unsafe fn for_each_run(layer: &Conv, band: &Band, convolve: unsafe fn(&Job)) {
    // SAFETY: The band is valid, so it holds what `depthwise` packed, and its scratch holds the table.
    unsafe {
        let mut job = Job {
            table: band.scratch.cast(),
            taps: layer.window.taps(),
            is_general: *band.packed.cast(),
            channels: layer.output_channels,
            packed: band.packed.add(size_of::<u32>() + BLOCK),
            output: band.output.cast(),
            pixels: 0,
            pixel_step: layer.window.x.stride * layer.input_channels,
            levels: layer.output,
        };
        for y in band.first..band.first + band.rows {
            for run in runs(&layer.window.x) {
                fill_table(layer, band, y, run.first);
                job.pixels = run.pixels;
                convolve(&job);
                job.output = job.output.add(run.pixels * job.channels);
            }
        }
    }
}

/// A function of its own, so that its loops have the registers to themselves.
#[inline(never)]
unsafe fn fill_table(layer: &Conv, band: &Band, y: usize, x: usize) {
    let (Window { y: down, x: across }, channels) = (layer.window, layer.input_channels);
    let (mut entry, zero_points) = (band.scratch.cast::<Tap>(), band.packed.wrapping_add(size_of::<u32>()));
    let first_tap = |axis: &Axis, output: usize| (output * axis.stride).wrapping_sub(axis.padding);
    let (mut row, first_column) = (first_tap(&down, y), first_tap(&across, x));
    for _ in 0..down.kernel {
        // SAFETY: The band is valid, its scratch holds the table, and only rows that taps fall on are looked up.
        unsafe {
            let (start, width) = if row < down.input {
                (band.inputs[0].row::<u8>(row), across.input)
            } else {
                (zero_points, 0)
            };
            let (mut column, end) = (first_column, entry.add(across.kernel));
            while entry != end {
                entry.write(Tap {
                    start: if column < width { start.add(column * channels) } else { zero_points }.cast(),
                    #[cfg(helium)]
                    is_moving: (column < width).into(),
                });
                (entry, column) = (entry.add(1), column.wrapping_add(across.dilation));
            }
        }
        row = row.wrapping_add(down.dilation);
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn convolve<const GATHERS: bool>(job: &Job) {
    // SAFETY: It reads the table, its taps and what was packed, and writes so many pixels.
    unsafe {
        depthwise_routine!(
            job: Job, [channels, output, pixel_step],
            r"
            entry .req r0
            taps .req r1
            is_general .req r2
            input .req r3
            is_moving .req r4
            source .req r5      // From a tap's start to the block's inputs.
            output .req r7
            pixels .req r8
            left .req r9
            pixel .req r10      // From a tap's start to the pixel.
            offsets .req q4

                start_blocks
                load_scalars
                ldrd output, pixels, [sp, #{output}]
                mov pixel, #0
            2:  ldrd left, packed, [sp, #{channels}]    // Each pixel.
                mov source, pixel
            3:  ldm sp, {{entry, taps, is_general}}     // Each block.
            .if {gathers}
                ldr source, [packed], #4
                vldrb.u16 offsets, [packed], #8
                add source, pixel
            .endif
                vmov.i32 even, #0
                vmov.i32 odd, #0
                dls lr, taps
            4:  ldrd input, is_moving, [entry], #8      // Each tap.
                vldrb.s16 q3, [packed], #8
                mla input, is_moving, source, input
            .if {gathers}
                vldrb.s16 q2, [input, offsets]
            .else
                vldrb.s16 q2, [input]
            .endif
                vmlas.i16 q2, q3, offset
                vadd.i32 even, even, q2
                vqdmlah.s32 odd, q2, half
                le lr, 4b
                cmp is_general, #0
                finish_block
            .if {gathers}
                vctp.16 left
                vpst
                vstrbt.16 even, [output], #8
            .else
                vstrb.16 even, [output], #8
                adds source, #8
            .endif
                subs left, #8
                bgt 3b
                add output, left                        // Back, after a partial block.
                ldr r0, [sp, #{pixel_step}]
                add pixel, r0
                subs pixels, #1
                bne 2b
                b 9f
                general_form
            ",
            gathers = const GATHERS as u32
        )
    }
}

#[cfg(not(helium))]
unsafe fn convolve<const GATHERS: bool>(job: &Job) {
    let zero_points = job.packed.wrapping_sub(BLOCK).cast::<i8>();
    for pixel in 0..job.pixels {
        let mut packed = crate::helium::requantize::Reader(job.packed);
        for first in (0..job.channels).step_by(BLOCK) {
            // SAFETY: It reads the table, its taps and what was packed, and writes so many pixels.
            unsafe {
                let (source, offsets): (u32, [u8; BLOCK]) = if GATHERS {
                    (packed.take(), packed.take())
                } else {
                    (first as u32, from_fn(|i| i as u8))
                };
                let inputs = (0..job.taps).map(|tap| {
                    let start = (*job.table.add(tap)).start;
                    let moved =
                        if start == zero_points { 0 } else { pixel * job.pixel_step + source as usize };
                    offsets.map(|offset| *start.add(moved + usize::from(offset)))
                });
                let levels = super::block_levels(inputs, &mut packed, job.is_general != 0, job.levels);
                let output = job.output.add(pixel * job.channels + first);
                output.copy_from_nonoverlapping(levels.as_ptr(), BLOCK.min(job.channels - first));
            }
        }
    }
}
