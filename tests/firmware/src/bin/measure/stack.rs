//! Measures the stack.

/// Paints the stack below this frame, and finds the lowest word that `job` changes.
#[inline(never)]
pub fn with_stack_measured<T>(job: impl FnOnce() -> T) -> (T, usize) {
    const PAINT: u32 = 0xc0de_5ac4;
    const DEPTH: usize = 16 << 10;
    let top: usize;
    // SAFETY: no interrupt is enabled, so the memory below the stack pointer is unused, and the board has far more
    // of it than this. In assembly, the painting takes no stack of its own.
    unsafe {
        core::arch::asm!(
            "mov {top}, sp", "sub {at}, {top}, {depth}",
            "2:", "str {paint}, [{at}], #4", "cmp {at}, {top}", "bne 2b",
            top = out(reg) top, at = out(reg) _, depth = in(reg) DEPTH, paint = in(reg) PAINT,
        );
    }
    let result = job();
    let mut lowest = top - DEPTH;
    // SAFETY: these are the painted words, and the return address of `job` ends the search below the top.
    while unsafe { core::ptr::with_exposed_provenance::<u32>(lowest).read_volatile() } == PAINT {
        lowest += size_of::<u32>();
    }
    (result, top - lowest)
}
