//! Operators that pick or replace elements by their indices.

use super::call::{Call, count};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Binary, Emitter, Op, Value, ViewOp};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Definition] = &[
    define("Gather", gather),
    define("GatherElements", gather_elements),
    define("GatherND", gather_nd),
    define("ReverseSequence", reverse_sequence),
    define("Scatter", scatter_elements),
    define("ScatterElements", scatter_elements),
    define("ScatterND", scatter_nd),
    define("Trilu", trilu),
];

fn gather(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let axis = c.axis(x, 0)?;
    gather_along(c, x, indices, axis)
}

pub(super) fn gather_along(c: &mut Call<'_>, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let gather = Op::Gather { axis };
    // Picking one known index from a variable is a slice, which costs nothing. A quantised table would be expanded for it.
    let is_quantized =
        c.program.producer(x).is_some_and(|at| matches!(c.program.instructions[at].op, Op::Quantized(_)));
    if !c.program.is_constant(x)
        && !is_quantized
        && c.ty(indices).elements() == 1
        && c.program.is_constant(indices)
    {
        let result = gather.output_type(&[c.ty(x), c.ty(indices)])?;
        let dim = c.shape(x)[axis] as i64;
        let index = c.program.require(indices)?.integers()?[0];
        if (-dim..dim).contains(&index) {
            let index = index.rem_euclid(dim) as usize;
            let slice = c.slice(x, axis, index..index + 1)?;
            return c.reshape(slice, result.shape());
        }
    }
    c.apply(gather, &[x, indices])
}

fn gather_elements(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let axis = c.axis(x, 0)?;
    c.apply(Op::GatherElements { axis }, &[x, indices])
}

fn gather_nd(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices) = (c.input(0)?, c.input(1)?);
    let batch_dims = count("batch_dims", c.attribute_or("batch_dims", 0)?, 0)?;
    c.apply(Op::GatherNd { batch_dims }, &[x, indices])
}

fn scatter_nd(c: &mut Call<'_>) -> Result<Value> {
    let inputs = [c.input(0)?, c.input(1)?, c.input(2)?];
    scatter(c, inputs)
}

fn scatter_elements(c: &mut Call<'_>) -> Result<Value> {
    let (x, indices, updates) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let axis = c.axis(x, 0)?;
    Op::GatherElements { axis }.output_type(&[c.ty(x), c.ty(indices)])?;
    let (shape, count) = (c.shape(indices), c.ty(indices).elements());
    ensure!(c.shape(updates) == shape, "the updates are {:?}, and the indices {shape:?}", c.shape(updates));
    let per_block = index_per_block(c, x, indices, axis)?;
    // Positions need a table as long as the axis, which a few updates do not pay for.
    if per_block.is_some() || count <= c.shape(x)[axis] {
        let tuples = element_tuples(c, per_block.unwrap_or(indices), axis)?;
        return scatter(c, [x, tuples, updates]);
    }
    let (positions, len) = (row_major_positions(c, x, indices, axis)?, c.ty(x).elements());
    let inputs = [c.reshape(x, [len])?, c.reshape(positions, [count, 1])?, c.reshape(updates, [count])?];
    let (scattered, shape) = (scatter(c, inputs)?, c.shape(x));
    c.reshape(scattered, shape)
}

/// Where the elements that `indices` pick along `axis` lie in `x`. A gather checks the indices, and resolves negative ones.
fn row_major_positions(c: &mut Call<'_>, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let (ty, shape) = (c.ty(x).clone(), c.shape(indices));
    let dtype = if i32::try_from(ty.elements()).is_ok() { DType::I32 } else { DType::I64 };
    let offsets = |c: &mut Call<'_>, axis: usize, len: usize| {
        c.table([len], |place| (place * ty.stride(axis)) as i64).and_then(|table| c.cast(table, dtype))
    };
    let along_axis = offsets(c, axis, ty.shape()[axis])?;
    let mut positions = c.apply(Op::Gather { axis: 0 }, &[along_axis, indices])?;
    for other in (0..shape.len()).filter(|&other| other != axis && shape[other] > 1) {
        let along_other = offsets(c, other, shape[other]).and_then(|table| c.along(table, other, indices))?;
        positions = c.binary(Binary::Add, positions, along_other)?;
    }
    Ok(positions)
}

/// If `indices` only repeat themselves over all of `x`'s axes after `axis`, one for each such block. Detectors merge their
/// features so, and a tuple for each element would take eight times the features' memory.
fn index_per_block(c: &mut Call<'_>, x: Value, indices: Value, axis: usize) -> Result<Option<Value>> {
    let maker = c.program.producer(indices).map(|at| &c.program.instructions[at]);
    let Some(source) =
        maker.filter(|inst| matches!(inst.op, Op::View(ViewOp::Expand(_)))).map(|inst| inst.inputs[0])
    else {
        return Ok(None);
    };
    let shape = c.shape(indices);
    let (outer, block) = shape.split_at(axis + 1);
    let is_repeated = c.shape(source).iter().rev().take(block.len()).all(|&dim| dim == 1);
    if !is_repeated || *block != c.shape(x)[axis + 1..] {
        return Ok(None);
    }
    let firsts = (axis + 1..shape.len()).try_fold(indices, |firsts, inner| c.slice(firsts, inner, 0..1))?;
    c.reshape(firsts, outer).map(Some)
}

