//! The loops and type rules of elementwise operators.

use crate::framework::prelude::*;

/// The type of an operator whose operands share an element type and broadcast.
pub fn broadcast_type(inputs: &[&TensorType]) -> Result<TensorType> {
    let shapes: Vec<_> = inputs.iter().map(|input| &input.shape[..]).collect();
    Ok(TensorType::new(shape::same_dtype(inputs)?, shape::broadcast(&shapes)?))
}

/// Writes `f(a, b)` for each pair of broadcast elements.
pub fn zip<N: Number>(inputs: &[View], output: &mut ViewMut, f: impl Fn(N, N) -> N) -> Result<()> {
    zip_rows(inputs, output, &|out, a: &[N], b: &[N]| match (a, b) {
        (&[a], _) if b.len() == out.len() => out.iter_mut().zip(b).for_each(|(y, &b)| *y = f(a, b)),
        (&[a], &[b]) => out.fill(f(a, b)),
        (_, &[b]) => out.iter_mut().zip(a).for_each(|(y, &a)| *y = f(a, b)),
        _ => out.iter_mut().zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b)),
    })
}

/// Computes one row of results. Each operand is a row of the same length, or one element.
type Row<'a, N> = &'a dyn Fn(&mut [N], &[N], &[N]);

fn zip_rows<N: Number>(inputs: &[View], output: &mut ViewMut, row: Row<N>) -> Result<()> {
    let (a, b) = (inputs[0].numbers::<N>()?, inputs[1].numbers::<N>()?);
    let shape = &output.ty.shape;
    let strides = [0, 1].map(|i| shape::broadcast_strides(&inputs[i].shape, shape.len()));
    output.write(|mut rest: &mut [N]| {
        for_each_row(shape, [&strides[0], &strides[1]], &mut |[i, j], steps, len| {
            let [a_len, b_len] = steps.map(|step| if step == 0 { 1 } else { len });
            let out = rest.split_off_mut(..len).expect("the rows tile the output");
            row(out, &a[i as usize..][..a_len], &b[j as usize..][..b_len]);
        });
        Ok(())
    })
}
