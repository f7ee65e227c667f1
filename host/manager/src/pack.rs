//! Packs: a plugin's files in one zip archive, and their installation into the user's data folder.
//!
//! `plugins/NAME` is then a [`Store`], whose `plugin.toml` is the link into the current version.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tenon_formats::disk::{in_file, open_regular, refuse_input, write_atomically};
use tenon_plugin_api::{bail, ensure, error};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::store::Store;
use crate::{Error, Home, Kind, Manifest, Need, Plugin, Result, Services, Source};

/// The entry that says what a pack is.
const LABEL: &str = "tenon-pack.json";
const FORMAT: u32 = 1;

/// What travels with the manifest and the library, if it is beside them.
const PAPERS: [&str; 4] = ["README.md", "LICENSE", "LICENSE.md", "NOTICE"];

const MAX_FILES: usize = 64;
const MAX_UNPACKED_BYTES: u64 = 4 << 30;

#[derive(Deserialize, Serialize)]
struct Label {
    format: u32,
    #[serde(default)]
    platform: String,
}

fn platform() -> String {
    format!("{ARCH}-{OS}")
}

impl Plugin {
    /// Writes a pack of the manifest and the library, after checking that they load.
    pub fn pack(&self, output: &Path) -> Result<()> {
        self.try_loading()?;
        let (library, Source::File(manifest)) = (self.library()?, self.source()) else {
            return Err(self.cannot_load("it is built in"));
        };
        let papers = PAPERS.map(|name| manifest.with_file_name(name));
        let others = papers.iter().filter(|path| path.is_file()).chain([&library]);
        refuse_input(output, others.clone().chain([manifest]))?;
        let named =
            others.map(|path| (path.file_name().unwrap_or_default().to_string_lossy(), path));
        Ok(write_atomically(output, |file| {
            let (mut archive, options) = (ZipWriter::new(file), SimpleFileOptions::default());
            archive.start_file(LABEL, options)?;
            archive
                .write_all(&serde_json::to_vec(&Label { format: FORMAT, platform: platform() })?)?;
            for (name, path) in named.chain([(Manifest::FILE.into(), manifest)]) {
                archive.start_file(name, options)?;
                io::copy(&mut File::open(path)?, &mut archive)?;
            }
            archive.finish()?;
            Ok(())
        })?)
    }

    /// Loads it in a child process. A backend needs no runtime for that.
    fn try_loading(&self) -> Result<()> {
        let plugin = self.clone().isolated(self.isolate.unwrap_or_default());
        match self.manifest()?.plugin.kind {
            Kind::Backend => plugin.load(&[], &Services::new(1), Need::Inspect).map(drop),
            Kind::Operators => plugin.operators().map(drop),
        }
    }
}

impl Home {
    /// Installs a pack in place of any other version of its plugin. Nothing changes unless the pack
    /// is whole and its plugin loads.
    pub fn install(&self, pack: &Path) -> Result<Plugin> {
        let folder = in_file(pack, || {
            let trial = tempfile::tempdir()?;
            unpack(pack, trial.path())?;
            let plugin = Plugin::at(trial.path(), self);
            let library = plugin.library().ok().and_then(|it| it.parent().map(Path::to_owned));
            plugin.manifest()?;
            ensure!(library == Some(trial.path().canonicalize()?), "its library is missing");
            plugin.try_loading()?;

            let folder = self.plugins().join(plugin.name());
            let copy = |version: &Path, _: &Path| {
                for entry in fs::read_dir(&trial)? {
                    let (from, to) = entry.map(|it| (it.path(), version.join(it.file_name())))?;
                    fs::copy(from, &to)?;
                    File::open(to)?.sync_all()?;
                }
                Ok(version.join(Manifest::FILE))
            };
            let link = folder.join(Manifest::FILE);
            let installed = Store::lock(&folder).and_then(|store| store.replace(&link, copy));
            installed.map_err(|why| error!("cannot install it as {}: {why}", link.display()))?;
            Ok(folder)
        })?;
        Ok(Plugin::at(&folder, self))
    }

    /// Undoes [`install`](Self::install). The plugin's runtime and cache stay.
    pub fn remove(&self, name: &str) -> Result<()> {
        let failed = |reason: String| Error::Remove { plugin: name.into(), reason };
        let folder = self.plugins().join(name.to_lowercase());
        let link = folder.join(Manifest::FILE);
        if name.contains(['/', '.']) || !link.is_symlink() {
            let plugins = self.plugins();
            return Err(failed(format!("no pack installed it in {}", plugins.display())));
        }
        let remove = |_locked| fs::remove_file(&link).and_then(|()| fs::remove_dir_all(&folder));
        Store::lock(&folder).and_then(remove).map_err(|why| failed(why.to_string()))
    }
}

/// Writes a pack's files into a folder. Each is a plain file with a plain name.
fn unpack(pack: &Path, folder: &Path) -> tenon_plugin_api::Result<()> {
    let foreign = |why| error!("is cut short, or not from `tenon plugin pack` ({why})");
    let mut archive = ZipArchive::new(BufReader::new(open_regular(pack)?)).map_err(foreign)?;
    let label = archive.by_name(LABEL).map_err(foreign)?.take(1 << 16);
    let Label { format, platform: built_for } = serde_json::from_reader(label)?;
    ensure!(format == FORMAT, "its format is {format}, and this Tenon reads format {FORMAT}");
    ensure!(built_for == platform(), "it is for {built_for:?}, and this is {}", platform());
    ensure!(archive.len() <= MAX_FILES, "it has more than {MAX_FILES} files");
    let mut room = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let (name, size) = (entry.name()?.into_owned(), entry.size());
        let is_plain = entry.is_file() && !name.starts_with('.') && !name.contains(['/', '\\']);
        ensure!(is_plain, "{name:?} is not a plain file in the plugin's folder");
        let Some(left) = room.checked_sub(size) else { bail!("it unpacks to more than 4 GiB") };
        room = left;
        let copy = |mut file| io::copy(&mut entry.take(size + 1), &mut file);
        let copied = File::create_new(folder.join(&name)).and_then(copy);
        let copied = copied.map_err(|why| error!("{name:?}: {why}"))?;
        ensure!(copied == size, "{name:?} does not have the size that it claims");
    }
    Ok(())
}
