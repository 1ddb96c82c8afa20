//! The values of nodes' attributes.

use crate::tensor::Tensor;

/// The value of a node's attribute. Each kind converts from its Rust type with `into`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// An integer, or a flag as 0 or 1.
    Int(i64),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A float.
    Float(f32),
    /// A list of floats.
    Floats(Vec<f32>),
    /// A string.
    Text(String),
    /// A tensor.
    Tensor(Tensor),
}

pub(crate) trait AttributeType: Sized {
    const NAME: &str;
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

macro_rules! kinds {
    ($($variant:ident($type:ty) = $name:literal,)*) => {$(
        impl From<$type> for Attribute {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl AttributeType for $type {
            const NAME: &str = $name;

            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                if let Attribute::$variant(value) = attribute { Some(value.to_owned()) } else { None }
            }
        }
    )*};
}

kinds! {
    Int(i64) = "an integer",
    Ints(Vec<i64>) = "a list of integers",
    Float(f32) = "a float",
    Floats(Vec<f32>) = "a list of floats",
    Text(String) = "a string",
    Tensor(Tensor) = "a tensor",
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(values: [i64; N]) -> Self {
        Self::Ints(values.to_vec())
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
