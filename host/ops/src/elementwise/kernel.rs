//! The loops and type rules of elementwise operators.

use crate::framework::prelude::*;

/// The type of an operator whose operands share an element type and broadcast.
pub fn broadcast_type(inputs: &[&TensorType]) -> Result<TensorType> {
    let shapes: Vec<_> = inputs.iter().map(|input| &input.shape[..]).collect();
    Ok(TensorType::new(shape::same_dtype(inputs)?, shape::broadcast(&shapes)?))
}

/// The types of an operator on floats.
pub fn on_floats(inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
    shape::same_float(inputs)?;
    Ok(vec![broadcast_type(inputs)?])
}

/// The types of an operator on floats or integers.
pub fn on_numbers(inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
    shape::require_number(inputs[0])?;
    Ok(vec![broadcast_type(inputs)?])
}

/// The types of an operator on integers.
pub fn on_integers(inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
    ensure!(inputs[0].dtype.is_integer(), "expected integers, found {}", inputs[0]);
    Ok(vec![broadcast_type(inputs)?])
}

/// The types of an operator on bools.
pub fn on_bools(inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
    ensure!(inputs[0].dtype == DType::BOOL, "expected bools, found {}", inputs[0]);
    Ok(vec![broadcast_type(inputs)?])
}

/// Writes `f(x)` for each element.
pub fn map<N: Number>(input: View, output: &mut ViewMut, f: impl Fn(N) -> N) -> Result<()> {
    map_all(input, output, &|out, x: &[N]| out.iter_mut().zip(x).for_each(|(y, &x)| *y = f(x)))
}

/// Computes all results from all elements of the one operand.
type Whole<'a, N> = &'a dyn Fn(&mut [N], &[N]);

fn map_all<N: Number>(input: View, output: &mut ViewMut, whole: Whole<N>) -> Result<()> {
    let x = input.numbers::<N>()?;
    output.write(|out| {
        whole(out, &x);
        Ok(())
    })
}

/// Writes `f(a, b)` for each pair of broadcast elements.
pub fn zip<N: Number>(inputs: &[View], output: &mut ViewMut, f: impl Fn(N, N) -> N) -> Result<()> {
    zip_numbers(inputs, output, &|out, a: &[N], b: &[N]| zip_row(out, a, b, &f))
}

/// Like [`zip`], with a bool for a result.
pub fn compare<N: Number>(
    inputs: &[View],
    output: &mut ViewMut,
    f: impl Fn(N, N) -> bool,
) -> Result<()> {
    let (a, b) = (inputs[0].numbers::<N>()?, inputs[1].numbers::<N>()?);
    zip_rows(inputs, [&a, &b], &output.ty.shape, output.bytes, &|out, a, b| {
        zip_row(out, a, b, |a, b| u8::from(f(a, b)));
    });
    Ok(())
}

/// Like [`zip`], on the elements' bits.
pub fn zip_bits<B: Element>(inputs: &[View], output: &mut ViewMut, f: impl Fn(B, B) -> B) {
    let operands = [inputs[0].raw(), inputs[1].raw()];
    let shape = &output.ty.shape;
    zip_rows(inputs, operands, shape, output.raw(), &|out, a, b| zip_row(out, a, b, &f));
}

/// Computes one row of results. Each operand is a row of the same length, or one element.
type Row<'a, X, Y> = &'a dyn Fn(&mut [Y], &[X], &[X]);

fn zip_row<X: Copy, Y: Copy>(out: &mut [Y], a: &[X], b: &[X], f: impl Fn(X, X) -> Y) {
    match (a, b) {
        (&[a], &[b]) => out.fill(f(a, b)),
        (&[a], _) => out.iter_mut().zip(b).for_each(|(y, &b)| *y = f(a, b)),
        (_, &[b]) => out.iter_mut().zip(a).for_each(|(y, &a)| *y = f(a, b)),
        _ => out.iter_mut().zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b)),
    }
}

fn zip_numbers<N: Number>(inputs: &[View], output: &mut ViewMut, row: Row<N, N>) -> Result<()> {
    let (a, b) = (inputs[0].numbers::<N>()?, inputs[1].numbers::<N>()?);
    let shape = &output.ty.shape;
    output.write(|out| {
        zip_rows(inputs, [&a, &b], shape, out, row);
        Ok(())
    })
}

fn zip_rows<X, Y>(
    inputs: &[View],
    [a, b]: [&[X]; 2],
    shape: &[usize],
    mut rest: &mut [Y],
    row: Row<X, Y>,
) {
    let strides = [0, 1].map(|i| shape::broadcast_strides(&inputs[i].shape, shape.len()));
    for_each_row(shape, [&strides[0], &strides[1]], &mut |[i, j], steps, len| {
        let [a_len, b_len] = steps.map(|step| if step == 0 { 1 } else { len });
        let out = rest.split_off_mut(..len).expect("the rows tile the output");
        row(out, &a[i as usize..][..a_len], &b[j as usize..][..b_len]);
    });
}
