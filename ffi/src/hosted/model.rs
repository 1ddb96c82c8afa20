//! Loading and compiling ONNX models.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use anabranch::{CompileOptions, Device, Model};

use super::device::anb_device;
use super::executable::{Compiled, anb_executable};
use super::failure::guard;
use super::ports::Ports;
use super::registry::{find, insert, remove};
use super::string;
use crate::boundary::{Out, bytes_in, slice};
use crate::status::*;

/// An ONNX model, bound to no device and no shapes.
#[repr(transparent)]
pub struct anb_model(u64);

/// The length of a symbolic dimension.
#[repr(C)]
pub struct anb_dim {
    /// The dimension's name. One that the model leaves unnamed is `INPUT.AXIS`, as in `image.0`.
    pub name: *const c_char,
    /// Its length.
    pub len: usize,
}

/// Reads an ONNX or a TFLite file. External data must lie in its folder or below it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_model_load(path: *const c_char, model: *mut anb_model) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (path, out) = unsafe { (string(path)?, Out::new(model)?) };
        out.give(anb_model(insert(Model::load(path)?)))
    })
}

/// Reads a copy of a TFLite model, or of an ONNX one that has no external data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_model_from_bytes(
    data: *const c_void,
    bytes: usize,
    model: *mut anb_model,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (data, out) = unsafe { (bytes_in(data, bytes)?, Out::new(model)?) };
        out.give(anb_model(insert(Model::from_bytes(data)?)))
    })
}

/// Plans, proves and loads the model for the shapes that `dims` give. If they leave a dimension open, or the model has
/// segments, call `anb_executable_prepare` before `anb_executable_run`.
/// It uses at most `streams` streams, or with 0, the device's default number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_model_compile(
    model: anb_model,
    device: anb_device,
    streams: usize,
    dims: *const anb_dim,
    dim_count: usize,
    executable: *mut anb_executable,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (dims, out) = unsafe { (slice(dims, dim_count)?, Out::new(executable)?) };
        let device = find::<Device>(device.0)?;
        let streams = if streams == 0 { device.default_streams() } else { streams };
        let stop = Arc::default();
        let mut options = CompileOptions::new()
            .device(Device::clone(&device))
            .streams(streams)
            .stop_when(Arc::clone(&stop));
        for dim in dims {
            // SAFETY: the caller keeps the conventions.
            options = options.dim(unsafe { string(dim.name)? }, dim.len);
        }
        let model = find::<Model>(model.0)?;
        let executable = model.compile(&options)?;
        let ports = Ports::new(&model, &executable);
        out.give(Compiled::register(executable, ports, stop))
    })
}

/// Gives up the handle. Its executables go on working.
#[unsafe(no_mangle)]
pub extern "C" fn anb_model_free(model: anb_model) -> anb_status {
    guard(|| remove::<Model>(model.0))
}
