//! What happens to sums on their way to memory: scale, bias, residual and activation.

use super::Memory;
use super::function::Unary;
use crate::simd::{MAX_LANES, Simd, Vector, enter};

/// `activation(sum * scale + bias + residual)`, where scale and bias go by column.
#[derive(Clone, Debug)]
pub struct Epilogue {
    /// Both are padded, so that a whole vector can be read from any column.
    scale: Vec<f32>,
    bias: Vec<f32>,
    /// The input that holds the residual, which is laid out as the output is.
    residual: Option<usize>,
    activation: Option<Unary>,
}

/// Sums for some rows of one panel, and where they go.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    /// Whole vectors for each row, `stride` floats apart.
    pub values: *const f32,
    pub stride: usize,
    /// The first column, and how many there are.
    pub column: usize,
    pub width: usize,
    /// The sums of a row go to the element `origin + rows[row]` of `output`, and on from there.
    pub output: *mut u8,
    pub origin: isize,
    pub rows: &'a [isize],
}

impl Epilogue {
    /// The epilogue that changes nothing.
    pub fn new(columns: usize) -> Self {
        let (scale, bias) = (vec![1.0; columns + MAX_LANES], vec![0.0; columns + MAX_LANES]);
        Self { scale, bias, residual: None, activation: None }
    }

    /// Whether it only scales and adds a bias, so that more of that and a residual can follow.
    pub fn is_affine(&self) -> bool {
        self.residual.is_none() && self.activation.is_none()
    }

    pub fn columns(&self) -> usize {
        self.scale.len() - MAX_LANES
    }

    pub fn has_residual(&self) -> bool {
        self.residual.is_some()
    }

    /// Multiplies an [affine](Self::is_affine) result by a factor for each column, or one for all.
    pub fn multiply(&mut self, factors: &[f32]) {
        for values in [&mut self.scale, &mut self.bias] {
            values.iter_mut().zip(factors.iter().cycle()).for_each(|(value, by)| *value *= by);
        }
    }

    /// Adds to an [affine](Self::is_affine) result a term for each column, or one for all.
    pub fn add(&mut self, terms: &[f32]) {
        self.bias.iter_mut().zip(terms.iter().cycle()).for_each(|(bias, term)| *bias += term);
    }

    /// Adds one of the kernel's inputs, and says whether it could.
    pub fn add_input(&mut self, input: usize) -> bool {
        let possible = self.is_affine();
        if possible {
            self.residual = Some(input);
        }
        possible
    }

    /// Ends with `function`, and says whether it could.
    pub fn activate(&mut self, function: Unary) -> bool {
        use Unary::{Clip, Gelu, HardSwish, LeakyRelu, Swish};
        let fits = matches!(function, Clip { .. } | Gelu | HardSwish | LeakyRelu(_) | Swish(_));
        let possible = fits && self.activation.is_none();
        if possible {
            self.activation = Some(function);
        }
        possible
    }

    /// Finishes some sums and stores them.
    ///
    /// # Safety
    /// The pointers must be valid for what `sums` describes, and so must the residual.
    #[inline(never)]
    pub unsafe fn store<S: Simd>(&self, simd: S, sums: &Sums, memory: &Memory) {
        macro_rules! with {
            ($activation:expr) => {
                // SAFETY: the caller's promise.
                enter!(simd, unsafe { self.store_with(simd, *sums, memory, $activation) })
            };
        }
        match self.activation {
            None => with!(None),
            Some(Unary::Clip { min, max }) => with!(Some(Unary::Clip { min, max })),
            Some(Unary::Gelu) => with!(Some(Unary::Gelu)),
            Some(Unary::HardSwish) => with!(Some(Unary::HardSwish)),
            Some(Unary::LeakyRelu(alpha)) => with!(Some(Unary::LeakyRelu(alpha))),
            Some(Unary::Swish(alpha)) => with!(Some(Unary::Swish(alpha))),
            Some(other) => unreachable!("{other:?} is never fused"),
        }
    }

    #[inline(always)]
    unsafe fn store_with<S: Simd>(
        &self,
        simd: S,
        sums: Sums,
        memory: &Memory,
        activation: Option<Unary>,
    ) {
        let residual = self.residual.map(|input| memory.input::<f32>(input));
        for first in (0..sums.width).step_by(S::LANES) {
            let (column, count) = (sums.column + first, sums.width - first);
            // SAFETY: the tables are padded, and the caller vouches for the rest.
            unsafe {
                let scale = simd.load(self.scale[column..].as_ptr());
                let bias = simd.load(self.bias[column..].as_ptr());
                for (row, offset) in sums.rows.iter().enumerate() {
                    let at = sums.origin + offset + first as isize;
                    let sum = simd.load(sums.values.add(row * sums.stride + first));
                    let mut value = sum.mul_add(scale, bias);
                    if let Some(residual) = residual {
                        value = value + simd.load_some(residual.offset(at), count);
                    }
                    if let Some(activation) = activation {
                        value = activation.of(simd, value);
                    }
                    simd.store_some(sums.output.cast::<f32>().offset(at), count, value);
                }
            }
        }
    }
}
