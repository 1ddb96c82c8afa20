//! Recognises attention over a growing concatenation, and replaces it with attention over a cache.
//!
//! It is matched in a probe's primitives, where an exporter's loose nodes, MultiHeadAttention and ONNX's Attention all
//! look alike. No order of reshapes is expected: numbered elements are sent through them, to see where each ends up.

use super::SPAN;
use super::editor::{Editor, call, cast};
use super::grown::Grown;
use super::mask::Mask;
use super::moves::Moved;
use super::probe::Probe;
use super::probes::Probes;
use super::scores::Scores;
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::operators::internal;
use crate::frontend::{Model, Node};
use crate::ir::{CacheShape, Instruction, Op, Value};

/// Replaces every attention of `model` whose values are those of a past input, followed by new ones.
pub(super) fn replace_all(model: &Model, probes: &Probes<'_>, editor: &mut Editor) -> Result<()> {
    // A probe with no past shows less, so it is traced only if it has to stand for the others with several tokens.
    let traced = probes.all()[1..].iter().filter(|probe| probe.past > 0);
    let found = Vec::from_iter(
        [probes.small()].into_iter().chain(traced).map(|probe| (probe, value_products(probe))),
    );
    let layers = found[0].1.len();
    ensure!(
        found.iter().all(|(_, products)| products.len() == layers),
        "its layers change with the text's length"
    );
    for layer in 0..layers {
        let position = probes.small().node_of(found[0].1[layer].output);
        let traces = found.iter().map(|(probe, products)| Trace::of(model, probe, products[layer]));
        let replaced = traces.collect::<Result<Vec<_>>>().and_then(|traces| replace(&traces, probes, editor));
        replaced.context(|| model.nodes[position].describe())?;
    }
    Ok(())
}

/// Whether a token attends to a later one.
pub(super) fn looks_ahead(probe: &Probe<'_>) -> bool {
    value_products(probe).into_iter().any(|product| {
        Scores::behind(probe, product.inputs[0]).is_ok_and(|scores| scores.bias.shows_later_keys())
    })
}

/// The products with values from a past input. Each follows one with keys, as its trace will confirm.
fn value_products<'p>(probe: &'p Probe<'_>) -> Vec<&'p Instruction> {
    let reads_past =
        |inst: &&Instruction| matches!(inst.op, Op::MatMul { .. }) && Grown::of(probe, inst).is_some();
    let products = Vec::from_iter(probe.program.instructions.iter().filter(reads_past));
    products.chunks(2).map(|pair| pair[pair.len() - 1]).collect()
}

/// One attention in one probe.
struct Trace<'p> {
    probe: &'p Probe<'p>,
    /// The position of the node that has the second product, and that node.
    node: (usize, &'p Node),
    keys: Grown<'p>,
    values: Grown<'p>,
    scores: Scores<'p>,
    heads: usize,
}

impl<'p> Trace<'p> {
    fn of(model: &'p Model, probe: &'p Probe<'p>, product: &'p Instruction) -> Result<Self> {
        let scores = Scores::behind(probe, product.inputs[0])?;
        let (Some(keys), Some(values)) = (Grown::of(probe, scores.product), Grown::of(probe, product)) else {
            return Err(invalid!("its keys are not a past input followed by new ones"));
        };
        ensure!(
            keys.is_kept(probe) && values.is_kept(probe),
            "it does not hand on all its keys and values after {} tokens",
            probe.total()
        );
        let heads = probe.program.ty(scores.product.output).elements() / (probe.rows * probe.total());
        let position = probe.node_of(product.output);
        Ok(Self { probe, node: (position, &model.nodes[position]), keys, values, scores, heads })
    }

    /// What must be the same in every probe.
    fn signature(&self) -> impl PartialEq {
        let query = Moved::of(self.probe, self.scores.product.inputs[0]);
        let factors = [self.scores.scale, query.factor, self.keys.all.factor, self.values.all.factor];
        (self.node.0, self.heads, self.keys.shape, self.values.shape, factors, self.scores.softcap)
    }

    /// Adds `value`, which has `[heads, size]` for each new token, as `[1, heads, rows, size]`. Also returns the factor
    /// that it lacks.
    fn add_heads(
        &self,
        value: Value,
        [heads, size]: [usize; 2],
        editor: &mut Editor,
    ) -> Result<(String, f32)> {
        let moved = Moved::from_named(self.probe, value);
        let swaps = swaps_outer_axes(self.probe, &moved, [heads, self.probe.rows, size])?;
        let (Some(name), Some(swaps)) = (self.probe.name(moved.source), swaps) else {
            return Err(invalid!("its queries, keys or values are not made by a node of their own"));
        };
        let (heads, size) = (heads as i64, size as i64);
        let name = editor.reshape(name, &if swaps { [1, -1, heads, size] } else { [1, heads, -1, size] })?;
        Ok((if swaps { editor.add(swap_heads(&name)) } else { name }, moved.factor))
    }

