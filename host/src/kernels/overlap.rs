//! The second half of a transposed convolution (col2im): sums the products that land on each output pixel.

use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::{InputTaps, Window, WindowAxis};
use crate::kernels::Rows;
use crate::tensor::RANK_LIMIT;

struct Axis {
    window: WindowAxis,
    /// For each output pixel along the axis.
    landings: Vec<InputTaps>,
    steps: (usize, usize),
}

/// The products are `[pixels, groups, taps, width]`.
pub struct OverlapAdd {
    axes: Vec<Axis>,
    groups: usize,
    taps: usize,
    width: usize,
}

impl OverlapAdd {
    pub fn new(window: &Window, groups: usize, width: usize) -> Result<Self> {
        let axis = |&window: &WindowAxis| {
            let landings = tabulated(window.input, |place| window.taps_on(place))?;
            Ok(Axis { window, landings, steps: window.tap_spacing() })
        };
        Ok(Self {
            axes: window.0.iter().map(axis).collect::<Result<_>>()?,
            groups,
            taps: window.taps(),
            width,
        })
    }

    /// Fills `out` with the output pixels from number `first` on.
    pub fn run(&self, products: &[f32], out: &mut Rows<'_, f32>, first: usize) {
        let (mut place, mut image) = ([0; RANK_LIMIT], first);
        let place = &mut place[..self.axes.len()];
        for (index, axis) in place.iter_mut().zip(&self.axes).rev() {
            (*index, image) = (image % axis.window.input, image / axis.window.input);
        }
        for row in 0..out.count() {
            let sums = out.row(row);
            sums.fill(0.0);
            self.add(products, place, image, 0, sums);
            image += usize::from(self.advance(place));
        }
    }

    /// Moves to the next pixel, and returns whether that is in the next image.
    fn advance(&self, place: &mut [usize]) -> bool {
        place.iter_mut().zip(&self.axes).rev().all(|(index, axis)| {
            *index = if *index + 1 == axis.window.input { 0 } else { *index + 1 };
            *index == 0
        })
    }

    /// Adds what lands on `place` along the last axes. `pixel` and `tap` count along the axes before those.
    fn add(&self, products: &[f32], place: &[usize], pixel: usize, tap: usize, sums: &mut [f32]) {
        let axis = &self.axes[self.axes.len() - place.len()];
        let first = axis.landings[place[0]];
        for number in 0..first.count {
            let pixel = pixel * axis.window.output + first.output - number * axis.steps.1;
            let tap = tap * axis.window.kernel + first.tap + number * axis.steps.0;
            if place.len() > 1 {
                self.add(products, &place[1..], pixel, tap, sums);
                continue;
            }
            for (sums, group) in sums.chunks_mut(self.width).zip(pixel * self.groups..) {
                let products = &products[(group * self.taps + tap) * self.width..];
                sums.iter_mut().zip(products).for_each(|(sum, product)| *sum += product);
            }
        }
    }
}
