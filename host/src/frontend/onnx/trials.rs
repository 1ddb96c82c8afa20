//! The facts of a node's outputs where its inputs' shapes are not fixed, found by trying the IR's shape rules on it.
//!
//! Each symbol and each unknown length among the inputs is a variable. We look for lengths of the variables at which
//! the node is valid, change them one at a time, and state what holds in every trial. This is done for each node by
//! itself, where an output's length is a copy, a broadcast or a steadily growing function of the inputs'. Across a
//! whole model it could be any function, and no number of trials would settle it.

use std::collections::BTreeSet;

use super::facts::{Fact, fixed_length, output_types};
use crate::frontend::operators::{Attribute, Dialect};
use crate::frontend::{Dim, Node};
use crate::ir::{Function, Op, reference};
use crate::tensor::{DType, RANK_LIMIT, Tensor, TensorType};

/// The operators that clamp or round a length in ways that trials may miss: a Slice follows its input up to its own
/// end, which may be anywhere. They keep the element type and the rank of their first input.
const PIECEWISE: [&str; 5] = ["DynamicSlice", "Resize", "Slice", "Split", "Upsample"];

/// Lengths to give all the variables at first: one with many divisors, one that broadcasts, and one for wide kernels.
const FIRST_LENGTHS: [usize; 3] = [36, 1, 252];

/// Lengths are stated only for a node with at most so many variables, and so many [numbers](Trials::numbers).
const SEARCH_LIMIT: usize = 16;

/// Nor are they for one with a larger attribute than this, such as a stride that no trial could step over.
const ATTRIBUTE_LIMIT: usize = 1 << 12;

/// `None` unless at least the ranks are certain.
pub(super) fn outputs(dialect: Dialect, node: &Node, inputs: &[Option<Fact>]) -> Option<Vec<Fact>> {
    if PIECEWISE.contains(&node.op_type.as_str()) {
        let input = inputs.first()?.as_ref()?;
        return Some(vec![of_rank(input.dtype(), input.lengths().len()); node.outputs.len()]);
    }
    let trials = Trials::new(dialect, node, inputs);
    let types = match trials.first_valid() {
        Some(first) if trials.is_conclusive => return trials.agreed_facts(first),
        Some(first) => first.outputs,
        None => types_with_stand_ins(dialect, node, inputs)?,
    };
    Some(types.iter().map(|ty| of_rank(ty.dtype(), ty.rank())).collect())
}

fn of_rank(dtype: DType, rank: usize) -> Fact {
    Fact::new(dtype, vec![None; rank])
}

/// One length of each variable at which the node is valid, and what it then makes.
struct Trial {
    lengths: Vec<usize>,
    outputs: Vec<TensorType>,
}

struct Trials<'a> {
    dialect: Dialect,
    node: &'a Node,
    inputs: &'a [Option<Fact>],
    /// For each variable, its symbol if it has one.
    variables: Vec<Option<Dim>>,
    /// The variable of each axis whose length is not fixed, for one input after another.
    axes: Vec<usize>,
    /// The lengths that the node may treat specially: 1, those of its inputs, and its attributes.
    numbers: Vec<usize>,
    is_conclusive: bool,
}

