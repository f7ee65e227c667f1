//! The tensors that a plain kernel reads and writes: row-major, and aligned for their elements.

use std::ops::Deref;

use bytemuck::Pod;
use tenon_ir::{Tensor, TensorType};
use tenon_plugin_api::Result;

use super::number::Number;
use super::temporary::Temporary;

/// An operand. It dereferences to its type.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The element type and shape.
    pub ty: &'a TensorType,
    /// The elements.
    pub bytes: &'a [u8],
}

/// A result, whose contents are arbitrary until written. It dereferences to its type.
pub struct ViewMut<'a> {
    /// The element type and shape.
    pub ty: &'a TensorType,
    /// The elements.
    pub bytes: &'a mut [u8],
}

/// An operand's elements as a [`Number`], converted only if they are stored as another type.
pub enum Numbers<'a, N> {
    Stored(&'a [N]),
    Widened(Temporary<N>),
}

impl<'a> View<'a> {
    /// Views a tensor, which must be [aligned](Tensor::aligned).
    pub fn new(tensor: &'a Tensor) -> Self {
        Self { ty: tensor.ty(), bytes: tensor.bytes() }
    }

    /// The elements as they are stored, or as any type of their size.
    pub(crate) fn raw<T: Pod>(self) -> &'a [T] {
        bytemuck::cast_slice(self.bytes)
    }

    /// The elements as `N`.
    pub(crate) fn numbers<N: Number>(self) -> Result<Numbers<'a, N>> {
        if self.dtype == N::DTYPE {
            return Ok(Numbers::Stored(self.raw()));
        }
        let mut numbers = Temporary::zeros(self.elements())?;
        N::widen(self.dtype, self.bytes, &mut numbers);
        Ok(Numbers::Widened(numbers))
    }
}

impl ViewMut<'_> {
    /// The elements as they are stored, or as any type of their size.
    pub(crate) fn raw<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes)
    }

    /// Lets `fill` write the elements as `N`, and narrows them if they are stored as another type.
    pub(crate) fn write<N: Number>(
        &mut self,
        fill: impl FnOnce(&mut [N]) -> Result<()>,
    ) -> Result<()> {
        let direct = self.dtype == N::DTYPE;
        let mut wide = if direct { None } else { Some(Temporary::zeros(self.elements())?) };
        fill(wide.as_deref_mut().unwrap_or_else(|| self.raw()))?;
        if let Some(wide) = wide {
            N::narrow(&wide, self.ty.dtype, self.bytes);
        }
        Ok(())
    }
}

/// A copy of a tensor's elements as f32, f64, i64 or u64, whatever they are stored as.
pub fn elements<N: Number>(tensor: &Tensor) -> Vec<N> {
    let mut numbers = vec![N::zero(); tensor.ty().elements()];
    N::widen(tensor.dtype(), tensor.bytes(), &mut numbers);
    numbers
}

impl Deref for View<'_> {
    type Target = TensorType;

    fn deref(&self) -> &TensorType {
        self.ty
    }
}

impl Deref for ViewMut<'_> {
    type Target = TensorType;

    fn deref(&self) -> &TensorType {
        self.ty
    }
}

impl<N: Pod> Deref for Numbers<'_, N> {
    type Target = [N];

    fn deref(&self) -> &[N] {
        match self {
            Self::Stored(numbers) => numbers,
            Self::Widened(numbers) => numbers,
        }
    }
}
