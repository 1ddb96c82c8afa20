//! Each microkernel that the processor has, against plain arithmetic.

use super::{Block, DotProduct, LANES, Step};
use crate::kernels::InstructionSet;

fn assert_is_exact(dot_product: DotProduct, rows: usize, steps: usize, lhs: &[u8], panels: &[&[u8]]) {
    let (step, depth) = (dot_product.step(), dot_product.step().depth());
    let word = |bytes: &[u8]| match *bytes {
        [first, second] => u32::from_le_bytes([first, 0, second, 0]),
        _ => u32::from_le_bytes(bytes.try_into().unwrap()),
    };
    let (words, mut sums) =
        (Vec::from_iter(lhs.chunks(depth).map(word)), vec![[0; LANES]; panels.len() * rows]);
    dot_product.multiply(Block { lhs: &words, steps, panels, sums: &mut sums });
    let level =
        |byte: u8| if step == Step::SignedQuad { i32::from(byte.cast_signed()) } else { i32::from(byte) };
    for (number, sums) in sums.iter().enumerate() {
        let (row, panel) = (&lhs[number % rows * steps * depth..], panels[number / rows]);
        let weight = |k: usize, column: usize| {
            i32::from(panel[(k / depth * LANES + column) * depth + k % depth].cast_signed())
        };
        let sum = |column| (0..steps * depth).map(|k| level(row[k]) * weight(k, column)).sum::<i32>();
        assert_eq!(*sums, std::array::from_fn(sum), "{dot_product:?}, {rows} rows of {steps} steps");
    }
}

#[test]
fn every_tile_is_exact_even_at_the_ends_of_the_ranges() {
    let mut rng = fastrand::Rng::with_seed(0);
    let all = InstructionSet::ALL.into_iter().flat_map(DotProduct::all_for);
    for &dot_product in all.filter(|dot_product| dot_product.is_available()) {
        for (rows, extreme) in (1..16).flat_map(|rows| [None, Some(255), Some(128)].map(|end| (rows, end))) {
            let (steps, count) = (rng.usize(1..20), rng.usize(1..=dot_product.panels_at_once()));
            let depth = steps * dot_product.step().depth();
            let lhs = Vec::from_iter((0..rows * depth).map(|_| extreme.unwrap_or_else(|| rng.u8(..))));
            let rhs = Vec::from_iter(
                (0..count * depth * LANES).map(|_| extreme.map_or_else(|| rng.u8(..), |_| 128)),
            );
            assert_is_exact(dot_product, rows, steps, &lhs, &Vec::from_iter(rhs.chunks(depth * LANES)));
        }
    }
}
