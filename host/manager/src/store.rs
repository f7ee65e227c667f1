//! A folder of versions, one of which a link points to.
//!
//! Replacing the link is the one step that a running program can see, so an interrupted change
//! leaves the old version whole. A version never moves, which a virtual environment relies on.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tenon_formats::disk::lock_folder;

/// How the names of the folders that it makes start.
const VERSION: &str = "version-";

/// A store that no other process is changing.
pub(crate) struct Store {
    folder: PathBuf,
    _lock: File,
}

impl Store {
    /// Makes the folder if need be, and waits for any other process that has it.
    pub fn lock(folder: &Path) -> io::Result<Self> {
        Ok(Self { folder: folder.into(), _lock: lock_folder(folder)? })
    }

    /// Has `fill` make a version, with a second folder for its temporary files. Then points `link`,
    /// which lies in the store or beside it, at the path that `fill` returns.
    pub fn replace(
        &self,
        link: &Path,
        fill: impl FnOnce(&Path, &Path) -> io::Result<PathBuf>,
    ) -> io::Result<()> {
        if link.exists() && !link.is_symlink() {
            return Err(io::Error::other("Tenon did not make this: move it away"));
        }
        let draft = || tempfile::Builder::new().prefix(VERSION).tempdir_in(&self.folder);
        let (version, work) = (draft()?, draft()?);
        let target = fill(version.path(), work.path())?;
        let relative = link.parent().and_then(|base| target.strip_prefix(base).ok());
        let new_link = work.path().join("link");
        std::os::unix::fs::symlink(relative.unwrap_or(&target), &new_link)?;
        fs::rename(new_link, link)?;
        self.sweep(&version.keep())
    }

    /// Removes the version that was replaced, and whatever an interrupted change left.
    fn sweep(&self, current: &Path) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            if name.to_string_lossy().starts_with(VERSION)
                && Some(&*name) != current.file_name()
                && let Err(error) = fs::remove_dir_all(&path)
            {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
        Ok(())
    }
}
