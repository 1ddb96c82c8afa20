//! The operators that normalising control flow and generating text write. ONNX lacks them, and no model may name them.

use std::ops::Range;

use super::call::{Call, axes_in, axis_in, count, counts};
use super::contrib::cached;
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, Operands, Value};
use crate::tensor::{DType, PerAxis, Span};

/// The first of two lengths, which must be equal.
pub(crate) const SAME_LENGTH: &str = "anabranch.SameLength";
/// Pads a stack with zeros to the length of its second input, may `reverse` it, and moves its first axis to `axis`.
pub(crate) const ARRANGE_STACK: &str = "anabranch.ArrangeStack";
/// ConcatFromSequence of the inputs.
pub(crate) const JOIN: &str = "anabranch.Join";
/// How many parts SplitToSequence makes of a tensor, given its shape.
pub(crate) const PART_COUNT: &str = "anabranch.PartCount";
/// The part that SplitToSequence makes at the position that is the third input.
pub(crate) const PART_AT: &str = "anabranch.PartAt";
/// The same for parts of length 1: every part has one shape, so the position, here the second input, need not be known.
pub(crate) const SLICE_AT: &str = "anabranch.SliceAt";
/// The first indices and the lengths that Slice takes with steps of 1, given a shape in the place of its data.
pub(crate) const WINDOW_BOUNDS: &str = "anabranch.WindowBounds";
/// The slice with those first indices and lengths along the axes, of which the first indices need not be known.
pub(crate) const WINDOW: &str = "anabranch.Window";
/// [`Op::NextToken`], for logits of any float type.
pub(crate) const NEXT_TOKEN: &str = "anabranch.NextToken";
/// From a [cache](crate::ir::CacheShape), a [span](crate::ir::live_positions), and keys and values of
/// `[1, heads, tokens, size]`, to the cache with those in it.
pub(crate) const CACHE_APPEND: &str = "anabranch.CacheAppend";
/// The attention of a query of that form, from it, the updated cache, the span, and any bias and sinks. Its attributes are
/// `value_size`, `scale`, `softcap`, `window` and `causal`.
pub(crate) const CACHE_ATTENTION: &str = "anabranch.CacheAttention";
/// GroupQueryAttention with such a cache for input 3 and output 1, and a span for input 5. It has no inputs 4 and 6.
pub(crate) const CACHED_GROUP_QUERY: &str = "anabranch.CachedGroupQuery";

pub(super) const OPERATORS: &[Definition] = &[
    define(ARRANGE_STACK, arrange_stack).settings(&[1]),
    define(CACHE_APPEND, cached::append),
    define(CACHE_ATTENTION, cached::attention),
    define(CACHED_GROUP_QUERY, cached::group_query),
    define(JOIN, join),
    define(NEXT_TOKEN, next_token),
    define(PART_AT, part_at).settings(&[1, 2]),
    define(PART_COUNT, part_count).settings(&[0, 1]),
    define(SAME_LENGTH, same_length).settings(&[0, 1]),
    define(SLICE_AT, slice_at),
    define(WINDOW, window).settings(&[2, 3]),
    define(WINDOW_BOUNDS, window_bounds).settings(&[0, 3]),
];

fn same_length(c: &mut Call<'_>) -> Result<Value> {
    let (first, second) = (c.integers(0)?, c.integers(1)?);
    ensure!(first == second, "the inputs differ in length: {first:?} and {second:?}");
    c.input(0)
}

fn next_token(c: &mut Call<'_>) -> Result<Value> {
    let (logits, settings, position) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let logits = c.cast(logits, DType::F32)?;
    c.apply(Op::NextToken, &[logits, settings, position])
}

fn arrange_stack(c: &mut Call<'_>) -> Result<Value> {
    let mut stack = c.input(0)?;
    let axis = c.axis(stack, 0)?;
    let mut shape = c.shape(stack);
    let len = shape[0];
    if c.optional(1).is_some() {
        shape[0] = count("the padding", c.integers(1)?[0] - len as i64, 0)?;
        let zeros = c.zero(stack).and_then(|zero| c.expand(zero, &shape))?;
        stack = c.apply(Op::Concat { axis: 0 }, &[stack, zeros])?;
    }
    if c.flag("reverse", false)? && len > 1 {
        stack = c.slice(stack, 0, Span { start: len - 1, step: -1, len })?;
    }
    let mut order: PerAxis<usize> = (1..shape.len()).collect();
    order.insert(axis, 0);
    c.transpose(stack, order)
}

fn join(c: &mut Call<'_>) -> Result<Value> {
    let (inputs, is_new) = (c.variadic()?, c.flag("new_axis", false)?);
    let axis = axis_in(c.required("axis")?, c.rank(inputs[0]) + usize::from(is_new))?;
    if is_new { stack(c, &inputs, axis) } else { c.apply(Op::Concat { axis }, &inputs) }
}

/// Joins tensors of one shape along a new axis.
pub(super) fn stack(c: &mut Call<'_>, inputs: &[Value], axis: usize) -> Result<Value> {
    let first = c.shape(inputs[0]);
    let mut layer = first.clone();
    layer.insert(axis, 1);
    let mut layers = Operands::new();
    for &input in inputs {
        ensure!(c.shape(input) == first, "the tensors differ in shape: {first:?} and {:?}", c.shape(input));
        layers.push(c.reshape(input, &layer)?);
    }
    c.apply(Op::Concat { axis }, &layers)
}

