//! Makes sure that the libraries which a plugin needs from its own folder travel with it.

use std::fs;
use std::path::{Component, Path, PathBuf};

use goblin::elf::Elf;
use tenon_plugin_api::{Result, bail, ensure, error};

use crate::{Files, is_library};

/// Fails if the library, or one that the manifest lists, needs another from the plugin's folder that is
/// not listed or that it would not find once it is moved.
pub fn check(library: &Path, files: &Files) -> Result<()> {
    let own = (library.file_name().unwrap_or_default().to_string_lossy(), library.to_owned());
    let listed = files.iter().filter(|(_, path)| is_library(path));
    for (name, path) in [own].into_iter().chain(listed.map(|(name, path)| (name.into(), path))) {
        let bytes = fs::read(&path).map_err(|why| error!("{}: {why}", path.display()))?;
        let Ok(elf) = Elf::parse(&bytes) else { continue };
        let origin = Path::new(&*name).with_file_name("");
        let searched =
            Vec::from_iter(elf.runpaths.iter().chain(&elf.rpaths).flat_map(|it| it.split(':')));
        let from_origin = |folder: &&str| {
            let rest = folder.strip_prefix("$ORIGIN").or(folder.strip_prefix("${ORIGIN}"))?;
            Some(normal(&origin.join(rest.trim_start_matches('/'))))
        };
        let reached = Vec::from_iter(searched.iter().filter_map(from_origin));
        let absolute =
            searched.iter().filter_map(|it| Path::new(it).strip_prefix(&files.folder).ok());
        let listed = files.names.iter().map(|name| Path::new(name).with_file_name(""));
        let folders = reached
            .iter()
            .cloned()
            .chain([origin.clone()])
            .chain(absolute.map(normal))
            .chain(listed);
        let folders = Vec::from_iter(folders);
        for needed in &elf.libraries {
            let mut places = folders.iter().map(|folder| (folder, folder.join(needed)));
            let Some((folder, place)) = places.find(|it| files.folder.join(&it.1).exists()) else {
                continue;
            };
            let shown = place.display();
            if !files.names.iter().any(|listed| place == Path::new(listed)) {
                bail!(
                    "{name} needs {shown}, which is not listed: add it to `plugin.files` in the manifest"
                );
            }
            ensure!(
                reached.contains(folder),
                "{name} needs {shown}, and would not find it once installed: link it with a run path \
                 that starts with $ORIGIN, as in -Wl,-rpath,'$ORIGIN'"
            );
        }
    }
    Ok(())
}

/// A relative path with no `.`, and no `..` but at its start.
fn normal(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components().filter(|&part| part != Component::CurDir) {
        match (part, parts.last()) {
            (Component::ParentDir, Some(Component::Normal(_))) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}
