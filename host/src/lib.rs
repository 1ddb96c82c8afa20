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
//! - [`ModelBuilder`] makes a model in Rust.
//! - [`KernelGraph`] and [`Plan`] plan and verify one's own kernels, with no model.

mod device;
mod error;
mod executor;
mod files;
mod model;
mod onnx;
mod ops;
mod plan;
mod tensor;

pub use device::{Device, Unavailable};
pub use error::{Error, ErrorKind, Result};
pub use executor::{CompileOptions, Executable, Input, Output};
pub use model::{Dim, Model, ModelBuilder, ModelInput, Node};
pub use ops::catalog::{Attribute, operators};
pub use plan::{KernelGraph, Plan};
pub use tensor::{DType, Element, Tensor, TensorType, Tensors};
