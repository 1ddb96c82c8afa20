//! Tensor variables with arithmetic, so that a formula reads as one. Each operation adds a kernel.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::DataType::{Bool, F32, F64, I64};
use super::emit::Emitter;
use super::{Call, DataType, Scalar, TensorDesc, axes};
use crate::ir::{ViewOp, broadcast_shapes};
use crate::tensor::{Shape, Span, Tensor};

pub(super) const ONE: Scalar = Scalar::Integer(1);

/// A tensor in a formula. The emitter holds its descriptor, so that it can be `Copy`.
#[derive(Clone, Copy)]
pub(super) struct Var<'a> {
    pub emitter: &'a Emitter<'a>,
    pub id: usize,
}

impl<'a> Var<'a> {
    pub fn desc(self) -> TensorDesc {
        self.emitter.desc(self)
    }

    pub fn dtype(self) -> DataType {
        self.desc().dtype
    }

    pub fn shape(self) -> Shape {
        self.desc().layout.shape
    }

    pub fn elements(self) -> usize {
        self.desc().layout.elements()
    }

    /// A new tensor, and the call that fills it from this one and any others. All are within the limit on axes.
    pub fn compute(
        self,
        dtype: DataType,
        shape: &[usize],
        call: impl FnOnce(TensorDesc, TensorDesc) -> Call,
    ) -> Self {
        let result = self.emitter.feature(dtype, shape);
        self.emitter.call(call(self.desc(), result.desc()), &result.desc(), 0);
        result
    }

    /// Adds an elementwise call that writes this from `inputs`, which are broadcast.
    pub fn fill<const N: usize>(
        self,
        inputs: [Self; N],
        call: impl FnOnce([TensorDesc; N], TensorDesc) -> Call,
    ) {
        match axes::merged(inputs.map(Self::desc), self.desc()) {
            Ok((inputs, out)) => self.emitter.call(call(inputs, out.clone()), &out, 0),
            Err(lack) => self.emitter.refuse(lack),
        }
    }

    /// Adds an elementwise call that writes a new tensor.
    fn elementwise<const N: usize>(
        dtype: DataType,
        inputs: [Self; N],
        call: impl FnOnce([TensorDesc; N], TensorDesc) -> Call,
    ) -> Self {
        let broadcast = |shape: Shape, input: &Self| broadcast_shapes(&shape, &input.shape());
        let shape = inputs.iter().try_fold(Shape::new(), broadcast).expect("the shape rules hold");
        let result = inputs[0].emitter.feature(dtype, &shape);
        result.fill(inputs, call);
        result
    }

    pub fn map(self, call: impl FnOnce(TensorDesc, TensorDesc) -> Call) -> Self {
        Self::elementwise(self.dtype(), [self], |[x], out| call(x, out))
    }

    pub fn zip(self, other: Self, call: impl FnOnce(TensorDesc, TensorDesc, TensorDesc) -> Call) -> Self {
        Self::elementwise(self.dtype(), [self, other], |[a, b], out| call(a, b, out))
    }

    pub fn compare(self, other: Self, call: impl FnOnce(TensorDesc, TensorDesc, TensorDesc) -> Call) -> Self {
        Self::elementwise(Bool, [self, other], |[a, b], out| call(a, b, out))
    }

    pub fn below(self, bound: impl Into<Scalar>) -> Self {
        Self::elementwise(Bool, [self], |[x], out| Call::LtScalar(x, bound.into(), out))
    }

    pub fn above(self, bound: impl Into<Scalar>) -> Self {
        Self::elementwise(Bool, [self], |[x], out| Call::GtScalar(x, bound.into(), out))
    }

    pub fn is_zero(self) -> Self {
        Self::elementwise(Bool, [self], |[x], out| Call::EqScalar(x, 0i64.into(), out))
    }

    pub fn is_nan(self) -> Self {
        self.compare(self, Call::NeTensor)
    }

    /// `a` where this is true, and otherwise `b`.
    pub fn choose(self, a: Self, b: Self) -> Self {
        Self::elementwise(a.dtype(), [self, a, b], |[condition, a, b], out| {
            Call::SWhere(condition, a, b, out)
        })
    }

    pub fn or(self, other: Self) -> Self {
        self.choose(self, other)
    }

    pub fn and(self, other: Self) -> Self {
        self.choose(other, self)
    }

