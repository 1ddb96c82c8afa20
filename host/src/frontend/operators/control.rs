//! Control flow, as far as one plan can hold it. The rest runs [between segments](crate::passes::partition).

use std::sync::Arc;

use foldhash::HashMap;

use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Context, Result, ensure, unsupported};
use crate::frontend::Subgraph;
use crate::ir::{Guard, Op, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Definition] = &[
    define("ConcatFromSequence", between_segments),
    define("If", branch),
    define("Loop", between_segments),
    define("Optional", between_segments),
    define("OptionalGetElement", between_segments),
    define("OptionalHasElement", between_segments),
    define("Scan", between_segments),
    define("SequenceAt", between_segments),
    define("SequenceConstruct", between_segments),
    define("SequenceEmpty", between_segments),
    define("SequenceErase", between_segments),
    define("SequenceInsert", between_segments),
    define("SequenceLength", between_segments),
    define("SequenceMap", between_segments),
    define("SplitToSequence", between_segments),
];

fn between_segments(_: &mut Call<'_>) -> Result<Value> {
    Err(unsupported!("it runs between a model's segments, and a training step must be one plan"))
}

/// With a known condition, this is just the branch that is taken. Otherwise both are predicated.
fn branch(c: &mut Call<'_>) -> Result<Value> {
    let condition = c.input(0)?;
    let ty = c.ty(condition);
    ensure!((ty.dtype(), ty.elements()) == (DType::Bool, 1), "the condition is {ty}, not one bool");
    let [yes, no] = ["then_branch", "else_branch"].map(|name| c.required::<Arc<Subgraph>>(name));
    let (yes, no) = (yes?, no?);

    let mut outputs = match c.program.known(condition) {
        Some(known) => inline(c, if known.bytes() == [0] { &no } else { &yes })?,
        None => {
            let condition = c.reshape(condition, [])?;
            let (yes, no) = (predicated(c, &yes, condition, true)?, predicated(c, &no, condition, false)?);
            let select = |(yes, no): (Value, Value)| {
                if c.ty(yes) != c.ty(no) {
                    return Err(unsupported!("one plan cannot give both {} and {}", c.ty(yes), c.ty(no)));
                }
                c.select(condition, yes, no)
            };
            yes.into_iter().zip(no).map(select).collect::<Result<_>>()?
        }
    };
    ensure!(!outputs.is_empty(), "a branch has no outputs");
    c.node.further_outputs = outputs.split_off(1);
    Ok(outputs[0])
}

/// Spells out a branch whose kernels run only if `condition` has the value `runs_if`.
fn predicated(c: &mut Call<'_>, graph: &Subgraph, condition: Value, runs_if: bool) -> Result<Vec<Value>> {
    let (first_value, first_instruction) = (c.program.value_count(), c.program.instructions.len());
    let outputs = inline(c, graph)?;
    if c.program.instructions[first_instruction..]
        .iter()
        .any(|inst| matches!(inst.op, Op::Custom(_) | Op::DrawCounter))
    {
        return Err(unsupported!("custom and random operators cannot be predicated"));
    }
    let values = Value(first_value)..Value(c.program.value_count());
    c.program.guards.push(Guard { values, condition, runs_if });
    Ok(outputs)
}

fn inline(c: &mut Call<'_>, graph: &Subgraph) -> Result<Vec<Value>> {
    let mut values: HashMap<&str, Value> = c.node.captures().collect();
    for node in &graph.nodes {
        let inputs = node.inputs.iter().chain(&node.captures).map(|name| values.get(name.as_str()).copied());
        let outputs =
            node.expand(c.program, c.node.dialect, &Vec::from_iter(inputs)).context(|| node.describe())?;
        let names = node.outputs.iter().map(String::as_str);
        values.extend(names.zip(outputs).filter(|(name, _)| !name.is_empty()));
    }
    Ok(graph.outputs.iter().map(|output| values[output.name.as_str()]).collect())
}
