//! A decoder spelt out for one place in a text. Whatever follows from that place alone, such as masks and positions,
//! is folded to a constant, so comparing probes shows how the graph depends on it.

use std::sync::Arc;

use foldhash::HashMap;

use super::group_query;
use super::ports::{Ports, past_type};
use crate::error::{Context, Result};
use crate::frontend::Model;
use crate::ir::{ConstantFolder, Emitter, FoldCache, Instruction, Program, Value, reference};
use crate::tensor::Tensor;

/// Makes the probes of one model, which share what is folded from its weights.
pub(super) struct Prober<'m> {
    pub model: &'m Model,
    pub ports: &'m Ports,
    pub folder: &'m ConstantFolder,
    pub folds: &'m FoldCache,
}

pub(super) struct Probe<'m> {
    /// The number of earlier tokens.
    pub past: usize,
    /// The number of new tokens.
    pub rows: usize,
    pub program: Program,
    /// The outputs that are the next step's past.
    pub presents: Vec<Value>,
    values: HashMap<&'m str, Value>,
    /// By value, its first name in the model.
    names: Vec<Option<&'m str>>,
    /// By value, whether it depends on the tokens or the cache.
    is_data: Vec<bool>,
    /// The number of values after each node.
    ends: Vec<usize>,
}

impl<'m> Prober<'m> {
    pub fn probe(&self, past: usize, rows: usize) -> Result<Probe<'m>> {
        let mut program = Program::new(self.folder.clone().with_cache(self.folds.begin_program()));
        let mut named = self.add_leaves(&mut program, past, rows)?;
        let mut values: HashMap<_, _> = named.iter().copied().collect();
        let mut ends = Vec::with_capacity(self.model.nodes.len());
        // No past is as good as an empty one, whose heads may be of an unknown size.
        let drops_pasts = past == 0 && self.ports.has_open_sizes();
        for node in &self.model.nodes {
            let inputs =
                node.inputs.iter().chain(&node.captures).map(|name| values.get(name.as_str()).copied());
            let mut inputs = Vec::from_iter(inputs);
            if drops_pasts && node.op_type.ends_with("Attention") {
                inputs.iter_mut().for_each(|input| _ = input.take_if(|input| is_past(&program, *input)));
            }
            let outputs = if group_query::is_one(node) {
                group_query::stand_in(node, &mut program, &inputs, past + rows)
            } else {
                node.expand(&mut program, self.model.dialect, &inputs)
            };
            let names = node.outputs.iter().map(String::as_str);
            for output in names.zip(outputs.context(|| node.describe())?).filter(|(name, _)| !name.is_empty())
            {
                values.insert(output.0, output.1);
                named.push(output);
            }
            ends.push(program.value_count());
        }
        let (names, is_data) = (first_names(&mut program, &named), data_values(&program));
        let presents = self.ports.presents.iter().map(|name| values[name.as_str()]).collect();
        Ok(Probe { past, rows, program, presents, values, names, is_data, ends })
    }

    fn add_leaves(&self, program: &mut Program, past: usize, rows: usize) -> Result<Vec<(&'m str, Value)>> {
        let (ports, label) = (self.ports, Arc::default());
        let mut leaves = vec![(ports.tokens.name(), program.add_variable(&label, ports.tokens_type(rows)?))];
        for input in &ports.pasts {
            let value = program.add_variable(&label, past_type(input, past)?);
            program.inputs.push((input.name().to_owned(), value));
            leaves.push((input.name(), value));
        }
        for (input, role) in &ports.derived {
            leaves.push((input.name(), program.add_constant(&label, role.value(input, past, rows)?)));
        }
        for (name, weight) in &self.model.weights {
            leaves.push((name, program.add_constant(&label, weight.clone())));
        }
        Ok(leaves)
    }
}

/// A probe's program lists only the pasts as its inputs.
fn is_past(program: &Program, value: Value) -> bool {
    program.inputs.iter().any(|&(_, past)| past == value)
}

/// The name of a half-precision value also stands for the float32 one that it was rounded from.
fn first_names<'m>(program: &mut Program, named: &[(&'m str, Value)]) -> Vec<Option<&'m str>> {
    let mut names = vec![None; program.value_count()];
    let emitter = Emitter::new(program, "");
    for &(name, value) in named {
        for value in emitter.unrounded(value).into_iter().chain([value]) {
            names[value.0].get_or_insert(name);
        }
    }
    names
}

fn data_values(program: &Program) -> Vec<bool> {
    let mut is_data: Vec<_> =
        (0..program.value_count()).map(|value| !program.is_constant(Value(value))).collect();
    for inst in program.instructions.iter().filter(|inst| !inst.inputs.is_empty()) {
        is_data[inst.output.0] = inst.inputs.iter().any(|input| is_data[input.0]);
    }
    is_data
}

impl<'m> Probe<'m> {
    /// The number of tokens after the step.
    pub fn total(&self) -> usize {
        self.past + self.rows
    }

    pub fn value(&self, name: &str) -> Option<Value> {
        self.values.get(name).copied()
    }

    pub fn name(&self, value: Value) -> Option<&'m str> {
        self.names[value.0]
    }

    /// The elements of the model's value of this name, if they were folded.
    pub fn known(&self, name: &str) -> Option<&Tensor> {
        self.program.known(self.value(name)?)
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        self.program.ty(value).shape()
    }

    pub fn is_data(&self, value: Value) -> bool {
        self.is_data[value.0]
    }

    /// Whether it is one of the model's past inputs.
    pub fn is_past(&self, value: Value) -> bool {
        is_past(&self.program, value)
    }

    pub fn producer(&self, value: Value) -> Option<&Instruction> {
        self.program.producer(value).map(|at| &self.program.instructions[at])
    }

    /// The position of the node that made `value`.
    pub fn node_of(&self, value: Value) -> usize {
        self.ends.partition_point(|&end| end <= value.0)
    }

    /// The elements of a value that is not [data](Self::is_data). An operator may have left its mask to the run.
    pub fn evaluate(&self, value: Value) -> Result<Tensor> {
        if let Some(known) = self.program.known(value) {
            return Ok(known.clone());
        }
        let (is_needed, mut results) = (self.program.live_values([value]), HashMap::default());
        for inst in self.program.instructions.iter().filter(|inst| is_needed[inst.output.0]) {
            let inputs =
                inst.inputs.iter().map(|input| self.program.known(*input).unwrap_or_else(|| &results[input]));
            let result = reference::evaluate(&inst.op, &Vec::from_iter(inputs))?;
            results.insert(inst.output, result);
        }
        Ok(results[&value].clone())
    }
}
