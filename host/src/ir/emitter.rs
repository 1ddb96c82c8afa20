//! A convenient way to add instructions to a program.

use std::sync::Arc;

use super::{Binary, Function, Op, Program, Unary, Value, ViewOp};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Element, PerAxis, Shape, Span, Tensor, TensorType, inverse};

/// Adds instructions and constants to a program, all under one name.
pub(crate) struct Emitter<'a, N = ()> {
    pub program: &'a mut Program,
    pub name: Arc<str>,
    /// The frontend's state for the node that is being spelt out, if one is.
    pub node: N,
}

impl<'a> Emitter<'a> {
    pub fn new(program: &'a mut Program, name: impl Into<Arc<str>>) -> Self {
        Self { program, name: name.into(), node: () }
    }
}

impl<N> Emitter<'_, N> {
    pub fn ty(&self, value: Value) -> &TensorType {
        self.program.ty(value)
    }

    pub fn shape(&self, value: Value) -> Shape {
        Shape::from_slice(self.ty(value).shape())
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype()
    }

    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        self.program.apply(&self.name, op, inputs)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.program.add_constant(&self.name, tensor)
    }

    pub fn scalar<T: Element>(&mut self, value: T) -> Value {
        self.constant(Tensor::scalar(value))
    }

    /// A constant whose elements are `element` of their row-major numbers.
    pub fn table<T: Element>(
        &mut self,
        shape: impl AsRef<[usize]>,
        element: impl FnMut(usize) -> T,
    ) -> Result<Value> {
        self.program.add_table(&self.name, shape.as_ref(), element)
    }

    /// The integers from 0 to below `len`.
    pub fn iota(&mut self, len: usize) -> Result<Value> {
        self.table([len], |number| number as i64)
    }

    /// Zero, of the type of `like`.
    pub fn zero(&mut self, like: Value) -> Result<Value> {
        self.scalar_like(like, 0.0)
    }

    /// `value` as a scalar of the type of `like`. To an integer type it saturates.
    pub fn scalar_like(&mut self, like: Value, value: impl Into<f64>) -> Result<Value> {
        Ok(self.constant(Tensor::saturated(self.dtype(like), value.into())))
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.apply(Op::Map(Function::Cast(dtype)), &[x])
    }

    pub fn unary(&mut self, unary: Unary, x: Value) -> Result<Value> {
        self.apply(Op::Map(Function::Unary(unary)), &[x])
    }

    pub fn binary(&mut self, binary: Binary, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Map(Function::Binary(binary)), &[a, b])
    }

    /// `binary` of floats `a`, and of `b` in their type.
    pub fn with_float(&mut self, binary: Binary, a: Value, b: impl Into<f64>) -> Result<Value> {
        ensure!(self.dtype(a).is_float(), "an input is {}, where a float is needed", self.dtype(a));
        let b = self.scalar_like(a, b)?;
        self.binary(binary, a, b)
    }

    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Result<Value> {
        self.apply(Op::Map(Function::Where), &[condition, yes, no])
    }

    pub fn reshape(&mut self, x: Value, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.apply(Op::View(ViewOp::Reshape(Shape::from_slice(shape.as_ref()))), &[x])
    }

    pub fn transpose(&mut self, x: Value, order: impl AsRef<[usize]>) -> Result<Value> {
        self.apply(Op::View(ViewOp::Transpose(PerAxis::from_slice(order.as_ref()))), &[x])
    }

    pub fn slice(&mut self, x: Value, axis: usize, span: impl Into<Span>) -> Result<Value> {
        self.apply(Op::View(ViewOp::Slice { axis, span: span.into() }), &[x])
    }

    pub fn expand(&mut self, x: Value, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.apply(Op::View(ViewOp::Expand(Shape::from_slice(shape.as_ref()))), &[x])
    }

    /// Shapes the elements of `vector` so that they broadcast along `axis` of `like`.
    pub fn along(&mut self, vector: Value, axis: usize, like: Value) -> Result<Value> {
        let shape = self.shape(like);
        ensure!(axis < shape.len(), "the input {shape:?} has no axis {axis}");
        let mut column = Shape::from_elem(1, shape.len() - axis);
        column[0] = shape[axis];
        self.reshape(vector, column)
    }

    /// Applies `op`, which works along the last axis, along `axis`.
    pub fn along_axis(&mut self, op: Op, x: Value, axis: usize) -> Result<Value> {
        let mut order: PerAxis<_> = (0..self.rank(x)).collect();
        order[axis..].rotate_left(1);
        let rows = self.transpose(x, &order)?;
        let result = self.apply(op, &[rows])?;
        self.transpose(result, inverse(&order))
    }
}
