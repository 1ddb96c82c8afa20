//! A list of buffers with their lifetimes, in MiniMalloc's CSV.

mod cells;

use std::collections::HashSet;
use std::path::Path;

use anabranch_core::{Interval, Packer, Packing};
use cells::{Columns, REQUIRED, check_quotes, escape_formula, line_of, parse_integer, unescape_formula};

use crate::allocate::zeroed;
use crate::error::{Context, Result, ensure, invalid};
use crate::{files, limits};

#[derive(Debug)]
struct Row {
    id: String,
    lower: i64,
    upper: i64,
    size: u64,
    alignment: Option<u64>,
}

/// Buffers on one time line, to be packed into an arena with no graph. See `docs/formats.md` for the file.
#[derive(Debug)]
pub struct BufferList {
    rows: Vec<Row>,
}

/// A [`BufferList`] with an offset for each buffer.
#[derive(Debug)]
pub struct PackedList<'a> {
    list: &'a BufferList,
    offsets: Vec<u64>,
    packing: Packing,
}

impl BufferList {
    /// An `effort` for [`pack`](Self::pack) that is a few seconds' worth.
    pub const DEFAULT_EFFORT: u64 = Packer::DEFAULT_EFFORT;

    /// Reads a CSV file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        files::read(path.as_ref(), limits::BUFFER_LIST, |bytes| Self::from_csv(&files::text(bytes)?))
    }

    /// Reads CSV, with the columns `id`, `lower`, `upper` and `size`, and perhaps `alignment`.
    pub fn from_csv(text: &str) -> Result<Self> {
        let (columns, mut records) = Columns::find(text)?;
        let mut rows = Vec::new();
        let mut ids = HashSet::new();
        let mut total = 0;
        while let Some(record) = records.next() {
            let record = record.map_err(|cause| invalid!("{cause}").with_source(cause))?;
            if record.iter().any(|cell| !cell.is_empty()) {
                let line = || format!("line {}", line_of(text, &record));
                check_quotes(text, &record, records.reader().position()).context(line)?;
                let row = Row::read(&columns, &record).context(line)?;
                ensure!(ids.insert(row.id.clone()), "{}: the id {:?} is used twice", line(), row.id);
                ensure!(rows.len() < Packer::BUFFER_LIMIT, "there are over {} buffers", Packer::BUFFER_LIMIT);
                ensure!(
                    rows.len() < 2 || !row.is_total(total),
                    "{}: {:?} looks like the total of the sizes above; delete it, or rename it if it is a buffer",
                    line(),
                    row.id
                );
                total = total.saturating_add(row.size);
                rows.push(row);
            }
        }
        Ok(Self { rows })
    }

    /// Looks for the smallest arena, or with a `capacity` for any within that. `effort` and `progress` are as for the
    /// core's [`Packer`].
    pub fn pack(
        &self,
        capacity: Option<u64>,
        effort: u64,
        progress: impl FnMut(u64, Packing),
    ) -> Result<PackedList<'_>> {
        let interval =
            |row: &Row| Interval::new(row.lower, row.upper, row.size).aligned(row.alignment.unwrap_or(1));
        let intervals: Vec<_> = self.rows.iter().map(interval).collect();
        let packer = Packer::new(&intervals)
            .map_err(|error| invalid!("{error}"))?
            .capacity(capacity.unwrap_or(0))
            .effort(effort);
        let mut offsets = zeroed(intervals.len())?;
        let packing = packer.pack_reporting(&mut offsets, &mut zeroed(packer.scratch_bytes())?, progress);
        Ok(PackedList { list: self, offsets, packing: packing.map_err(|error| invalid!("{error}"))? })
    }
}

impl Row {
    fn is_total(&self, sizes_above: u64) -> bool {
        let is_label = |word| ["total", "totals", "subtotal", "sum", "summe", "gesamt"].contains(&word);
        self.size == sizes_above && self.id.to_lowercase().trim_end_matches(':').split(' ').any(is_label)
    }

    fn read(columns: &Columns, record: &csv::StringRecord) -> Result<Self> {
        columns.check_width(record)?;
        let cell = |column: usize| record.get(column).unwrap_or_default();
        ensure!(!cell(columns.id).is_empty(), "the id is empty; name the buffer, or delete a row of totals");
        let number = |name: &str, column| {
            parse_integer(cell(column), columns.is_comma_separated).context(|| name.to_owned())
        };
        let amount = |name, column| {
            number(name, column).and_then(|value| {
                u64::try_from(value).map_err(|_| invalid!("{name} is {value}, which is negative"))
            })
        };
        let (lower, upper) = (number("lower", columns.lower)?, number("upper", columns.upper)?);
        ensure!(lower <= upper, "upper is {upper}, which is before lower, {lower}");
        let alignment = columns
            .alignment
            .map(|column| if cell(column).is_empty() { Ok(1) } else { amount("alignment", column) });
        let alignment = alignment.transpose()?;
        ensure!(alignment != Some(0), "alignment is 0, and must be at least 1");
        Ok(Self {
            id: unescape_formula(cell(columns.id)).to_owned(),
            lower,
            upper,
            size: amount("size", columns.size)?,
            alignment,
        })
    }
}

impl PackedList<'_> {
    /// The arena's size, and how good that is.
    pub fn packing(&self) -> Packing {
        self.packing
    }

    /// Each buffer's id and offset, in the list's order.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.list.rows.iter().zip(&self.offsets).map(|(row, &offset)| (row.id.as_str(), offset))
    }

    /// Writes the list with a further column, `offset`, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut header = REQUIRED.to_vec();
        if self.list.rows.iter().any(|row| row.alignment.is_some()) {
            header.push("alignment");
        }
        header.push("offset");
        files::write(path.as_ref(), |file| {
            let mut writer = csv::Writer::from_writer(file);
            writer.write_record(header)?;
            for (Row { id, lower, upper, size, alignment }, offset) in
                self.list.rows.iter().zip(&self.offsets)
            {
                // A slice gives a cell for each of its items, so no alignment gives none.
                writer.serialize((escape_formula(id), lower, upper, size, alignment.as_slice(), offset))?;
            }
            writer.flush()
        })
    }
}
