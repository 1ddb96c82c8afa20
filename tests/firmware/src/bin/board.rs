//! Checks the board's own measurements, on which every other figure rests.

#![no_std]
#![no_main]

use core::arch::asm;
use core::hint::black_box;

use anabranch_board::{count_instructions, entry, measure_stack, read};

entry!(main);

fn nops<const COUNT: usize>() -> u32 {
    // SAFETY: they do nothing.
    count_instructions(|| unsafe { asm!(".rept {}", "nop", ".endr", const COUNT) }).1
}

fn main() -> bool {
    let counts = [nops::<1>(), nops::<2>(), nops::<3>(), nops::<101>()];
    let (_, stack) = measure_stack(|| _ = black_box(&mut [1u32; 250]));
    let mut text = [0; 7];
    let reads = read(c"Cargo.toml", 1, &mut text) && !read(c"Cargo.toml", 1 << 20, &mut [0]);
    counts.map(|count| count - counts[0]) == [0, 1, 2, 100]
        && (1000..1100).contains(&stack)
        && reads
        && text == *b"package"
}