impl<'a> Trials<'a> {
    fn new(dialect: Dialect, node: &'a Node, inputs: &'a [Option<Fact>]) -> Self {
        let mut variables = Vec::new();
        let mut axes = Vec::new();
        let mut numbers = BTreeSet::from([1]);
        let groups =
            if let Some(&Attribute::Int(groups)) = node.attribute_named("group") { groups } else { 1 };
        for length in inputs.iter().flatten().flat_map(Fact::lengths) {
            if let Some(len) = fixed_length(&length) {
                // A convolution's weights have the channels of only one group.
                numbers.extend([len, len.saturating_mul(groups as usize)]);
                continue;
            }
            let seen =
                variables.iter().take(SEARCH_LIMIT).position(|other| length.is_some() && *other == length);
            axes.push(seen.unwrap_or(variables.len()));
            if seen.is_none() {
                variables.push(length);
            }
        }
        let attributes = node.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Ints(list) => usize::try_from(*list.iter().max()?).ok(),
            _ => None,
        });
        numbers.extend(attributes.clone());
        numbers.remove(&0);
        // STFT's stride is an input, so no trial knows how far to step.
        let is_conclusive = variables.len().max(numbers.len()) <= SEARCH_LIMIT
            && attributes.max() <= Some(ATTRIBUTE_LIMIT)
            && node.op_type != "STFT";
        let numbers = numbers.into_iter().take(SEARCH_LIMIT).collect();
        Self { dialect, node, inputs, variables, axes, numbers, is_conclusive }
    }

    fn run(&self, lengths: Vec<usize>) -> Option<Trial> {
        let mut varying = self.axes.iter().map(|&variable| lengths[variable]);
        let mut inputs = self.inputs.to_vec();
        for input in inputs.iter_mut().flatten() {
            if let Fact::Symbolic(dtype, known) = input {
                let shape: Option<Vec<_>> =
                    known.iter().map(|len| fixed_length(len).or_else(|| varying.next())).collect();
                *input = Fact::Fixed(TensorType::new(*dtype, shape?).ok()?);
            }
        }
        Some(Trial { outputs: output_types(self.dialect, self.node, &inputs)?, lengths })
    }

    /// Each way to give one variable another length, where `choices` lists those for its present one.
    fn changes_of(&self, lengths: &[usize], choices: impl Fn(usize) -> Vec<usize>) -> Vec<Vec<usize>> {
        let mut changes = Vec::new();
        for variable in 0..lengths.len().min(SEARCH_LIMIT) {
            for choice in choices(lengths[variable]) {
                let mut changed = lengths.to_vec();
                changed[variable] = choice;
                changes.push(changed);
            }
        }
        changes
    }

    /// Tries one length for all the variables, or for all but one that must match a number of the node's.
    fn first_valid(&self) -> Option<Trial> {
        FIRST_LENGTHS.iter().chain(&self.numbers).find_map(|&len| {
            let uniform = vec![len; self.variables.len()];
            self.run(uniform.clone()).or_else(|| {
                self.changes_of(&uniform, |_| self.numbers.clone())
                    .into_iter()
                    .find_map(|changed| self.run(changed))
            })
        })
    }

    /// What `first` and the trials around it agree on.
    fn agreed_facts(&self, first: Trial) -> Option<Vec<Fact>> {
        // Doubling keeps a length's divisors, adding a stride passes a window's step, and 1 yields to a broadcast.
        let mut changes = self.changes_of(&first.lengths, |len| {
            self.numbers
                .iter()
                .flat_map(|&number| [number, len.saturating_add(number)])
                .chain([2 * len])
                .collect()
        });
        // Variables that must be equal can only change together.
        for &shared in BTreeSet::from_iter(&first.lengths) {
            changes
                .push(first.lengths.iter().map(|&len| if len == shared { 2 * len } else { len }).collect());
        }
        let others: Vec<_> = changes.into_iter().filter_map(|lengths| self.run(lengths)).collect();
        let fact = |(output, ty): (usize, &TensorType)| {
            if others.iter().any(|trial| trial.outputs[output].rank() != ty.rank()) {
                return None;
            }
            let length =
                |axis| self.agreed_length(&first, &others, |trial| trial.outputs[output].shape()[axis]);
            Some(Fact::new(ty.dtype(), (0..ty.rank()).map(length).collect()))
        };
        first.outputs.iter().enumerate().map(fact).collect()
    }

    /// The symbol or the number that an output's length is in every trial, unless that could be a coincidence.
    fn agreed_length(
        &self,
        first: &Trial,
        others: &[Trial],
        length: impl Fn(&Trial) -> usize,
    ) -> Option<Dim> {
        let len = length(first);
        let is_constant = others.iter().all(|trial| length(trial) == len);
        // The variables that the length might be a copy of.
        let sources: Vec<_> =
            (0..self.variables.len()).filter(|&variable| first.lengths[variable] == len).collect();
        let mut followed = sources
            .iter()
            .filter(|&&variable| others.iter().all(|trial| trial.lengths[variable] == length(trial)));
        match (followed.next(), followed.next()) {
            (Some(&variable), None) if !is_constant => self.variables[variable].clone(),
            // Two sources might be broadcast together, and then neither one alone changes the length.
            (None, _) if is_constant && sources.len() < 2 => Some(Dim::Fixed(len)),
            _ => None,
        }
    }
}

/// The types of the outputs of a node whose shapes depend on values that only a run has, as a Reshape's may. Only their
/// ranks hold, since those depend on how many lengths or axes are listed, and not on which.
fn types_with_stand_ins(dialect: Dialect, node: &Node, inputs: &[Option<Fact>]) -> Option<Vec<TensorType>> {
    // Ones are valid as lengths, and 0, 1, 2 as axes.
    let fills: [fn(usize) -> i64; 2] = [|_| 1, |position| position as i64];
    fills.into_iter().find_map(|fill| {
        let mut stand_ins = inputs.to_vec();
        for (position, input) in stand_ins.iter_mut().enumerate() {
            let Some(input) = input else { continue };
            let mut shape = vec![1; input.lengths().len()];
            let is_list =
                (position > 0 || inputs.len() == 1) && shape.len() == 1 && input.dtype().is_integer();
            if is_list {
                shape[0] = *input.shape()?.first().filter(|len| (1..=2 * RANK_LIMIT).contains(len))?;
            }
            let integers = Tensor::from_fn(shape, fill).ok()?;
            let cast = reference::evaluate(&Op::Map(Function::Cast(input.dtype())), &[&integers]);
            *input = Fact::Constant(cast.ok()?.into());
        }
        output_types(dialect, node, &stand_ins)
    })
}
