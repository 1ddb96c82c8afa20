//! Random shapes, and naive walks over them.

use core::ops::RangeInclusive;

use anabranch_micro::layers::{Axis, Pairing, Window};
use fastrand::Rng;

use super::Kind;

/// The most elements of a tensor, and of a layer's weights.
const ELEMENTS: usize = 10_000;
/// The most taps that a layer multiplies or folds.
const WORK: usize = 150_000;

/// Unlike `Rng::usize`, it draws the same on 32 bits as on 64.
pub fn between(rng: &mut Rng, range: RangeInclusive<u32>) -> usize {
    rng.u32(range) as usize
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.u32(..N as u32) as usize]
}

pub fn channels(rng: &mut Rng) -> usize {
    let choices = [between(rng, 1..=4), between(rng, 1..=70), 4 * between(rng, 1..=17), 1 << rng.u8(2..7)];
    pick(rng, choices)
}

pub fn height(rng: &mut Rng) -> usize {
    between(rng, 1..=5)
}

/// The input may end before the last taps, or go on after them. Some windows are all padding.
fn axis(rng: &mut Rng, kernel: usize, output: usize) -> Axis {
    let (stride, dilation) =
        (pick(rng, [1, 1, 1, 1, 2, 2, 2, 3]), pick(rng, [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3]));
    let span = (kernel - 1) * dilation + 1;
    let odd = [between(rng, 0..=span as u32), between(rng, 0..=span as u32)];
    let same = [(span - 1) / 2, span / 2];
    let [padding, after] = pick(rng, [[0, 0], [0, 0], same, same, same, [0, span / 2], odd]);
    let input =
        ((output - 1) * stride + span + pick(rng, [0, 0, 0, 1])).saturating_sub(padding + after).max(1);
    Axis { input, output, kernel, stride, dilation, padding }
}

/// The usual kind of window: square, with one stride, and padded as TFLite's SAME or VALID, or as PyTorch pads.
fn square_window(rng: &mut Rng) -> Window {
    let (kernel, stride) = (pick(rng, [3, 3, 5, 7]), between(rng, 1..=2));
    let [y, x] = [10, 14].map(|most| {
        let output = between(rng, 1..=most);
        let [padding, after] = [0; 2].map(|_| pick(rng, [kernel / 2, kernel / 2, kernel / 2 - 1, 0]));
        let input = ((output - 1) * stride + kernel).saturating_sub(padding + after).max(1);
        Axis { input, output, kernel, stride, dilation: 1, padding }
    });
    Window { y, x }
}

fn window(rng: &mut Rng) -> Window {
    if rng.u8(..3) == 0 {
        return square_window(rng);
    }
    let odd = [between(rng, 1..=5), between(rng, 1..=5)];
    let long = between(rng, 2..=12);
    let [down, across] = pick(
        rng,
        [[3, 3], [3, 3], [3, 3], [1, 1], [2, 2], [5, 5], [10, 8], [10, 4], [long, 1], [1, long], odd, odd],
    );
    let (height, widest) = (height(rng), pick(rng, [1, 4, 9, 9, 21]));
    let width = between(rng, 1..=widest);
    Window { y: axis(rng, down, height), x: axis(rng, across, width) }
}

/// A window that meets its whole input once.
fn global_window(height: usize, width: usize) -> Window {
    let whole = |len| Axis { input: len, output: 1, kernel: len, ..Axis::pointwise(len) };
    Window { y: whole(height), x: whole(width) }
}

/// The shape of a convolution, or with a group for each channel that of a pooling.
#[derive(Clone, Copy)]
pub struct Shape {
    pub window: Window,
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
}

