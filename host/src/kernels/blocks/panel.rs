//! One panel of quantised weights, as the kernels read it.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, Extend};

use super::SlotLayout;
use crate::ir::reference::typed;
use crate::kernels::simd::LANE_LIMIT;
use crate::tensor::Class;

/// How far ahead of their use codes are fetched, in words.
const PREFETCH_WORDS: usize = 256;

pub struct Panel<'a> {
    /// Lines of two vectors.
    pub codes: &'a [i32],
    /// How many of those lines make a block.
    pub block_lines: usize,
    pub scales: Parameters<'a>,
    pub zero_points: Parameters<'a>,
    /// The first of its columns in the kernel's output.
    pub column: usize,
}

/// The two vectors at the start of `codes`.
#[inline(always)]
pub fn load_line<I: Isa>(isa: I, codes: &[i32]) -> [I::I32; 2] {
    let ops = isa.i32();
    ops.prefetch(codes.as_ptr().wrapping_add(PREFETCH_WORDS));
    [ops.load(codes), ops.load(&codes[ops.len()..])]
}

/// A panel's scales or zero points, with a line for each block.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    slots: Slots<'a>,
    /// From one block's line to the next, in slots. Where all blocks share a line, this is 0.
    stride: usize,
}

#[derive(Clone, Copy)]
enum Slots<'a> {
    Bytes(&'a [u8]),
    Float32(&'a [f32]),
    Float16(&'a [u16]),
    BFloat16(&'a [u16]),
}

impl<'a> Parameters<'a> {
    pub fn new(layout: &SlotLayout, panel: &'a [u8]) -> Self {
        let element = layout.matrix.element;
        let slots = match (element.class, element.bits) {
            (Class::Float, 32) => Slots::Float32(typed(panel)),
            (Class::Float, _) => Slots::Float16(typed(panel)),
            (Class::BFloat, _) => Slots::BFloat16(typed(panel)),
            _ => Slots::Bytes(panel),
        };
        Self { slots, stride: if layout.matrix.rows == 1 { 0 } else { layout.width } }
    }

    /// Those of one block.
    #[inline(always)]
    pub fn load<I: Isa>(&self, isa: I, block: usize) -> [I::F32; 2] {
        let (ops, start) = (isa.f32(), block * self.stride);
        let (line, mut floats) = (start..start + 2 * ops.len(), [0.0; 2 * LANE_LIMIT]);
        match self.slots {
            Slots::Float32(slots) => {
                return [ops.load(&slots[line.clone()]), ops.load(&slots[line][ops.len()..])];
            }
            Slots::Float16(slots) => {
                // SAFETY: the line has as many halves as a vector of them, and any bits make one.
                let halves = unsafe { isa.f16().load_ptr(slots[line].as_ptr().cast()) };
                return [isa.f16().extend_low(halves), isa.f16().extend_high(halves)];
            }
            Slots::BFloat16(slots) => {
                for (float, &bits) in floats.iter_mut().zip(&slots[line]) {
                    *float = f32::from_bits(u32::from(bits) << 16);
                }
            }
            Slots::Bytes(slots) => {
                for (float, &byte) in floats.iter_mut().zip(&slots[line]) {
                    *float = byte.into();
                }
            }
        }
        [ops.load(&floats), ops.load(&floats[ops.len()..])]
    }
}
