//! Tensors that are computed by whichever kernel reads them.

use anabranch_core::BufferId;

use crate::ir::{Binary, Function, Unary, ViewOp};
use crate::tensor::{DType, Layout, Tensor};

/// Elements in memory.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub buffer: BufferId,
    pub dtype: DType,
    pub layout: Layout,
}

/// Every place in it has the shape of the whole.
#[derive(Clone, Debug)]
pub(super) enum Term {
    Load(Place),
    /// One value throughout, as the bits of its type.
    Literal(DType, u64),
    Apply(Function, Vec<Term>),
}

#[derive(Clone, Debug)]
pub(super) struct Lazy<'a> {
    /// The node that it came from, after which a kernel that stores it is named.
    pub name: &'a str,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub term: Term,
}

impl Term {
    pub fn float(value: f32) -> Self {
        Self::Literal(DType::F32, value.to_bits().into())
    }

    /// A tensor with at most one element.
    pub fn literal(tensor: &Tensor) -> Self {
        let mut bits = [0; 8];
        bits[..tensor.bytes().len()].copy_from_slice(tensor.bytes());
        Self::Literal(tensor.dtype(), u64::from_le_bytes(bits))
    }

    /// The number of loads, literals and functions.
    pub fn size(&self) -> usize {
        1 + if let Self::Apply(_, terms) = self { terms.iter().map(Self::size).sum() } else { 0 }
    }

    /// Whether computing it again costs less than storing it would.
    pub fn is_cheap(&self) -> bool {
        let Self::Apply(function, terms) = self else { return true };
        let is_slow = match function {
            Function::Cast(_) | Function::Where => false,
            Function::Binary(binary) => {
                matches!(binary, Binary::Div | Binary::Remainder | Binary::Modulo | Binary::Pow)
            }
            Function::Unary(unary) | Function::UnaryGrad(unary) => {
                !matches!(unary, Unary::Clip { .. } | Unary::LeakyRelu { .. } | Unary::Neg | Unary::Abs)
            }
            Function::Update(_) => true,
        };
        !is_slow && self.size() <= 8 && terms.iter().all(Self::is_cheap)
    }

    pub fn first_load(&self) -> Option<&Place> {
        match self {
            Self::Load(place) => Some(place),
            Self::Literal(..) => None,
            Self::Apply(_, terms) => terms.iter().find_map(Self::first_load),
        }
    }

    fn viewed(&self, view: &ViewOp) -> Option<Self> {
        Some(match self {
            Self::Load(place) => Self::Load(Place { layout: view.of(&place.layout)?, ..*place }),
            Self::Literal(..) => self.clone(),
            Self::Apply(function, terms) => {
                Self::Apply(*function, terms.iter().map(|term| term.viewed(view)).collect::<Option<_>>()?)
            }
        })
    }
}

impl<'a> Lazy<'a> {
    pub fn at(name: &'a str, place: Place) -> Self {
        Self { name, dtype: place.dtype, shape: place.layout.shape.to_vec(), term: Term::Load(place) }
    }

    pub fn scalar(value: f32) -> Self {
        Self { name: "", dtype: DType::F32, shape: Vec::new(), term: Term::float(value) }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn place(&self) -> Option<&Place> {
        if let Term::Load(place) = &self.term { Some(place) } else { None }
    }

    /// `None` for a reshape that strides cannot express.
    pub fn try_view(&self, view: &ViewOp) -> Option<Self> {
        let shape = view.of(&Layout::dense(&self.shape))?.shape.to_vec();
        Some(Self { shape, term: self.term.viewed(view)?, ..*self })
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        self.try_view(&ViewOp::Transpose(order.into())).expect("strides can transpose")
    }

    /// With its last two axes swapped.
    pub fn flipped(&self) -> Self {
        let mut order: Vec<_> = (0..self.shape.len()).collect();
        order.swap(self.shape.len() - 2, self.shape.len() - 1);
        self.transposed(&order)
    }

    pub fn expanded(&self, shape: &[usize]) -> Self {
        self.try_view(&ViewOp::Expand(shape.into())).expect("strides can broadcast")
    }

    /// The first `len` entries along `axis`.
    pub fn shortened(&self, axis: usize, len: usize) -> Self {
        self.try_view(&ViewOp::Slice { axis, span: (0..len).into() }).expect("strides can slice")
    }
}
