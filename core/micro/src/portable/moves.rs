//! Layers that only move bytes.

use super::{instructions, lanes, repeat};
use crate::band::Band;
use crate::kernel::{Kernel, kernel};
use crate::layers::{Fill, Gather};

/// From so many words on, or bytes if it is not whole words, a run repays a call of [`copy`].
const LONG_RUN: usize = 10;

pub fn fill(layer: &Fill) -> Kernel<Fill> {
    let cost = |layer: &Fill, rows| instructions([rows, layer.row_bytes + 20]);
    if layer.word == layer.word.rotate_right(8) {
        kernel!(portable::run_fill_bytes, cost: cost)
    } else {
        kernel!(portable::run_fill_words, cost: cost)
    }
}

/// For a word whose bytes are all the same.
pub unsafe fn run_fill_bytes(layer: &Fill, band: &Band) {
    // SAFETY: The band is valid, and its rows follow one another.
    unsafe { band.output.write_bytes(layer.word as u8, band.rows * layer.row_bytes) }
}

pub unsafe fn run_fill_words(layer: &Fill, band: &Band) {
    let Fill { row_bytes, word } = *layer;
    for y in 0..band.rows {
        // SAFETY: The band is valid, and a row of whole words is aligned.
        unsafe {
            let row = band.output.add(y * row_bytes);
            if row_bytes.is_multiple_of(4) {
                (0..row_bytes / 4).for_each(|i| row.cast::<u32>().add(i).write(word.to_le()));
            } else {
                (0..row_bytes).for_each(|i| row.add(i).write((word >> (i % 4 * 8)) as u8));
            }
        }
    }
}

pub fn gather(layer: &Gather) -> Kernel<Gather> {
    let cost = |layer: &Gather, rows| {
        let [outer, middle, inner] = layer.axes.map(|axis| axis.len);
        let bytes = layer.run_bytes;
        let run = if bytes.is_multiple_of(4) { 2 * bytes } else { (6 * bytes).min(3 * bytes + 30) };
        30 + instructions([rows, outer, middle, 70 + inner * run])
    };
    if layer.run_bytes >= LONG_RUN * if layer.run_bytes.is_multiple_of(4) { 4 } else { 1 } {
        kernel!(portable::run_gather_long, cost: cost)
    } else {
        kernel!(portable::run_gather_short, cost: cost)
    }
}

/// Copies the runs along the innermost axis, given the first one's source and destination.
type CopyRuns = unsafe fn(&Gather, *const u8, *mut u8);

unsafe fn for_outer_axes(layer: &Gather, band: &Band, copy_runs: CopyRuns) {
    let [outer, middle, _] = &layer.axes;
    for y in 0..band.rows {
        // SAFETY: The band is valid, so each run lies within the rows.
        unsafe {
            let input = band.inputs[0].row::<u8>(band.first + y);
            let output = band.output.add(y * layer.row_bytes + layer.offset);
            for i in 0..outer.len {
                for j in 0..middle.len {
                    let source = input.offset(i as isize * outer.input + j as isize * middle.input);
                    copy_runs(layer, source, output.add(i * outer.output + j * middle.output));
                }
            }
        }
    }
}

pub unsafe fn run_gather_long(layer: &Gather, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { for_outer_axes(layer, band, copy_long_runs) }
}

unsafe fn copy_long_runs(layer: &Gather, mut source: *const u8, mut destination: *mut u8) {
    let [.., axis] = layer.axes;
    for _ in 0..axis.len {
        // SAFETY: Each run lies within the rows, which do not overlap.
        unsafe { copy(source, destination, layer.run_bytes) };
        (source, destination) = (source.wrapping_offset(axis.input), destination.wrapping_add(axis.output));
    }
}

/// Copies four bytes at a time. For runs as short as a model's, it takes fewer instructions than `memcpy`.
#[inline(never)]
pub(super) unsafe fn copy(source: *const u8, destination: *mut u8, mut bytes: usize) {
    // SAFETY: The caller vouches for the bytes, and words are copied only where they are aligned.
    unsafe {
        while !bytes.is_multiple_of(4) {
            bytes -= 1;
            destination.add(bytes).write(source.add(bytes).read());
        }
        if (source.addr() | destination.addr()).is_multiple_of(4) {
            while bytes != 0 {
                bytes -= 4;
                destination.add(bytes).cast::<u32>().write(source.add(bytes).cast::<u32>().read());
            }
        }
        while bytes != 0 {
            bytes -= 4;
            // Where unaligned words are allowed, LLVM makes one of these.
            let word = lanes!(lane => source.add(bytes + lane).read());
            lanes!(lane => destination.add(bytes + lane).write(word[lane]));
        }
    }
}

pub unsafe fn run_gather_short(layer: &Gather, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { for_outer_axes(layer, band, copy_short_runs) }
}

unsafe fn copy_short_runs(layer: &Gather, source: *const u8, destination: *mut u8) {
    let [.., axis] = layer.axes;
    let bits = source.addr() | destination.addr() | axis.input as usize | axis.output | layer.run_bytes;
    // SAFETY: Each run lies within the rows, and is whole and aligned elements of the type.
    unsafe {
        match bits % 4 {
            0 => copy_elements::<u32>(layer, source.cast(), destination.cast()),
            2 => copy_elements::<u16>(layer, source.cast(), destination.cast()),
            _ => copy_elements::<u8>(layer, source, destination),
        }
    }
}

/// Copies the first element of each run, then the second, and so on: a short run would make a poor inner loop.
#[inline(always)]
unsafe fn copy_elements<T>(layer: &Gather, source: *const T, destination: *mut T) {
    let [.., axis] = layer.axes;
    for element in 0..layer.run_bytes / size_of::<T>() {
        let (mut from, mut to) = (source.wrapping_add(element), destination.wrapping_add(element));
        repeat(axis.len, || {
            // SAFETY: The caller vouches for each element of each run.
            unsafe { to.write(from.read()) };
            (from, to) = (from.wrapping_byte_offset(axis.input), to.wrapping_byte_add(axis.output));
        });
    }
}
