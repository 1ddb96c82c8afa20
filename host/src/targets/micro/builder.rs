//! Adds tensors, constants and layers to a network, within the limits of a chip.

use std::fmt::Debug;
use std::sync::Arc;

use anabranch_micro::kernel::{InstructionSet, Kernel, Packer};

use super::network::{ChosenKernel, Destination, Layer, Network, Source, Storage};
use crate::error::{Result, ensure};
use crate::limits::{CHIP_BYTES, CHIP_LAYERS, CHIP_ROWS, CHIP_ROWS_IN_ALL};
use crate::tensor::Layout;

/// A tensor is not cut into rows that are shorter than this, or more than that: each row takes an entry of a table.
pub(super) const SHORTEST_ROW_BYTES: usize = 16;
pub(super) const MOST_ROWS: usize = 1024;

/// Elements in a tensor or among the constants. Those of uint8 are kept as int8, 128 lower.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub storage: Storage,
    pub element_bytes: usize,
    pub layout: Layout,
}

impl View {
    pub fn start(&self) -> usize {
        self.layout.offset * self.element_bytes
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    /// The tensor that it lies in, which a layer is to write.
    pub fn tensor(&self) -> usize {
        let Storage::Tensor(tensor) = self.storage else { unreachable!("no layer writes the constants") };
        tensor
    }
}

/// The axis of a row-major `shape` that counts its rows, unless it is best left as one row. Those before it have length 1.
pub(super) fn row_axis(shape: &[usize], element_bytes: usize) -> Option<usize> {
    let axis = shape.iter().position(|&len| len > 1)?;
    let row_bytes = shape[axis + 1..].iter().product::<usize>() * element_bytes;
    (row_bytes >= SHORTEST_ROW_BYTES && shape[axis] <= MOST_ROWS).then_some(axis)
}

pub(super) struct Builder {
    pub set: &'static dyn InstructionSet,
    pub network: Network,
    /// The node that is being lowered.
    pub name: Arc<str>,
    rows: usize,
}

impl Builder {
    pub fn new(set: &'static dyn InstructionSet) -> Self {
        Self { set, network: Network::default(), name: "".into(), rows: 0 }
    }

    /// A new tensor, whose axes lie in `order`, outermost first.
    pub fn tensor(&mut self, element_bytes: usize, shape: &[usize], order: &[usize]) -> Result<View> {
        let layout = Layout::dense_in(shape, order);
        let bytes = layout.elements() * element_bytes;
        ensure!(bytes <= CHIP_BYTES, "a tensor of {bytes} bytes is past a chip's limit of {CHIP_BYTES}");
        self.network.tensors.push(bytes);
        Ok(View { storage: Storage::Tensor(self.network.tensors.len() - 1), element_bytes, layout })
    }

    /// Returns where the bytes start.
    pub fn constant(&mut self, bytes: &[u8]) -> Result<usize> {
        let constants = &mut self.network.constants;
        let start = constants.len();
        ensure!(
            start + bytes.len() <= CHIP_BYTES,
            "the weights are past a chip's limit of {CHIP_BYTES} bytes"
        );
        constants.extend(bytes);
        constants.resize(constants.len().next_multiple_of(4), 0);
        Ok(start)
    }

    /// A constant of no axes.
    pub fn float(&mut self, x: f32) -> Result<View> {
        let layout = Layout { offset: self.constant(&x.to_le_bytes())? / 4, ..Layout::dense(&[]) };
        Ok(View { storage: Storage::Constants, element_bytes: 4, layout })
    }

    /// The kernel that `choose` picks for a layer, with what it packs.
    pub fn packed<L: Copy + Debug + 'static>(
        &mut self,
        parameters: L,
        choose: impl FnOnce(&L, Packer<'_>) -> Kernel<L>,
    ) -> Result<ChosenKernel> {
        let mut bytes = Vec::new();
        let kernel = choose(&parameters, &mut |packed| bytes.extend_from_slice(packed));
        Ok(ChosenKernel::new(parameters, kernel, self.constant(&bytes)?))
    }

    pub fn layer(
        &mut self,
        kernel: ChosenKernel,
        inputs: Vec<Source>,
        output: Destination,
    ) -> Result<&mut Layer> {
        let rows = inputs.iter().map(|input| input.axis.input).fold(output.rows, usize::max);
        self.rows += rows;
        ensure!(rows <= CHIP_ROWS, "a layer of {rows} rows is past a chip's limit of {CHIP_ROWS}");
        ensure!(
            self.rows <= CHIP_ROWS_IN_ALL,
            "the layers are past a chip's limit of {CHIP_ROWS_IN_ALL} rows in all"
        );
        let (number, name) = (self.network.layers.len(), Arc::clone(&self.name));
        ensure!(number < CHIP_LAYERS, "the model is past a chip's limit of {CHIP_LAYERS} layers");
        self.network.layers.push(Layer { name, kernel, inputs, output, is_elementwise: false });
        Ok(&mut self.network.layers[number])
    }
}

/// The kernel that `choose` picks for a layer that has no constants.
pub(super) fn plain<L: Copy + Debug + 'static>(
    parameters: L,
    choose: impl FnOnce(&L) -> Kernel<L>,
) -> ChosenKernel {
    ChosenKernel::new(parameters, choose(&parameters), 0)
}
