//! All that a run of one stored plan needs, in one value.

use anabranch_core::{
    BufferId, BufferKind, CapacityError, ExtendedPlanFile, Graph, PlacementFault, PlanFileError, Verifier,
    VerifyError,
};

use super::places::padding;
use super::{LeaseError, Ledger, Run};

/// The type of the [`Memory`] for a plan, from the module of its generated ids: `memory_for!(ids)`.
#[macro_export]
macro_rules! memory_for {
    ($($ids:ident)::+) => {
        $crate::lease::Memory<
            { $($ids)::+::STREAMS },
            { $($ids)::+::EVENTS },
            { $($ids)::+::BUFFERS },
            { $($ids)::+::ACCESSES },
            { $($ids)::+::RUN_BYTES },
            { $($ids)::+::CHECKSUM },
        >
    };
}

/// Why a `.plan` file did not become a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// It is damaged, or is not the plan that the memory is for.
    #[error(transparent)]
    File(#[from] PlanFileError),
    /// The verifier refused it.
    #[error(transparent)]
    Verify(#[from] VerifyError),
    /// It does not keep to its memory regions.
    #[error(transparent)]
    Placement(#[from] PlacementFault),
    /// Some memory is too small.
    #[error(transparent)]
    Memory(#[from] LeaseError),
}

/// The ledger, the plan's tables, its arena, and its inputs, outputs and parameters. [`memory_for!`] names the type for
/// a plan. Leases are `'static` if this is borrowed from a `static`.
#[derive(Debug)]
pub struct Memory<
    const STREAMS: usize,
    const EVENTS: usize,
    const BUFFERS: usize,
    const ACCESSES: usize,
    const BYTES: usize,
    const CHECKSUM: u32,
> {
    ledger: Ledger<STREAMS, EVENTS, BUFFERS, ACCESSES>,
    /// The plan's storage, then the verifier's scratch, which afterwards holds the buffers.
    bytes: [u8; BYTES],
}

impl<
    const STREAMS: usize,
    const EVENTS: usize,
    const BUFFERS: usize,
    const ACCESSES: usize,
    const BYTES: usize,
    const CHECKSUM: u32,
> Memory<STREAMS, EVENTS, BUFFERS, ACCESSES, BYTES, CHECKSUM>
{
    /// It is all zeros, so as a `static` it takes no flash.
    #[expect(clippy::new_without_default, reason = "it is made in a constant")]
    pub const fn new() -> Self {
        Self { ledger: Ledger::new(), bytes: [0; BYTES] }
    }

    /// Reads and verifies the `.plan` file that this memory is for. Inputs, outputs and parameters start as zeros, and
    /// constants have yet to be [bound](Run::bind_read_only).
    pub fn load<'m>(&'m mut self, file: &'m [u8]) -> Result<Run<'m, STREAMS>, LoadError> {
        let (file, mut rest) = (ExtendedPlanFile::matching(file, CHECKSUM)?, &mut self.bytes[..]);
        let plan = file.plan(cut(&mut rest, file.storage_bytes() as u64)?)?;
        let verified = Verifier::new(file.graph(), plan).verify_pipelined(rest)?;
        let arena = cut_aligned(&mut rest, plan.arena_bytes(), file.graph())?;
        let mut run = Run::new(verified, &mut self.ledger, arena)?;
        bind_external_buffers(&mut run, file.graph(), rest)?;
        Ok(run)
    }

    /// The same for a plan with memory regions, whose `arenas` are lent in the order of their numbers.
    pub fn load_in_regions<'m, const REGIONS: usize>(
        &'m mut self,
        file: &'m [u8],
        arenas: [&'m mut [u8]; REGIONS],
    ) -> Result<Run<'m, STREAMS>, LoadError> {
        let (file, mut rest) = (ExtendedPlanFile::matching(file, CHECKSUM)?, &mut self.bytes[..]);
        let (plan, map, partition) = file.plan_in(cut(&mut rest, file.storage_bytes() as u64)?)?;
        let mapped = Verifier::new(file.graph(), plan).verify_pipelined(rest)?.mapped(&map, partition)?;
        let mut run = Run::in_regions(mapped, &mut self.ledger, arenas)?;
        bind_external_buffers(&mut run, file.graph(), rest)?;
        Ok(run)
    }
}

fn bind_external_buffers<'m, const STREAMS: usize>(
    run: &mut Run<'m, STREAMS>,
    graph: Graph<'_>,
    mut rest: &'m mut [u8],
) -> Result<(), LeaseError> {
    rest.fill(0);
    for (entry, buffer) in graph.buffers().iter().zip(0..) {
        if !matches!(entry.kind(), BufferKind::Feature | BufferKind::Constant) {
            run.bind(BufferId::new(buffer), cut_aligned(&mut rest, entry.bytes(), graph)?)?;
        }
    }
    Ok(())
}

fn cut_aligned<'m>(
    rest: &mut &'m mut [u8],
    bytes: u64,
    graph: Graph<'_>,
) -> Result<&'m mut [u8], LeaseError> {
    cut(rest, padding(rest, graph.alignment()))?;
    cut(rest, bytes)
}

fn cut<'m>(rest: &mut &'m mut [u8], bytes: u64) -> Result<&'m mut [u8], LeaseError> {
    CapacityError::check("a part of the run's memory", bytes, rest.len())?;
    Ok(rest.split_off_mut(..bytes as usize).unwrap_or_default())
}
