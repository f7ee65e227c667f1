//! What happens to sums on their way to memory: scale, bias, residual and activation.

mod ending;
mod finisher;

use tenon_plugin_api::ops::Rounding;

pub use self::ending::Addend;
use self::ending::{Ending, Rounded};
use super::Memory;
use super::function::Unary;
use super::normalize::for_vectors;
use crate::simd::{MAX_LANES, Simd, Vector, enter};

/// `activation(sum * scale + bias + residual)`, where scale and bias go by column.
/// An 8-bit result is [`Rounded`] after the bias instead.
#[derive(Clone, Debug)]
pub struct Epilogue {
    columns: usize,
    scale: Table,
    bias: Table,
    /// The input that holds the residual, which is laid out as the output is.
    residual: Option<usize>,
    activation: Option<Unary>,
    rounded: Option<Rounded>,
    /// Whether sums of i32 are stored as they are.
    keeps_integers: bool,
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
    /// Is there if the sums are i32.
    pub integers: Option<Integers>,
}

/// What turns the i32 sums of a panel into real numbers.
#[derive(Clone, Copy)]
pub struct Integers {
    /// The sum of the weights in each column.
    pub totals: *const f32,
    /// The input's zero point, and as much of its scale as the epilogue does not hold.
    pub zero_point: i32,
    pub scale: f32,
    /// What was taken from each element of the input before it was multiplied.
    pub lowering: i32,
}

/// Scale and bias for one vector of columns.
#[derive(Clone, Copy)]
struct Affine<S: Simd> {
    /// What the input's zero point has added to sums that are i32.
    excess: Option<S::Vector>,
    scale: S::Vector,
    bias: S::Vector,
}

impl<S: Simd> Affine<S> {
    #[inline(always)]
    fn of(self, sum: S::Vector) -> S::Vector {
        match self.excess {
            Some(excess) => sum.integers_minus(excess).mul_add(self.scale, self.bias),
            None => sum.mul_add(self.scale, self.bias),
        }
    }
}

/// A number for each column.
#[derive(Clone, Debug)]
enum Table {
    Same(f32),
    /// They are padded, so that a whole vector can be read from any column.
    Each(Vec<f32>),
}

impl Table {
    /// Combines each number with its own operand, or all with a single one.
    fn combine(&mut self, columns: usize, operands: &[f32], function: impl Fn(f32, f32) -> f32) {
        match (&mut *self, operands) {
            (Self::Same(value), &[only]) => *value = function(*value, only),
            (Self::Same(value), _) => {
                *self = Self::Each(vec![*value; columns + MAX_LANES]);
                self.combine(columns, operands, function);
            }
            (Self::Each(values), &[only]) => {
                values.iter_mut().for_each(|it| *it = function(*it, only))
            }
            (Self::Each(values), _) => {
                values.iter_mut().zip(operands).for_each(|(it, &own)| *it = function(*it, own));
            }
        }
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, column: usize) -> S::Vector {
        match self {
            Self::Same(value) => simd.splat(*value),
            // SAFETY: the caller vouches for the column.
            Self::Each(values) => unsafe { simd.load(values.as_ptr().add(column)) },
        }
    }
}

impl Epilogue {
    /// The epilogue that changes nothing.
    pub fn new(columns: usize) -> Self {
        let (scale, bias) = (Table::Same(1.0), Table::Same(0.0));
        Self {
            columns,
            scale,
            bias,
            residual: None,
            activation: None,
            rounded: None,
            keeps_integers: false,
        }
    }

    /// The epilogue that stores exact sums of i32.
    pub fn of_integers(columns: usize) -> Self {
        Self { keeps_integers: true, ..Self::new(columns) }
    }

