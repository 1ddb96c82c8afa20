//! Depthwise convolutions of integers, sixteen channels of a block of pixels at a time.
//!
//! The levels under four taps are interleaved, so that each lane has a quad of one channel for the dot product. Where
//! that pays, the four are in one column of the window, and the quads serve each output whose window slides over them.

use smallvec::SmallVec;

use super::dot::{Dot, DotOp, DotProduct, QUAD};
use super::epilogue::{IntegerEpilogue, Output};
use super::lanes::{self, LANES, PaddedImage, SIGN, Sums, each, sign_of};
use crate::ir::WindowAxis;
use crate::kernels::patches::{Origin, Origins};
use crate::kernels::{Rows, Simd, WindowTile};

pub const DEPTHWISE_TAP_LIMIT: usize = 128;

/// The most pixels in a block, and the most quads that they read.
const BLOCK_PIXELS: usize = 128;
const BLOCK_QUADS: usize = 176;

/// The pixels whose sums are in registers together.
const TILE_PIXELS: usize = 4;

/// It reads weights of `[taps, channels]`.
#[derive(Debug)]
pub struct IntegerDepthwise {
    pub tile: WindowTile,
    pub dot_product: DotProduct,
    /// The window's last axis, and the distance between the image's pixels along it.
    pub axis: WindowAxis,
    pub pixel_stride: usize,
    pub epilogue: IntegerEpilogue,
}

/// How the taps are taken in fours. A line of outputs reads a line of positions, each with a quad for every group.
#[derive(Clone, Copy)]
struct Grouping {
    groups: usize,
    /// How many taps along the last axis each member of a group stands for.
    span: usize,
    /// The positions that one output reads from first to last.
    extent: usize,
    /// From one output to the next in positions, and from one position to the next in pixels.
    advance: usize,
    pitch: usize,
}

impl Grouping {
    /// The cheaper of the two, where interleaving a quad costs two thirds of multiplying one.
    fn new(axis: &WindowAxis, taps: usize) -> Self {
        let apart = Self { groups: taps.div_ceil(QUAD), span: 1, extent: 1, advance: 1, pitch: axis.stride };
        let (groups, extent) = ((taps / axis.kernel).div_ceil(QUAD), axis.extent() as usize);
        let sliding = Self { groups, span: axis.kernel, extent, advance: axis.stride, pitch: 1 };
        let cost = |own: Self| own.groups * (2 * own.advance.min(BLOCK_QUADS) + 3 * own.span);
        if extent <= BLOCK_QUADS / 4 / groups && cost(sliding) < cost(apart) { sliding } else { apart }
    }

    /// The first tap of a member of a group.
    #[inline(always)]
    fn tap(self, group: usize, member: usize) -> usize {
        (group * QUAD + member) * self.span
    }
}

/// Where a block's quads come from, and which of them its pixels read. That is the same for all channels.
struct Block {
    sources: [[usize; QUAD]; BLOCK_QUADS],
    quads: usize,
    /// The first quad of each pixel.
    starts: [u8; BLOCK_PIXELS],
    pixels: usize,
}

/// The weights of a quad that is so far from a pixel's first.
#[derive(Clone, Copy)]
struct Step {
    weights: Sums,
    distance: usize,
}

/// The rule of [`Grouping::new`] allows under half as many steps as taps, and zero points at most treble them.
type Steps = SmallVec<[Step; DEPTHWISE_TAP_LIMIT / 2 * 3]>;

impl IntegerDepthwise {
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        let output = self.epilogue.bind(simd, reads, out, self.tile.patches.depth);
        let grouping = Grouping::new(&self.axis, self.tile.patches.taps.len());
        self.dot_product.run(Convolution { kernel: self, grouping, output });
    }
}

struct Convolution<'a> {
    kernel: &'a IntegerDepthwise,
    grouping: Grouping,
    output: Output<'a>,
}

