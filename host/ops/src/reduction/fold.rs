//! The type rule and the loop of reductions.

use num_traits::AsPrimitive;

use crate::framework::prelude::*;

/// How many partial results a row is folded into, so that the steps need not wait for each other.
const LANES: usize = 16;

/// The type of `x` once `axes` are reduced.
pub fn reduced_type(x: &TensorType, axes: &[usize], keepdims: bool) -> Result<TensorType> {
    let ascending = !axes.is_empty() && axes.is_sorted_by(|a, b| a < b);
    ensure!(ascending, "axes must be ascending and not empty, but are {axes:?}");
    axes.iter().try_for_each(|&axis| shape::require_axis(axis, x))?;
    Ok(x.with_shape(reduced(&x.shape, axes, keepdims)))
}

/// A shape once `axes` are reduced.
pub fn reduced<T: Clone + From<usize>>(shape: &[T], axes: &[usize], keepdims: bool) -> Vec<T> {
    let size = |(axis, size): (usize, &T)| match axes.contains(&axis) {
        true => keepdims.then(|| 1.into()),
        false => Some(size.clone()),
    };
    shape.iter().enumerate().filter_map(size).collect()
}

/// Reads the elements as `N`, and combines those along `axes` into `totals`, in any order.
pub fn fold<N: Number + AsPrimitive<T>, T: Number>(
    input: View,
    axes: &[usize],
    totals: &mut [T],
    identity: T,
    combine: impl Fn(T, T) -> T,
) -> Result<()> {
    let (x, kept) = (input.numbers::<N>()?, reduced_type(&input, axes, true)?);
    let strides = shape::broadcast_strides(&kept.shape, kept.rank());
    let absorb = |totals: &mut [T], row: &[N]| {
        for (total, &x) in totals.iter_mut().zip(row) {
            *total = combine(*total, AsPrimitive::<T>::as_(x));
        }
    };
    let mut rest = &x[..];
    totals.fill(identity);
    for_each_row(&input.shape, [&strides], &mut |[start], [step], len| {
        let row = rest.split_off(..len).expect("the rows tile the input");
        let totals = &mut totals[start as usize..];
        if step != 0 {
            return absorb(totals, row);
        }
        let (mut lanes, (chunks, tail)) = ([identity; LANES], row.as_chunks::<LANES>());
        chunks.iter().for_each(|chunk| absorb(&mut lanes, chunk));
        absorb(&mut lanes, tail);
        totals[0] = lanes.into_iter().take(len).fold(totals[0], &combine);
    });
    Ok(())
}
