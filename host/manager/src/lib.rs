//! The plugin manager: finds manifests, loads libraries when they are needed, and lends plugins
//! the host's services.
//!
//! ```no_run
//! use tenon_manager::{Need, Registry, Services};
//!
//! let registry = Registry::discover(&["my-plugins".into()])?;
//! for backend in registry.backends(None, &[], &Services::new(4), Need::Run)? {
//!     println!("{}", backend.name());
//! }
//! # Ok::<(), tenon_manager::Error>(())
//! ```

mod backend;
mod c;
mod c_backend;
mod device;
mod device_trial;
mod error;
mod executable;
mod files;
mod fragment;
mod home;
mod isolation;
mod lent_pool;
mod library;
mod manifest;
mod needs;
mod operators;
mod options;
mod pack;
mod packed;
mod plugin;
mod pool;
mod processor;
mod program;
mod registry;
mod saved;
mod services;
mod setup;
mod store;
mod strays;
mod template;
mod wheel;

pub use backend::Backend;
pub use device::{Allocation, DeviceTable, Stream};
pub use error::{CallError, CallErrorKind, Error, Result};
pub use executable::Executable;
pub use files::{Files, is_library};
pub use fragment::Fragment;
pub use home::Home;
pub use isolation::{Isolate, serve_if_child};
pub use lent_pool::{LentPool, lend_pool};
pub use manifest::{Build, Checks, Device, Identity, Isolation, Kind, Manifest, Placement};
pub use manifest::{Precision, Runtime};
pub use operators::{Example, Instance, Operator, OperatorSpec};
pub use options::{OptionSpec, OptionType};
pub use plugin::{Need, Plugin, Source, library_file};
pub use processor::processor;
pub use program::set_program;
pub use registry::{Registry, set_environment_folders};
pub use saved::is_saved_code;
pub use services::Services;
pub use setup::RuntimeState;
pub use template::Template;

/// The name of the host's own backend, which no plugin may take.
pub const REFERENCE: &str = "reference";
