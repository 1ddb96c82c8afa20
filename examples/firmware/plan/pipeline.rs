// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.

pub const CHECKSUM: u32 = 0xf8af7d9e;
pub const BUFFERS: usize = 5;
pub const KERNELS: usize = 4;
pub const STREAMS: usize = 2;
pub const EVENTS: usize = 2;
pub const ALIGNMENT: usize = 4;
pub const ARENA_BYTES: usize = 192;
pub const SCRATCH_BYTES: usize = 279;
pub const STORAGE_BYTES: usize = 55;
pub const ACCESSES: usize = 10;
pub const RUN_BYTES: usize = 334;

pub const BUFFER_SAMPLES: anabranch_core::BufferId = anabranch_core::BufferId::new(0); // "samples"; its fetch must write BUFFER_SAMPLES_STAGING instead
pub const BUFFER_SMOOTH: anabranch_core::BufferId = anabranch_core::BufferId::new(1); // "smooth"
pub const BUFFER_HISTORY: anabranch_core::BufferId = anabranch_core::BufferId::new(2); // "history"
pub const BUFFER_TOTALS: anabranch_core::BufferId = anabranch_core::BufferId::new(3); // "totals"
pub const BUFFER_SAMPLES_STAGING: anabranch_core::BufferId = anabranch_core::BufferId::new(4); // "samples staging"

pub const KERNEL_SAMPLE: anabranch_core::KernelId = anabranch_core::KernelId::new(0); // "sample"
pub const KERNEL_TAKE_SAMPLES: anabranch_core::KernelId = anabranch_core::KernelId::new(1); // "take samples"
pub const KERNEL_FILTER: anabranch_core::KernelId = anabranch_core::KernelId::new(2); // "filter"
pub const KERNEL_REDUCE: anabranch_core::KernelId = anabranch_core::KernelId::new(3); // "reduce"

/// Reads the `.plan` file that these ids were made for, and refuses any other.
#[allow(dead_code)]
pub fn plan_file(bytes: &[u8]) -> ::core::result::Result<anabranch_core::PlanFile<'_>, anabranch_core::PlanFileError> {
    anabranch_core::PlanFile::matching(bytes, CHECKSUM)
}

/// Each kernel's accesses by name and type, from a lease of `anabranch_micro::lease`.
#[allow(dead_code, missing_debug_implementations, missing_docs, non_camel_case_types, unused_mut, clippy::all)]
pub mod kernels {
    pub enum Kernel<L: anabranch_core::Lend> {
        Sample(Sample<L>),
        Filter(Filter<L>),
        Reduce(Reduce<L>),
    }

    impl<L: anabranch_core::Lend> Kernel<L> {
        pub fn new(lease: L) -> ::core::result::Result<Self, L::Error> {
            match lease.kernel().index() {
                0 => Sample::new(lease).map(Self::Sample),
                2 => Filter::new(lease).map(Self::Filter),
                _ => Reduce::new(lease).map(Self::Reduce),
            }
        }
    }

    pub struct Sample<L: anabranch_core::Lend> { // "sample"
        pub samples: L::Mut<64>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Sample<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_SAMPLE)?;
            Ok(Self { samples: lease.lend_mut(0)?, lease })
        }
    }

    pub struct Filter<L: anabranch_core::Lend> { // "filter"
        pub samples: L::Ref<64>,
        pub smooth: L::Mut<64>,
        pub history: L::Mut<6>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Filter<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_FILTER)?;
            Ok(Self { samples: lease.lend(0)?, smooth: lease.lend_mut(2)?, history: lease.lend_mut(3)?, lease })
        }
    }

    pub struct Reduce<L: anabranch_core::Lend> { // "reduce"
        pub smooth: L::Ref<64>,
        pub totals: L::Mut<12>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Reduce<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_REDUCE)?;
            Ok(Self { smooth: lease.lend(0)?, totals: lease.lend_mut(2)?, lease })
        }
    }
}