    /// A float that the integer cannot hold gives whatever CANN does, and NaN gives 0.
    pub fn cast(self, dtype: DataType) -> Self {
        let x = match (self.dtype(), dtype) {
            (own, _) if own == dtype => return self,
            // The operator takes no strided bools.
            (Bool, _) => self.whole(),
            (F32, I64) | (I64, F32) if !self.emitter.target.arithmetic.casts_int64 => self.cast(F64),
            _ => self,
        };
        Self::elementwise(dtype, [x], |[x], out| Call::Cast(x, dtype, out))
    }

    /// This plus `factor` times `other`, in one kernel.
    pub fn plus_times(self, factor: f32, other: Self) -> Self {
        self.zip(other, |a, b, out| Call::Add(a, b, factor.into(), out))
    }

    pub fn copied(self) -> Self {
        if self.elements() == 0 {
            self.emitter.feature(self.dtype(), &self.shape())
        } else {
            self.map(|x, out| Call::InplaceCopy(out, x))
        }
    }

    /// Its elements in row-major order, in a buffer of their own.
    pub fn whole(self) -> Self {
        if self.desc().is_whole() { self } else { self.copied() }
    }

    pub fn view(self, view: &ViewOp) -> Self {
        match (view, view.of(&self.desc().layout)) {
            // A stride cannot be negative.
            (&ViewOp::Slice { axis, span: Span { start, step: step @ ..0, len } }, _) => self
                .select(axis, self.emitter.constant(index_table(len, |at| start as i64 + at * step as i64))),
            (_, Some(layout)) => self.emitter.var(TensorDesc { layout, ..self.desc() }),
            (_, None) => self.copied().view(view),
        }
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        self.view(&ViewOp::Reshape(shape.into()))
    }

    /// The entries along `axis` at each of `indices`, which are int64 and count from the start.
    pub fn select(self, axis: usize, indices: Self) -> Self {
        let list = indices.reshaped(&[indices.elements()]).desc();
        self.along(axis, |x, axis| {
            let mut shape = x.shape();
            shape[axis] = indices.elements();
            x.compute(x.dtype(), &shape, |x, out| Call::IndexSelect(x, axis as i64, list, out))
        })
    }

    /// As [`select`](Self::select), with an index for each element of the result.
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        let shape = indices.shape();
        if shape.len() <= axes::OPERATOR_LIMIT {
            let gather = |x, out| Call::Gather(x, axis as i64, indices.desc(), out);
            return self.compute(self.dtype(), &shape, gather);
        }
        // The other axes merge alike only if they are as long as the indices'.
        let mut reached = self;
        for (other, &len) in shape.iter().enumerate().filter(|&(other, _)| other != axis) {
            reached = reached.view(&ViewOp::Slice { axis: other, span: (0..len).into() });
        }
        reached.along(axis, |x, middle| x.gather(middle, indices.merged_around(axis)))
    }
}

/// An int64 vector, with `index` of each position.
pub(super) fn index_table(len: usize, index: impl Fn(i64) -> i64) -> Tensor {
    Tensor::new([len], (0..len as i64).map(index).collect::<Vec<_>>()).expect("it is no longer than an axis")
}

macro_rules! arithmetic {
    ($($trait:ident::$method:ident($a:ident: $left:ty, $b:ident: $right:ty) => $result:expr;)*) => {$(
        impl<'a> $trait<$right> for $left {
            type Output = Var<'a>;

            fn $method(self, $b: $right) -> Var<'a> {
                let $a = self;
                $result
            }
        }
    )*};
}

arithmetic! {
    Add::add(a: Var<'a>, b: Var<'a>) => a.zip(b, |a, b, out| Call::Add(a, b, ONE, out));
    Sub::sub(a: Var<'a>, b: Var<'a>) => a.zip(b, |a, b, out| Call::Sub(a, b, ONE, out));
    Mul::mul(a: Var<'a>, b: Var<'a>) => a.zip(b, Call::Mul);
    Div::div(a: Var<'a>, b: Var<'a>) => a.zip(b, Call::Div);
    Add::add(a: Var<'a>, b: f32) => a.map(|a, out| Call::Adds(a, b.into(), ONE, out));
    Mul::mul(a: Var<'a>, b: f32) => a.map(|a, out| Call::Muls(a, b.into(), out));
    Sub::sub(a: f32, b: Var<'a>) => b.emitter.literal(a) - b;
    Div::div(a: f32, b: Var<'a>) => b.emitter.literal(a) / b;
}

impl Neg for Var<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Call::Neg)
    }
}
