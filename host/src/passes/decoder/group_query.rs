//! Gives GroupQueryAttention a cache in place of its past and its present.

use std::sync::Arc;

use super::SPAN;
use super::editor::Editor;
use super::probe::Probe;
use super::probes::Probes;
use crate::error::{Result, ensure, invalid};
use crate::frontend::Node;
use crate::frontend::operators::{Attribute, internal};
use crate::ir::{CacheShape, Program, Value};
use crate::tensor::TensorType;

// The positions of its inputs.
const KEY: usize = 1;
const PAST_KEY: usize = 3;
const PAST_VALUE: usize = 4;
const LAST_POSITION: usize = 5;
const TOTAL: usize = 6;
const COSINES: usize = 7;

pub(super) fn is_one(node: &Node) -> bool {
    node.op_type == "com.microsoft.GroupQueryAttention" && node.custom.is_none()
}

fn input(node: &Node, position: usize) -> &str {
    node.inputs.get(position).map_or("", String::as_str)
}

fn count(node: &Node, name: &str) -> Result<usize> {
    match node.attribute_named(name) {
        Some(&Attribute::Int(count @ 1..=0xFFFF)) => Ok(count as usize),
        _ => Err(invalid!("attribute {name:?} must be a number of heads")),
    }
}

/// The shape of the node's cache, given the type of its first input, which may hold the keys and values too.
fn cache_shape(node: &Node, query: &TensorType) -> Result<CacheShape> {
    let (heads, key_heads) = (count(node, "num_heads")?, count(node, "kv_num_heads")?);
    let parts = if input(node, KEY).is_empty() { heads + 2 * key_heads } else { heads };
    match *query.shape() {
        [1, _, width] if width > 0 && width % parts == 0 => {
            Ok(CacheShape { key_heads, key_size: width / parts, value_size: width / parts })
        }
        _ => Err(invalid!("the query is {query}, which is not {parts} heads")),
    }
}

/// Variables with the types of the node's outputs after `total` tokens. Spelling it out would need the types of its past,
/// and a table as long as the text for each layer.
pub(super) fn stand_in(
    node: &Node,
    program: &mut Program,
    inputs: &[Option<Value>],
    total: usize,
) -> Result<Vec<Value>> {
    let ty = |position: usize| inputs.get(position).copied().flatten().map(|input| program.ty(input).clone());
    let query = ty(0).ok_or_else(|| invalid!("it has no query"))?;
    let CacheShape { key_heads, key_size, .. } = cache_shape(node, &query)?;
    let positions = ty(COSINES).and_then(|cosines| cosines.shape().first().copied());
    ensure!(positions.is_none_or(|positions| total <= positions), "its rotary tables are too short");

    let output = TensorType::new(query.dtype(), [1, query.shape()[1], count(node, "num_heads")? * key_size])?;
    let present = TensorType::new(query.dtype(), [1, key_heads, total, key_size])?;
    ensure!((1..=3).contains(&node.output_count()), "its outputs are not a result and a present");
    let types = [output, present.clone(), present].into_iter().take(node.output_count());
    Ok(types.map(|ty| program.add_variable(&Arc::default(), ty)).collect())
}

/// Replaces `node`, which is at this position.
pub(super) fn replace(node: &Node, position: usize, probes: &Probes<'_>, editor: &mut Editor) -> Result<()> {
    let small = probes.small();
    let is_past = |past| small.value(input(node, past)).is_some_and(|past| small.is_past(past));
    ensure!(is_past(PAST_KEY) && is_past(PAST_VALUE), "its past is not an input of the model");
    ensure!(node.attribute_named("causal") != Some(&Attribute::Int(0)), "it is not causal");
    let has_lengths = |probe: &Probe<'_>| {
        let is = |position, number: usize| {
            probe.known(input(node, position)).is_some_and(|known| known.iter_f64().eq([number as f64]))
        };
        is(LAST_POSITION, probe.total() - 1) && is(TOTAL, probe.total())
    };
    ensure!(probes.all().iter().all(has_lengths), "its lengths are not those of the text");

    let query = small.program.ty(small.value(input(node, 0)).expect("the probe has seen its query"));
    let output = editor.retire(position);
    let [cache, updated] =
        editor.add_cache(cache_shape(node, query)?, query.dtype(), probes.full().total())?;
    let mut cached = node.clone().named(&editor.label);
    cached.op_type = internal::CACHED_GROUP_QUERY.to_owned();
    cached.inputs.splice(PAST_KEY..=TOTAL, [cache, String::new(), SPAN.to_owned(), String::new()]);
    cached.outputs = vec![output, updated];
    // That only drops the tokens which the window hides anyway.
    cached.attributes.retain(|(name, _)| name != "sliding_window_cache");
    editor.model.nodes.push(cached);
    Ok(())
}
