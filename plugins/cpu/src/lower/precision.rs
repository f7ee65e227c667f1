//! Tensors of f16 and bf16. Inside a region their values are computed and kept as f32, and are
//! rounded only by a `Cast` or on their way out.

use tenon_plugin_api::{DType, bf16, f16};

use super::Builder;
use crate::kernels::function::{Function, scalar};
use crate::simd::Half;
use crate::tensor::Tensor;

/// A constant of up to this many elements is widened once, so that epilogues can hold it.
const SMALL: usize = 1 << 14;

impl Builder {
    /// The tensor as f32 if it is of a narrower float.
    pub fn widen(&mut self, x: &Tensor) -> Tensor {
        let Some(half) = Half::of(x.dtype) else { return x.clone() };
        let known = (x.elements() <= SMALL).then(|| match half {
            Half::F16 => Some(Vec::from_iter(self.elements(x)?.into_iter().map(f16::to_f32))),
            Half::Bf16 => Some(Vec::from_iter(self.elements(x)?.into_iter().map(bf16::to_f32))),
        });
        match known.flatten() {
            Some(elements) => {
                let constant = self.constant(&elements);
                self.reshape(&constant, &x.shape)
            }
            None => self.pointwise(Function::Widen(half), &[x], DType::F32),
        }
    }

    /// The tensor of a value of type `dtype`, with exactly that type.
    pub fn narrow(&mut self, x: &Tensor, dtype: DType) -> Tensor {
        let function = match Half::of(dtype).filter(|_| x.dtype != dtype) {
            Some(Half::F16) => scalar!(|x: f32| -> f16 { f16::from_f32(x) }),
            Some(Half::Bf16) => scalar!(|x: f32| -> bf16 { bf16::from_f32(x) }),
            None => return x.clone(),
        };
        self.pointwise(function, &[x], dtype)
    }
}
