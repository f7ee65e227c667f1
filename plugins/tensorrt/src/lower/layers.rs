//! The layers that rules of several families use, with the types that TensorRT gives and takes.

use tenon_plugin_api::DType;
use tenon_plugin_api::sizes::Size;

use super::builder::{Builder, arguments};
use super::sizes::fixed;
use crate::network::Tensor;
use crate::nvinfer::{
    ActivationType, ElementWiseOperation as Binary, MatrixOperation, ReduceOperation, SampleMode,
    UnaryOperation as Unary,
};

pub const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];
pub const NUMBERS: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64];
const BOOL: &[DType] = &[DType::BOOL];

impl Builder {
    /// One number that broadcasts against `like`. For an integer type, `value` is whole.
    pub fn scalar(&self, value: f32, like: Tensor) -> Tensor {
        if !like.dtype.is_float() {
            return self.integer(value as i64, like);
        }
        self.layer("real", arguments![value, self.data_type(like.dtype), like.rank], like)
    }

    pub fn integer(&self, value: i64, like: Tensor) -> Tensor {
        self.layer("integer", arguments![value, self.data_type(like.dtype), like.rank], like)
    }

    pub fn cast(&self, x: Tensor, dtype: DType) -> Tensor {
        if x.dtype == dtype {
            return x;
        }
        self.layer("cast", arguments![x, self.data_type(dtype)], Tensor { dtype, ..x })
    }

    pub fn unary(&self, operation: Unary, x: Tensor) -> Tensor {
        let (operands, dtype) = match operation {
            Unary::Not => (BOOL, DType::BOOL),
            Unary::IsNan => (FLOATS, DType::BOOL),
            Unary::Abs | Unary::Sign => (NUMBERS, x.dtype),
            _ => (FLOATS, x.dtype),
        };
        self.require(operation, x, operands);
        self.layer("unary", arguments![operation, x], Tensor { dtype, ..x })
    }

    /// The operands have one type and rank.
    pub fn binary(&self, operation: Binary, a: Tensor, b: Tensor) -> Tensor {
        let (operands, dtype) = match operation {
            Binary::And | Binary::Or | Binary::Xor => (BOOL, DType::BOOL),
            Binary::Equal | Binary::Greater | Binary::Less => (NUMBERS, DType::BOOL),
            Binary::Pow => (FLOATS, a.dtype),
            _ => (NUMBERS, a.dtype),
        };
        self.require(operation, a, operands);
        self.layer("binary", arguments![operation, a, b], Tensor { dtype, ..a })
    }

    /// A binary operation whose second operand is a number.
    pub fn with_scalar(&self, operation: Binary, x: Tensor, value: f32) -> Tensor {
        self.binary(operation, x, self.scalar(value, x))
    }

    pub fn scaled(&self, x: Tensor, factor: f32) -> Tensor {
        if factor == 1.0 { x } else { self.with_scalar(Binary::Prod, x, factor) }
    }

    pub fn select(&self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor {
        self.layer("select", arguments![condition, a, b], a)
    }

    /// `result`, with NaN wherever `source` has one.
    pub fn passing_nan(&self, source: Tensor, result: Tensor) -> Tensor {
        if !source.dtype.is_float() {
            return result;
        }
        self.select(self.unary(Unary::IsNan, source), source, result)
    }

    pub fn activation(&self, kind: ActivationType, x: Tensor) -> Tensor {
        self.require(kind, x, if kind == ActivationType::Relu { NUMBERS } else { FLOATS });
        self.layer("activation", arguments![kind, x], x)
    }

    pub fn activation_with(
        &self,
        kind: ActivationType,
        x: Tensor,
        alpha: f32,
        beta: f32,
    ) -> Tensor {
        self.require(kind, x, FLOATS);
        self.layer("activation_with", arguments![kind, x, alpha, beta], x)
    }

    pub fn identity(&self, x: Tensor) -> Tensor {
        self.layer("identity", arguments![x], x)
    }

    pub fn reshape(&self, x: Tensor, shape: &[Size]) -> Tensor {
        self.layer("reshape", arguments![x, self.sizes(shape)], Tensor { rank: shape.len(), ..x })
    }

    pub fn slice(&self, x: Tensor, starts: &[Size], sizes: &[Size], steps: &[i64]) -> Tensor {
        if x.rank == 0 {
            return x;
        }
        self.layer("slice", arguments![x, self.sizes(starts), self.sizes(sizes), steps], x)
    }

    /// Broadcasts `x`, of shape `from`, to a shape of the same rank: a slice that stands still.
    pub fn expand(&self, x: Tensor, from: &[Size], to: &[Size]) -> Tensor {
        let step = |(from, to): (&Size, &Size)| i64::from(from == to || from.fixed() != Some(1));
        let steps: Vec<_> = from.iter().zip(to).map(step).collect();
        if from == to { x } else { self.slice(x, &fixed(&vec![0; to.len()]), to, &steps) }
    }

    /// A tensor of this shape in which `x` starts after `before` elements along each axis.
    pub fn pad(
        &self,
        mode: SampleMode,
        x: Tensor,
        before: &[Size],
        shape: &[Size],
        fill: Option<Tensor>,
    ) -> Tensor {
        if x.rank == 0 {
            return x;
        }
        let starts: Vec<_> = before.iter().map(|count| count * -1).collect();
        self.layer("pad", arguments![mode, x, self.sizes(&starts), self.sizes(shape), fill], x)
    }

    /// The i32 numbers below `count`, along one of `rank` axes.
    pub fn range(&self, count: &Size, axis: usize, rank: usize) -> Tensor {
        let mut shape = fixed(&vec![1; rank]);
        shape[axis] = count.clone();
        let [range] = self.call("range", vec![self.sizes(&shape[axis..=axis])], [(DType::I32, 1)]);
        self.reshape(range, &shape)
    }

    pub fn reduce(
        &self,
        operation: ReduceOperation,
        x: Tensor,
        axes: &[usize],
        keep: bool,
    ) -> Tensor {
        self.require(
            operation,
            x,
            if operation == ReduceOperation::Avg { FLOATS } else { NUMBERS },
        );
        let rank = if keep { x.rank } else { x.rank - axes.len() };
        self.layer("reduce", arguments![operation, x, axes, keep], Tensor { rank, ..x })
    }

    pub fn softmax(&self, x: Tensor, axis: usize) -> Tensor {
        self.require(format_args!("Softmax"), x, FLOATS);
        self.layer("softmax", arguments![x, axis], x)
    }

    /// The product of operands of one rank, each perhaps transposed.
    pub fn matmul(&self, [a, b]: [Tensor; 2], transposed: [bool; 2]) -> Tensor {
        self.require(format_args!("MatrixMultiply"), a, FLOATS);
        let [a_is, b_is] = transposed
            .map(|is| if is { MatrixOperation::Transpose } else { MatrixOperation::None });
        self.layer("matmul", arguments![a, a_is, b, b_is], a)
    }
}
