//! The matrix product and the factorisation that rounding with feedback needs.

/// How many rows are worked on between two matrix products.
pub const PANEL: usize = 32;

/// A matrix in a slice, with the distances between its rows and between its columns.
#[derive(Clone, Copy)]
pub struct View<'a> {
    numbers: &'a [f32],
    strides: [usize; 2],
}

impl<'a> View<'a> {
    /// The matrix whose rows start `stride` apart.
    pub fn rows(numbers: &'a [f32], stride: usize) -> Self {
        Self { numbers, strides: [stride, 1] }
    }

    /// The matrix whose columns start `stride` apart.
    pub fn columns(numbers: &'a [f32], stride: usize) -> Self {
        Self { numbers, strides: [1, stride] }
    }

    fn holds(self, rows: usize, columns: usize) -> bool {
        (rows - 1) * self.strides[0] + (columns - 1) * self.strides[1] < self.numbers.len()
    }
}

/// Adds `factor` × `a` × `b` to the matrix whose rows start `stride` apart in `sums`.
#[allow(unsafe_code)]
pub fn add_product(
    [rows, depth, columns]: [usize; 3],
    factor: f32,
    (a, b): (View, View),
    (sums, stride): (&mut [f32], usize),
) {
    if rows == 0 || depth == 0 || columns == 0 {
        return;
    }
    assert!(a.holds(rows, depth) && b.holds(depth, columns));
    assert!(columns <= stride && View::rows(sums, stride).holds(rows, columns));
    let [[a_row, a_column], [b_row, b_column]] = [a, b].map(|it| it.strides.map(|it| it as isize));
    let (a, b, c) = (a.numbers.as_ptr(), b.numbers.as_ptr(), sums.as_mut_ptr());
    // SAFETY: the assertions keep every element in its slice, and the result's rows apart.
    unsafe {
        matrixmultiply::sgemm(
            rows,
            depth,
            columns,
            factor,
            a,
            a_row,
            a_column,
            b,
            b_row,
            b_column,
            1.,
            c,
            stride as isize,
            1,
        );
    }
}

/// Cholesky's factorisation: replaces the upper triangle of a symmetric matrix by the R for which
/// it is RᵀR. It fails if the matrix is not positive definite.
pub fn cholesky(matrix: &mut [f32], size: usize) -> Option<()> {
    for start in (0..size).step_by(PANEL) {
        let (count, (done, rest)) = (PANEL.min(size - start), matrix.split_at_mut(start * size));
        let above = done.get(start..).unwrap_or_default();
        let operands = (View::columns(above, size), View::rows(above, size));
        add_product([count, start, size - start], -1., operands, (&mut rest[start..], size));
        for index in start..start + count {
            let (row, below) = matrix[index * size..(start + count) * size].split_at_mut(size);
            let pivot = Some(row[index].sqrt()).filter(|it| it.is_normal())?;
            row[index..].iter_mut().for_each(|it| *it /= pivot);
            for (other, at) in below.chunks_mut(size).zip(index + 1..) {
                let factor = row[at];
                other[at..].iter_mut().zip(&row[at..]).for_each(|(it, own)| *it -= factor * own);
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_factor_of_the_matrix_of_minima_is_all_ones() {
        let size = 2 * PANEL + 5;
        let minimum = |at: usize| ((at / size).min(at % size) + 1) as f32;
        let mut matrix: Vec<_> = (0..size * size).map(minimum).collect();
        cholesky(&mut matrix, size).unwrap();
        assert!((0..size * size).all(|at| at % size < at / size || matrix[at] == 1.));
        assert!(cholesky(&mut [1., 2., 2., 1.], 2).is_none());
    }
}
