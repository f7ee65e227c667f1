//! Attributes that are tensors.

use super::{Input, Spec};
use crate::attrs::AttrValue;
use crate::{Attr, DType, Layout, Result, error};

/// An attribute of the type `tensor`, which `attrs.require::<TensorAttr>(name)` reads.
///
/// Among [`Attrs`](crate::Attrs) it is a list of integers: the element type, the rank, the shape, and
/// then its bytes in words.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorAttr {
    spec: Spec,
    words: Vec<i64>,
}

impl TensorAttr {
    /// A copy of a row-major tensor.
    pub fn new(tensor: &Input) -> Self {
        let mut words = vec![0; tensor.bytes.len().div_ceil(size_of::<i64>())];
        bytemuck::cast_slice_mut(&mut words)[..tensor.bytes.len()].copy_from_slice(tensor.bytes);
        Self { spec: tensor.spec.clone(), words }
    }

    /// Its type, its shape and its elements.
    pub fn tensor(&self) -> Input<'_> {
        let bytes = &bytemuck::cast_slice(&self.words)[..self.spec.byte_size()];
        Input { spec: &self.spec, bytes }
    }

    fn decode(list: &[i64]) -> Option<Self> {
        let (&[dtype, rank], rest) = list.split_first_chunk()?;
        let (shape, words) = rest.split_at_checked(rank.try_into().ok()?)?;
        let shape = shape.iter().map(|&size| size.try_into().ok()).collect::<Option<Vec<_>>>()?;
        let dtype = DType::from_code(dtype)?;
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size))?;
        let spec = Spec { dtype, shape, layout: Layout::plain() };
        (bytes.div_ceil(size_of::<i64>()) == words.len())
            .then(|| Self { spec, words: words.into() })
    }
}

impl AttrValue for TensorAttr {
    fn from_attr(attr: &Attr) -> Result<Self> {
        let tensor = if let Attr::Ints(list) = attr { Self::decode(list) } else { None };
        tensor.ok_or_else(|| error!("expected a tensor"))
    }

    fn to_attr(&self) -> Attr {
        let Spec { dtype, shape, .. } = &self.spec;
        let head = [dtype.code(), shape.len() as i64].into_iter();
        let shape = shape.iter().map(|&size| size as i64);
        Attr::Ints(head.chain(shape).chain(self.words.iter().copied()).collect())
    }
}
