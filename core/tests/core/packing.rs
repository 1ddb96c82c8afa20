//! The packer beside brute force, and on puzzles that are known to have a solution.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::dirty;

/// Lower, upper, bytes and alignment.
type Row = (i64, i64, u64, u64);

fn overlap(a: &Row, b: &Row) -> bool {
    a.0.max(b.0) < a.1.min(b.1) && a.2 > 0 && b.2 > 0
}

/// Checks the offsets, and returns what the packer says of them.
fn pack(rows: &[Row], set: impl Fn(Packer<'_>) -> Packer<'_>) -> Packing {
    let intervals: Vec<_> =
        rows.iter().map(|row| Interval::new(row.0, row.1, row.2).aligned(row.3)).collect();
    let (packer, mut offsets) = (set(Packer::new(&intervals).unwrap()), vec![u64::MAX; rows.len()]);
    let packing = packer.pack(&mut offsets, &mut dirty(packer.scratch_bytes())).unwrap();
    for (at, (row, &offset)) in rows.iter().zip(&offsets).enumerate() {
        let is_apart = |(other, &start): (&Row, &u64)| {
            !overlap(row, other) || start + other.2 <= offset || offset + row.2 <= start
        };
        assert!(
            offset % row.3 == 0 && rows[..at].iter().zip(&offsets).all(is_apart),
            "{rows:?} at {offsets:?}"
        );
    }
    assert_eq!(
        packing.arena_bytes,
        rows.iter().zip(&offsets).map(|(row, offset)| row.2 + offset).max().unwrap_or(0)
    );
    packing
}

/// Drops the buffers onto each other in every order. Each has its bytes and its alignment.
pub fn smallest_arena(buffers: &[(u64, u64)], conflict: &impl Fn(usize, usize) -> bool) -> u64 {
    fn extend(
        buffers: &[(u64, u64)],
        conflict: &impl Fn(usize, usize) -> bool,
        tops: &mut [Option<u64>],
        best: &mut u64,
    ) {
        let height = tops.iter().flatten().copied().max().unwrap_or(0);
        if tops.iter().all(Option::is_some) {
            *best = height.min(*best);
        }
        for next in 0..buffers.len() {
            if tops[next].is_none() && height < *best {
                let floor = (0..buffers.len())
                    .filter_map(|other| tops[other].filter(|_| conflict(next, other)))
                    .max();
                tops[next] = Some(floor.unwrap_or(0).next_multiple_of(buffers[next].1) + buffers[next].0);
                extend(buffers, conflict, tops, best);
                tops[next] = None;
            }
        }
    }
    let mut best = u64::MAX;
    extend(buffers, conflict, &mut vec![None; buffers.len()], &mut best);
    best
}

#[test]
fn small_lists_are_packed_as_tightly_as_brute_force_can_and_proved_so() {
    let (mut rng, mut beyond_first_fit, mut beyond_load) = (Rng::with_seed(1), 0, 0);
    for _ in 0..3000 {
        let alignments = rng.choice([&[1][..], &[1, 2, 4], &[1, 3, 5]]).unwrap();
        let row = |rng: &mut Rng| {
            let lower = rng.i64(-2..4);
            (lower, lower + rng.i64(0..5), rng.u64(..7), *rng.choice(alignments).unwrap())
        };
        let rows: Vec<_> = (0..rng.usize(..=8)).map(|_| row(&mut rng)).collect();
        let buffers: Vec<_> = rows.iter().map(|row| (row.2, row.3)).collect();
        let best = smallest_arena(&buffers, &|a, b| overlap(&rows[a], &rows[b]));
        let (searched, greedy) = (pack(&rows, |packer| packer), pack(&rows, |packer| packer.effort(0)));
        assert_eq!((searched.arena_bytes, searched.is_optimal()), (best, true), "{rows:?}");
        assert_eq!(pack(&rows, |packer| packer.capacity(best)).arena_bytes, best, "{rows:?}");
        beyond_first_fit += usize::from(greedy.arena_bytes > best);
        beyond_load += usize::from(greedy.lower_bound_bytes < best);
    }
    assert!(beyond_first_fit > 300 && beyond_load > 100, "{beyond_first_fit}, {beyond_load}");
}

/// Fills a rectangle with pieces, lowest corner first, and perhaps takes some away.
fn puzzle(rng: &mut Rng, width: usize, height: u64) -> Vec<Row> {
    let (mut floor, mut rows) = (vec![0; width], Vec::new());
    while let Some(start) = (0..width).filter(|&at| floor[at] < height).min_by_key(|&at| floor[at]) {
        let level = floor[start];
        let end = start
            + rng.usize(1..=floor[start..].iter().take(12).take_while(|&&other| other == level).count());
        let bytes = rng.u64(1..=height / 3).min(height - level);
        floor[start..end].fill(level + bytes);
        rows.push((start as i64, end as i64, bytes, 1));
    }
    let kept = rng.choice([1.0, 0.95]).unwrap();
    rows.retain(|_| rng.f64() < kept);
    rng.shuffle(&mut rows);
    rows
}

#[test]
fn puzzles_with_no_room_to_spare_are_solved() {
    let (mut rng, mut hard) = (Rng::with_seed(2), 0);
    for _ in 0..300 {
        let rows = puzzle(&mut rng, 30, 100);
        assert!(pack(&rows, |packer| packer.capacity(100)).arena_bytes <= 100, "{rows:?}");
        hard += usize::from(pack(&rows, |packer| packer.effort(0)).arena_bytes > 100);
    }
    assert!(hard > 200, "first-fit fails on only {hard}");
}

#[test]
fn any_effort_gives_a_valid_answer_and_a_true_bound() {
    let mut rng = Rng::with_seed(3);
    for effort in (0..60).map(|round| 1 << (round % 20)) {
        let rows = puzzle(&mut rng, 40, 60);
        let packing = pack(&rows, |packer| packer.effort(effort));
        assert!(packing.lower_bound_bytes <= 60 && packing == pack(&rows, |packer| packer.effort(effort)));
    }
}

/// Buffers that live for up to `longest` of 10,000 moments.
fn long_lived(rng: &mut Rng, buffers: usize, longest: i64, alignments: &[u64]) -> Vec<Row> {
    let row = |_| {
        let lower = rng.i64(0..10_000);
        (lower, lower + rng.i64(0..longest), rng.u64(..5000), *rng.choice(alignments).unwrap())
    };
    (0..buffers).map(row).collect()
}

#[test]
fn a_crowded_list_is_packed_well_with_little_effort() {
    let mut rng = Rng::with_seed(4);
    for (longest, alignments) in [(5_000, &[1][..]), (5_000, &[1, 7, 64]), (20_000, &[1]), (20_000, &[16])] {
        let packing = pack(&long_lived(&mut rng, 3000, longest, alignments), |packer| packer.effort(0));
        let bound = packing.lower_bound_bytes;
        assert!(packing.arena_bytes <= bound + bound / 20, "{packing:?}");
    }
}

#[test]
fn bad_lists_and_short_scratch_are_refused() {
    let good = Interval::new(0, 1, 8);
    assert_eq!(Packer::new(&[good, Interval::new(1, 0, 8)]).unwrap_err(), PackError::Backwards { index: 1 });
    assert_eq!(Packer::new(&[good.aligned(0)]).unwrap_err(), PackError::NoAlignment { index: 0 });
    assert_eq!(Packer::new(&[Interval::new(0, 1, u64::MAX)]).unwrap_err(), PackError::TooLarge);
    let list = [good; 3];
    let packer = Packer::new(&list).unwrap();
    let error = packer.pack(&mut [0; 3], &mut dirty(packer.scratch_bytes() - 1)).unwrap_err();
    assert_eq!(error.needed, packer.scratch_bytes() as u64);
    assert_eq!(packer.pack(&mut [0; 2], &mut []).unwrap_err().needed, 3);
}

#[test]
fn no_buffer_lies_below_its_floor() {
    let mut rng = Rng::with_seed(19);
    for _ in 0..300 {
        let row = |_| (rng.i64(0..10), rng.i64(10..20), rng.u64(1..30), rng.u64(..40));
        let rows: Vec<Row> = (0..8).map(row).collect();
        let intervals: Vec<_> =
            rows.iter().map(|row| Interval::new(row.0, row.1, row.2).above(row.3)).collect();
        let (packer, mut offsets) = (Packer::new(&intervals).unwrap().effort(1 << 16), [0; 8]);
        let packing = packer.pack(&mut offsets, &mut dirty(packer.scratch_bytes())).unwrap();
        for (at, (row, &offset)) in rows.iter().zip(&offsets).enumerate() {
            let is_apart =
                |(other, &start): (&Row, &u64)| start + other.2 <= offset || offset + row.2 <= start;
            assert!(offset >= row.3 && offset + row.2 <= packing.arena_bytes, "{rows:?} at {offsets:?}");
            assert!(rows[..at].iter().zip(&offsets).all(is_apart), "{rows:?} at {offsets:?}");
        }
    }
}