impl Shape {
    pub fn of_conv(rng: &mut Rng, kind: Kind) -> Self {
        loop {
            let (mut window, mut groups) = (window(rng), 1);
            let (mut depth, mut filters) = (channels(rng), channels(rng));
            match kind {
                Kind::Pointwise => {
                    window =
                        Window { y: Axis::pointwise(window.y.output), x: Axis::pointwise(window.x.output) }
                }
                Kind::Depthwise if rng.u8(..4) == 0 => {
                    (groups, depth, filters) = (pick(rng, [1, 1, 2, 3, 8]), 1, pick(rng, [2, 3, 4, 8]))
                }
                Kind::Depthwise => (groups, depth, filters) = (depth, 1, 1),
                Kind::Dense if rng.bool() => {
                    window = global_window(between(rng, 1..=25), pick(rng, [1, 1, 1, 3]))
                }
                Kind::Dense => {
                    (window, depth) = (
                        Window { y: Axis::pointwise(pick(rng, [1, 1, 3])), x: Axis::pointwise(1) },
                        depth * between(rng, 1..=9),
                    )
                }
                _ => groups = pick(rng, [1, 1, 1, 1, 1, 1, 2, 3]),
            }
            let shape =
                Self { window, input_channels: groups * depth, output_channels: groups * filters, groups };
            if shape.is_small() {
                return shape;
            }
        }
    }

    pub fn of_pool(rng: &mut Rng) -> Self {
        loop {
            let window = if rng.u8(..4) == 0 {
                global_window(between(rng, 1..=25), between(rng, 1..=24))
            } else {
                window(rng)
            };
            let channels = channels(rng);
            let shape =
                Self { window, input_channels: channels, output_channels: channels, groups: channels };
            let sees_input =
                |axis: Axis| (0..axis.output).all(|output| sources(axis, output).next().is_some());
            if shape.is_small() && sees_input(window.y) && sees_input(window.x) {
                return shape;
            }
        }
    }

    fn is_small(&self) -> bool {
        // A kernel may round a group's filters up to four.
        let packed = (self.output_channels / self.groups).next_multiple_of(4) * self.groups * self.depth();
        let elements = self.inputs().max(self.outputs()).max(self.weights());
        elements <= ELEMENTS && packed <= 3 * ELEMENTS / 2 && self.outputs() * self.depth() <= WORK
    }

    pub fn inputs(&self) -> usize {
        self.window.y.input * self.window.x.input * self.input_channels
    }

    pub fn outputs(&self) -> usize {
        self.window.y.output * self.window.x.output * self.output_channels
    }

    /// The weights of one filter.
    pub fn depth(&self) -> usize {
        self.window.taps() * self.input_channels / self.groups
    }

    pub fn weights(&self) -> usize {
        self.output_channels * self.depth()
    }

    /// The indices of each input and weight that meet in element `output`.
    pub fn terms(&self, output: usize) -> impl Iterator<Item = (usize, usize)> {
        let Self { window: Window { y, x }, input_channels, output_channels, groups } = *self;
        let (pixel, filter, depth) =
            (output / output_channels, output % output_channels, input_channels / groups);
        let first_channel = filter / (output_channels / groups) * depth;
        sources(y, pixel / x.output).flat_map(move |(i, row)| {
            sources(x, pixel % x.output).flat_map(move |(j, column)| {
                let input = (row * x.input + column) * input_channels + first_channel;
                let weight = ((filter * y.kernel + i) * x.kernel + j) * depth;
                (0..depth).map(move |k| (input + k, weight + k))
            })
        })
    }
}

/// Each tap of `output` that is not padding, with its input.
fn sources(axis: Axis, output: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..axis.kernel).filter_map(move |tap| Some((tap, axis.source(output, tap)?)))
}

/// The shape of a layer with two inputs.
#[derive(Clone, Copy)]
pub struct Pairs {
    pub height: usize,
    pub pairing: Pairing,
}

impl Pairs {
    pub fn random(rng: &mut Rng) -> Self {
        let (period, repeats) = (channels(rng), between(rng, 1..=9));
        let (period, repeats) =
            pick(rng, [(period * repeats, 1), (period * repeats, 1), (period, repeats), (1, period)]);
        Self { height: height(rng), pairing: Pairing { period, repeats } }
    }

    /// The elements of each input.
    pub fn lens(&self) -> [usize; 2] {
        [self.pairing.repeats, 1].map(|repeats| self.height * repeats * self.pairing.period)
    }

    /// The element of the second input that meets element `i` of the first.
    pub fn partner(&self, i: usize) -> usize {
        let Pairing { period, repeats } = self.pairing;
        i / (period * repeats) * period + i % period
    }
}
