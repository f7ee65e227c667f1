//! A network's inputs and outputs, which have the model's own types.

use std::collections::{HashMap, HashSet};

use tenon_plugin_api::DType;
use tenon_plugin_api::sdk::Value;
use tenon_plugin_api::sizes::Size;

use super::builder::{Builder, arguments};
use super::sizes::declared;
use super::values::full_type;
use crate::network::{Input, Tensor};

/// TensorRT's limit for a tensor's name.
const MAX_NAME_BYTES: usize = 4095;

/// The names and tensors that are at the edge so far.
#[derive(Default)]
pub struct Edge {
    names: HashSet<String>,
    tensors: HashSet<Tensor>,
    /// A number for each free size of an input.
    sizes: HashMap<Size, usize>,
}

impl Edge {
    /// Adds an input.
    pub fn input(&mut self, net: &Builder, value: Value) -> Input {
        let (name, dtype) = (self.unique(value.name()), value.dtype());
        let arguments = arguments![&*name, net.data_type(dtype), declared(&value.sizes())];
        let [x] = net.call("input", arguments, [(dtype, value.rank())]);
        for (axis, size) in value.sizes().into_iter().enumerate() {
            if size.fixed().is_none() {
                // The model's own names may be any text, and one may stand for different sizes.
                let count = self.sizes.len();
                let label = format!("size {}", self.sizes.entry(size).or_insert(count));
                net.call("name_axis", arguments![x, axis, &*label], []);
            }
        }
        self.tensors.insert(x);
        net.name(x, value.name());
        net.set(value, if dtype == DType::I8 { x } else { convert(net, x, full_type(dtype)) });
        Input { name, sizes: value.sizes() }
    }

    /// Adds an output, and gives the engine's name for it.
    pub fn output(&mut self, net: &Builder, value: Value) -> String {
        let y = match value.dtype() {
            DType::I8 => net.view(value, DType::I8, &value.sizes()),
            dtype => convert(net, net.get(value), dtype),
        };
        // A tensor has one name, so it cannot be at the edge twice.
        let y = if self.tensors.insert(y) { y } else { net.identity(y) };
        let name = self.unique(value.name());
        net.call("output", arguments![&*name, y, declared(&value.sizes())], []);
        name
    }

    /// The model's name, if TensorRT takes it and it is free.
    fn unique(&mut self, name: &str) -> String {
        let is_legal = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0');
        let numbered = (self.names.len()..).map(|number| format!("tensor_{number}"));
        let mut candidates = is_legal.then(|| name.to_string()).into_iter().chain(numbered);
        candidates.find(|name| self.names.insert(name.clone())).expect("numbers do not run out")
    }
}

/// TensorRT converts u8 only to and from floats.
fn convert(net: &Builder, x: Tensor, dtype: DType) -> Tensor {
    let is_u8 = x.dtype == DType::U8 || dtype == DType::U8;
    net.cast(if is_u8 { net.cast(x, DType::F32) } else { x }, dtype)
}
