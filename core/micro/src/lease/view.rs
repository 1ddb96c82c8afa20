//! The bytes of one access.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use anabranch_core::Region;
use bytemuck::Pod;
use stable_deref_trait::StableDeref;

use super::LeaseError;
use super::ledger::Claim;

/// An access that is one run of bytes, as a `T`. Its kernel does not end before it is dropped.
///
/// It is a pointer, so moving it leaves the bytes where they are. If `'m` is `'static`, it is therefore a `ReadBuffer`
/// of [embedded-dma](https://docs.rs/embedded-dma), and a [`Mut`] is a `WriteBuffer`:
///
/// ```
/// fn receive(view: anabranch_micro::lease::Mut<'static>) -> impl embedded_dma::WriteBuffer { view }
/// ```
///
/// Any other view is not, since a transfer that is forgotten would outlive its memory:
///
/// ```compile_fail
/// fn receive(view: anabranch_micro::lease::Mut<'_>) -> impl embedded_dma::WriteBuffer { view }
/// ```
#[derive(Debug)]
pub struct View<'m, T: ?Sized, const IS_WRITE: bool> {
    /// Aligned, and `T` is `[u8]` or `Pod`.
    value: NonNull<T>,
    claim: Claim<'m>,
}

/// A [`View`] to read.
pub type Ref<'m, T = [u8]> = View<'m, T, false>;
/// A [`View`] to write, and to read.
pub type Mut<'m, T = [u8]> = View<'m, T, true>;

impl<'m, T: ?Sized, const IS_WRITE: bool> View<'m, T, IS_WRITE> {
    /// The same bytes as a `U`, such as `[i16; 32]`. It must have their size, and they its alignment.
    pub fn cast<U: Pod>(self) -> Result<View<'m, U, IS_WRITE>, LeaseError> {
        let value = self.value.cast::<U>();
        if size_of_val::<T>(&self) != size_of::<U>() || !value.is_aligned() {
            return Err(LeaseError::Layout);
        }
        Ok(View { value, claim: self.claim })
    }
}

impl<T: ?Sized, const IS_WRITE: bool> Deref for View<'_, T, IS_WRITE> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: as `Strided::new` requires, nothing else writes these bytes, and any bytes are a `T`.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for Mut<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above, and nothing else reads them. A `T` has no padding, so they stay initialised.
        unsafe { self.value.as_mut() }
    }
}

// SAFETY: the pointer never changes, and points outside the view.
unsafe impl<T: ?Sized, const IS_WRITE: bool> StableDeref for View<'_, T, IS_WRITE> {}
// SAFETY: a view is a `&T` or a `&mut T`, with a claim that any thread may drop.
unsafe impl<T: ?Sized + Send + Sync, const IS_WRITE: bool> Send for View<'_, T, IS_WRITE> {}
// SAFETY: a shared view gives only `&T`.
unsafe impl<T: ?Sized + Sync, const IS_WRITE: bool> Sync for View<'_, T, IS_WRITE> {}

/// An access as rows of bytes. Those between the rows may be another kernel's, and cannot be reached.
#[derive(Debug)]
pub struct Strided<'m, const IS_WRITE: bool> {
    first_row: View<'m, [u8], IS_WRITE>,
    stride: usize,
    count: usize,
}

/// [`Strided`] bytes to read.
pub type Rows<'m> = Strided<'m, false>;
/// [`Strided`] bytes to write, and to read.
pub type RowsMut<'m> = Strided<'m, true>;

impl<'m, const IS_WRITE: bool> Strided<'m, IS_WRITE> {
    /// # Safety
    ///
    /// `start` is the first byte of `region`, which is an access of a graph, in initialised memory that lives for `'m`.
    /// Until `claim` is dropped, nothing else writes its rows, nor, if `IS_WRITE`, reads them.
    pub(super) unsafe fn new(start: NonNull<u8>, region: Region, claim: Claim<'m>) -> Self {
        let first_row = View { value: NonNull::slice_from_raw_parts(start, region.bytes() as usize), claim };
        Self { first_row, stride: region.stride() as usize, count: region.count() as usize }
    }

    pub(super) fn into_first_row(self) -> View<'m, [u8], IS_WRITE> {
        self.first_row
    }

    /// The rows, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        // SAFETY: see `new`.
        self.pointers().map(|row| unsafe { row.as_ref() })
    }

    fn pointers(&self) -> impl ExactSizeIterator<Item = NonNull<[u8]>> + use<IS_WRITE> {
        let (first_row, stride) = (self.first_row.value, self.stride);
        // SAFETY: every row is in the same memory as the first.
        (0..self.count).map(move |row| unsafe { first_row.byte_add(row * stride) })
    }
}

impl RowsMut<'_> {
    /// The rows, in order.
    pub fn rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        // SAFETY: see `new`. The rows of a graph's access do not overlap, and each is given once.
        self.pointers().map(|mut row| unsafe { row.as_mut() })
    }
}
