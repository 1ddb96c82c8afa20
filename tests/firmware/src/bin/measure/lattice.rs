//! The graph that is measured. The build also plans it on the host.

use anabranch_core::{Access, Buffer, BufferId, BufferKind, Graph, GraphBuilder, Kernel, Region, StreamSet};

pub const KERNELS: usize = 64;

pub type Tables = ([Buffer; KERNELS + 2], [Kernel; KERNELS], [Access; 3 * KERNELS]);
pub const EMPTY: Tables = ([Buffer::EMPTY; _], [Kernel::EMPTY; _], [Access::EMPTY; _]);

/// Rows of four kernels. Each reads two buffers of the row before, one in strides, and writes its own. In a loop,
/// the first row's input comes from a fetch, which with its take makes up the number.
pub fn lattice(tables: &mut Tables, is_loop: bool) -> Graph<'_> {
    let mut builder = GraphBuilder::new(&mut tables.0, &mut tables.1, &mut tables.2);
    let (all, strided) = (Region::new(0, 64), Region::strided(2, 4, 12, 5));
    let kind = if is_loop { BufferKind::Feature } else { BufferKind::Input };
    let input = builder.buffer(Buffer::new(kind, 64)).unwrap();
    if is_loop {
        builder.fetch(50, StreamSet::ALL, &[Access::write(input, all)]).unwrap();
    }
    for kernel in 0..KERNELS as u32 - if is_loop { 2 } else { 0 } {
        let above = |column: u32| {
            BufferId::new((kernel / 4 * 4 + column % 4).saturating_sub(3) * u32::from(kernel >= 4))
        };
        let own = builder.buffer(Buffer::new(BufferKind::Feature, 64)).unwrap();
        let written = if kernel % 2 == 0 { all } else { Region::strided(0, 6, 8, 8) };
        let accesses = [
            Access::read(above(kernel), all),
            Access::read(above(kernel + 1), strided),
            Access::write(own, written),
        ];
        builder.kernel(u64::from(10 + kernel % 7), StreamSet::ALL, &accesses).unwrap();
    }
    builder.finish().unwrap()
}
