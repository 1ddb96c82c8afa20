//! What an operator's definition works with: its node's inputs and attributes, and a way to emit primitives.

use std::fmt::Display;
use std::sync::Arc;

use super::attribute::{AttributeReader, AttributeType};
use super::promotion::Promotion;
use super::{Definition, Half};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::Node;
use crate::ir::{Emitter, Operands, Program, Value};
use crate::limits::SETTING_ELEMENTS;
use crate::tensor::{DType, ELEMENT_LIMIT, PerAxis, RANK_LIMIT, Tensor};

/// What settles the meaning of a model's operators.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub opset: i64,
    pub is_from_pytorch: bool,
    /// Whether the file names a tool that wrote it. Such tools are tested against onnxruntime, which then settles a
    /// dispute with ONNX's reference.
    pub has_exporter: bool,
}

/// One node being spelt out: an emitter that can also read the node's inputs and attributes.
pub(crate) type Call<'a> = Emitter<'a, NodeReader<'a>>;

/// Notes what a definition reads of its node, so that nothing is silently ignored.
pub(crate) struct NodeReader<'a> {
    pub dialect: Dialect,
    inputs: &'a [Option<Value>],
    inputs_read: usize,
    /// The names of the values that its subgraphs read, and those values.
    captures: (&'a [String], &'a [Option<Value>]),
    half: Option<Half>,
    /// The count and what was found, once a first half has reached its cut, or from the start in a second.
    counted: Option<[Value; 2]>,
    settings: &'static [usize],
    attributes: AttributeReader<'a>,
    /// How many outputs the node names.
    pub output_count: usize,
    /// The same, with those at the end that it leaves unnamed.
    pub listed_outputs: usize,
    /// The outputs after the first.
    pub further_outputs: Vec<Value>,
}

/// What is looked up once for a node, to spell it out at any number of shapes.
#[derive(Debug)]
pub(crate) struct Operator {
    /// A custom operator has none.
    definition: Option<&'static Definition>,
    dialect: Dialect,
    label: Arc<str>,
    output_count: usize,
}

impl Operator {
    pub fn of(node: &Node, dialect: Dialect) -> Self {
        Self {
            definition: node.definition(),
            dialect,
            label: node.label().into(),
            output_count: node.output_count(),
        }
    }

    /// Adds the instructions of `node` to `program`, and the outputs that it names to `outputs`. The values of its
    /// captures follow those of its inputs.
    pub fn expand(
        &self,
        node: &Node,
        program: &mut Program,
        inputs: &[Option<Value>],
        outputs: &mut Vec<Value>,
    ) -> Result<()> {
        if self.definition.is_none() || !Promotion::is_needed(program, inputs) {
            return self.emit(node, program, inputs, outputs);
        }
        let (mut e, first) = (Emitter::new(program, Arc::clone(&self.label)), outputs.len());
        let promotion = Promotion::widen_inputs(&mut e, node, inputs)?;
        self.emit(node, e.program, &promotion.inputs, outputs)?;
        promotion.narrow_outputs(&mut e, &mut outputs[first..])
    }

