//! Runs ONNX models on a plan that is made once, proved free of races and deadlocks, and then replayed
//! without allocating.
//!
//! ```
//! use anabranch::{CompileOptions, Model, Tensors};
//!
//! # std::env::set_current_dir("..").unwrap();
//! let model = Model::load("examples/digits/digits.onnx")?;
//! let inputs = Tensors::load("examples/digits/images.npz")?;
//! let mut executable = model.compile(&CompileOptions::new().inputs(&inputs))?;
//! let outputs = executable.run(&inputs)?;
//! println!("{:?}", outputs.get("digit"));
//! # Ok::<(), anabranch::Error>(())
//! ```
//!
//! - [`Executable::run_into`] takes buffers that the caller owns.
//! - [`Executable::fork`] gives another thread its own executable, over the same weights and plans.
//! - [`ModelBuilder`] makes a model in Rust, and a [`CustomOperator`] adds to ONNX's.
//! - A [`Sink`] makes one launch run many steps, and [`Model::train`] is built on that.
//! - A [`Generator`] continues a text with a decoder, in one such loop.
//! - [`Model::compile_for`] writes a model as source for a microcontroller.
//! - [`KernelGraphBuilder`] plans and runs one's own kernels; [`KernelGraph`] and [`Plan`] are the files.
//! - A [`Device`] gives [`Stream`]s, [`Event`]s, [`DeviceTensor`]s, [`TensorArray`]s and [`TensorQueue`]s for
//!   work with no plan, and a [`Simulation`] tests such work.

#![warn(missing_debug_implementations)]

mod allocate;
mod compile;
mod device;
mod error;
mod files;
mod frontend;
mod generate;
mod heap;
mod ir;
mod kernels;
mod limits;
mod lower;
mod passes;
mod plan;
mod ranks;
mod report;
mod runtime;
mod signal;
mod sync;
mod targets;
mod tensor;
mod train;

pub use anabranch_core::sim::Census;
pub use anabranch_core::{self, BufferId, Capability, DeviceInfo, Handle, KernelId, MemoryId, Packing};
pub use compile::{ChipModel, ChipOptions, TracePoints};
pub use device::containers::{TensorArray, TensorQueue};
pub use device::{
    CudaKernel, CudaModule, Device, DeviceKind, DeviceTensor, Download, Event, EventFlags, LoopForm,
    OfflineModel, Simulation, Simulator, Stream, StreamFlags, Unavailable,
};
pub use error::{BoxedError, Error, ErrorKind, Result};
pub use frontend::operators::{Attribute, operators};
pub use frontend::{CustomNode, CustomOperator, Dim, Model, ModelBuilder, ModelInput, Node, Subgraph};
#[cfg(feature = "text")]
pub use generate::{ChatTemplate, Message, TextStream, Tokenizer};
pub use generate::{Decoding, Finish, Generated, Generator, GeneratorOptions, ModelFolder};
pub use half;
pub use ir::{CustomKernel, Sampling};
pub use passes::training::{Loss, Optimizer, Recipe, TrainingStep};
pub use plan::{BufferList, KernelGraph, PackedList, Plan, RegionUse};
pub use ranks::Communicator;
#[cfg(feature = "mpi")]
pub use ranks::Mpi;
pub use report::Trace;
pub use runtime::{
    CompileOptions, End, Executable, FeatureRegion, Input, KernelGraphBuilder, Launched, Loan, MemorySizes,
    Operand, Output, Sink, Snapshot, Update,
};
pub use targets::micro::Chip;
pub use tensor::{DType, Element, Tensor, TensorType, Tensors, View, ViewMut};
pub use train::{Batches, Dataset, Progress, TrainOptions, Trained};

/// What only the `anabranch` command needs. It changes without notice.
#[doc(hidden)]
pub mod command {
    pub use crate::files::{check_writable, is_same_file, read_prompt};
    pub use crate::frontend::{Inspection, ValueSummary};
    pub use crate::train::{LabelKind, convert_for_training, is_checkpoint, mismatched_loss};
}
