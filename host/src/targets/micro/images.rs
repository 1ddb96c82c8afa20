//! Lays a window's input out as a chip's kernels take it: rows of pixels of channels.

use anabranch_micro::layers::{Axis, Window};

use super::builder::{Builder, MOST_ROWS, SHORTEST_ROW_BYTES, View};
use super::moves::Operand;
use super::network::{ChosenKernel, Destination, Source};
use crate::error::{Result, unsupported};
use crate::ir::{self, WindowAxis};
use crate::tensor::PerAxis;

/// A smaller image of one row stays one row, as bands would save little.
const TURNED_BYTES: usize = 2048;

/// Images that follow one another, with the window that slides over each.
#[derive(Clone)]
pub(super) struct Images {
    pub view: View,
    pub count: usize,
    pub window: Window,
    pub channels: usize,
    /// How the output's axes lie, outermost first.
    pub order: PerAxis<usize>,
}

impl Images {
    /// Gives images of one row a height where that can be had, so that they can be cut into bands.
    pub fn with_height(mut self) -> Self {
        let (Window { y, x }, pixel_bytes) = (self.window, self.channels * self.view.element_bytes);
        if (y.input, y.output, y.kernel, y.padding) != (1, 1, 1, 0) {
            return self;
        }
        if self.count > 1 {
            (self.window.y, self.count) = (Axis::pointwise(self.count), 1);
        } else if pixel_bytes >= SHORTEST_ROW_BYTES
            && x.input <= MOST_ROWS
            && x.input * pixel_bytes >= TURNED_BYTES
        {
            self.window = Window { y: x, x: y };
        }
        self
    }

    /// Whether some output sees nothing but padding.
    pub fn has_empty_window(&self) -> bool {
        let is_empty = |axis: &Axis, output: usize| {
            let past_padding = axis.padding.saturating_sub(output * axis.stride).div_ceil(axis.dilation);
            past_padding >= axis.kernel || axis.source(output, past_padding).is_none()
        };
        [self.window.y, self.window.x]
            .iter()
            .any(|axis| (0..axis.output).any(|output| is_empty(axis, output)))
    }
}

impl Builder {
    /// `operand` is `[batch, channels, ...]`. Margins of `padding` around its pixels become the window's own.
    pub fn images(&mut self, operand: Operand, window: &ir::Window, padding: Option<u32>) -> Result<Images> {
        let mut axes = window.0.clone();
        let view = match operand {
            Operand::Padded(view, margins)
                if Some(margins.word) == padding && margins.sides[..2] == [[0; 2]; 2] =>
            {
                for (axis, [before, after]) in axes.iter_mut().zip(&margins.sides[2..]) {
                    axis.input -= before + after;
                    axis.pad_before += *before as isize;
                }
                view
            }
            operand => self.settled(operand)?,
        };
        let [y, x] = match axes[..] {
            [] => [WindowAxis::UNIT; 2],
            [x] => [WindowAxis::UNIT, x],
            [y, x] => [y, x],
            _ => return Err(unsupported!("a window of {} axes", axes.len())),
        };
        let (count, channels) = (view.layout.shape[0], view.layout.shape[1]);
        let order: PerAxis<_> = [0].into_iter().chain(2..2 + axes.len()).chain([1]).collect();
        let window = Window { y: chip_axis(y)?, x: chip_axis(x)? };
        Ok(Images { view: self.dense(&view, &order)?, count, window, channels, order }.with_height())
    }

    /// `view` as pixels along `axis`, with a window that takes in them all.
    pub fn images_along(&mut self, view: &View, axis: usize) -> Result<Images> {
        let (order, shape) = (view.layout.order(), &view.layout.shape);
        let count =
            order.iter().take_while(|&&outer| outer != axis).map(|&outer| shape[outer]).product::<usize>();
        let x = Axis { output: 1, kernel: shape[axis], ..Axis::pointwise(shape[axis]) };
        let (window, channels) =
            (Window { y: Axis::pointwise(1), x }, view.layout.elements() / count / shape[axis]);
        Ok(Images { view: self.dense(view, &order)?, count, window, channels, order }.with_height())
    }

    /// Adds a layer for each image, and returns their output of this `shape`.
    pub fn slide(&mut self, images: &Images, kernel: &ChosenKernel, shape: &[usize]) -> Result<View> {
        let (Images { view, count, window, channels, order }, size) = (images, images.view.element_bytes);
        let output = self.tensor(size, shape, order)?;
        let (rows, input_row_bytes) = (window.y.output, window.x.input * channels * size);
        let row_bytes = output.layout.elements() / count / rows * size;
        for image in 0..*count {
            let start = view.start() + image * window.y.input * input_row_bytes;
            let input = Source::dense(view.storage, start, input_row_bytes, window.y);
            let own =
                Destination { tensor: output.tensor(), start: image * rows * row_bytes, rows, row_bytes };
            self.layer(kernel.clone(), vec![input], own)?;
        }
        Ok(output)
    }
}

/// The chip's `usize` has 32 bits, and kernels add and multiply these unchecked.
fn chip_axis(axis: WindowAxis) -> Result<Axis> {
    let WindowAxis { input, output, kernel, stride, dilation, pad_before, .. } = axis;
    let (stride, dilation) = (if output > 1 { stride } else { 1 }, if kernel > 1 { dilation } else { 1 });
    let padding = usize::try_from(pad_before).map_err(|_| unsupported!("a negative padding"))?;
    let reach = output.saturating_mul(stride).saturating_add(kernel.saturating_mul(dilation));
    if reach.max(padding) > 1 << 24 {
        return Err(unsupported!("a window that reaches over 2^24 pixels"));
    }
    Ok(Axis { input, output, kernel, stride, dilation, padding })
}
