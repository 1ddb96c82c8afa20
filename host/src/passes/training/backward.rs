//! The backward pass: takes a gradient from the loss, through the instructions in reverse, to the weights.

use std::collections::{HashMap, HashSet};

use super::loss::Seed;
use crate::error::{Context, Result, unsupported};
use crate::ir::{Binary, Emitter, Function, Instruction, Op, Program, Reduction, Unary, Value, ViewOp};
use crate::passes::gradient;
use crate::passes::gradient::{Accumulator, Backward, Contribution};

/// Emits the gradient of each of `weights`, and no gradient that those do not need. `describe` names the node that a
/// value came from.
pub fn gradients(
    program: &mut Program,
    seed: &Seed,
    weights: &[Value],
    detached: &[Value],
    describe: &dyn Fn(Value) -> String,
) -> Result<Vec<Value>> {
    let varying = varying_with(program, weights, detached);
    let originals = repeated_views(program, &varying);
    let original = |value: Value| originals.get(&value).copied().unwrap_or(value);
    let mut accumulators: HashMap<Value, Accumulator> = HashMap::new();
    accumulators
        .entry(original(seed.source))
        .or_default()
        .add(&mut gradient_emitter(program, seed.source), Contribution::Whole(seed.gradient))?;
    for inst in program.instructions.clone().iter().rev() {
        let Instruction { op, inputs, output } = inst;
        let Some(accumulator) = accumulators.remove(output) else { continue };
        if program.guards.iter().any(|guard| guard.values.contains(output)) && varying.contains(output) {
            let origin = describe(*output);
            return Err(unsupported!(
                "{origin} branches on data, and so has no gradient; freeze the weights in and before it"
            ));
        }
        let is_norm = is_root_of_norm(program, inst);
        let subject = || format!("the gradient of {}", describe(*output));
        let mut e = gradient_emitter(program, *output);
        let gradient = accumulator.total(&mut e, *output).context(subject)?;
        let mut end = 0;
        for (position, &input) in inputs.iter().enumerate() {
            let start = end;
            if let Op::Concat { axis } = *op {
                end += e.shape(input)[axis];
            }
            if !varying.contains(&input) {
                continue;
            }
            let back = Backward { inputs, output: *output, gradient, position, start };
            let mut contribution = gradient::of(&mut e, op, back).context(subject)?.ok_or_else(|| {
                let origin = describe(*output);
                unsupported!("{origin} has no gradient, yet lies between a trainable weight and the loss; freeze the weights before it")
            })?;
            if let (Contribution::Whole(gradient), true) = (&mut contribution, is_norm) {
                let is_nonzero = e.with_float(Binary::NotEqual, input, 0.0)?;
                *gradient = gradient::masked(&mut e, is_nonzero, *gradient)?;
            }
            accumulators.entry(original(input)).or_default().add(&mut e, contribution)?;
        }
    }
    let gradient_of = |&weight: &Value| {
        accumulators.remove(&weight).unwrap_or_default().total(&mut gradient_emitter(program, weight), weight)
    };
    weights.iter().map(gradient_of).collect()
}

fn gradient_emitter(program: &mut Program, of: Value) -> Emitter<'_> {
    let name = format!("{} gradient", program.name(of));
    Emitter::new(program, name)
}

/// For each view that repeats an earlier one, that one. A loop over `x[i, t]` then has one gradient for `x[i]`.
fn repeated_views(program: &Program, varying: &HashSet<Value>) -> HashMap<Value, Value> {
    let mut firsts = HashMap::<(Value, &ViewOp), Value>::new();
    let mut originals = HashMap::new();
    for inst in program.instructions.iter().filter(|inst| varying.contains(&inst.output)) {
        if let Op::View(view) = &inst.op {
            let source = originals.get(&inst.inputs[0]).copied().unwrap_or(inst.inputs[0]);
            originals.insert(inst.output, *firsts.entry((source, view)).or_insert(inst.output));
        }
    }
    originals
}

/// Whether the instruction takes the root of a sum of powers, as a norm or a standard deviation does. At zero PyTorch
/// gives those a slope of 0, where the chain rule would multiply infinity by 0.
fn is_root_of_norm(program: &Program, inst: &Instruction) -> bool {
    let is_root = match inst.op {
        Op::Map(Function::Unary(Unary::Sqrt)) => true,
        Op::Map(Function::Binary(Binary::Pow)) => program
            .known(inst.inputs[1])
            .is_some_and(|exponents| exponents.iter_f64().all(|exponent| 0.0 < exponent && exponent < 1.0)),
        _ => false,
    };
    if !is_root {
        return false;
    }
    let mut value = inst.inputs[0];
    while let Some(at) = program.producer(value) {
        value = match (&program.instructions[at].op, &program.instructions[at].inputs[..]) {
            (Op::View(_) | Op::Reduce { reduction: Reduction::Sum | Reduction::Mean, .. }, &[x]) => x,
            (Op::Map(Function::Binary(Binary::Pow)), _) => return true,
            (Op::Map(Function::Binary(Binary::Mul)), &[a, b]) if a == b => return true,
            (Op::Map(Function::Binary(Binary::Mul)), &[factor, x]) if program.is_constant(factor) => x,
            (Op::Map(Function::Binary(Binary::Mul | Binary::Div)), &[x, _]) => x,
            _ => return false,
        };
    }
    false
}

/// The floats that depend on `weights` through floats alone, and through none of `detached`. No gradient passes a cast
/// from floats of another type, or quantisation, so those count too, and a weight before them is refused.
fn varying_with(program: &Program, weights: &[Value], detached: &[Value]) -> HashSet<Value> {
    let detached: HashSet<_> = detached.iter().collect();
    let mut varying: HashSet<_> = weights.iter().copied().collect();
    for inst in &program.instructions {
        let dtype = program.ty(inst.output).dtype();
        let passes_on = |input: &Value| {
            let is_quantized = matches!(inst.op, Op::Quantized(_)) || program.ty(*input).dtype().is_integer();
            varying.contains(input) && (dtype.is_float() || (dtype.is_integer() && is_quantized))
        };
        if !detached.contains(&inst.output) && inst.inputs.iter().any(passes_on) {
            varying.insert(inst.output);
        }
    }
    varying
}
