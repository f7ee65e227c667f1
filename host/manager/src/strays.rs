//! Finds the files in plugin folders that look like parts of a plugin, and that discovery passes over.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Manifest, Registry, Source, is_library};

/// How many folders deep it looks.
const DEPTH: usize = 3;

impl Registry {
    /// A message for each library that has no manifest, and each manifest that is not read.
    pub fn strays(&self) -> Vec<String> {
        let mut known = Vec::new();
        for plugin in self.plugins() {
            let Source::File(manifest) = plugin.source() else { continue };
            let files = plugin.files();
            known.extend(files.iter().map(|(_, path)| path).chain(plugin.library()));
            known.push(manifest.clone());
        }
        let mut messages = Vec::new();
        self.searched().iter().for_each(|folder| look(folder, DEPTH, &known, &mut messages));
        messages
    }
}

fn look(folder: &Path, depth: usize, known: &[PathBuf], messages: &mut Vec<String>) {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()));
    paths.retain(|path| {
        !known.contains(path)
            && !path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    let is_manifest = |path: &Path| {
        path.extension().is_some_and(|suffix| suffix == "toml")
            && tenon_formats::read_toml(path)
                .is_ok_and(|text| Manifest::salvage_name(&text).is_some())
    };
    // A misplaced manifest explains the libraries beside it.
    let is_explained = paths.iter().any(|path| is_manifest(path));
    // The folders inside one plugin's own are its author's business.
    let is_read = |folder: &Path| {
        folder.join(Manifest::FILE).canonicalize().is_ok_and(|it| known.contains(&it))
    };
    for path in &paths {
        let shown = path.display();
        if path.is_dir() && depth > 1 && !is_read(path) && !is_read(folder) {
            look(path, depth - 1, known, messages);
        } else if is_manifest(path) {
            messages.push(format!(
                "{shown} is not read: a manifest lies in a plugin folder itself, or is the `{}` of a \
                 folder in that",
                Manifest::FILE
            ));
        } else if is_library(path) && !is_explained {
            messages.push(format!("{shown} is not used: no manifest beside it names it"));
        }
    }
}
