//! The tables of a FlatBuffer. planus checks each offset, and a budget bounds what offsets that alias can unpack to.

use std::cell::Cell;

use planus::errors::ErrorKind;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead, table_reader};

use crate::error::{BoxedError, Error, Result, ensure};
use crate::limits;

/// What a table costs of the budget. It is about the size of a node with its attributes.
const TABLE_BYTES: usize = 1024;

pub fn malformed(cause: impl Into<BoxedError>) -> Error {
    Error::malformed("not a TFLite model, or a truncated one", cause)
}

pub struct FlatBuffer<'a> {
    bytes: &'a [u8],
    spent: Cell<u64>,
}

impl<'a> FlatBuffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, spent: Cell::new(0) }
    }

    pub fn root(&'a self, name: &'static str) -> Result<Table<'a>> {
        self.table_at(0, name)
    }

    /// Counts bytes that are about to be copied from the file.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        let limit = limits::unpacked_tflite_bytes(self.bytes.len() as u64);
        self.spent.set(self.spent.get() + bytes as u64);
        ensure!(self.spent.get() <= limit, "the model unpacks to more than the limit of {limit} bytes");
        Ok(())
    }

    /// Bytes that are named by their place in the file.
    pub fn range(&self, start: u64, len: u64) -> Result<&'a [u8]> {
        let range = || self.bytes.get(start.try_into().ok()?..)?.get(..len.try_into().ok()?);
        range().ok_or_else(|| malformed("a buffer lies outside the file"))
    }

    fn whole(&self) -> SliceWithStartOffset<'a> {
        SliceWithStartOffset { buffer: self.bytes, offset_from_start: 0 }
    }

    /// The table that the offset at `position` leads to. It is read from the whole file, as its vtable may lie anywhere.
    fn table_at(&'a self, position: usize, name: &'static str) -> Result<Table<'a>> {
        self.charge(TABLE_BYTES)?;
        let fields = table_reader::Table::from_buffer(self.whole(), position).map_err(malformed)?;
        Ok(Table { file: self, fields, name })
    }
}

/// Where in the file a field lies.
struct Position(usize);

impl<'a> TableRead<'a> for Position {
    fn from_buffer(table: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        Ok(Self(table.offset_from_start + offset))
    }
}

/// A field is named by its slot, which is its number in the schema. A list that is absent is empty.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a FlatBuffer<'a>,
    fields: table_reader::Table<'a>,
    name: &'static str,
}

impl<'a> Table<'a> {
    pub fn optional<T: TableRead<'a>>(&self, slot: usize) -> Result<Option<T>> {
        self.fields.access(slot, self.name, "field").map_err(malformed)
    }

    /// A field whose default is zero, or empty.
    pub fn get<T: TableRead<'a> + Default>(&self, slot: usize) -> Result<T> {
        Ok(self.optional(slot)?.unwrap_or_default())
    }

    /// Bytes that are not UTF-8 are replaced, since a name must not keep a model from running.
    pub fn text(&self, slot: usize) -> Result<String> {
        let bytes: &[u8] = self.get(slot)?;
        self.file.charge(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn numbers<T: VectorRead<'a>>(&self, slot: usize) -> Result<Vec<T>> {
        let Some(vector) = self.optional::<Vector<'a, T>>(slot)? else { return Ok(Vec::new()) };
        self.file.charge(vector.len() * size_of::<T>())?;
        Ok(vector.iter().collect())
    }

    pub fn table(&self, slot: usize, name: &'static str) -> Result<Option<Self>> {
        self.optional(slot)?.map(|Position(position)| self.file.table_at(position, name)).transpose()
    }

    pub fn tables(&self, slot: usize, name: &'static str) -> Result<Vec<Self>> {
        let Some(Position(field)) = self.optional(slot)? else { return Ok(Vec::new()) };
        // Reading the list as plain offsets checks that it lies within the file.
        let offsets = Vector::<u32>::from_buffer(self.file.whole(), field).map_err(malformed)?;
        let first = field + self.get::<u32>(slot)? as usize + size_of::<u32>();
        (0..offsets.len()).map(|at| self.file.table_at(first + at * size_of::<u32>(), name)).collect()
    }
}
