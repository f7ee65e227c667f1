//! The workspace: a cache of stages by the content of what they depend on, the plans, and the report.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_formats::disk::{
    FileError, files_in, hash_file, in_file, lock_folder, open_regular, write_atomically,
};
use tenon_ir::{Graph, Tensor, text};
use tenon_plugin_api::Result;

use crate::report::Report;

/// The last file of a cached stage.
const RECORD: &str = "stage.json";
/// How the folder of a stage that is still being made is named.
const DRAFT: &str = "draft-";
const REPORTS: [&str; 2] = ["report.json", "report.html"];

/// A hash of contents.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Key(String);

impl Key {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::finish(blake3::Hasher::new().update(bytes))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Ok(Self(hash_file(path)?))
    }

    pub fn of_tensors<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for tensor in tensors {
            hasher.update(tensor.ty().to_string().as_bytes()).update(tensor.bytes());
        }
        Self::finish(&hasher)
    }

    /// The same for a model however it is stored, external data included.
    pub fn of_model(graph: &Graph) -> Self {
        Self::of_tensors(graph.constants()).and(text::abridged(graph).to_string())
    }

    /// A key that also depends on `more`.
    pub fn and(&self, more: impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(&(self, more)).expect("settings are plain data"))
    }

    fn finish(hasher: &blake3::Hasher) -> Self {
        Self(hasher.finalize().to_hex()[..32].into())
    }
}

/// A workspace that no other run is using.
pub struct Workspace {
    folder: PathBuf,
    _lock: File,
}

/// A stage's results.
pub struct Cached<T> {
    pub value: T,
    /// Where its files are.
    pub folder: PathBuf,
    /// Whether an earlier run made them.
    pub is_old: bool,
}

#[derive(Deserialize, Serialize)]
struct Record<T> {
    files: BTreeMap<PathBuf, Key>,
    value: T,
}

impl Workspace {
    /// Waits for any other run, and clears away the last report and what a killed run left.
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let workspace = Self { _lock: lock_folder(&folder)?, folder };
        ["cache", "plans"].iter().try_for_each(|name| fs::create_dir_all(workspace.path(name)))?;
        for entry in fs::read_dir(workspace.path("cache"))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(DRAFT) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        for report in REPORTS.map(|name| workspace.path(name)).iter().filter(|path| path.exists()) {
            fs::remove_file(report)?;
        }
        Ok(workspace)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    /// The results that `make` gives, with the files that it writes into the folder that it is
    /// handed. It is not called if an earlier run's results for this key are whole.
    pub fn cached<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        key: &Key,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<Cached<T>> {
        let folder = self.path(format!("cache/{name}-{}", key.and(env!("CARGO_PKG_VERSION")).0));
        if let Some(value) = recall(&folder) {
            return Ok(Cached { value, folder, is_old: true });
        }
        let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(self.path("cache"))?;
        let record = Record { value: make(draft.path())?, files: contents(draft.path())? };
        fs::write(draft.path().join(RECORD), serde_json::to_vec(&record)?)?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::rename(draft.keep(), &folder)?;
        Ok(Cached { value: record.value, folder, is_old: false })
    }

    /// Writes a plan, and remembers that Tenon wrote exactly this.
    pub fn write_plan(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        File::create(self.receipt(bytes))?;
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(write_atomically(path, |file| Ok(file.write_all(bytes)?))?)
    }

    /// Whether a plan is one that a run in this workspace wrote, and nobody has edited.
    pub fn wrote_plan(&self, bytes: &[u8]) -> bool {
        self.receipt(bytes).exists()
    }

    fn receipt(&self, plan: &[u8]) -> PathBuf {
        self.path(format!("cache/written-{}", Key::of_bytes(plan).0))
    }

    pub fn publish(&self, report: &Report) -> Result<(), FileError> {
        let [json, page] = REPORTS.map(|name| self.path(name));
        write_atomically(&page, |file| Ok(file.write_all(report.to_html()?.as_bytes())?))?;
        write_atomically(&json, |file| Ok(serde_json::to_writer_pretty(file, report)?))
    }
}

/// Copies a file, so that no reader sees half of it. A new copy has the original's mode, so that
/// private data stays private and a program stays one.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    const OWNER_WRITES: u32 = 0o200;
    fs::create_dir_all(to.with_file_name(""))?;
    let mut source = in_file(from, || open_regular(from))?;
    let mode = source.metadata()?.mode() & 0o777 | OWNER_WRITES;
    Ok(write_atomically(to, |file| {
        if !to.exists() {
            // A file system without modes, such as FAT, refuses this.
            file.get_ref().set_permissions(Permissions::from_mode(mode)).ok();
        }
        Ok(io::copy(&mut source, file).map(drop)?)
    })?)
}

fn recall<T: DeserializeOwned>(folder: &Path) -> Option<T> {
    let record: Record<T> = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
    let is_whole =
        |(name, key): (&PathBuf, &Key)| Key::of_file(&folder.join(name)).as_ref() == Ok(key);
    record.files.iter().all(is_whole).then_some(record.value)
}

/// The key of each file in a folder, at any depth.
fn contents(folder: &Path) -> Result<BTreeMap<PathBuf, Key>> {
    let key = |name: PathBuf| Ok((name.clone(), Key::of_file(&folder.join(name))?));
    files_in(folder)?.into_iter().map(key).collect()
}
