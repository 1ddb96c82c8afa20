//! Makes a decoder of a model: a graph that appends to a cache in place, so that one plan serves every position.
//!
//! The model is [probed](probe) at several places in a text. Each attention over a past input is then replaced with one
//! over a cache, and whatever else the graph computes from the past's length is made to [follow](positions) the cache's.
//! A model that does not fit is refused with the cause.

mod attention;
mod editor;
pub(crate) mod graphs;
mod group_query;
mod grown;
mod inputs;
mod mask;
mod moves;
mod ports;
mod positions;
mod probe;
mod probes;
mod scores;

use editor::Editor;
pub(crate) use ports::{Ports, past_type};
use probe::Prober;
use probes::{Probes, Steps};

use super::{control_flow, simplify};
use crate::error::{Context, Result, ensure};
use crate::frontend::Model;
use crate::ir::{CacheShape, ConstantFolder};
use crate::limits;
use crate::tensor::TensorType;

/// The first input: the new tokens, as int64 in `[1, ROWS]`.
const TOKENS: &str = "anabranch.tokens";
/// The second: how many tokens the caches hold before the step and after it, as int64. Any further rows are padding.
const SPAN: &str = "anabranch.span";
/// The one dimension that is left open.
pub(crate) const ROWS: &str = "rows";

/// A model whose past and present have become caches.
#[derive(Debug)]
pub(crate) struct Decoder {
    model: Model,
    logits: String,
    pub caches: Vec<Cache>,
    /// The most tokens that the caches and the model's tables of positions have room for.
    pub capacity: usize,
    pub vocabulary: usize,
    /// Whether it takes only one token at a time.
    pub takes_one_token: bool,
    /// Whether it has logits for each of the tokens, and not only for the last.
    pub has_all_logits: bool,
}

/// The keys and values of one layer.
#[derive(Debug)]
pub(crate) struct Cache {
    input: String,
    output: String,
    pub shape: CacheShape,
    pub ty: TensorType,
}

/// Finds the model's ports, and simplifies it in place. What is folded from weights now is one constant in all the graphs
/// that are made of it.
pub(crate) fn prepare(model: &mut Model) -> Result<Ports> {
    let mut ports = Ports::of(model)?;
    inputs::fix_switches(model, &mut ports)?;
    control_flow::normalize(model)?;
    simplify::for_compiling(model, folder_for(model), true)?;
    Ok(ports)
}

fn folder_for(model: &Model) -> ConstantFolder {
    let weight_bytes = model.weights.iter().map(|(_, weight)| weight.ty().bytes() as u64).sum();
    ConstantFolder::new(limits::folded_bytes(weight_bytes))
}

impl Decoder {
    /// A decoder of a [prepared](prepare) model, for at most `capacity` tokens. It notes in `ports` what it finds
    /// out about them, even if it then fails.
    pub fn of(model: &Model, ports: &mut Ports, capacity: usize) -> Result<Self> {
        let prober = Prober::new(model, folder_for(model));
        if ports.has_open_sizes() {
            // With an empty past, the presents have the sizes of the new keys and values.
            let probe = prober.probe(ports, 0, 1)?;
            ports.fix_sizes(|present| probe.shape(probe.value(present)?).last().copied());
        }
        let room = longest_text(&prober, ports, capacity.max(Probes::LEAST_CAPACITY));
        let rewrite = |ports: &Ports, steps| Self::rewrite(&prober, ports, room, steps);
        let decoder = if ports.takes_one_token() {
            rewrite(ports, Steps::Single)
        } else {
            rewrite(ports, Steps::Any).or_else(|cause| {
                let decoder = rewrite(ports, Steps::SingleAfterPrompt).or_else(|cause| {
                    ports.may_need_one_token |= is_traced_for_one_token(&prober, ports);
                    if ports.may_need_one_token { rewrite(ports, Steps::Single) } else { Err(cause) }
                });
                // The first failure tells the most.
                decoder.map_err(|_| cause)
            })
        };
        decoder.map(|decoder| Self { capacity: capacity.min(room), ..decoder })
    }

    fn rewrite(prober: &Prober<'_>, ports: &Ports, capacity: usize, steps: Steps) -> Result<Self> {
        let (model, logits) = (prober.model, &ports.logits);
        let (probes, mut editor) =
            (Probes::new(prober, ports, capacity, steps)?, Editor::new(model.clone(), ""));
        for (position, node) in model.nodes.iter().enumerate().filter(|(_, node)| group_query::is_one(node)) {
            group_query::replace(node, position, &probes, &mut editor).context(|| node.describe())?;
        }
        attention::replace_all(model, &probes, &mut editor)?;
        positions::make_live(model, logits, &probes, &mut editor)?;
        ensure!(!editor.caches.is_empty(), "no attention reads its past");
        inputs::replace(ports, &mut editor)?;

        let Editor { mut model, caches, .. } = editor;
        let outputs = caches.iter().map(|cache| &cache.output).chain([logits]);
        model.outputs = outputs.map(|name| (name.clone(), None)).collect();
        model.link(&[])?;
        model.prune();

        let small = probes.small();
        let ty = small.program.ty(small.value(logits).expect("the probe has every output"));
        let vocabulary = vocabulary_of(ty, small.rows)?;
        let has_all_logits = ty.elements() == small.rows * vocabulary;
        Ok(Self {
            model,
            logits: logits.clone(),
            caches,
            capacity,
            vocabulary,
            takes_one_token: steps == Steps::Single,
            has_all_logits,
        })
    }
}

/// The number of tokens that logits of this type choose from. They are for so many `rows`, or only for the last.
pub(crate) fn vocabulary_of(logits: &TensorType, rows: usize) -> Result<usize> {
    let vocabulary = logits.shape().last().copied().unwrap_or(0);
    ensure!(
        logits.dtype().is_float() && vocabulary > 0 && [1, rows].contains(&(logits.elements() / vocabulary)),
        "the logits of {rows} token(s) are {logits}"
    );
    Ok(vocabulary)
}

/// Whether a prompt fails where a single token does not, or has no causal mask. Tracing a step of one token leaves both.
fn is_traced_for_one_token(prober: &Prober<'_>, ports: &Ports) -> bool {
    match prober.probe(ports, 0, 3) {
        Ok(prompt) => attention::looks_ahead(&prompt),
        Err(_) => prober.probe(ports, 0, 1).is_ok(),
    }
}

/// The most tokens, up to `wanted`, for which the model's own tables of positions have rows.
fn longest_text(prober: &Prober<'_>, ports: &Ports, wanted: usize) -> usize {
    let fits = |tokens: usize| prober.probe(ports, tokens - 1, 1).is_ok();
    if fits(wanted) {
        return wanted;
    }
    let (mut most, mut too_many) = (Probes::LEAST_CAPACITY, wanted);
    while most + 1 < too_many {
        let middle = most.midpoint(too_many);
        *if fits(middle) { &mut most } else { &mut too_many } = middle;
    }
    most
}
