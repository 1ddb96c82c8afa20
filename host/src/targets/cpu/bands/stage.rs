//! A layer as a chain sees it: where it can be cut, and which bytes each piece reads and writes.

use std::ops::Range;

use anabranch_core::{Access, BufferId};
use smallvec::SmallVec;

use super::{Site, Tiling};
use crate::ir::{Instruction, IntegerProduct, Op, ProductKind, Program, QuantizedOp, Window, WindowAxis};
use crate::lower::BufferSource;
use crate::targets::Lowered;
use crate::targets::cpu::tiles::Nanoseconds;

/// A buffer that is no constant.
#[derive(Clone)]
pub struct Operand {
    pub buffer: BufferId,
    pub bytes: u64,
    /// From the first kernel that uses it to the last. The caller's buffers are in use throughout.
    pub users: Range<usize>,
}

/// The tiles of one layer. Its work is cut between *slices*: a line of an image, a few lines, or a granule.
pub struct Stage {
    pub site: Site,
    pub len: usize,
    pub granule: usize,
    pub kernels: Range<usize>,
    pub cost: Nanoseconds,
    pub weight_bytes: u64,
    pub scratch_bytes: u64,
    /// Each has its position among a tile's accesses.
    pub inputs: SmallVec<[(usize, Operand); 2]>,
    pub output: Operand,
    slicing: Slicing,
}

/// The output as images of lines. A layer with no window is one image, with a line for each unit of its length.
struct Slicing {
    images: usize,
    /// How the lines of the output reach into those of the first input.
    axis: WindowAxis,
    slices_per_image: usize,
    /// The lines of a slice, and its units of the tiling's length.
    lines: usize,
    units: usize,
}

impl Slicing {
    fn new(ir: &Program, tiling: &Tiling, is_last_call: bool) -> Option<Self> {
        let inst = &ir.instructions[ir.producer(tiling.site.output)?];
        let &Tiling { len, granule, .. } = tiling;
        let Some(window) = window_of(&inst.op) else {
            let axis = WindowAxis { input: len, output: len, ..WindowAxis::UNIT };
            let slices_per_image = len.div_ceil(granule);
            return works_by_rows(ir, inst).then_some(Self {
                images: 1,
                axis,
                slices_per_image,
                lines: granule,
                units: granule,
            });
        };
        // Earlier calls only prepare the operands.
        let axis = *window.0.first().filter(|axis| is_last_call && axis.input > 0)?;
        let images = ir.ty(inst.output).shape()[0];
        let slices_per_image = axis.output.min(len / images).max(1);
        let (lines, units) = (axis.output.div_ceil(slices_per_image), len / images / slices_per_image);
        let is_even = images * slices_per_image * units == len && units.is_multiple_of(granule);
        let has_no_empty_slice = axis.output.div_ceil(lines) == slices_per_image;
        (is_even && has_no_empty_slice).then_some(Self { images, axis, slices_per_image, lines, units })
    }

    /// The first line of a slice, among those of all images.
    fn first_line(&self, slice: usize) -> usize {
        slice / self.slices_per_image * self.axis.output + slice % self.slices_per_image * self.lines
    }

    /// The line of the input that is nearest to a tap of a line of the output.
    fn reach(&self, line: usize, tap: usize) -> usize {
        let WindowAxis { input, output, .. } = self.axis;
        line / output * input + self.axis.reach(line % output, tap).clamp(0, input as isize - 1) as usize
    }
}

fn window_of(op: &Op) -> Option<&Window> {
    match op {
        Op::Conv { window, .. }
        | Op::Pool { window, .. }
        | Op::Quantized(QuantizedOp::Product(IntegerProduct {
            kind: ProductKind::Conv { window, .. },
            ..
        })) => Some(window),
        Op::Quantized(QuantizedOp::AveragePool(pool)) => Some(&pool.window),
        _ => None,
    }
}

/// Whether a part of the output is likely to need just the same part of each large input.
fn works_by_rows(ir: &Program, inst: &Instruction) -> bool {
    match inst.op {
        Op::MatMul { .. } | Op::Quantized(QuantizedOp::Product(_)) => ir.is_constant(inst.inputs[1]),
        Op::Map(_) | Op::Row(_) | Op::Reduce { .. } | Op::Quantized(_) => true,
        _ => false,
    }
}

