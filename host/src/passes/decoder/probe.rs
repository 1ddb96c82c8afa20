//! A decoder spelt out for one place in a text. Whatever follows from that place alone, such as masks and positions,
//! is folded to a constant, so comparing probes shows how the graph depends on it.

use foldhash::HashMap;

use super::group_query;
use super::ports::{Ports, past_type};
use crate::error::Result;
use crate::frontend::operators::Operator;
use crate::frontend::{Model, Node};
use crate::ir::{ConstantFolder, FoldCache, Instruction, Program, Value, reference};
use crate::passes::specialize::{IndexedModel, Origins};
use crate::tensor::{Tensor, TensorType};

/// Makes the probes of one model, which share what is folded from its weights.
pub(super) struct Prober<'m> {
    pub model: &'m Model,
    indexed: IndexedModel,
    numbers: HashMap<&'m str, usize>,
    folder: ConstantFolder,
    folds: FoldCache,
}

pub(super) struct Probe<'m> {
    /// The number of earlier tokens.
    pub past: usize,
    /// The number of new tokens.
    pub rows: usize,
    pub program: Program,
    /// The outputs that are the next step's past.
    pub presents: Vec<Value>,
    pasts: Vec<Value>,
    numbers: &'m HashMap<&'m str, usize>,
    origins: Origins,
    /// By value, whether it depends on the tokens or the cache.
    is_data: Vec<bool>,
    /// By value, its first name in the model.
    names: Vec<Option<&'m str>>,
}

impl<'m> Prober<'m> {
    pub fn new(model: &'m Model, folder: ConstantFolder) -> Self {
        let (indexed, numbers) = IndexedModel::with_numbers(model);
        Self { model, indexed, numbers, folder, folds: FoldCache::default() }
    }

    pub fn probe(&self, ports: &Ports, past: usize, rows: usize) -> Result<Probe<'_>> {
        let mut program = Program::new(self.folder.clone().with_cache(self.folds.begin_program()));
        let types = self.input_types(ports, past, rows, &mut program)?;
        // The model's inputs are the program's first values.
        let pasts: Vec<_> = ports.pasts.iter().map(|past| Value(self.numbers[past.name()])).collect();
        // No past is as good as an empty one, whose heads may be of an unknown size.
        let drops_pasts = past == 0 && ports.has_open_sizes();
        let expand_node = |operator: &Operator,
                           node: &Node,
                           program: &mut Program,
                           inputs: &[Option<Value>],
                           outputs: &mut Vec<Value>| {
            if group_query::is_one(node) {
                outputs.extend(group_query::stand_in(node, program, inputs, past + rows)?);
                Ok(())
            } else if drops_pasts && node.op_type.ends_with("Attention") {
                let inputs = inputs.iter().map(|input| input.filter(|input| !pasts.contains(input)));
                operator.expand(node, program, &Vec::from_iter(inputs), outputs)
            } else {
                operator.expand(node, program, inputs, outputs)
            }
        };
        let origins = self.indexed.expand_with(&self.model.nodes, &types, &mut program, expand_node)?;
        let presents =
            ports.presents.iter().map(|name| origins.values[self.numbers[name.as_str()]]).collect();
        let (is_data, names, numbers) =
            (data_values(&program), self.first_names(&program, &origins), &self.numbers);
        Ok(Probe { past, rows, program, presents, pasts, numbers, origins, is_data, names })
    }

    /// The name of a half-precision value also stands for the float32 one that it was rounded from.
    fn first_names(&self, program: &Program, origins: &Origins) -> Vec<Option<&'m str>> {
        let mut named = Vec::from_iter(self.numbers.iter().filter(|(name, _)| !name.is_empty()));
        named.sort_unstable_by_key(|&(_, number)| number);
        let mut names = vec![None; program.value_count()];
        for (&name, &number) in named {
            let value = origins.values[number];
            for value in program.unrounded(value).into_iter().chain([value]) {
                names[value.0].get_or_insert(name);
            }
        }
        names
    }

    /// Pins the inputs that follow from the place.
    fn input_types(
        &self,
        ports: &Ports,
        past: usize,
        rows: usize,
        program: &mut Program,
    ) -> Result<Vec<TensorType>> {
        let mut types = vec![ports.tokens_type(rows)?; self.model.inputs.len()];
        for input in &ports.pasts {
            types[self.numbers[input.name()]] = past_type(input, past)?;
        }
        for (input, role) in &ports.derived {
            program.pinned.push((self.numbers[input.name()], role.value(input, past, rows)?));
        }
        Ok(types)
    }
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
        self.numbers.get(name).filter(|_| !name.is_empty()).map(|&number| self.origins.values[number])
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
        self.pasts.contains(&value)
    }

    pub fn producer(&self, value: Value) -> Option<&Instruction> {
        self.program.producer(value).map(|at| &self.program.instructions[at])
    }

    /// The position of the node that made `value`.
    pub fn node_of(&self, value: Value) -> usize {
        self.origins.node_of(value)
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
