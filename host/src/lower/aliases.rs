//! Makes outputs update their inputs in place.

use anabranch_core::{Access, BufferId, Region};

use super::program::position;
use super::{BufferSource, KernelOp, LoweredKernel, LoweredProgram, Port, copy_cost};
use crate::error::{Result, ensure};
use crate::ir::Alias;
use crate::plan::Label;

impl<K> LoweredProgram<K> {
    /// Makes each alias's input a piece of state. The output's kernels write there if they can. Otherwise the output
    /// is a feature, which is copied there as soon as nothing needs the old value.
    pub fn apply_aliases(&mut self, aliases: &[Alias]) -> Result<()> {
        if aliases.is_empty() {
            return Ok(());
        }
        let users = self.users();
        let mut replacements = vec![None; self.buffers.len()];
        let mut copies = Vec::new();
        for Alias { input, output } in aliases {
            let old = self.take_input(input, BufferSource::State)?;
            let new = self.outputs.remove(position(&self.outputs, "output", output)?);
            ensure!(
                old.ty == new.ty,
                "{output:?} is {}, so it cannot update {input:?}, which is {}",
                new.ty,
                old.ty
            );
            self.buffers[new.buffer.index()].source = BufferSource::Arena;
            if self.can_overwrite(&users, old.buffer, new.buffer) {
                replacements[new.buffer.index()] = Some(old.buffer);
                self.buffers[new.buffer.index()].bytes = 0;
            } else {
                let last_use = users[old.buffer.index()].last().max(users[new.buffer.index()].last());
                let accesses =
                    vec![Access::read(new.buffer, new.region()), Access::write(old.buffer, old.region())];
                let label = Label::new(old.name.clone(), " update");
                let copy = LoweredKernel::new(KernelOp::Copy, label, copy_cost(old.ty.bytes()), accesses);
                copies.push((last_use.copied().unwrap_or(0), copy));
            }
            self.updates.push(Port { buffer: old.buffer, ..new });
            self.state.push(old);
        }
        for kernel in &mut self.kernels {
            redirect(&mut kernel.accesses, &replacements);
        }
        // The sort is stable, so each copy lands just after the kernel whose position it has.
        let mut placed: Vec<_> = self.kernels.drain(..).enumerate().chain(copies).collect();
        placed.sort_by_key(|&(position, _)| position);
        self.kernels.extend(placed.into_iter().map(|(_, kernel)| kernel));
        Ok(())
    }

    /// For each buffer, the positions of the kernels that use it, in order and perhaps with repeats.
    fn users(&self) -> Vec<Vec<usize>> {
        let mut users = vec![Vec::new(); self.buffers.len()];
        for (position, kernel) in self.kernels.iter().enumerate() {
            for access in &kernel.accesses {
                users[access.buffer().index()].push(position);
            }
        }
        users
    }

    /// Whether each tile of `new` reads just its own part of `old`, first, and nothing else needs `old` by then.
    fn can_overwrite(&self, users: &[Vec<usize>], old: BufferId, new: BufferId) -> bool {
        let writes_new = |&kernel: &usize| {
            self.kernels[kernel].accesses.last().is_some_and(|last| last.is_write() && last.buffer() == new)
        };
        let reads_own_part = |&kernel: &usize| match &self.kernels[kernel].accesses[..] {
            [first, others @ .., write] => {
                *first == Access::read(old, write.region())
                    && others.iter().all(|other| other.buffer() != old)
            }
            _ => false,
        };
        let mut tiles = users[new.index()].iter().filter(|kernel| writes_new(kernel));
        let first_tile = tiles.clone().next();
        self.buffers[new.index()].allows_in_place
            && tiles.all(reads_own_part)
            && users[old.index()].iter().all(|kernel| Some(kernel) < first_tile || writes_new(kernel))
    }
}

/// Moves each access to its buffer's replacement, if it has one, and empties the first read of a kernel that writes there.
fn redirect(accesses: &mut [Access], replacements: &[Option<BufferId>]) {
    for at in 0..accesses.len() {
        let access = accesses[at];
        let Some(state) = replacements[access.buffer().index()] else { continue };
        if access.is_write() {
            accesses[0] = Access::read(state, Region::new(0, 0));
            accesses[at] = Access::write(state, access.region());
        } else {
            accesses[at] = Access::read(state, access.region());
        }
    }
}
