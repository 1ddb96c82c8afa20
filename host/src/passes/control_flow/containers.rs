//! Reads tensors straight from the sequences and optionals whose contents are known without running.

use std::collections::HashMap;
use std::rc::Rc;

use super::writer::{Writer, call, constant};
use super::{builtin, rewrite};
use crate::error::Result;
use crate::frontend::operators::{Attribute, internal};
use crate::frontend::{Model, Names, Node};
use crate::limits::ONNX_PARTS;
use crate::tensor::Tensor;

#[derive(Clone)]
enum Known {
    /// A tensor of one integer.
    Integer(Tensor),
    /// The tensors of a sequence.
    Elements(Rc<[Rc<str>]>),
    /// The sequence that this SplitToSequence makes.
    Parts(Rc<Node>),
    Optional(Option<String>),
}

pub(super) fn to_tensors(model: &mut Model, names: &mut Names) -> Result<()> {
    let weights = model.weights.iter().filter(|(_, weight)| weight.ty().elements() == 1);
    let known =
        weights.filter_map(|(name, weight)| Some((name.clone(), integer(weight.values())?))).collect();
    let mut tracker = Tracker { known, budget: ONNX_PARTS };
    rewrite(&mut model.nodes, names, &mut |mut node, writer| {
        if let [output] = &node.outputs[..] {
            let output = output.clone();
            if let Some(replacement) = tracker.replacement(&node, writer) {
                node = Node { outputs: node.outputs, ..replacement.named(&node.name) };
            }
            if let Some(known) = tracker.output_of(&node).filter(|_| !output.is_empty()) {
                tracker.known.insert(output, known);
            }
        }
        writer.keep(node)
    })
}

fn integer(tensor: Tensor) -> Option<Known> {
    (tensor.ty().elements() == 1 && tensor.dtype().is_integer()).then_some(Known::Integer(tensor))
}

fn is_scalar_one(tensor: &Tensor) -> bool {
    tensor.ty().rank() == 0 && tensor.iter_f64().eq([1.0])
}

/// A node that is malformed, or whose position is out of range, is left to fail if it ever runs.
struct Tracker {
    known: HashMap<String, Known>,
    /// How many more elements may be listed, since a chain of insertions lists each again and again.
    budget: usize,
}

impl Tracker {
    fn output_of(&mut self, node: &Node) -> Option<Known> {
        let inputs: Vec<_> = node.inputs.iter().map(String::as_str).collect();
        let elements = match (builtin(node), &inputs[..]) {
            ("Constant", []) => {
                return match &node.attributes[..] {
                    [(_, Attribute::Tensor(tensor))] => integer(tensor.clone()),
                    [(_, Attribute::Int(value))] => integer(Tensor::scalar(*value)),
                    _ => None,
                };
            }
            ("Identity", &[source]) => return self.known.get(source).cloned(),
            ("Optional", [] | [""]) => return Some(Known::Optional(None)),
            ("Optional", &[value]) => return Some(Known::Optional(Some(value.to_owned()))),
            ("SplitToSequence", [_] | [_, _]) => return Some(Known::Parts(node.clone().into())),
            ("SequenceEmpty", []) => Vec::new(),
            ("SequenceConstruct", [_, ..]) => inputs.iter().map(|&name| name.into()).collect(),
            ("SequenceInsert", &[sequence, tensor, ref at @ ..]) => {
                let mut elements = self.listed(sequence)?;
                let len = elements.len();
                elements.insert(self.index(at, len, len).filter(|&at| at <= len)?, tensor.into());
                elements
            }
            ("SequenceErase", &[sequence, ref at @ ..]) => {
                let mut elements = self.listed(sequence)?;
                let len = elements.len();
                elements.remove(self.index(at, len, len.checked_sub(1)?).filter(|&at| at < len)?);
                elements
            }
            _ => return None,
        };
        Some(Known::Elements(elements.into()))
    }

    /// A node that gives the same as `node`, without reading a sequence or an optional.
    fn replacement(&mut self, node: &Node, writer: &mut Writer<'_>) -> Option<Node> {
        let inputs: Vec<_> = node.inputs.iter().map(String::as_str).collect();
        let container = inputs.first().and_then(|&name| self.known.get(name)).cloned();
        Some(match (builtin(node), container, &inputs[..]) {
            ("OptionalHasElement", _, [] | [""]) => constant(Tensor::scalar(false)),
            ("OptionalHasElement", Some(Known::Optional(value)), [_]) => {
                constant(Tensor::scalar(value.is_some()))
            }
            ("OptionalGetElement", Some(Known::Optional(Some(value))), [_]) => call("Identity", &[&value]),
            ("SequenceLength", Some(Known::Elements(elements)), [_]) => {
                constant(Tensor::scalar(elements.len() as i64))
            }
            ("SequenceAt", Some(Known::Elements(elements)), &[_, at]) => {
                call("Identity", &[elements.get(self.index(&[at], elements.len(), usize::MAX)?)?])
            }
            ("ConcatFromSequence", Some(Known::Elements(elements)), &[sequence]) if !elements.is_empty() => {
                let inputs = self.listed(sequence)?.iter().map(|name| name.to_string()).collect();
                Node { inputs, attributes: node.attributes.clone(), ..call(internal::JOIN, &[]) }
            }
            ("SequenceLength", Some(Known::Parts(split)), [_]) => {
                // Only its shape is read, so that the count does not seem to depend on the data.
                let mut count = Node { op_type: internal::PART_COUNT.to_owned(), ..Node::clone(&split) };
                count.inputs[0] = writer.value(node, call("Shape", &[&split.inputs[0]]));
                count
            }
            ("SequenceAt", Some(Known::Parts(split)), &[_, at]) => self.part(&split, at)?,
            _ => return None,
        })
    }

    /// The part at the position `at`, unless its shape would depend on the run.
    fn part(&self, split: &Node, at: &str) -> Option<Node> {
        let constant =
            |name: &str| if let Known::Integer(value) = self.known.get(name)? { Some(value) } else { None };
        let is_unit = |lengths: &&String| lengths.is_empty() || constant(lengths).is_some_and(is_scalar_one);
        let (op_type, inputs) = match split.inputs.get(1).filter(|lengths| !is_unit(lengths)) {
            None => (internal::SLICE_AT, vec![&split.inputs[0], at]),
            Some(lengths) => {
                constant(at).map(|_| (internal::PART_AT, vec![&split.inputs[0], lengths, at]))?
            }
        };
        Some(Node { attributes: split.attributes.clone(), ..call(op_type, &inputs) })
    }

    fn listed(&mut self, sequence: &str) -> Option<Vec<Rc<str>>> {
        let Known::Elements(elements) = self.known.get(sequence)? else { return None };
        self.budget = self.budget.checked_sub(elements.len())?;
        Some(elements.to_vec())
    }

    /// The index that an optional position gives in a sequence of `len`. A negative one counts from the end.
    fn index(&self, position: &[&str], len: usize, default: usize) -> Option<usize> {
        match *position {
            [] | [""] => Some(default),
            [name] => {
                let Known::Integer(at) = self.known.get(name)? else { return None };
                let at = isize::try_from(at.integers().ok()?[0]).ok()?;
                usize::checked_add_signed(if at < 0 { len } else { 0 }, at)
            }
            _ => None,
        }
    }
}
