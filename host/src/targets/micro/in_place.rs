//! Lets an elementwise layer write over an input that nothing else reads.

use super::network::{Layer, Network, Source, Storage};

pub(super) fn update_in_place(network: &mut Network) {
    let mut readers = vec![0; network.tensors.len()];
    network.outputs.iter().for_each(|port| readers[port.tensor] += 1);
    for input in network.layers.iter().flat_map(|layer| &layer.inputs) {
        if let Storage::Tensor(tensor) = input.storage {
            readers[tensor] += 1;
        }
    }
    let mut homes = Vec::from_iter(0..network.tensors.len());
    for layer in &mut network.layers {
        let is_spent = |tensor: &usize| {
            readers[*tensor] == 1 && network.tensors[*tensor] == network.tensors[layer.output.tensor]
        };
        if let Some(spent) =
            layer.inputs.iter().filter_map(|input| lies_as_output(input, layer)).find(is_spent)
        {
            homes[layer.output.tensor] = homes[spent];
        }
        layer.output.tensor = homes[layer.output.tensor];
        for input in &mut layer.inputs {
            if let Storage::Tensor(tensor) = &mut input.storage {
                *tensor = homes[*tensor];
            }
        }
    }
    network.outputs.iter_mut().for_each(|port| port.tensor = homes[port.tensor]);
    for (tensor, home) in homes.into_iter().enumerate() {
        if home != tensor {
            network.tensors[tensor] = 0;
        }
    }
}

/// The input's tensor, if each of its elements lies there as the output's does in its own.
fn lies_as_output(input: &Source, layer: &Layer) -> Option<usize> {
    let Storage::Tensor(tensor) = input.storage else { return None };
    let is_alike = input.rows().all(|row| input.bytes(row) == layer.output.bytes(row..row + 1));
    (layer.is_elementwise && is_alike).then_some(tensor)
}
