//! Arithmetic on shapes and axes, and the checks of types that operators share.

use tenon_ir::TensorType;
use tenon_plugin_api::{DType, Result, bail, ensure};

/// The shape that all of `shapes` broadcast to, as in NumPy.
pub fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (size, &own) in result.iter_mut().rev().zip(shape.iter().rev()) {
            ensure!(own == *size || own == 1 || *size == 1, "shapes {shapes:?} do not broadcast");
            *size = if own == 1 { *size } else { own };
        }
    }
    Ok(result)
}

/// Fails unless `shape` broadcasts to exactly `target`.
pub fn require_broadcast(what: &str, shape: &[usize], target: &[usize]) -> Result<()> {
    let fits = broadcast(&[shape, target]).is_ok_and(|result| result == target);
    ensure!(fits, "{what} has shape {shape:?}, which does not broadcast to {target:?}");
    Ok(())
}

/// The distance in elements between neighbours along each axis, in row-major order.
pub fn strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize).collect()
}

/// The strides that read a tensor of `shape` as if it were broadcast to `rank` axes.
pub fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<isize> {
    let own = strides(shape).into_iter().zip(shape);
    let own = own.map(|(stride, &size)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own).collect()
}

/// The shape of `len` elements that lie along one of `rank` axes.
pub fn along(len: usize, axis: usize, rank: usize) -> Vec<usize> {
    (0..rank).map(|each| if each == axis { len } else { 1 }).collect()
}

/// The number of elements before `axis`, along it, and after it.
pub fn split_at_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// An axis that may count from the end, as one that does not.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&index), "axis {axis} is out of range for rank {rank}");
    Ok(index as usize)
}

/// Like [`axis`], for a list in which none may repeat. The order is kept.
pub fn axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut result = Vec::new();
    for &given in axes {
        let index = axis(given, rank)?;
        ensure!(!result.contains(&index), "axis {index} is listed twice in {axes:?}");
        result.push(index);
    }
    Ok(result)
}

/// Like [`axis`], for a list whose order and repeats mean nothing. The result is ascending.
pub fn axis_set(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut set = axes.iter().map(|&given| axis(given, rank)).collect::<Result<Vec<_>>>()?;
    set.sort_unstable();
    set.dedup();
    Ok(set)
}

/// The axes that a node lists, or else the first `count`.
pub fn axes_or_leading(given: Option<Vec<i64>>, count: usize, rank: usize) -> Result<Vec<usize>> {
    axes(&given.unwrap_or_else(|| (0..count as i64).collect()), rank)
}

/// Fails unless `axis` is one of `ty`'s.
pub fn require_axis(axis: usize, ty: &TensorType) -> Result<()> {
    ensure!(axis < ty.rank(), "axis {axis} is out of range for {ty}");
    Ok(())
}

/// Sizes that a model gave as integers.
pub fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    ensure!(values.iter().all(|&value| value >= 0), "{values:?} has a negative size");
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// The element type that all of `types` share. There must be at least one.
pub fn same_dtype(types: &[&TensorType]) -> Result<DType> {
    match types.iter().find(|ty| ty.dtype != types[0].dtype) {
        Some(other) => bail!("operands of types {} and {} cannot be mixed", types[0], other),
        None => Ok(types[0].dtype),
    }
}

/// Like [`same_dtype`], for an operator on floats.
pub fn same_float(types: &[&TensorType]) -> Result<DType> {
    let dtype = same_dtype(types)?;
    ensure!(dtype.is_float(), "expected floats, found {}", types[0]);
    Ok(dtype)
}

/// Fails if `ty` holds bools.
pub fn require_number(ty: &TensorType) -> Result<()> {
    ensure!(ty.dtype != DType::BOOL, "expected numbers, found {ty}");
    Ok(())
}
