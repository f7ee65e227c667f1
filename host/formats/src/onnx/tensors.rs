//! Decodes the tensors in a model, however they are stored.

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{DType, PackedTensor, Tensor, TensorType};
use tenon_plugin_api::{Result, ensure, error};

use super::external::{ExternalData, Location};
use super::{proto, types};
use crate::Access;

/// For an integer type narrower than a byte: its bits, and the type that holds all its values.
pub(super) fn packing(code: i32) -> Option<(usize, DType)> {
    match code {
        21 => Some((4, DType::U8)),
        22 => Some((4, DType::I8)),
        25 => Some((2, DType::U8)),
        26 => Some((2, DType::I8)),
        _ => None,
    }
}

/// A tensor that shares the file's bytes where it can. [Packed](packing) integers count as bytes.
pub(super) fn dense(tensor: &proto::Tensor, external: &mut ExternalData) -> Result<Tensor> {
    let Some((bits, dtype)) = packing(tensor.data_type) else {
        let ty = tensor_type(types::dtype(tensor.data_type)?, &tensor.dims)?;
        let data = data(tensor, ty.dtype, ty.byte_size(), external)?;
        return Tensor::shared(ty, data);
    };
    let ty = tensor_type(dtype, &tensor.dims)?;
    let needed = (ty.elements() * bits).div_ceil(8);
    let data = data(tensor, DType::U8, needed, external)?;
    let packed = Tensor::shared(TensorType::new(DType::U8, [data.len()]), data)?;
    Tensor::narrow(ty, bits, packed)
}

/// The name and the contents of the `TensorProto` in a file, unless that holds something else.
pub(crate) fn read_tensor(bytes: Bytes, path: &Path) -> Result<Option<(String, Tensor)>> {
    let Some(stored) = proto::Tensor::decode(bytes).ok().filter(|it| it.data_type != 0) else {
        return Ok(None);
    };
    types::dtype(stored.data_type)?;
    let mut external = ExternalData::new(Some((Location::File(path), Access::Private)));
    let tensor = dense(&stored, &mut external)?.aligned()?;
    Ok(Some((stored.name, tensor)))
}

fn tensor_type(dtype: DType, dims: &[i64]) -> Result<TensorType> {
    let shape = dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    let ty = TensorType::new(dtype, shape.map_err(|_| error!("its shape {dims:?} is negative"))?);
    ty.check_limits()?;
    Ok(ty)
}

fn data(
    tensor: &proto::Tensor,
    dtype: DType,
    size: usize,
    external: &mut ExternalData,
) -> Result<Bytes> {
    if tensor.is_external {
        return external.bytes(&tensor.external_data, size);
    }
    if !tensor.raw_data.is_empty() {
        return Ok(tensor.raw_data.clone());
    }
    let low_bytes = |bits: u64| bits.to_le_bytes().into_iter().take(dtype.size());
    let int32s = tensor.int32_data.iter();
    Ok(match dtype {
        DType::F32 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.float_data)),
        DType::F64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.double_data)),
        DType::I64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.int64_data)),
        DType::U32 | DType::U64 => tensor.uint64_data.iter().copied().flat_map(low_bytes).collect(),
        DType::BOOL => int32s.map(|&value| u8::from(value != 0)).collect(),
        // The narrower integers, and the bits of f16 and bf16, take one int32 each.
        _ => int32s.flat_map(|&value| low_bytes(value as u64)).collect(),
    })
}

/// The dense tensor that a sparse one stands for.
pub(super) fn sparse(sparse: &proto::SparseTensor, external: &mut ExternalData) -> Result<Tensor> {
    let ty = tensor_type(types::dtype(sparse.values.data_type)?, &sparse.dims)?;
    let (values, indices) = (dense(&sparse.values, external)?, dense(&sparse.indices, external)?);
    let count = values.ty().elements();
    // Each value has one index into the flattened tensor, or one for each axis.
    let extents = if indices.shape() == [count] { vec![ty.elements()] } else { ty.shape.clone() };
    let fits =
        indices.shape() == [count] || (indices.shape() == [count, ty.rank()] && ty.rank() > 0);
    ensure!(fits, "indices {} do not place {count} values in {ty}", indices.ty());
    let size = ty.dtype.size();
    let mut tensor = Tensor::zeros(ty)?;
    let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
    let indices = indices.to_vec::<i64>()?;
    for (place, value) in indices.chunks(extents.len()).zip(values.bytes().chunks(size)) {
        let offset = place.iter().zip(&extents).try_fold(0, |offset, (&index, &extent)| {
            usize::try_from(index).ok().filter(|&i| i < extent).map(|i| offset * extent + i)
        });
        let offset = offset.ok_or_else(|| error!("index {place:?} is outside {extents:?}"))?;
        bytes[offset * size..][..size].copy_from_slice(value);
    }
    Ok(tensor)
}
