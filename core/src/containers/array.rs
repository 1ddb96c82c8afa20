//! Elements by index, each in a piece of memory that is made when it is first written.

use core::fmt;

use crate::list::{List, Storage};
use crate::storage::CapacityError;

/// Why an array cannot do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum ArrayError {
    /// A read's `index` is not below the `len`.
    #[error("index {index} is outside an array of length {len}")]
    OutOfRange { index: usize, len: usize },
    /// A write's index is past the fixed size, or past the limit of a growable array.
    #[error(transparent)]
    Full(#[from] CapacityError),
    /// The array was closed.
    #[error("the array is closed")]
    Closed,
}

/// What a [`TensorArray`] keeps in its list. Only its size is of use to others.
#[doc(hidden)]
#[derive(Debug)]
pub struct ArraySlot<T> {
    /// Kept through a clear, and never shared with another index.
    memory: Option<T>,
    is_written: bool,
}

/// Elements that are written in any order, each in a `T`. One that a write has skipped has no memory, and
/// reads as `None`, which stands for zeros.
///
/// ```
/// use anabranch_core::{ArrayError, Fixed, TensorArray};
///
/// let mut array = TensorArray::<[f32; 2], Fixed<8>>::growable();
/// *array.write(2, || Ok::<_, ArrayError>([0.0; 2]))? = [3.0, 4.0];
/// assert!(array.stack()?.eq([None, None, Some(&[3.0, 4.0])]));
/// # Ok::<(), ArrayError>(())
/// ```
pub struct TensorArray<T, S: Storage> {
    elements: S::List<ArraySlot<T>>,
    len: usize,
    fixed_size: Option<usize>,
    is_closed: bool,
}

impl<T, S: Storage> TensorArray<T, S> {
    const CAPACITY: usize = <S::List<ArraySlot<T>> as List<_>>::CAPACITY;

    /// An empty array that grows as far as its storage lets it.
    pub const fn growable() -> Self {
        Self { elements: List::EMPTY, len: 0, fixed_size: None, is_closed: false }
    }

    /// An empty array that takes indices below `size`, and always stacks to that many elements.
    pub const fn fixed(size: usize) -> Result<Self, CapacityError> {
        if size > Self::CAPACITY {
            return Err(Self::too_small(size as u64, Self::CAPACITY));
        }
        Ok(Self { elements: List::EMPTY, len: 0, fixed_size: Some(size), is_closed: false })
    }

    /// An empty array in a list that the caller has made, for a storage whose lists are lent their memory. It is
    /// [`fixed`](Self::fixed) if there is a `fixed_size`.
    #[doc(hidden)]
    pub fn in_list(fixed_size: Option<usize>, elements: S::List<ArraySlot<T>>) -> Self {
        Self { elements, len: 0, fixed_size, is_closed: false }
    }

    const fn too_small(needed: u64, available: usize) -> CapacityError {
        CapacityError { what: "the array's elements", needed, available: available as u64 }
    }

    /// Makes the array at least `index + 1` long, and returns that element's memory to be filled. It comes
    /// from `allocate`, unless the index has had memory before. A call that fails changes no element.
    pub fn write<E: From<ArrayError>>(
        &mut self,
        index: usize,
        allocate: impl FnOnce() -> Result<T, E>,
    ) -> Result<&mut T, E> {
        self.check_open()?;
        let full = |limit| ArrayError::from(Self::too_small((index as u64).saturating_add(1), limit));
        let limit = self.fixed_size.unwrap_or(Self::CAPACITY);
        if index >= limit {
            return Err(full(limit).into());
        }
        while self.elements.len() <= index {
            let element = ArraySlot { memory: None, is_written: false };
            self.elements.try_push(element).map_err(|_| full(self.elements.len()))?;
        }
        let element = &mut self.elements[index];
        let memory = element.memory.take().map_or_else(allocate, Ok)?;
        element.is_written = true;
        self.len = self.len.max(index + 1);
        Ok(element.memory.insert(memory))
    }

    /// The element at `index`.
    pub fn read(&self, index: usize) -> Result<Option<&T>, ArrayError> {
        let len = self.len()?;
        if index < len { Ok(self.element(index)) } else { Err(ArrayError::OutOfRange { index, len }) }
    }

    /// Every element: as many as the length, or as the fixed size.
    pub fn stack(&self) -> Result<impl ExactSizeIterator<Item = Option<&T>>, ArrayError> {
        Ok((0..self.fixed_size.unwrap_or(self.len()?)).map(|index| self.element(index)))
    }

    /// The elements at `indices`, which are all checked first.
    pub fn gather<'a>(
        &'a self,
        indices: &'a [usize],
    ) -> Result<impl ExactSizeIterator<Item = Option<&'a T>>, ArrayError> {
        self.check_open()?;
        indices.iter().try_for_each(|&index| self.read(index).map(drop))?;
        Ok(indices.iter().map(|&index| self.element(index)))
    }

    /// One more than the highest index written since the last clear.
    pub fn len(&self) -> Result<usize, ArrayError> {
        self.check_open().map(|()| self.len)
    }

    /// Whether nothing has been written since the last clear.
    pub fn is_empty(&self) -> Result<bool, ArrayError> {
        self.len().map(|len| len == 0)
    }

    /// Makes the length 0, and keeps the memory.
    pub fn clear(&mut self) -> Result<(), ArrayError> {
        self.check_open()?;
        self.elements[..self.len].iter_mut().for_each(|element| element.is_written = false);
        self.len = 0;
        Ok(())
    }

    /// Drops all the memory, and refuses further use.
    pub fn close(&mut self) -> Result<(), ArrayError> {
        self.check_open()?;
        self.elements = List::EMPTY;
        self.is_closed = true;
        Ok(())
    }

    fn element(&self, index: usize) -> Option<&T> {
        self.elements.get(index).filter(|element| element.is_written)?.memory.as_ref()
    }

    fn check_open(&self) -> Result<(), ArrayError> {
        if self.is_closed { Err(ArrayError::Closed) } else { Ok(()) }
    }
}

impl<T: fmt::Debug, S: Storage> fmt::Debug for TensorArray<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.stack().into_iter().flatten()).finish()
    }
}
