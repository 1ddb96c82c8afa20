//! Conversions of a caller's data to the type that a model takes, which refuse to change a value but for rounding.

use std::ops::Range;

use super::{DType, Number, Tensor};
use crate::error::{Result, ensure, invalid};

impl Tensor {
    /// The tensor as `dtype`, where NumPy's `same_kind` rule allows it: from bool to integer to float, between floats,
    /// and between any integers. A value that would overflow is an error.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        self.check_converts(dtype)?;
        self.cast(dtype)
    }

    /// Fails as [`convert`](Self::convert) would.
    pub(super) fn check_converts(&self, dtype: DType) -> Result<()> {
        let own = self.dtype();
        ensure!(kind(own) <= kind(dtype), "the values are {own}, where {dtype} is needed");
        let all_fit = match own.integer_range() {
            Some(range) => [Number::Signed(*range.start() as i64), Number::Unsigned(*range.end() as u64)]
                .into_iter()
                .all(fits(dtype)),
            None => overflow_threshold(own) <= overflow_threshold(dtype),
        };
        if all_fit { Ok(()) } else { check_fit(own, self.bytes(), 0..self.ty().elements(), dtype) }
    }
}

/// Fails if one of the elements in `bytes`, which have these `numbers` in their tensor, would overflow as a `to`.
pub(super) fn check_fit(from: DType, bytes: &[u8], numbers: Range<usize>, to: DType) -> Result<()> {
    let fits = fits(to);
    match (0..numbers.len()).find(|&at| !fits(from.get(bytes, at))) {
        Some(at) => {
            Err(invalid!("value {}, {:?}, does not fit {to}", numbers.start + at, from.get(bytes, at)))
        }
        None => Ok(()),
    }
}

fn fits(dtype: DType) -> impl Fn(Number) -> bool {
    let (range, overflow) = (dtype.integer_range(), overflow_threshold(dtype));
    move |number| match (&range, number) {
        (Some(range), Number::Signed(value)) => range.contains(&value.into()),
        (Some(range), Number::Unsigned(value)) => range.contains(&value.into()),
        _ => !(overflow..f64::INFINITY).contains(&number.to_f64().abs()),
    }
}

/// Bool, integer and float, in the order that values may be converted in.
fn kind(dtype: DType) -> u8 {
    u8::from(dtype.is_integer()) + 2 * u8::from(dtype.is_float())
}

/// The least magnitude that a float type rounds to infinity: half a step past its largest value.
fn overflow_threshold(dtype: DType) -> f64 {
    let (exponent, digits) = match dtype {
        DType::F16 => (16, 11),
        DType::BF16 => (128, 8),
        DType::F32 => (128, 24),
        _ => return f64::INFINITY,
    };
    libm::ldexp(1.0, exponent) - libm::ldexp(1.0, exponent - digits - 1)
}

#[test]
fn a_conversion_keeps_each_value_or_is_refused() {
    let refusal = |tensor: Tensor, dtype| tensor.convert(dtype).unwrap_err().to_string();
    let integers = Tensor::vector(vec![255i64, -1, 65520]).unwrap();
    assert_eq!(integers.convert(DType::I32).unwrap().to_f64(), [255.0, -1.0, 65520.0]);
    assert_eq!(refusal(integers.clone(), DType::U8), "value 1, -1, does not fit uint8");
    assert_eq!(refusal(integers.clone(), DType::F16), "value 2, 65520, does not fit float16");
    assert_eq!(refusal(integers, DType::Bool), "the values are int64, where bool is needed");
    assert!(refusal(Tensor::scalar(u64::MAX), DType::I64).ends_with("does not fit int64"));

    let floats = Tensor::vector(vec![65519.0, f64::INFINITY]).unwrap();
    assert_eq!(floats.convert(DType::F16).unwrap().to_f64(), [65504.0, f64::INFINITY]);
    assert_eq!(refusal(floats, DType::I64), "the values are float64, where int64 is needed");
    assert_eq!(refusal(Tensor::scalar(1e39), DType::F32), "value 0, 1e39, does not fit float32");
}
