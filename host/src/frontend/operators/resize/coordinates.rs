//! Where in the input each output of a resized axis lies.
//!
//! Rounding decides which pixel is nearest, so each place is one quotient of whole numbers. A tie is then exact.

#[derive(Clone, Copy, PartialEq)]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

pub const COORDINATES: [(&str, Coordinates); 7] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::TfHalfPixel),
    ("tf_crop_and_resize", Coordinates::Crop),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
}

pub const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

/// A numerator and a denominator, both whole.
#[derive(Clone, Copy)]
pub struct Fraction(pub f64, pub f64);

impl Fraction {
    /// The fraction that a float stands for, such as 3/5 for 0.6: the first of its convergents that rounds to it.
    pub fn behind(float: f32) -> Self {
        let mut rest = f64::from(float);
        let (mut previous, mut latest) = (Self(1.0, 0.0), Self(rest.floor(), 1.0));
        while latest.value() as f32 != float && latest.value().is_finite() {
            rest = 1.0 / (rest - rest.floor());
            let next = Self(rest.floor() * latest.0 + previous.0, rest.floor() * latest.1 + previous.1);
            (previous, latest) = (latest, next);
        }
        latest
    }

    pub fn value(self) -> f64 {
        self.0 / self.1
    }
}

/// One axis to resize.
pub struct Target {
    pub axis: usize,
    pub input: usize,
    pub output: usize,
    pub scale: Fraction,
    /// Whether the scale was given as a float that is only close to the fraction.
    pub is_scale_rounded: bool,
    pub crop: [Fraction; 2],
}

impl Target {
    /// The input at a whole `place`, or at the end that it lies beyond.
    pub fn index(&self, place: f64) -> i64 {
        place.min(self.input as f64 - 1.0).max(0.0) as i64
    }

    /// Where in the input the output's `place` lies.
    pub fn source(&self, coordinates: Coordinates, place: usize) -> f64 {
        let [place, input, output] = [place, self.input, self.output].map(|count| count as f64);
        let (Fraction(up, down), [from, to]) = (self.scale, self.crop);
        // The crop's ends, over one denominator.
        let (from, to, whole) = (from.0 * to.1, to.0 * from.1, from.1 * to.1);
        let centre = 2.0 * place + 1.0;
        match coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.0,
            Coordinates::Crop if self.output == 1 => (from + to) * (input - 1.0) / (2.0 * whole),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => (centre * down - up) / (2.0 * up),
            Coordinates::HalfPixelSymmetric => ((centre - output) * down + (input - 1.0) * up) / (2.0 * up),
            Coordinates::Asymmetric => place * down / up,
            Coordinates::TfHalfPixel => centre * down / (2.0 * up),
            Coordinates::AlignCorners | Coordinates::Crop => {
                (from * (output - 1.0) + place * (to - from)) * (input - 1.0) / (whole * (output - 1.0))
            }
        }
    }

    /// The input nearest to the output's `place`. It may be outside.
    pub fn nearest(&self, coordinates: Coordinates, rounding: Rounding, place: usize) -> f64 {
        // Two cases divide in `f32`, as onnxruntime does: what PyTorch exports, since it is trained with those
        // pixels, and a rounded scale, with which the side of a pixel's edge is a matter of convention.
        let is_single = (coordinates, rounding) == (Coordinates::Asymmetric, Rounding::Floor)
            || (self.is_scale_rounded && matches!(rounding, Rounding::Floor | Rounding::Ceil));
        let divided = |shift: f32| (place as f32 + shift) / self.scale.value() as f32;
        let source = match coordinates {
            Coordinates::Asymmetric if is_single => divided(0.0).into(),
            Coordinates::TfHalfPixel if is_single => divided(0.5).into(),
            Coordinates::HalfPixel if is_single => (divided(0.5) - 0.5).into(),
            Coordinates::PytorchHalfPixel if is_single && self.output > 1 => (divided(0.5) - 0.5).into(),
            _ => self.source(coordinates, place),
        };
        match rounding {
            Rounding::HalfDown => (source - 0.5).ceil(),
            Rounding::HalfUp => (source + 0.5).floor(),
            Rounding::Floor => source.floor(),
            Rounding::Ceil => source.ceil(),
        }
    }
}
