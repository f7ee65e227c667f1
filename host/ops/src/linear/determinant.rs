//! Determinants.

use super::product::add_scaled;
use crate::framework::prelude::*;

impl Op for Det {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::same_float(inputs)?;
        match &*inputs[0].shape {
            [batch @ .., rows, columns] if rows == columns => Ok(vec![inputs[0].with_shape(batch)]),
            _ => bail!("{} does not hold square matrices", inputs[0]),
        }
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (x, size) = (inputs[0], inputs[0].shape[inputs[0].rank() - 1]);
        let mut matrices = Temporary::zeros(x.elements())?;
        f64::widen(x.dtype, x.bytes, &mut matrices);
        outputs[0].write(|y: &mut [f64]| {
            for (i, y) in y.iter_mut().enumerate() {
                *y = eliminate(&mut matrices[i * size * size..][..size * size], size);
            }
            Ok(())
        })
    }

    fn work(&self, inputs: &[&TensorType], _outputs: &[&TensorType]) -> u64 {
        inputs[0].elements().saturating_mul(inputs[0].shape[inputs[0].rank() - 1]) as u64
    }
}

core_ops!(Det);
onnx_ops!("Det" => |cx| cx.forward(Det));

/// The determinant, by Gaussian elimination with partial pivoting.
fn eliminate(mut rows: &mut [f64], size: usize) -> f64 {
    let mut determinant = 1.;
    for column in 0..size {
        let top = rows.split_off_mut(..size).expect("the matrix is square");
        let largest =
            rows.chunks_exact_mut(size).max_by(|a, b| a[column].abs().total_cmp(&b[column].abs()));
        if let Some(row) =
            largest.filter(|row| row[column].abs().total_cmp(&top[column].abs()).is_gt())
        {
            top.swap_with_slice(row);
            determinant = -determinant;
        }
        if top[column] == 0. {
            return 0.;
        }
        determinant *= top[column];
        for row in rows.chunks_exact_mut(size) {
            let factor = -row[column] / top[column];
            add_scaled(&mut row[column..], factor, &top[column..]);
        }
    }
    determinant
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn swapped_singular_and_empty_matrices() {
        let det = |x| onnx("Det", 22, Attrs::new(), &[x]).unwrap();
        let matrices = tensor(&[3, 2, 2], &[0f32, 2., 3., 0., 1., 2., 2., 4., 4., 1., 2., 3.]);
        assert_close(&det(matrices), &tensor(&[3], &[-6f32, 0., 10.]));
        assert_close(&det(varied(&[0, 0])), &Tensor::scalar(1f32));
    }
}
