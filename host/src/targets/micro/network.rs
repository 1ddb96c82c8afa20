//! A model as the layers of a chip, before it is cut into bands.

use std::fmt::Debug;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use anabranch_micro::kernel::Kernel;
use anabranch_micro::layers::Axis;

use crate::tensor::TensorType;

/// The layers are in an order that they can run in.
#[derive(Default)]
pub(crate) struct Network {
    /// The bytes of each tensor that lies in the arena.
    pub tensors: Vec<usize>,
    pub layers: Vec<Layer>,
    /// Packed weights and constant operands, each at a multiple of 4.
    pub constants: Vec<u8>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// An input or an output. It is the whole of its tensor.
pub(crate) struct Port {
    pub name: String,
    pub ty: TensorType,
    pub tensor: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Tensor(usize),
    Constants,
}

pub(crate) struct Layer {
    /// The node that it came from.
    pub name: Arc<str>,
    pub kernel: ChosenKernel,
    pub inputs: Vec<Source>,
    pub output: Destination,
    /// Whether its output may be exactly an input.
    pub is_elementwise: bool,
}

/// The rows that a layer writes, which follow one another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Destination {
    pub tensor: usize,
    pub start: usize,
    pub rows: usize,
    pub row_bytes: usize,
}

impl Destination {
    /// Where these rows lie in the tensor.
    pub fn bytes(&self, rows: Range<usize>) -> Range<usize> {
        self.start + rows.start * self.row_bytes..self.start + rows.end * self.row_bytes
    }
}

/// The rows that a layer reads of one input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub storage: Storage,
    /// Where the first row starts, and the step to the next.
    pub start: usize,
    pub stride: isize,
    /// The bytes that are read of a row, from its start.
    pub extent: Range<isize>,
    /// Which of these rows each row of the output depends on.
    pub axis: Axis,
}

impl Source {
    /// Rows that follow one another.
    pub fn dense(storage: Storage, start: usize, row_bytes: usize, axis: Axis) -> Self {
        Self { storage, start, stride: row_bytes as isize, extent: 0..row_bytes as isize, axis }
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.axis.input
    }

    pub fn row_start(&self, row: usize) -> usize {
        self.start.wrapping_add_signed(row as isize * self.stride)
    }

    /// What is read of a row, in its storage.
    pub fn bytes(&self, row: usize) -> Range<usize> {
        let start = self.row_start(row);
        start.wrapping_add_signed(self.extent.start)..start.wrapping_add_signed(self.extent.end)
    }
}

/// A kernel with its layer's parameters, whatever their type.
#[derive(Clone)]
pub(crate) struct ChosenKernel {
    /// From the root of `anabranch-micro`.
    pub path: &'static str,
    /// The parameters, as Rust source.
    pub parameters: Rc<str>,
    /// Where its packed constants start.
    pub packed: usize,
    demands: Rc<dyn Fn(usize) -> (u64, usize)>,
}

impl ChosenKernel {
    pub fn new<L: Copy + Debug + 'static>(parameters: L, kernel: Kernel<L>, packed: usize) -> Self {
        let demands =
            move |rows| ((kernel.cost)(&parameters, rows), (kernel.scratch_bytes)(&parameters, rows));
        Self {
            path: kernel.path,
            parameters: format!("{parameters:?}").into(),
            packed,
            demands: Rc::new(demands),
        }
    }

    /// About how many instructions a band of so many rows takes.
    pub fn cost(&self, rows: usize) -> u64 {
        (self.demands)(rows).0
    }

    pub fn scratch_bytes(&self, rows: usize) -> usize {
        (self.demands)(rows).1.next_multiple_of(4)
    }
}
