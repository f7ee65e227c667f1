//! Affine types, which say what real numbers a tensor of integers stands for.

use crate::framework::prelude::*;

/// `real = (stored - zero_point) * scale`, for a whole tensor or for each index along one axis.
///
/// A scale is finite, and may be negative or zero. Integer operators take such scales only for their
/// weights: see [`keeps_order`](Self::keeps_order).
#[derive(Clone, Debug, PartialEq)]
pub struct AffineType {
    /// The type of the stored elements.
    pub dtype: DType,
    /// The axis that the channels lie along, if they differ.
    pub axis: Option<usize>,
    /// One for each index along the axis, or one in all.
    pub channels: Vec<Affine>,
}

/// A value, and what it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantized {
    /// The stored elements.
    pub value: ValueId,
    /// What they stand for.
    pub ty: AffineType,
}

impl AffineType {
    /// One scale and zero point for the whole tensor.
    pub fn uniform(dtype: DType, affine: Affine) -> Self {
        Self { dtype, axis: None, channels: vec![affine] }
    }

    /// The type of elements that stand for themselves: indices, or floats that are not rounded yet.
    pub fn plain(dtype: DType) -> Self {
        Self::uniform(dtype, Affine::REAL)
    }

    /// A scale and zero point for each index along `axis`. If all are equal, it is uniform.
    pub fn along(dtype: DType, axis: usize, channels: Vec<Affine>) -> Self {
        match channels[..] {
            [first, ..] if channels.iter().all(|&it| it == first) => Self::uniform(dtype, first),
            _ => Self { dtype, axis: Some(axis), channels },
        }
    }

    /// The type that the constant operands of a quantise or dequantise give.
    pub fn from_tensors(scale: &Tensor, zero_point: &Tensor, axis: usize) -> Result<Self> {
        let dtype = zero_point.dtype();
        ensure!(scale.dtype() == DType::F32, "its scale is {}, not f32", scale.dtype());
        ensure!(dtype != DType::U32, "it stores {dtype}");
        ensure!(scale.ty().rank() <= 1, "it has a scale for each block");
        let channel = |(scale, zero_point): (f32, i64)| {
            ensure!(scale.is_finite(), "its scale is {scale}");
            Ok(Affine { scale, zero_point: zero_point as i32 })
        };
        let channels = elements(scale).into_iter().zip(elements(zero_point)).map(channel);
        Ok(Self::along(dtype, axis, channels.collect::<Result<_>>()?))
    }

    /// The scales and the zero points as vectors of `len`, or else as the operands of a quantise.
    pub fn to_tensors(&self, len: Option<usize>) -> Result<[Tensor; 2]> {
        let shape = Vec::from_iter(len.or(self.axis.map(|_| self.channels.len())));
        let channel = |index: usize| self.channels[index % self.channels.len()];
        Ok([
            tabulate(TensorType::new(DType::F32, &*shape), |i| channel(i).scale)?,
            tabulate(TensorType::new(self.dtype, shape), |i| i64::from(channel(i).zero_point))?,
        ])
    }

    /// Whether the elements are floats, which stand for themselves.
    pub fn is_real(&self) -> bool {
        self.dtype.is_float()
    }

    /// Whether the elements are u8 or i8.
    pub fn is_byte(&self) -> bool {
        matches!(self.dtype, DType::U8 | DType::I8)
    }

    /// Whether a larger stored number always stands for a larger real one. A subnormal scale counts
    /// as zero, because kernels multiply by its reciprocal.
    pub fn keeps_order(&self) -> bool {
        self.channels.iter().all(|channel| channel.scale >= f32::MIN_POSITIVE)
    }

    /// Fails unless the type [keeps order](Self::keeps_order).
    pub(crate) fn require_order(&self) -> Result<()> {
        ensure!(self.keeps_order(), "its input has a scale that is negative or zero");
        Ok(())
    }

    /// The scale and zero point of a uniform 8-bit type that keeps order, which is what integer
    /// operators take.
    pub fn as_bytes(&self) -> Option<Affine> {
        (self.is_byte() && self.axis.is_none() && self.keeps_order()).then(|| self.channels[0])
    }

    /// The type of the same elements when they stand for a positive `factor` times as much.
    pub fn scaled(&self, factor: f64) -> Option<Self> {
        let scaled = |channel: &Affine| {
            let scale = (f64::from(channel.scale) * factor) as f32;
            let is_exact = scale.is_normal() || (channel.scale == 0. && scale == 0.);
            is_exact.then_some(Affine { scale, ..*channel })
        };
        let channels = self.channels.iter().map(scaled).collect::<Option<_>>()?;
        (!self.is_real() && factor > 0.).then_some(Self { channels, ..*self })
    }

    /// The type after the channels' axis has become `axis`.
    pub fn moved_to(&self, axis: usize) -> Self {
        Self { axis: Some(axis), ..self.clone() }
    }

    /// The type of a tensor with the chosen channels along `axis`.
    pub fn select(&self, axis: usize, chosen: impl Iterator<Item = usize>) -> Self {
        Self::along(self.dtype, axis, chosen.map(|index| self.channels[index]).collect())
    }
}

impl From<Rounding> for AffineType {
    fn from(rounding: Rounding) -> Self {
        Self::uniform(rounding.dtype, rounding.affine())
    }
}

impl Quantized {
    /// A value whose elements stand for themselves.
    pub fn plain(b: &Builder, value: ValueId) -> Self {
        Self { value, ty: AffineType::plain(b.dtype(value)) }
    }

    /// Appends what gives the real numbers.
    pub fn dequantize(&self, b: &mut Builder) -> Result<ValueId> {
        if self.ty.is_real() {
            return Ok(self.value);
        }
        let [scale, zero_point] = self.ty.to_tensors(None)?.map(|tensor| b.constant(tensor));
        let op = DequantizeLinear { axis: self.ty.axis.unwrap_or(0), block_size: 0 };
        b.apply(op, &[self.value, scale, zero_point])
    }

    /// Appends what stores the same numbers as the integers `ty`.
    pub fn convert(&self, b: &mut Builder, ty: &AffineType) -> Result<Self> {
        let value = match (self.ty.as_bytes(), ty.as_bytes()) {
            _ if self.ty == *ty => self.value,
            (Some(input), Some(output)) => {
                let output = Rounding::new(ty.dtype, output);
                b.apply(Requantize { input, output }, &[self.value])?
            }
            _ => {
                let real = self.dequantize(b)?;
                let [scale, zero_point] = ty.to_tensors(None)?.map(|tensor| b.constant(tensor));
                let op = QuantizeLinear { axis: ty.axis.unwrap_or(0), block_size: 0 };
                b.apply(op, &[real, scale, zero_point])?
            }
        };
        Ok(Self { value, ty: ty.clone() })
    }
}
