//! Searching and sorting, with no memory but the output's.

mod keys;
mod suppression;
mod top_k;

use keys::Keys;

use super::Task;
use crate::error::Result;
use crate::ir::SearchOp;

/// Positions are never negative, so `out` may be unsigned.
pub(super) fn run(task: Task<'_>, op: SearchOp, out: &mut [u64]) -> Result<()> {
    match op {
        SearchOp::TopK { k, largest } => top_k::run(task, k, largest, out),
        SearchOp::NonZero => out[0] = non_zero(task.input(0), &mut out[1..]) as u64,
        SearchOp::Unique => out[0] = unique(task, &mut out[1..]) as u64,
        SearchOp::NonMaxSuppression { capacity, is_centered } => {
            out[0] = suppression::run(task, capacity, is_centered, &mut out[1..])? as u64;
        }
    }
    Ok(())
}

fn non_zero(flags: &[u8], positions: &mut [u64]) -> usize {
    let mut count = 0;
    // Writing every position, and counting only some, leaves no branch to mispredict.
    for (&flag, position) in flags.iter().zip(0..) {
        positions[count] = position;
        count += usize::from(flag != 0);
    }
    positions[count..].fill(0);
    count
}

fn unique(task: Task<'_>, out: &mut [u64]) -> usize {
    let (rows, columns, keys) = (task.shape(0)[0], task.shape(0)[1], Keys::of(task));
    let (order, rest) = out.split_at_mut(rows);
    let (counts, inverse) = rest.split_at_mut(rows);
    // Until a row's turn comes, its entry of the inverse holds its first key, which decides most comparisons.
    for number in 0..rows {
        order[number] = number as u64;
        inverse[number] = if columns > 0 { keys.at(number * columns) } else { 0 };
    }
    let compare = |first_keys: &[u64], a: u64, b: u64| {
        let rest = |number: u64| (1..columns).map(move |column| keys.at(number as usize * columns + column));
        first_keys[a as usize].cmp(&first_keys[b as usize]).then_with(|| rest(a).cmp(rest(b)))
    };
    order.sort_unstable_by(|&a, &b| compare(inverse, a, b));

    let (mut distinct, mut start) = (0, 0);
    while start < rows {
        let len =
            order[start..].iter().take_while(|&&other| compare(inverse, other, order[start]).is_eq()).count();
        let equals = &order[start..start + len];
        equals.iter().for_each(|&number| inverse[number as usize] = distinct as u64);
        // The part of the order that has been read makes room for the first occurrences.
        order[distinct] = equals.iter().copied().fold(u64::MAX, u64::min);
        counts[distinct] = len as u64;
        distinct += 1;
        start += len;
    }
    order[distinct..].fill(0);
    counts[distinct..].fill(0);
    distinct
}