    fn emit(
        &self,
        node: &Node,
        program: &mut Program,
        inputs: &[Option<Value>],
        outputs: &mut Vec<Value>,
    ) -> Result<()> {
        let Self { dialect, output_count, .. } = *self;
        let Some(definition) = self.definition else {
            let custom = node.custom.as_ref().expect("the builder checked every operator");
            let inputs: Operands = inputs.iter().flatten().copied().collect();
            let types: Vec<_> = inputs.iter().map(|&input| program.ty(input)).collect();
            let kernel = custom.kernel_for(&types, &node.attributes, output_count)?;
            outputs.extend(&program.add_custom(&self.label, kernel, &inputs)?[..output_count]);
            return Ok(());
        };
        let attributes = AttributeReader::new(&node.attributes);
        let (inputs, captures) = inputs.split_at(node.inputs.len());
        let (inputs, counted) = Half::split_inputs(node.half, inputs);
        let node = NodeReader {
            dialect,
            inputs,
            inputs_read: 0,
            captures: (&node.captures, captures),
            half: node.half,
            counted: if let &[Some(count), Some(found)] = counted { Some([count, found]) } else { None },
            settings: definition.settings,
            attributes,
            output_count,
            listed_outputs: node.outputs.len(),
            further_outputs: Vec::new(),
        };
        let mut call = Call { program, name: Arc::clone(&self.label), node };
        let first = (definition.emit)(&mut call);
        if call.node.half == Some(Half::First) {
            // A definition that needs no cut at these shapes will not look for a count in its second half either.
            outputs.extend(call.node.counted.map_or_else(|| first.map(|_| [call.scalar(0i64); 2]), Ok)?);
            return Ok(());
        }
        let first = first?;
        if dialect.opset < 6 {
            // This was a hint on the reuse of memory.
            call.attribute::<PerAxis<i64>>("consumed_inputs")?;
        }
        call.node.check_all_read()?;
        let made = 1 + call.node.further_outputs.len();
        ensure!(output_count <= made, "there are {output_count} outputs, where at most {made} are made");
        if output_count > 0 {
            outputs.push(first);
            outputs.extend(&call.node.further_outputs[..output_count - 1]);
        }
        Ok(())
    }
}

impl Node {
    /// Adds its instructions to `program`, and returns a value for each output up to the last that it names.
    pub(crate) fn expand(
        &self,
        program: &mut Program,
        dialect: Dialect,
        inputs: &[Option<Value>],
    ) -> Result<Vec<Value>> {
        let mut outputs = Vec::new();
        Operator::of(self, dialect).expand(self, program, inputs, &mut outputs)?;
        Ok(outputs)
    }
}

impl<'a> NodeReader<'a> {
    /// The values that the node's subgraphs read, by name.
    pub fn captures(&self) -> impl Iterator<Item = (&'a str, Value)> + use<'a> {
        let (names, values) = self.captures;
        names.iter().map(String::as_str).zip(values.iter().flatten().copied())
    }

    fn check_all_read(&self) -> Result<()> {
        if let Some(name) = self.attributes.first_unread() {
            return Err(unsupported!("attribute {name:?} is not supported at opset {}", self.dialect.opset));
        }
        let has_extra = self.inputs.iter().skip(self.inputs_read).any(Option::is_some);
        ensure!(
            !has_extra,
            "there are {} inputs, where at most {} are taken",
            self.inputs.len(),
            self.inputs_read
        );
        Ok(())
    }
}

/// An axis of a tensor of `rank` dimensions; negative ones count from the end.
pub(crate) fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    ensure!(
        (-(rank as i64)..rank as i64).contains(&axis),
        "axis {axis} is out of range for {rank} dimensions"
    );
    Ok(if axis < 0 { axis + rank as i64 } else { axis } as usize)
}

/// Distinct axes, in the order given.
pub(super) fn axes_in(axes: &[i64], rank: usize) -> Result<PerAxis<usize>> {
    ensure!(axes.len() <= RANK_LIMIT, "{} axes are past the limit of {RANK_LIMIT}", axes.len());
    let mut resolved = PerAxis::new();
    for &axis in axes {
        let axis = axis_in(axis, rank)?;
        ensure!(!resolved.contains(&axis), "axis {axis} is listed twice");
        resolved.push(axis);
    }
    Ok(resolved)
}

/// Distinct axes in ascending order, where listing one twice is the same as listing it once.
pub(super) fn axis_set(axes: &[i64], rank: usize) -> Result<PerAxis<usize>> {
    let mut resolved = axes.iter().map(|&axis| axis_in(axis, rank)).collect::<Result<PerAxis<_>>>()?;
    resolved.sort_unstable();
    resolved.dedup();
    Ok(resolved)
}

/// A count of at least `least`, small enough that two of them can be multiplied.
pub(super) fn count(what: impl Display, value: i64, least: usize) -> Result<usize> {
    let valid = usize::try_from(value).ok().filter(|count| (least..=ELEMENT_LIMIT).contains(count));
    valid.ok_or_else(|| invalid!("{what} is {value}, outside the range from {least} to {ELEMENT_LIMIT}"))
}

pub(super) fn counts(what: impl Display + Copy, values: &[i64], least: usize) -> Result<PerAxis<usize>> {
    values.iter().map(|&value| count(what, value, least)).collect()
}

