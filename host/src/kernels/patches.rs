//! An implicit im2col: the pixels that each output of a window sees, found in place rather than copied out. A matrix is
//! the case of one tap.

use std::ops::Range;

use crate::ir::{Window, WindowAxis};

/// Windows of fewer dimensions get unit axes in front.
const AXES: usize = 3;

/// Fewer adjacent elements than this are not worth a loop of their own.
const SHALLOW: usize = 32;

/// A tap's distance from the first, in pixels and in elements.
#[derive(Debug)]
pub struct Tap {
    pixels: [isize; AXES],
    pub offset: usize,
}

/// Where a window's first tap falls. In padding, the offset may wrap below zero.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    position: [isize; AXES],
    pub offset: usize,
    /// Whether no tap falls in padding.
    pub is_inside: bool,
}

impl Origin {
    /// Where it is along the last axis but one.
    pub fn line(&self) -> isize {
        self.position[AXES - 2]
    }

    /// Where it is along the last axis.
    #[inline(always)]
    pub fn column(&self) -> isize {
        self.position[AXES - 1]
    }
}

/// Patches are numbered by image and then by output.
#[derive(Debug)]
pub struct Patches {
    axes: [WindowAxis; AXES],
    strides: [isize; AXES],
    image_stride: usize,
    pub taps: Vec<Tap>,
    /// The elements that are read at each tap.
    pub depth: usize,
    /// How many taps in a row are adjacent in memory.
    pub adjacent_taps: usize,
    elements: Vec<usize>,
    span: usize,
    zeros: Vec<f32>,
}

impl Patches {
    /// Each tap takes an entry of a table, and a pooling can ask for any number of them.
    const TAP_LIMIT: usize = 1 << 16;

    pub fn supports(window: &Window) -> bool {
        window.0.len() <= AXES && window.taps() <= Self::TAP_LIMIT
    }

    /// `image_strides` are those of `[batch, channels, …]`. The channels are adjacent, and no stride is negative.
    pub fn of_image(window: &[WindowAxis], image_strides: &[isize], depth: usize) -> Self {
        let (mut axes, mut strides) = ([WindowAxis::UNIT; AXES], [0; AXES]);
        axes[AXES - window.len()..].copy_from_slice(window);
        strides[AXES - window.len()..].copy_from_slice(&image_strides[2..]);
        let tap = |number: usize| {
            let indices = digits(number, axes.map(|axis| axis.kernel)).1;
            let pixels = std::array::from_fn(|at| (indices[at] * axes[at].dilation) as isize);
            Tap { pixels, offset: distance(pixels, strides) }
        };
        let last = axes[AXES - 1];
        let adjacent_taps =
            if last.dilation == 1 && strides[AXES - 1] == depth as isize { last.kernel } else { 1 };
        let taps: Vec<_> = (0..window.iter().map(|axis| axis.kernel).product()).map(tap).collect();
        let is_shallow = taps.len() > adjacent_taps && adjacent_taps * depth < SHALLOW;
        let elements: Vec<_> =
            taps.iter().filter(|_| is_shallow).flat_map(|tap| tap.offset..tap.offset + depth).collect();
        let span = taps.iter().map(|tap| tap.offset.saturating_add(depth)).max().unwrap_or(0);
        let sees_padding = |axis: &WindowAxis| {
            [0, axis.output - 1].iter().any(|&output| !axis.is_inside(axis.reach(output, 0)))
        };
        let zeros = if window.iter().any(sees_padding) { vec![0.0; depth] } else { Vec::new() };
        let image_stride = image_strides[0] as usize;
        Self { axes, strides, image_stride, taps, depth, adjacent_taps, elements, span, zeros }
    }

