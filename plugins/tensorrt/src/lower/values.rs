//! The tensors that stand for a model's values, and the types that they are held in.
//!
//! Most layers take no 8-bit integers, so those are held as i32 unless they are inputs or
//! the results of a Quantize. With a 16-bit precision, an f32
//! value is held in 16 bits from a convolution or a matrix product on, until an operator needs its
//! range or its digits.

use tenon_plugin_api::sdk::{Node, Value};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, f16};

use super::builder::{Builder, arguments};
use super::sizes::declared;
use crate::network::{Argument, Tensor};
use crate::nvinfer::ElementWiseOperation as Binary;
use crate::weights::{Weights, floats};

/// The type that holds every element of `dtype`, and that layers take.
pub fn full_type(dtype: DType) -> DType {
    if matches!(dtype, DType::I8 | DType::U8) { DType::I32 } else { dtype }
}

/// A shape with leading axes of size 1, as broadcasting adds them.
pub fn with_rank(shape: &[Size], rank: usize) -> Vec<Size> {
    [&vec![1.into(); rank.saturating_sub(shape.len())], shape].concat()
}

/// Whether a magnitude keeps its digits in f16, and so in range in bf16.
pub fn fits_16_bits(magnitude: f32) -> bool {
    magnitude == 0.0 || (f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32()).contains(&magnitude)
}

impl Builder {
    pub fn set(&self, value: Value, tensor: Tensor) {
        self.name(tensor, value.name());
        self.note_axes(tensor, value.sizes());
        self.held.borrow_mut().insert(value.id(), tensor);
    }

    /// A value in its full type.
    pub fn get(&self, value: Value) -> Tensor {
        self.view(value, full_type(value.dtype()), &value.sizes())
    }

    /// A value in the type that it is held in.
    pub fn as_held(&self, value: Value) -> Tensor {
        self.view(value, self.common_type([value]), &value.sizes())
    }

    /// A value in this type, ready to broadcast against tensors of this rank.
    pub fn operand(&self, value: Value, dtype: DType, rank: usize) -> Tensor {
        self.view(value, dtype, &with_rank(&value.sizes(), rank))
    }

    /// A value in this type and shape.
    pub fn view(&self, value: Value, dtype: DType, shape: &[Size]) -> Tensor {
        let key = (value.id(), dtype, shape.to_vec());
        if let Some(&view) = self.views.borrow().get(&key) {
            return view;
        }
        let view = if value.is_constant() {
            let arguments = arguments![self.weights(value, dtype), declared(shape)];
            self.call("constant", arguments, [(dtype, shape.len())])[0]
        } else {
            let x = self.cast(self.held.borrow()[&value.id()], dtype);
            if shape == value.sizes() { x } else { self.reshape(x, shape) }
        };
        self.name(view, value.name());
        self.views.borrow_mut().insert(key, view);
        view
    }

    pub fn weights(&self, constant: Value, dtype: DType) -> Argument {
        match Weights::of(constant, dtype) {
            Ok(weights) => Argument::Weights { dtype: self.data_type(dtype).into(), weights },
            Err(reason) => {
                self.refuse(reason);
                Argument::Absent
            }
        }
    }

    /// The type that a convolution or a matrix product is computed in.
    pub fn product_type(&self, node: Node) -> DType {
        let dtype = node.output(0).dtype();
        if dtype == DType::F32 { self.precision.dtype() } else { full_type(dtype) }
    }

    /// The type to bring values of one type to: 16 bits if they are all there or fit there.
    pub fn common_type<'a>(&self, values: impl IntoIterator<Item = Value<'a>>) -> DType {
        let values: Vec<_> = values.into_iter().collect();
        let (full, reduced) = (full_type(values[0].dtype()), self.precision.dtype());
        let (constants, computed): (Vec<_>, Vec<_>) = values.iter().partition(|x| x.is_constant());
        let is_reduced = |x: &Value| self.held.borrow()[&x.id()].dtype == reduced;
        let fits = |x: &Value| {
            let largest = |data: &[u8]| floats(data).map(f32::abs).fold(0.0, f32::max);
            x.data().is_ok_and(|data| fits_16_bits(largest(data)))
        };
        let stays = full == DType::F32
            && reduced != full
            && !computed.is_empty()
            && computed.iter().all(is_reduced)
            && constants.iter().all(fits);
        if stays { reduced } else { full }
    }

    /// Wraps an i32 that stands for an 8-bit integer into that type's range.
    pub fn wrapped(&self, x: Tensor, dtype: DType) -> Tensor {
        let shifted = match dtype {
            DType::U8 => x,
            DType::I8 => self.with_scalar(Binary::Sum, x, 128.0),
            _ => return x,
        };
        let turns = self.with_scalar(Binary::FloorDiv, shifted, 256.0);
        self.binary(Binary::Sub, x, self.scaled(turns, 256.0))
    }
}
