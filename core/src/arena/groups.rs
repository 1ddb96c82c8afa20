//! Features that must lie one after another.

use super::padded;
use crate::graph::Graph;
use crate::ids::BufferId;
use crate::pack::MemoryPacker;
use crate::storage::Carver;

/// Each group is packed as one buffer, its first, which is its *leader*.
pub(crate) struct Groups<'a> {
    graph: &'a Graph<'a>,
    pub adjacent: &'a [&'a [BufferId]],
    leaders: &'a mut [u32],
}

impl<'a> Groups<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, adjacent: &'a [&'a [BufferId]]) -> Self {
        Self { graph, adjacent, leaders: carver.table(graph.buffers().len()) }
    }

    /// This comes first. It fails with a member that is no feature, is listed twice, or is among those that
    /// `each_barred` visits.
    pub fn find_leaders(&mut self, each_barred: impl FnOnce(&mut dyn FnMut(usize))) -> Result<(), BufferId> {
        const FREE: u32 = u32::MAX;
        for ((leader, buffer), own) in self.leaders.iter_mut().zip(self.graph.buffers()).zip(0..) {
            *leader = if buffer.is_feature() { FREE } else { own };
        }
        each_barred(&mut |buffer| self.leaders[buffer] = buffer as u32);
        for group in self.adjacent {
            for &member in *group {
                let free = self.leaders.get_mut(member.index()).filter(|leader| **leader == FREE);
                *free.ok_or(member)? = group[0].0;
            }
        }
        for (leader, own) in self.leaders.iter_mut().zip(0..).filter(|(leader, _)| **leader == FREE) {
            *leader = own;
        }
        Ok(())
    }

    /// Leaves each group's leader the memories that all its members allow. Fails with a member that leaves none.
    pub fn agree_on_memories(&self, packer: &mut MemoryPacker<'_>) -> Result<(), BufferId> {
        for group in self.adjacent {
            for &member in group.iter().skip(1) {
                let [all, own] = [group[0], member].map(|buffer| packer.preferences[buffer.index()]);
                packer.preferences[group[0].index()] = all.and(own, packer.memories()).ok_or(member)?;
            }
        }
        Ok(())
    }

    /// A buffer that is in no group leads itself.
    pub fn leader(&self, buffer: usize) -> usize {
        self.leaders[buffer] as usize
    }

    /// Gives the members their offsets, once the leaders have theirs.
    pub fn lay_out(&self, offsets: &mut [u64]) {
        for pair in self.adjacent.iter().flat_map(|group| group.windows(2)) {
            let [first, next] = [pair[0].index(), pair[1].index()];
            offsets[next] = offsets[first] + padded(self.graph, self.graph.buffers()[first].bytes());
        }
    }
}