/// Each index along `axis` becomes a whole tuple, whose other entries are the index's own place.
pub fn element_tuples<N>(c: &mut Emitter<'_, N>, indices: Value, axis: usize) -> Result<Value> {
    let shape = c.shape(indices);
    let mut entries = Vec::new();
    for (at, &dim) in shape.iter().enumerate() {
        let entry = if at == axis {
            c.cast(indices, DType::I64)?
        } else {
            c.iota(dim).and_then(|places| c.along(places, at, indices))?
        };
        let entry = c.expand(entry, &shape)?;
        entries.push(c.reshape(entry, [&shape[..], &[1]].concat())?);
    }
    c.apply(Op::Concat { axis: shape.len() }, &entries)
}

fn scatter(c: &mut Call<'_>, inputs: [Value; 3]) -> Result<Value> {
    let [add, mul, max, min] = [Binary::Add, Binary::Mul, Binary::Max, Binary::Min].map(Some);
    let mut merge =
        c.choice("reduction", &[("none", None), ("add", add), ("mul", mul), ("max", max), ("min", min)])?;
    if c.dtype(inputs[0]) == DType::Bool && merge == add {
        // A sum of bools is their "or", and must stay 0 or 1.
        merge = max;
    }
    c.apply(Op::ScatterNd(merge), &inputs)
}

fn reverse_sequence(c: &mut Call<'_>) -> Result<Value> {
    let (x, lengths) = (c.input(0)?, c.input(1)?);
    let (batch_axis, time_axis) =
        match (c.attribute_or("batch_axis", 1i64)?, c.attribute_or("time_axis", 0i64)?) {
            (0, 1) => (0, 1),
            (1, 0) => (1, 0),
            axes => {
                return Err(invalid!(
                    "the axes of the batch and of time are {axes:?}, where 0 and 1 are needed"
                ));
            }
        };
    let shape = c.shape(x);
    ensure!(shape.len() >= 2, "the input {shape:?} is not a batch of sequences");
    let column = |axis: usize| if axis == 0 { [shape[0], 1] } else { [1, shape[1]] };
    let lengths = c.cast(lengths, DType::I64).and_then(|lengths| c.reshape(lengths, column(batch_axis)))?;
    let times = c.iota(shape[time_axis]).and_then(|times| c.reshape(times, column(time_axis)))?;
    let (zero, one, past_end) = (c.scalar(0i64), c.scalar(1i64), c.scalar(shape[time_axis] as i64));
    let mirrored = c.binary(Binary::Sub, lengths, one).and_then(|last| c.binary(Binary::Sub, last, times))?;
    let sources =
        c.binary(Binary::Less, times, lengths).and_then(|is_live| c.select(is_live, mirrored, times))?;
    // A negative length fails the run, as too long a one does.
    let sources =
        c.binary(Binary::Less, lengths, zero).and_then(|is_bad| c.select(is_bad, past_end, sources))?;
    let tuples = element_tuples(c, sources, time_axis)?;
    c.apply(Op::GatherNd { batch_dims: 0 }, &[x, tuples])
}

fn trilu(c: &mut Call<'_>) -> Result<Value> {
    let (x, upper) = (c.input(0)?, c.flag("upper", true)?);
    let shape = c.shape(x);
    ensure!(shape.len() >= 2, "the input {shape:?} is not a matrix");
    let diagonal = c.unless_empty(1).unwrap_or_else(|| c.scalar(0i64));
    let diagonal = c.reshape(diagonal, [])?;
    let [rows, columns] = [2, 1].map(|from_end| c.iota(shape[shape.len() - from_end]));
    let rows = c.along(rows?, shape.len() - 2, x)?;
    let diagonals = c.binary(Binary::Sub, columns?, rows)?;
    let (low, high) = if upper { (diagonal, diagonals) } else { (diagonals, diagonal) };
    let (kept, zero) = (c.binary(Binary::LessOrEqual, low, high)?, c.zero(x)?);
    c.select(kept, x, zero)
}

/// For each of `sought`, how many of the same row of `sorted` are at most that. Both are matrices, and `sorted` is not empty.
pub fn count_at_most(c: &mut Call<'_>, sorted: Value, sought: Value) -> Result<Value> {
    let len = c.shape(sorted)[1];
    let (none, last, one) = (c.scalar(-1i64), c.scalar(len as i64 - 1), c.scalar(1i64));
    // A binary search for the place of the last such element.
    let mut place = c.expand(none, c.shape(sought))?;
    for bit in (0..=len.ilog2()).rev() {
        let step = c.scalar(1i64 << bit);
        let probe =
            c.binary(Binary::Add, place, step).and_then(|probe| c.binary(Binary::Min, probe, last))?;
        let found = c.apply(Op::GatherElements { axis: 1 }, &[sorted, probe])?;
        place = c.binary(Binary::LessOrEqual, found, sought).and_then(|fits| c.select(fits, probe, place))?;
    }
    c.binary(Binary::Add, place, one)
}
