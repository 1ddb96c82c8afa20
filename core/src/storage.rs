//! Cuts typed tables out of lent bytes.

use bytemuck::Pod;

/// Something lent to the core is too small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too little room for {what}: {needed} needed, {available} available")]
#[non_exhaustive]
pub struct CapacityError {
    /// What is counted.
    pub what: &'static str,
    /// The whole requirement, not only the part that did not fit.
    pub needed: u64,
    /// What was lent.
    pub available: u64,
}

impl CapacityError {
    pub(crate) fn check(what: &'static str, needed: u64, available: usize) -> Result<(), Self> {
        let available = available as u64;
        if needed <= available { Ok(()) } else { Err(Self { what, needed, available }) }
    }
}

/// Every table starts on a multiple of this.
const ALIGNMENT: usize = 8;

/// Hands out tables and counts their bytes. The same code both sizes and cuts a set of tables, so the
/// reported size cannot drift from the real one. Tables come with whatever the storage held.
pub(crate) struct Carver<'a> {
    rest: &'a mut [u8],
    needed: usize,
}

impl<'a> Carver<'a> {
    /// The bytes that `carve` needs at any address, or `usize::MAX` if that overflows.
    pub fn measure<T>(carve: impl FnOnce(&mut Self) -> T) -> usize {
        let mut carver = Self::new(&mut []);
        carve(&mut carver);
        carver.needed
    }

    /// Runs `carve` over `storage`, which must be as long as [`measure`](Self::measure) says.
    pub fn cut<T>(
        what: &'static str,
        storage: &'a mut [u8],
        carve: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, CapacityError> {
        let available = storage.len();
        let mut carver = Self::new(storage);
        let tables = carve(&mut carver);
        CapacityError::check(what, carver.needed as u64, available).map(|()| tables)
    }

    fn new(storage: &'a mut [u8]) -> Self {
        let padding = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { rest: storage.get_mut(padding..).unwrap_or_default(), needed: ALIGNMENT - 1 }
    }

    /// A table of `len` entries, or an empty one once the storage has run out.
    pub fn table<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let bytes = len.saturating_mul(size_of::<T>());
        let padded = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        self.needed = self.needed.saturating_add(padded);
        let Some((table, rest)) = core::mem::take(&mut self.rest).split_at_mut_checked(padded) else {
            return &mut [];
        };
        self.rest = rest;
        bytemuck::try_cast_slice_mut(&mut table[..bytes]).unwrap_or_default()
    }

    pub fn grid(&mut self, rows: usize, width: usize) -> Grid<'a> {
        Grid { cells: self.table(rows.saturating_mul(width)), width }
    }
}

/// A table with one row of numbers for each item; mostly one number for each stream.
pub(crate) struct Grid<'a> {
    cells: &'a mut [u32],
    width: usize,
}

impl Grid<'_> {
    pub fn row(&self, row: usize) -> &[u32] {
        &self.cells[row * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [u32] {
        &mut self.cells[row * self.width..][..self.width]
    }

    pub fn fill(&mut self, value: u32) {
        self.cells.fill(value);
    }
}

/// Fills `table` with its own indices and sorts them by `key`, ties in ascending order.
pub(crate) fn sort_indices<K: Ord>(table: &mut [u32], key: impl Fn(usize) -> K) {
    table.iter_mut().zip(0..).for_each(|(slot, index)| *slot = index);
    table.sort_unstable_by_key(|&index| (key(index as usize), index));
}
