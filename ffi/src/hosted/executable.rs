//! Running a compiled model.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, TryLockError, TryLockResult};

use anabranch::{DeviceTensor, Executable, Input, TensorType};

use super::failure::{Failure, guard};
use super::ports::{
    Few, Ports, anb_input, anb_output, anb_port, anb_shape, check_buffer, typed_input, typed_output,
};
use super::registry::{find, insert, remove};
use super::stream::anb_stream;
use super::tensor::{anb_tensor, copy_from_tensor};
use crate::boundary::{Out, bytes_out, slice};
use crate::status::*;

/// A model that is planned, proved and loaded. It serves one run at a time; a fork serves another thread.
#[repr(transparent)]
pub struct anb_executable(pub(super) u64);

pub(super) struct Compiled {
    executable: RwLock<Executable>,
    /// These can be read during a run. Only a call that holds the executable changes them.
    ports: RwLock<Ports>,
    /// Forks share it.
    stop: Arc<AtomicBool>,
}

impl Compiled {
    /// Returns its handle.
    pub fn register(executable: Executable, ports: Ports, stop: Arc<AtomicBool>) -> anb_executable {
        anb_executable(insert(Self { executable: RwLock::new(executable), ports: RwLock::new(ports), stop }))
    }

    fn ports(&self) -> RwLockReadGuard<'_, Ports> {
        self.ports.read().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn unless_busy<T>(attempt: TryLockResult<T>) -> Outcome<T> {
    attempt.map_err(|error| if let TryLockError::WouldBlock = error { ANB_BUSY } else { ANB_INTERNAL })
}

/// Makes another executable over the same weights and plans, for another thread. It starts with the same shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_fork(
    executable: anb_executable,
    fork: *mut anb_executable,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(fork)? };
        let compiled = find::<Compiled>(executable.0)?;
        let executable = unless_busy(compiled.executable.try_read())?;
        let ports = compiled.ports().clone();
        out.give(Compiled::register(executable.fork()?, ports, Arc::clone(&compiled.stop)))
    })
}

/// Sets the shapes that runs take from now on, with one for each of `inputs`, and makes a plan for them unless one is
/// kept. The ports then tell the outputs' sizes. After a failure, the shapes are as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_prepare(
    executable: anb_executable,
    inputs: *const anb_input,
    shapes: *const anb_shape,
    input_count: usize,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    guard(|| unsafe { with_shapes(executable, inputs, shapes, input_count, Executable::prepare) })
}

/// Runs the model on inputs of these shapes, and keeps the outputs. The ports then tell their sizes, and
/// `anb_executable_result` copies them out. This suits outputs whose sizes depend on the inputs' values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_evaluate(
    executable: anb_executable,
    inputs: *const anb_input,
    shapes: *const anb_shape,
    input_count: usize,
) -> anb_status {
    let run = |executable: &mut Executable, inputs: &[Input<'_>]| executable.run_borrowed(inputs).map(drop);
    // SAFETY: the caller keeps the conventions.
    guard(|| unsafe { with_shapes(executable, inputs, shapes, input_count, run) })
}

/// Calls `call` with the inputs, and then has the ports follow. The contract is the conventions.
unsafe fn with_shapes(
    executable: anb_executable,
    inputs: *const anb_input,
    shapes: *const anb_shape,
    input_count: usize,
    call: impl FnOnce(&mut Executable, &[Input<'_>]) -> anabranch::Result<()>,
) -> Result<(), Failure> {
    // SAFETY: the caller keeps the conventions.
    let (inputs, shapes) = unsafe { (slice(inputs, input_count)?, slice(shapes, input_count)?) };
    let compiled = find::<Compiled>(executable.0)?;
    let mut executable = unless_busy(compiled.executable.try_write())?;
    let dtypes = Few::from_slice(&compiled.ports().input_dtypes);
    if input_count != dtypes.len() {
        return Err(Failure::invalid(format_args!("the model takes {} inputs", dtypes.len())));
    }
    let mut typed_inputs = Few::new();
    for ((input, shape), dtype) in inputs.iter().zip(shapes).zip(dtypes) {
        // SAFETY: the caller keeps the conventions.
        let shape = unsafe { slice(shape.dims, shape.rank)? };
        check_buffer(input.data, input.bytes, &TensorType::new(dtype, shape)?)?;
        // SAFETY: likewise, and the buffer is checked.
        typed_inputs.push(unsafe { typed_input(input, dtype)? }.with_shape(shape));
    }
    call(&mut executable, &typed_inputs)?;
    compiled.ports.write().unwrap_or_else(PoisonError::into_inner).follow(&executable);
    Ok(())
}

/// Copies an output of the latest `anb_executable_evaluate` to `output`, which has just its size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_result(
    executable: anb_executable,
    index: usize,
    output: anb_output,
) -> anb_status {
    guard(|| {
        let compiled = find::<Compiled>(executable.0)?;
        let executable = unless_busy(compiled.executable.try_read())?;
        let results = executable
            .results()
            .ok_or_else(|| Failure::invalid("there are no results; call anb_executable_evaluate"))?;
        let outside = || Failure::invalid(format_args!("index {index} is not below {}", results.len()));
        let (_, result) = results.iter().nth(index).ok_or_else(outside)?;
        // SAFETY: the caller keeps the conventions.
        copy_from_tensor(result, unsafe { bytes_out(output.data, output.bytes)? })
    })
}

/// While `is_stopped`, a loop of the model ends its run with `ANB_ENDED`, in this executable and in all that share its
/// weights through forks. Any thread may call this during a run.
#[unsafe(no_mangle)]
pub extern "C" fn anb_executable_stop(executable: anb_executable, is_stopped: bool) -> anb_status {
    guard(|| {
        find::<Compiled>(executable.0)?.stop.store(is_stopped, Ordering::Relaxed);
        Ok(())
    })
}

/// The numbers of the executable's inputs and outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_ports(
    executable: anb_executable,
    inputs: *mut usize,
    outputs: *mut usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (inputs, outputs) = unsafe { (Out::new(inputs)?, Out::new(outputs)?) };
        let (takes, gives) = find::<Compiled>(executable.0)?.ports().counts();
        inputs.give(takes).and(outputs.give(gives))
    })
}

