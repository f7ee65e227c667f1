//! Turns indices into checked offsets, for both gathers and scatters.

use crate::framework::prelude::*;

/// Takes the offset in the data, in elements, of each place in turn.
pub type Visit<'a> = &'a mut dyn FnMut(usize);

/// Fails unless `indices` holds i32 or i64.
pub fn require_indices(indices: &TensorType) -> Result<()> {
    let fits = matches!(indices.dtype, DType::I32 | DType::I64);
    ensure!(fits, "indices must be i32 or i64, but are {indices}");
    Ok(())
}

/// An index that may count from the end of an axis, as one that does not.
#[inline]
pub fn resolve(index: i64, axis: usize, data: &TensorType) -> Result<usize> {
    let size = data.shape[axis] as i64;
    ensure!(
        (-size..size).contains(&index),
        "index {index} is out of range for axis {axis} of {data}"
    );
    Ok((if index < 0 { index + size } else { index }) as usize)
}

/// Fails unless each index, with its own position along the other axes, names an element.
pub fn check_elements(data: &TensorType, indices: &TensorType, axis: usize) -> Result<()> {
    require_indices(indices)?;
    shape::require_axis(axis, data)?;
    let inside = |other: usize| other == axis || indices.shape[other] <= data.shape[other];
    let fits = indices.rank() == data.rank() && (0..data.rank()).all(inside);
    ensure!(fits, "indices {indices} do not fit the data {data} along axis {axis}");
    Ok(())
}

/// Visits the element that each index names.
pub fn visit_elements(data: &TensorType, indices: View, axis: usize, visit: Visit) -> Result<()> {
    let mut strides = shape::strides(&data.shape);
    let stride = std::mem::take(&mut strides[axis]) as usize;
    let numbers = indices.numbers::<i64>()?;
    numbers.iter().try_for_each(|&index| resolve(index, axis, data).map(drop))?;
    let (mut rest, size) = (&numbers[..], data.shape[axis] as i64);
    for_each_row(&indices.shape, [&strides], &mut |[start], [step], len| {
        for (i, &index) in (0..).zip(rest.split_off(..len).expect("the rows tile the indices")) {
            let index = if index < 0 { index + size } else { index };
            visit((start + i * step) as usize + index as usize * stride);
        }
    });
    Ok(())
}

/// The type of the slices that the tuples in `indices` name, taken together.
pub fn slices_type(data: &TensorType, indices: &TensorType, batch: usize) -> Result<TensorType> {
    require_indices(indices)?;
    if let Some((&depth, tuples)) = indices.shape.split_last()
        && let Some(slice) = data.shape.get(batch.saturating_add(depth)..)
        && tuples.starts_with(&data.shape[..batch])
    {
        return Ok(data.with_shape([tuples, slice].concat()));
    }
    bail!("indices {indices} do not fit the data {data} with {batch} batch axes")
}

/// The shape of the elements that indices, the second operand, pick along an axis of the first.
pub fn elements_shape(inputs: &[Shape], axis: usize) -> Option<Shape> {
    let (data, indices) = (&inputs[0], &inputs[1]);
    let fits = |other: usize| other == axis || indices[other].at_most(&data[other]);
    (0..data.len()).all(fits).then(|| indices.clone())
}

/// The shape of the slices that tuples of indices, the second operand, pick from the first.
pub fn slices_shape(inputs: &[Shape], batch_dims: usize) -> Option<Shape> {
    let (data, (depth, tuples)) = (&inputs[0], inputs[1].split_last()?);
    let slice = &data[batch_dims + depth.pin() as usize..];
    shape::are_equal(&data[..batch_dims], &tuples[..batch_dims]).then(|| [tuples, slice].concat())
}

/// The number of elements in each slice that a tuple names.
pub fn slice_len(data: &TensorType, indices: &TensorType, batch: usize) -> usize {
    data.shape[batch + indices.shape[indices.rank() - 1]..].iter().product()
}

/// Visits the start of the slice that each tuple names.
pub fn visit_slices(data: &TensorType, indices: View, batch: usize, visit: Visit) -> Result<()> {
    let (&depth, tuples) = indices.shape.split_last().expect("the types were checked");
    let per_batch: usize = tuples[batch..].iter().product();
    let (numbers, len) = (indices.numbers::<i64>()?, slice_len(data, &indices, batch));
    for tuple in 0..tuples.iter().product() {
        let mut slice = tuple / per_batch;
        for (axis, &index) in (batch..).zip(&numbers[tuple * depth..][..depth]) {
            slice = slice * data.shape[axis] + resolve(index, axis, data)?;
        }
        visit(slice * len);
    }
    Ok(())
}
