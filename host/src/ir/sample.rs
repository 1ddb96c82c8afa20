//! The primitives that read an image between its pixels, at places that the data decides.

use super::joined;
use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

/// The first input is a batch of images with their channels last, which is where the output has them too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SampleOp {
    /// From the images and `[batch, points, coordinates]`, to `[batch, points, channels]`. A point's first coordinate is
    /// along the innermost axis.
    Points { interpolation: Interpolation, border: Border, units: Units },
    /// From two-dimensional images, boxes as `[x1, y1, x2, y2]` in pixels, and the int64 number of each box's image, to
    /// `[boxes, bins[0], bins[1], channels]`.
    Regions { pooling: RegionPooling, bins: [usize; 2] },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}

impl Interpolation {
    /// How many pixels it reads along an axis.
    pub fn taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
        }
    }
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Border {
    Zeros,
    Edge,
    Reflection,
}

/// What a coordinate measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Units {
    Pixels,
    /// -1 and 1 are the centres of the outermost pixels.
    Centres,
    /// -1 and 1 are their outer edges.
    Edges,
}

/// How the bins of a box get their values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RegionPooling {
    /// RoiAlign: from so many samples along each axis, or else from about one for each pixel. Unless it `is_half_pixel`,
    /// a box is at least a pixel long.
    Align { is_max: bool, samples: Option<usize>, is_half_pixel: bool },
    /// MaxRoiPool: the largest of whole pixels.
    Max,
    /// CropAndResize: one sample, with the first and last on the box's edges, or `fill` outside the image.
    Crop { is_nearest: bool, fill: f32 },
}

impl SampleOp {
    pub(super) fn output_type(self, inputs: &[&TensorType]) -> Result<TensorType> {
        let (dtype, images, places) = (inputs[0].dtype(), inputs[0].shape(), inputs[1].shape());
        ensure!(
            matches!(dtype, DType::F32 | DType::F64) && inputs[1].dtype() == dtype,
            "the inputs are {dtype} and {}, where floats of one type are needed",
            inputs[1].dtype()
        );
        let channels = &images[images.len() - 1..];
        let shape = match self {
            Self::Points { .. } => joined([&places[..2], channels]),
            Self::Regions { bins, .. } => {
                let numbers = inputs[2].shape();
                let fits = matches!(*places, [boxes, 4] if numbers == [boxes]);
                ensure!(
                    fits,
                    "the boxes are {places:?} and their batch indices {numbers:?}, not [n, 4] and [n]"
                );
                joined([numbers, &bins, channels])
            }
        };
        let output = TensorType::new(dtype, shape)?;
        ensure!(inputs[0].elements() > 0 || output.elements() == 0, "there are no pixels to sample");
        Ok(output)
    }

    /// About the most pixels that one element of the output is made from.
    pub(super) fn taps(self, images: &TensorType) -> usize {
        let shape = images.shape();
        match self {
            Self::Points { interpolation, .. } => interpolation.taps().pow(shape.len() as u32 - 2),
            Self::Regions { pooling: RegionPooling::Align { samples: Some(samples), .. }, .. } => {
                (2 * samples).saturating_mul(2 * samples).min(u32::MAX as usize)
            }
            Self::Regions { pooling: RegionPooling::Crop { .. }, .. } => 4,
            Self::Regions { bins, .. } => shape[1].div_ceil(bins[0]) * shape[2].div_ceil(bins[1]),
        }
    }
}
