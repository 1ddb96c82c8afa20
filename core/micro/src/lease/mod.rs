//! Runs a verified plan as a future, and hands each kernel that starts a [`Lease`] of the bytes that it declared.
//!
//! A lease and its [views](View) can go to a DMA engine, an interrupt, another task or another thread. The kernel
//! ends when the last of them is dropped, which wakes the run. Nothing here allocates, panics or needs
//! compare-and-swap. The program must link an implementation of [`critical_section`].
//!
//! [`Memory::load`] makes a [`Run`] from a `.plan` file, and the plan's generated ids give each kernel a type with a
//! field for each access:
//!
//! ```
//! # #[allow(dead_code)] mod ids { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/leases/plans/corners.rs")); }
//! # use anabranch_micro::lease::Lease;
//! fn fetch(mut next: ids::kernels::Next<Lease<'_>>) {
//!     next.batch.fill(1);
//! }
//!
//! fn weave(weave: ids::kernels::Weave1_2<Lease<'_>>) -> u8 {
//!     weave.batch[0]
//! }
//! ```
//!
//! A kernel cannot write what it only reads,
//!
//! ```compile_fail,E0594
//! # #[allow(dead_code)] mod ids { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/leases/plans/corners.rs")); }
//! # use anabranch_micro::lease::Lease;
//! fn weave(mut weave: ids::kernels::Weave1_2<Lease<'_>>) {
//!     weave.batch[0] = 1;
//! }
//! ```
//!
//! nor reach a buffer that it did not declare:
//!
//! ```compile_fail,E0609
//! # #[allow(dead_code)] mod ids { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/leases/plans/corners.rs")); }
//! # use anabranch_micro::lease::Lease;
//! fn fetch(mut next: ids::kernels::Next<Lease<'_>>) {
//!     next.woven.fill(1);
//! }
//! ```
//!
//! # Why this is sound
//!
//! The aim is that while a view can write a byte, nothing else can reach that byte.
//!
//! 1. **The memory is the run's alone.** A [`Run`] borrows its [`Ledger`], its arenas and its bound buffers for `'m`,
//!    exclusively unless no kernel may write them. Leases and views carry `'m`, so the memory outlives them, whether
//!    or not the run does. Only views of `'static` memory are DMA buffers, so forgetting a transfer frees nothing.
//! 2. **A view is within its buffer.** A graph's accesses lie inside their buffers, and binding checks each length.
//! 3. **Kernels that are out together do not conflict.** That is what [`Verified`](anabranch_core::Verified) proves
//!    of every interleaving, and only the verifier makes one. The run owns the executor and its flags, and is itself
//!    the driver: it reports a stream ready only once that stream's lease and all its views are back. What is
//!    forgotten never comes back, so the run waits for ever.
//! 4. **Launches do not overlap.** The proof is of one launch. After an error, a panic, a dropped future or a
//!    restart, the next launch begins only once everything is back. [`Run::buffer`] has the same condition.
//! 5. **A kernel's own views do not conflict.** The proof allows a kernel's accesses to overlap, so a lease refuses a
//!    view while one that conflicts with it is out. Different buffers of one kernel never overlap, by the proof.
//! 6. **Nothing can be returned to the wrong run, or twice.** There is no call that returns a lease. Dropping one
//!    clears its own flag, in the ledger that it borrows.
//! 7. **Writes are visible.** That flag is cleared with a release, and the run reads it with an acquire.

#![deny(clippy::indexing_slicing)]

mod error;
mod kernel;
mod ledger;
mod mailbox;
mod memory;
mod places;
mod run;
mod streams;
mod view;
mod waker;

pub use error::LeaseError;
pub use kernel::Lease;
pub use ledger::Ledger;
pub use mailbox::Mailbox;
pub use memory::{LoadError, Memory};
pub use run::Run;
pub use view::{Mut, Ref, Rows, RowsMut, Strided, View};
