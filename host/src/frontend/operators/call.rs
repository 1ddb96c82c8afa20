//! What an operator's definition works with: its node's inputs and attributes, and a way to emit primitives.

use super::Definition;
use super::attribute::{Attribute, AttributeType};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Binary, Function, Op, Unary, Value, ViewOp};
use crate::limits::SETTING_ELEMENTS;
use crate::tensor::{DType, ELEMENT_LIMIT, Element, RANK_LIMIT, Span, Tensor, TensorType};

/// A growing graph of primitives.
pub(crate) trait Emitter {
    fn type_of(&self, value: Value) -> &TensorType;
    /// The elements, if they are known before the run.
    fn known(&self, value: Value) -> Option<&Tensor>;
    /// The elements, which a shape depends on.
    fn require(&mut self, value: Value) -> Result<Tensor>;
    /// Fails unless there is room for a constant that is about to be made.
    fn reserve(&mut self, ty: &TensorType) -> Result<()>;
    fn constant(&mut self, tensor: Tensor) -> Value;
    fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value>;
}

/// What settles the meaning of a model's operators.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub opset: i64,
    pub is_from_pytorch: bool,
}

/// One node being spelt out. It notes what the definition reads, so that nothing is silently ignored.
pub(crate) struct Call<'a> {
    pub graph: &'a mut dyn Emitter,
    pub opset: i64,
    pub is_from_pytorch: bool,
    inputs: &'a [Option<Value>],
    inputs_read: usize,
    unread: Vec<&'a (String, Attribute)>,
    /// How many outputs the node names.
    pub output_count: usize,
    /// The outputs after the first.
    pub further_outputs: Vec<Value>,
}

/// An axis of a tensor of `rank` dimensions; negative ones count from the end.
pub(super) fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    ensure!(
        (-(rank as i64)..rank as i64).contains(&axis),
        "axis {axis} is out of range for {rank} dimensions"
    );
    Ok(axis.rem_euclid(rank as i64) as usize)
}

/// Distinct axes, in the order given.
pub(super) fn axes_in(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(axes.len() <= RANK_LIMIT, "{} axes are past the limit of {RANK_LIMIT}", axes.len());
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = axis_in(axis, rank)?;
        ensure!(!resolved.contains(&axis), "axis {axis} is listed twice");
        resolved.push(axis);
    }
    Ok(resolved)
}

/// A count of at least `least`, small enough that two of them can be multiplied.
pub(super) fn count(what: &str, value: i64, least: usize) -> Result<usize> {
    let valid = usize::try_from(value).ok().filter(|count| (least..=ELEMENT_LIMIT).contains(count));
    valid.ok_or_else(|| invalid!("{what} is {value}, outside the range from {least} to {ELEMENT_LIMIT}"))
}

pub(super) fn counts(what: &str, values: &[i64], least: usize) -> Result<Vec<usize>> {
    values.iter().map(|&value| count(what, value, least)).collect()
}

impl<'a> Call<'a> {
    pub fn new(
        graph: &'a mut dyn Emitter,
        Dialect { opset, is_from_pytorch }: Dialect,
        inputs: &'a [Option<Value>],
        attributes: &'a [(String, Attribute)],
        output_count: usize,
    ) -> Self {
        let unread = attributes.iter().collect();
        Self {
            graph,
            opset,
            is_from_pytorch,
            inputs,
            inputs_read: 0,
            unread,
            output_count,
            further_outputs: Vec::new(),
        }
    }

    /// Runs `definition`, and returns at least as many outputs as the node names.
    pub fn expand(mut self, definition: Definition) -> Result<Vec<Value>> {
        let first = definition(&mut self)?;
        if let Some((name, _)) = self.unread.first() {
            return Err(unsupported!("attribute {name:?} is not supported at opset {}", self.opset));
        }
        let has_extra = self.inputs.iter().skip(self.inputs_read).any(Option::is_some);
        ensure!(
            !has_extra,
            "there are {} inputs, where at most {} are taken",
            self.inputs.len(),
            self.inputs_read
        );
        self.further_outputs.insert(0, first);
        let (named, made) = (self.output_count, self.further_outputs.len());
        ensure!(named <= made, "there are {named} outputs, where at most {made} are made");
        Ok(self.further_outputs)
    }
}

