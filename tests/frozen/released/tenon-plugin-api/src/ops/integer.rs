//! Operators on quantised tensors, which the host makes from a model's dequantise, operator and
//! quantise. All are compound: most decompose to those three again.
//!
//! Each reads its u8 or i8 operands as the real numbers that an [`Affine`] gives, computes the
//! float operator of the same name on them, and [rounds](Rounding) the result once. Sums of
//! products are exact in i32, and padding holds the zero point. Scaling may be done in f32 and in
//! any order, so backends may differ by one step where a result lies within f32's error of a half.

use std::ops::RangeInclusive;

use crate::attrs::AttrValue;
use crate::{Attr, DType, Result, bail, ensure};

operators! {
    /// A [`Conv`](super::Conv). The operands are `x`, the u8 or i8 weights `w`, and three vectors
    /// with one element for each filter `m`: the f32 `w_scale`, the `w_zero_point` of the weights'
    /// type, and the f32 `bias`. The real result is
    ///
    /// `sum((x - input.zero_point) * (w - w_zero_point[m])) * input.scale * w_scale[m] + bias[m]`.
    ///
    /// Constant weights that are symmetric always arrive as i8 with zero points of 0.
    QConv {
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The padding around the input.
        pads: Vec<usize>,
        /// How many independent groups the channels form.
        group: usize,
        /// What `x` stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// A [`ConvTranspose`](super::ConvTranspose), with the operands of a [`QConv`]. The three
    /// vectors have one element for each channel of the result.
    QConvTranspose {
        /// The window's step in the output.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// What is cut from the edges of the output.
        pads: Vec<usize>,
        /// What is added to the end of the output.
        output_padding: Vec<usize>,
        /// How many independent groups the channels form.
        group: usize,
        /// What `x` stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// A [`MatMul`](super::MatMul) of `x: [..., M, K]` and `w: [..., K, N]`, with the operands of
    /// a [`QConv`]. The three vectors have one element for each of the `N` columns. A Gemm arrives
    /// as this too.
    QMatMul {
        /// What `x` stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// A [`QMatMul`] with an f32 result, whose input's scale and zero point are computed in each
    /// run. The operands are those five, then the f32 scalar `x_scale`, then the scalar
    /// `x_zero_point` of the type of `x`.
    DynamicQMatMul;
    /// Quantises an f32 tensor to the range that it turns out to have. The results are the u8
    /// tensor, the f32 scalar `scale` and the u8 scalar `zero_point`.
    ///
    /// With `low = min(x, 0)` and `high = max(x, 0)` over all elements, `scale` is
    /// `(high - low) / 255`, or 1 if they are equal, and `zero_point` is `round(-low / scale)`.
    /// The tensor is then the [`QuantizeLinear`](super::QuantizeLinear) of `x`.
    DynamicQuantizeLinear;
    /// `a + b`, which broadcast. Each is u8, i8 or f32, whatever the other is.
    QAdd {
        /// What the first operand stands for.
        a: Affine,
        /// What the second operand stands for.
        b: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// `a - b`, with the operands of a [`QAdd`].
    QSub {
        /// What the first operand stands for.
        a: Affine,
        /// What the second operand stands for.
        b: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// `a * b`, with the operands of a [`QAdd`].
    QMul {
        /// What the first operand stands for.
        a: Affine,
        /// What the second operand stands for.
        b: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// The same real numbers, stored in another way.
    Requantize {
        /// What the operand stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// An [`AveragePool`](super::AveragePool).
    QAveragePool {
        /// The number of taps.
        kernel_shape: Vec<usize>,
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The padding around the input.
        pads: Vec<usize>,
        /// Whether the divisor counts taps on the padding too.
        count_include_pad: bool,
        /// What the operand stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// A [`ReduceMean`](super::ReduceMean). A global average pool arrives as this.
    QReduceMean {
        /// The axes to reduce.
        axes: Vec<usize>,
        /// Whether they stay, with size 1.
        keepdims: bool,
        /// What the operand stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// A [`Softmax`](super::Softmax).
    QSoftmax {
        /// The axis.
        axis: usize,
        /// What the operand stands for.
        input: Affine,
        /// How the result is stored.
        output: Rounding,
    }
    /// `table[x]` for a u8 or i8 `x` and a table of 256 elements of any type. An i8 is read as
    /// the u8 with the same bits, so -1 takes the last element.
    Lookup;
}

/// What the elements of an operand stand for: `real = (stored - zero_point) * scale`.
///
/// It travels as the list `[scale, zero_point]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    /// The size of a step, which is positive and finite.
    pub scale: f32,
    /// The stored value that stands for zero. It lies in the range of the operand's type.
    pub zero_point: i32,
}

impl Affine {
    /// That of an f32 operand, which holds real numbers.
    pub const REAL: Self = Self { scale: 1., zero_point: 0 };

    /// The real number that a stored one stands for.
    pub fn real(self, stored: f32) -> f32 {
        (stored - self.zero_point as f32) * self.scale
    }
}

/// How a real result is stored: `clamp(round(real / scale) + zero_point, min, max)`, where a half
/// rounds to even before the zero point is added. A Relu or Clip arrives as `min` and `max`.
///
/// It travels as the list `[ONNX's code for dtype, scale, zero_point, min, max]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounding {
    /// U8 or I8. Or F32, and then this is [`REAL`](Self::REAL).
    pub dtype: DType,
    /// The size of a step, which is positive and finite.
    pub scale: f32,
    /// The stored value that stands for zero. It lies in the type's range.
    pub zero_point: i32,
    /// The lowest stored value. It lies in the type's range.
    pub min: i32,
    /// The highest stored value. It lies in the type's range, and is not below `min`.
    pub max: i32,
}

impl Rounding {
    /// None: the result is the real number as f32, neither rounded nor clamped.
    pub const REAL: Self = Self { dtype: DType::F32, scale: 1., zero_point: 0, min: 0, max: 0 };

    /// To the whole range of u8 or i8.
    pub fn new(dtype: DType, Affine { scale, zero_point }: Affine) -> Self {
        let (min, max) = byte_range(dtype).into_inner();
        Self { dtype, scale, zero_point, min, max }
    }

    /// Whether the result is f32.
    pub fn is_real(self) -> bool {
        self.dtype == DType::F32
    }

    /// Whether `min` or `max` cuts into the type's range.
    pub fn clamps(self) -> bool {
        !self.is_real() && byte_range(self.dtype) != (self.min..=self.max)
    }

    /// What the result's elements stand for.
    pub fn affine(self) -> Affine {
        Affine { scale: self.scale, zero_point: self.zero_point }
    }

    /// The stored value for a real one.
    pub fn store(self, real: f32) -> f32 {
        if self.is_real() {
            return real;
        }
        let steps = (real / self.scale).round_ties_even();
        (steps + self.zero_point as f32).clamp(self.min as f32, self.max as f32)
    }
}

/// The values of i8 if `dtype` is that, or else those of u8.
pub fn byte_range(dtype: DType) -> RangeInclusive<i32> {
    if dtype == DType::I8 { -128..=127 } else { 0..=255 }
}

impl AttrValue for Affine {
    fn from_attr(attr: &Attr) -> Result<Self> {
        let [scale, zero_point] = Vec::<f32>::from_attr(attr)?[..] else {
            bail!("expected [scale, zero point], found {attr:?}");
        };
        ensure!(scale.is_finite() && scale > 0., "the scale {scale} is not positive and finite");
        Ok(Self { scale, zero_point: whole(zero_point, -128..=255)? })
    }

    fn to_attr(&self) -> Attr {
        Attr::Floats(vec![self.scale, self.zero_point as f32])
    }
}

impl AttrValue for Rounding {
    fn from_attr(attr: &Attr) -> Result<Self> {
        if *attr == Self::REAL.to_attr() {
            return Ok(Self::REAL);
        }
        let [code, scale, zero_point, min, max] = Vec::<f32>::from_attr(attr)?[..] else {
            bail!("expected [type, scale, zero point, min, max], found {attr:?}");
        };
        let dtype = DType::from_attr(&Attr::Int(whole(code, 0..=255)?.into()))?;
        ensure!(matches!(dtype, DType::U8 | DType::I8), "cannot round to {dtype}");
        let Affine { scale, .. } = Affine::from_attr(&Attr::Floats(vec![scale, zero_point]))?;
        let stored = |number| whole(number, byte_range(dtype));
        ensure!(min <= max, "min is {min}, but max is {max}");
        let (zero_point, min, max) = (stored(zero_point)?, stored(min)?, stored(max)?);
        Ok(Self { dtype, scale, zero_point, min, max })
    }

    fn to_attr(&self) -> Attr {
        let [zero_point, min, max] = [self.zero_point, self.min, self.max].map(|it| it as f32);
        Attr::Floats(vec![self.dtype.code() as f32, self.scale, zero_point, min, max])
    }
}

fn whole(number: f32, range: RangeInclusive<i32>) -> Result<i32> {
    let fits = number.fract() == 0. && range.contains(&(number as i32));
    ensure!(fits, "{number} is not a whole number in {range:?}");
    Ok(number as i32)
}
