// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.

pub const CHECKSUM: u32 = 0x0a6c9f6a;
pub const BUFFERS: usize = 6;
pub const KERNELS: usize = 5;
pub const STREAMS: usize = 5;
pub const EVENTS: usize = 5;
pub const ALIGNMENT: usize = 4;
pub const ARENA_BYTES: usize = 480;
pub const SCRATCH_BYTES: usize = 599;
pub const STEPS_IN_FLIGHT: usize = 3;
pub const STORAGE_BYTES: usize = 79;
pub const ACCESSES: usize = 13;
pub const RUN_BYTES: usize = 678;

pub const BUFFER_SAMPLES: anabranch_core::BufferId = anabranch_core::BufferId::new(0); // "samples"
pub const BUFFER_BASS: anabranch_core::BufferId = anabranch_core::BufferId::new(1); // "bass"
pub const BUFFER_TREBLE: anabranch_core::BufferId = anabranch_core::BufferId::new(2); // "treble"
pub const BUFFER_MIXED: anabranch_core::BufferId = anabranch_core::BufferId::new(3); // "mixed"
pub const BUFFER_LEVEL: anabranch_core::BufferId = anabranch_core::BufferId::new(4); // "level"
pub const BUFFER_PREVIOUS: anabranch_core::BufferId = anabranch_core::BufferId::new(5); // "previous"

pub const KERNEL_CAPTURE: anabranch_core::KernelId = anabranch_core::KernelId::new(0); // "capture"
pub const KERNEL_LOW_PASS: anabranch_core::KernelId = anabranch_core::KernelId::new(1); // "low pass"
pub const KERNEL_HIGH_PASS: anabranch_core::KernelId = anabranch_core::KernelId::new(2); // "high pass"
pub const KERNEL_MIX: anabranch_core::KernelId = anabranch_core::KernelId::new(3); // "mix"
pub const KERNEL_PLAY: anabranch_core::KernelId = anabranch_core::KernelId::new(4); // "play"

/// Reads the `.plan` file that these ids were made for, and refuses any other.
#[allow(dead_code)]
pub fn plan_file(bytes: &[u8]) -> ::core::result::Result<anabranch_core::ExtendedPlanFile<'_>, anabranch_core::PlanFileError> {
    anabranch_core::ExtendedPlanFile::matching(bytes, CHECKSUM)
}

/// Each kernel's accesses by name and type, from a lease of `anabranch_micro::lease`.
#[allow(dead_code, missing_debug_implementations, missing_docs, non_camel_case_types, unused_mut, clippy::all)]
pub mod kernels {
    pub enum Kernel<L: anabranch_core::Lend> {
        Capture(Capture<L>),
        LowPass(LowPass<L>),
        HighPass(HighPass<L>),
        Mix(Mix<L>),
        Play(Play<L>),
    }

    impl<L: anabranch_core::Lend> Kernel<L> {
        pub fn new(lease: L) -> ::core::result::Result<Self, L::Error> {
            match lease.kernel().index() {
                0 => Capture::new(lease).map(Self::Capture),
                1 => LowPass::new(lease).map(Self::LowPass),
                2 => HighPass::new(lease).map(Self::HighPass),
                3 => Mix::new(lease).map(Self::Mix),
                _ => Play::new(lease).map(Self::Play),
            }
        }
    }

    pub struct Capture<L: anabranch_core::Lend> { // "capture"
        pub samples: L::Mut<80>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Capture<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_CAPTURE)?;
            Ok(Self { samples: lease.lend_mut(0)?, lease })
        }
    }

    pub struct LowPass<L: anabranch_core::Lend> { // "low pass"
        pub samples: L::Ref<80>,
        pub bass: L::Mut<80>,
        pub level: L::Mut<4>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> LowPass<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_LOW_PASS)?;
            Ok(Self { samples: lease.lend(0)?, bass: lease.lend_mut(2)?, level: lease.lend_mut(3)?, lease })
        }
    }

    pub struct HighPass<L: anabranch_core::Lend> { // "high pass"
        pub samples: L::Ref<80>,
        pub treble: L::Mut<80>,
        pub previous: L::Mut<2>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> HighPass<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_HIGH_PASS)?;
            Ok(Self { samples: lease.lend(0)?, treble: lease.lend_mut(2)?, previous: lease.lend_mut(3)?, lease })
        }
    }

    pub struct Mix<L: anabranch_core::Lend> { // "mix"
        pub bass: L::Ref<80>,
        pub treble: L::Ref<80>,
        pub mixed: L::Mut<80>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Mix<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_MIX)?;
            Ok(Self { bass: lease.lend(0)?, treble: lease.lend(1)?, mixed: lease.lend_mut(2)?, lease })
        }
    }

    pub struct Play<L: anabranch_core::Lend> { // "play"
        pub mixed: L::Ref<80>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Play<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_PLAY)?;
            Ok(Self { mixed: lease.lend(0)?, lease })
        }
    }
}
