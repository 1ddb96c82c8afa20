// The ids and sizes of a plan. Written by `anabranch plan`; do not edit.

pub const CHECKSUM: u32 = 0x5ba83817;
pub const BUFFERS: usize = 8;
pub const KERNELS: usize = 8;
pub const STREAMS: usize = 3;
pub const EVENTS: usize = 5;
pub const ALIGNMENT: usize = 4;
pub const ARENA_BYTES: usize = 24;
pub const SCRATCH_BYTES: usize = 591;
pub const STORAGE_BYTES: usize = 87;
pub const ACCESSES: usize = 15;
pub const RUN_BYTES: usize = 678;

pub const BUFFER_BATCH: anabranch_core::BufferId = anabranch_core::BufferId::new(0); // "batch"; its fetch must write BUFFER_BATCH_STAGING instead
pub const BUFFER_IN: anabranch_core::BufferId = anabranch_core::BufferId::new(1); // "in"
pub const BUFFER_2_GAINS: anabranch_core::BufferId = anabranch_core::BufferId::new(2); // "2 gains"
pub const BUFFER_WOVEN: anabranch_core::BufferId = anabranch_core::BufferId::new(3); // "woven"
pub const BUFFER_HISTORY: anabranch_core::BufferId = anabranch_core::BufferId::new(4); // "history"
pub const BUFFER_LEASE: anabranch_core::BufferId = anabranch_core::BufferId::new(5); // "lease"
pub const BUFFER_A_RESULT_WHOSE_NAME_GOES_ON_AND_ON_FAR_LONGER_THAN_ANYONE_WOULD_TYPE: anabranch_core::BufferId = anabranch_core::BufferId::new(6); // "a result whose name goes on and on, far longer than anyone would type"
pub const BUFFER_BATCH_STAGING: anabranch_core::BufferId = anabranch_core::BufferId::new(7); // "batch staging"

pub const KERNEL_NEXT: anabranch_core::KernelId = anabranch_core::KernelId::new(0); // "next"
pub const KERNEL_TAKE_BATCH: anabranch_core::KernelId = anabranch_core::KernelId::new(1); // "take batch"
pub const KERNEL_WEAVE_1_2: anabranch_core::KernelId = anabranch_core::KernelId::new(2); // "weave [1/2]"
pub const KERNEL_WEAVE_2_2: anabranch_core::KernelId = anabranch_core::KernelId::new(3); // "weave [2/2]"
pub const KERNEL_SHIFT: anabranch_core::KernelId = anabranch_core::KernelId::new(4); // "shift"
pub const KERNEL_SELF: anabranch_core::KernelId = anabranch_core::KernelId::new(5); // "self"
pub const KERNEL_RESULT: anabranch_core::KernelId = anabranch_core::KernelId::new(6); // "result"
pub const KERNEL_7_: anabranch_core::KernelId = anabranch_core::KernelId::new(7); // "*/ \"\n}"

/// Reads the `.plan` file that these ids were made for, and refuses any other.
#[allow(dead_code)]
pub fn plan_file(bytes: &[u8]) -> ::core::result::Result<anabranch_core::PlanFile<'_>, anabranch_core::PlanFileError> {
    anabranch_core::PlanFile::matching(bytes, CHECKSUM)
}

/// Each kernel's accesses by name and type, from a lease of `anabranch_micro::lease`.
#[allow(dead_code, missing_debug_implementations, missing_docs, non_camel_case_types, unused_mut, clippy::all)]
pub mod kernels {
    pub enum Kernel<L: anabranch_core::Lend> {
        Next(Next<L>),
        Weave1_2(Weave1_2<L>),
        Weave2_2(Weave2_2<L>),
        Shift(Shift<L>),
        Self_5_(Self_5_<L>),
        Result(Result<L>),
        Kernel_7_(Kernel_7_<L>),
    }

    impl<L: anabranch_core::Lend> Kernel<L> {
        pub fn new(lease: L) -> ::core::result::Result<Self, L::Error> {
            match lease.kernel().index() {
                0 => Next::new(lease).map(Self::Next),
                2 => Weave1_2::new(lease).map(Self::Weave1_2),
                3 => Weave2_2::new(lease).map(Self::Weave2_2),
                4 => Shift::new(lease).map(Self::Shift),
                5 => Self_5_::new(lease).map(Self::Self_5_),
                6 => Result::new(lease).map(Self::Result),
                _ => Kernel_7_::new(lease).map(Self::Kernel_7_),
            }
        }
    }

    pub struct Next<L: anabranch_core::Lend> { // "next"
        pub batch: L::Mut<8>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Next<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_NEXT)?;
            Ok(Self { batch: lease.lend_mut(0)?, lease })
        }
    }

    pub struct Weave1_2<L: anabranch_core::Lend> { // "weave [1/2]"
        pub batch: L::Ref<8>,
        pub access_2_gains: L::Ref<2>,
        pub woven: L::RowsMut,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Weave1_2<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_WEAVE_1_2)?;
            Ok(Self { batch: lease.lend(0)?, access_2_gains: lease.lend(1)?, woven: lease.lend_rows_mut(2)?, lease })
        }
    }

    pub struct Weave2_2<L: anabranch_core::Lend> { // "weave [2/2]"
        pub in_0_: L::Ref<4>,
        pub woven: L::RowsMut,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Weave2_2<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_WEAVE_2_2)?;
            Ok(Self { in_0_: lease.lend(0)?, woven: lease.lend_rows_mut(1)?, lease })
        }
    }

    pub struct Shift<L: anabranch_core::Lend> { // "shift"
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Shift<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_SHIFT)?;
            Ok(Self { lease })
        }

        pub fn history_0_(&mut self) -> ::core::result::Result<L::Ref<4>, L::Error> {
            self.lease.lend(0)
        }

        pub fn history_1_(&mut self) -> ::core::result::Result<L::Mut<4>, L::Error> {
            self.lease.lend_mut(1)
        }
    }

    pub struct Self_5_<L: anabranch_core::Lend> { // "self"
        pub lease_0_: L::Mut<1>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Self_5_<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_SELF)?;
            Ok(Self { lease_0_: lease.lend_mut(1)?, lease })
        }
    }

    pub struct Result<L: anabranch_core::Lend> { // "result"
        pub woven: L::Ref<8>,
        pub a_result_whose_name_goes_on_and_on_far_l: L::Mut<8>,
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Result<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_RESULT)?;
            Ok(Self { woven: lease.lend(0)?, a_result_whose_name_goes_on_and_on_far_l: lease.lend_mut(1)?, lease })
        }
    }

    pub struct Kernel_7_<L: anabranch_core::Lend> { // "*/ \"\n}"
        pub lease: L,
    }

    impl<L: anabranch_core::Lend> Kernel_7_<L> {
        pub fn new(mut lease: L) -> ::core::result::Result<Self, L::Error> {
            lease.check_kernel(super::KERNEL_7_)?;
            Ok(Self { lease })
        }
    }
}
