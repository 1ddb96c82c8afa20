//! Byte ranges, plain or repeating.

use core::num::NonZeroU64;

use crate::divide::divide;

/// Some bytes of a buffer: `count` rows of `bytes` bytes, each starting `stride` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Region {
    start: u64,
    bytes: u64,
    stride: u64,
    count: u64,
}

impl Region {
    /// One run of bytes.
    pub const fn new(start: u64, bytes: u64) -> Self {
        Self { start, bytes, stride: bytes, count: 1 }
    }

    /// A repeating run, such as a channel slice. Rows that touch or overlap become one run.
    pub const fn strided(start: u64, bytes: u64, stride: u64, count: u64) -> Self {
        if bytes == 0 || count == 0 {
            Self::new(start, 0)
        } else if count == 1 || stride <= bytes {
            Self::new(start, stride.saturating_mul(count - 1).saturating_add(bytes))
        } else {
            Self { start, bytes, stride, count }
        }
    }

    /// The first byte.
    pub const fn start(self) -> u64 {
        self.start
    }

    /// The length of each row.
    pub const fn bytes(self) -> u64 {
        self.bytes
    }

    /// The distance between the starts of rows.
    pub const fn stride(self) -> u64 {
        self.stride
    }

    /// The number of rows.
    pub const fn count(self) -> u64 {
        self.count
    }

    /// One past the last byte, or `u64::MAX` if that overflows, which no buffer reaches.
    pub const fn end(self) -> u64 {
        let last_row = self.stride.saturating_mul(self.count.saturating_sub(1));
        last_row.saturating_add(self.bytes).saturating_add(self.start)
    }

    /// Whether there are no bytes. An empty region overlaps nothing.
    pub const fn is_empty(self) -> bool {
        self.bytes == 0
    }

    /// A region as a table holds it, which [`is_canonical`](Self::is_canonical) has yet to pass.
    pub(super) const fn stored(start: u64, bytes: u64, stride: u64, count: u64) -> Self {
        Self { start, bytes, stride, count }
    }

    /// Whether a constructor could have made it.
    pub(super) const fn is_canonical(self) -> bool {
        match self.count {
            0 => false,
            1 => self.stride == self.bytes,
            _ => self.bytes > 0 && self.stride > self.bytes,
        }
    }

    /// [`end`](Self::end) in fewer instructions, for a region that lies inside a buffer.
    pub(super) fn inner_end(self) -> u64 {
        self.start + self.stride * (self.count - 1) + self.bytes
    }

    /// Whether two regions that lie inside buffers share a byte. Exact, and logarithmic in the strides.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let (Some(stride), Some(period)) = (NonZeroU64::new(self.stride), NonZeroU64::new(other.stride))
        else {
            return false;
        };
        // The rows that touch the span of `other`.
        let first =
            other.start.checked_sub(self.start + self.bytes).map_or(0, |gap| divide(gap, stride).0 + 1);
        let Some(reach) = other.inner_end().checked_sub(self.start + 1) else { return false };
        let Some(further) = divide(reach, stride).0.min(self.count - 1).checked_sub(first) else {
            return false;
        };
        // One of them meets `other` if its last byte is less than `window` past the start of a row of `other`.
        // Treating `other` as endless changes nothing, since each row touches its span.
        let window = self.bytes + other.bytes - 1;
        let last_byte = self.start + first * self.stride + self.bytes - 1 - other.start;
        other.count == 1 || has_remainder_below(window, last_byte, self.stride, further, period)
    }

    /// True only if every byte of `other` is in `self`; may miss cases where both repeat.
    pub(crate) fn covers(self, other: Self) -> bool {
        self == other
            || (self.count == 1 && self.start <= other.start && other.inner_end() <= self.start + self.bytes)
    }
}

/// Whether `(start + step * i) % period` is below `window` for some `i` up to `last`.
///
/// Remainders only fall when they wrap, so only the first one and those just after a wrap count. Taken from the last
/// back, those are a sequence of the same kind with `step` as its period, as in Euclid's algorithm. No sum grows.
fn has_remainder_below(
    window: u64,
    mut start: u64,
    mut step: u64,
    mut last: u64,
    mut period: NonZeroU64,
) -> bool {
    loop {
        (start, step) = (divide(start, period).1, divide(step, period).1);
        if start < window {
            return true;
        }
        let (wraps, top) = divide(start + step * last, period);
        let (Some(further_wraps), Some(next_period)) = (wraps.checked_sub(1), NonZeroU64::new(step)) else {
            return false;
        };
        (start, step, last, period) = (top, period.get(), further_wraps, next_period);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_and_cover_agree_with_sets_of_bytes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut draw = || {
            let start = rng.u64(..30);
            let bytes = rng.u64(..5);
            let stride = rng.u64(..14);
            let count = rng.u64(..8);
            let set = (0..count).fold(0u128, |set, row| set | ((1 << bytes) - 1) << (start + row * stride));
            (Region::strided(start, bytes, stride, count), set)
        };
        for _ in 0..200_000 {
            let ((a, a_set), (b, b_set)) = (draw(), draw());
            assert_eq!(a.overlaps(b), a_set & b_set != 0, "{a:?} {b:?}");
            assert!(!a.covers(b) || b_set & !a_set == 0, "{a:?} {b:?}");
        }
    }

    #[test]
    fn overlap_agrees_with_a_walk_over_the_rows_of_the_largest_buffers() {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut draw = || {
            Region::strided(
                rng.u64(..1 << 61),
                rng.u64(1..1 << 54),
                rng.u64(1 << 54..1 << 58),
                rng.u64(1..24),
            )
        };
        let rows = |region: Region| (0..region.count).map(move |row| region.start + row * region.stride);
        for _ in 0..20_000 {
            let (a, b) = (draw(), draw());
            let is_shared = rows(a).any(|x| rows(b).any(|y| x < y + b.bytes && y < x + a.bytes));
            assert_eq!(a.overlaps(b), is_shared, "{a:?} {b:?}");
        }
    }

    #[test]
    fn a_trillion_rows_are_not_walked() {
        let even = Region::strided(0, 1, 2_000_006, 1 << 40);
        assert!(!even.overlaps(Region::strided(1, 1, 2_000_066, 1 << 40)));
        assert!(even.overlaps(Region::strided(2, 1, 2_000_066, 1 << 40)));
    }
}
