//! The values of nodes' attributes.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Result, invalid};
use crate::frontend::{Subgraph, ValueType};
use crate::tensor::{PerAxis, Tensor};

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
    /// A list of strings.
    Texts(Vec<String>),
    /// A tensor.
    Tensor(Tensor),
    /// A branch or a body.
    Subgraph(Arc<Subgraph>),
    /// The type that an empty optional would hold.
    #[doc(hidden)]
    Type(ValueType),
    /// In a function's body, the call's attribute of this name.
    #[doc(hidden)]
    Reference(String),
    /// A kind that no operator takes, such as a list of graphs.
    #[doc(hidden)]
    Unreadable,
}

impl Attribute {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Int(int) => bytemuck::bytes_of(int),
            Self::Ints(ints) => bytemuck::cast_slice(ints),
            Self::Float(float) => bytemuck::bytes_of(float),
            Self::Floats(floats) => bytemuck::cast_slice(floats),
            Self::Text(text) | Self::Reference(text) => text.as_bytes(),
            Self::Tensor(tensor) => tensor.bytes(),
            Self::Texts(_) | Self::Subgraph(_) | Self::Type(_) | Self::Unreadable => &[],
        }
    }
}

/// The type inside one of [`Attribute`]'s kinds. It cannot be named or implemented outside this crate.
pub trait AttributeType: Sized {
    #[doc(hidden)]
    const NAME: &str;

    #[doc(hidden)]
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

/// A node's attributes, and which of them have been read.
#[derive(Debug)]
pub(crate) struct AttributeReader<'a> {
    attributes: &'a [(String, Attribute)],
    /// Their positions.
    read: SmallVec<[usize; 6]>,
}

impl<'a> AttributeReader<'a> {
    pub fn new(attributes: &'a [(String, Attribute)]) -> Self {
        Self { attributes, read: SmallVec::new() }
    }

    /// Reads the attribute `name`, if the node has it and it has not been read.
    pub fn take<T: AttributeType>(&mut self, name: &str) -> Result<Option<T>> {
        let found = self.attributes.iter().position(|(other, _)| other == name);
        let Some(at) = found.filter(|at| !self.read.contains(at)) else { return Ok(None) };
        self.read.push(at);
        let value = T::from_attribute(&self.attributes[at].1);
        value.map(Some).ok_or_else(|| invalid!("attribute {name:?} must be {}", T::NAME))
    }

    /// The name of the first attribute that has not been read. ONNX leaves those that start with `__` to tools.
    #[inline]
    pub fn first_unread(&self) -> Option<&str> {
        let at = (0..self.attributes.len())
            .find(|at| !self.read.contains(at) && !self.attributes[*at].0.starts_with("__"))?;
        Some(&self.attributes[at].0)
    }
}

/// A list of integers that is read without allocating.
impl AttributeType for PerAxis<i64> {
    const NAME: &str = Vec::<i64>::NAME;

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        if let Attribute::Ints(values) = attribute { Some(Self::from_slice(values)) } else { None }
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
    Texts(Vec<String>) = "a list of strings",
    Tensor(Tensor) = "a tensor",
    Subgraph(Arc<Subgraph>) = "a graph",
    Type(ValueType) = "a type",
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(values: [i64; N]) -> Self {
        Self::Ints(values.to_vec())
    }
}

impl<const N: usize> From<[&str; N]> for Attribute {
    fn from(texts: [&str; N]) -> Self {
        Self::Texts(texts.map(str::to_owned).to_vec())
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Subgraph> for Attribute {
    fn from(subgraph: Subgraph) -> Self {
        Self::Subgraph(subgraph.into())
    }
}
