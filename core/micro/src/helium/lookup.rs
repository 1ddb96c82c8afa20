//! Any function of one element, by gathering from a table.

use super::VECTOR;
use crate::band::Band;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::Lookup;
use crate::portable;

pub(super) fn lookup(layer: &Lookup, table: &[i8; 256], packer: Packer<'_>) -> Kernel<Lookup> {
    // That kernel's table, too, is indexed by the input's bits.
    portable::lookup(layer, table, packer);
    kernel!(helium::run_lookup, cost: |layer: &Lookup, rows| {
        25 + rows as u64 * (36 + 4 * layer.elements.div_ceil(VECTOR) as u64)
    })
}

/// A row. The routine starts with these in r0 to r3.
#[repr(C)]
struct Job {
    input: *const u8,
    output: *mut u8,
    table: *const u8,
    elements: usize,
}

pub unsafe fn run_lookup(layer: &Lookup, band: &Band) {
    let (elements, mut output) = (layer.elements, band.output);
    for y in band.first..band.first + band.rows {
        // SAFETY: The band is valid, so each row has so many elements.
        unsafe {
            look_up(&Job { input: band.inputs[0].row(y), output, table: band.packed, elements });
            output = output.add(elements);
        }
    }
}

#[cfg(helium)]
#[inline(never)]
unsafe fn look_up(job: &Job) {
    // SAFETY: It reads a row and the table, and writes each vector of the output after reading it.
    unsafe {
        super::routine::routine!(
            job: Job, vectors: 2, [],
            r"
                dlstp.8 lr, r3
            2:  vldrb.8 q0, [r0], #16
                vldrb.u8 q1, [r2, q0]
                vstrb.8 q1, [r1], #16
                letp lr, 2b
            "
        )
    }
}

#[cfg(not(helium))]
unsafe fn look_up(job: &Job) {
    for i in 0..job.elements {
        // SAFETY: It reads a row and the table, and writes each element of the output after reading it.
        unsafe { *job.output.add(i) = *job.table.add((*job.input.add(i)).into()) };
    }
}
