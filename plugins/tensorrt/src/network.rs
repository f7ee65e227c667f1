//! A TensorRT network as the list of calls that define it.

use std::collections::HashMap;

use tenon_plugin_api::DType;
use tenon_plugin_api::sizes::{Size, Symbols};

use crate::weights::Weights;

/// What the lowering makes, and both the C++ writer and the builder read.
#[derive(Default)]
pub struct Network {
    pub calls: Vec<Call>,
    /// One for each input of the region.
    pub inputs: Vec<Input>,
    /// The engine's name for each output.
    pub outputs: Vec<String>,
    /// The model's names for the tensors that stand for its values.
    pub names: HashMap<Tensor, String>,
    /// What its free sizes depend on, with the guards under which it is right.
    pub symbols: Symbols,
}

pub struct Input {
    /// The engine's name for it, which is unique among the inputs and outputs.
    pub name: String,
    pub sizes: Vec<Size>,
}

/// A call to a method of the C++ class `Layers`.
pub struct Call {
    pub function: &'static str,
    pub arguments: Vec<Argument>,
    pub results: Vec<Tensor>,
}

/// A call's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    /// How many results come before it.
    pub index: usize,
    pub dtype: DType,
    pub rank: usize,
}

/// One argument of a call, by its type in C++.
#[derive(Clone)]
pub enum Argument {
    Flag(bool),
    Integer(i64),
    Real(f32),
    /// A member of an enumeration.
    Member {
        name: &'static str,
        value: i32,
    },
    Text(String),
    Shape(Vec<i64>),
    /// In place of a shape: a vector of sizes that the network computes.
    Computed(Tensor),
    /// Arguments between braces, which make a struct.
    Fields(Vec<Argument>),
    Tensor(Tensor),
    /// In place of a tensor or weights.
    Absent,
    Tensors(Vec<Tensor>),
    Weights {
        dtype: Box<Argument>,
        weights: Weights,
    },
}

impl Call {
    /// The tensors that it reads.
    pub fn operands(&self) -> impl Iterator<Item = Tensor> {
        self.arguments
            .iter()
            .flat_map(|argument| match argument {
                Argument::Tensor(tensor) | Argument::Computed(tensor) => {
                    std::slice::from_ref(tensor)
                }
                Argument::Tensors(tensors) => tensors,
                _ => &[],
            })
            .copied()
    }
}

macro_rules! conversions {
    ($($value:ident: $rust:ty => $argument:expr,)+) => {$(
        impl From<$rust> for Argument {
            fn from($value: $rust) -> Self {
                $argument
            }
        }
    )+};
}

conversions! {
    flag: bool => Self::Flag(flag),
    number: i64 => Self::Integer(number),
    number: usize => Self::Integer(signed(number)),
    number: f32 => Self::Real(number),
    text: &str => Self::Text(text.into()),
    sizes: &[i64] => Self::Shape(sizes.into()),
    sizes: &[usize] => Self::Shape(sizes.iter().copied().map(signed).collect()),
    tensor: Tensor => Self::Tensor(tensor),
    tensor: Option<Tensor> => tensor.map_or(Self::Absent, Self::Tensor),
    tensors: &[Tensor] => Self::Tensors(tensors.into()),
}

/// Saturates, so that a number that is too large stays so.
fn signed(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
