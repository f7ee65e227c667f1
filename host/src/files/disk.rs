//! Maps files for reading, replaces them whole, and names them in errors.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};
use tenon_plugin_api::{Result, ensure};

/// Why a file could not be read or written.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// The cause, with the node or array that it concerns.
    pub reason: String,
}

/// Does `work`, and blames `path` if it fails.
pub(crate) fn in_file<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T, FileError> {
    work().map_err(|error| FileError { path: path.into(), reason: error.to_string() })
}

/// A file's bytes, which are read only when they are touched.
#[allow(unsafe_code)]
pub(crate) fn map_file(path: &Path) -> Result<Bytes> {
    // Checked before opening, because opening a pipe waits for a writer.
    ensure!(fs::metadata(path)?.is_file(), "is not a regular file");
    // SAFETY: the map is read-only. Nothing can stop another process from editing the file in
    // place, which `docs/formats.md` rules out; Tenon's own writes replace a file instead.
    let map = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
    let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    maps.retain(|map| map.strong_count() > 0);
    maps.push(Arc::downgrade(&map));
    Ok(Bytes::from_owner(Mapped(map)))
}

static MAPS: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Takes the pages of mapped files out of this process's memory. Weights that have been packed are
/// not read again, and any other page comes back when it is touched.
#[allow(unsafe_code)]
pub(crate) fn release_mapped_pages() {
    for map in MAPS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade)
    {
        // SAFETY: the map is a read-only view of a file, so its contents stay the same.
        unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
    }
}

/// Makes a folder if need be, and waits until no other process has it locked. The lock lasts as
/// long as the file is open.
pub(crate) fn lock_folder(folder: &Path) -> io::Result<File> {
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

/// Writes a file beside `path` and then moves it there, so that no reader sees half of it and a
/// failure leaves the old file alone.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<(), FileError> {
    in_file(path, || {
        let target = if path.exists() { path.canonicalize()? } else { std::path::absolute(path)? };
        ensure!(!target.exists() || target.is_file(), "is not a regular file");
        let folder = target.parent().unwrap_or(&target);
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        // `create_new` gives the permissions of an ordinary file, not those of a temporary one.
        let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(draft.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        draft.persist(target)?;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use tenon_plugin_api::bail;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::write(&path, "old").unwrap();
        let result = write_atomically(&path, |file| {
            file.write_all(b"new")?;
            bail!("no room")
        });
        assert_eq!(result.unwrap_err().to_string(), format!("{}: no room", path.display()));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
