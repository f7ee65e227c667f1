//! Packs: a plugin's files in one zip archive, and their installation into the user's data folder.
//!
//! `plugins/NAME` is then a [`Store`], whose `plugin.toml` is the link into the current version.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenon_formats::disk::{files_in, in_file, open_regular, refuse_input, write_atomically};
use tenon_plugin_api::{bail, ensure, error};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::files::is_inside;
use crate::store::Store;
use crate::{Error, Home, Kind, Manifest, Need, Plugin, Result, Services, Source, needs};

/// The entry that says what a pack is.
const LABEL: &str = "tenon-pack.json";
const FORMAT: u32 = 1;

/// What travels with the manifest and the library, if it is beside them.
const PAPERS: [&str; 4] = ["README.md", "LICENSE", "LICENSE.md", "NOTICE"];

const MAX_FILES: usize = 4096;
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

/// How an archive holds a file: a program stays one.
pub(crate) fn options_for(path: &Path) -> io::Result<SimpleFileOptions> {
    let metadata = fs::metadata(path)?;
    let options = SimpleFileOptions::default().large_file(metadata.len() >= u32::MAX.into());
    Ok(options.unix_permissions(mode_like(metadata.permissions().mode())))
}

fn mode_like(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o644 } else { 0o755 }
}

impl Plugin {
    /// The name and the path of each file that a pack holds, after checking that the plugin loads.
    pub(crate) fn contents(&self) -> Result<BTreeMap<String, PathBuf>> {
        self.manifest()?;
        let Source::File(manifest) = self.source() else {
            return Err(self.cannot_load("it is built in"));
        };
        let (library, files) = (self.library()?, self.files());
        let mut contents =
            BTreeMap::from_iter(files.iter().map(|(name, path)| (name.into(), path)));
        in_file(manifest, || {
            if let Some((name, _)) = contents.iter().find(|(_, path)| !path.is_file()) {
                bail!("`plugin.files` lists {name}, which is no file beside it");
            }
            ensure!(
                contents.len() + PAPERS.len() + 3 <= MAX_FILES,
                "`plugin.files` lists too many files"
            );
            needs::check(&library, &files)
        })?;
        self.try_loading()?;
        let papers = PAPERS.map(|name| manifest.with_file_name(name));
        for path in papers.into_iter().filter(|path| path.is_file()).chain([library]) {
            contents.insert(path.file_name().unwrap_or_default().to_string_lossy().into(), path);
        }
        contents.insert(Manifest::FILE.into(), manifest.clone());
        Ok(contents)
    }

    /// Writes a pack of the manifest, the library and the further files.
    pub fn pack(&self, output: &Path) -> Result<()> {
        let contents = self.contents()?;
        refuse_input(output, contents.values())?;
        Ok(write_atomically(output, |file| {
            let mut archive = ZipWriter::new(file);
            archive.start_file(LABEL, SimpleFileOptions::default())?;
            archive
                .write_all(&serde_json::to_vec(&Label { format: FORMAT, platform: platform() })?)?;
            for (name, path) in &contents {
                archive.start_file(name, options_for(path)?)?;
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
            if let Some((name, _)) = plugin.files().iter().find(|(_, path)| !path.is_file()) {
                bail!("its file {name} is missing");
            }
            plugin.try_loading()?;

            let folder = self.plugins().join(plugin.name());
            let copy = |version: &Path, _: &Path| {
                for name in files_in(trial.path())? {
                    let to = version.join(&name);
                    fs::create_dir_all(to.with_file_name(""))?;
                    fs::copy(trial.path().join(name), &to)?;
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

/// Writes a pack's files into a folder. Each is a plain file whose path leads down from there.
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
        let is_plain = entry.is_file() && is_inside(&name);
        ensure!(is_plain, "{name:?} is not a plain file in the plugin's folder");
        let Some(left) = room.checked_sub(size) else { bail!("it unpacks to more than 4 GiB") };
        room = left;
        let (path, mode) = (folder.join(&name), mode_like(entry.unix_mode().unwrap_or(0)));
        let create = |()| File::options().write(true).create_new(true).mode(mode).open(&path);
        let copy = |mut file| io::copy(&mut entry.take(size + 1), &mut file);
        let copied = fs::create_dir_all(path.with_file_name("")).and_then(create).and_then(copy);
        let copied = copied.map_err(|why| error!("{name:?}: {why}"))?;
        ensure!(copied == size, "{name:?} does not have the size that it claims");
    }
    Ok(())
}
