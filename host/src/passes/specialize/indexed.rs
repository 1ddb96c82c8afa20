//! A model with its names resolved to numbers and its operators looked up, so that spelling it out hashes no string.
//!
//! Values are numbered in the order that they are made: inputs, weights, and then each node's outputs.

use std::mem::discriminant;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::error::{Context, Result};
use crate::frontend::operators::{Attribute, Operator};
use crate::frontend::{Model, Node};
use crate::ir::{Constant, Program, Value};
use crate::tensor::TensorType;

#[derive(Debug)]
pub(in crate::passes) struct IndexedModel {
    input_names: Vec<Arc<str>>,
    weights: Vec<(Arc<str>, Constant)>,
    /// One for each of the model's nodes.
    nodes: Vec<IndexedNode>,
    /// The model's [roots](Model::roots), with their numbers.
    roots: Vec<(String, usize)>,
}

#[derive(Debug)]
struct IndexedNode {
    operator: Operator,
    /// The numbers of its inputs and its captures.
    inputs: SmallVec<[Option<usize>; 3]>,
    /// Set if it is shape arithmetic: it reads only constants, shapes, and the results of other such nodes. Exporters
    /// repeat that in every layer, so a program evaluates each class of node only once for the same inputs.
    class: Option<Class>,
}

/// Stands for an operator with its attributes.
#[derive(Clone, Copy, Debug)]
struct Class {
    number: usize,
    /// Whether the operator reads its input's type, and not its elements.
    reads_type: bool,
}

/// The values that the nodes added to a program.
pub(in crate::passes) struct Origins {
    /// For the number of each of the model's values, the program's.
    pub values: Vec<Value>,
    /// The number of values before each node, and then after them all.
    starts: Vec<usize>,
}

impl Origins {
    /// The position of the node that added `value`, or the number of nodes if it came later.
    pub fn node_of(&self, value: Value) -> usize {
        self.starts[1..].partition_point(|&end| end <= value.0)
    }
}

impl IndexedModel {
    pub fn new(model: &Model) -> Self {
        Self::with_numbers(model).0
    }

    /// Also returns the number of each name.
    pub fn with_numbers(model: &Model) -> (Self, HashMap<&str, usize>) {
        let input_names: Vec<_> = model.inputs.iter().map(|input| Arc::from(input.name())).collect();
        let mut numbers: HashMap<_, _> = model.inputs.iter().map(|input| input.name()).zip(0..).collect();
        // For each value, whether it is known once the shapes are.
        let mut is_known = vec![false; input_names.len()];

        let mut weights = Vec::new();
        let mut integers = HashMap::default();
        for (name, weight) in &model.weights {
            // Equal axes and indices become one value, so that the nodes that read them are seen to be alike.
            let number = match weight.as_literal().filter(|tensor| tensor.dtype().is_integer()) {
                Some(tensor) => *integers.entry((tensor.ty(), tensor.bytes())).or_insert(is_known.len()),
                None => is_known.len(),
            };
            if number == is_known.len() {
                weights.push((name.as_str().into(), weight.clone()));
                is_known.push(true);
            }
            numbers.insert(name, number);
        }

        let mut nodes = Vec::with_capacity(model.nodes.len());
        let mut classes = HashMap::default();
        for node in &model.nodes {
            let number_of = |name: &String| (!name.is_empty()).then(|| numbers[name.as_str()]);
            let inputs: SmallVec<_> = node.inputs.iter().chain(&node.captures).map(number_of).collect();
            let reads_type = matches!(&node.op_type[..], "Shape" | "Size");
            let folds = node.custom.is_none()
                && !node.is_random()
                && (reads_type || inputs.iter().flatten().all(|&input: &usize| is_known[input]));
            let class = (folds && has_one_output_and_integer_attributes(node)).then(|| {
                let attributes: Vec<_> = node
                    .attributes
                    .iter()
                    .map(|(name, value)| (name, discriminant(value), value.bytes()))
                    .collect();
                let next = classes.len();
                Class { number: *classes.entry((&node.op_type, attributes)).or_insert(next), reads_type }
            });
            nodes.push(IndexedNode { operator: Operator::of(node, model.dialect), inputs, class });
            for name in &node.outputs[..node.output_count()] {
                numbers.insert(name, is_known.len());
                is_known.push(folds);
            }
        }
        let roots = model.roots().into_iter().map(|name| (name.to_owned(), numbers[name])).collect();
        (Self { input_names, weights, nodes, roots }, numbers)
    }

