//! What a kernel that runs on the host is lent.

use std::sync::atomic::{AtomicPtr, Ordering};

use anabranch_core::Access;

use super::HostFn;
use super::Status;
use crate::error::Result;
use crate::kernels::Rows;
use crate::tensor::{Lender, RawView, View, ViewMut, ViewType};

/// A running kernel's accesses, and its say in the launch.
pub(crate) struct Operands<'a> {
    status: &'a Status,
    step: u32,
    buffers: &'a [AtomicPtr<u8>],
    accesses: std::slice::Iter<'a, Access>,
}

impl<'a> Operands<'a> {
    /// # Safety
    ///
    /// For `'a`, each access's bytes in `buffers` are initialised, nothing else writes them, and nothing else,
    /// not even another of the accesses, uses those that are written.
    pub(crate) unsafe fn new(
        status: &'a Status,
        step: u32,
        buffers: &'a [AtomicPtr<u8>],
        accesses: &'a [Access],
    ) -> Self {
        Self { status, step, buffers, accesses: accesses.iter() }
    }

    /// Says, from a fetch, that there is no batch.
    pub fn end_data(&self) {
        self.status.end_data();
    }

    /// Whether a fetch has said so.
    pub fn has_data_ended(&self) -> bool {
        self.status.has_data_ended()
    }

    /// Lends the same accesses to `code`, whose views end when it returns.
    pub fn call(&mut self, code: &HostFn) -> Result<()> {
        code(&mut Operands { accesses: self.accesses.clone(), ..*self })
    }

    /// Pairs the rows of each write with their places in the next of `spans`, which has their gaps too. A write
    /// whose span is empty is skipped.
    pub fn zip_writes(&mut self, spans: &mut [Vec<u8>], visit: impl Fn(&mut [u8], &mut [u8])) {
        for span in spans {
            while self.accesses.as_slice().first().is_some_and(|access| !access.is_write()) {
                self.accesses.next();
            }
            let [len, stride, count] = extents(&self.accesses.as_slice()[0]);
            let mut rows = self.rows();
            if !span.is_empty() {
                (0..count).for_each(|row| visit(rows.row(row), &mut span[row * stride..][..len]));
            }
        }
    }

    /// Whether this step or an earlier one has failed, so that waiting is pointless.
    pub fn is_abandoned(&self) -> bool {
        self.status.is_abandoned(self.step)
    }

    /// The next access, which reads a plain range.
    pub(crate) fn bytes(&mut self) -> &'a [u8] {
        // Only the bytes are looked at, so any type will do.
        self.read(ViewType::flat(crate::tensor::DType::I32)).bytes()
    }

    /// The next access, which is a write.
    pub(crate) fn rows(&mut self) -> Rows<'a, u8> {
        let access = self.next_access(true);
        let [len, stride, count] = extents(access);
        // SAFETY: `new` was promised this, and each access is lent once.
        unsafe { Rows::from_raw(address(self.buffers, access), len, stride, count) }
    }

    /// Copies the one read to the one write.
    pub(crate) fn copy(&mut self) {
        let source = self.bytes();
        self.write(ViewType::flat(crate::tensor::DType::I32)).bytes().copy_from_slice(source);
    }

    #[inline(always)]
    fn next_access(&mut self, is_write: bool) -> &'a Access {
        let access = self.accesses.next().filter(|access| access.is_write() == is_write);
        access.expect("a routine asks for what its kernel declared")
    }

    #[inline(always)]
    fn next(&mut self, view_type: ViewType, is_write: bool) -> RawView {
        let access = self.next_access(is_write);
        RawView::new(view_type, address(self.buffers, access), extents(access))
    }
}

impl<'a> Lender<'a> for Operands<'a> {
    #[inline(always)]
    fn read(&mut self, view_type: ViewType) -> View<'a> {
        // SAFETY: `new` was promised this, and each access is lent once.
        unsafe { View::from_raw(self.next(view_type, false)) }
    }

    #[inline(always)]
    fn write(&mut self, view_type: ViewType) -> ViewMut<'a> {
        // SAFETY: likewise.
        unsafe { ViewMut::from_raw(self.next(view_type, true)) }
    }
}

#[inline(always)]
pub(crate) fn address(buffers: &[AtomicPtr<u8>], access: &Access) -> *mut u8 {
    buffers[access.buffer().index()].load(Ordering::Relaxed).wrapping_add(access.region().start() as usize)
}

#[inline(always)]
pub(crate) fn extents(access: &Access) -> [usize; 3] {
    let region = access.region();
    [region.bytes(), region.stride(), region.count()].map(|extent| extent as usize)
}
