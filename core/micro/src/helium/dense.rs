//! Layers with one pixel of output. Their weights are most of a model's flash, so they are not padded at all.
//!
//! What is packed is the bytes from one tile's scales to the next's, the biases, the scales, and the weights. If all
//! filters share a multiplier, it is packed once.

use core::array::from_fn;

use super::requantize::{pack_biases, pack_scales};
use super::{LANES, VECTOR, has_no_padding, is_contiguous};
use crate::band::{Band, Place};
use crate::fixed_point::Levels;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Conv, Filters};

/// Of a tile of four filters, in the general form.
const SCALE_BYTES: usize = 6 * LANES;

pub(super) fn is_dense(layer: &Conv) -> bool {
    [layer.window.y, layer.window.x]
        .iter()
        .all(|axis| axis.output == 1 && has_no_padding(axis) && is_contiguous(axis))
}

pub(super) fn dense(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let is_shared = filters.multipliers.iter().all(|multiplier| *multiplier == filters.multipliers[0]);
    let tiles = || (0..layer.output_channels).step_by(LANES).map(|first| from_fn(|lane| first + lane));
    packer(&if is_shared { 0 } else { SCALE_BYTES as u32 }.to_le_bytes());
    tiles().for_each(|lanes| pack_biases(layer, filters, lanes, 0, packer));
    tiles()
        .take(if is_shared { 1 } else { usize::MAX })
        .for_each(|lanes| pack_scales(filters, lanes, true, packer));
    packer(bytemuck::cast_slice(filters.weights));
    kernel!(helium::run_dense, cost: |layer: &Conv, _| {
        let row = 15 + 10 * (layer.window.x.kernel * layer.input_channels).div_ceil(VECTOR) as u64;
        90 + layer.output_channels.div_ceil(LANES) as u64 * (27 + layer.window.y.kernel as u64 * row)
    })
}

/// The routine's job. It reads runs of these fields with one instruction, so their order matters.
#[repr(C)]
struct Dense {
    filters: usize,
    output: *mut i8,
    biases: *const u8,
    scales: *const u8,
    scale_step: usize,
    levels: Levels,
    places: *const Place,
    rows: usize,
    memories: *const *mut u8,
    /// What each filter takes of a row.
    row_bytes: usize,
    weights: *const i8,
    /// The weights of a filter.
    depth: usize,
}

/// The input may be several rows.
pub unsafe fn run_dense(layer: &Conv, band: &Band) {
    let (tiles, rows) = (layer.output_channels.div_ceil(LANES), layer.window.y.kernel);
    let row_bytes = layer.window.x.kernel * layer.input_channels;
    // SAFETY: The band is valid, so it holds what `dense` packed, and no tap falls on padding.
    unsafe {
        let (scale_step, biases) = (*band.packed.cast::<u32>() as usize, band.packed.add(size_of::<u32>()));
        let scales = biases.add(tiles * size_of::<[i32; LANES]>());
        multiply(&Dense {
            filters: layer.output_channels,
            output: band.output.cast(),
            biases,
            scales,
            scale_step,
            levels: layer.output,
            places: band.inputs[0].places,
            rows,
            memories: band.inputs[0].memories,
            row_bytes,
            weights: scales.add((tiles - 1) * scale_step + SCALE_BYTES).cast(),
            depth: rows * row_bytes,
        });
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn multiply(job: &Dense) {
    // SAFETY: It reads the rows and what was packed, and writes a level for each filter.
    unsafe {
        super::routine::routine!(
            job: Dense, vectors: 8, [filters, biases, levels, places, row_bytes, weights],
            r"
            input .req r8
            place .req r9
            rows .req r10
            memories .req r11
            starts .req q3      // Of the weights of a tile's filters.
            tile_step .req q4
            last_start .req q5
            low .req q6
            high .req q7

                ldrd r0, r1, [sp, #{levels} + 4]
                vdup.32 low, r0
                vdup.32 high, r1
                ldrd r1, r3, [sp, #{weights}]
                movs r0, #0
                vidup.u32 starts, r0, #1
                vmul.i32 starts, starts, r3
                vadd.i32 starts, starts, r1
                ldr r0, [sp, #{filters}]
                subs r0, #1
                mla r0, r0, r3, r1
                vdup.32 last_start, r0
                lsls r3, #2
                vdup.32 tile_step, r3
                ldr r2, [sp, #{biases}]

            2:  vmin.u32 q0, starts, last_start     // Each tile. Spare lanes repeat the last filter.
                vmov r1, r5, q0[2], q0[0]
                vmov r3, r7, q0[3], q0[1]
                vadd.i32 starts, starts, tile_step
                ldm r2, {{r0, r2, r4, r6}}
                add r12, sp, #{places}
                ldm r12, {{place, rows, memories}}
                b 4f

            3:  neg r12, r12                        // Each row. The loop went on to the end of a vector.
                and r12, #15
            .irp weights, r1, r3, r5, r7
                sub \weights, r12
            .endr
                add place, #4
            4:  row_start input, place, memories, r12
                ldr r12, [sp, #{row_bytes}]
                dlstp.8 lr, r12
            5:  vldrb.8 q0, [input], #16
                vldrb.8 q1, [r1], #16
                vmladava.s8 r0, q0, q1
                vldrb.8 q2, [r3], #16
                vmladava.s8 r2, q0, q2
                vldrb.8 q1, [r5], #16
                vmladava.s8 r4, q0, q1
                vldrb.8 q2, [r7], #16
                vmladava.s8 r6, q0, q2
                letp lr, 5b
                subs rows, #1
                bne 3b

                vmov q0[2], q0[0], r0, r4
                vmov q0[3], q0[1], r2, r6
                ldm sp, {{r0-r2, r4-r6}}            // From `filters` to the zero point.
                add r3, r4, r5
                scale_general r4, q1, q2, q0
                vadd.i32 q0, q0, r6
                vmax.s32 q0, q0, low
                vmin.s32 q0, q0, high
                vctp.32 r0
                vpst
                vstrbt.32 q0, [r1], #4
                adds r2, #16
                subs r0, #4
                stm sp, {{r0-r3}}
                bgt 2b
            "
        )
    }
}

#[cfg(not(helium))]
unsafe fn multiply(job: &Dense) {
    use core::slice::from_raw_parts;

    for filter in 0..job.filters {
        // SAFETY: It reads the rows and what was packed, and writes a level for each filter.
        unsafe {
            let mut sum = *job.biases.cast::<i32>().add(filter);
            for row in 0..job.rows {
                let input =
                    from_raw_parts((*job.places.add(row)).address(job.memories).cast::<i8>(), job.row_bytes);
                let weights =
                    from_raw_parts(job.weights.add(filter * job.depth + row * job.row_bytes), job.row_bytes);
                let products = input.iter().zip(weights).map(|(&x, &w)| i32::from(x) * i32::from(w));
                sum = products.fold(sum, i32::wrapping_add);
            }
            let scales =
                super::requantize::Reader(job.scales.add(filter / LANES * job.scale_step)).take_scales(true);
            job.output.add(filter).write(job.levels.apply(scales[filter % LANES].apply(sum)));
        }
    }
}