    /// Spells out `nodes`, which are the model's, for inputs of these types, and makes the roots the outputs. The inputs
    /// that `program` has pinned are constants.
    pub fn expand(&self, nodes: &[Node], types: &[TensorType], program: &mut Program) -> Result<Origins> {
        self.expand_with(nodes, types, program, Operator::expand)
    }

    /// The same, where `expand_node` stands in for [`Operator::expand`].
    pub fn expand_with(
        &self,
        nodes: &[Node],
        types: &[TensorType],
        program: &mut Program,
        expand_node: impl Fn(&Operator, &Node, &mut Program, &[Option<Value>], &mut Vec<Value>) -> Result<()>,
    ) -> Result<Origins> {
        let leaves = types.len() + self.weights.len();
        program.reserve(leaves, nodes.len());
        let mut values = Vec::with_capacity(leaves + nodes.len());
        for (name, ty) in self.input_names.iter().zip(types) {
            let input = program.add_variable(name, ty.clone());
            program.inputs.push((name.to_string(), input));
            values.push(input);
        }
        for (position, tensor) in program.pinned.clone() {
            values[position] = program.add_constant(&self.input_names[position], tensor);
        }
        values.extend(self.weights.iter().map(|(name, weight)| program.add_constant(name, weight.clone())));

        let mut starts = Vec::with_capacity(nodes.len() + 1);
        let mut evaluated = Evaluated::default();
        let mut inputs = Vec::new();
        for (node, indexed) in nodes.iter().zip(&self.nodes) {
            starts.push(program.value_count());
            inputs.clear();
            inputs.extend(indexed.inputs.iter().map(|input| input.map(|number| values[number])));
            let result = indexed.class.map(|class| evaluated.result(class, &mut inputs, program));
            if let Some(&mut Some(value)) = result {
                values.push(value);
                continue;
            }
            expand_node(&indexed.operator, node, program, &inputs, &mut values)
                .context(|| node.describe())?;
            if let Some(result) = result {
                *result = values.last().copied();
            }
        }
        starts.push(program.value_count());
        program.outputs = self.roots.iter().map(|(name, number)| (name.clone(), values[*number])).collect();
        Ok(Origins { values, starts })
    }
}

fn has_one_output_and_integer_attributes(node: &Node) -> bool {
    node.output_count() == 1
        && node.half.is_none()
        && node.attributes.iter().all(|(_, value)| matches!(value, Attribute::Int(_) | Attribute::Ints(_)))
}

/// The shape arithmetic of one program so far.
#[derive(Default)]
struct Evaluated {
    /// By the numbers of the class and of the input values, where 0 is an input that is left out.
    results: HashMap<SmallVec<[usize; 6]>, Option<Value>>,
    /// For each type that a node has read, the first value that had it.
    first_of_type: HashMap<TensorType, Value>,
}

impl Evaluated {
    /// The place for the result of a node of `class`. If only the type of its input counts, that input is replaced.
    fn result(
        &mut self,
        class: Class,
        inputs: &mut [Option<Value>],
        program: &Program,
    ) -> &mut Option<Value> {
        if class.reads_type
            && let [Some(input)] = inputs
        {
            *input = *self.first_of_type.entry(program.ty(*input).clone()).or_insert(*input);
        }
        let mut key = SmallVec::new();
        key.push(class.number);
        for input in inputs {
            key.push(input.map_or(0, |value| value.0 + 1));
        }
        self.results.entry(key).or_default()
    }
}
