//! Byte ranges, plain or repeating.

use core::ops::Range;

/// Some bytes of a buffer: `count` rows of `bytes` bytes, each starting `stride` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
        self.stride.saturating_mul(self.count - 1).saturating_add(self.bytes).saturating_add(self.start)
    }

    /// Whether there are no bytes. An empty region overlaps nothing.
    pub const fn is_empty(self) -> bool {
        self.bytes == 0
    }

    /// Whether the regions share a byte. Exact, and logarithmic in the strides.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let rows = self.rows_touching(other.start..other.end());
        if rows.is_empty() || other.is_empty() {
            return false;
        }
        // One of these rows meets `other` if its last byte is less than `window` past the start of a row
        // of `other`. Treating `other` as endless changes nothing, since each row touches its span.
        let window = u128::from(self.bytes) + u128::from(other.bytes) - 1;
        let period = u128::from(other.stride);
        if other.count == 1 || window >= period {
            return true;
        }
        let last_byte = u128::from(self.start + rows.start * self.stride + self.bytes - 1 - other.start);
        let (rows, step) = (u128::from(rows.end - rows.start), u128::from(self.stride));
        let misses = floor_sum(rows, period, step, last_byte + period - window)
            - floor_sum(rows, period, step, last_byte);
        misses < rows
    }

    /// True only if every byte of `other` is in `self`; may miss cases where both repeat.
    pub(crate) fn covers(self, other: Self) -> bool {
        self == other || (self.count == 1 && self.start <= other.start && other.end() <= self.end())
    }

    fn rows_touching(self, span: Range<u64>) -> Range<u64> {
        if self.is_empty() {
            return 0..0;
        }
        let first = span.start.checked_sub(self.start + self.bytes).map_or(0, |gap| gap / self.stride + 1);
        first..span.end.saturating_sub(self.start).div_ceil(self.stride).min(self.count)
    }
}

/// The sum of `(offset + step * i) / period` over `i` in `0..terms`, by Euclid's reduction.
fn floor_sum(mut terms: u128, mut period: u128, mut step: u128, mut offset: u128) -> u128 {
    let mut sum = 0;
    while terms > 0 {
        sum += step / period * (terms * (terms - 1) / 2) + offset / period * terms;
        step %= period;
        let top = step * terms + offset % period;
        (terms, offset, period, step) = (top / period, top % period, step, period);
    }
    sum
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
    fn a_trillion_rows_are_not_walked() {
        let even = Region::strided(0, 1, 2_000_006, 1 << 40);
        assert!(!even.overlaps(Region::strided(1, 1, 2_000_066, 1 << 40)));
        assert!(even.overlaps(Region::strided(2, 1, 2_000_066, 1 << 40)));
    }
}
