//! The types that a model declares for its inputs and outputs.

use tenon_ir::{DType, Dim, Type};
use tenon_plugin_api::{Result, bail, error};

use super::proto;

/// The element type with ONNX's number `code`, or an error that names it.
pub(super) fn dtype(code: i32) -> Result<DType> {
    DType::from_code(code.into()).ok_or_else(|| unsupported(code))
}

pub(super) fn unsupported(code: i32) -> tenon_plugin_api::Error {
    let name = match code {
        0 => return error!("has no element type"),
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        17 => "float8e4m3fn",
        18 => "float8e4m3fnuz",
        19 => "float8e5m2",
        20 => "float8e5m2fnuz",
        21 => "uint4",
        22 => "int4",
        23 => "float4e2m1",
        24 => "float8e8m0",
        25 => "uint2",
        26 => "int2",
        27 => "float6e2m3",
        28 => "float6e3m2",
        _ => return error!("element type {code} is not supported"),
    };
    error!("element type {name} is not supported")
}

pub(super) fn holds_strings(info: &proto::ValueInfo) -> bool {
    matches!(&info.ty, Some(proto::Type { tensor: Some(tensor), .. }) if tensor.data_type == 8)
}

/// The declared type of a tensor, which is unknown if there is none. Anything else is an error.
pub(super) fn declared(info: &proto::ValueInfo) -> Result<Type> {
    let kind = match &info.ty {
        Some(proto::Type { tensor: Some(tensor), .. }) if tensor.data_type != 0 => {
            let dims = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect());
            return Ok(Type::declared(dtype(tensor.data_type)?, dims));
        }
        Some(proto::Type { sequence: Some(_), .. }) => "a sequence",
        Some(proto::Type { optional: Some(_), .. }) => "an optional",
        Some(proto::Type { map: Some(_), .. }) => "a map",
        Some(proto::Type { sparse_tensor: Some(_), .. }) => "a sparse tensor",
        _ => return Ok(Type::Unknown),
    };
    bail!("is {kind}, but a model's inputs and outputs must be dense tensors")
}

fn dim(dim: &proto::Dim) -> Dim {
    match dim.size.map(usize::try_from) {
        Some(Ok(size)) => Dim::Size(size),
        _ if dim.symbol == "?" => Dim::Free("".into()),
        _ => Dim::Free(dim.symbol.as_str().into()),
    }
}

/// The declaration that [`declared`] reads as `ty`.
pub(super) fn value_info(name: &str, ty: &Type) -> proto::ValueInfo {
    let dim = |dim| match dim {
        Dim::Size(size) => proto::Dim { size: Some(size as i64), symbol: String::new() },
        Dim::Free(symbol) => proto::Dim { size: None, symbol: symbol.to_string() },
    };
    let shape = ty.dims().map(|dims| proto::Shape { dims: dims.into_iter().map(dim).collect() });
    let tensor =
        ty.dtype().map(|dtype| proto::TensorType { data_type: dtype.code() as i32, shape });
    let ty = tensor.map(|tensor| proto::Type { tensor: Some(tensor), ..Default::default() });
    proto::ValueInfo { name: name.into(), ty, ..Default::default() }
}
