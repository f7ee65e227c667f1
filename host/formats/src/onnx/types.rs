//! The types that a model declares for its inputs and outputs.

use tenon_ir::{DType, Dim, Type};
use tenon_plugin_api::{Result, bail, error};

use super::proto;

/// The element type with ONNX's number `code`, or an error that names it.
pub(super) fn dtype(code: i32) -> Result<DType> {
    DType::from_code(code.into()).ok_or_else(|| unsupported(code))
}

/// The number, name and bits of each of ONNX's element types that Tenon does not compute in.
const OTHER_TYPES: [(i32, &str, Option<u64>); 15] = [
    (8, "string", None),
    (14, "complex64", Some(64)),
    (15, "complex128", Some(128)),
    (17, "float8e4m3fn", Some(8)),
    (18, "float8e4m3fnuz", Some(8)),
    (19, "float8e5m2", Some(8)),
    (20, "float8e5m2fnuz", Some(8)),
    (21, "uint4", Some(4)),
    (22, "int4", Some(4)),
    (23, "float4e2m1", Some(4)),
    (24, "float8e8m0", Some(8)),
    (25, "uint2", Some(2)),
    (26, "int2", Some(2)),
    (27, "float6e2m3", Some(6)),
    (28, "float6e3m2", Some(6)),
];

/// The name of any element type, or else its number.
pub(super) fn element_name(code: i32) -> String {
    let other = || OTHER_TYPES.iter().find(|it| it.0 == code).map(|it| it.1);
    let name = DType::from_code(code.into()).map(|dtype| dtype.name()).or_else(other);
    name.map_or_else(|| code.to_string(), String::from)
}

/// The size of one element, if all have the same.
pub(super) fn element_bits(code: i32) -> Option<u64> {
    let other = || OTHER_TYPES.iter().find(|it| it.0 == code)?.2;
    DType::from_code(code.into()).map(|dtype| 8 * dtype.size() as u64).or_else(other)
}

pub(super) fn unsupported(code: i32) -> tenon_plugin_api::Error {
    match code {
        0 => error!("has no element type"),
        _ => error!("element type {} is not supported", element_name(code)),
    }
}

pub(super) fn holds_strings(info: &proto::ValueInfo) -> bool {
    matches!(&info.ty, Some(proto::Type { tensor: Some(tensor), .. }) if tensor.data_type == 8)
}

/// The declared type of a tensor, which is unknown if there is none. Anything else is an error.
pub(super) fn declared(info: &proto::ValueInfo) -> Result<Type> {
    if let Some(tensor) = tensor_of(info).filter(|tensor| tensor.data_type != 0) {
        return Ok(Type::declared(dtype(tensor.data_type)?, dims(tensor)));
    }
    let Some(kind) = container(info) else { return Ok(Type::Unknown) };
    let article = if kind == "optional" { "an" } else { "a" };
    bail!("is {article} {kind}, but a model's inputs and outputs must be dense tensors")
}

/// What a value is, if it is declared to be something other than a dense tensor.
pub(super) fn container(info: &proto::ValueInfo) -> Option<&'static str> {
    match info.ty.as_ref()? {
        proto::Type { sequence: Some(_), .. } => Some("sequence"),
        proto::Type { optional: Some(_), .. } => Some("optional"),
        proto::Type { map: Some(_), .. } => Some("map"),
        proto::Type { sparse_tensor: Some(_), .. } => Some("sparse tensor"),
        _ => None,
    }
}

pub(super) fn tensor_of(info: &proto::ValueInfo) -> Option<&proto::TensorType> {
    info.ty.as_ref()?.tensor.as_ref()
}

pub(super) fn dims(tensor: &proto::TensorType) -> Option<Vec<Dim>> {
    Some(tensor.shape.as_ref()?.dims.iter().map(dim).collect())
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
