//! Cuts a tensor into one slice for each turn of a loop, and joins the turns' results.

use tenon_ir::{Dim, Tensor, TensorType, Type};
use tenon_ops::permute;
use tenon_plugin_api::{Result, ensure, error};

/// The slices of `tensor` along `axis`, which may count from the end.
pub fn unstack(tensor: &Tensor, axis: i64) -> Result<Vec<Tensor>> {
    let (rank, axis) = (tensor.ty().rank(), position(axis, tensor.ty().rank())?);
    let perm: Vec<_> = [axis].into_iter().chain((0..rank).filter(|&other| other != axis)).collect();
    let tensor = if axis == 0 { tensor.clone() } else { permute(tensor, &perm)? };
    let ty = tensor.ty().with_shape(&tensor.shape()[1..]);
    let size = ty.byte_size();
    let slice = |index| Tensor::from_bytes(ty.clone(), &tensor.bytes()[index * size..][..size]);
    (0..tensor.shape()[0]).map(slice).collect()
}

/// `slices` joined along a new `axis`. When there are none, their `declared` type gives the shape.
pub fn stack(slices: &[Tensor], axis: i64, declared: &Type) -> Result<Tensor> {
    let ty = slices.first().map_or_else(|| type_of_no_slice(declared), |s| Ok(s.ty().clone()))?;
    let mut whole = Tensor::zeros(ty.with_shape([&[slices.len()], &ty.shape[..]].concat()))?;
    let bytes = whole.bytes_mut().expect("a new tensor is not shared");
    for (index, slice) in slices.iter().enumerate() {
        ensure!(*slice.ty() == ty, "turn {index} gives {}, but turn 0 gave {ty}", slice.ty());
        bytes[index * ty.byte_size()..][..ty.byte_size()].copy_from_slice(slice.bytes());
    }
    let axis = position(axis, ty.rank() + 1)?;
    let perm: Vec<_> = (1..=axis).chain([0]).chain(axis + 1..=ty.rank()).collect();
    if axis == 0 { Ok(whole) } else { permute(&whole, &perm) }
}

/// As in ONNX Runtime, a size that the body leaves free is 0.
fn type_of_no_slice(declared: &Type) -> Result<TensorType> {
    let dtype = declared.dtype();
    let dtype = dtype.ok_or_else(|| error!("its body never ran, and declares no output type"))?;
    let size = |dim| if let Dim::Size(size) = dim { size } else { 0 };
    let shape: Vec<_> = declared.dims().unwrap_or_default().into_iter().map(size).collect();
    Ok(TensorType::new(dtype, shape))
}

fn position(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&index), "axis {axis} is out of range for rank {rank}");
    Ok(index as usize)
}