/// Reading the node.
impl Call<'_> {
    pub fn optional(&mut self, position: usize) -> Option<Value> {
        self.inputs_read = self.inputs_read.max(position + 1);
        self.inputs.get(position).copied().flatten()
    }

    pub fn input(&mut self, position: usize) -> Result<Value> {
        self.optional(position).ok_or_else(|| invalid!("input {position} is missing"))
    }

    /// All the inputs; there is at least one.
    pub fn variadic(&mut self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn attribute<T: AttributeType>(&mut self, name: &str) -> Result<Option<T>> {
        T::take(&mut self.unread, name)
    }

    pub fn attribute_or<T: AttributeType>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    pub fn required<T: AttributeType>(&mut self, name: &str) -> Result<T> {
        self.attribute(name)?.ok_or_else(|| invalid!("attribute {name:?} is missing"))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.attribute_or(name, i64::from(default))? != 0)
    }

    /// The meaning of a string attribute; the first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.attribute::<String>(name)? else { return Ok(choices[0].1) };
        let chosen = choices.iter().find(|(choice, _)| *choice == text);
        chosen
            .map(|&(_, meaning)| meaning)
            .ok_or_else(|| unsupported!("attribute {name:?} = {text:?} is not supported"))
    }

    /// The attribute `axis`, as an axis of `x`.
    pub fn axis(&mut self, x: Value, default: i64) -> Result<usize> {
        axis_in(self.attribute_or("axis", default)?, self.shape(x).len())
    }

    /// The elements of an optional input that a shape depends on.
    pub fn fixed(&mut self, position: usize) -> Result<Option<Tensor>> {
        self.optional(position).map(|value| self.setting(value)).transpose()
    }

    fn setting(&mut self, value: Value) -> Result<Tensor> {
        let ty = self.graph.type_of(value);
        ensure!(
            ty.elements() <= SETTING_ELEMENTS,
            "{ty} is past the limit of {SETTING_ELEMENTS} elements for a setting"
        );
        self.graph.require(value)
    }

    pub fn integers(&mut self, position: usize) -> Result<Vec<i64>> {
        let value = self.input(position)?;
        self.setting(value)?.integers()
    }

    /// A list that was the attribute `name` until it became an input in opset `since`.
    pub fn list(&mut self, name: &str, position: usize, since: i64) -> Result<Option<Vec<i64>>> {
        if self.opset < since {
            self.attribute(name)
        } else {
            self.fixed(position)?.map(|list| list.integers()).transpose()
        }
    }

    pub fn required_list(&mut self, name: &str, position: usize, since: i64) -> Result<Vec<i64>> {
        self.list(name, position, since)?.ok_or_else(|| invalid!("{name:?} is missing"))
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.graph.type_of(value).shape().to_vec()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.graph.type_of(value).dtype()
    }
}

/// Emitting primitives.
impl Call<'_> {
    pub fn scalar<T: Element>(&mut self, value: T) -> Value {
        self.graph.constant(Tensor::scalar(value))
    }

    pub fn table<T: Element>(
        &mut self,
        shape: impl AsRef<[usize]>,
        element: impl FnMut(usize) -> T,
    ) -> Result<Value> {
        let ty = TensorType::new(T::DTYPE, shape)?;
        self.graph.reserve(&ty)?;
        Ok(self.graph.constant(Tensor::from_fn(ty.shape(), element)?))
    }

    /// The integers from 0 to below `len`.
    pub fn count_up(&mut self, len: usize) -> Result<Value> {
        self.table([len], |number| number as i64)
    }

    /// Zero, of the type of `like`.
    pub fn zero(&mut self, like: Value) -> Result<Value> {
        let zero = self.scalar(0);
        self.cast(zero, self.dtype(like))
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.graph.apply(Op::Map(Function::Cast(dtype)), &[x])
    }

    pub fn unary(&mut self, unary: Unary, x: Value) -> Result<Value> {
        self.graph.apply(Op::Map(Function::Unary(unary)), &[x])
    }

    pub fn binary(&mut self, binary: Binary, a: Value, b: Value) -> Result<Value> {
        self.graph.apply(Op::Map(Function::Binary(binary)), &[a, b])
    }

    pub fn with_float(&mut self, binary: Binary, a: Value, b: f32) -> Result<Value> {
        let b = self.scalar(b);
        self.binary(binary, a, b)
    }

    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Result<Value> {
        self.graph.apply(Op::Map(Function::Where), &[condition, yes, no])
    }

    pub fn reshape(&mut self, x: Value, shape: impl Into<Vec<usize>>) -> Result<Value> {
        self.graph.apply(Op::View(ViewOp::Reshape(shape.into())), &[x])
    }

    pub fn transpose(&mut self, x: Value, order: impl Into<Vec<usize>>) -> Result<Value> {
        self.graph.apply(Op::View(ViewOp::Transpose(order.into())), &[x])
    }

    pub fn slice(&mut self, x: Value, axis: usize, span: impl Into<Span>) -> Result<Value> {
        self.graph.apply(Op::View(ViewOp::Slice { axis, span: span.into() }), &[x])
    }

    pub fn stretch(&mut self, x: Value, shape: impl Into<Vec<usize>>) -> Result<Value> {
        self.graph.apply(Op::View(ViewOp::Expand(shape.into())), &[x])
    }

    /// Shapes the elements of `vector` so that they broadcast along `axis` of `like`.
    pub fn along(&mut self, vector: Value, axis: usize, like: Value) -> Result<Value> {
        let shape = self.shape(like);
        ensure!(axis < shape.len(), "the input {shape:?} has no axis {axis}");
        self.reshape(vector, [vec![shape[axis]], vec![1; shape.len() - axis - 1]].concat())
    }

    /// Applies `op`, which works along the last axis, along `axis`.
    pub fn along_axis(&mut self, op: Op, x: Value, axis: usize) -> Result<Value> {
        let mut order: Vec<_> = (0..self.shape(x).len()).collect();
        order[axis..].rotate_left(1);
        let rows = self.transpose(x, &order[..])?;
        let result = self.graph.apply(op, &[rows])?;
        self.transpose(result, crate::tensor::inverse(&order))
    }
}
