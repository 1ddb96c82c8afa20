//! Moves integers, where the program moves the floats that they are dequantised to. No value changes.

use super::rewriter::{Quantized, Rewriter};
use crate::error::Result;
use crate::ir::{
    Function, Granularity, Instruction, Op, Operands, Pooling, QuantizedOp, Value, ViewOp, WindowAxis,
    is_8_bit,
};
use crate::tensor::inverse;

pub fn of_integers(r: &mut Rewriter<'_>, inst: &Instruction) -> Result<Option<Value>> {
    let Some(source) = inst.inputs.first().and_then(|&input| r.quantized(input)) else {
        return of_table(r, inst);
    };
    let moved = match &inst.op {
        Op::View(view) => viewed(r, source, view)?,
        Op::Gather { axis } => gathered(r, source, *axis, inst.inputs[1])?,
        Op::Concat { .. } => concatenated(r, source, inst)?,
        Op::Pool { pooling: Pooling::Max, window }
            if is_8_bit(r.dtype(source.levels))
                && r.levels(inst.inputs[0]).is_some()
                && window.0.iter().all(always_sees_input) =>
        {
            let levels = r.apply(inst.op.clone(), &[source.levels])?;
            Some(Quantized { levels, granularity: Granularity::Tensor, ..source })
        }
        _ => None,
    };
    moved.map(|moved| r.dequantize(moved)).transpose()
}

/// Moves a lookup before a cast of its table, and restates a 4-bit table as blocks, which `weight_only` reads in place.
fn of_table(r: &mut Rewriter<'_>, inst: &Instruction) -> Result<Option<Value>> {
    let (Op::Gather { .. }, &[table, indices]) = (&inst.op, &inst.inputs[..]) else { return Ok(None) };
    let Some(Instruction { op, inputs, .. }) = r.producer(table).cloned() else { return Ok(None) };
    let dequantizes = |inst: &Instruction| matches!(inst.op, Op::Quantized(QuantizedOp::Dequantize(_)));
    match op {
        Op::Map(Function::Cast(to)) if to.is_float() && r.producer(inputs[0]).is_some_and(dequantizes) => {
            let gather = Instruction { inputs: Operands::from_slice(&[inputs[0], indices]), ..inst.clone() };
            let rows = match of_integers(r, &gather)? {
                Some(rows) => rows,
                None => r.apply(gather.op, &gather.inputs)?,
            };
            r.cast(rows, to).map(Some)
        }
        Op::Quantized(QuantizedOp::Dequantize(Granularity::Tensor | Granularity::Axis(0))) => {
            let &[rows, len] = r.ty(table).shape() else { return Ok(None) };
            let granularity = Granularity::Block { axis: 1, len };
            let source =
                Quantized { levels: inputs[0], scale: inputs[1], zero_point: inputs[2], granularity };
            let source = with_parameters(r, source, |r, parameter| {
                let elements = r.ty(parameter).elements();
                r.reshape(parameter, [elements, 1]).and_then(|column| r.expand(column, [rows, 1]))
            })?;
            let table = r.dequantize(source)?;
            r.apply(inst.op.clone(), &[table, indices]).map(Some)
        }
        _ => Ok(None),
    }
}

/// The maximum of padding alone is no integer's float.
fn always_sees_input(axis: &WindowAxis) -> bool {
    let (first_end, last_start) = (axis.reach(0, axis.kernel - 1), axis.reach(axis.output - 1, 0));
    first_end >= 0 && last_start < axis.input as isize && axis.dilation <= axis.input
}

fn viewed(r: &mut Rewriter<'_>, mut source: Quantized, view: &ViewOp) -> Result<Option<Quantized>> {
    match (view, source.granularity) {
        (ViewOp::Expand(_), _) | (_, Granularity::Block { .. }) => return Ok(None),
        (_, Granularity::Tensor) => (),
        (ViewOp::Transpose(order), Granularity::Axis(axis)) => {
            source.granularity = Granularity::Axis(inverse(order)[axis])
        }
        (&ViewOp::Slice { axis: cut, span }, Granularity::Axis(axis)) => {
            if cut == axis {
                source = with_parameters(r, source, |r, parameter| r.slice(parameter, 0, span))?;
            }
        }
        (ViewOp::Reshape(shape), Granularity::Axis(axis)) => {
            let ty = r.ty(source.levels);
            let is_same = |at: &usize| {
                shape[*at] == ty.shape()[axis] && shape[at + 1..].iter().product::<usize>() == ty.stride(axis)
            };
            let Some(axis) = (0..shape.len()).find(is_same) else { return Ok(None) };
            source.granularity = Granularity::Axis(axis);
        }
    }
    Ok(Some(Quantized { levels: r.apply(Op::View(view.clone()), &[source.levels])?, ..source }))
}

/// Only the rows that are taken from a table are then dequantised.
fn gathered(
    r: &mut Rewriter<'_>,
    source: Quantized,
    axis: usize,
    indices: Value,
) -> Result<Option<Quantized>> {
    let (shape, index_rank) = (r.shape(source.levels), r.rank(indices));
    let moved = |own: usize| if own > axis { own + index_rank - 1 } else { own };
    let gather = |r: &mut Rewriter<'_>, values| r.apply(Op::Gather { axis }, &[values, indices]);
    let parameters = match source.granularity {
        Granularity::Tensor => source,
        Granularity::Axis(own) if own != axis => {
            Quantized { granularity: Granularity::Axis(moved(own)), ..source }
        }
        Granularity::Block { axis: own, len } if own != axis => {
            let granularity = Granularity::Block { axis: moved(own), len };
            Quantized { granularity, ..with_parameters(r, source, gather)? }
        }
        // Each row of a matrix that has a scale for each is one block.
        Granularity::Axis(0) if shape.len() == 2 => {
            let columns = with_parameters(r, source, |r, parameter| r.reshape(parameter, [shape[0], 1]))?;
            let granularity = Granularity::Block { axis: index_rank, len: shape[1] };
            Quantized { granularity, ..with_parameters(r, columns, gather)? }
        }
        _ => return Ok(None),
    };
    Ok(Some(Quantized { levels: gather(r, source.levels)?, ..parameters }))
}

/// Applies `change` to the scales, and to the zero points if there is one for each scale.
fn with_parameters(
    r: &mut Rewriter<'_>,
    source: Quantized,
    change: impl Fn(&mut Rewriter<'_>, Value) -> Result<Value>,
) -> Result<Quantized> {
    let is_shared = r.ty(source.zero_point).elements() == 1;
    let zero_point = if is_shared { source.zero_point } else { change(r, source.zero_point)? };
    Ok(Quantized { scale: change(r, source.scale)?, zero_point, ..source })
}

fn concatenated(r: &mut Rewriter<'_>, first: Quantized, inst: &Instruction) -> Result<Option<Quantized>> {
    let Some((_, affine)) = r.levels(inst.inputs[0]) else { return Ok(None) };
    let alike = |&part: &Value| {
        let (levels, own) = r.levels(part)?;
        (own == affine && r.dtype(levels) == r.dtype(first.levels)).then_some(levels)
    };
    let Some(parts) = inst.inputs.iter().map(alike).collect::<Option<Vec<_>>>() else { return Ok(None) };
    // Of the parameters that fit the first part, only those for a whole tensor fit all.
    let parameters = Quantized { granularity: Granularity::Tensor, ..first };
    Ok(Some(Quantized { levels: r.apply(inst.op.clone(), &parts)?, ..parameters }))
}
