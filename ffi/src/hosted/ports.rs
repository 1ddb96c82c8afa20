//! An executable's inputs and outputs, and the caller's buffers for them.

use std::ffi::{CString, c_char, c_void};
use std::ops::Range;

use anabranch::{DType, Executable, Input, Model, Output, TensorType};
use bytemuck::checked::{try_cast_slice, try_cast_slice_mut};
use smallvec::SmallVec;

use super::failure::{Failure, c_string};
use super::tensor::{check_size, not_a_bool, number_of, with_element};
use crate::boundary::{are_apart, bytes_in, bytes_out, check};
use crate::status::*;

/// An executable's input or output. Its name is valid until the executable is freed, and its shape until that or
/// `anb_executable_prepare`.
#[repr(C)]
pub struct anb_port {
    /// Its name in the model.
    pub name: *const c_char,
    /// The `ANB_TYPE_` of its elements.
    pub element_type: u32,
    /// The number of dimensions.
    pub rank: usize,
    /// The dimensions, outermost first.
    pub shape: *const usize,
    /// The size of all its elements.
    pub bytes: usize,
}

/// An input's elements, in row-major order and aligned for their type.
#[repr(C)]
pub struct anb_input {
    /// The first element.
    pub data: *const c_void,
    /// The size of all of them.
    pub bytes: usize,
}

/// The shape of an input.
#[repr(C)]
pub struct anb_shape {
    /// The dimensions, outermost first.
    pub dims: *const usize,
    /// The number of them.
    pub rank: usize,
}

/// Room for an output's elements, aligned for their type.
#[repr(C)]
pub struct anb_output {
    /// The first element.
    pub data: *mut c_void,
    /// The size of all of them.
    pub bytes: usize,
}

/// Up to this many inputs and as many outputs, a run allocates nothing.
pub(super) type Few<T> = SmallVec<[T; 16]>;

/// The inputs come first in each list.
#[derive(Clone)]
pub(super) struct Ports {
    names: Vec<CString>,
    pub input_dtypes: Vec<DType>,
    /// For the shapes that runs take now. It is empty until the executable has a plan.
    types: Vec<TensorType>,
}

impl Ports {
    pub fn new(model: &Model, executable: &Executable) -> Self {
        let names = model.inputs().iter().map(|input| input.name()).chain(model.output_names());
        let input_dtypes = model.inputs().iter().map(|input| input.dtype()).collect();
        let mut ports = Self { names: names.map(c_string).collect(), input_dtypes, types: Vec::new() };
        ports.follow(executable);
        ports
    }

    /// Takes the shapes of the executable's latest plan.
    pub fn follow(&mut self, executable: &Executable) {
        self.types.clear();
        if executable.outputs().len() == 0 {
            return;
        }
        self.types.extend(executable.inputs().chain(executable.outputs()).map(|(_, ty)| ty.clone()));
    }

    /// The numbers of inputs and of outputs.
    pub fn counts(&self) -> (usize, usize) {
        (self.input_dtypes.len(), self.names.len() - self.input_dtypes.len())
    }

    /// The types of the inputs and of the outputs.
    pub fn types(&self) -> Result<(&[TensorType], &[TensorType]), Failure> {
        if self.types.is_empty() {
            return Err(Failure::invalid("the executable has no shapes yet; call anb_executable_prepare"));
        }
        Ok(self.types.split_at(self.input_dtypes.len()))
    }

    pub fn describe(&self, is_output: bool, index: usize) -> Result<anb_port, Failure> {
        let (inputs, outputs) = self.types()?;
        let (first, types) = if is_output { (inputs.len(), outputs) } else { (0, inputs) };
        let outside = || Failure::invalid(format_args!("index {index} is not below {}", types.len()));
        let ty = types.get(index).ok_or_else(outside)?;
        Ok(anb_port {
            name: self.names[first + index].as_ptr(),
            element_type: number_of(ty.dtype())?,
            rank: ty.shape().len(),
            shape: ty.shape().as_ptr(),
            bytes: ty.bytes(),
        })
    }

    /// Checks all that can be checked before references to the buffers are made.
    pub fn check_buffers(&self, inputs: &[anb_input], outputs: &[anb_output]) -> Result<(), Failure> {
        let (takes, gives) = self.counts();
        if (inputs.len(), outputs.len()) != (takes, gives) {
            return Err(Failure::invalid(format_args!(
                "the model takes {takes} inputs and gives {gives} outputs"
            )));
        }
        let buffers = inputs.iter().map(|input| (input.data, input.bytes));
        let buffers = buffers.chain(outputs.iter().map(|output| (output.data.cast_const(), output.bytes)));
        let mut spans = Few::<Range<usize>>::new();
        for (((data, bytes), ty), name) in buffers.zip(&self.types).zip(&self.names) {
            check_buffer(data, bytes, ty)?;
            let span = data.addr()..data.addr() + bytes;
            if spans.len() >= takes && !spans.iter().all(|other| are_apart(other, &span)) {
                return Err(Failure::invalid(format_args!("the output {name:?} overlaps another buffer")));
            }
            spans.push(span);
        }
        Ok(())
    }
}

pub(super) fn check_buffer(data: *const c_void, bytes: usize, ty: &TensorType) -> Result<(), Failure> {
    check_size(ty, bytes)?;
    if bytes > 0 {
        check(data.cast::<u8>(), bytes)?;
        require(data.addr().is_multiple_of(ty.dtype().bytes()), ANB_MISALIGNED)?;
    }
    Ok(())
}

/// The contract is the conventions, and `check_buffer` has passed it.
pub(super) unsafe fn typed_input<'a>(input: &anb_input, dtype: DType) -> Result<Input<'a>, Failure> {
    // SAFETY: the contract is the same.
    let bytes = unsafe { bytes_in(input.data, input.bytes)? };
    with_element!(dtype, T => match bytes {
        [] => Ok(<&[T]>::default().into()),
        bytes => Ok(try_cast_slice::<_, T>(bytes).map_err(|_| not_a_bool())?.into()),
    })
}

/// As `typed_input`. The room may be uninitialised, and kernels are handed references, so it is cleared first.
pub(super) unsafe fn typed_output<'a>(output: &anb_output, dtype: DType) -> Result<Output<'a>, Failure> {
    // SAFETY: the contract is the same.
    let room = unsafe { bytes_out(output.data, output.bytes)? };
    // SAFETY: every byte is written before any is referred to as one.
    let bytes = unsafe {
        room.as_mut_ptr().write_bytes(0, room.len());
        room.assume_init_mut()
    };
    with_element!(dtype, T => Ok(try_cast_slice_mut::<_, T>(bytes).unwrap_or_default().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_of_any_type_is_initialised_before_it_is_lent() {
        for (_, dtype) in crate::hosted::tensor::TYPES {
            let mut room = [u64::MAX; 2];
            let output = anb_output { data: room.as_mut_ptr().cast(), bytes: size_of_val(&room) };
            // SAFETY: the room is aligned, and nothing else uses it.
            assert!(unsafe { typed_output(&output, dtype) }.is_ok());
            assert_eq!(room, [0; 2], "{dtype}");
        }
    }
}
