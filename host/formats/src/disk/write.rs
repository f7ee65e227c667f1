//! Replaces a file whole, or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use tenon_plugin_api::{Result, ensure};

use super::drafts::{DraftFolder, unnamed_file};
use super::error::{FileError, in_file};
use super::identity::Destination;

/// The name of the file in a draft's folder.
const DRAFT: &str = "file";

/// Writes a file and then puts it at `path`, so that no reader sees half of it and a failure leaves
/// the old file alone. A pipe, a device or an open descriptor is written to, not replaced.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<(), FileError> {
    Draft::write(path, write)?.commit()
}

/// A file that has been written, but is not in its place yet.
pub struct Draft {
    /// The path that the user gave.
    path: PathBuf,
    file: File,
    delivery: Delivery,
}

enum Delivery {
    /// The file has no name, and is given this one.
    Link(PathBuf),
    /// The file is in the folder, and is moved to this path.
    Move(DraftFolder, PathBuf),
    /// Its bytes are sent to this stream.
    Copy(File),
}

impl Draft {
    /// The first half of [`write_atomically`], for files that only make sense together.
    pub fn write(
        path: &Path,
        write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
    ) -> Result<Self, FileError> {
        in_file(path, || {
            let (file, delivery) = match Destination::of(path)? {
                Destination::Descriptor(number) => for_stream(duplicate(number)?)?,
                Destination::Path(target) if target.exists() && !target.is_file() => {
                    for_stream(File::options().write(true).open(target)?)?
                }
                Destination::Path(target) => for_file(target)?,
            };
            let mut writer = BufWriter::new(&file);
            write(&mut writer)?;
            writer.flush()?;
            drop(writer);
            Ok(Self { path: path.into(), file, delivery })
        })
    }

    /// Puts the file in its place.
    pub fn commit(self) -> Result<(), FileError> {
        let Self { path, mut file, delivery } = self;
        in_file(&path, || match delivery {
            Delivery::Link(target) if !target.exists() => link(&file, &target),
            Delivery::Link(target) => {
                // A link cannot replace a file, so the draft has another name for a moment.
                file.sync_data()?;
                let folder = DraftFolder::new(&target.with_file_name(""))?;
                link(&file, &folder.path().join(DRAFT))?;
                Ok(fs::rename(folder.path().join(DRAFT), target)?)
            }
            Delivery::Move(folder, target) => {
                file.sync_data()?;
                Ok(fs::rename(folder.path().join(DRAFT), target)?)
            }
            Delivery::Copy(mut stream) => {
                file.rewind()?;
                Ok(io::copy(&mut file, &mut stream).map(drop)?)
            }
        })
    }
}

/// Writers seek, which a stream cannot, so they are given a temporary file.
fn for_stream(stream: File) -> Result<(File, Delivery)> {
    Ok((tempfile::tempfile()?, Delivery::Copy(stream)))
}

fn for_file(target: PathBuf) -> Result<(File, Delivery)> {
    let (parent, old) = (target.with_file_name(""), fs::metadata(&target));
    ensure!(parent.is_dir(), "there is no folder {}", parent.display());
    let (file, delivery) = match unnamed_file(&parent) {
        Ok(file) if proc_path(&file).exists() => (file, Delivery::Link(target)),
        _ => {
            let folder = DraftFolder::new(&parent)?;
            (File::create_new(folder.path().join(DRAFT))?, Delivery::Move(folder, target))
        }
    };
    old.iter().try_for_each(|old| inherit_access(&file, old))?;
    Ok((file, delivery))
}

/// Gives a new file the owner, group and mode of the one that it replaces, as far as this user may.
pub(super) fn inherit_access(new: &File, old: &fs::Metadata) -> io::Result<()> {
    const GROUP_BITS: u32 = 0o070;
    let has_group = fchown(new, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(new, None, Some(old.gid())))
        .is_ok();
    // A file system without owners and modes, such as FAT, refuses any change.
    let own = new.metadata()?;
    if (own.gid(), own.mode()) == (old.gid(), old.mode()) {
        return Ok(());
    }
    // What the old group was allowed is not passed on to another.
    let kept = if has_group { 0o777 } else { 0o777 & !GROUP_BITS };
    new.set_permissions(Permissions::from_mode(old.mode() & kept))
}

fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn link(unnamed: &File, path: &Path) -> Result<()> {
    Ok(rustix::fs::linkat(CWD, proc_path(unnamed), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Opening the descriptor's path instead would lose its position, and that it appends.
#[allow(unsafe_code)]
fn duplicate(number: RawFd) -> io::Result<File> {
    // SAFETY: `/proc/self/fd` has just listed it as open, and it is borrowed only to be duplicated.
    Ok(unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?.into())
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

    #[test]
    fn a_link_stays_a_link_even_if_it_leads_nowhere_yet() {
        let folder = tempfile::tempdir().unwrap();
        let [link, real] = ["link", "real"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink("real", &link).unwrap();
        for text in ["first", "second"] {
            write_atomically(&link, |file| Ok(file.write_all(text.as_bytes())?)).unwrap();
            assert!(link.is_symlink());
            assert_eq!(fs::read_to_string(&real).unwrap(), text);
        }
    }
}
