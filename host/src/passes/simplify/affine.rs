//! Folds batch normalisations, and other scales and shifts for each channel, into the weights and the bias of the
//! convolution or matrix product before them.

use std::cell::OnceCell;
use std::collections::HashSet;

use foldhash::HashMap;

use super::Uses;
use super::product::Product;
use crate::error::{Context, Result};
use crate::frontend::onnx::facts::Facts;
use crate::frontend::{Doubt, Kind, Model, Node};
use crate::ir::{Binary, Constant, Emitter, Function, Op, Program, Value};
use crate::tensor::{DType, TensorType};

/// The operators that scale or shift each channel by itself, if their other inputs are the right constants.
const AFFINE: [&str; 4] = ["Add", "BatchNormalization", "Mul", "Sum"];

/// The arithmetic is done in `program`, and within its limits on folding.
pub(super) fn fold_into_products(model: &mut Model, program: &mut Program) -> Result<()> {
    let mut fuser = Fuser {
        model,
        uses: Uses::of(model),
        weights: model.weights.iter().map(|(name, weight)| (name.as_str(), weight)).collect(),
        facts: OnceCell::new(),
        emitter: Emitter::new(program, ""),
        new_nodes: HashMap::default(),
        new_weights: Vec::new(),
        taken_names: None,
    };
    for (at, node) in model.nodes.iter().enumerate() {
        fuser.fuse(at).context(|| node.describe())?;
    }
    let Fuser { mut new_nodes, new_weights, .. } = fuser;
    let nodes = std::mem::take(&mut model.nodes).into_iter().enumerate();
    model.nodes = nodes.filter_map(|(at, node)| new_nodes.remove(&at).unwrap_or(Some(node))).collect();
    // Where a file tells what trains, a weight that is made of several is no parameter of the original.
    if model.provenance.annotations.roles.values().any(|role| role.kind == Kind::Parameter) {
        for (name, _) in &new_weights {
            model.annotations_mut().set_kind(name, Kind::Unsettled(Doubt::Computed));
        }
    }
    model.weights.extend(new_weights);
    Ok(())
}

/// Multiplies each channel by a constant, or adds one to it.
struct Term {
    function: Binary,
    constant: Value,
}

struct Fuser<'a> {
    model: &'a Model,
    uses: Uses<'a>,
    weights: HashMap<&'a str, &'a Constant>,
    /// Few models need these, for the rank of a matrix product.
    facts: OnceCell<Option<Facts>>,
    emitter: Emitter<'a>,
    /// By position, what takes the place of each node that changes or goes.
    new_nodes: HashMap<usize, Option<Node>>,
    /// The old weights are never changed, since other nodes may share them.
    new_weights: Vec<(String, Constant)>,
    taken_names: Option<HashSet<String>>,
}

