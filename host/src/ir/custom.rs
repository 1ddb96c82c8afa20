//! The kernels of operators that users define.

use std::any::Any;
use std::fmt;

use crate::error::{BoxedError, Error, Result};
use crate::tensor::{Lender, TensorType, View, ViewMut, ViewType};

type KernelFn = dyn for<'a> Fn(&mut dyn Lender<'a>, &[ViewType]) -> Result<()> + Send + Sync;

/// The code of one node, and the types of its outputs.
pub struct CustomKernel {
    pub(crate) reads: usize,
    pub(crate) outputs: Vec<TensorType>,
    pub(crate) nanoseconds: u64,
    /// Whether it waits for other ranks, and so is best given a stream of its own.
    pub(crate) is_collective: bool,
    code: Box<KernelFn>,
    /// The same for an accelerator, whose back end knows the type.
    pub(crate) native: Option<Box<dyn Any + Send + Sync>>,
}

impl CustomKernel {
    /// A kernel that is given each input and each output whole, in row-major order. The outputs start as zeros.
    pub fn new<const R: usize, const W: usize>(
        outputs: [TensorType; W],
        kernel: impl Fn([View<'_>; R], [ViewMut<'_>; W]) -> Result<(), BoxedError> + Send + Sync + 'static,
    ) -> Self {
        let view_types = outputs.each_ref().map(|ty| ViewType::flat(ty.dtype()));
        let code: Box<KernelFn> = Box::new(move |lender, inputs| {
            let reads = std::array::from_fn(|input| lender.read(inputs[input]));
            let mut writes = view_types.map(|view_type| lender.write(view_type));
            writes.iter_mut().for_each(|write| write.bytes().fill(0));
            kernel(reads, writes).map_err(Error::from_user)
        });
        let nanoseconds = outputs.iter().map(|ty| ty.elements() as u64).sum();
        Self { reads: R, outputs: outputs.into(), nanoseconds, is_collective: false, code, native: None }
    }

    /// Tells the planner how long it takes; the default is a nanosecond for each element of the outputs.
    #[must_use]
    pub fn nanoseconds(self, nanoseconds: u64) -> Self {
        Self { nanoseconds, ..self }
    }

    pub(crate) fn run<'a>(&self, lender: &mut dyn Lender<'a>, inputs: &[ViewType]) -> Result<()> {
        (self.code)(lender, inputs)
    }
}

impl PartialEq for CustomKernel {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomKernel").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
