//! The packed right-hand side of the integer GEMM.
//!
//! A panel holds a vector's width of columns as signed bytes. It starts with the steps along the depth, each with four
//! weights of every column. Then comes the sum of each column, which the left-hand side's zero point multiplies. For a dot
//! product that favours small weights, each column's shortfall and the [schedule](super::schedule) follow.

use bytemuck::{cast_slice, cast_slice_mut};

use super::dot::{DotProduct, QUAD};
use super::lanes::{LANES, SIGN, sign_of};
use super::schedule::Schedule;
use crate::tensor::{DType, Layout};

/// A schedule has places along the depth in 16 bits. Any steps beyond so many stay where they are, and count as large.
const SCHEDULE_LIMIT: usize = (1 << 16) / QUAD;

/// The shape of one panel.
#[derive(Clone, Copy, Debug)]
pub struct PanelFormat {
    pub dot_product: DotProduct,
    pub steps: usize,
}

/// The last three are empty unless the panel has a schedule.
#[derive(Clone, Copy, Default)]
pub struct Panel<'a> {
    pub quads: &'a [i32],
    pub totals: &'a [i32],
    pub shortfalls: &'a [i32],
    /// Where the coupled steps end, and where the small ones do.
    pub ends: &'a [u16],
    /// Where each scheduled step starts along the depth.
    pub order: &'a [u16],
}

impl PanelFormat {
    #[inline(always)]
    pub fn new(dot_product: DotProduct, depth: usize) -> Self {
        Self { dot_product, steps: depth.div_ceil(QUAD) }
    }

    #[inline(always)]
    fn step_bytes(self) -> usize {
        self.dot_product.width() * QUAD
    }

    #[inline(always)]
    fn scheduled_steps(self) -> usize {
        self.steps.min(SCHEDULE_LIMIT)
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        let schedule = self.step_bytes() + size_of::<u16>() * (2 + self.scheduled_steps());
        let schedule = if self.dot_product.favours_small_weights() { schedule } else { 0 };
        (self.steps + 1) * self.step_bytes() + schedule.next_multiple_of(self.step_bytes())
    }

    /// The parts of the panel that `bytes` starts with.
    #[inline(always)]
    pub fn split(self, bytes: &[u8]) -> Panel<'_> {
        let width = self.dot_product.width();
        let (quads, rest) = cast_slice(&bytes[..self.bytes()]).split_at(self.steps * width);
        let (totals, rest) = rest.split_at(width);
        if !self.dot_product.favours_small_weights() {
            return Panel { quads, totals, ..Panel::default() };
        }
        let (shortfalls, rest) = rest.split_at(width);
        let (ends, order) = cast_slice(rest).split_at(2);
        Panel { quads, totals, shortfalls, ends, order: &order[..self.scheduled_steps()] }
    }

    /// Fills in what follows the steps. The first `small` of those are small, and the first `coupled` are in couples.
    fn finish(self, panel: &mut [u8], [coupled, small]: [usize; 2], order: impl Iterator<Item = u16>) {
        let (steps, rest) = panel.split_at_mut(self.steps * self.step_bytes());
        let (totals, rest) = rest.split_at_mut(self.step_bytes());
        sum_columns(steps, cast_slice_mut(totals), i32::from);
        if self.dot_product.favours_small_weights() {
            let (shortfalls, rest) = rest.split_at_mut(self.step_bytes());
            let large = &steps[small * self.step_bytes()..];
            sum_columns(large, cast_slice_mut(shortfalls), |weight| self.dot_product.shortfall(weight));
            let numbers =
                [coupled as u16, small as u16].into_iter().chain(order.map(|step| step * QUAD as u16));
            cast_slice_mut(rest).iter_mut().zip(numbers).for_each(|(slot, number)| *slot = number);
        }
    }

    /// Puts the steps of a panel, which are in the order of the depth, into the fastest order.
    fn schedule(self, panel: &mut [u8]) {
        let size = self.step_bytes();
        let steps = panel[..self.scheduled_steps() * size].to_vec();
        let Schedule { coupled, small, large } = Schedule::of(steps.chunks_exact(size));
        let order = coupled.iter().chain(&small).chain(&large).copied();
        for (target, number) in panel.chunks_exact_mut(size).zip(order.clone()) {
            target.copy_from_slice(&steps[usize::from(number) * size..][..size]);
        }
        self.finish(panel, [coupled.len(), coupled.len() + small.len()], order);
    }
}

