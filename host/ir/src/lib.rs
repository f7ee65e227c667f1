//! Tenon's graph: tensors, types, nodes, a verifier and a structural equality.
//!
//! One [`Graph`] type has two forms. The *general* form is what import gives: ONNX's operators at
//! the model's own opset, with free dimensions. The *normal* form is what specialising gives: core
//! operators, on values whose every axis has a [`Size`].
//!
//! ```
//! use tenon_ir::{DType, Graph, Node, TensorType};
//!
//! let ty = TensorType::new(DType::F32, [2, 3]);
//! let mut graph = Graph::normal();
//! let x = graph.add_input("x", ty.clone());
//! let y = graph.add_value("y", ty);
//! graph.push(Node::new("Relu", [x], [y]));
//! graph.add_output("y", y);
//! assert!(tenon_ir::verify(&graph).is_ok());
//! ```

mod equal;
mod graph;
mod ids;
mod narrow;
mod nest;
mod node;
mod pool;
mod prune;
mod resident;
mod tensor;
pub mod text;
mod types;
mod verify;

pub use equal::structurally_equal;
pub use graph::{Def, Graph, Value};
pub use ids::{Id, NodeId, Table, ValueId};
pub use nest::{Inliner, Nest};
pub use node::{Body, Node, Origin};
pub use pool::{Block, Loan, Pool, TensorPool};
pub use resident::{DeviceBytes, FetchFailure};
pub use tenon_plugin_api::sizes::{Size, Symbols};
pub use tenon_plugin_api::{Attr, Attrs, DType, Element, Layout};
pub use tensor::{PackedTensor, ResidentTensor, Tensor};
pub use types::{Dim, MAX_RANK, MAX_TENSOR_BYTES, SymbolicType, TensorType, Type};
pub use verify::{Faults, MAX_NESTING, verify};

/// A name from a model. It may be any text.
pub type Name = std::sync::Arc<str>;
