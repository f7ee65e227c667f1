//! Each operator's types, decomposition, plain kernel and lowering from ONNX.
//!
//! A *core* operator is a struct in [`tenon_plugin_api::ops`] that implements [`Op`] here. An
//! *ONNX* operator is a function that [lowers](Lowering) one node of a model to core operators.
//! Both register next to their code, so no list of all operators exists.
//!
//! ```
//! use tenon_ir::{DType, Graph, Tensor, TensorType};
//! use tenon_ops::{Builder, evaluate_graph};
//! use tenon_plugin_api::ops::Relu;
//!
//! # fn main() -> tenon_plugin_api::Result<()> {
//! let mut graph = Graph::normal();
//! let x = graph.add_input("x", TensorType::new(DType::F32, [2]));
//! let y = Builder::new(&mut graph, Default::default()).apply(Relu, &[x])?;
//! graph.add_output("y", y);
//!
//! let outputs = evaluate_graph(&graph, &[Tensor::new([2], &[-1f32, 2.])?])?;
//! assert_eq!(outputs[0].to_vec::<f32>()?, [0., 2.]);
//! # Ok(())
//! # }
//! ```

#[macro_use]
mod framework;

mod attention;
mod container;
mod elementwise;
mod experimental;
mod generation;
mod indexing;
mod linear;
mod microsoft;
mod movement;
mod normalization;
mod quantization;
mod recurrent;
mod reduction;
mod sampling;
mod selection;
mod signal;
mod statistics;
mod window;

pub use framework::{AnyOp, Export, Kind, Op, core_operators, decode};
pub use framework::{
    Arrangement, Declared, Definition, arrange, define, definition, hinted_operator, operator,
};
pub use framework::{Builder, View, ViewMut, check_constants, elements, infer_types};
pub use framework::{Dependence, Recheck, listed_sizes, may_hold_sizes, whole_numbers};
pub use framework::{
    Determinacy, Item, Lowered, Lowering, OnnxOp, Sequence, Values, onnx_operator, onnx_operators,
};
pub use framework::{
    evaluate_graph, evaluate_node, evaluate_onnx_node, lower_on_constants, permute, recipe,
};
pub use quantization::blocks::{BlockTable, packed_form};
pub use quantization::rewriting::Rewriting;
pub use quantization::rules::{CustomRule, QuantRule, Role, is_elementwise, quant_rule};
pub use quantization::types::{AffineType, Quantized};

/// The versions of ONNX's default domain that are lowered.
pub const OPSETS: std::ops::RangeInclusive<u32> = 1..=29;
