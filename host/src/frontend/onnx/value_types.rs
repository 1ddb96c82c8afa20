//! Reads and writes the types of values.

use super::proto;
use crate::error::{Result, invalid, unsupported};
use crate::frontend::{Dim, ValueType};
use crate::tensor::DType;

pub(super) fn import(declared: Option<&proto::Type>) -> Result<ValueType> {
    let Some(declared) = declared else { return Ok(ValueType::default()) };
    let (is_optional, within) = unwrap(declared, declared.optional_type.as_deref());
    let (is_sequence, within) = unwrap(within, within.sequence_type.as_deref());
    let is_nested = within.sequence_type.is_some() || within.optional_type.is_some();
    if is_nested || within.map_type.is_some() || within.sparse_tensor_type.is_some() {
        return Err(unsupported!("only tensors, sequences of tensors and optionals of those are supported"));
    }
    let tensor = within.tensor_type.as_ref();
    let code = tensor.map(proto::TensorType::elem_type).filter(|&code| code != 0);
    let shape = tensor.and_then(|tensor| tensor.shape.as_ref());
    Ok(ValueType {
        is_optional,
        is_sequence,
        dtype: code.map(|code| DType::from_onnx(code.into())).transpose()?,
        dims: shape.map(|shape| shape.dim.iter().map(import_dim).collect()),
    })
}

/// Whether `ty` has this container, and the type within if so.
fn unwrap<'a>(ty: &'a proto::Type, container: Option<&'a proto::Container>) -> (bool, &'a proto::Type) {
    container.map_or((false, ty), |container| (true, &container.elem_type))
}

fn import_dim(dim: &proto::Dimension) -> Dim {
    match (dim.dim_value.map(usize::try_from), dim.dim_param()) {
        (Some(Ok(len)), _) => Dim::Fixed(len),
        (_, "?") => Dim::from(""),
        (_, name) => Dim::from(name),
    }
}

/// `None` if not even the element type is known.
pub(super) fn export(ty: &ValueType) -> Result<Option<proto::Type>> {
    let Some(dtype) = ty.dtype else { return Ok(None) };
    let dims = ty.dims.as_ref().map(|dims| dims.iter().map(export_dim).collect::<Result<_>>()).transpose()?;
    let tensor =
        proto::TensorType { elem_type: Some(dtype.onnx()), shape: dims.map(|dim| proto::Shape { dim }) };
    let mut exported = proto::Type { tensor_type: Some(tensor), ..Default::default() };
    let around = |elem_type| Some(Box::new(proto::Container { elem_type }));
    if ty.is_sequence {
        exported = proto::Type { sequence_type: around(exported), ..Default::default() };
    }
    if ty.is_optional {
        exported = proto::Type { optional_type: around(exported), ..Default::default() };
    }
    Ok(Some(exported))
}

fn export_dim(dim: &Dim) -> Result<proto::Dimension> {
    Ok(match dim {
        &Dim::Fixed(len) => {
            let len = i64::try_from(len).map_err(|_| invalid!("the length {len} is past ONNX's limit"))?;
            proto::Dimension { dim_value: Some(len), dim_param: None }
        }
        Dim::Symbol(name) => {
            proto::Dimension { dim_value: None, dim_param: (!name.is_empty()).then(|| name.clone()) }
        }
    })
}
