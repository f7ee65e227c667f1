//! The further files that a plugin's manifest lists.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{self, Deserializer};

/// Files of one plugin, which go wherever its library goes.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// The folder of the manifest.
    pub folder: PathBuf,
    /// The path of each inside it.
    pub names: Vec<String>,
}

impl Files {
    /// Each one's name, and where it is.
    pub fn iter(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        self.names.iter().map(|name| (&**name, self.folder.join(name)))
    }
}

/// Whether a path leads down from a folder, through nothing hidden.
pub(crate) fn is_inside(path: &str) -> bool {
    let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.');
    path.split('/').all(is_plain)
        && !path.contains(['\\', ':', ','])
        && !path.contains(char::is_control)
}

/// Reads a list of such paths.
pub(crate) fn inner_paths<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let mut paths = Vec::<String>::deserialize(from)?;
    if let Some(path) = paths.iter().find(|path| !is_inside(path)) {
        return Err(de::Error::custom(format_args!(
            "{path:?} is not a path inside the plugin's folder, such as \"lib/libacme.so\""
        )));
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// Whether a file's name is that of a shared library, with or without a version.
pub fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".so") || name.contains(".so.")
}
