//! The four types that kernels compute in, and conversion to and from the twelve that are stored.
//!
//! Narrow elements are widened, which keeps the number of copies of each kernel small: f16 and bf16
//! to f32, signed integers to i64, and unsigned ones and bool to u64. Narrowing wraps integers.

use num_traits::{AsPrimitive, Num, NumAssign};
use tenon_plugin_api::{DType, Element, bf16, f16};

/// Evaluates `$body` with `$N` as the [`Number`] that a `DType` is computed in.
macro_rules! with_number {
    ($dtype:expr, $N:ident => $body:expr) => {
        match $dtype {
            dtype if dtype.is_float() => with_float!(dtype, $N => $body),
            dtype => with_integer!(dtype, $N => $body),
        }
    };
}

/// Evaluates `$body` with `$F` as f64 if the `DType` is, or else as f32.
macro_rules! with_float {
    ($dtype:expr, $F:ident => $body:expr) => {
        if $dtype == DType::F64 {
            type $F = f64;
            $body
        } else {
            type $F = f32;
            $body
        }
    };
}

/// Evaluates `$body` with `$I` as i64 if the `DType` is signed, or else as u64.
macro_rules! with_integer {
    ($dtype:expr, $I:ident => $body:expr) => {
        if $dtype.is_signed() {
            type $I = i64;
            $body
        } else {
            type $I = u64;
            $body
        }
    };
}

/// Evaluates `$body` with `$B` as the unsigned integer of a `DType`'s size, for kernels that
/// only move elements.
#[rustfmt::skip]
macro_rules! with_bits {
    ($dtype:expr, $B:ident => $body:expr) => {
        match $dtype.size() {
            1 => { type $B = u8; $body }
            2 => { type $B = u16; $body }
            4 => { type $B = u32; $body }
            _ => { type $B = u64; $body }
        }
    };
}

/// f32, f64, i64 or u64.
pub trait Number: Element + Num + NumAssign + AsPrimitive<f64> + AsPrimitive<i64> {
    /// The smallest value: minus infinity for floats.
    const LOWEST: Self;
    /// The largest value: infinity for floats.
    const HIGHEST: Self;

    /// The nearest value; integers drop the fraction.
    fn of(value: f64) -> Self;
    /// The sum, which wraps around for integers.
    fn plus(self, other: Self) -> Self;
    /// The difference, which wraps around for integers.
    fn minus(self, other: Self) -> Self;
    /// The product, which wraps around for integers.
    fn times(self, other: Self) -> Self;
    /// Converts stored elements, which may be unaligned.
    fn widen(dtype: DType, bytes: &[u8], numbers: &mut [Self]);
    /// Converts to stored elements. Anything but zero is true.
    fn narrow(numbers: &[Self], dtype: DType, bytes: &mut [u8]);

    /// The nearest f64.
    fn as_f64(self) -> f64 {
        self.as_()
    }

    /// The larger of two, or NaN if either is.
    fn larger(self, other: Self) -> Self {
        if self >= other || self.partial_cmp(&self).is_none() { self } else { other }
    }

    /// The smaller of two, or NaN if either is.
    fn smaller(self, other: Self) -> Self {
        if self <= other || self.partial_cmp(&self).is_none() { self } else { other }
    }
}

/// f32 or f64.
pub trait Float: Number + num_traits::Float {}

impl Float for f32 {}
impl Float for f64 {}

fn read<S: Element, N>(bytes: &[u8], numbers: &mut [N], convert: impl Fn(S) -> N) {
    for (number, stored) in numbers.iter_mut().zip(bytes.chunks_exact(size_of::<S>())) {
        *number = convert(bytemuck::pod_read_unaligned(stored));
    }
}

fn write<S: Element, N: Copy>(numbers: &[N], bytes: &mut [u8], convert: impl Fn(N) -> S) {
    for (stored, &number) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(numbers) {
        *stored = convert(number);
    }
}

macro_rules! numbers {
    ($($N:ident: $lowest:ident..$highest:ident, $add:path, $sub:path, $mul:path;)+) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Number for $N {
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;

            fn of(value: f64) -> Self {
                value as Self
            }

            fn plus(self, other: Self) -> Self {
                $add(self, other)
            }

            fn minus(self, other: Self) -> Self {
                $sub(self, other)
            }

            fn times(self, other: Self) -> Self {
                $mul(self, other)
            }

            fn widen(dtype: DType, bytes: &[u8], numbers: &mut [Self]) {
                match dtype {
                    DType::F16 => read(bytes, numbers, |x: f16| x.to_f32() as Self),
                    DType::BF16 => read(bytes, numbers, |x: bf16| x.to_f32() as Self),
                    DType::F32 => read(bytes, numbers, |x: f32| x as Self),
                    DType::F64 => read(bytes, numbers, |x: f64| x as Self),
                    DType::I8 => read(bytes, numbers, |x: i8| x as Self),
                    DType::I16 => read(bytes, numbers, |x: i16| x as Self),
                    DType::I32 => read(bytes, numbers, |x: i32| x as Self),
                    DType::I64 => read(bytes, numbers, |x: i64| x as Self),
                    DType::U16 => read(bytes, numbers, |x: u16| x as Self),
                    DType::U32 => read(bytes, numbers, |x: u32| x as Self),
                    DType::U64 => read(bytes, numbers, |x: u64| x as Self),
                    _ => read(bytes, numbers, |x: u8| x as Self),
                }
            }

            fn narrow(numbers: &[Self], dtype: DType, bytes: &mut [u8]) {
                // Floats reach a narrow integer through i64, so that they wrap as NumPy's do.
                match dtype {
                    DType::F16 => write(numbers, bytes, |x| f16::from_f64(x as f64)),
                    DType::BF16 => write(numbers, bytes, |x| bf16::from_f32(x as f32)),
                    DType::F32 => write(numbers, bytes, |x| x as f32),
                    DType::F64 => write(numbers, bytes, |x| x as f64),
                    DType::I8 | DType::U8 => write(numbers, bytes, |x| x as i64 as u8),
                    DType::I16 | DType::U16 => write(numbers, bytes, |x| x as i64 as u16),
                    DType::I32 | DType::U32 => write(numbers, bytes, |x| x as i64 as u32),
                    DType::I64 => write(numbers, bytes, |x| x as i64),
                    DType::U64 => write(numbers, bytes, |x| x as u64),
                    _ => write(numbers, bytes, |x| u8::from(x != 0 as Self)),
                }
            }
        }
    )+};
}

numbers! {
    f32: NEG_INFINITY..INFINITY, std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul;
    f64: NEG_INFINITY..INFINITY, std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul;
    i64: MIN..MAX, i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul;
    u64: MIN..MAX, u64::wrapping_add, u64::wrapping_sub, u64::wrapping_mul;
}
