//! The source of the plugin API, which each Rust project gets a copy of, so that it builds anywhere.

use include_dir::{Dir, include_dir};
use tenon_plugin_api::{Result, error};
use toml::Table;

static API: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../plugin-api");
const WORKSPACE: &str = include_str!("../../../../Cargo.toml");
const LOCK: &str = include_str!("../../../../Cargo.lock");

/// The copy's folder in a project.
const FOLDER: &str = "tenon-plugin-api";

/// The files of the copy, and a lock file with the versions that Tenon itself was built with.
pub fn api_files() -> Result<Vec<(String, String)>> {
    let (mut files, mut folders) = (vec![("Cargo.lock".into(), LOCK.into())], vec![&API]);
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        for file in folder.files() {
            let (path, text) = (file.path().display(), str::from_utf8(file.contents())?);
            let text = if file.path() == "Cargo.toml" { stand_alone(text)? } else { text.into() };
            files.push((format!("{FOLDER}/{path}"), text));
        }
    }
    Ok(files)
}

/// A member's `Cargo.toml`, with what it inherits from the workspace written out.
fn stand_alone(member: &str) -> Result<String> {
    let (mut member, root): (Table, Table) = (member.parse()?, WORKSPACE.parse()?);
    let workspace = &root["workspace"];
    for section in ["package", "dependencies", "dev-dependencies"] {
        let table = member[section].as_table_mut().ok_or_else(|| error!("no [{section}]"))?;
        for (key, value) in table.iter_mut().filter(|(_, it)| it.get("workspace").is_some()) {
            let inherited = workspace[section.trim_start_matches("dev-")][key].clone();
            *value = match value.get("optional") {
                Some(_) => Table::from_iter([
                    ("version".into(), inherited),
                    ("optional".into(), true.into()),
                ])
                .into(),
                None => inherited,
            };
        }
    }
    member["lints"] = workspace["lints"].clone();
    Ok(toml::to_string(&member)?)
}