    pub fn of_matrix(rows: usize, depth: usize, row_stride: usize) -> Self {
        let axis = WindowAxis { input: rows, output: rows, ..WindowAxis::UNIT };
        Self::of_image(&[axis], &[0, 1, row_stride as isize], depth)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.taps[..]) + size_of_val(self.elements()) + size_of_val(self.zeros())
    }

    /// The elements of one patch.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.taps.len() * self.depth
    }

    /// What a tap of the patch at `origin` reads: `depth` elements of the image, or as many zeros.
    #[inline(always)]
    pub fn pixel<'a>(&'a self, image: &'a [f32], origin: &Origin, tap: &Tap) -> &'a [f32] {
        let is_seen = origin.is_inside || self.sees(origin, tap);
        &(if is_seen { &image[origin.offset.wrapping_add(tap.offset)..] } else { &self.zeros })[..self.depth]
    }

    /// What a tap in padding reads.
    #[inline(always)]
    pub fn zeros(&self) -> &[f32] {
        &self.zeros
    }

    /// If few of a patch's elements are adjacent, the offset of each; otherwise nothing.
    #[inline(always)]
    pub fn elements(&self) -> &[usize] {
        &self.elements
    }

    /// From the first element of a patch that sees no padding to just past its last.
    #[inline(always)]
    pub fn span(&self) -> usize {
        self.span
    }

    /// If the window has at most two axes: those, and the distance between pixels along each.
    pub fn plane(&self) -> Option<([WindowAxis; 2], [usize; 2])> {
        let ([outer, axes @ ..], [_, strides @ ..]) = (self.axes, self.strides);
        (outer == WindowAxis::UNIT).then(|| (axes, strides.map(|stride| stride as usize)))
    }

    /// Whether the tap falls within the image along every axis but the last.
    #[inline(always)]
    pub fn sees_line(&self, origin: &Origin, tap: &Tap) -> bool {
        (0..AXES - 1).all(|at| ((origin.position[at] + tap.pixels[at]) as usize) < self.axes[at].input)
    }

    /// From one patch to the next along the last axis.
    #[inline(always)]
    pub fn patch_stride(&self) -> usize {
        self.axes[AXES - 1].stride.wrapping_mul(self.strides[AXES - 1] as usize)
    }

    /// The origins from patch number `first` on, without end.
    #[inline(always)]
    pub fn origins(&self, first: usize) -> Origins<'_> {
        let (line, output) = (first / self.axes[AXES - 1].output, first % self.axes[AXES - 1].output);
        Origins { patches: self, line, output, start: self.line_start(line) }
    }

    /// The first origin of a line of outputs along the last axis, judged inside by the other axes alone.
    fn line_start(&self, line: usize) -> Origin {
        let (image, outputs) = digits(line * self.axes[AXES - 1].output, self.axes.map(|axis| axis.output));
        let position = std::array::from_fn(|at| self.axes[at].reach(outputs[at], 0));
        let offset = distance(position, self.strides).wrapping_add(image.wrapping_mul(self.image_stride));
        Origin { position, offset, is_inside: (0..AXES - 1).all(|at| self.axes[at].is_inside(position[at])) }
    }

    /// Whether the tap falls on the image and not in padding.
    #[inline(always)]
    pub fn sees(&self, origin: &Origin, tap: &Tap) -> bool {
        (0..AXES).fold(true, |sees, at| {
            sees & (((origin.position[at] + tap.pixels[at]) as usize) < self.axes[at].input)
        })
    }

    /// A range that holds every element that these patches read.
    pub fn extent(&self, patches: Range<usize>) -> Range<usize> {
        let nearest = |patch: usize, tap: &Tap| {
            let (image, outputs) = digits(patch, self.axes.map(|axis| axis.output));
            let inside = |at: usize| {
                let axis = self.axes[at];
                (axis.reach(outputs[at], 0) + tap.pixels[at]).clamp(0, axis.input as isize - 1)
            };
            distance(std::array::from_fn(inside), self.strides) + image * self.image_stride
        };
        // No offset falls as an index rises, so the extremes are where a line, a plane or an image starts or ends.
        let [planes, lines, columns] = self.axes.map(|axis| axis.output);
        let blocks = [1, columns, lines * columns, planes * lines * columns].into_iter();
        let starts = blocks.clone().map(|block| patches.start.next_multiple_of(block));
        let ends = blocks.map(|block| (patches.end / block * block).wrapping_sub(1));
        let is_among = |patch: &usize| patches.contains(patch);
        let low = starts.filter(is_among).map(|patch| nearest(patch, &self.taps[0])).min();
        let high = ends.filter(is_among).map(|patch| nearest(patch, &self.taps[self.taps.len() - 1])).max();
        low.unwrap_or(0)..high.map_or(0, |high| high + self.depth)
    }
}

