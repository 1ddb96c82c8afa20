//! The descriptors that stand for an operator's arguments during a call.

use std::ffi::c_void;
use std::ptr::null;

use super::api::non_null;
use super::table::*;
use crate::device::accelerator::from_raw;
use crate::device::backend::Raw;
use crate::error::Result;
use crate::targets::acl::{DataType, IntArray, NoTensor, Scalar, TensorDesc};
use crate::tensor::Layout;

impl From<DataType> for aclDataType {
    fn from(dtype: DataType) -> Self {
        match dtype {
            DataType::F32 => ACL_FLOAT,
            DataType::F64 => ACL_DOUBLE,
            DataType::I32 => ACL_INT32,
            DataType::I64 => ACL_INT64,
            DataType::Bool => ACL_BOOL,
        }
    }
}

/// The descriptors of one call.
pub(super) struct CallDescriptors<'a> {
    functions: &'a Descriptors,
    address_of: &'a dyn Fn(usize) -> Raw,
    tensors: Vec<*const aclTensor>,
    scalars: Vec<*const aclScalar>,
    lists: Vec<*const aclIntArray>,
}

impl<'a> CallDescriptors<'a> {
    pub fn new(functions: &'a Descriptors, address_of: &'a dyn Fn(usize) -> Raw) -> Self {
        Self { functions, address_of, tensors: Vec::new(), scalars: Vec::new(), lists: Vec::new() }
    }
}

impl Drop for CallDescriptors<'_> {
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
    kept.push(non_null(made)?);
    Ok(made)
}

pub(super) trait Argument {
    /// What the operator is passed.
    type Passed;

    fn pass(&self, descriptors: &mut CallDescriptors<'_>) -> Result<Self::Passed>;
}

impl Argument for TensorDesc {
    type Passed = *const aclTensor;

    fn pass(&self, descriptors: &mut CallDescriptors<'_>) -> Result<Self::Passed> {
        // Not every operator takes a tensor with no axes.
        let Layout { offset, shape, strides } =
            if self.layout.shape.is_empty() { self.layout.broadcast(&[1]) } else { self.layout.clone() };
        let strides = if self.layout.is_dense() { Layout::dense(&shape).strides } else { strides };
        let (dims, strides): (Vec<_>, Vec<_>) =
            shape.iter().zip(strides).map(|(&dim, stride)| (dim as i64, stride as i64)).unzip();
        let storage = if self.is_whole() { dims.clone() } else { vec![self.storage_len as i64] };
        let format = if self.is_nchw { ACL_FORMAT_NCHW } else { ACL_FORMAT_ND };
        let start = from_raw((descriptors.address_of)(self.buffer));
        let (rank, storage_rank) = (dims.len() as u64, storage.len() as u64);
        // SAFETY: the lists have these lengths, and are copied.
        let tensor = unsafe {
            (descriptors.functions.aclCreateTensor)(
                dims.as_ptr(),
                rank,
                self.dtype.into(),
                strides.as_ptr(),
                offset as i64,
                format,
                storage.as_ptr(),
                storage_rank,
                start,
            )
        };
        keep(&mut descriptors.tensors, tensor)
    }
}

impl Argument for Option<TensorDesc> {
    type Passed = *const aclTensor;

    fn pass(&self, descriptors: &mut CallDescriptors<'_>) -> Result<Self::Passed> {
        self.as_ref().map_or(Ok(null()), |desc| desc.pass(descriptors))
    }
}

impl Argument for Scalar {
    type Passed = *const aclScalar;

    fn pass(&self, descriptors: &mut CallDescriptors<'_>) -> Result<Self::Passed> {
        let (value, dtype) = match self {
            Self::Float(value) => (std::ptr::from_ref(value).cast::<c_void>(), ACL_FLOAT),
            Self::Integer(value) => (std::ptr::from_ref(value).cast(), ACL_INT64),
        };
        // SAFETY: the value has that type, and is only copied.
        keep(&mut descriptors.scalars, unsafe {
            (descriptors.functions.aclCreateScalar)(value.cast_mut(), dtype)
        })
    }
}

impl Argument for IntArray {
    type Passed = *const aclIntArray;

    fn pass(&self, descriptors: &mut CallDescriptors<'_>) -> Result<Self::Passed> {
        // SAFETY: the list has this length, and is copied.
        keep(&mut descriptors.lists, unsafe {
            (descriptors.functions.aclCreateIntArray)(self.as_ptr(), self.len() as u64)
        })
    }
}

impl Argument for NoTensor {
    type Passed = *const aclTensor;

    fn pass(&self, _: &mut CallDescriptors<'_>) -> Result<Self::Passed> {
        Ok(null())
    }
}

macro_rules! passed_by_value {
    ($($type:ty => $passed:ty),*) => {$(
        impl Argument for $type {
            type Passed = $passed;

            fn pass(&self, _: &mut CallDescriptors<'_>) -> Result<$passed> {
                Ok((*self).into())
            }
        }
    )*};
}

passed_by_value!(i64 => i64, i8 => i8, bool => bool, f64 => f64, DataType => aclDataType);
