//! The values of nodes' attributes.

use crate::error::{Result, invalid};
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

impl Attribute {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Int(int) => bytemuck::bytes_of(int),
            Self::Ints(ints) => bytemuck::cast_slice(ints),
            Self::Float(float) => bytemuck::bytes_of(float),
            Self::Floats(floats) => bytemuck::cast_slice(floats),
            Self::Text(text) => text.as_bytes(),
            Self::Tensor(tensor) => tensor.bytes(),
        }
    }
}

/// The type inside one of [`Attribute`]'s kinds. It cannot be named or implemented outside this crate.
pub trait AttributeType: Sized {
    #[doc(hidden)]
    const NAME: &str;

    #[doc(hidden)]
    fn from_attribute(attribute: &Attribute) -> Option<Self>;

    /// Removes the attribute `name` from those that nothing has read.
    #[doc(hidden)]
    fn take(unread: &mut Vec<&(String, Attribute)>, name: &str) -> Result<Option<Self>> {
        let Some(at) = unread.iter().position(|(other, _)| other == name) else { return Ok(None) };
        let value = Self::from_attribute(&unread.remove(at).1);
        value.map(Some).ok_or_else(|| invalid!("attribute {name:?} must be {}", Self::NAME))
    }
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
