//! Operators that differ little from one of ONNX's, most of which they came before.

use super::{expand, inherit, inputs, node, only_default, width};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::call::{Call, axis_in, count, counts};
use crate::frontend::operators::movement::as_matrix;
use crate::frontend::operators::transformer::{cache, linear, masks, rotary};
use crate::ir::{Op, Value};
use crate::tensor::PerAxis;

pub fn pad(c: &mut Call<'_>) -> Result<Value> {
    let (pad, inputs) = (inherit::<String>(c, node("Pad"), &["mode"])?, inputs(c, 3));
    expand(c, pad, &inputs)
}

pub fn trilu(c: &mut Call<'_>) -> Result<Value> {
    let (trilu, inputs) = (inherit::<i64>(c, node("Trilu"), &["upper"])?, inputs(c, 2));
    expand(c, trilu, &inputs)
}

pub fn range(c: &mut Call<'_>) -> Result<Value> {
    let (start, limit) = (c.input(0)?, c.input(1)?);
    let delta = c.optional(2).map_or_else(|| c.scalar_like(start, 1.0), Ok)?;
    expand(c, node("Range"), &[start, limit, delta].map(Some))
}

/// PyTorch's `Tensor.unfold`: windows along one axis, each along a new last axis.
pub fn unfold(c: &mut Call<'_>) -> Result<Value> {
    let (x, size) = (c.input(0)?, c.positive("size")?);
    let step = count("step", c.attribute_or("step", 1)?, 1)?;
    let axis = axis_in(c.attribute_or("dim", -1)?, c.rank(x))?;
    let len = c.shape(x)[axis];
    ensure!(size <= len, "a window of {size} does not fit a length of {len}");
    let places = c.table([(len - size) / step + 1, size], |at| (at / size * step + at % size) as i64)?;
    let windows = c.apply(Op::Gather { axis }, &[x, places])?;
    let mut order: PerAxis<_> = (0..c.rank(windows)).collect();
    order[axis + 1..].rotate_left(1);
    c.transpose(windows, order)
}

pub fn linear_attention(c: &mut Call<'_>) -> Result<Value> {
    only_default(c, "state_window", 0i64)?;
    linear::attention(c)
}

pub fn causal_conv(c: &mut Call<'_>) -> Result<Value> {
    for name in
        ["state_window", "state_length", "state_update_capacity", "input_channels", "input_channel_offset"]
    {
        only_default(c, name, 0i64)?;
    }
    only_default(c, "state_channels_last", -1i64)?;
    only_default(c, "ndim", 1i64)?;
    let (x, past, dilation) =
        (c.input(0)?, c.optional(3), count("dilation", c.attribute_or("dilation", 1)?, 1)?);
    if !c.flag("channels_last", false)? {
        let (y, present) = cache::convolve_with_state(c, x, past, dilation)?;
        c.node.further_outputs = vec![present];
        return Ok(y);
    }
    // All the axes after the tokens' are channels.
    let mut shape = c.shape(x);
    let mut channels_first = |x| {
        let shape = c.shape(x);
        ensure!(shape.len() > 2, "{shape:?} has no channels");
        let x = c.reshape(x, [shape[0], shape[1], as_matrix(&shape, 2)[1]])?;
        c.transpose(x, [0, 2, 1])
    };
    let (x, past) = (channels_first(x)?, past.map(channels_first).transpose()?);
    let (y, present) = cache::convolve_with_state(c, x, past, dilation)?;
    let mut channels_last = |x| {
        shape[1] = c.shape(x)[2];
        c.transpose(x, [0, 2, 1]).and_then(|x| c.reshape(x, &shape))
    };
    let (y, present) = (channels_last(y)?, channels_last(present)?);
    c.node.further_outputs = vec![present];
    Ok(y)
}

pub fn rotary(c: &mut Call<'_>) -> Result<Value> {
    let (x, ids, tables) = (c.input(0)?, c.input(1)?, [c.input(2)?, c.input(3)?]);
    let positions = match (c.rank(ids), &c.shape(x)[..]) {
        // One number is the first token's position in every sequence.
        (0 | 1, &[.., tokens, _]) => {
            let first = masks::per_sequence(c, ids, "position_ids", 1)?;
            masks::positions(c, first, tokens)?
        }
        _ => rotary::stated_positions(c, ids)?,
    };
    let angles = rotary::look_up(c, tables, positions)?;
    // onnxruntime has no use for this.
    c.attribute::<f32>("scale")?;
    rotate(c, angles)
}

/// MRotaryEmbedding: a token has a position in time, in height and in width, and each angle follows one of them.
pub fn multimodal_rotary(c: &mut Call<'_>) -> Result<Value> {
    let (ids, tables) = (c.input(1)?, [c.input(2)?, c.input(3)?]);
    let ([_, batch, tokens], [_, pairs]) = (c.dims(ids, "position_ids")?, c.dims(tables[0], "cos_cache")?);
    c.check_shape(ids, "position_ids", &[3, batch, tokens])?;
    let sections = counts("a section", &c.required::<Vec<i64>>("mrope_section")?, 0)?;
    let is_whole = sections.len() == 3 && sections.iter().sum::<usize>() == pairs;
    ensure!(is_whole, "the sections {sections:?} are not three parts of {pairs} angles");
    let source: fn(usize, &[usize]) -> usize = match c.attribute_or("mrope_layout", 0i64)? {
        0 => {
            |pair, sections| usize::from(pair >= sections[0]) + usize::from(pair >= sections[0] + sections[1])
        }
        1 => |pair, sections| if pair / 3 < sections[pair % 3] { pair % 3 } else { 0 },
        other => return Err(invalid!("mrope_layout is {other}, outside the range from 0 to 1")),
    };
    let positions = c.reshape(ids, [3 * batch, 1, tokens, 1])?;
    let mut angles = rotary::look_up(c, tables, positions)?;
    let scale = c.attribute_or("scale", 1.0f32)?;
    for angle in &mut angles {
        let all = c.reshape(*angle, [3, batch, 1, tokens, pairs])?;
        let mut chosen = c.slice(all, 0, 0..1)?;
        for axis in 1..3 {
            let is_own = c.table([pairs], |pair| source(pair, &sections) == axis)?;
            let own = c.slice(all, 0, axis..axis + 1)?;
            chosen = c.select(is_own, own, chosen)?;
        }
        *angle = c.reshape(chosen, [batch, 1, tokens, pairs]).and_then(|angle| c.times(angle, scale))?;
    }
    rotate(c, angles)
}

/// Without `num_heads`, the heads are as large as the angles turn.
fn rotate(c: &mut Call<'_>, angles: [Value; 2]) -> Result<Value> {
    // This only waives a check of the tables' length.
    c.attribute::<i64>("is_packed_batching")?;
    let x = c.input(0)?;
    let heads = match count("num_heads", c.attribute_or("num_heads", 0)?, 0)? {
        0 => width(c, x)? / (2 * width(c, angles[0])?).max(1),
        stated => stated,
    };
    rotary::as_stated(c, angles, heads)
}
