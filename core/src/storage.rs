//! Cuts typed tables out of lent bytes.

use bytemuck::Pod;

/// Something lent to the core is too small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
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
    #[doc(hidden)]
    pub fn check(what: &'static str, needed: u64, available: usize) -> Result<(), Self> {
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
    available: usize,
    needed: usize,
    spare: &'a mut [u8],
    spare_bytes: usize,
}

impl<'a> Carver<'a> {
    /// The bytes that `carve` needs at any address, or `usize::MAX` if that overflows.
    pub fn measure<T>(carve: impl FnOnce(&mut Self) -> T) -> usize {
        let mut carver = Self::new(&mut []);
        carve(&mut carver);
        carver.needed
    }

    /// `storage` must be as long as [`measure`](Self::measure) says; [`check`](Self::check) tells if it was.
    #[inline(never)]
    pub fn new(storage: &'a mut [u8]) -> Self {
        let padding = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self {
            available: storage.len(),
            rest: storage.get_mut(padding..).unwrap_or_default(),
            needed: ALIGNMENT - 1,
            spare: &mut [],
            spare_bytes: 0,
        }
    }

    /// Fails if a table did not fit.
    pub fn check(&self, what: &'static str) -> Result<(), CapacityError> {
        CapacityError::check(what, self.needed as u64, self.available)
    }

    /// Offers a table that is idle for now, from which later tables are cut while they fit. When measuring, it is
    /// empty and only its `len` counts.
    pub fn offer<T: Pod>(&mut self, spare: &'a mut [T], len: usize) {
        self.spare = bytemuck::try_cast_slice_mut(spare).unwrap_or_default();
        self.spare_bytes = len.saturating_mul(size_of::<T>());
    }

    /// A table of `len` entries, or an empty one once the storage has run out.
    pub fn table<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        bytemuck::try_cast_slice_mut(self.take(len, size_of::<T>())).unwrap_or_default()
    }

    fn take(&mut self, len: usize, size: usize) -> &'a mut [u8] {
        let bytes = len.saturating_mul(size);
        let padded = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let source = if let Some(left) = self.spare_bytes.checked_sub(padded) {
            self.spare_bytes = left;
            &mut self.spare
        } else {
            self.needed = self.needed.saturating_add(padded);
            &mut self.rest
        };
        source.split_off_mut(..padded).and_then(|table| table.get_mut(..bytes)).unwrap_or_default()
    }

    #[inline(never)]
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
    pub fn get(&self, row: usize) -> Option<&[u32]> {
        self.cells.get(row * self.width..)?.get(..self.width)
    }

    pub fn get_mut(&mut self, row: usize) -> Option<&mut [u32]> {
        self.cells.get_mut(row * self.width..)?.get_mut(..self.width)
    }

    pub fn row(&self, row: usize) -> &[u32] {
        &self.cells[row * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [u32] {
        &mut self.cells[row * self.width..][..self.width]
    }

    pub fn cell_mut(&mut self, row: usize, column: usize) -> &mut u32 {
        &mut self.cells[row * self.width + column]
    }

    /// A row to read, and a later one to change.
    pub fn earlier_and_row_mut(&mut self, earlier: usize, row: usize) -> (&[u32], &mut [u32]) {
        let (before, rest) = self.cells.split_at_mut(row * self.width);
        (&before[earlier * self.width..][..self.width], &mut rest[..self.width])
    }

    pub fn fill(&mut self, value: u32) {
        fill(self.cells, value);
    }

    pub fn sum(&self) -> u64 {
        self.cells.iter().map(|&cell| u64::from(cell)).sum()
    }
}

/// Sets every entry. Inlined, this would bring several variants of `memset` into flash.
#[inline(never)]
pub(crate) fn fill(table: &mut [u32], value: u32) {
    table.fill(value);
}

/// Zeroes every entry, through one variant of `memset` for tables of every alignment.
pub(crate) fn zero<T: Pod>(table: &mut [T]) {
    #[inline(never)]
    fn zero_bytes(bytes: &mut [u8]) {
        bytes.fill(0);
    }
    zero_bytes(bytemuck::must_cast_slice_mut(table));
}
