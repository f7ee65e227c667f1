//! Opens a plugin's library and checks it against the host's ABI. Libraries are never unloaded.

use std::path::Path;

use abi_stable::library::{LibraryError, lib_header_from_path};
use tenon_plugin_api::abi::{self, CreateBackend, PluginRef};
use tenon_plugin_api::{Error, Result};

use crate::c_backend::{self, Table};

/// Makes an instance of the backend in a library, which may be in Rust or in C.
pub(crate) fn create(path: &Path, config: &abi::Config, host: abi::Host) -> Result<abi::Backend> {
    match Table::open(path)? {
        Some(table) => c_backend::create(table, config, host),
        None => abi::result(open(path).map_err(Error::new)?(config, host)),
    }
}

/// The entry point of a library in Rust, or the reason why it is not a plugin for this host.
fn open(path: &Path) -> Result<CreateBackend, String> {
    let file = path.display();
    // `RootModule::load_from_file` would give back the first library that was ever loaded.
    let root = lib_header_from_path(path).and_then(|header| header.init_root_module::<PluginRef>());
    root.map(|root| root.create_backend()).map_err(|error| match error {
        LibraryError::GetSymbolError { .. } => {
            format!("{file} is not a Tenon plugin: it calls neither `export_backend!` nor `TENON_EXPORT_BACKEND`")
        }
        LibraryError::IncompatibleVersionNumber { expected_version, actual_version, .. } => {
            let host = expected_version.major;
            format!("{file} was built for ABI {}, and this Tenon has {host}", actual_version.major)
        }
        other => {
            tracing::debug!("{file}: {other}");
            format!("{file} was built against a plugin API with other types: rebuild it")
        }
    })
}