pub struct Origins<'a> {
    patches: &'a Patches,
    line: usize,
    output: usize,
    start: Origin,
}

impl Origins<'_> {
    /// Sets each of `origins` to the next, with `offset` added.
    #[inline]
    pub fn fill(&mut self, mut origins: &mut [Origin], offset: usize) {
        let (axis, stride) = (self.patches.axes[AXES - 1], self.patches.patch_stride());
        while !origins.is_empty() {
            let (mut next, count) = self.advance_line(origins.len());
            let (line, is_line_inside);
            ((line, origins), is_line_inside) = (origins.split_at_mut(count), self.start.is_inside);
            next.offset = next.offset.wrapping_add(offset);
            for origin in line {
                *origin = Origin { is_inside: is_line_inside & axis.is_inside(next.column()), ..next };
                next.position[AXES - 1] = next.column().wrapping_add_unsigned(axis.stride);
                next.offset = next.offset.wrapping_add(stride);
            }
        }
    }

    /// The next origin, and the number of patches from there to the end of its line or else `most`, all of which it passes.
    #[inline(always)]
    pub fn advance_line(&mut self, most: usize) -> (Origin, usize) {
        let origin = self.advance();
        let more = (self.patches.axes[AXES - 1].output - self.output).min(most - 1);
        self.output += more;
        (origin, 1 + more)
    }

    /// Skips the `more` patches after `origin`, the latest, if they all see padding at just the taps where it does.
    #[inline(always)]
    pub fn skip_alike(&mut self, origin: &Origin, more: usize) -> bool {
        let (axis, first) = (&self.patches.axes[AXES - 1], origin.position[AXES - 1]);
        let are_alike = self.output + more <= axis.output
            && first >= 0
            && axis.is_inside(first + (more * axis.stride) as isize);
        self.output += if are_alike { more } else { 0 };
        are_alike
    }

    #[inline(always)]
    pub fn advance(&mut self) -> Origin {
        let axis = &self.patches.axes[AXES - 1];
        if self.output == axis.output {
            (self.line, self.output, self.start) = (self.line + 1, 0, self.patches.line_start(self.line + 1));
        }
        let (mut origin, pixels) = (self.start, (self.output * axis.stride) as isize);
        origin.position[AXES - 1] += pixels;
        origin.offset =
            origin.offset.wrapping_add_signed(pixels.wrapping_mul(self.patches.strides[AXES - 1]));
        origin.is_inside &= axis.is_inside(origin.position[AXES - 1]);
        self.output += 1;
        origin
    }
}

/// Splits `number` into an index along each axis, and what is left above them.
#[inline(always)]
fn digits(mut number: usize, lens: [usize; AXES]) -> (usize, [usize; AXES]) {
    let mut digits = [0; AXES];
    for (digit, len) in digits.iter_mut().zip(lens).rev() {
        (*digit, number) = (number % len, number / len);
    }
    (number, digits)
}

#[inline(always)]
fn distance(pixels: [isize; AXES], strides: [isize; AXES]) -> usize {
    (0..AXES).fold(0, |sum: usize, at| sum.wrapping_add_signed(pixels[at].wrapping_mul(strides[at])))
}

#[test]
fn an_extent_is_just_that_of_its_patches() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..2000 {
        let axes = [(); AXES].map(|()| {
            let [input, output, kernel, stride, dilation] = [(); 5].map(|()| rng.usize(1..4));
            WindowAxis { input, output, kernel, stride, dilation, pad_before: rng.isize(-1..3), pad_after: 0 }
        });
        let window = Window(axes.to_vec());
        let patches = Patches::of_image(&axes, &[(); 5].map(|()| rng.isize(0..50)), 1);
        let start = rng.usize(..3 * window.outputs());
        let range = start..rng.usize(start..3 * window.outputs()) + 1;
        let each = || range.clone().map(|patch| patches.extent(patch..patch + 1));
        let whole = each().map(|own| own.start).min().unwrap()..each().map(|own| own.end).max().unwrap();
        assert_eq!(patches.extent(range), whole);
    }
}