/// The elements of a tensor of integers.
fn integers(tensor: &Tensor) -> Result<PerAxis<i64>> {
    match tensor.dtype() {
        DType::I64 => Ok(PerAxis::from_slice(tensor.values()?)),
        _ => Ok(tensor.integers()?.into()),
    }
}

impl Call<'_> {
    pub fn opset(&self) -> i64 {
        self.node.dialect.opset
    }

    pub fn optional(&mut self, position: usize) -> Option<Value> {
        self.node.inputs_read = self.node.inputs_read.max(position + 1);
        self.node.inputs.get(position).copied().flatten()
    }

    /// An optional input, where some exporters give an empty tensor to leave it out.
    pub fn unless_empty(&mut self, position: usize) -> Option<Value> {
        self.optional(position).filter(|&value| self.ty(value).elements() > 0)
    }

    pub fn input(&mut self, position: usize) -> Result<Value> {
        self.optional(position).ok_or_else(|| invalid!("input {position} is missing"))
    }

    /// All the inputs; there is at least one.
    pub fn variadic(&mut self) -> Result<Operands> {
        (0..self.node.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn attribute<T: AttributeType>(&mut self, name: &str) -> Result<Option<T>> {
        self.node.attributes.take(name)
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

    /// The element type that an attribute names by ONNX's number.
    pub fn dtype_or(&mut self, name: &str, default: DType) -> Result<DType> {
        self.attribute(name)?.map_or(Ok(default), DType::from_onnx)
    }

    /// The attribute `axis`, as an axis of `x`.
    pub fn axis(&mut self, x: Value, default: i64) -> Result<usize> {
        axis_in(self.attribute_or("axis", default)?, self.rank(x))
    }

    /// The elements of an input that the definition lists among its [settings](Definition::settings).
    pub fn setting(&mut self, position: usize) -> Result<&Tensor> {
        debug_assert!(self.node.settings.contains(&position), "input {position} is not listed as a setting");
        let value = self.input(position)?;
        let ty = self.ty(value);
        ensure!(
            ty.elements() <= SETTING_ELEMENTS,
            "{ty} is past the limit of {SETTING_ELEMENTS} elements for a setting"
        );
        self.program.require(value)
    }

    /// The same, if the node has that input.
    pub fn optional_setting(&mut self, position: usize) -> Result<Option<Tensor>> {
        self.optional(position).map(|_| self.setting(position).cloned()).transpose()
    }

    pub fn integers(&mut self, position: usize) -> Result<PerAxis<i64>> {
        integers(self.setting(position)?)
    }

    /// The one element of a setting. A float is rounded towards zero.
    pub fn whole_number(&mut self, position: usize) -> Result<i64> {
        let setting = self.setting(position)?;
        let [number] = setting.to_f64()[..] else {
            return Err(invalid!("input {position} is {}, where one number is needed", setting.ty()));
        };
        Ok(number as i64)
    }

    /// Ends a segment, to learn the value of `count`, which is one int64. Returns that, and `found` as the next segment
    /// has it. Beside the node's inputs, no other value from before the cut may be used after it.
    pub fn cut(&mut self, count: Value, found: Value) -> Result<(usize, Value)> {
        if self.node.half == Some(Half::First) {
            self.node.counted = Some([count, found]);
            // This only leaves the definition. `Operator::expand` takes it as success.
            return Err(invalid!("the first half ends here"));
        }
        let [count, found] = self.node.counted.unwrap_or([count, found]);
        let count = integers(self.program.require(count)?)?[0];
        Ok((self::count("a count", count, 0)?, found))
    }

    /// A list that was the attribute `name` until it became an input in opset `since`.
    pub fn list(&mut self, name: &str, position: usize, since: i64) -> Result<Option<PerAxis<i64>>> {
        if self.opset() < since {
            self.attribute(name)
        } else {
            self.optional(position).map(|_| self.integers(position)).transpose()
        }
    }

    pub fn required_list(&mut self, name: &str, position: usize, since: i64) -> Result<PerAxis<i64>> {
        self.list(name, position, since)?.ok_or_else(|| invalid!("{name:?} is missing"))
    }
}
