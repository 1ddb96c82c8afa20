//! The scales and the zero points of a tile's panels, read as floats whatever they are stored as.

use half::{bf16, f16};
use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::SlotLayout;
use super::panel::store_line;
use crate::kernels::gemv::Widen;
use crate::kernels::simd::LANE_LIMIT;
use crate::kernels::stripes::{STRIPES, prefetch_after, prefetch_ahead, slices_at};
use crate::tensor::{Class, typed};

/// Scales or zero points, with a line for each block of each panel.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    slots: Slots<'a>,
    /// From one panel to the next, and from one block to the next, in slots. Where all share a line, a stride is 0.
    strides: [usize; 2],
}

#[derive(Clone, Copy)]
enum Slots<'a> {
    /// The one zero point of symmetric weights.
    Uniform(f32),
    Bytes(&'a [u8]),
    Float32(&'a [f32]),
    Float16(&'a [f16]),
    BFloat16(&'a [bf16]),
}

impl<'a> Parameters<'a> {
    pub fn new(layout: &SlotLayout, panels: &'a [u8]) -> Self {
        let SlotLayout { matrix, width, .. } = *layout;
        let slots = match (matrix.element.class, matrix.element.bits) {
            (Class::Float, 32) => Slots::Float32(typed(panels)),
            (Class::Float, _) => Slots::Float16(typed(panels)),
            (Class::BFloat, _) => Slots::BFloat16(typed(panels)),
            _ if matrix.rows == 1 && matrix.columns == 1 => Slots::Uniform(panels[0].into()),
            _ => Slots::Bytes(panels),
        };
        let unless_shared = |len: usize, stride: usize| if len == 1 { 0 } else { stride };
        let strides = [unless_shared(matrix.columns, matrix.rows * width), unless_shared(matrix.rows, width)];
        Self { slots, strides }
    }

    #[inline(always)]
    fn line_start(&self, panel: usize, block: usize) -> usize {
        panel * self.strides[0] + block * self.strides[1]
    }

    /// Those of one block of a panel. It prefetches the same of the next panel.
    #[inline(always)]
    pub fn load<I: Isa>(&self, isa: I, panel: usize, block: usize) -> [I::F32; 2] {
        let (start, ahead) = (self.line_start(panel, block), self.strides[0]);
        match self.slots {
            Slots::Uniform(value) => [isa.f32().splat(value); 2],
            Slots::Bytes(slots) => load_slots(isa, &slots[start..], ahead),
            Slots::Float32(slots) => load_slots(isa, &slots[start..], ahead),
            Slots::Float16(slots) => load_slots(isa, &slots[start..], ahead),
            Slots::BFloat16(slots) => load_slots(isa, &slots[start..], ahead),
        }
    }

    /// Those of a panel of each stripe, as floats, so that an inner loop need not ask their type. Unless they are stored
    /// so, they are widened into `scratch`, which has a line for each block of each stripe.
    #[inline(always)]
    pub fn of_stripes<I: Isa>(
        &self,
        isa: I,
        panels: [usize; STRIPES],
        scratch: &'a mut [f32],
    ) -> Striped<'a> {
        let (width, stride) = (2 * isa.f32().len(), self.strides[1]);
        let len = if stride == 0 { width } else { scratch.len() / STRIPES };
        let (values, starts) = if let Slots::Float32(slots) = self.slots {
            (slots, panels.map(|panel| self.line_start(panel, 0)))
        } else {
            for (panel, lines) in panels.into_iter().zip(scratch.chunks_mut(len)) {
                self.widen(isa, panel, lines);
            }
            (&*scratch, std::array::from_fn(|stripe| stripe * len))
        };
        Striped { stripes: slices_at(values, starts, len), stride }
    }

    /// Fills `out` with a panel's lines. It prefetches the next panel's.
    #[inline(always)]
    fn widen<I: Isa>(&self, isa: I, panel: usize, out: &mut [f32]) {
        let (start, ahead) = (self.line_start(panel, 0), self.strides[0]);
        match self.slots {
            Slots::Uniform(value) => store_line(isa, [isa.f32().splat(value); 2], out),
            Slots::Bytes(slots) => widen_slots(isa, &slots[start..], ahead, out),
            Slots::Float32(slots) => widen_slots(isa, &slots[start..], ahead, out),
            Slots::Float16(slots) => widen_slots(isa, &slots[start..], ahead, out),
            Slots::BFloat16(slots) => widen_slots(isa, &slots[start..], ahead, out),
        }
    }

    /// That of one block of one of a panel's columns.
    pub fn get(&self, panel: usize, block: usize, column: usize) -> f32 {
        let at = self.line_start(panel, block) + column;
        match self.slots {
            Slots::Uniform(value) => value,
            Slots::Float32(slots) => slots[at],
            Slots::Float16(slots) => slots[at].into(),
            Slots::BFloat16(slots) => slots[at].into(),
            Slots::Bytes(slots) => slots[at].into(),
        }
    }
}

/// The scales or the zero points of a panel of each stripe.
#[derive(Clone, Copy)]
pub struct Striped<'a> {
    stripes: [&'a [f32]; STRIPES],
    /// From one block's line to the next.
    stride: usize,
}

impl Striped<'_> {
    #[inline(always)]
    pub fn load<I: Isa>(&self, isa: I, stripe: usize, block: usize) -> [I::F32; 2] {
        let line = &self.stripes[stripe][block * self.stride..][..2 * isa.f32().len()];
        prefetch_after(isa, line);
        f32::load_line(isa, line)
    }
}

/// The line at the start of `slots`. It prefetches the one that is so many slots `ahead`.
#[inline(always)]
fn load_slots<I: Isa, T: Widen>(isa: I, slots: &[T], ahead: usize) -> [I::F32; 2] {
    let line = &slots[..2 * isa.f32().len()];
    prefetch_ahead(line, ahead * size_of::<T>());
    T::load_line(isa, line)
}

#[inline(always)]
fn widen_slots<I: Isa, T: Widen>(isa: I, slots: &[T], ahead: usize, out: &mut [f32]) {
    let width = 2 * isa.f32().len();
    for (line, out) in slots.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
        store_line(isa, load_slots(isa, line, ahead), out);
    }
}

impl Widen for u8 {
    #[inline(always)]
    fn load_line<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2] {
        let mut floats = [0.0; 2 * LANE_LIMIT];
        for (float, &byte) in floats.iter_mut().zip(values) {
            *float = byte.into();
        }
        f32::load_line(isa, &floats)
    }
}
