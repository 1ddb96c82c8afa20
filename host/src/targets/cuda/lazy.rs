//! Tensors that are computed by whichever kernel reads them.

use anabranch_core::{Access, BufferId, Region};

use crate::ir::{Binary, Function, Unary, ViewOp};
use crate::lower::SourceNode;
use crate::tensor::{DType, Layout, Shape, Tensor};

/// Some of a buffer's elements.
#[derive(Clone, Debug)]
pub(super) struct BufferView {
    pub buffer: BufferId,
    pub dtype: DType,
    pub layout: Layout,
}

/// The formula for each element of a tensor. Every view in it has the shape of that tensor.
#[derive(Clone, Debug)]
pub(super) enum Expr {
    Load(BufferView),
    /// One value throughout, as the bits of its type.
    Literal(DType, u64),
    Apply(Function, Vec<Expr>),
}

#[derive(Clone, Debug)]
pub(super) struct LazyTensor {
    /// The node whose result it is, if that is still to be computed.
    pub node: Option<SourceNode>,
    pub dtype: DType,
    pub shape: Shape,
    pub expr: Expr,
}

impl BufferView {
    pub fn dense(buffer: BufferId, dtype: DType, shape: &[usize]) -> Self {
        Self { buffer, dtype, layout: Layout::dense(shape) }
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    /// From its first byte to its last.
    pub fn span(&self) -> Region {
        let (extent, size) = (self.layout.extent(), self.dtype.bytes() as u64);
        Region::new(extent.start as u64 * size, extent.len() as u64 * size)
    }

    pub fn read(&self) -> Access {
        Access::read(self.buffer, self.span())
    }

    /// A slice of a concatenation claims only its own rows, so that others can be written beside it.
    pub fn write(&self) -> Access {
        let (span, size) = (self.span(), self.dtype.bytes() as u64);
        let rows = |len: usize, stride: isize, count: usize| {
            Region::strided(span.start(), len as u64 * size, stride as u64 * size, count as u64)
        };
        let region = match self.layout.runs()[..] {
            [(len, 1), (count, stride)] => rows(len, stride, count),
            [(count, stride @ 2..)] => rows(1, stride, count),
            _ => span,
        };
        Access::write(self.buffer, region)
    }
}

impl Expr {
    pub fn float(value: f32) -> Self {
        Self::Literal(DType::F32, value.to_bits().into())
    }

    /// The number of loads, literals and functions.
    pub fn size(&self) -> usize {
        1 + if let Self::Apply(_, operands) = self { operands.iter().map(Self::size).sum() } else { 0 }
    }

    /// Whether computing it again costs less than storing it would.
    pub fn is_cheap(&self) -> bool {
        let Self::Apply(function, operands) = self else { return true };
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
        !is_slow && self.size() <= 8 && operands.iter().all(Self::is_cheap)
    }

    pub fn first_load(&self) -> Option<&BufferView> {
        match self {
            Self::Load(view) => Some(view),
            Self::Literal(..) => None,
            Self::Apply(_, operands) => operands.iter().find_map(Self::first_load),
        }
    }

    fn viewed(&self, view: &ViewOp) -> Option<Self> {
        Some(match self {
            Self::Load(load) => Self::Load(load.with_layout(view.of(&load.layout)?)),
            Self::Literal(..) => self.clone(),
            Self::Apply(function, operands) => {
                Self::Apply(*function, operands.iter().map(|expr| expr.viewed(view)).collect::<Option<_>>()?)
            }
        })
    }
}

impl From<BufferView> for LazyTensor {
    fn from(view: BufferView) -> Self {
        Self { node: None, dtype: view.dtype, shape: view.layout.shape.clone(), expr: Expr::Load(view) }
    }
}

impl LazyTensor {
    /// `tensor` has at most one element.
    pub fn literal(tensor: &Tensor) -> Self {
        let mut bits = [0; 8];
        bits[..tensor.bytes().len()].copy_from_slice(tensor.bytes());
        let expr = Expr::Literal(tensor.dtype(), u64::from_le_bytes(bits));
        Self { node: None, dtype: tensor.dtype(), shape: tensor.shape().into(), expr }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn in_memory(&self) -> Option<&BufferView> {
        if let Expr::Load(view) = &self.expr { Some(view) } else { None }
    }

    /// `None` for a reshape that strides cannot express.
    pub fn try_view(&self, view: &ViewOp) -> Option<Self> {
        let shape = view.of(&Layout::dense(&self.shape))?.shape;
        Some(Self { node: self.node.clone(), dtype: self.dtype, shape, expr: self.expr.viewed(view)? })
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        self.try_view(&ViewOp::Transpose(order.into())).expect("strides can transpose")
    }

    /// With its last two axes swapped.
    pub fn matrix_transposed(&self) -> Self {
        let mut order: Vec<_> = (0..self.shape.len()).collect();
        order.swap(self.shape.len() - 2, self.shape.len() - 1);
        self.transposed(&order)
    }

    pub fn expanded(&self, shape: &[usize]) -> Self {
        self.try_view(&ViewOp::Expand(shape.into())).expect("strides can broadcast")
    }

    /// The first `len` entries along `axis`.
    pub fn truncated(&self, axis: usize, len: usize) -> Self {
        self.try_view(&ViewOp::Slice { axis, span: (0..len).into() }).expect("strides can slice")
    }
}
