//! Opens a plugin's library and checks it against the host's ABI. Libraries are never unloaded.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use abi_stable::library::{LibraryError, lib_header_from_path};
use tenon_plugin_api::abi::{CreateBackend, PluginRef};

/// The library's entry point, or the reason why it is not a plugin for this host.
pub(crate) fn open(path: &Path) -> Result<CreateBackend, String> {
    let file = path.display();
    if is_cut_short(path).unwrap_or(false) {
        return Err(format!("{file} is cut short"));
    }
    // `RootModule::load_from_file` would give back the first library that was ever loaded.
    let root = lib_header_from_path(path).and_then(|header| header.init_root_module::<PluginRef>());
    root.map(|root| root.create_backend()).map_err(|error| match error {
        LibraryError::OpenError { err, .. } => format!("not a library that loads here: {err}"),
        LibraryError::GetSymbolError { .. } => {
            format!("{file} is not a Tenon plugin: it does not call `export_backend!`")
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

/// Whether a 64-bit ELF file ends before its section table, as after an interrupted copy. The
/// system's loader would map the missing part and end the process with a bus error.
pub(crate) fn is_cut_short(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut words = [[0; 8]; 8];
    file.read_exact(words.as_flattened_mut())?;
    let section_table = u64::from_le_bytes(words[5]);
    Ok(words[0].starts_with(b"\x7fELF\x02\x01") && file.metadata()?.len() <= section_table)
}
