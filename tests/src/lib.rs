//! What the tests across plugins share: the built programs, and places to run them.

mod built;
mod interpreter;
mod models;
mod mutation;
mod processor;
mod region;
mod sandbox;

use tenon_cpu as _;

pub use built::{libraries, library, repository, tenon_binary, test_python};
pub use interpreter::Interpreter;
pub use models::{model, operator_cases, zoo_model};
pub use mutation::mutate;
pub use processor::processor_has;
pub use region::RegionBuilder;
pub use sandbox::{Sandbox, bundled_registry, failure, printed, tenon, with_cargo};
