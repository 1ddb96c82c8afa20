//! Products with weights that are quantised by block, and gathering from them.

use super::index::Indices;
use super::product::apply_epilogue;
use super::{Task, typed_mut};
use crate::error::Result;
use crate::ir::{BlockGather, BlockOp, BlockWeights, activation_scales, peak, read_element};

pub(super) fn run(task: Task<'_>, op: &BlockOp, out: &mut [u8]) -> Result<()> {
    match op {
        BlockOp::MatMul { weights, epilogue } => {
            matmul(task, weights, typed_mut(out))?;
            // The epilogue's inputs follow two others.
            let inputs = &task.inputs[weights.input_count() - 2..];
            apply_epilogue(Task { inputs, ..task }, *epilogue, task.output.rank() - 1, out);
            Ok(())
        }
        BlockOp::Gather(table) => gather(task, table, typed_mut(out)),
    }
}

fn matmul(task: Task<'_>, weights: &BlockWeights, out: &mut [f32]) -> Result<()> {
    let BlockWeights { depth, block, codes, scales, zero_points, codebook, .. } = *weights;
    let groups = weights.has_groups.then(|| &task.input::<i32>(4)[..depth]);
    groups.into_iter().flatten().try_for_each(|&group| weights.group(group).map(drop))?;
    let weight = |row: usize, column: usize| {
        let block = groups.map_or(row / block, |groups| groups[row] as usize);
        let code = codes.get(task.inputs[1], row, column);
        let level = codebook.map_or(code, |codebook| codebook[code as usize]);
        (level - zero_points.get(task.inputs[3], block, column)) * scales.get(task.inputs[2], block, column)
    };
    task.fill(out, |number| {
        let (x, column) = (&task.input::<f32>(0)[number / codes.columns * depth..], number % codes.columns);
        let mut sum = 0.0;
        for (values, first_row) in x[..depth].chunks(block).zip((0..).step_by(block)) {
            let rounding = weights.quantizes_activations.then(|| activation_scales(peak(values)));
            for (&value, row) in values.iter().zip(first_row..) {
                let value =
                    rounding.map_or(value, |(scale, factor)| (value * factor).round_ties_even() * scale);
                sum += f64::from(value) * f64::from(weight(row, column));
            }
        }
        sum as f32
    });
    Ok(())
}

fn gather(task: Task<'_>, table: &BlockGather, out: &mut [f32]) -> Result<()> {
    let BlockGather { element, ref shape, gather_axis, block_axis, block, .. } = *table;
    let [gather_inner, block_inner] =
        [gather_axis, block_axis].map(|axis| shape[axis + 1..].iter().product::<usize>());
    let (picks, blocks, axis_len) = (task.types[1].elements(), table.blocks(), shape[block_axis]);
    let padded_blocks = blocks.next_multiple_of(table.codes_in(&task.types[0]));
    let mut done = 0;
    while done < out.len() {
        let (slice, within) = ((task.first + done) / gather_inner, (task.first + done) % gather_inner);
        let picked = slice / picks * shape[gather_axis]
            + Indices::of(task).place(slice % picks, shape[gather_axis])?;
        let source = picked * gather_inner + within;

        let (outer, place) = (source / block_inner / axis_len, source / block_inner % axis_len);
        let parameter = |blocks: usize| (outer * blocks + place / block) * block_inner + source % block_inner;
        let scale = task.types[2].dtype().get(task.inputs[2], parameter(blocks)).to_f32();
        let zero_at = if table.shares_zero_point { 0 } else { parameter(padded_blocks) };
        let zero_point = read_element(element, task.inputs[3], zero_at);

        // Along the last axis, the rest of the block has the same scale.
        let shared = if block_inner == 1 { (block - place % block).min(axis_len - place) } else { 1 };
        let len = shared.min(gather_inner - within).min(out.len() - done);
        for (value, source) in out[done..done + len].iter_mut().zip(source..) {
            *value = (read_element(element, task.inputs[0], source) - zero_point) * scale;
        }
        done += len;
    }
    Ok(())
}
