//! What an executable holds.

use std::collections::{HashMap, HashSet};

use super::Executable;
use super::features::Features;
use super::results::output_bytes;
use crate::ir::Constant;
use crate::plan::Plan;
use crate::tensor::Tensor;

/// An executable's memory by class, in bytes. Once it is compiled, all but the staging are known for those shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemorySizes {
    /// The weights as the device lays them out, and any others that it keeps for new shapes. Each counts once, and
    /// forks share them.
    pub constant_bytes: u64,
    /// About what the cached plans' own tables take. Forks share them.
    pub plan_bytes: u64,
    /// The state.
    pub parameter_bytes: u64,
    /// The arena, which for a while after a larger run exceeds the latest plan's. With shared features, the latest
    /// plan's. The values between a model's segments count too.
    pub feature_bytes: u64,
    /// The outputs, which for a while after a larger run exceed the latest plan's.
    pub output_bytes: u64,
    /// The state's first values, for a [`reset`](Executable::reset); and for an accelerator, the host's copy of the
    /// weights. Forks share them.
    pub host_bytes: u64,
    /// An accelerator's copies of the inputs and outputs of runs on the host's memory. As much again is pinned.
    pub staging_bytes: u64,
}

impl Executable {
    /// How much memory of each class it uses.
    pub fn memory(&self) -> MemorySizes {
        let (shared, plans) = (&self.plans.shared, Vec::from_iter(self.held_plans()));
        let in_plans = || plans.iter().flat_map(|plan| plan.compiled.constants());
        let sources = self.all_shared().filter_map(|shared| shared.source.as_ref());
        let in_source: Vec<_> = sources.flat_map(|source| source.specializer.constants()).collect();
        let pinned =
            plans.iter().flat_map(|plan| &plan.compiled.inputs).filter_map(|input| input.pinned.clone());
        let weight_bytes = stored_bytes(in_plans().chain(&in_source).map(Constant::stored).chain(pinned));
        let first_state_bytes = stored_bytes(self.state.start.iter().cloned());
        let (constant_bytes, host_bytes) = if shared.target.has_own_memory() {
            let uploaded: HashMap<_, _> =
                in_plans().map(|constant| (constant.id(), constant.ty().bytes() as u64)).collect();
            (uploaded.values().sum(), first_state_bytes + weight_bytes)
        } else {
            (weight_bytes, first_state_bytes)
        };
        let own_features = self.features.as_ref().filter(|_| !shared.options.shares_features);
        let arena_bytes = self.segments().map(Plan::arena_bytes).max().unwrap_or(0);
        MemorySizes {
            constant_bytes,
            plan_bytes: plans.iter().map(|plan| plan.compiled.table_bytes()).sum(),
            parameter_bytes: self.state.tensors.iter().map(|tensor| tensor.ty().bytes() as u64).sum(),
            feature_bytes: arena_bytes.max(own_features.map_or(0, Features::bytes))
                + self.prelude.as_ref().map_or(0, |prelude| prelude.held_bytes()),
            output_bytes: output_bytes(&self.plans.latest().compiled().outputs)
                .max(self.results.held_bytes()),
            host_bytes,
            staging_bytes: self.plans.staging_bytes()
                + self.prelude.as_ref().map_or(0, |prelude| prelude.staging_bytes()),
        }
    }
}

/// Tensors that share their elements count once.
fn stored_bytes(tensors: impl Iterator<Item = Tensor>) -> u64 {
    let storages: HashSet<_> = tensors.map(|tensor| tensor.storage_id()).collect();
    storages.iter().map(|storage| storage.bytes as u64).sum()
}