impl Stage {
    /// The layers of `program` that could be in a chain.
    pub fn all(ir: &Program, program: &Lowered, tilings: &[Tiling]) -> Vec<Self> {
        let users = users(program);
        let operand = |access: &Access| {
            let buffer = access.buffer();
            Operand {
                buffer,
                bytes: program.buffers[buffer.index()].bytes,
                users: users[buffer.index()].clone(),
            }
        };
        let is_weight =
            |access: &Access| matches!(program.source(access.buffer()), BufferSource::Constant(_));
        let stage = |(at, tiling): (usize, &Tiling)| {
            let tiles = &program.kernels[tiling.kernels.clone()];
            let accesses = &tiles.first()?.accesses;
            let reads = accesses.iter().enumerate().filter(|(_, access)| !access.is_write());
            let weights = reads.clone().filter(|(_, read)| is_weight(read));
            let weight_bytes = weights.map(|(_, read)| program.buffers[read.buffer().index()].bytes).sum();
            let inputs = reads.filter(|(_, read)| !is_weight(read));
            let scratch = accesses.iter().rev().skip(1).filter(|access| access.is_write());
            let is_last_call = tilings.get(at + 1).is_none_or(|next| next.site.output != tiling.site.output);
            Some(Self {
                slicing: Slicing::new(ir, tiling, is_last_call)?,
                site: tiling.site,
                len: tiling.len,
                granule: tiling.granule,
                kernels: tiling.kernels.clone(),
                cost: tiles.iter().map(|tile| tile.cost).sum(),
                weight_bytes,
                scratch_bytes: scratch.map(|scratch| scratch.region().bytes()).sum(),
                inputs: inputs.map(|(position, read)| (position, operand(read))).collect(),
                output: operand(accesses.last()?),
            })
        };
        tilings.iter().enumerate().filter_map(stage).collect()
    }

    pub fn slices(&self) -> usize {
        self.slicing.images * self.slicing.slices_per_image
    }

    /// What these slices are of the tiling's length.
    pub fn part(&self, slices: &Range<usize>) -> Range<usize> {
        slices.start * self.slicing.units..self.len.min(slices.end * self.slicing.units)
    }

    /// The bytes of the output's buffer in which these slices lie.
    pub fn writes(&self, slices: &Range<usize>) -> Range<u64> {
        self.same_lines(slices, self.output.bytes)
    }

    /// The bytes of an input that these slices, which are not none, should keep to.
    pub fn reads(&self, slices: &Range<usize>, (position, input): &(usize, Operand)) -> Range<u64> {
        if *position > 0 {
            return self.same_lines(slices, input.bytes);
        }
        let Slicing { images, axis, .. } = self.slicing;
        let first = self.slicing.reach(self.slicing.first_line(slices.start), 0);
        let last = self.slicing.reach(self.slicing.first_line(slices.end) - 1, axis.kernel - 1);
        rescaled(first as u64..last as u64 + 1, (images * axis.input) as u64, input.bytes)
    }

    /// The fewest slices that write these bytes of the output.
    pub fn covering(&self, bytes: Range<u64>) -> Range<usize> {
        let Slicing { images, axis: WindowAxis { output: height, .. }, slices_per_image, lines, .. } =
            self.slicing;
        let needed = rescaled(bytes, self.output.bytes, (images * height) as u64);
        let (start, end) = (needed.start as usize, needed.end as usize);
        start / height * slices_per_image + start % height / lines
            ..end / height * slices_per_image + (end % height).div_ceil(lines)
    }

    /// The lines of these slices, in a buffer of so many bytes that has as many lines as the output.
    fn same_lines(&self, slices: &Range<usize>, bytes: u64) -> Range<u64> {
        let [start, end, all] =
            [slices.start, slices.end, self.slices()].map(|slice| self.slicing.first_line(slice) as u64);
        rescaled(start..end, all, bytes)
    }
}

/// The least part of `0..new_len` that covers the same fraction as `range` does of `0..len`.
fn rescaled(range: Range<u64>, len: u64, new_len: u64) -> Range<u64> {
    let [start, end] = [range.start, range.end].map(|at| u128::from(at) * u128::from(new_len));
    (start / u128::from(len)) as u64..end.div_ceil(len.into()) as u64
}

fn users(program: &Lowered) -> Vec<Range<usize>> {
    let initial = |source: &BufferSource| match source {
        BufferSource::Arena => Range { start: usize::MAX, end: 0 },
        _ => 0..usize::MAX,
    };
    let mut users = Vec::from_iter(program.buffers.iter().map(|buffer| initial(&buffer.source)));
    for (position, kernel) in program.kernels.iter().enumerate() {
        for access in &kernel.accesses {
            let users = &mut users[access.buffer().index()];
            *users = users.start.min(position)..users.end.max(position + 1);
        }
    }
    users
}
