//! The cache-blocked matrix product that all heavy kernels share.

use crate::framework::prelude::*;

/// The height and width of the tile of sums that stays in registers.
const TILE_ROWS: usize = 4;
const TILE_COLUMNS: usize = 8;
/// The height and width of the packed block of `b`, which stays in the second-level cache.
const BLOCK_DEPTH: usize = 256;
const BLOCK_COLUMNS: usize = 256;

/// A matrix that is stored by rows or by columns.
#[derive(Clone, Copy)]
pub struct Matrix<'a, N> {
    data: &'a [N],
    rows: usize,
    columns: usize,
    row_step: usize,
    column_step: usize,
}

impl<'a, N: Number> Matrix<'a, N> {
    /// The dense row-major matrix at the start of `data`.
    pub fn new(data: &'a [N], rows: usize, columns: usize) -> Self {
        Self { data, rows, columns, row_step: columns, column_step: 1 }
    }

    /// The same matrix, with `step` elements from one row to the next.
    pub fn with_row_step(self, step: usize) -> Self {
        Self { row_step: step, ..self }
    }

    /// The transpose.
    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_step, column_step } = self;
        Self { data, rows: columns, columns: rows, row_step: column_step, column_step: row_step }
    }

    /// A row, if the matrix is stored by rows.
    fn row(&self, index: usize) -> &'a [N] {
        &self.data[index * self.row_step..][..self.columns]
    }

    /// Copies `W` rows from `top` on, and as many columns from `left` on as `panel` has items,
    /// with zeros below the last row.
    fn pack<const W: usize>(&self, top: usize, left: usize, panel: &mut [[N; W]]) {
        let data = &self.data[top * self.row_step + left * self.column_step..];
        let height = W.min(self.rows - top);
        if height == W && self.row_step == 1 {
            // A matrix of one column may have any column step.
            let columns = panel.iter_mut().zip(data.chunks(self.column_step.max(W)));
            return columns.for_each(|(packed, column)| packed.copy_from_slice(&column[..W]));
        }
        if height < W {
            panel.fill([N::zero(); W]);
        }
        for row in 0..height {
            let elements = data[row * self.row_step..].iter().step_by(self.column_step);
            panel.iter_mut().zip(elements).for_each(|(packed, &element)| packed[row] = element);
        }
    }
}

/// Adds `a @ b` to `sums`, whose rows are `step` elements apart.
pub fn add_product<N: Number>(
    a: Matrix<N>,
    b: Matrix<N>,
    sums: &mut [N],
    step: usize,
) -> Result<()> {
    debug_assert_eq!(a.columns, b.rows);
    if a.rows == 0 || a.columns == 0 || b.columns == 0 {
        return Ok(());
    }
    if a.rows >= TILE_ROWS || a.column_step != 1 {
        return add_tiles(a, b, sums, step);
    }
    // With so few rows, packing `b` would cost as much as the product.
    for (i, sums) in sums.chunks_mut(step).take(a.rows).enumerate() {
        let (row, sums) = (a.row(i), &mut sums[..b.columns]);
        if b.column_step == 1 {
            row.iter().enumerate().for_each(|(k, &factor)| add_scaled(sums, factor, b.row(k)));
        } else {
            let columns = b.transposed();
            sums.iter_mut().enumerate().for_each(|(j, y)| *y = y.plus(dot(row, columns.row(j))));
        }
    }
    Ok(())
}

/// Adds `factor * terms` to `sums`.
pub fn add_scaled<N: Number>(sums: &mut [N], factor: N, terms: &[N]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(factor.times(term)));
}

/// The inner product of two slices of one length.
fn dot<N: Number>(a: &[N], b: &[N]) -> N {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut lanes = [N::zero(); 16];
    for (a, b) in a.iter().zip(b) {
        (0..16).for_each(|lane| lanes[lane] = lanes[lane].plus(a[lane].times(b[lane])));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| a.times(b));
    lanes.into_iter().chain(rest).fold(N::zero(), N::plus)
}

fn add_tiles<N: Number>(a: Matrix<N>, b: Matrix<N>, sums: &mut [N], step: usize) -> Result<()> {
    let panels = b.columns.min(BLOCK_COLUMNS).div_ceil(TILE_COLUMNS);
    let mut block = Temporary::<[N; TILE_COLUMNS]>::zeros(panels * b.rows.min(BLOCK_DEPTH))?;
    let mut strip = [[N::zero(); TILE_ROWS]; BLOCK_DEPTH];
    for start in (0..b.columns).step_by(BLOCK_COLUMNS) {
        let lefts = (start..b.columns.min(start + BLOCK_COLUMNS)).step_by(TILE_COLUMNS);
        for k in (0..b.rows).step_by(BLOCK_DEPTH) {
            let depth = BLOCK_DEPTH.min(b.rows - k);
            for (left, panel) in lefts.clone().zip(block.chunks_exact_mut(depth)) {
                b.transposed().pack(left, k, panel);
            }
            for top in (0..a.rows).step_by(TILE_ROWS) {
                a.pack(top, k, &mut strip[..depth]);
                for (left, panel) in lefts.clone().zip(block.chunks_exact(depth)) {
                    let width = TILE_COLUMNS.min(b.columns - left);
                    for (i, terms) in (top..a.rows).zip(&tile(&strip[..depth], panel)) {
                        add_scaled(&mut sums[i * step + left..][..width], N::one(), terms);
                    }
                }
            }
        }
    }
    Ok(())
}

/// Kept out of line, so that the sums get all the registers.
#[inline(never)]
fn tile<N: Number>(
    strip: &[[N; TILE_ROWS]],
    panel: &[[N; TILE_COLUMNS]],
) -> [[N; TILE_COLUMNS]; TILE_ROWS] {
    let mut sums = [[N::zero(); TILE_COLUMNS]; TILE_ROWS];
    for (a, b) in strip.iter().zip(panel) {
        for i in 0..TILE_ROWS {
            for j in 0..TILE_COLUMNS {
                sums[i][j] = sums[i][j].plus(a[i].times(b[j]));
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_agrees_with_the_definition() {
        let data: Vec<i64> = (0..80_000).map(|i| i * i % 17 - 8).collect();
        let matrix = |rows, columns, by_columns| match by_columns {
            true => Matrix::new(&data, columns, rows).transposed(),
            false => Matrix::new(&data, rows, columns),
        };
        let at = |m: Matrix<i64>, i: usize, j: usize| m.data[i * m.row_step + j * m.column_step];
        for (m, k, n) in [(1, 1, 1), (1, 37, 5), (3, 1, 9), (4, 8, 1), (7, 259, 267), (5, 0, 2)] {
            for order in 0..4 {
                let (a, b) = (matrix(m, k, order & 1 == 1), matrix(k, n, order & 2 == 2));
                let mut sums = vec![1; m * (n + 1)];
                add_product(a, b, &mut sums, n + 1).unwrap();
                for (index, &sum) in sums.iter().enumerate() {
                    let (i, j) = (index / (n + 1), index % (n + 1));
                    let terms = (0..k).filter(|_| j < n).map(|k| at(a, i, k) * at(b, k, j));
                    assert_eq!(sum, 1 + terms.sum::<i64>(), "{m}x{k}x{n}, order {order}");
                }
            }
        }
    }
}
