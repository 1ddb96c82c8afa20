//! Moves elements, as late as possible. A view costs nothing until a layer needs its elements in another order.

use anabranch_micro::layers::{Axis, Fill, Gather, Stride};
use anabranch_micro::portable;

use super::builder::{Builder, View, plain, row_axis};
use super::network::{Destination, Source, Storage};
use crate::error::{Result, ensure};
use crate::ir::ViewOp;
use crate::limits::CHIP_BYTES;
use crate::tensor::{Layout, PerAxis, Shape};

/// A value, with what is still to be done to it.
#[derive(Clone, Debug)]
pub(super) enum Operand {
    Plain(View),
    /// A convolution takes the margins into its own padding.
    Padded(View, Margins),
    /// Under a shape that strides cannot express. A dense layer reorders its weights instead.
    Reshaped(View, Shape),
}

#[derive(Clone, Debug)]
pub(super) struct Margins {
    /// The element, repeated to four bytes.
    pub word: u32,
    /// For each axis, the elements before and after.
    pub sides: PerAxis<[usize; 2]>,
}

impl Builder {
    pub fn settled(&mut self, operand: Operand) -> Result<View> {
        match operand {
            Operand::Plain(view) => Ok(view),
            Operand::Padded(view, margins) => self.pad(&view, &margins),
            Operand::Reshaped(view, shape) => {
                let view = self.row_major(&view)?;
                Ok(view.with_layout(Layout { offset: view.layout.offset, ..Layout::dense(&shape) }))
            }
        }
    }

    pub fn viewed(&mut self, operand: Operand, op: &ViewOp) -> Result<Operand> {
        Ok(match (operand, op) {
            (Operand::Padded(view, Margins { word, sides }), ViewOp::Transpose(order)) => {
                let sides = order.iter().map(|&axis| sides[axis]).collect();
                Operand::Padded(view.with_layout(view.layout.transposed(order)), Margins { word, sides })
            }
            (Operand::Reshaped(view, _), ViewOp::Reshape(_)) => return self.viewed(Operand::Plain(view), op),
            (operand, _) => {
                let view = self.settled(operand)?;
                match (op.of(&view.layout), op) {
                    (Some(layout), _) => Operand::Plain(view.with_layout(layout)),
                    (None, ViewOp::Reshape(shape)) => Operand::Reshaped(view, shape.clone()),
                    (None, _) => unreachable!("strides express every other view"),
                }
            }
        })
    }

    /// `operand` with so many elements of `word` before and after it along `axis`.
    pub fn padded(&mut self, operand: Operand, axis: usize, sides: [usize; 2], word: u32) -> Result<Operand> {
        let (view, mut margins) = match operand {
            Operand::Padded(view, margins) if margins.word == word => (view, margins),
            operand => {
                let view = self.settled(operand)?;
                let sides = PerAxis::from_elem([0; 2], view.layout.shape.len());
                (view, Margins { word, sides })
            }
        };
        margins.sides[axis] = [0, 1].map(|side| margins.sides[axis][side] + sides[side]);
        Ok(Operand::Padded(view, margins))
    }

    fn pad(&mut self, view: &View, Margins { word, sides }: &Margins) -> Result<View> {
        let lens = &view.layout.shape;
        let shape: Shape =
            lens.iter().zip(sides).map(|(len, [before, after])| before + len + after).collect();
        let order = view.layout.order();
        let padded = self.tensor(view.element_bytes, &shape, &order)?;
        let output = whole(&padded, &order);
        self.layer(
            plain(Fill { row_bytes: output.row_bytes, word: *word }, portable::fill),
            Vec::new(),
            output,
        )?;
        let inside = (0..shape.len()).fold(padded.layout.clone(), |layout, axis| {
            layout.sliced(axis, (sides[axis][0]..sides[axis][0] + lens[axis]).into())
        });
        self.copy(view, &padded, &inside, &order)?;
        Ok(padded)
    }

    pub fn concatenate(&mut self, parts: &[View], axis: usize, shape: &[usize]) -> Result<View> {
        let largest =
            parts.iter().max_by_key(|part| (part.storage != Storage::Constants, part.layout.elements()));
        let largest = largest.expect("a concatenation has a part");
        let order = largest.layout.order();
        let joined = self.tensor(largest.element_bytes, shape, &order)?;
        let mut start = 0;
        for part in parts.iter().filter(|part| part.layout.elements() > 0) {
            let end = start + part.layout.shape[axis];
            self.copy(part, &joined, &joined.layout.clone().sliced(axis, (start..end).into()), &order)?;
            start = end;
        }
        Ok(joined)
    }

    /// With each element so many times in a row along `axis`.
    pub fn upsampled(&mut self, view: View, axis: usize, times: usize) -> Result<View> {
        if times == 1 {
            return Ok(view);
        }
        // A last axis does the repeating, and lies just within `axis`.
        let (mut layout, mut order) = (view.layout.clone(), view.layout.order());
        let within = order.iter().take_while(|&&outer| outer != axis).count() + 1;
        order.insert(within, order.len());
        layout.shape.push(times);
        layout.strides.push(0);
        let mut copy = self.copied(&view.with_layout(layout), &order)?;
        copy.layout.shape[axis] *= times;
        copy.layout.strides[axis] /= times as isize;
        Ok(copy.with_layout(copy.layout.outer(view.layout.shape.len())))
    }

