//! Maps a model's files, so that weights take memory only while they are read.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, MmapMut, UncheckedAdvice};
use rustix::process::{Resource, getrlimit};
use tenon_plugin_api::{Result, ensure};

use super::drafts::unnamed_file;

/// A file of up to this size is read into memory, which is quicker than making another file.
const SMALL_BYTES: u64 = 256 << 10;

/// Which file a model's weights are mapped from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// A private copy, so that nothing that happens to the user's file matters.
    #[default]
    Private,
    /// The user's own file, whose pages processes share. It must not be changed in place.
    Shared,
}

/// Opens a file for reading, unless it is a folder, a pipe or a device.
pub fn open_regular(path: &Path) -> Result<File> {
    // Checked before opening, because opening a pipe waits for a writer.
    ensure!(fs::metadata(path)?.is_file(), "is not a regular file");
    Ok(File::open(path)?)
}

/// A file's bytes, which start on a page.
pub fn map_file(path: &Path, access: Access) -> Result<Bytes> {
    let file = open_regular(path)?;
    if access == Access::Shared {
        return Ok(map(&file)?);
    }
    let before = file.metadata()?;
    let bytes = match private_copy(&file, before.len(), path) {
        Some(copy) => map(&copy),
        None => read_into_pages(&file, before.len()),
    };
    let after = file.metadata()?;
    let is_unchanged = after.len() == before.len() && after.modified()? == before.modified()?;
    ensure!(is_unchanged, "changed while it was being read");
    Ok(bytes?)
}

/// A copy of weights that are in memory, which is mapped from a file like a model's own.
pub fn map_copy(bytes: &[u8]) -> Bytes {
    let write = || temporary_file(|file| file.write_all(bytes));
    let file = is_worth_a_file(bytes.len() as u64).then(write).flatten();
    file.and_then(|file| map(&file).ok()).unwrap_or_else(|| Bytes::copy_from_slice(bytes))
}

fn is_worth_a_file(len: u64) -> bool {
    // Writing past the process's limit on file size would kill it.
    len > SMALL_BYTES && len <= getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// A copy that has no name, unless the file is small or there is no room for one.
fn private_copy(mut file: &File, len: u64, path: &Path) -> Option<File> {
    if !is_worth_a_file(len) {
        return None;
    }
    // A clone shares the original's blocks, so it has to be on the same file system.
    if let Ok(clone) = path.canonicalize().and_then(|real| unnamed_file(&real.with_file_name("")))
        && rustix::fs::ioctl_ficlone(&clone, file).is_ok()
    {
        return Some(clone);
    }
    temporary_file(|copy| file.rewind().and_then(|()| io::copy(&mut file, copy)).map(drop))
}

/// A file that has no name, in the first folder that has room for what `fill` writes.
fn temporary_file(mut fill: impl FnMut(&mut File) -> io::Result<()>) -> Option<File> {
    // `/var/tmp` is on a disk, where `/tmp` is often held in memory.
    let usual = ["/var/tmp", "/tmp"].map(PathBuf::from);
    let folders = env::var_os("TMPDIR").map(PathBuf::from).into_iter().chain(usual);
    folders.into_iter().find_map(|folder| {
        let mut file = tempfile::tempfile_in(folder).ok()?;
        fill(&mut file).ok()?;
        Some(file)
    })
}

fn read_into_pages(mut file: &File, len: u64) -> io::Result<Bytes> {
    let mut pages = MmapMut::map_anon(len as usize)?;
    file.rewind()?;
    file.read_exact(&mut pages)?;
    Ok(Bytes::from_owner(pages))
}

static MAPS: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[allow(unsafe_code)]
fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the map is read-only. The file either has no name, so that nothing else can write to
    // it, or is one that the user has promised not to change by asking for `Access::Shared`.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    maps.retain(|map| map.strong_count() > 0);
    maps.push(Arc::downgrade(&map));
    Ok(Bytes::from_owner(Mapped(map)))
}

/// Takes the pages of mapped files out of this process's memory. Weights that have been packed are
/// not read again, and any other page comes back when it is touched.
#[allow(unsafe_code)]
pub fn release_mapped_pages() {
    for map in MAPS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade)
    {
        // SAFETY: the map is a read-only view of a file, so its contents stay the same.
        unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
    }
}