impl DotOp for Convolution<'_> {
    #[inline(always)]
    fn eval<D: Dot>(mut self, dot: D) {
        let IntegerDepthwise { tile, epilogue, .. } = self.kernel;
        let (padding, flip) = (self.output.reads.lhs_zero[0], sign_of(epilogue.dtypes.lhs) ^ D::KIND.sign());
        let (image, has_zero) =
            (PaddedImage::new(self.output.reads.lhs, padding), self.output.has_rhs_zero());
        let (mut origins, mut first, channels) =
            (tile.patches.origins(tile.first_patch), 0, tile.patches.depth);
        let mut block =
            Block { sources: [[0; QUAD]; BLOCK_QUADS], quads: 0, starts: [0; BLOCK_PIXELS], pixels: 0 };
        let (mut quads, mut sums) = (Aligned([[0; LANES]; BLOCK_QUADS]), Aligned([[0; LANES]; BLOCK_PIXELS]));
        let mut steps = Steps::new();
        while first < self.output.row_count() {
            self.plan(&mut block, &mut origins, BLOCK_PIXELS.min(self.output.row_count() - first));
            for channel in (0..channels).step_by(LANES) {
                let (image, sources) = (image.skipping(channel), &block.sources[..block.quads]);
                // Where each fourth member only repeats the first, as in a window of three by three, it is not loaded again.
                if self.grouping.tap(0, QUAD - 1) >= tile.patches.taps.len() {
                    for (quads, &[a, b, c, _]) in quads.0.iter_mut().zip(sources) {
                        let first = image.lanes(a);
                        *quads = dot.interleave([first, image.lanes(b), image.lanes(c), first], flip);
                    }
                } else {
                    for (quads, &[a, b, c, d]) in quads.0.iter_mut().zip(sources) {
                        *quads = dot.interleave(
                            [image.lanes(a), image.lanes(b), image.lanes(c), image.lanes(d)],
                            flip,
                        );
                    }
                }
                self.load_steps(dot, &mut steps, channel, has_zero);
                let initial = initial_sums(dot, &steps, padding ^ flip, self.output.integer_bias(channel));
                let starts = &block.starts[..block.pixels.next_multiple_of(TILE_PIXELS)];
                // With the steps of a window of three by three a constant, their weights stay in registers.
                match steps[..] {
                    [a, b, c] => multiply(dot, &quads.0, starts, &[a, b, c], initial, &mut sums.0),
                    _ => multiply(dot, &quads.0, starts, &steps, initial, &mut sums.0),
                }
                self.output.store(&mut sums.0[..block.pixels], first, channel..channels.min(channel + LANES));
            }
            first += block.pixels;
        }
    }
}

/// Keeps each vector within one cache line.
#[repr(align(64))]
struct Aligned<T>(T);

