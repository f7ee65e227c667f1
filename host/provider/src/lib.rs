//! Tenon as an execution provider, which stock ONNX Runtime loads as a plugin.
//!
//! ONNX Runtime shows it a graph. `support` says which nodes Tenon takes, `groups` gathers them into
//! subgraphs, `translate` imports each of those, and `subgraph` runs it as one of ONNX Runtime's
//! nodes. `factory` and `provider` are the functions that ONNX Runtime calls.

mod factory;
mod groups;
mod installation;
mod operators;
mod options;
mod ort;
mod provider;
mod subgraph;
mod support;
mod translate;

use std::ffi::CStr;

use tenon_cpu as _;

/// The name by which programs choose the provider. `tenon/provider.py` has it too.
const NAME: &CStr = c"TenonExecutionProvider";
