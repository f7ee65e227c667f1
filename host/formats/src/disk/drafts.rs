//! Places for unfinished work, which a killed process does not leave behind for good.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

/// How the name of every draft folder starts.
const PREFIX: &str = ".tenon-draft-";

/// A file in `folder` that has no name, and so vanishes with the process. Some file systems, such
/// as NFS, have none.
pub(super) fn unnamed_file(folder: &Path) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::TMPFILE | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?.into())
}

/// A hidden folder that is removed when it is dropped. If its process is killed, the next draft in
/// the same place removes it.
pub struct DraftFolder {
    folder: TempDir,
    /// Tells other processes that the folder is in use.
    _lock: File,
}

impl DraftFolder {
    /// Makes one in `parent`, which must exist.
    pub fn new(parent: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if Self::is_draft(&entry) && File::open(entry.path()).is_ok_and(is_abandoned) {
                // Another user's draft may not be ours to remove.
                fs::remove_dir_all(entry.path()).ok();
            }
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        // Where folders cannot be locked, none counts as abandoned either.
        lock.lock().ok();
        Ok(Self { folder, _lock: lock })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn is_draft(entry: &fs::DirEntry) -> bool {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
    }
}

fn is_abandoned(folder: File) -> bool {
    folder.try_lock().is_ok()
}

/// Makes a folder if need be, and waits until no other process has it locked. The lock lasts as
/// long as the file is open.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(".lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            tracing::info!("waiting for another process that is changing {}", folder.display());
            file.lock()?;
        }
        result => result?,
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_draft_removes_abandoned_ones_and_no_others() {
        let parent = tempfile::tempdir().unwrap();
        let [abandoned, users] = [".tenon-draft-a", ".other"].map(|it| parent.path().join(it));
        let in_use = DraftFolder::new(parent.path()).unwrap();
        [&abandoned, &users].iter().for_each(|it| fs::create_dir_all(it.join("inner")).unwrap());
        DraftFolder::new(parent.path()).unwrap();
        assert!(in_use.path().exists() && users.exists() && !abandoned.exists());
    }
}
