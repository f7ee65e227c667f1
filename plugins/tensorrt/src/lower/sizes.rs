//! Free sizes as TensorRT's shape tensors, which it computes from the shapes of other tensors.

use std::collections::HashMap;
use std::slice;

use tenon_plugin_api::DType;
use tenon_plugin_api::abi::sizes::Instruction;
use tenon_plugin_api::sizes::Size;

use super::builder::{Builder, arguments};
use crate::network::{Argument, Tensor};
use crate::nvinfer::ElementWiseOperation as Binary;

/// The type and rank of a shape tensor.
const VECTOR: Tensor = Tensor { index: 0, dtype: DType::I64, rank: 1 };

/// Where the network finds its free sizes.
#[derive(Default)]
pub struct SizeTensors {
    /// The first axis that had each size.
    axes: Vec<Axis>,
    vectors: HashMap<Vec<Size>, Tensor>,
}

#[derive(Clone)]
struct Axis {
    size: Size,
    tensor: Tensor,
    index: usize,
}

/// An entry on the stack that a size is computed on.
#[derive(Clone, Copy)]
enum Term {
    Number(i64),
    Computed(Tensor),
}

/// Numbers as sizes.
pub fn fixed(numbers: &[usize]) -> Vec<Size> {
    numbers.iter().map(|&number| number.into()).collect()
}

/// A shape as TensorRT declares it, with -1 for a free size.
pub fn declared(sizes: &[Size]) -> Argument {
    Argument::Shape(sizes.iter().map(|size| size.fixed().unwrap_or(-1)).collect())
}

impl Builder {
    /// Notes that free sizes can be read from a tensor of this shape.
    pub fn note_axes(&self, tensor: Tensor, sizes: Vec<Size>) {
        let axes = &mut self.size_tensors.borrow_mut().axes;
        for (index, size) in sizes.into_iter().enumerate() {
            if size.fixed().is_none() && axes.iter().all(|axis| axis.size != size) {
                axes.push(Axis { size, tensor, index });
            }
        }
    }

    /// The argument for a parameter of the type `Sizes`.
    pub fn sizes(&self, sizes: &[Size]) -> Argument {
        let numbers = sizes.iter().map(Size::fixed).collect::<Option<_>>();
        numbers.map_or_else(|| Argument::Computed(self.size_vector(sizes)), Argument::Shape)
    }

    /// A size as one integer that broadcasts against `like`.
    pub fn size_like(&self, size: &Size, like: Tensor) -> Tensor {
        if let Some(number) = size.fixed() {
            return self.integer(number, like);
        }
        let vector = self.cast(self.size_vector(slice::from_ref(size)), like.dtype);
        self.reshape(vector, &fixed(&vec![1; like.rank]))
    }

    /// One or more sizes as a vector of i64.
    pub fn size_vector(&self, sizes: &[Size]) -> Tensor {
        if let Some(&vector) = self.size_tensors.borrow().vectors.get(sizes) {
            return vector;
        }
        let vector = match sizes {
            [size] if let Some(number) = size.fixed() => return self.integer(number, VECTOR),
            [size] => self.free_size(size),
            _ => {
                let parts = Vec::from_iter(sizes.chunks(1).map(|size| self.size_vector(size)));
                self.layer("concatenate", arguments![&parts[..], 0usize], VECTOR)
            }
        };
        let is_symbol = matches!(sizes, [size] if size.as_symbol().is_some());
        let name = if is_symbol {
            &sizes[0].to_string()
        } else if sizes.len() == 1 {
            "size"
        } else {
            "shape"
        };
        self.name(vector, name);
        self.size_tensors.borrow_mut().vectors.insert(sizes.into(), vector);
        vector
    }

    /// A size that cannot be worked out from the tensors so far is pinned.
    fn free_size(&self, size: &Size) -> Tensor {
        let axes = self.size_tensors.borrow().axes.clone();
        if let Some(axis) = axes.iter().find(|axis| axis.size == *size) {
            return self.layer("axis_size", arguments![axis.tensor, axis.index], VECTOR);
        }
        let known = Vec::from_iter(axes.iter().map(|axis| axis.size.clone()));
        let from_axis = |operation, axis: &Axis, other: Size| {
            let [a, b] = [axis.size.clone(), other].map(|it| self.size_vector(&[it]));
            self.binary(operation, a, b)
        };
        let shifted =
            |axis: &Axis| Some(from_axis(Binary::Sum, axis, (size - &axis.size).fixed()?.into()));
        let multiplied =
            |axis: &Axis| Some(from_axis(Binary::Prod, axis, size.exact_quotient(&axis.size)?));
        self.evaluated(size, &known)
            .or_else(|| axes.iter().find_map(shifted))
            .or_else(|| axes.iter().find_map(multiplied))
            .unwrap_or_else(|| self.integer(size.pin(), VECTOR))
    }

    /// A size's expression as layers, if each of its symbols is among the `known` sizes.
    fn evaluated(&self, size: &Size, known: &[Size]) -> Option<Tensor> {
        let code = size.to_abi();
        let symbol = |index: i64| known.iter().find(|it| it.as_symbol() == Some(index as usize));
        let mut symbols = code.iter().filter(|step| step.kind == Instruction::SYMBOL);
        symbols.all(|step| symbol(step.operand).is_some()).then_some(())?;
        let tensor = |term| match term {
            Term::Number(number) => self.integer(number, VECTOR),
            Term::Computed(tensor) => tensor,
        };
        let apply = |operation, neutral, b, a| match (a, b) {
            (Term::Number(number), other) if Some(number) == neutral => other,
            _ => Term::Computed(self.binary(operation, tensor(a), tensor(b))),
        };
        let mut stack = Vec::new();
        for Instruction { kind, operand } in code {
            let result = match kind {
                Instruction::NUMBER => Term::Number(operand),
                Instruction::SYMBOL => {
                    Term::Computed(self.size_vector(slice::from_ref(symbol(operand)?)))
                }
                Instruction::ADD => apply(Binary::Sum, Some(0), stack.pop()?, stack.pop()?),
                Instruction::MULTIPLY => apply(Binary::Prod, Some(1), stack.pop()?, stack.pop()?),
                Instruction::DIVIDE => {
                    apply(Binary::FloorDiv, None, Term::Number(operand), stack.pop()?)
                }
                _ => return None,
            };
            stack.push(result);
        }
        stack.pop().map(tensor)
    }
}
