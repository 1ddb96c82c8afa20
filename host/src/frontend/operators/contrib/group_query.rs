//! GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache.

use super::kv_cache::{Cache, Lengths, Updated};
use super::{only_default, refuse_inputs};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::call::{Call, count};
use crate::frontend::operators::transformer::attention::Attention;
use crate::frontend::operators::transformer::rotary::{self, Rotation};
use crate::frontend::operators::transformer::{cache, masks, merge_heads, split_heads};
use crate::ir::{Binary, Op, Value};
use crate::tensor::DType;

pub fn attention(c: &mut Call<'_>) -> Result<Value> {
    refuse_unsupported(c)?;
    let (first, separate) = (c.input(0)?, cache::optional_pair(c, 1)?);
    let [mut query, mut key, value] = heads(c, first, separate)?;
    let [batch, _, queries, _] = c.dims(query, "the query")?;
    let [longest] = c.integers(6)?[..] else {
        return Err(invalid!("total_sequence_length is not one number"));
    };
    let longest = count("total_sequence_length", longest, queries)?;
    let lengths = lengths(c, batch, queries, longest)?;
    if let Some(rotation) = rotation(c, lengths, queries, longest)? {
        query = rotation.apply(c, query)?;
        if c.shape(key)[2] > 0 {
            key = rotation.apply(c, key)?;
        }
    }
    let window = local_window(c)?;
    let Updated { present, visible: [key, value], lengths } =
        update_cache(c, [key, value], lengths, longest, window)?;
    c.node.further_outputs = present.into();

    let keys = c.shape(key)[2];
    let mask = visible(c, lengths, [queries, keys], window)?;
    let stated = c.optional(10).map(|bias| stated_bias(c, bias, keys)).transpose()?;
    let stages = Attention {
        scale: c.attribute("scale")?.filter(|&scale| scale != 0.0),
        softcap: c.attribute_or("softcap", 0.0)?,
        bias: masks::hide(c, stated, Some(mask), f32::NEG_INFINITY, query)?,
        sinks: sinks(c, query)?,
        ..Attention::of([query, key, value])
    }
    .emit(c)?;
    let scores = match c.attribute_or("qk_output", 0i64)? {
        0 => None,
        1 => masks::hide(c, Some(stages.biased), Some(mask), 0.0, query)?,
        2 => Some(stages.probabilities),
        other => return Err(invalid!("qk_output is {other}, outside the range from 0 to 2")),
    };
    c.node.further_outputs.extend(scores);
    merge_heads(c, stages.output)
}

/// A quantised cache, and the normalisation that only GPUs have.
pub(super) fn refuse_unsupported(c: &mut Call<'_>) -> Result<()> {
    refuse_inputs(c, 12, &["k_scale", "v_scale", "q_norm_weight", "k_norm_weight"])?;
    only_default(c, "k_quant_type", "NONE".to_owned())?;
    only_default(c, "v_quant_type", "NONE".to_owned())?;
    only_default(c, "kv_cache_bit_width", 0i64)?;
    c.attribute::<f32>("qk_norm_epsilon").map(drop)
}

/// The query, and the new keys and values. The `first` input holds all three, unless those are `separate`.
pub(super) fn heads(c: &mut Call<'_>, first: Value, separate: Option<[Value; 2]>) -> Result<[Value; 3]> {
    let (heads, key_heads) = (c.positive("num_heads")?, c.positive("kv_num_heads")?);
    if let Some([key, value]) = separate {
        return Ok([
            split_heads(c, first, "the query", heads)?,
            split_heads(c, key, "the key", key_heads)?,
            split_heads(c, value, "the value", key_heads)?,
        ]);
    }
    let all = split_heads(c, first, "the packed query, key and value", heads + 2 * key_heads)?;
    let mut part = |start, len| c.slice(all, 1, start..start + len);
    Ok([part(0, heads)?, part(heads, key_heads)?, part(heads + key_heads, key_heads)?])
}

/// A run fails unless each sequence has from 1 to `longest` tokens.
fn lengths(c: &mut Call<'_>, batch: usize, queries: usize, longest: usize) -> Result<Lengths> {
    let last = c.input(5).and_then(|last| masks::per_sequence(c, last, "seqlens_k", batch))?;
    // A lookup checks the range, once a negative number cannot count from the end.
    let (zero, beyond) = (c.scalar(0i64), c.scalar(longest as i64));
    let is_negative = c.binary(Binary::Less, last, zero)?;
    let last = c.select(is_negative, beyond, last)?;
    let totals = c.table([longest], |last| last as i64 + 1)?;
    let total = c.apply(Op::Gather { axis: 0 }, &[totals, last])?;
    let new = match c.optional(16) {
        Some(new) => masks::per_sequence(c, new, "query_seqlens", batch)?,
        None => c.scalar(queries as i64),
    };
    // A prompt that is padded on the right has fewer tokens than queries.
    let past = c.binary(Binary::Sub, total, new)?;
    Ok(Lengths { past: c.binary(Binary::Max, past, zero)?, total })
}

