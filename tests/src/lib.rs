//! What the tests across plugins share: the built programs, and places to run them.

mod backends;
mod built;
mod case;
mod interpreter;
mod models;
mod mutation;
mod oracle;
mod plugins;
mod processor;
mod region;
mod sandbox;
pub mod simulator;

pub use backends::{CPU_PATHS, CpuPath, cpu_paths, dnnl, strictly_dnnl};
pub use built::{benchmark_python, libraries, library, repository, tenon_binary, test_python};
pub use case::{Case, Named};
pub use interpreter::Interpreter;
pub use models::{in_target, model, nodes_on, operator_cases, tally, zoo_model};
pub use mutation::mutate;
pub use oracle::onnx_runtime_outputs;
pub use plugins::{custom_text, example_manifest, mix_manifest, with_mix, with_project};
pub use processor::processor_has;
pub use region::RegionBuilder;
pub use sandbox::{Sandbox, bundled_registry, failure, note, printed, tenon, with_cargo};
use tenon_cpu as _;
