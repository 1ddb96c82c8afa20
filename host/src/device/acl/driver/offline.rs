//! A loaded `.om` file.

use std::collections::HashSet;
use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;

use super::Card;
use super::api::{non_null, owned};
use super::context::acl;
use super::table::*;
use crate::device::accelerator::{RawStream, Runtime, from_raw};
use crate::device::backend::Raw;
use crate::error::{Context, Error, Result, invalid, unsupported};
use crate::signal::poll_until;
use crate::sync::{Mutex, lock};
use crate::targets::ACCELERATOR_TYPES;
use crate::targets::acl::{DataType, padded};
use crate::tensor::TensorType;

pub(in crate::device) struct OfflinePort {
    pub name: String,
    pub ty: TensorType,
    /// What the model asks for, which may include the padding.
    bytes: usize,
}

pub(in crate::device) struct LoadedOffline {
    pub card: Arc<Card>,
    pub inputs: Vec<OfflinePort>,
    pub outputs: Vec<OfflinePort>,
    functions: &'static Models,
    /// A model has one workspace, so whoever runs it holds this.
    id: Mutex<u32>,
}

/// An object of the driver's, with what destroys it.
struct Owned<T, D: Fn(*mut T) -> Status>(*mut T, D);

impl<T, D: Fn(*mut T) -> Status> Owned<T, D> {
    fn new(object: *mut T, destroy: D) -> Result<Self> {
        non_null(object).map(|object| Self(object, destroy))
    }
}

impl<T, D: Fn(*mut T) -> Status> Drop for Owned<T, D> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

/// The functions that describe the inputs, or the outputs.
struct PortQueries {
    count: unsafe extern "C" fn(*mut aclmdlDesc) -> usize,
    bytes: unsafe extern "C" fn(*mut aclmdlDesc, usize) -> usize,
    name: unsafe extern "C" fn(*const aclmdlDesc, usize) -> *const Char,
    dtype: unsafe extern "C" fn(*const aclmdlDesc, usize) -> aclDataType,
    dims: unsafe extern "C" fn(*const aclmdlDesc, usize, *mut aclmdlIODims) -> Status,
}

fn port_type(dtype: aclDataType, dims: &[i64], bytes: usize) -> Result<TensorType> {
    let dtype =
        ACCELERATOR_TYPES.into_iter().find(|&own| dtype == DataType::from(own).into()).ok_or_else(|| {
            let known = ACCELERATOR_TYPES.map(|own| own.to_string()).join(", ");
            unsupported!("its type is number {} of ACL's, and none of {known}", dtype.0)
        })?;
    let shape: Result<Vec<_>, _> = dims.iter().map(|&dim| usize::try_from(dim)).collect();
    let ty = TensorType::new(
        dtype,
        shape.map_err(|_| unsupported!("its shape is {dims:?}; compile the model for a fixed one"))?,
    )?;
    let fits = (ty.bytes() as u64..=padded(ty.bytes() as u64)).contains(&(bytes as u64));
    if fits { Ok(ty) } else { Err(unsupported!("it takes {bytes} bytes, and so is not a plain {ty}")) }
}

/// `atc` calls an ONNX output `node:number:name`. The prefixes go, unless they alone tell two apart.
fn shorten_names(outputs: &mut [OfflinePort]) {
    let short = |name: &str| match name.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, number, own] if number.parse::<u32>().is_ok() => own.to_owned(),
        _ => name.to_owned(),
    };
    if outputs.iter().map(|port| short(&port.name)).collect::<HashSet<_>>().len() == outputs.len() {
        outputs.iter_mut().for_each(|port| port.name = short(&port.name));
    }
}

