//! NVIDIA's libraries. Every foreign call is made in this module.

mod api;
mod blas;
mod compiler;
mod gpu;
mod graph;
mod module;
mod runtime;

pub(super) use api::Libraries;
pub(super) use blas::Blas;
pub(super) use gpu::Gpu;
pub(super) use graph::{Condition, Graph, GraphExec};
pub(super) use module::{Function, Geometry, Module};

/// An opaque pointer of the driver's, which any thread may use.
struct Handle<T>(*mut T);

// SAFETY: the pointer is never followed, and the libraries take calls from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}
