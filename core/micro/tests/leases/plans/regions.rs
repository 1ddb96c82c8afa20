// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.

pub const CHECKSUM: u32 = 0x7e1fc3e7;
pub const BUFFERS: usize = 4;
pub const KERNELS: usize = 4;
pub const STREAMS: usize = 1;
pub const EVENTS: usize = 0;
pub const ALIGNMENT: usize = 64;
pub const ARENA_BYTES: usize = 5632;
pub const SCRATCH_BYTES: usize = 183;
pub const REGIONS: usize = 3;
pub const ARENA_BYTES_TCM: usize = 1024;
pub const ARENA_BYTES_DMA: usize = 512;
pub const ARENA_BYTES_EXTERNAL: usize = 4096;
pub const STORAGE_BYTES: usize = 47;
pub const ACCESSES: usize = 7;
pub const RUN_BYTES: usize = 230;

pub const BUFFER_SAMPLES: anabranch_core::BufferId = anabranch_core::BufferId::new(0); // "samples"
pub const BUFFER_SPECTRUM: anabranch_core::BufferId = anabranch_core::BufferId::new(1); // "spectrum"
pub const BUFFER_FRAMES: anabranch_core::BufferId = anabranch_core::BufferId::new(2); // "frames"
pub const BUFFER_SCORES: anabranch_core::BufferId = anabranch_core::BufferId::new(3); // "scores"

pub const KERNEL_RECEIVE: anabranch_core::KernelId = anabranch_core::KernelId::new(0); // "receive"
pub const KERNEL_TRANSFORM: anabranch_core::KernelId = anabranch_core::KernelId::new(1); // "transform"
pub const KERNEL_STACK: anabranch_core::KernelId = anabranch_core::KernelId::new(2); // "stack"
pub const KERNEL_CLASSIFY: anabranch_core::KernelId = anabranch_core::KernelId::new(3); // "classify"

pub const REGION_TCM: anabranch_core::MemoryId = anabranch_core::MemoryId::new(0); // "tcm"
pub const REGION_DMA: anabranch_core::MemoryId = anabranch_core::MemoryId::new(1); // "dma"
pub const REGION_EXTERNAL: anabranch_core::MemoryId = anabranch_core::MemoryId::new(2); // "external"

/// Reads the `.plan` file that these ids were made for, and refuses any other.
#[allow(dead_code)]
pub fn plan_file(bytes: &[u8]) -> ::core::result::Result<anabranch_core::ExtendedPlanFile<'_>, anabranch_core::PlanFileError> {
    anabranch_core::ExtendedPlanFile::matching(bytes, CHECKSUM)
}

/// Each kernel's accesses by name and type, from a lease of `anabranch_micro::lease`.
#[allow(dead_code, missing_debug_implementations, missing_docs, non_camel_case_types, unused_mut, clippy::all)]
pub mod kernels {
    pub enum Kernel<L: anabranch_core::Lend> {
        Receive(Receive<L>),
        Transform(Transform<L>),
        Stack(Stack<L>),
        Classify(Classify<L>),
    }

    impl<L: anabranch_core::Lend> Kernel<L> {
        pub fn new(lease: L) -> ::core::result::Result<Self, L::Error> {
            match lease.kernel().index() {
                0 => Receive::new(lease).map(Self::Receive),
                1 => Transform::new(lease).map(Self::Transform),
                2 => Stack::new(lease).map(Self::Stack),
                _ => Classify::new(lease).map(Self::Classify),
            }
        }
    }

    pub struct Receive<L: anabranch_core::Lend> { // "receive"
        pub samples: L::Mut<512>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Receive<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_RECEIVE)?;
            Ok(Self { samples: lease.lend_mut(0)?, lease })
        }
    }

    pub struct Transform<L: anabranch_core::Lend> { // "transform"
        pub samples: L::Ref<512>,
        pub spectrum: L::Mut<1024>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Transform<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_TRANSFORM)?;
            Ok(Self { samples: lease.lend(0)?, spectrum: lease.lend_mut(1)?, lease })
        }
    }

    pub struct Stack<L: anabranch_core::Lend> { // "stack"
        pub spectrum: L::Ref<1024>,
        pub frames: L::Mut<4096>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Stack<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_STACK)?;
            Ok(Self { spectrum: lease.lend(0)?, frames: lease.lend_mut(1)?, lease })
        }
    }

    pub struct Classify<L: anabranch_core::Lend> { // "classify"
        pub frames: L::Ref<4096>,
        pub scores: L::Mut<16>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Classify<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_CLASSIFY)?;
            Ok(Self { frames: lease.lend(0)?, scores: lease.lend_mut(1)?, lease })
        }
    }
}
