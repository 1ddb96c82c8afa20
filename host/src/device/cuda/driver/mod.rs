//! NVIDIA's libraries, behind owned objects. Every foreign call is made in this module.

mod api;
mod blas;
mod compiler;
mod gpu;
mod graph;
mod memory;
mod module;
mod stream;

pub(super) use api::Libraries;
pub(super) use blas::{Blas, Gemm, Matrices};
pub(super) use gpu::Gpu;
pub(super) use graph::{Condition, Graph, GraphExec};
pub(super) use memory::{Allocation, Pinned};
pub(super) use module::{Function, Geometry, Module};
pub(super) use stream::{Event, Rows, Stream};

/// An opaque pointer of the driver's, which any thread may use.
struct Handle<T>(*mut T);

// SAFETY: the pointer is never followed, and the libraries take calls from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}
