//! Single DSP instructions, for the loops that are in Rust. Lanes are named from the lowest.

/// Defines a function of words as instructions that write `{result}`, and as plain Rust for other targets.
macro_rules! instruction {
    ($(#[$doc:meta])* fn $name:ident($($argument:ident),+) = $assembly:literal => $twin:expr) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name($($argument: u32),+) -> u32 {
            #[cfg(not(dsp))]
            return $twin;
            #[cfg(dsp)]
            // SAFETY: These instructions touch only their registers and the flags.
            unsafe {
                let result;
                core::arch::asm!(
                    super::assembly::enable_dsp!(), $assembly,
                    $($argument = in(reg) $argument,)+ result = out(reg) result, options(pure, nomem, nostack),
                );
                result
            }
        }
    };
}

instruction! {
    /// Widens bytes 0 and 2 to signed halves.
    fn even(bytes) = "sxtb16 {result}, {bytes}" => add_even(0, bytes)
}

/// Widens bytes 1 and 3 to signed halves.
#[cfg(not(dsp))]
pub fn odd(bytes: u32) -> u32 {
    add_odd(0, bytes)
}

instruction! {
    /// Adds signed bytes 0 and 2 to two halves, which wrap.
    fn add_even(sums, bytes) = "sxtab16 {result}, {sums}, {bytes}" => {
        let half = |shift: u32| (halves(sums >> shift)[0] + i32::from((bytes >> shift) as i8)) as u16;
        u32::from(half(0)) | u32::from(half(16)) << 16
    }
}

instruction! {
    /// Likewise for bytes 1 and 3.
    fn add_odd(sums, bytes) = "sxtab16 {result}, {sums}, {bytes}, ror #8" => add_even(sums, bytes >> 8)
}

instruction! {
    /// Of each pair of signed bytes.
    fn max(a, b) = "ssub8 {result}, {a}, {b}\nsel {result}, {a}, {b}" => zip_bytes(a, b, i8::max)
}

instruction! {
    /// Of each pair of signed bytes.
    fn min(a, b) = "ssub8 {result}, {a}, {b}\nsel {result}, {b}, {a}" => zip_bytes(a, b, i8::min)
}

#[cfg(not(dsp))]
fn zip_bytes(a: u32, b: u32, choose: fn(i8, i8) -> i8) -> u32 {
    u32::from_le_bytes([0, 8, 16, 24].map(|shift| choose((a >> shift) as i8, (b >> shift) as i8) as u8))
}

/// The two signed halves of a word.
#[inline(always)]
pub fn halves(word: u32) -> [i32; 2] {
    [i32::from(word as i16), word as i32 >> 16]
}

/// A level in each byte.
#[inline(always)]
pub fn splat(level: i32) -> u32 {
    u32::from(level as u8) * 0x0101_0101
}

/// Reads four bytes, at any alignment.
#[inline(always)]
pub unsafe fn load(bytes: *const u8) -> u32 {
    // SAFETY: The caller vouches for them.
    u32::from_le(unsafe { bytes.cast::<u32>().read_unaligned() })
}

/// Writes four bytes, at any alignment.
#[inline(always)]
pub unsafe fn store(bytes: *mut u8, word: u32) {
    // SAFETY: The caller vouches for them.
    unsafe { bytes.cast::<u32>().write_unaligned(word.to_le()) }
}

/// SMLAD: adds the products of the low halves and of the high halves.
#[cfg(not(dsp))]
pub fn dot(sum: i32, a: u32, b: u32) -> i32 {
    let ([a0, a1], [b0, b1]) = (halves(a), halves(b));
    sum.wrapping_add(a0 * b0).wrapping_add(a1 * b1)
}

/// Reads packed words one after another, as LDM does.
#[cfg(not(dsp))]
pub struct Words(pub *const u8);

#[cfg(not(dsp))]
impl Words {
    pub unsafe fn take<const N: usize>(&mut self) -> [u32; N] {
        // SAFETY: The caller vouches for so many words.
        let words = core::array::from_fn(|i| unsafe { load(self.0.add(4 * i)) });
        self.0 = self.0.wrapping_add(4 * N);
        words
    }
}
