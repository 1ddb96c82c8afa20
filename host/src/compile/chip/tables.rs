//! A planned network as the plain tables that a chip reads: every row and band has its place.

use std::sync::Arc;

use anabranch_core::BufferId;
use anabranch_micro::band::Place;
use anabranch_micro::program::Call;
use indexmap::IndexSet;

use super::planning::{Planned, buffer_of};
use crate::ir::Affine;
use crate::targets::micro::{self, Network, Source, Storage};
use crate::tensor::TensorType;

/// The sizes on a chip, where a pointer has four bytes.
const WORD_BYTES: usize = 4;
const SLICE_BYTES: usize = 2 * WORD_BYTES;

pub(super) struct Tables {
    pub constants: Vec<u8>,
    /// Each different list of where an input's rows lie.
    pub rows: IndexSet<Vec<u32>>,
    pub layers: Vec<Layer>,
    pub calls: Vec<Call>,
    /// The calls in the plan's order.
    pub launches: Vec<usize>,
    pub arena_bytes: Vec<u64>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

pub(super) struct Layer {
    pub name: Arc<str>,
    pub kernel: &'static str,
    /// As Rust source.
    pub parameters: String,
    pub packed: Place,
    /// For each input, its entry of [`Tables::rows`].
    pub inputs: Vec<usize>,
}

pub(super) struct Port {
    pub name: String,
    pub ty: TensorType,
    pub quantization: Option<Affine>,
    pub place: Place,
}

impl Planned {
    fn place_in(&self, buffer: BufferId, byte: usize) -> Place {
        let alone = || (0, self.plan.verified().plan().offsets()[buffer.index()]);
        let (arena, offset) =
            self.plan.location(buffer).map_or_else(alone, |(region, offset)| (region.index(), offset));
        Place::new(1 + arena as u32, offset as u32 + byte as u32)
    }

    fn place(&self, tensor: usize, byte: usize) -> Place {
        let piece = self.bands.piece_at(tensor, byte);
        self.place_in(buffer_of(piece), byte - self.bands.pieces[piece].bytes.start)
    }

    fn rows(&self, input: &Source) -> Vec<u32> {
        let place = |row| match input.storage {
            Storage::Tensor(tensor) => self.place(tensor, input.row_start(row)),
            Storage::Constants => constant_at(input.row_start(row)),
        };
        input.rows().map(|row| place(row).0).collect()
    }
}

fn constant_at(byte: usize) -> Place {
    Place::new(0, byte as u32)
}

impl Tables {
    pub fn new(network: Network, planned: &Planned, quantization: impl Fn(&str) -> Option<Affine>) -> Self {
        let mut rows = IndexSet::new();
        let layer = |layer: &micro::Layer| Layer {
            name: Arc::clone(&layer.name),
            kernel: layer.kernel.path,
            parameters: layer.kernel.parameters.to_string(),
            packed: constant_at(layer.kernel.packed),
            inputs: layer.inputs.iter().map(|input| rows.insert_full(planned.rows(input)).0).collect(),
        };
        let layers = network.layers.iter().map(layer).collect();
        let call = |&(call, scratch): &(usize, Option<BufferId>)| {
            let call = &planned.bands.calls[call];
            let own = network.layers[call.layer].output;
            let output = planned.place(own.tensor, own.bytes(call.rows.clone()).start);
            let scratch = scratch.map_or(constant_at(0), |scratch| planned.place_in(scratch, 0));
            Call {
                layer: call.layer as u16,
                first: call.rows.start as u16,
                rows: call.rows.len() as u16,
                output,
                scratch,
            }
        };
        let calls: Vec<_> = planned.kernels.iter().map(call).collect();
        let launches = planned.plan.launches().filter_map(|kernel| kernel.index().checked_sub(1));
        let port = |micro::Port { name, ty, tensor }| Port {
            quantization: quantization(&name),
            place: planned.place(tensor, 0),
            name,
            ty,
        };
        let regions: Vec<_> = planned.plan.regions().map(|region| region.arena_bytes).collect();
        let arenas = if regions.is_empty() { vec![planned.plan.arena_bytes()] } else { regions };
        Self {
            rows,
            layers,
            launches: launches.filter(|&call| call < calls.len()).collect(),
            calls,
            arena_bytes: arenas.into_iter().map(|bytes| bytes.next_multiple_of(4)).collect(),
            inputs: network.inputs.into_iter().map(port).collect(),
            outputs: network.outputs.into_iter().map(port).collect(),
            constants: network.constants,
        }
    }

    /// The constants and the tables on a chip. The generated source asserts it.
    pub fn flash_bytes(&self) -> usize {
        let layer_bytes = |layer: &Layer| {
            // Each number among the parameters is a word.
            let tokens =
                layer.parameters.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let numbers =
                tokens.filter(|token| token.starts_with(|letter: char| letter.is_ascii_digit())).count();
            (2 + numbers) * WORD_BYTES + 3 * SLICE_BYTES
        };
        let words = self.rows.iter().map(Vec::len).sum::<usize>() + self.launches.len();
        let layers: usize = self.layers.iter().map(layer_bytes).sum();
        self.constants.len() + words * WORD_BYTES + layers + size_of_val(&*self.calls) + 4 * SLICE_BYTES
    }
}