/// How SplitToSequence cuts an axis.
enum Parts {
    /// All of one length, but for the last.
    Even {
        part_len: usize,
        axis_len: usize,
    },
    Listed(PerAxis<usize>),
}

impl Parts {
    fn read(c: &mut Call<'_>, axis_len: usize) -> Result<Self> {
        let Some(split) = c.optional(1) else { return Ok(Self::Even { part_len: 1, axis_len }) };
        let lengths = c.integers(1)?;
        if c.rank(split) == 0 {
            return Ok(Self::Even { part_len: count("split", lengths[0], 1)?, axis_len });
        }
        let lengths = counts("a part's length", &lengths, 0)?;
        ensure!(lengths.iter().sum::<usize>() == axis_len, "parts {lengths:?} do not add up to {axis_len}");
        Ok(Self::Listed(lengths))
    }

    fn count(&self) -> usize {
        match self {
            Self::Even { part_len, axis_len } => axis_len.div_ceil(*part_len),
            Self::Listed(lengths) => lengths.len(),
        }
    }

    fn range(&self, at: usize) -> Range<usize> {
        match *self {
            Self::Even { part_len, axis_len } => at * part_len..axis_len.min((at + 1) * part_len),
            Self::Listed(ref lengths) => lengths[..at].iter().sum()..lengths[..=at].iter().sum(),
        }
    }
}

fn part_count(c: &mut Call<'_>) -> Result<Value> {
    let shape = c.integers(0)?;
    let axis = axis_in(c.attribute_or("axis", 0)?, shape.len())?;
    c.flag("keepdims", true)?;
    let parts = Parts::read(c, shape[axis] as usize)?;
    Ok(c.scalar(parts.count() as i64))
}

fn part_at(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let axis = c.axis(x, 0)?;
    let parts = Parts::read(c, c.shape(x)[axis])?;
    let (at, len) = (c.integers(2)?[0], parts.count() as i64);
    ensure!((-len..len).contains(&at), "position {at} is out of range for a sequence of {len}");
    let part = c.slice(x, axis, parts.range(at.rem_euclid(len) as usize))?;
    let mut shape = c.shape(part);
    if !c.flag("keepdims", true)? && matches!(parts, Parts::Even { part_len: 1, .. }) {
        shape.remove(axis);
    }
    c.reshape(part, shape)
}

fn slice_at(c: &mut Call<'_>) -> Result<Value> {
    let (x, at, keeps_axis) = (c.input(0)?, c.input(1)?, c.flag("keepdims", true)?);
    let axis = c.axis(x, 0)?;
    let at = c.reshape(at, &[1][..usize::from(keeps_axis)])?;
    super::indexing::gather_along(c, x, at, axis)
}

/// The axes in input 3, or else as many of the first ones as `bounds` has entries.
fn window_axes(c: &mut Call<'_>, bounds: Value, rank: usize) -> Result<PerAxis<usize>> {
    let len = c.ty(bounds).elements().min(rank + 1) as i64;
    let axes = if c.optional(3).is_some() { c.integers(3)? } else { (0..len).collect() };
    axes_in(&axes, rank)
}

fn window_bounds(c: &mut Call<'_>) -> Result<Value> {
    let (shape, starts, ends) = (c.integers(0)?, c.input(1)?, c.input(2)?);
    let axes = window_axes(c, starts, shape.len())?;
    let (dims, zero) = (c.table([axes.len()], |at| shape[axes[at]])?, c.scalar(0i64));
    let mut clamp = |bounds: Value| {
        let ty = c.ty(bounds);
        ensure!(
            ty.dtype().is_integer() && ty.elements() == axes.len(),
            "{ty} are no bounds for {} axes",
            axes.len()
        );
        let bounds = c.cast(bounds, DType::I64).and_then(|bounds| c.reshape(bounds, [axes.len()]))?;
        let (is_negative, from_end) =
            (c.binary(Binary::Less, bounds, zero)?, c.binary(Binary::Add, bounds, dims)?);
        let places = c.select(is_negative, from_end, bounds)?;
        c.binary(Binary::Max, places, zero).and_then(|places| c.binary(Binary::Min, places, dims))
    };
    let (firsts, ends) = (clamp(starts)?, clamp(ends)?);
    let lengths =
        c.binary(Binary::Sub, ends, firsts).and_then(|lengths| c.binary(Binary::Max, lengths, zero))?;
    c.node.further_outputs.push(lengths);
    Ok(firsts)
}

fn window(c: &mut Call<'_>) -> Result<Value> {
    let (mut x, firsts, lengths) = (c.input(0)?, c.input(1)?, counts("a length", &c.integers(2)?, 0)?);
    for (at, (axis, len)) in window_axes(c, firsts, c.rank(x))?.into_iter().zip(lengths).enumerate() {
        let first = c.slice(firsts, 0, at..at + 1)?;
        x = match c.program.known(first).map(|first| first.integers()).transpose()? {
            _ if len == c.shape(x)[axis] => x,
            Some(first) => c.slice(x, axis, first[0] as usize..first[0] as usize + len)?,
            None => {
                let indices = c.iota(len).and_then(|offsets| c.binary(Binary::Add, offsets, first))?;
                c.apply(Op::Gather { axis }, &[x, indices])?
            }
        };
    }
    Ok(x)
}