impl LoadedOffline {
    pub fn load(card: &Arc<Card>, path: &Path) -> Result<Self> {
        // The driver would not say what is wrong with a path.
        std::fs::File::open(path).map_err(Error::io)?;
        let (functions, mut id) = (card.context.api.models.as_ref().map_err(Clone::clone)?, 0);
        let path = CString::new(path.as_os_str().as_encoded_bytes())
            .map_err(|_| invalid!("the path holds a zero byte"))?;
        // SAFETY: the path ends in a zero, and the other pointer is to a local.
        unsafe { acl!(card.context, functions => aclmdlLoadFromFile(path.as_ptr().cast(), &mut id)) }?;
        let mut this = Self {
            card: Arc::clone(card),
            inputs: Vec::new(),
            outputs: Vec::new(),
            functions,
            id: Mutex::new(id),
        };

        // SAFETY: the description is destroyed once, after its last use.
        let description =
            unsafe { Owned::new((functions.aclmdlCreateDesc)(), |own| (functions.aclmdlDestroyDesc)(own)) }?;
        // SAFETY: both are alive.
        unsafe { acl!(card.context, functions => aclmdlGetDesc(description.0, id)) }?;
        let inputs = PortQueries {
            count: functions.aclmdlGetNumInputs,
            bytes: functions.aclmdlGetInputSizeByIndex,
            name: functions.aclmdlGetInputNameByIndex,
            dtype: functions.aclmdlGetInputDataType,
            dims: functions.aclmdlGetInputDims,
        };
        let outputs = PortQueries {
            count: functions.aclmdlGetNumOutputs,
            bytes: functions.aclmdlGetOutputSizeByIndex,
            name: functions.aclmdlGetOutputNameByIndex,
            dtype: functions.aclmdlGetOutputDataType,
            dims: functions.aclmdlGetOutputDims,
        };
        // SAFETY: the description is alive.
        (this.inputs, this.outputs) =
            unsafe { (this.ports(description.0, &inputs)?, this.ports(description.0, &outputs)?) };
        shorten_names(&mut this.outputs);
        Ok(this)
    }

    /// # Safety
    ///
    /// The description is alive.
    #[allow(unsafe_op_in_unsafe_fn, reason = "each call reads the description, within its count")]
    unsafe fn ports(&self, description: *mut aclmdlDesc, queries: &PortQueries) -> Result<Vec<OfflinePort>> {
        let port = |at| {
            let (name, bytes, mut dims) = (
                owned((queries.name)(description, at)),
                (queries.bytes)(description, at),
                std::mem::zeroed(),
            );
            self.card.context.call("reading a shape", || (queries.dims)(description, at, &mut dims))?;
            let dims = dims.dims.get(..dims.dimCount).unwrap_or(&dims.dims);
            let ty =
                port_type((queries.dtype)(description, at), dims, bytes).context(|| format!("{name:?}"))?;
            Ok(OfflinePort { name, ty, bytes })
        };
        (0..(queries.count)(description)).map(port).collect()
    }

    /// Runs it in the stream's order, on each input and then each output, and waits for it.
    ///
    /// # Safety
    ///
    /// The stream is alive and this card's. Each address has its port's padded bytes, which nothing else uses meanwhile.
    #[allow(unsafe_op_in_unsafe_fn, reason = "each object is made here, and outlives the run")]
    pub unsafe fn run(&self, stream: RawStream, addresses: &[Raw]) -> Result<()> {
        let (context, functions, id) = (&self.card.context, self.functions, lock(&self.id));
        let (mut addresses, mut buffers) = (addresses.iter(), Vec::new());
        let mut dataset = |ports: &[OfflinePort]| {
            let destroy = |own: *mut _| (functions.aclmdlDestroyDataset)(own);
            let dataset = Owned::new((functions.aclmdlCreateDataset)(), destroy)?;
            for (port, &address) in ports.iter().zip(&mut addresses) {
                let buffer = (functions.aclCreateDataBuffer)(from_raw(address), port.bytes);
                buffers.push(Owned::new(buffer, |own| (functions.aclDestroyDataBuffer)(own))?);
                acl!(context, functions => aclmdlAddDatasetBuffer(dataset.0, buffer))?;
            }
            Ok::<_, Error>(dataset)
        };
        let (inputs, outputs) = (dataset(&self.inputs)?, dataset(&self.outputs)?);
        acl!(context, functions => aclmdlExecuteAsync(*id, inputs.0, outputs.0, stream.ptr()))?;
        self.card
            .synchronize(stream)
            .inspect_err(|_| _ = poll_until(None, || self.card.is_stream_done(stream)))
    }
}

impl Drop for LoadedOffline {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and no run outlives its call.
        _ = unsafe { acl!(self.card.context, self.functions => aclmdlUnload(*lock(&self.id))) };
    }
}
