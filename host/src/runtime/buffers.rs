//! Buffers that the caller owns.

use crate::error::{Result, ensure};
use crate::tensor::{DType, Element, Tensor, TensorType, mend_bools};

/// A borrowed input for [`Executable::run_into`](crate::Executable::run_into). Make one with `into`, from a
/// [`Tensor`] or from a slice, array or vector of elements in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    dtype: DType,
    shape: Option<&'a [usize]>,
    bytes: &'a [u8],
}

/// A borrowed output for [`Executable::run_into`](crate::Executable::run_into), made as an [`Input`] is.
#[derive(Debug)]
pub struct Output<'a> {
    dtype: DType,
    shape: Option<&'a [usize]>,
    bytes: &'a mut [u8],
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: Some(tensor.shape()), bytes: tensor.bytes() }
    }
}

impl<'a> From<&'a mut Tensor> for Output<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        let (ty, bytes) = tensor.parts_mut();
        Self { dtype: ty.dtype(), shape: Some(ty.shape()), bytes }
    }
}

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    fn from(values: &'a [T]) -> Self {
        Self { dtype: T::DTYPE, shape: None, bytes: bytemuck::cast_slice(values) }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a> {
    fn from(values: &'a mut [T]) -> Self {
        // SAFETY: elements have no padding, and the bytes are borrowed as `values` is. Any bits are a valid
        // number, and every run holds its outputs in a `BoolGuard`.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
        Self { dtype: T::DTYPE, shape: None, bytes }
    }
}

macro_rules! through_a_slice {
    ($container:ty $(, const $len:ident)?) => {
        impl<'a, T: Element $(, const $len: usize)?> From<&'a $container> for Input<'a> {
            fn from(values: &'a $container) -> Self {
                values.as_slice().into()
            }
        }

        impl<'a, T: Element $(, const $len: usize)?> From<&'a mut $container> for Output<'a> {
            fn from(values: &'a mut $container) -> Self {
                values.as_mut_slice().into()
            }
        }
    };
}

through_a_slice!(Vec<T>);
through_a_slice!([T; N], const N);

impl<'a> Input<'a> {
    /// The same elements, with this shape. A slice needs one if it differs from the latest run's, unless the model
    /// leaves only one of the input's dimensions open.
    #[must_use]
    pub fn with_shape(self, shape: &'a [usize]) -> Self {
        Self { shape: Some(shape), ..self }
    }

    pub(super) fn typed(ty: &'a TensorType, bytes: &'a [u8]) -> Self {
        Self { dtype: ty.dtype(), shape: Some(ty.shape()), bytes }
    }

    pub(super) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub(super) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(super) fn shape(&self) -> Option<&'a [usize]> {
        self.shape
    }

    pub(super) fn elements(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    pub(super) fn fits(&self, ty: &TensorType) -> bool {
        self.dtype == ty.dtype()
            && self.bytes.len() == ty.bytes()
            && self.shape.is_none_or(|shape| shape == ty.shape())
    }

    pub(super) fn check(&self, name: &str, ty: &TensorType) -> Result<()> {
        let (dtype, elements) = (self.dtype, [self.elements()]);
        let shape = self.shape.unwrap_or(&elements);
        ensure!(
            self.fits(ty) || (dtype, shape) != (ty.dtype(), ty.shape()),
            "the buffer for {name:?} has {} elements, and its shape is {shape:?}",
            self.elements()
        );
        ensure!(
            self.fits(ty),
            "the buffer for {name:?} is {dtype} {shape:?}, but the model was compiled for {ty}"
        );
        Ok(())
    }
}

impl<'a> Output<'a> {
    /// The same room, which a run refuses unless the output has this shape.
    #[must_use]
    pub fn with_shape(self, shape: &'a [usize]) -> Self {
        Self { shape: Some(shape), ..self }
    }

    pub(super) fn typed(ty: &'a TensorType, bytes: &'a mut [u8]) -> Self {
        Self { dtype: ty.dtype(), shape: Some(ty.shape()), bytes }
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    pub(super) fn check(&self, name: &str, ty: &TensorType) -> Result<()> {
        Input { dtype: self.dtype, shape: self.shape, bytes: self.bytes }.check(name, ty)
    }
}

/// The outputs of a run. However that ends, their bools are 0 or 1 by the time that the caller sees them.
pub(super) struct BoolGuard<'a, 'b>(pub &'a mut [Output<'b>]);

impl Drop for BoolGuard<'_, '_> {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|output| mend_bools(output.dtype, output.bytes));
    }
}

#[test]
fn bools_are_mended_even_if_the_run_unwinds() {
    let mut flags = [false; 2];
    let run = std::panic::AssertUnwindSafe(|| {
        let mut outputs = [(&mut flags).into()];
        let guard = BoolGuard(&mut outputs);
        guard.0[0].bytes_mut()[1] = 7;
        panic!("in a hook");
    });
    assert!(std::panic::catch_unwind(run).is_err());
    assert_eq!(bytemuck::bytes_of(&flags), [0, 1]);
}
