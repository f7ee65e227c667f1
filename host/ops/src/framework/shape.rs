//! Arithmetic on shapes and axes, and the checks of types that operators share.

use tenon_ir::{Size, TensorType};
use tenon_plugin_api::{DType, Result, bail, ensure};

/// The sizes of a tensor's axes, some of which may be free.
pub type Shape = Vec<Size>;

/// A list of numbers or of sizes.
pub trait IntoShape {
    /// The list as sizes.
    fn into_shape(self) -> Shape;
}

impl IntoShape for Shape {
    fn into_shape(self) -> Shape {
        self
    }
}

impl IntoShape for &[Size] {
    fn into_shape(self) -> Shape {
        self.into()
    }
}

impl IntoShape for &[usize] {
    fn into_shape(self) -> Shape {
        self.iter().map(|&size| size.into()).collect()
    }
}

impl IntoShape for Vec<usize> {
    fn into_shape(self) -> Shape {
        self[..].into_shape()
    }
}

impl<const N: usize> IntoShape for [usize; N] {
    fn into_shape(self) -> Shape {
        self[..].into_shape()
    }
}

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

/// Whether a size broadcasts. One that does not is then required to equal the others, which is right
/// at 1 too, so that answer needs no guard.
fn is_one(size: &Size) -> bool {
    size.hint() == 1 && size.equals(1)
}

/// Like [`broadcast`], for sizes that may be free.
pub fn broadcast_sizes(shapes: &[impl AsRef<[Size]> + std::fmt::Debug]) -> Result<Shape> {
    let mut result =
        vec![Size::from(1); shapes.iter().map(|it| it.as_ref().len()).max().unwrap_or(0)];
    for shape in shapes {
        for (size, own) in result.iter_mut().rev().zip(shape.as_ref().iter().rev()) {
            if own == size || is_one(own) {
                continue;
            }
            let is_first = size.fixed() == Some(1);
            ensure!(is_first || own.equals(&*size), "shapes {shapes:?} do not broadcast");
            if is_first || own.fixed().is_some() {
                size.clone_from(own);
            }
        }
    }
    Ok(result)
}

/// Like [`require_broadcast`], for sizes that may be free.
pub fn require_broadcast_sizes(what: &str, shape: &[Size], target: &[Size]) -> Result<()> {
    let mut pairs = shape.iter().rev().zip(target.iter().rev());
    let fits = shape.len() <= target.len() && pairs.all(|(own, to)| is_one(own) || own.equals(to));
    ensure!(fits, "{what} has shape {shape:?}, which does not broadcast to {target:?}");
    Ok(())
}

/// Whether two shapes are equal.
pub fn are_equal(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b))
}

/// The shape rule of an operator that keeps its first operand's shape, and whose other operands have
/// just these axes of it.
pub fn with_parameters(inputs: &[Shape], axes: std::ops::Range<usize>) -> Option<Vec<Shape>> {
    let fits = |parameter: &Shape| are_equal(parameter, &inputs[0][axes.clone()]);
    inputs[1..].iter().all(fits).then(|| vec![inputs[0].clone()])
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

/// Where the element with a row-major `index` in `shape` lies under `strides`.
pub fn offset(mut index: usize, shape: &[usize], strides: &[isize]) -> usize {
    let mut offset = 0;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        offset += index % size * stride as usize;
        index /= size;
    }
    offset
}

/// The shape of `len` elements that lie along one of `rank` axes.
pub fn along<T: Clone + From<usize>>(len: T, axis: usize, rank: usize) -> Vec<T> {
    (0..rank).map(|each| if each == axis { len.clone() } else { 1.into() }).collect()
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

/// Like [`sizes`], for integers that may be free.
pub fn as_axes(values: &[Size]) -> Result<Shape> {
    ensure!(values.iter().all(|value| value.at_least(0)), "{values:?} has a negative size");
    Ok(values.iter().map(Size::as_axis).collect())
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