fn rotation(c: &mut Call<'_>, lengths: Lengths, queries: usize, longest: usize) -> Result<Option<Rotation>> {
    let (tables, ids) = (cache::optional_pair(c, 7)?, c.optional(9));
    let is_interleaved = c.flag("rotary_interleaved", false)?;
    if !c.flag("do_rotary", false)? {
        return Ok(None);
    }
    let tables = tables.ok_or_else(|| invalid!("do_rotary needs cos_cache and sin_cache"))?;
    let positions = match ids.map(|ids| rotary::stated_positions(c, ids)).transpose()? {
        // A prompt takes only its first position from them.
        Some(ids) if queries == longest && c.ty(ids).elements() > 0 => {
            let first = c.slice(ids, 0, 0..1).and_then(|row| c.slice(row, 2, 0..1))?;
            let first = c.cast(first, DType::I64)?;
            masks::positions(c, first, queries)?
        }
        Some(ids) => ids,
        None => {
            // Padding may reach past the tables.
            let (own, last) = (masks::positions(c, lengths.past, queries)?, c.scalar(longest as i64 - 1));
            c.binary(Binary::Min, own, last)?
        }
    };
    Ok(Some(Rotation { angles: rotary::look_up(c, tables, positions)?, is_interleaved }))
}

/// How many tokens a query sees, its own among them, if that is limited.
pub(super) fn local_window(c: &mut Call<'_>) -> Result<Option<usize>> {
    let window = c.attribute_or("local_window_size", -1i64)?;
    (window >= 0).then(|| count("local_window_size", window, 1)).transpose()
}

fn update_cache(
    c: &mut Call<'_>,
    new: [Value; 2],
    lengths: Lengths,
    longest: usize,
    window: Option<usize>,
) -> Result<Updated> {
    let (first, past) = (c.input(0)?, cache::optional_pair(c, 3)?);
    let cache = Cache::new(c, past, new, c.shape(first)[1])?;
    if !c.flag("sliding_window_cache", false)? {
        return cache.grow(c, lengths, longest);
    }
    // These have a column for each token since the first.
    refuse_inputs(c, 10, &["attention_bias"])?;
    only_default(c, "qk_output", 0i64)?;
    cache.slide(c, lengths, window.ok_or_else(|| invalid!("a sliding cache needs a local_window_size"))?)
}

fn visible(
    c: &mut Call<'_>,
    lengths: Lengths,
    [queries, keys]: [usize; 2],
    window: Option<usize>,
) -> Result<Value> {
    if !c.flag("causal", true)? {
        ensure!(window.is_none(), "a local window needs causal attention");
        return masks::before(c, keys, lengths.total);
    }
    let causal = masks::causal(c, lengths.past, queries, keys)?;
    let Some(window) = window.filter(|&window| window < keys) else { return Ok(causal) };
    let reach = c.scalar(window as i64 - 1);
    let first = c.binary(Binary::Sub, lengths.past, reach)?;
    let starts = masks::positions(c, first, queries)?;
    let is_near = masks::since(c, keys, starts)?;
    masks::both(c, causal, is_near)
}

/// The input `attention_bias`, which may have columns for a whole cache.
fn stated_bias(c: &mut Call<'_>, bias: Value, keys: usize) -> Result<Value> {
    let [.., columns] = c.dims::<4>(bias, "attention_bias")?;
    ensure!(columns >= keys, "attention_bias has {columns} columns, for {keys} keys");
    c.slice(bias, 3, 0..keys)
}

/// A smooth softmax has a sink whose score is 0.
fn sinks(c: &mut Call<'_>, query: Value) -> Result<Option<Value>> {
    let is_smooth = c.attribute_or("smooth_softmax", 0i64)? == 1;
    let Some(sinks) = c.optional(11) else { return is_smooth.then(|| c.zero(query)).transpose() };
    c.check_shape(sinks, "head_sink", &[c.shape(query)[1]])?;
    Ok(Some(sinks))
}
