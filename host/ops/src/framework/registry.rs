//! The registry of ONNX's operators.

use std::ops::Range;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tenon_plugin_api::Result;

use super::{Lowered, Lowering};

/// What decides an ONNX operator's results, and so when it can be lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Determinacy {
    /// Its results' shapes are known before it runs, so it is lowered once for each plan.
    Static,
    /// Its results' shapes depend on its data. So its lowering reads the operands, computes the
    /// results and returns them as constants, and is called in every run.
    DataDependent,
    /// Like `DataDependent`, and it is never folded or merged with an identical node.
    Random,
    /// `Static` or `Random`, as its operands say. Its lowering ends the stage if it must draw.
    SometimesRandom,
}

impl Determinacy {
    /// Whether the same operands may give other results, so that a node must not be folded or
    /// merged with an identical one.
    pub fn may_be_random(self) -> bool {
        matches!(self, Self::Random | Self::SometimesRandom)
    }
}

/// An operator of ONNX, in all its versions.
pub struct OnnxOp {
    /// Its name.
    pub name: &'static str,
    /// When it can be lowered.
    pub determinacy: Determinacy,
    /// The positions of the operands that training adjusts, such as weights and a bias.
    pub learned: Range<usize>,
    pub(crate) lower: fn(&mut Lowering) -> Result<Lowered>,
}

inventory::collect!(OnnxOp);

/// Registers ONNX operators: `onnx_ops!("Name" => lower, ...)`, where `lower` takes a
/// `&mut Lowering` and gives one value, a `Vec` of them, or an `Item`. A `Determinacy` and a colon may
/// come first. A layer adds the positions of its learned operands: `"Conv" => lower; learns 1..3`.
macro_rules! onnx_ops {
    (@learned) => { 0..0 };
    (@learned $operands:expr) => { $operands };
    ($determinacy:ident: $($name:expr => $lower:expr $(; learns $learned:expr)?),+ $(,)?) => {
        $(inventory::submit!(OnnxOp {
            name: $name,
            determinacy: Determinacy::$determinacy,
            learned: onnx_ops!(@learned $($learned)?),
            lower: |cx| cx.call($lower),
        });)+
    };
    ($($name:expr => $lower:expr $(; learns $learned:expr)?),+ $(,)?) => {
        onnx_ops!(Static: $($name => $lower $(; learns $learned)?),+);
    };
}

/// Registers rules for quantised operands: `quant_rules!(Role: Operator => rewrite, ...)`, where
/// `rewrite` takes the operator and a `&mut Rewriting`.
macro_rules! quant_rules {
    ($role:ident: $($op:ident => $rewrite:expr),+ $(,)?) => {
        $(inventory::submit!($crate::QuantRule {
            op: $op::NAME,
            role: $crate::Role::$role,
            rewrite: |cx| cx.call::<$op>($rewrite),
        });)+
    };
}

static REGISTRY: LazyLock<FxHashMap<&str, &OnnxOp>> =
    LazyLock::new(|| inventory::iter::<OnnxOp>().map(|op| (op.name, op)).collect());

/// The ONNX operator with this name. Operators with bodies belong to the host, and are not here.
pub fn onnx_operator(name: &str) -> Option<&'static OnnxOp> {
    REGISTRY.get(name).copied()
}

/// The names of all ONNX operators that are lowered, sorted.
pub fn onnx_operators() -> Vec<&'static str> {
    let mut names: Vec<_> = inventory::iter::<OnnxOp>().map(|op| op.name).collect();
    names.sort_unstable();
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_operator_is_registered_twice() {
        for names in [super::onnx_operators(), crate::core_operators()] {
            assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
        }
    }
}
