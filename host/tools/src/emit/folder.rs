//! Writes a source project into a folder, and builds it there.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use tenon_formats::Metadata;
use tenon_ir::Graph;
use tenon_manager::{Backend, Files, Operator};
use tenon_plugin_api::abi::{Blob, File, Project};
use tenon_plugin_api::{Result, ensure, error};

/// The file in a project that holds the model's metadata.
const METADATA: &str = "metadata.json";

/// Adds what a model says about itself to its project, if that is anything.
pub fn with_metadata(mut project: Project, metadata: &Metadata) -> Result<Project> {
    if metadata.is_empty() || project.files.iter().any(|file| file.path == METADATA) {
        return Ok(project);
    }
    let contents = Blob::new(serde_json::to_string_pretty(metadata)? + "\n");
    project.files.push(File { path: METADATA.into(), contents });
    Ok(project)
}

/// Adds the further files of the backend's plugin, and of each operator plugin whose library the project
/// holds.
pub(super) fn with_plugin_files(
    mut project: Project,
    model: &Graph,
    backend: &Backend,
) -> Result<Project> {
    let is_held = |operator: &&Operator| {
        project
            .files
            .iter()
            .any(|file| operator.library().file_name() == Some((*file.path).as_ref()))
    };
    let operators =
        model.with_bodies().flat_map(Graph::nodes).filter_map(Operator::of).filter(is_held);
    let lists = operators.map(Operator::files).chain([backend.files()]);
    for (name, path) in BTreeSet::from_iter(lists.flat_map(Files::iter)) {
        let contents =
            fs::read(&path).map_err(|why| error!("cannot read {}: {why}", path.display()))?;
        match project.files.iter().find(|file| file.path == name) {
            Some(file) => ensure!(
                *file.contents == contents,
                "the project has another {name} than {}",
                path.display()
            ),
            None => project.files.push(File { path: name.into(), contents: Blob::new(contents) }),
        }
    }
    Ok(project)
}

/// Writes a project's files into a folder that holds nothing of the user's.
pub fn write_project(project: &Project, folder: &Path) -> Result<()> {
    for file in &project.files {
        let path = folder.join(&*file.path);
        let written = fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, &*file.contents));
        written.map_err(|why| error!("{}: {why}", file.path))?;
    }
    Ok(())
}

/// Runs a project's build commands in its folder. What they print goes to standard error.
pub fn build_project(project: &Project, folder: &Path) -> Result<()> {
    for words in &project.build {
        let words: Vec<_> = words.iter().map(|word| word.as_str()).collect();
        let Some((program, arguments)) = words.split_first() else { continue };
        let line = words.join(" ");
        tracing::info!("{line}");
        let mut command = Command::new(program);
        let status = command.args(arguments).current_dir(folder).stdout(io::stderr()).status();
        let status = status.map_err(|why| error!("building with `{line}` failed: {why}"))?;
        ensure!(status.success(), "building with `{line}` failed: {status}");
    }
    Ok(())
}
