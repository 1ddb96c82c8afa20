//! Makes outputs update their inputs in place.

use anabranch_core::{Access, BufferId, BufferKind, Graph, KernelId, Region};

use super::draft::{Draft, copy_cost, whole};
use crate::error::{Result, ensure};
use crate::lower::Routine;
use crate::tensor::TensorType;

impl Draft {
    /// Makes each pair's input a parameter, and returns their types. The output's kernels write there if they can.
    /// Otherwise it is a feature, which is copied there as soon as nothing needs the old value.
    pub fn pair(&mut self, pairs: &[(String, String)]) -> Result<Vec<TensorType>> {
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let graph = self.graph.clone();
        let graph = graph.core()?;
        let users = users(graph);
        let mut places: Vec<_> = (0..graph.kernels().len()).collect();
        let (mut types, mut replaces) = (Vec::new(), vec![None; users.len()]);
        for (input, output) in pairs {
            let ((old, ty), (new, new_type)) =
                (self.claim_input(input, BufferKind::Parameter)?, self.output(output)?);
            ensure!(ty == new_type, "{output:?} is {new_type}, so it cannot update {input:?}, which is {ty}");
            self.code.state.push(old);
            self.code.outputs.retain(|&buffer| buffer != new);
            self.signature.outputs.retain(|(name, _)| name != output);
            self.set_kind(new, BufferKind::Feature);
            if self.code.updatable.contains(&new) && can_overwrite(graph, &users, old, new) {
                replaces[new.index()] = Some(old);
                self.graph.vacate(new);
            } else {
                let accesses = [Access::read(new, whole(&ty)), Access::write(old, whole(&ty))];
                self.add_kernel(&format!("{input} update"), copy_cost([&ty]), accesses, Routine::Copy);
                places.push(
                    [old, new]
                        .iter()
                        .flat_map(|buffer| users[buffer.index()].last())
                        .max()
                        .map_or(0, |last| last.index()),
                );
            }
            types.push(ty);
        }
        redirect(graph, &replaces, self.graph.accesses_mut());
        self.sort_kernels(|kernel| places[kernel]).map(|()| types)
    }
}

/// For each buffer, the kernels that use it, in order and perhaps with repeats.
fn users(graph: Graph<'_>) -> Vec<Vec<KernelId>> {
    let mut users = vec![Vec::new(); graph.buffers().len()];
    for kernel in (0..graph.kernels().len() as u32).map(KernelId::new) {
        graph.accesses(kernel).iter().for_each(|access| users[access.buffer().index()].push(kernel));
    }
    users
}

/// Whether each tile of `new` reads just its own part of `old`, first, and nothing else needs `old` by then.
fn can_overwrite(graph: Graph<'_>, users: &[Vec<KernelId>], old: BufferId, new: BufferId) -> bool {
    let writes_new = |kernel: &KernelId| {
        graph.accesses(*kernel).last().is_some_and(|last| last.is_write() && last.buffer() == new)
    };
    let is_in_step = |kernel: &KernelId| match graph.accesses(*kernel) {
        [first, others @ .., write] => {
            *first == Access::read(old, write.region()) && others.iter().all(|other| other.buffer() != old)
        }
        _ => false,
    };
    let mut tiles = users[new.index()].iter().filter(|kernel| writes_new(kernel));
    let first = tiles.clone().next();
    tiles.all(is_in_step)
        && users[old.index()].iter().all(|kernel| Some(kernel) < first || writes_new(kernel))
}

/// Moves each access of a buffer that `replaces` another there, and empties the first read of those that write it.
fn redirect(graph: Graph<'_>, replaces: &[Option<BufferId>], mut rest: &mut [Access]) {
    for kernel in (0..graph.kernels().len() as u32).map(KernelId::new) {
        let own = rest.split_off_mut(..graph.accesses(kernel).len()).unwrap_or_default();
        for at in 0..own.len() {
            let (access, Some(old)) = (own[at], replaces[own[at].buffer().index()]) else { continue };
            if access.is_write() {
                (own[0], own[at]) =
                    (Access::read(old, Region::new(0, 0)), Access::write(old, access.region()));
            } else {
                own[at] = Access::read(old, access.region());
            }
        }
    }
}
