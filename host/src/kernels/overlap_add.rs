//! The second half of a transposed convolution (col2im): sums the products that land on each output pixel.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{InputTaps, Window, WindowAxis};
use crate::kernels::{Rows, Simd};

/// A line is summed in pieces of about so many elements, which stay in the cache from tap to tap.
const PIECE_LEN: usize = 2048;

/// An axis before the last.
#[derive(Debug)]
struct Axis {
    window: WindowAxis,
    /// For each output pixel along the axis.
    taps: Vec<InputTaps>,
    /// See [`WindowAxis::tap_spacing`].
    spacing: (usize, usize),
}

/// Reads the products, as `[pixels, groups, taps, width]`. A depthwise one reads their factors instead: the image as
/// `[pixels, groups]`, and the weights as `[taps, groups]`.
#[derive(Debug)]
pub struct OverlapAdd {
    axes: Vec<Axis>,
    last: WindowAxis,
    groups: usize,
    taps: usize,
    width: usize,
}

impl OverlapAdd {
    pub fn new(window: &Window, groups: usize, width: usize) -> Result<Self> {
        let axis = |&window: &WindowAxis| {
            let taps = tabulated(window.input, |position| window.taps_on(position))?;
            Ok(Axis { window, taps, spacing: window.tap_spacing() })
        };
        // Trailing axes of one pixel would leave each line as short.
        let is_single =
            |axis: &WindowAxis| (axis.input, axis.output, axis.kernel, axis.pad_before) == (1, 1, 1, 0);
        let along = window.0.iter().rposition(|axis| !is_single(axis)).unwrap_or(0);
        let (last, outer) = (window.0[along], &window.0[..along]);
        Ok(Self {
            last,
            axes: outer.iter().map(axis).collect::<Result<_>>()?,
            groups,
            taps: window.taps(),
            width,
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.axes.iter().map(|axis| size_of::<Axis>() + size_of_val(&axis.taps[..])).sum()
    }

    /// Fills `out` with the output pixels from number `first` on.
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>, first: usize) {
        let (mut out, line_len) = (out.of(self.groups * self.width), self.last.input);
        // Each piece tries every tap along the line, so it is at least as long as those.
        let (most, mut first_row) = ((PIECE_LEN / out.row_len()).max(self.last.kernel), 0);
        while first_row < out.count() {
            let (line, start) = ((first + first_row) / line_len, (first + first_row) % line_len);
            let pixels = start..line_len.min(start + most.min(out.count() - first_row));
            let rows = first_row..first_row + pixels.len();
            match out.joined(rows.clone()) {
                Some(sums) => sums.fill(0.0),
                None => rows.clone().for_each(|row| out.row(row).fill(0.0)),
            }
            for_each_source(&self.axes, line, &mut |line, tap| {
                let (pixels, out) = (pixels.clone(), out.reborrow());
                simd.run(AddLine { kernel: self, reads, line, tap, pixels, first_row, out });
            });
            first_row = rows.end;
        }
    }
}

/// Passes each line of inputs that lands on this `line` of outputs, and by which tap. Lines count on from image to image.
fn for_each_source(axes: &[Axis], line: usize, visit: &mut dyn FnMut(usize, usize)) {
    let Some((Axis { window, taps, spacing }, outer)) = axes.split_last() else { return visit(line, 0) };
    let first = taps[line % window.input];
    for_each_source(outer, line / window.input, &mut |line, tap| {
        for number in 0..first.count {
            let line = line * window.output + first.output - number * spacing.1;
            visit(line, tap * window.kernel + first.tap + number * spacing.0);
        }
    });
}

/// Adds what one line of inputs gives to some `pixels` of a line of outputs. `tap` counts along the axes before the last.
struct AddLine<'a> {
    kernel: &'a OverlapAdd,
    reads: &'a [&'a [u8]],
    line: usize,
    tap: usize,
    pixels: Range<usize>,
    first_row: usize,
    out: Rows<'a, f32>,
}

/// Equally spaced pixels, each of which adds its `terms` to some columns of a row of the output.
struct Run<'a> {
    count: usize,
    first_row: usize,
    row_step: usize,
    columns: Range<usize>,
    terms: &'a [f32],
    term_step: usize,
}

impl SimdOp for AddLine<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self {
            kernel: &OverlapAdd { last, groups, taps, width, .. },
            reads,
            line,
            tap,
            pixels,
            first_row,
            mut out,
        } = self;
        for (along, tap) in (0..last.kernel).zip(tap * last.kernel..) {
            // The first input that lands on or after each end.
            let [start, end] = [pixels.start, pixels.end].map(|pixel| {
                let distance = usize::try_from(pixel as isize - last.reach(0, along)).unwrap_or(0);
                distance.div_ceil(last.stride).min(last.output)
            });
            if start == end {
                continue;
            }
            let (first_row, pixel) =
                (first_row + last.reach(start, along) as usize - pixels.start, line * last.output + start);
            let run = |columns, terms, term_step| Run {
                count: end - start,
                first_row,
                row_step: last.stride,
                columns,
                terms,
                term_step,
            };
            let terms = typed::<f32>(reads[0]);
            if let [_, weights] = reads {
                let factors = &typed(weights)[tap * groups..][..groups];
                run(0..groups, &terms[pixel * groups..], groups).add(isa, Some(factors), &mut out);
                continue;
            }
            for group in 0..groups {
                let terms = &terms[((pixel * groups + group) * taps + tap) * width..];
                run(group * width..(group + 1) * width, terms, groups * taps * width)
                    .add(isa, None, &mut out);
            }
        }
    }
}

impl Run<'_> {
    /// With `factors`, each column's terms are first multiplied by its own.
    #[inline(always)]
    fn add<I: Isa>(self, isa: I, factors: Option<&[f32]>, out: &mut Rows<'_, f32>) {
        let (ops, Self { count, first_row, row_step, columns, terms, term_step }) = (isa.f32(), self);
        assert!(columns.end <= out.row_len());
        let terms = terms[..(count - 1) * term_step + columns.len()].as_ptr();
        let (sums, stride) = out.raw(first_row..first_row + (count - 1) * row_step + 1);
        let (sums, sum_step) = (sums.wrapping_add(columns.start), row_step * stride);
        let whole = columns.len() / ops.len() * ops.len();
        for at in (0..whole).step_by(ops.len()) {
            let factor = if let Some(factors) = factors { ops.load(&factors[at..]) } else { ops.one() };
            for number in 0..count {
                // SAFETY: the terms and the rows were checked to have these columns for each pixel.
                unsafe {
                    let (term, sum) = (terms.add(number * term_step + at), sums.add(number * sum_step + at));
                    ops.store_ptr(ops.mul_add(ops.load_ptr(term), factor, ops.load_ptr(sum)), sum);
                }
            }
        }
        // A masked store would hold up the load of the next pixel, so the other columns go one by one.
        for at in whole..columns.len() {
            let factor = factors.map_or(1.0, |factors| factors[at]);
            for number in 0..count {
                // SAFETY: likewise.
                unsafe { *sums.add(number * sum_step + at) += *terms.add(number * term_step + at) * factor };
            }
        }
    }
}
