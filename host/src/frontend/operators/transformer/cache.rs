//! What a decoder carries from one step to the next: past keys and values, and a convolution's last inputs.

use super::masks::per_sequence;
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::{Call, element_tuples};
use crate::ir::{Binary, Epilogue, Op, Unary, Value, Window, WindowAxis};
use crate::tensor::Shape;

/// The input at `position` and the next, which are a key's and a value's: both, or neither.
pub fn optional_pair(c: &mut Call<'_>, position: usize) -> Result<Option<[Value; 2]>> {
    match (c.optional(position), c.optional(position + 1)) {
        (Some(first), Some(second)) => Ok(Some([first, second])),
        (None, None) => Ok(None),
        _ => Err(invalid!("inputs {position} and {} must be given together", position + 1)),
    }
}

/// The number of past tokens, and all the keys and values: the `past` ones, and then the new.
pub fn extended(
    c: &mut Call<'_>,
    past: Option<[Value; 2]>,
    key: Value,
    value: Value,
) -> Result<(usize, Value, Value)> {
    let Some([past_key, past_value]) = past else { return Ok((0, key, value)) };
    let [.., past_len, _] = c.dims::<4>(past_key, "the past key")?;
    c.dims::<4>(past_value, "the past value")?;
    let key = c.apply(Op::Concat { axis: 2 }, &[past_key, key])?;
    let value = c.apply(Op::Concat { axis: 2 }, &[past_value, value])?;
    Ok((past_len, key, value))
}

pub fn tensor_scatter(c: &mut Call<'_>) -> Result<Value> {
    let (cache, update) = (c.input(0)?, c.input(1)?);
    let (axis, is_circular) =
        (c.axis(cache, -2)?, c.choice("mode", &[("linear", false), ("circular", true)])?);
    ensure!(axis > 0, "axis 0 is the batch's, and cannot be the sequence's");
    let mut shape = c.shape(cache);
    let capacity = shape[axis];
    shape[axis] = c.shape(update).get(axis).map_or(capacity, |&len| len.min(capacity));
    c.check_shape(update, "the update", &shape)?;

    let mut places = c.iota(shape[axis])?;
    if let Some(starts) = c.optional(2) {
        let mut column = Shape::from_elem(1, axis + 1);
        column[0] = shape[0];
        let starts = per_sequence(c, starts, "write_indices", shape[0])?;
        let starts = c.reshape(starts, column)?;
        places = c.binary(Binary::Add, starts, places)?;
    }
    if is_circular {
        let capacity = c.scalar(capacity as i64);
        places = c.binary(Binary::Modulo, places, capacity)?;
    }
    let places = c.expand(places, &shape[..=axis])?;
    let tuples = element_tuples(c, places, axis)?;
    c.apply(Op::ScatterNd(None), &[cache, tuples, update])
}

pub fn causal_conv(c: &mut Call<'_>) -> Result<Value> {
    let (x, past) = (c.input(0)?, c.optional(3));
    let (y, present) = convolve_with_state(c, x, past, 1)?;
    c.node.further_outputs = vec![present];
    Ok(y)
}

/// The output and the next state of the node's convolution of `[batch, channels, tokens]`.
pub fn convolve_with_state(
    c: &mut Call<'_>,
    x: Value,
    past: Option<Value>,
    dilation: usize,
) -> Result<(Value, Value)> {
    let (weights, bias) = (c.input(1)?, c.optional(2));
    let [batch, channels, tokens] = c.dims(x, "the input")?;
    let [.., kernel] = c.dims::<3>(weights, "the weight")?;
    c.check_shape(weights, "the weight", &[channels, 1, kernel])?;
    ensure!(channels > 0 && kernel > 0, "the weight is empty");
    let carried = (kernel - 1) * dilation;
    let past = past.map_or_else(|| c.zeros(x, &[batch, channels, carried]), Ok)?;
    c.check_shape(past, "the past state", &[batch, channels, carried])?;

    let all = c.apply(Op::Concat { axis: 2 }, &[past, x])?;
    let axis = WindowAxis { input: carried + tokens, output: tokens, kernel, dilation, ..WindowAxis::UNIT };
    let epilogue = Epilogue { bias: bias.is_some(), ..Epilogue::default() };
    let inputs: Vec<_> = [all, weights].into_iter().chain(bias).collect();
    let mut y = c.apply(Op::Conv { window: Window(vec![axis]), groups: channels, epilogue }, &inputs)?;
    if c.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = c.unary(Unary::Silu, y)?;
    }
    Ok((y, c.slice(all, 2, tokens..tokens + carried)?))
}