    /// Whether it only scales and adds a bias, so that more of that and a residual can follow.
    pub fn is_affine(&self) -> bool {
        self.residual.is_none() && self.activation.is_none() && self.rounded.is_none()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn has_residual(&self) -> bool {
        self.residual.is_some() || self.rounded.is_some_and(|rounded| rounded.addend.is_some())
    }

    /// Multiplies an [affine](Self::is_affine) result by a factor for each column, or one for all.
    pub fn multiply(&mut self, factors: &[f32]) {
        for values in [&mut self.scale, &mut self.bias] {
            values.combine(self.columns, factors, |value, by| value * by);
        }
    }

    /// Adds to an [affine](Self::is_affine) result a term for each column, or one for all.
    pub fn add(&mut self, terms: &[f32]) {
        self.bias.combine(self.columns, terms, |bias, term| bias + term);
    }

    /// Adds one of the kernel's inputs, and says whether it could.
    pub fn add_input(&mut self, input: usize) -> bool {
        let possible = self.is_affine();
        if possible {
            self.residual = Some(input);
        }
        possible
    }

    /// Ends an [affine](Self::is_affine) result by rounding it.
    pub fn round(&mut self, rounding: Rounding) {
        if !rounding.is_real() {
            self.multiply(&[1.0 / rounding.scale]);
            self.add(&[rounding.zero_point as f32]);
            let bounds = [rounding.min as f32, rounding.max as f32];
            self.rounded = Some(Rounded { bounds, as_floats: false, addend: None });
        }
    }

    /// Adds an 8-bit tensor to a rounded result, and says whether it could.
    pub fn add_rounded(&mut self, addend: Addend) -> bool {
        let rounded = self.rounded.as_mut().filter(|rounded| rounded.addend.is_none());
        rounded.map(|rounded| rounded.addend = Some(addend)).is_some()
    }

    /// Adds an 8-bit tensor to an [affine](Self::is_affine) result, rounds the sum, and says whether
    /// it could.
    pub fn add_and_round(&mut self, addend: Addend) -> bool {
        let possible = self.is_affine();
        if possible {
            let bounds = [f32::NEG_INFINITY, f32::INFINITY];
            self.rounded = Some(Rounded { bounds, as_floats: false, addend: Some(addend) });
        }
        possible
    }

    /// Adds 128 to a rounded result, which turns i8 into u8, and says whether it could.
    pub fn make_unsigned(&mut self) -> bool {
        let raised = |bounds: [f32; 2]| bounds.map(|bound| bound + 128.0);
        match &mut self.rounded {
            Some(Rounded { addend: Some(addend), .. }) => {
                (addend.bias, addend.bounds) = (addend.bias + 128.0, raised(addend.bounds));
            }
            Some(rounded) => {
                rounded.bounds = raised(rounded.bounds);
                self.add(&[128.0]);
            }
            None => return false,
        }
        true
    }

    /// Stores a rounded result that has no addend as floats, less `zero_point`.
    pub fn keep_floats(&mut self, zero_point: i32) {
        if let Some(rounded) = &mut self.rounded {
            rounded.bounds = rounded.bounds.map(|bound| bound - zero_point as f32);
            rounded.as_floats = true;
            self.add(&[-zero_point as f32]);
        }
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

    #[inline(always)]
    fn ending(&self, sums: &Sums, memory: &Memory) -> Ending {
        let addend = self.rounded.and_then(|it| it.addend).map(|addend| addend.input);
        Ending {
            output: sums.output,
            other: self.residual.or(addend).map(|input| memory.input(input)),
            activation: self.activation,
            rounded: self.rounded,
        }
    }

    /// Finishes some sums and stores them.
    ///
    /// # Safety
    /// The pointers must be valid for what `sums` describes, and so must the residual.
    #[inline(never)]
    pub unsafe fn store<S: Simd>(&self, simd: S, sums: &Sums, memory: &Memory) {
        if let Some(integers) = sums.integers.filter(|_| self.keeps_integers) {
            // SAFETY: the caller's promise.
            return enter!(simd, unsafe { store_integers(simd, sums, integers) });
        }
        let ending = self.ending(sums, memory);
        // Each case has a loop of its own, with no choice left inside it.
        macro_rules! with {
            ($activation:expr, $rounded:expr) => {
                // SAFETY: the caller's promise.
                enter!(simd, unsafe {
                    let ending = Ending { activation: $activation, rounded: $rounded, ..ending };
                    self.store_with(simd, *sums, ending)
                })
            };
        }
        match (self.activation, self.rounded) {
            (_, Some(Rounded { bounds, as_floats: false, addend: None })) => {
                with!(None, Some(Rounded { bounds, as_floats: false, addend: None }))
            }
            (_, Some(rounded)) => with!(None, Some(rounded)),
            (None, _) => with!(None, None),
            (Some(Unary::Clip { min, max }), _) => with!(Some(Unary::Clip { min, max }), None),
            (Some(Unary::Gelu), _) => with!(Some(Unary::Gelu), None),
            (Some(Unary::HardSwish), _) => with!(Some(Unary::HardSwish), None),
            (Some(Unary::LeakyRelu(alpha)), _) => with!(Some(Unary::LeakyRelu(alpha)), None),
            (Some(Unary::Swish(alpha)), _) => with!(Some(Unary::Swish(alpha)), None),
            (Some(other), _) => unreachable!("{other:?} is never fused"),
        }
    }

    /// Scale and bias for the vector of columns from `first` on.
    #[inline(always)]
    unsafe fn affine<S: Simd>(&self, simd: S, sums: &Sums, first: usize) -> Affine<S> {
        // SAFETY: the tables and the totals are padded to whole vectors.
        unsafe {
            let scale = self.scale.load(simd, sums.column + first);
            let bias = self.bias.load(simd, sums.column + first);
            let Some(integers) = sums.integers else { return Affine { excess: None, scale, bias } };
            let excess = simd
                .load(integers.totals.add(first))
                .integers_times(integers.zero_point - integers.lowering);
            Affine { excess: Some(excess), scale: scale * simd.splat(integers.scale), bias }
        }
    }

    #[inline(always)]
    unsafe fn store_with<S: Simd>(&self, simd: S, sums: Sums, ending: Ending) {
        for_vectors!(first, count in 0..sums.width, {
            // SAFETY: the caller's promise.
            unsafe {
                let affine = self.affine(simd, &sums, first);
                for (row, offset) in sums.rows.iter().enumerate() {
                    let sum = simd.load(sums.values.add(row * sums.stride + first));
                    ending.put(simd, affine.of(sum), sums.origin + offset + first as isize, count);
                }
            }
        });
    }
}

#[inline(always)]
unsafe fn store_integers<S: Simd>(simd: S, sums: &Sums, integers: Integers) {
    for first in (0..sums.width).step_by(S::LANES) {
        // SAFETY: the caller vouches for what `sums` describes.
        unsafe {
            let correction = simd
                .load(integers.totals.add(first))
                .integers_times(integers.lowering - integers.zero_point);
            for (row, offset) in sums.rows.iter().enumerate() {
                let sum =
                    simd.load(sums.values.add(row * sums.stride + first)).integers_plus(correction);
                let to = sums.output.cast::<f32>().offset(sums.origin + offset).add(first);
                simd.store_some(to, sums.width - first, sum);
            }
        }
    }
}
