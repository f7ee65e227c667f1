//! What operators are written against.

#[macro_use]
mod checks;
#[macro_use]
mod number;
#[macro_use]
mod op;
#[macro_use]
mod registry;

mod builder;
mod custom;
mod early;
mod evaluate;
mod export;
#[cfg(test)]
mod hostile;
mod item;
mod lowering;
mod recheck;
pub(crate) mod shape;
mod size_arithmetic;
mod temporary;
#[cfg(test)]
pub(crate) mod testing;
mod typing;
mod values;
mod view;
mod walk;

pub use builder::Builder;
pub use checks::check_constants;
pub use custom::{
    Arrangement, Declared, Definition, arrange, define, definition, hinted_operator, operator,
};
pub use evaluate::{
    evaluate_graph, evaluate_node, evaluate_onnx_node, lower_on_constants, permute, recipe,
};
pub use export::Export;
pub use item::{Item, Sequence};
pub use lowering::{Lowered, Lowering};
pub use op::{AnyOp, Kind, Op, core_operators, decode};
pub use recheck::Recheck;
pub use registry::{Determinacy, OnnxOp, onnx_operator, onnx_operators};
pub use size_arithmetic::{listed_sizes, may_hold_sizes, whole_numbers};
pub use typing::infer_types;
pub use values::{Dependence, Values};
pub use view::{View, ViewMut, elements};

/// Everything that an operator's file needs.
#[allow(unused_imports)]
pub(crate) mod prelude {
    pub(crate) use tenon_ir::{Node, Size, Tensor, TensorType, ValueId};
    pub(crate) use tenon_plugin_api::ops::*;
    pub(crate) use tenon_plugin_api::{Attrs, DType, Element, Operator, Result};
    pub(crate) use tenon_plugin_api::{bail, ensure, error};

    pub(crate) use super::builder::{scalar, tabulate};
    pub(crate) use super::checks::ConstantCheck;
    pub(crate) use super::number::{Float, Number};
    pub(crate) use super::op::CoreOp;
    pub(crate) use super::shape::Shape;
    pub(crate) use super::temporary::Temporary;
    pub(crate) use super::walk::{copy_strided, for_each_row};
    pub(crate) use super::{AnyOp, Determinacy, OnnxOp, elements, shape};
    pub(crate) use super::{Builder, Export, Item, Kind, Lowering, Op, View, ViewMut};
    pub(crate) use crate::{AffineType, Quantized, Rewriting};
}
