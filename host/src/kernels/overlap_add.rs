//! The second half of a transposed convolution (col2im): sums the products that land on each output pixel.

use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{InputTaps, Window, WindowAxis};
use crate::kernels::Rows;
use crate::tensor::RANK_LIMIT;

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
        Ok(Self {
            axes: window.0.iter().map(axis).collect::<Result<_>>()?,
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
    pub fn run(&self, reads: &[&[u8]], out: Rows<'_, u8>, first: usize) {
        let mut out = out.of(self.groups * self.width);
        let (mut position, mut image) = ([0; RANK_LIMIT], first);
        let position = &mut position[..self.axes.len()];
        for (index, axis) in position.iter_mut().zip(&self.axes).rev() {
            (*index, image) = (image % axis.window.input, image / axis.window.input);
        }
        for row in 0..out.count() {
            let sums = out.row(row);
            sums.fill(0.0);
            self.add(reads, position, image, 0, sums);
            image += usize::from(self.advance(position));
        }
    }

    /// Moves to the next pixel, and returns whether that is in the next image.
    fn advance(&self, position: &mut [usize]) -> bool {
        position.iter_mut().zip(&self.axes).rev().all(|(index, axis)| {
            *index = if *index + 1 == axis.window.input { 0 } else { *index + 1 };
            *index == 0
        })
    }

    /// Adds what lands on `position` along the last axes. `pixel` and `tap` count along the axes before those.
    fn add(&self, reads: &[&[u8]], position: &[usize], pixel: usize, tap: usize, sums: &mut [f32]) {
        let axis = &self.axes[self.axes.len() - position.len()];
        let first = axis.taps[position[0]];
        for number in 0..first.count {
            let pixel = pixel * axis.window.output + first.output - number * axis.spacing.1;
            let tap = tap * axis.window.kernel + first.tap + number * axis.spacing.0;
            if position.len() > 1 {
                self.add(reads, &position[1..], pixel, tap, sums);
                continue;
            }
            if let [image, weights] = reads {
                let factors = typed::<f32>(image)[pixel * self.groups..]
                    .iter()
                    .zip(&typed::<f32>(weights)[tap * self.groups..]);
                sums.iter_mut().zip(factors).for_each(|(sum, (x, weight))| *sum += x * weight);
                continue;
            }
            for (sums, group) in sums.chunks_mut(self.width).zip(pixel * self.groups..) {
                let products = &typed::<f32>(reads[0])[(group * self.taps + tap) * self.width..];
                sums.iter_mut().zip(products).for_each(|(sum, product)| *sum += product);
            }
        }
    }
}