fn sum_columns(steps: &[u8], sums: &mut [i32], term: impl Fn(i8) -> i32) {
    let mut by_byte = [0i32; LANES * QUAD];
    for step in steps.chunks_exact(sums.len() * QUAD) {
        for (sum, weight) in by_byte.iter_mut().zip(step) {
            *sum = sum.wrapping_add(term(weight.cast_signed()));
        }
    }
    for (sum, parts) in sums.iter_mut().zip(by_byte.chunks_exact(QUAD)) {
        *sum = parts.iter().copied().fold(0, i32::wrapping_add);
    }
}

/// Where the elements of a stack of matrices are, and how they are packed.
#[derive(Clone, Debug, PartialEq)]
pub struct IntegerPanels {
    /// Its axes are those of the stack, and then taps, channels and columns. The depth is taps by channels.
    pub source: Layout,
    pub dtype: DType,
    pub dot_product: DotProduct,
}

impl IntegerPanels {
    fn matrix_shape(&self) -> [usize; 3] {
        *self.source.shape.last_chunk().expect("a matrix has three axes")
    }

    fn format(&self) -> PanelFormat {
        let [taps, channels, _] = self.matrix_shape();
        PanelFormat::new(self.dot_product, taps * channels)
    }

    pub fn panel_bytes(&self) -> usize {
        self.format().bytes()
    }

    pub fn panels_per_matrix(&self) -> usize {
        self.matrix_shape()[2].div_ceil(self.dot_product.width())
    }

    pub fn panels(&self) -> usize {
        self.source.elements() / self.matrix_shape().iter().product::<usize>() * self.panels_per_matrix()
    }

    /// Fills `out` with the panels from `first_panel` on, taking every step to be large. It does not allocate.
    pub fn pack(&self, source: &[u8], out: &mut [u8], first_panel: usize) {
        let format = self.format();
        for (panel, number) in out.chunks_exact_mut(format.bytes()).zip(first_panel..) {
            self.fill_steps(source, panel, number);
            format.finish(panel, [0, 0], (0..format.scheduled_steps()).map(|step| step as u16));
        }
    }

    /// The same, with each panel in its fastest order.
    pub fn pack_constant(&self, source: &[u8], out: &mut [u8], first_panel: usize) {
        if !self.dot_product.favours_small_weights() {
            return self.pack(source, out, first_panel);
        }
        for (panel, number) in out.chunks_exact_mut(self.panel_bytes()).zip(first_panel..) {
            self.fill_steps(source, panel, number);
            self.format().schedule(panel);
        }
    }

    /// The inverse of packing all the panels.
    pub fn unpack(&self, panels: &[u8], source: &mut [u8]) {
        let (format, flip) = (self.format(), sign_of(self.dtype) ^ SIGN);
        for (number, panel) in panels.chunks_exact(format.bytes()).enumerate() {
            let (mut steps, size) = (panel.to_vec(), format.step_bytes());
            for (step, &place) in panel.chunks_exact(size).zip(format.split(panel).order) {
                steps[usize::from(place) / QUAD * size..][..size].copy_from_slice(step);
            }
            self.for_each_weight(number, |position, place| source[position] = steps[place] ^ flip);
        }
    }

    fn fill_steps(&self, source: &[u8], panel: &mut [u8], number: usize) {
        let flip = sign_of(self.dtype) ^ SIGN;
        panel.fill(0);
        self.for_each_weight(number, |position, place| panel[place] = source[position] ^ flip);
    }

    /// Visits each weight of a panel with its position in the source, and its place among steps in the order of the depth.
    #[inline(always)]
    fn for_each_weight(&self, panel: usize, mut visit: impl FnMut(usize, usize)) {
        let ([taps, channels, columns], per_matrix) = (self.matrix_shape(), self.panels_per_matrix());
        let [tap_stride, channel_stride, column_stride] =
            *self.source.strides.last_chunk().expect("a matrix has three axes");
        let width = self.dot_product.width();
        let first_column = panel % per_matrix * width;
        let start = self.source.position(panel / per_matrix * taps * channels * columns + first_column);
        for tap in 0..taps {
            for channel in 0..channels {
                let row =
                    start.wrapping_add_signed(tap as isize * tap_stride + channel as isize * channel_stride);
                let depth = tap * channels + channel;
                for column in 0..width.min(columns - first_column) {
                    let place = (depth / QUAD * width + column) * QUAD + depth % QUAD;
                    visit(row.wrapping_add_signed(column as isize * column_stride), place);
                }
            }
        }
    }
}
