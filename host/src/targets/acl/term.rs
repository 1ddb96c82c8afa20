//! Tensors with arithmetic, so that a formula reads as one. Each operation adds a kernel.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Emitter, axes};
use crate::device::acl::driver::{ACL_BOOL, ACL_DOUBLE, ACL_FLOAT, ACL_INT64, Call, Element, Place, Scalar};
use crate::ir::{ViewOp, broadcast_shapes};
use crate::tensor::{Span, Tensor};

pub(super) const ONE: Scalar = Scalar::Integer(1);

#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    pub out: &'a Emitter<'a>,
    pub number: usize,
}

impl<'a> Term<'a> {
    pub fn place(self) -> Place {
        self.out.place(self.number)
    }

    pub fn dtype(self) -> Element {
        self.place().dtype
    }

    pub fn shape(self) -> Vec<usize> {
        self.place().layout.shape.to_vec()
    }

    pub fn elements(self) -> usize {
        self.place().layout.elements()
    }

    /// A new tensor, and the call that fills it from this one and any others. None has too many axes.
    pub fn compute(self, dtype: Element, shape: &[usize], call: impl FnOnce(Place, Place) -> Call) -> Self {
        let result = self.out.feature(dtype, shape);
        self.out.call(call(self.place(), result.place()), &result.place(), 0);
        result
    }

    /// Adds an elementwise call that writes this from `inputs`, which are broadcast.
    pub fn fill<const N: usize>(self, inputs: [Self; N], call: impl FnOnce([Place; N], Place) -> Call) {
        match axes::merged(inputs.map(Self::place), self.place()) {
            Ok((inputs, target)) => self.out.call(call(inputs, target.clone()), &target, 0),
            Err(lack) => self.out.refuse(lack),
        }
    }

    /// The same, for a new tensor.
    fn elementwise<const N: usize>(
        dtype: Element,
        inputs: [Self; N],
        call: impl FnOnce([Place; N], Place) -> Call,
    ) -> Self {
        let result = inputs[0].out.feature(dtype, &shape_of(&inputs));
        result.fill(inputs, call);
        result
    }

    pub fn map(self, call: impl FnOnce(Place, Place) -> Call) -> Self {
        Self::elementwise(self.dtype(), [self], |[x], out| call(x, out))
    }

    pub fn zip(self, other: Self, call: impl FnOnce(Place, Place, Place) -> Call) -> Self {
        Self::elementwise(self.dtype(), [self, other], |[a, b], out| call(a, b, out))
    }

    pub fn compare(self, other: Self, call: impl FnOnce(Place, Place, Place) -> Call) -> Self {
        Self::elementwise(ACL_BOOL, [self, other], |[a, b], out| call(a, b, out))
    }

    pub fn below(self, bound: impl Into<Scalar>) -> Self {
        Self::elementwise(ACL_BOOL, [self], |[x], out| Call::LtScalar(x, bound.into(), out))
    }

    pub fn above(self, bound: impl Into<Scalar>) -> Self {
        Self::elementwise(ACL_BOOL, [self], |[x], out| Call::GtScalar(x, bound.into(), out))
    }

    pub fn is_zero(self) -> Self {
        Self::elementwise(ACL_BOOL, [self], |[x], out| Call::EqScalar(x, 0i64.into(), out))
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
    pub fn cast(self, dtype: Element) -> Self {
        let x = match (self.dtype(), dtype) {
            (own, _) if own == dtype => return self,
            // The operator takes no strided bools.
            (ACL_BOOL, _) => self.whole(),
            (ACL_FLOAT, ACL_INT64) | (ACL_INT64, ACL_FLOAT) if !self.out.card.chip.casts_int64 => {
                self.cast(ACL_DOUBLE)
            }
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
            self.out.feature(self.dtype(), &self.shape())
        } else {
            self.map(|x, out| Call::InplaceCopy(out, x))
        }
    }

    /// Its elements in row-major order, in a buffer of their own.
    pub fn whole(self) -> Self {
        if self.place().is_whole() { self } else { self.copied() }
    }

    pub fn view(self, view: &ViewOp) -> Self {
        match (view, view.of(&self.place().layout)) {
            // A stride cannot be negative.
            (&ViewOp::Slice { axis, span: Span { start, step: step @ ..0, len } }, _) => {
                self.select(axis, self.out.constant(indices(len, |at| start as i64 + at * step as i64)))
            }
            (_, Some(layout)) => self.out.term(Place { layout, ..self.place() }),
            (_, None) => self.copied().view(view),
        }
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        self.view(&ViewOp::Reshape(shape.into()))
    }

    /// The entries along `axis` at each of `indices`, which are int64 and count from the start.
    pub fn select(self, axis: usize, indices: Self) -> Self {
        let list = indices.reshaped(&[indices.elements()]).place();
        self.along(axis, |x, axis| {
            let mut shape = x.shape();
            shape[axis] = indices.elements();
            x.compute(x.dtype(), &shape, |x, out| Call::IndexSelect(x, axis as i64, list, out))
        })
    }

    /// Likewise, with an index for each element of the result.
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        let shape = indices.shape();
        if shape.len() <= axes::OPERATOR_LIMIT {
            return self
                .compute(self.dtype(), &shape, |x, out| Call::Gather(x, axis as i64, indices.place(), out));
        }
        // The other axes merge alike only if they are as long as the indices'.
        let others = shape.iter().enumerate().filter(|&(other, _)| other != axis);
        let reached =
            others.fold(self, |x, (axis, &len)| x.view(&ViewOp::Slice { axis, span: (0..len).into() }));
        reached.along(axis, |x, middle| x.gather(middle, indices.merged_around(axis)))
    }
}

pub(super) fn indices(len: usize, index: impl Fn(i64) -> i64) -> Tensor {
    Tensor::new([len], (0..len as i64).map(index).collect::<Vec<_>>()).expect("it is no longer than an axis")
}

fn shape_of(terms: &[Term<'_>]) -> Vec<usize> {
    terms.iter().fold(Vec::new(), |shape, term| {
        broadcast_shapes(&shape, &term.shape()).expect("the shape rules hold").to_vec()
    })
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

macro_rules! arithmetic {
    ($($trait:ident::$method:ident($a:ident: $left:ty, $b:ident: $right:ty) => $result:expr;)*) => {$(
        impl<'a> $trait<$right> for $left {
            type Output = Term<'a>;

            fn $method(self, $b: $right) -> Term<'a> {
                let $a = self;
                $result
            }
        }
    )*};
}

arithmetic! {
    Add::add(a: Term<'a>, b: Term<'a>) => a.zip(b, |a, b, out| Call::Add(a, b, ONE, out));
    Sub::sub(a: Term<'a>, b: Term<'a>) => a.zip(b, |a, b, out| Call::Sub(a, b, ONE, out));
    Mul::mul(a: Term<'a>, b: Term<'a>) => a.zip(b, Call::Mul);
    Div::div(a: Term<'a>, b: Term<'a>) => a.zip(b, Call::Div);
    Add::add(a: Term<'a>, b: f32) => a.map(|a, out| Call::Adds(a, b.into(), ONE, out));
    Mul::mul(a: Term<'a>, b: f32) => a.map(|a, out| Call::Muls(a, b.into(), out));
    Sub::sub(a: f32, b: Term<'a>) => b.out.literal(a) - b;
    Div::div(a: f32, b: Term<'a>) => b.out.literal(a) / b;
}

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Call::Neg)
    }
}
