//! Collects a region's constants under readable names, and writes them as safetensors.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use safetensors::{Dtype, View};
use tenon_plugin_api::sdk::{Blob, Value, ValueId};
use tenon_plugin_api::{DType, Layout, Result, bail, ensure};

use crate::source::{Language, Names};

/// The name of the weights in an emitted folder.
pub const FILE_NAME: &str = "weights.safetensors";

/// The name and text of a C++ header that reads the weights, and reads and writes `.npz` files.
pub const CPP_READER: (&str, &str) = ("files.hpp", include_str!("../templates/files.hpp"));

/// The tensors that generated code loads. It shares the constants' bytes until it is written.
pub struct Weights {
    tensors: HashMap<String, Tensor>,
    keys: HashMap<(ValueId, Layout), String>,
    names: Names,
}

/// One tensor of [`Weights`].
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Blob,
    /// The distance in `data` between neighbours along each axis, in elements.
    strides: Vec<usize>,
}

impl Default for Weights {
    fn default() -> Self {
        let names = Names::new(Language::Python, &[]);
        Self { tensors: HashMap::new(), keys: HashMap::new(), names }
    }
}

impl Weights {
    /// Stores a constant once, with its axes in the order `layout`, and gives its key: the
    /// model's name for it, reduced to letters, digits and underscores.
    pub fn add(&mut self, value: Value, layout: &Layout) -> Result<String> {
        let id = (value.id(), layout.clone());
        if let Some(key) = self.keys.get(&id) {
            return Ok(key.clone());
        }
        let key = self.push(value.name(), Tensor::of(value, layout)?)?;
        self.keys.insert(id, key.clone());
        Ok(key)
    }

    /// Stores a tensor under a new key that resembles `hint`, and gives that key.
    pub fn push(&mut self, hint: &str, tensor: Tensor) -> Result<String> {
        let key = self.names.unique(hint);
        self.insert(&key, tensor)?;
        Ok(key)
    }

    /// Stores a tensor under exactly this key, which must be new.
    pub fn insert(&mut self, key: &str, tensor: Tensor) -> Result<()> {
        ensure!(self.tensors.insert(key.into(), tensor).is_none(), "two weights are named `{key}`");
        Ok(())
    }

    /// The contents of the file. Each tensor is aligned for its element type.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(safetensors::serialize(&self.tensors, None)?)
    }

    /// Writes the file, holding no more than one tensor in memory.
    pub fn write(&self, path: &Path) -> Result<()> {
        Ok(safetensors::serialize_to_file(&self.tensors, None, path)?)
    }
}

impl Tensor {
    /// A tensor from its elements in row-major order.
    pub fn new(dtype: DType, shape: &[usize], data: Blob) -> Result<Self> {
        stored_type(dtype)?;
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
        ensure!(bytes == Some(data.len()), "{} bytes are not {dtype}{shape:?}", data.len());
        Ok(Self { dtype, shape: shape.into(), data, strides: Layout::plain().strides(shape) })
    }

    /// A constant with its axes in the order `layout`, whatever layout it came in. A layout for a
    /// higher rank first gives it leading axes of size 1, as broadcasting does.
    pub fn of(value: Value, layout: &Layout) -> Result<Self> {
        let rank = layout.order(value.rank()).len();
        ensure!(rank >= value.rank(), "{layout:?} does not fit {:?}", value.shape());
        let added = vec![1; rank - value.rank()];
        let arrange = |items: &[usize]| layout.permute(&[&added, items].concat());
        let tensor = Self::new(value.dtype(), &arrange(value.shape()), value.data()?.clone())?;
        Ok(Self { strides: arrange(&value.layout().strides(value.shape())), ..tensor })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements in row-major order.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        if self.data.is_empty() || self.strides == Layout::plain().strides(&self.shape) {
            return Cow::Borrowed(&self.data);
        }
        let mut bytes = vec![0; self.data.len()];
        match self.dtype.size() {
            1 => self.gather::<1>(&mut bytes),
            2 => self.gather::<2>(&mut bytes),
            4 => self.gather::<4>(&mut bytes),
            _ => self.gather::<8>(&mut bytes),
        }
        Cow::Owned(bytes)
    }

    fn gather<const SIZE: usize>(&self, bytes: &mut [u8]) {
        let source = self.data.as_chunks::<SIZE>().0;
        let last = self.shape.len() - 1;
        let (length, step) = (self.shape[last], self.strides[last]);
        for (mut index, row) in bytes.as_chunks_mut::<SIZE>().0.chunks_mut(length).enumerate() {
            let mut offset = 0;
            for axis in (0..last).rev() {
                offset += index % self.shape[axis] * self.strides[axis];
                index /= self.shape[axis];
            }
            for element in row {
                *element = source[offset];
                offset += step;
            }
        }
    }
}

impl View for &Tensor {
    fn dtype(&self) -> Dtype {
        stored_type(self.dtype).expect("a tensor's type is checked when it is made")
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.bytes()
    }

    fn data_len(&self) -> usize {
        self.data.len()
    }
}

fn stored_type(dtype: DType) -> Result<Dtype> {
    Ok(match dtype {
        DType::BOOL => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        _ => bail!("safetensors cannot hold {dtype}"),
    })
}

#[cfg(test)]
mod tests {
    use safetensors::SafeTensors;
    use tenon_plugin_api::abi;
    use tenon_plugin_api::sdk::Region;

    use super::*;

    #[test]
    fn a_constant_is_stored_once_for_each_order_of_its_axes() {
        let constant = abi::Constant { data: Blob::new([1u8, 2, 3, 4, 5, 6]), key: [0; 16] };
        let value = abi::Value {
            name: "fc.weight".into(),
            dtype: DType::U8,
            shape: vec![2, 3].into(),
            symbols: Vec::new().into(),
            layout: Layout::plain(),
            constant: Some(constant).into(),
        };
        let graph = abi::Graph { values: vec![value].into(), ..abi::Graph::default() };
        let value = Region::new(&graph).value(0);

        let mut weights = Weights::default();
        let layouts = [Layout::plain(), Layout::new(&[1, 0]), Layout::plain()];
        let keys = layouts.map(|layout| weights.add(value, &layout).unwrap());
        assert_eq!(keys, ["fc_weight", "fc_weight_1", "fc_weight"]);

        let bytes = weights.to_bytes().unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let transposed = file.tensor("fc_weight_1").unwrap();
        assert_eq!((transposed.shape(), transposed.data()), (&[3, 2][..], &[1, 4, 2, 5, 3, 6][..]));
        assert_eq!(file.len(), 2);
    }

    #[test]
    fn the_bytes_must_fill_the_shape() {
        assert!(Tensor::new(DType::F32, &[2], Blob::new([0u8; 7])).is_err());
    }
}