impl Fuser<'_> {
    /// If the node at this position is a product, makes it do the work of the affine nodes after it.
    fn fuse(&mut self, at: usize) -> Result<()> {
        let nodes = &self.model.nodes;
        let Some(product) = Product::of(&nodes[at], &self.weights).filter(|_| self.may_change(&nodes[at]))
        else {
            return Ok(());
        };
        // Before opset 7, a broadcast had to be stated, and its `axis` counts from the front of a rank that may be unknown.
        if self.model.dialect.opset < 7 && !nodes[at].op_type.starts_with("Conv") {
            return Ok(());
        }
        let readers =
            Vec::from_iter(std::iter::successors(self.affine_reader(at), |&at| self.affine_reader(at)));
        // One Add is already the only form that a MatMul's bias can have.
        let is_worth_absorbing = |readers: &[usize]| match readers {
            [] => product.alpha != 1.0,
            &[reader] => nodes[at].op_type != "MatMul" || nodes[reader].op_type != "Add",
            _ => true,
        };
        if !is_worth_absorbing(&readers) {
            return Ok(());
        }
        let pixel = self.pixel_type(&nodes[at], &product, &readers)?;
        let terms = Vec::from_iter(readers.iter().map_while(|&reader| self.terms_of(&nodes[reader], &pixel)));
        let absorbed = &readers[..terms.len()];
        if !is_worth_absorbing(absorbed) {
            return Ok(());
        }
        let (weights, bias) = self.fold(&product, terms.iter().flatten())?;
        self.replace(at, absorbed, weights, bias);
        Ok(())
    }

    fn may_change(&self, node: &Node) -> bool {
        node.custom.is_none() && !self.model.provenance.annotations.has_rule(node)
    }

    /// The only reader of the node at this position, if it is an [affine](AFFINE) one whose other inputs are weights.
    fn affine_reader(&self, at: usize) -> Option<usize> {
        let value = &self.model.nodes[at].outputs[0];
        let at = self.uses.only_reader(value)?;
        let reader = &self.model.nodes[at];
        let is_affine = AFFINE.contains(&reader.op_type.as_str())
            && reader.output_count() == 1
            && reader.input_names().all(|name| name == value || self.weights.contains_key(name));
        (is_affine && self.may_change(reader)).then_some(at)
    }

    /// The type of the product's output, but with a length of 1 along every axis except that of its channels. A
    /// constant is one for each channel if it broadcasts to this.
    fn pixel_type(&self, node: &Node, product: &Product<'_>, readers: &[usize]) -> Result<TensorType> {
        // Scalars and vectors meet the last axis whatever the rank, but a row of a higher rank may add axes.
        let is_row = |ty: &TensorType| ty.rank() > 1 && ty.shape().last() == Some(&ty.elements());
        let needs_rank = |&at: &usize| {
            let reader = &self.model.nodes[at];
            let mut constants = reader.input_names().filter_map(|name| self.weights.get(name));
            reader.op_type == "BatchNormalization" || constants.any(|constant| is_row(constant.ty()))
        };
        let (axes_before, axes_after) = match node.op_type.as_str() {
            "Conv" | "ConvTranspose" => (1, product.weights.ty().rank() - 2),
            "Gemm" if self.model.dialect.opset < 29 => (1, 0),
            _ if readers.iter().any(needs_rank) => {
                let facts = self.facts.get_or_init(|| Facts::of(self.model).ok());
                let output = facts.as_ref().and_then(|facts| facts.get(&node.outputs[0]));
                (output.map_or(0, |output| output.lengths().len().saturating_sub(1)), 0)
            }
            _ => (0, 0),
        };
        TensorType::new(
            DType::F32,
            [vec![1; axes_before], vec![product.channels()], vec![1; axes_after]].concat(),
        )
    }

    /// What `node` does to each channel, read from the instructions that its definition gives for one pixel.
    fn terms_of(&mut self, node: &Node, pixel: &TensorType) -> Option<Vec<Term>> {
        let Emitter { program, name, .. } = &mut self.emitter;
        program.instructions.clear();
        let mut value = program.add_variable(name, pixel.clone());
        let input = |input: &String| match self.weights.get(input.as_str()) {
            _ if input.is_empty() => None,
            Some(&weight) => Some(program.add_constant(name, weight.clone())),
            None => Some(value),
        };
        let inputs: Vec<_> = node.inputs.iter().map(input).collect();
        let outputs = node.expand(program, self.model.dialect, &inputs).ok()?;
        let mut terms = Vec::new();
        for instruction in &program.instructions {
            let Op::Map(Function::Binary(function @ (Binary::Add | Binary::Mul))) = instruction.op else {
                return None;
            };
            let constant = *instruction.inputs.iter().find(|&&input| input != value)?;
            // Inside a sum, infinities of both signs would meet and give NaN.
            if program.ty(instruction.output) != pixel
                || !program.known(constant)?.iter_f64().all(f64::is_finite)
            {
                return None;
            }
            terms.push(Term { function, constant });
            value = instruction.output;
        }
        // An empty result takes no instruction, and is not the pixel.
        (outputs[..] == [value]).then_some(terms)
    }

    /// The product's new weights if anything scales them, and its new bias if anything changes that.
    fn fold<'t>(
        &mut self,
        product: &Product<'_>,
        terms: impl Iterator<Item = &'t Term>,
    ) -> Result<(Option<Value>, Option<Value>)> {
        let e = &mut self.emitter;
        let alpha = e.scalar(product.alpha);
        let mut scale = e.expand(alpha, [product.channels()])?;
        let mut is_scaled = product.alpha != 1.0;
        let mut bias = None;
        let mut terms = terms.peekable();
        if let (Some(own), Some(_)) = (product.bias, terms.peek()) {
            let own = e.program.add_constant(&e.name, own.clone());
            bias = Some(e.with_float(Binary::Mul, own, product.beta)?);
        }
        for term in terms {
            let flat = e.reshape(term.constant, [e.ty(term.constant).elements()])?;
            let constant = e.expand(flat, [product.channels()])?;
            if term.function == Binary::Mul {
                scale = e.binary(Binary::Mul, scale, constant)?;
                is_scaled = true;
            }
            bias = match bias {
                Some(bias) => Some(e.binary(term.function, bias, constant)?),
                None => (term.function == Binary::Add).then_some(constant),
            };
        }
        if !is_scaled {
            return Ok((None, bias));
        }
        let [groups, _, group_channels, _] = product.layout;
        let scale = e.reshape(scale, [groups, 1, group_channels, 1])?;
        let weights = e.program.add_constant(&e.name, product.weights.clone());
        let weights = e.reshape(weights, product.layout)?;
        let scaled = e.binary(Binary::Mul, weights, scale)?;
        Ok((Some(e.reshape(scaled, product.weights.ty().shape())?), bias))
    }

    /// Gives the product at this position its new constants, and the output of the last node that it has absorbed.
    fn replace(&mut self, at: usize, absorbed: &[usize], weights: Option<Value>, bias: Option<Value>) {
        let nodes = &self.model.nodes;
        let last = absorbed.last().copied().unwrap_or(at);
        let output = &nodes[last].outputs[0];
        // Messages and plans go on calling the product what its author would.
        let mut product = nodes[at].clone().named(nodes[at].label());
        product.attributes.retain(|(name, _)| name != "alpha");
        if bias.is_some() {
            product.attributes.retain(|(name, _)| name != "beta");
            product.inputs.truncate(2);
        }
        if let Some(weights) = weights {
            product.inputs[1] = self.add_weight(format!("{output}.weight"), weights);
        }
        self.new_nodes.extend(absorbed.iter().map(|&at| (at, None)));
        match bias.map(|bias| self.add_weight(format!("{output}.bias"), bias)) {
            Some(bias) if product.op_type == "MatMul" => {
                let add = Node::new("Add", &[&product.outputs[0], &bias], &[output]);
                self.new_nodes.insert(last, Some(add.named(&nodes[last].name)));
            }
            bias => {
                product.inputs.extend(bias);
                product.outputs[0].clone_from(output);
            }
        }
        self.new_nodes.insert(at, Some(product));
    }

    /// Adds a weight, and returns its name, which is `name` if no other value has that.
    fn add_weight(&mut self, mut name: String, value: Value) -> String {
        let taken = self.taken_names.get_or_insert_with(|| self.model.value_names());
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let constant = self.emitter.program.constant(value).expect("it was folded from constants");
        self.new_weights.push((name.clone(), constant.clone()));
        name
    }
}