    /// Makes `result`, which is `[1, heads, rows, size]`, the node's output `name`.
    fn add_output(&self, result: String, name: &str, probes: &Probes<'_>, editor: &mut Editor) -> Result<()> {
        let output = self.probe.value(&self.node.1.outputs[0]).ok_or_else(|| invalid!("it has no output"))?;
        let moved = Moved::of(self.probe, output);
        let is_result = moved.source == self.values.product.output && moved.factor == 1.0;
        let swaps =
            swaps_outer_axes(self.probe, &moved, [self.probe.rows, self.heads, self.values.shape[1]])?;
        ensure!(is_result && swaps.is_some(), "it does more than attend");
        let result = if swaps == Some(true) { editor.add(swap_heads(&result)) } else { result };
        let result = editor.reshape(&result, &probes.open_shape(name))?;
        editor.define(name, cast(&result, self.probe.program.ty(output).dtype()));
        Ok(())
    }
}

fn swap_heads(x: &str) -> Node {
    call("Transpose", &[x]).attribute("perm", [0, 2, 1, 3])
}

/// Whether a value of this shape has the elements of its source with the first two axes swapped. `None` if it has them
/// neither so nor in their own order.
fn swaps_outer_axes(
    probe: &Probe<'_>,
    moved: &Moved<'_>,
    [outer, inner, size]: [usize; 3],
) -> Result<Option<bool>> {
    let (numbers, len) = (moved.numbers(probe)?, outer * inner * size);
    let numbers = numbers.values::<i64>()?.iter().map(|&number| number as usize);
    let swapped = |at: usize| (at / size % inner * outer + at / size / inner) * size + at % size;
    Ok(match probe.program.ty(moved.source).elements() == len {
        true if numbers.clone().eq(0..len) => Some(false),
        true if numbers.eq((0..len).map(swapped)) => Some(true),
        _ => None,
    })
}

/// `traces` has the attention in each probe, starting with the small one and the full one.
fn replace(traces: &[Trace<'_>], probes: &Probes<'_>, editor: &mut Editor) -> Result<()> {
    let (small @ Trace { probe, keys, values, scores, heads, .. }, mask) =
        (&traces[0], Mask::of(&traces[1].scores.bias));
    for trace in traces {
        ensure!(trace.signature() == small.signature(), "it changes with the text's length");
        ensure!(
            mask.explains(&trace.scores.bias),
            "its mask for {} tokens after {} is not causal, with a window or a bias for each key",
            trace.probe.rows,
            trace.probe.past
        );
    }
    let ([key_heads, key_size], [value_heads, value_size]) = (keys.shape, values.shape);
    ensure!(
        key_heads == value_heads
            && keys.is_grouped(probe, *heads, false)?
            && values.is_grouped(probe, *heads, true)?,
        "its heads do not share keys and values in groups of neighbours"
    );

    let output = editor.retire(small.node.0);
    let (query, query_factor) = small.add_heads(scores.product.inputs[0], [*heads, key_size], editor)?;
    let (key, key_factor) = small.add_heads(keys.new, keys.shape, editor)?;
    let (value, value_factor) = small.add_heads(values.new, values.shape, editor)?;
    ensure!(value_factor * values.all.factor == 1.0, "its values are scaled");
    let (shape, dtype) =
        (CacheShape { key_heads, key_size, value_size }, probe.program.ty(keys.all.source).dtype());
    let [cache, updated] = editor.add_cache(shape, dtype, probes.full().total())?;
    editor.define(&updated, call(internal::CACHE_APPEND, &[&cache, SPAN, &key, &value]));

    let bias = mask.key_bias()?.map(|bias| editor.constant(bias)).unwrap_or_default();
    let scale = scores.scale * query_factor * key_factor * keys.all.factor;
    let mut attend = call(internal::CACHE_ATTENTION, &[&query, &updated, SPAN, &bias])
        .attribute("value_size", value_size as i64)
        .attribute("scale", scale);
    attend.attributes.extend(scores.softcap.map(|cap| ("softcap".to_owned(), cap.into())));
    attend.attributes.extend(mask.window.map(|window| ("window".to_owned(), (window as i64).into())));
    small.add_output(editor.add(attend), &output, probes, editor)
}