impl Convolution<'_> {
    /// Fills `block` with as many of the next pixels as fit, up to `most`.
    #[inline(always)]
    fn plan(&self, block: &mut Block, origins: &mut Origins<'_>, most: usize) {
        let Grouping { groups, extent, advance, .. } = self.grouping;
        (block.quads, block.pixels) = (0, 0);
        while block.pixels < most
            && let Some(room) = ((BLOCK_QUADS - block.quads) / groups).checked_sub(extent)
        {
            let (origin, pixels) = origins.advance_line((most - block.pixels).min(room / advance + 1));
            for (pixel, start) in block.starts[block.pixels..][..pixels].iter_mut().enumerate() {
                *start = (block.quads + pixel * advance * groups) as u8;
            }
            let positions = (pixels - 1) * advance + extent;
            for group in 0..groups {
                self.find_sources(&origin, group, positions, &mut block.sources[block.quads + group..]);
            }
            (block.quads, block.pixels) = (block.quads + positions * groups, block.pixels + pixels);
        }
        block.starts[block.pixels..].fill(0);
    }

    /// Sets a group's sources at each position of a line. A member beyond the last tap repeats the first.
    #[inline(always)]
    fn find_sources(&self, origin: &Origin, group: usize, positions: usize, sources: &mut [[usize; QUAD]]) {
        let (IntegerDepthwise { tile, axis, pixel_stride, .. }, grouping) = (self.kernel, self.grouping);
        let (mut columns, mut offsets, mut strides) = ([0; QUAD], [PaddedImage::PADDING; QUAD], [0; QUAD]);
        for member in 0..QUAD {
            let number = Some(grouping.tap(group, member)).filter(|&number| number < tile.patches.taps.len());
            let number = number.unwrap_or(grouping.tap(group, 0));
            let (tap, place) =
                (&tile.patches.taps[number], if grouping.span > 1 { 0 } else { number % axis.kernel });
            columns[member] = (place * axis.dilation).wrapping_add_signed(origin.column());
            if tile.patches.sees_line(origin, tap) {
                offsets[member] = origin.offset.wrapping_add(tile.offset).wrapping_add(tap.offset);
                strides[member] = grouping.pitch.wrapping_mul(*pixel_stride);
            }
        }
        for position in 0..positions {
            sources[position * grouping.groups] = offsets;
            for (offset, stride) in offsets.iter_mut().zip(strides) {
                *offset = offset.wrapping_add(stride);
            }
        }
        for (member, column) in columns.into_iter().enumerate() {
            let is_outside = |position: &usize| column.wrapping_add(position * grouping.pitch) >= axis.input;
            let ends =
                (0..positions).take_while(is_outside).chain((0..positions).rev().take_while(is_outside));
            ends.for_each(|position| sources[position * grouping.groups][member] = PaddedImage::PADDING);
        }
    }

    /// The differences of weights and zero points would not fit a byte, so the zero points have steps of their own.
    #[inline(always)]
    fn load_steps(&self, dot: impl Dot, steps: &mut Steps, channel: usize, has_zero_points: bool) {
        let (weights, flip) = (&self.output.reads.rhs[channel..], self.output.rhs_flip());
        let channels = self.kernel.tile.patches.depth;
        steps.clear();
        self.add_steps(
            dot,
            steps,
            #[inline(always)]
            |tap| {
                let bytes = lanes::load(&weights[tap * channels..]);
                each(|lane| bytes[lane] ^ flip)
            },
        );
        if has_zero_points {
            let zero_points = self.output.rhs_zero_points(channel);
            let negated =
                zero_points.map(|zero_point| zero_point.cast_signed().saturating_neg().cast_unsigned());
            for part in [negated, zero_points.map(|zero_point| u8::from(zero_point == SIGN))] {
                if part != [0; LANES] {
                    self.add_steps(dot, steps, |_| part);
                }
            }
        }
    }

    /// Adds the steps that multiply each tap by its `weights`.
    #[inline(always)]
    fn add_steps(&self, dot: impl Dot, steps: &mut Steps, weights: impl Fn(usize) -> [u8; LANES]) {
        let (Grouping { groups, span, .. }, taps) = (self.grouping, self.kernel.tile.patches.taps.len());
        for group in 0..groups {
            for place in 0..span {
                let mut members = [[0; LANES]; QUAD];
                for (member, bytes) in members.iter_mut().enumerate() {
                    let tap = self.grouping.tap(group, member) + place;
                    if tap < taps {
                        *bytes = weights(tap);
                    }
                }
                let distance = place * self.kernel.axis.dilation * groups + group;
                steps.push(Step { weights: dot.interleave(members.each_ref(), 0), distance });
            }
        }
    }
}

/// The bias, less what an image of zero points would give. That takes out the dot product's shortfall too.
#[inline(always)]
fn initial_sums<D: Dot>(dot: D, steps: &[Step], zero_point: u8, bias: Sums) -> Sums {
    let (levels, mut excess) = (dot.splat(i32::from_ne_bytes([zero_point; QUAD])), [0; LANES]);
    for lane in (0..LANES).step_by(D::KIND.width()) {
        let mut sums = dot.splat(0);
        for step in steps {
            sums = dot.add(sums, levels, dot.load(&step.weights[lane..]));
        }
        dot.store(sums, &mut excess[lane..]);
    }
    each(|lane| bias[lane].wrapping_sub(excess[lane]))
}

#[inline(always)]
fn multiply<D: Dot>(dot: D, quads: &[Sums], starts: &[u8], steps: &[Step], initial: Sums, out: &mut [Sums]) {
    let last = starts.iter().copied().fold(0, u8::max);
    assert!(steps.iter().all(|step| usize::from(last) + step.distance < quads.len()));
    for lane in (0..LANES).step_by(D::KIND.width()) {
        let tiles = starts.as_chunks::<TILE_PIXELS>().0.iter().zip(out.as_chunks_mut::<TILE_PIXELS>().0);
        for (starts, out) in tiles {
            let mut sums = [dot.load(&initial[lane..]); TILE_PIXELS];
            for step in steps {
                let (weights, quads) = (dot.load(&step.weights[lane..]), &quads[step.distance..]);
                for (sums, &start) in sums.iter_mut().zip(starts) {
                    // SAFETY: the assertion covers the last start and every step.
                    let levels = unsafe { quads.get_unchecked(usize::from(start)) };
                    *sums = dot.add(*sums, dot.load(&levels[lane..]), weights);
                }
            }
            for (sums, out) in sums.into_iter().zip(out) {
                dot.store(sums, &mut out[lane..]);
            }
        }
    }
}