/// Describes an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_input(
    executable: anb_executable,
    index: usize,
    port: *mut anb_port,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(port)? };
        out.give(find::<Compiled>(executable.0)?.ports().describe(false, index)?)
    })
}

/// Describes an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_output(
    executable: anb_executable,
    index: usize,
    port: *mut anb_port,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(port)? };
        out.give(find::<Compiled>(executable.0)?.ports().describe(true, index)?)
    })
}

/// Runs the model on the caller's buffers, which come in the order of the ports and have just their sizes. The outputs
/// may be uninitialised. After a failure they are unspecified.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_run(
    executable: anb_executable,
    inputs: *const anb_input,
    input_count: usize,
    outputs: *const anb_output,
    output_count: usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (inputs, outputs) = unsafe { (slice(inputs, input_count)?, slice(outputs, output_count)?) };
        let compiled = find::<Compiled>(executable.0)?;
        let mut executable = unless_busy(compiled.executable.try_write())?;
        let ports = compiled.ports();
        let (input_types, output_types) = ports.types()?;
        ports.check_buffers(inputs, outputs)?;
        let (mut typed_inputs, mut typed_outputs) = (Few::new(), Few::new());
        for (input, ty) in inputs.iter().zip(input_types) {
            // SAFETY: the caller keeps the conventions, and the buffers are checked.
            typed_inputs.push(unsafe { typed_input(input, ty.dtype())? }.with_shape(ty.shape()));
        }
        for (output, ty) in outputs.iter().zip(output_types) {
            // SAFETY: likewise.
            typed_outputs.push(unsafe { typed_output(output, ty.dtype())? }.with_shape(ty.shape()));
        }
        Ok(executable.run_into(&typed_inputs, &mut typed_outputs)?)
    })
}

/// Runs the model on tensors in the device's memory, of any shapes that it takes. The run follows what `stream` has
/// queued, and is followed by what it is given later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executable_run_on_device(
    executable: anb_executable,
    stream: anb_stream,
    inputs: *const anb_tensor,
    input_count: usize,
    outputs: *const anb_tensor,
    output_count: usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (inputs, outputs) = unsafe { (slice(inputs, input_count)?, slice(outputs, output_count)?) };
        let tensors = inputs.iter().chain(outputs).map(|tensor| find(tensor.0));
        let tensors = tensors.collect::<Result<Few<Arc<DeviceTensor>>, _>>()?;
        let tensors: Few<_> = tensors.iter().map(Arc::as_ref).collect();
        let (inputs, outputs) = tensors.split_at(input_count);
        let compiled = find::<Compiled>(executable.0)?;
        Ok(unless_busy(compiled.executable.try_write())?.run_on_device(&*find(stream.0)?, inputs, outputs)?)
    })
}

/// Ends the executable's threads, and frees its memory.
#[unsafe(no_mangle)]
pub extern "C" fn anb_executable_free(executable: anb_executable) -> anb_status {
    guard(|| remove::<Compiled>(executable.0))
}
