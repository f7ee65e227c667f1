//! Writes a source project into a folder, and builds it there.

use std::io::{self, Write};
use std::path::{Component, Path};
use std::process::Command;
use std::{fs, result};

use serde::{Deserialize, Serialize};
use tenon_plugin_api::abi::Project;
use tenon_plugin_api::{Result, ensure};

use crate::files::{FileError, in_file, write_atomically};

/// The file that marks a folder as written by `emit`.
const RECORD: &str = ".tenon-emit.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    files: Vec<String>,
}

/// Why a project could not be written or built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EmitError {
    /// A file or the folder could not be written.
    #[error(transparent)]
    File(#[from] FileError),
    /// A build command could not start, or failed.
    #[error("building with `{command}` failed: {reason}")]
    Build {
        /// The command.
        command: String,
        /// What happened.
        reason: String,
    },
}

/// Writes a project into a folder that is new, empty, or was written by this function. In the last
/// case the earlier project's files are replaced, and any others are left.
pub fn write_project(project: &Project, folder: &Path) -> result::Result<(), EmitError> {
    let earlier = in_file(folder, || claim(folder))?;
    let files: Vec<_> = project.files.iter().map(|file| file.path.to_string()).collect();
    let is_inside =
        |path: &&String| Path::new(path).components().all(|c| matches!(c, Component::Normal(_)));
    for stale in
        earlier.iter().filter(is_inside).map(|path| folder.join(path)).filter(|p| p.exists())
    {
        in_file(&stale, || Ok(fs::remove_file(&stale)?))?;
    }
    // The record comes first, so that a folder which is left half written can be written again.
    let record = Record { version: VERSION, files };
    write_atomically(&folder.join(RECORD), |out| Ok(serde_json::to_writer(out, &record)?))?;
    for file in &project.files {
        let path = folder.join(&*file.path);
        in_file(&path, || Ok(fs::create_dir_all(path.parent().unwrap_or(folder))?))?;
        write_atomically(&path, |out| Ok(out.write_all(&file.contents)?))?;
    }
    Ok(())
}

/// Makes the folder if need be, and lists the files of the project that is in it.
fn claim(folder: &Path) -> Result<Vec<String>> {
    fs::create_dir_all(folder)?;
    if fs::read_dir(folder)?.next().is_none() {
        return Ok(Vec::new());
    }
    let record = folder.join(RECORD);
    ensure!(record.is_file(), "the folder is not empty, and `tenon emit` did not write it");
    let Record { version, files } = serde_json::from_slice(&fs::read(record)?)?;
    ensure!(version == VERSION, "a newer Tenon wrote this folder");
    Ok(files)
}

/// Runs a project's build commands in its folder. What they print goes to standard error.
pub fn build_project(project: &Project, folder: &Path) -> result::Result<(), EmitError> {
    for words in &project.build {
        let words: Vec<_> = words.iter().map(|word| word.as_str()).collect();
        let Some((program, arguments)) = words.split_first() else { continue };
        tracing::info!("{}", words.join(" "));
        let failed = |reason| EmitError::Build { command: words.join(" "), reason };
        let mut command = Command::new(program);
        let status = command.args(arguments).current_dir(folder).stdout(io::stderr()).status();
        let status = status.map_err(|error| failed(error.to_string()))?;
        if !status.success() {
            return Err(failed(status.to_string()));
        }
    }
    Ok(())
}
