//! The `.plan` format: a header, and then the tables of a graph and its plan just as they lie in memory.

mod extended;
mod writer;

use bytemuck::{Pod, Zeroable};
use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
pub use extended::ExtendedPlanFile;
pub use writer::PlanWriter;

use super::{Command, MalformedPlan, Plan};
use crate::graph::{Graph, GraphError};
use crate::memory_map::MemoryMapError;
use crate::storage::{CapacityError, Carver};

/// With no table, since flash is dearer than the time that it takes to load a plan.
static CRC_32: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC);

/// Adds a table of adjacent buffers to version 1.
const ADJACENT_VERSION: u32 = 2;

/// The latest version. It adds pipelined plans and memory regions.
const EXTENDED_VERSION: u32 = 3;

/// What every version starts with. Numbers are little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Preamble {
    magic: [u8; 8],
    version: u32,
    /// Of all that follows.
    checksum: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
struct Header {
    alignment: u64,
    wait_cost: u64,
    arena_bytes: u64,
    buffers: u32,
    kernels: u32,
    accesses: u32,
    streams: u32,
    commands: u32,
    name_bytes: u32,
}

/// Why bytes do not give a graph and a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PlanFileError {
    /// They do not start with [`PlanFile::MAGIC`].
    #[error("it does not start as a .plan file does")]
    NotAPlan,
    /// The file is of this version, which is unknown.
    #[error("the file is of version {0}, and this release reads versions 1 to {EXTENDED_VERSION}")]
    Version(u32),
    /// The file is one that only an [`ExtendedPlanFile`] reads.
    #[error("the plan is pipelined or has memory regions, so it must be read as an ExtendedPlanFile")]
    Extended,
    /// The file has memory regions, so its plan comes from [`ExtendedPlanFile::plan_in`].
    #[error("the plan has memory regions, so it must be loaded with them, by plan_in")]
    HasMemories,
    /// They end before the tables that the header announces do.
    #[error("the file is cut short, or its header is damaged")]
    Truncated,
    /// They have changed since they were written.
    #[error("the file is damaged: its checksum does not match")]
    Checksum,
    /// They are intact, but are not the file for which the firmware's ids were made.
    #[error("the file is another plan than the one that the ids were made for")]
    WrongPlan,
    /// The graph's tables are wrong.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// The plan's tables are wrong.
    #[error(transparent)]
    Plan(#[from] MalformedPlan),
    /// The tables of the memory regions are wrong, or there are none.
    #[error(transparent)]
    MemoryMap(#[from] MemoryMapError),
    /// The lent storage is too small.
    #[error(transparent)]
    Storage(#[from] CapacityError),
}

/// A `.plan` file, read in place at any address. Holding one proves that it is intact, not that its plan is safe:
/// like any other, that runs only after the [`Verifier`](crate::Verifier) has passed it.
///
/// A plan that is pipelined or has memory regions takes an [`ExtendedPlanFile`], and more flash.
///
/// ```
/// use anabranch_core::{PlanFile, Verifier};
///
/// let file = PlanFile::new(include_bytes!("../../../tests/version-1.plan"))?;
/// let (mut storage, mut scratch) = ([0; 128], [0; 1024]);
/// let verified = Verifier::new(file.graph(), file.plan(&mut storage)?).verify(&mut scratch)?;
/// assert!(verified.plan().is_loop());
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PlanFile<'a> {
    graph: Graph<'a>,
    header: &'a Header,
    offsets: &'a [[u8; 8]],
    stream_ends: &'a [[u8; 4]],
    commands: &'a [Command],
    names: &'a [u8],
    adjacent: &'a [u8],
    checksum: u32,
}

impl<'a> PlanFile<'a> {
    /// The first bytes of every version. A transfer that takes the file for text changes them.
    pub const MAGIC: [u8; 8] = *b"\x89ANB\r\n\x1a\n";

    /// Checks the file at the start of `bytes`. Whatever follows it, such as erased flash, is ignored.
    pub fn new(bytes: &'a [u8]) -> Result<Self, PlanFileError> {
        Self::read::<ADJACENT_VERSION>(bytes, |_, _| ())
    }

    /// Reads the versions up to `NEWEST`. `read_extension` takes the tables that version 3 adds.
    fn read<const NEWEST: u32>(
        bytes: &'a [u8],
        read_extension: impl FnOnce(&mut Reader<'a>, &Header),
    ) -> Result<Self, PlanFileError> {
        if bytes.first_chunk() != Some(&Self::MAGIC) {
            return Err(PlanFileError::NotAPlan);
        }
        let mut reader = Reader { rest: bytes, is_short: false };
        let preamble: &Preamble = reader.table::<_, 16>(1).first().ok_or(PlanFileError::Truncated)?;
        let version = u32::from_le(preamble.version);
        if !(1..=NEWEST).contains(&version) {
            let is_known = version == EXTENDED_VERSION;
            return Err(if is_known { PlanFileError::Extended } else { PlanFileError::Version(version) });
        }
        let body = reader.rest;
        let header: &Header = reader.table::<_, 48>(1).first().ok_or(PlanFileError::Truncated)?;
        let buffers = reader.table::<_, 9>(u32::from_le(header.buffers));
        let kernels = reader.table::<_, 25>(u32::from_le(header.kernels));
        let accesses = reader.table::<_, 37>(u32::from_le(header.accesses));
        let offsets = reader.table::<_, 8>(u32::from_le(header.buffers));
        let stream_ends = reader.table::<_, 4>(u32::from_le(header.streams));
        let commands = reader.table::<_, 4>(u32::from_le(header.commands));
        let names = reader.table::<_, 1>(u32::from_le(header.name_bytes));
        let adjacent_bytes = reader.table::<[u8; 4], 4>(u32::from(version >= ADJACENT_VERSION)).first();
        let adjacent = reader.table::<_, 1>(adjacent_bytes.map_or(0, |&bytes| u32::from_le_bytes(bytes)));
        if version == EXTENDED_VERSION {
            read_extension(&mut reader, header);
        }
        let body = body.get(..body.len() - reader.rest.len()).filter(|_| !reader.is_short);
        let checksum = CRC_32.checksum(body.ok_or(PlanFileError::Truncated)?);
        if checksum != u32::from_le(preamble.checksum) {
            return Err(PlanFileError::Checksum);
        }
        let (alignment, wait_cost) = (u64::from_le(header.alignment), u64::from_le(header.wait_cost));
        let graph = Graph::checked(buffers, kernels, accesses, alignment, wait_cost)?;
        Ok(Self { graph, header, offsets, stream_ends, commands, names, adjacent, checksum })
    }

    /// The same, but refuses any file but the one with this `checksum`. A plan's generated ids call this, since the
    /// numbers of another plan's kernels and buffers would mean other things.
    pub fn matching(bytes: &'a [u8], checksum: u32) -> Result<Self, PlanFileError> {
        let file = Self::new(bytes)?;
        if file.checksum == checksum { Ok(file) } else { Err(PlanFileError::WrongPlan) }
    }

    /// The graph, whose tables stay in the file.
    pub fn graph(&self) -> Graph<'a> {
        self.graph
    }

    /// The size of the storage that [`plan`](Self::plan) needs, at any address.
    pub fn storage_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve(carver))
    }

    /// The plan. Its commands stay in the file; the offsets and the streams' ends must be aligned, and so are copied
    /// to `storage`.
    pub fn plan(&self, storage: &'a mut [u8]) -> Result<Plan<'a>, PlanFileError> {
        let mut carver = Carver::new(storage);
        let (offsets, stream_ends) = self.carve(&mut carver);
        carver.check("the plan's bytes")?;
        offsets.iter_mut().zip(self.offsets).for_each(|(offset, bytes)| *offset = u64::from_le_bytes(*bytes));
        stream_ends
            .iter_mut()
            .zip(self.stream_ends)
            .for_each(|(end, bytes)| *end = u32::from_le_bytes(*bytes));
        Ok(Plan::new(self.commands, stream_ends, offsets, u64::from_le(self.header.arena_bytes))?)
    }

    /// The names of the buffers and kernels, which the core carries but does not read.
    pub fn names(&self) -> &'a [u8] {
        self.names
    }

    /// The file's CRC-32, which [`matching`](Self::matching) compares.
    pub fn checksum(&self) -> u32 {
        self.checksum
    }

    /// Passes the file for `graph` and `plan` to `output` piece by piece, and returns its checksum. `names` may be
    /// empty. A [`PlanWriter`] can add memory regions.
    pub fn write(
        graph: Graph<'_>,
        plan: Plan<'_>,
        names: &[u8],
        output: impl FnMut(&[u8]),
    ) -> Result<u32, CapacityError> {
        PlanWriter::new(graph, plan).names(names).write(output)
    }

    fn carve(&self, carver: &mut Carver<'a>) -> (&'a mut [u64], &'a mut [u32]) {
        (carver.table(self.offsets.len()), carver.table(self.stream_ends.len()))
    }
}

struct Reader<'a> {
    rest: &'a [u8],
    is_short: bool,
}

impl<'a> Reader<'a> {
    /// The next `len` entries of `BYTES` each, or none if the file runs out.
    fn table<T: Pod, const BYTES: usize>(&mut self, len: u32) -> &'a [T] {
        const { assert!(size_of::<T>() == BYTES) };
        bytemuck::must_cast_slice(self.take(len as usize, BYTES).as_chunks::<BYTES>().0)
    }

    fn take(&mut self, len: usize, size: usize) -> &'a [u8] {
        let table = self.rest.split_off(..len.saturating_mul(size));
        self.is_short |= table.is_none();
        table.unwrap_or_default()
    }
}
