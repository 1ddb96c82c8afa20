//! Operators' arguments as plain data, and the descriptors that stand for them during a call.

use std::ffi::c_void;
use std::ptr::null;

use anabranch_core::BufferId;

use super::table::*;
use crate::device::accelerator::from_raw;
use crate::device::backend::Raw;
use crate::error::{Result, failure};
use crate::tensor::{DType, Layout};

impl aclDataType {
    pub fn size(self) -> usize {
        self.dtype().map_or(size_of::<f64>(), DType::bytes)
    }

    pub fn dtype(self) -> Option<DType> {
        [DType::F32, DType::I64, DType::I32, DType::Bool].into_iter().find(|&dtype| self == dtype.into())
    }
}

impl From<DType> for aclDataType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => ACL_FLOAT,
            DType::I64 => ACL_INT64,
            DType::I32 => ACL_INT32,
            DType::Bool => ACL_BOOL,
        }
    }
}

/// Some of a buffer's elements. No stride is negative.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub buffer: BufferId,
    /// How many elements the buffer has.
    pub storage: usize,
    pub dtype: aclDataType,
    pub layout: Layout,
    pub format: aclFormat,
}

impl Place {
    pub fn whole(buffer: BufferId, dtype: aclDataType, shape: &[usize]) -> Self {
        let layout = Layout::dense(shape);
        Self { buffer, storage: layout.elements(), dtype, layout, format: ACL_FORMAT_ND }
    }

    /// Whether it is all of the buffer, in row-major order.
    pub fn is_whole(&self) -> bool {
        self.layout.is_dense() && self.layout.elements() == self.storage
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Float(f32),
    Integer(i64),
}

/// The descriptors of one call.
pub(super) struct Described<'a> {
    functions: &'a Descriptors,
    address_of: &'a dyn Fn(BufferId) -> Raw,
    tensors: Vec<*const aclTensor>,
    scalars: Vec<*const aclScalar>,
    lists: Vec<*const aclIntArray>,
}

impl<'a> Described<'a> {
    pub fn new(functions: &'a Descriptors, address_of: &'a dyn Fn(BufferId) -> Raw) -> Self {
        Self { functions, address_of, tensors: Vec::new(), scalars: Vec::new(), lists: Vec::new() }
    }
}

impl Drop for Described<'_> {
    fn drop(&mut self) {
        // SAFETY: this is their last use.
        unsafe {
            self.tensors.iter().for_each(|&tensor| _ = (self.functions.aclDestroyTensor)(tensor));
            self.scalars.iter().for_each(|&scalar| _ = (self.functions.aclDestroyScalar)(scalar));
            self.lists.iter().for_each(|&list| _ = (self.functions.aclDestroyIntArray)(list));
        }
    }
}

fn keep<T>(kept: &mut Vec<*const T>, made: *mut T) -> Result<*const T> {
    (!made.is_null())
        .then(|| kept.push(made))
        .ok_or_else(|| failure!(Device, "CANN could not make a descriptor"))?;
    Ok(made)
}

pub(super) trait Argument {
    /// What the operator is passed.
    type Passed;

    fn pass(&self, described: &mut Described<'_>) -> Result<Self::Passed>;

    fn place(&self) -> Option<&Place> {
        None
    }
}

impl Argument for Place {
    type Passed = *const aclTensor;

    fn pass(&self, described: &mut Described<'_>) -> Result<Self::Passed> {
        // Not every operator takes a tensor with no axes.
        let Layout { offset, shape, strides } =
            if self.layout.shape.is_empty() { self.layout.broadcast(&[1]) } else { self.layout.clone() };
        let strides = if self.layout.is_dense() { Layout::dense(&shape).strides } else { strides };
        let (dims, strides): (Vec<_>, Vec<_>) =
            shape.iter().zip(strides).map(|(&dim, stride)| (dim as i64, stride as i64)).unzip();
        let storage = if self.is_whole() { dims.clone() } else { vec![self.storage as i64] };
        let (start, create) =
            (from_raw((described.address_of)(self.buffer)), described.functions.aclCreateTensor);
        let (rank, storage_rank) = (dims.len() as u64, storage.len() as u64);
        // SAFETY: the lists have these lengths, and are copied.
        let tensor = unsafe {
            create(
                dims.as_ptr(),
                rank,
                self.dtype,
                strides.as_ptr(),
                offset as i64,
                self.format,
                storage.as_ptr(),
                storage_rank,
                start,
            )
        };
        keep(&mut described.tensors, tensor)
    }

    fn place(&self) -> Option<&Place> {
        Some(self)
    }
}

impl Argument for Option<Place> {
    type Passed = *const aclTensor;

    fn pass(&self, described: &mut Described<'_>) -> Result<Self::Passed> {
        self.as_ref().map_or(Ok(null()), |place| place.pass(described))
    }

    fn place(&self) -> Option<&Place> {
        self.as_ref()
    }
}

impl Argument for Scalar {
    type Passed = *const aclScalar;

    fn pass(&self, described: &mut Described<'_>) -> Result<Self::Passed> {
        let (value, dtype) = match self {
            Self::Float(value) => (std::ptr::from_ref(value).cast::<c_void>(), ACL_FLOAT),
            Self::Integer(value) => (std::ptr::from_ref(value).cast(), ACL_INT64),
        };
        // SAFETY: the value has that type, and is only copied.
        keep(&mut described.scalars, unsafe {
            (described.functions.aclCreateScalar)(value.cast_mut(), dtype)
        })
    }
}

impl Argument for Vec<i64> {
    type Passed = *const aclIntArray;

    fn pass(&self, described: &mut Described<'_>) -> Result<Self::Passed> {
        // SAFETY: the list has this length, and is copied.
        keep(&mut described.lists, unsafe {
            (described.functions.aclCreateIntArray)(self.as_ptr(), self.len() as u64)
        })
    }
}

macro_rules! passed_as_they_are {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Passed = Self;

            fn pass(&self, _: &mut Described<'_>) -> Result<Self> {
                Ok(*self)
            }
        }
    )*};
}

passed_as_they_are!(i64, i8, bool, f64, aclDataType);