    pub fn row_major(&mut self, view: &View) -> Result<View> {
        self.dense(view, &Vec::from_iter(0..view.layout.shape.len()))
    }

    /// The same elements with no gaps, at a multiple of 4, and with their axes lying in `order`.
    pub fn dense(&mut self, view: &View, order: &[usize]) -> Result<View> {
        let (shape, ordered) = (&view.layout.shape, view.layout.transposed(order));
        let offset = match view.storage {
            _ if ordered.is_dense() && view.start().is_multiple_of(4) => view.layout.offset,
            Storage::Tensor(_) => return self.copied(view, order),
            Storage::Constants => {
                let (size, elements) = (view.element_bytes, ordered.elements());
                ensure!(
                    elements * size <= CHIP_BYTES,
                    "a constant is past a chip's limit of {CHIP_BYTES} bytes"
                );
                let element = |number| &self.network.constants[ordered.position(number) * size..][..size];
                let bytes: Vec<u8> = (0..elements).flat_map(element).copied().collect();
                self.constant(&bytes)? / size
            }
        };
        Ok(view.with_layout(Layout { offset, ..Layout::dense_in(shape, order) }))
    }

    /// The same elements as a new tensor.
    pub fn copied(&mut self, view: &View, order: &[usize]) -> Result<View> {
        let copy = self.tensor(view.element_bytes, &view.layout.shape, order)?;
        self.copy(view, &copy, &copy.layout, order)?;
        Ok(copy)
    }

    /// Copies `source` to a `part` of the new tensor `target`.
    fn copy(&mut self, source: &View, target: &View, part: &Layout, order: &[usize]) -> Result<()> {
        let size = source.element_bytes;
        let (from, to) = (source.layout.transposed(order), part.transposed(order));
        let axis = row_axis(&target.layout.transposed(order).shape, size);
        let (rows, stride) =
            axis.map_or((1, 0), |axis| (from.shape[axis], from.strides[axis] * size as isize));
        let (whole, offset) = (whole(target, order), to.offset * size);
        let output = Destination { start: offset - offset % whole.row_bytes, rows, ..whole };

        let mut axes = vec![Stride { len: size, input: 1, output: 1 }];
        for at in (axis.map_or(0, |axis| axis + 1)..order.len()).rev().filter(|&at| from.shape[at] > 1) {
            let (len, input, output) =
                (from.shape[at], from.strides[at] * size as isize, to.strides[at] as usize * size);
            match axes.last_mut() {
                Some(inner)
                    if (input, output) == (inner.input * inner.len as isize, inner.output * inner.len) =>
                {
                    inner.len *= len
                }
                _ => axes.push(Stride { len, input, output }),
            }
        }
        let input =
            Source { stride, ..Source::dense(source.storage, source.start(), 0, Axis::pointwise(rows)) };
        self.gather(input, output, offset % whole.row_bytes, axes[0].len, &axes[1..])
    }

    /// Copies runs along `axes`, which are innermost first. Those that a kernel has no room for become several layers.
    fn gather(
        &mut self,
        input: Source,
        output: Destination,
        offset: usize,
        run_bytes: usize,
        axes: &[Stride],
    ) -> Result<()> {
        let mut own = [Stride { len: 1, input: 0, output: 0 }; 3];
        if let Some((outer, inner)) = axes.split_last().filter(|_| axes.len() > own.len()) {
            return (0..outer.len).try_for_each(|index| {
                let start = input.start.wrapping_add_signed(index as isize * outer.input);
                self.gather(
                    Source { start, ..input.clone() },
                    output,
                    offset + index * outer.output,
                    run_bytes,
                    inner,
                )
            });
        }
        own.iter_mut().rev().zip(axes).for_each(|(own, axis)| *own = *axis);
        let reaches = own.map(|axis| (axis.len as isize - 1) * axis.input);
        let lowest: isize = reaches.iter().map(|&reach| reach.min(0)).sum();
        let highest: isize = reaches.iter().map(|&reach| reach.max(0)).sum();
        let input = Source { extent: lowest..highest + run_bytes as isize, ..input };
        let kernel =
            plain(Gather { row_bytes: output.row_bytes, offset, axes: own, run_bytes }, portable::gather);
        self.layer(kernel, vec![input], output).map(drop)
    }
}

/// All the rows of a new tensor whose axes lie in `order`.
fn whole(view: &View, order: &[usize]) -> Destination {
    let shape = view.layout.transposed(order).shape;
    let rows = row_axis(&shape, view.element_bytes).map_or(1, |axis| shape[axis]);
    let row_bytes = view.layout.elements() / rows * view.element_bytes;
    Destination { tensor: view.tensor(), start: 0, rows, row_bytes }
}
