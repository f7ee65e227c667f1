//! What a path stands for, whatever links lead there.

use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tenon_plugin_api::bail;

use super::error::{FileError, in_file};

/// Linux follows no more links than this in one path.
const MAX_LINKS: usize = 40;

/// Where what is written to a path ends up.
pub(super) enum Destination {
    /// One of this process's open files, as for `/dev/stdout` and `/dev/fd/3`.
    Descriptor(RawFd),
    /// This path, which is no link and need not exist.
    Path(PathBuf),
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        let descriptors = fs::canonicalize("/proc/self/fd").ok();
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let Ok(target) = fs::read_link(&path) else { return Ok(Self::Path(path)) };
            let folder = path.with_file_name("").canonicalize()?;
            let number = path.file_name().and_then(|name| name.to_str()?.parse().ok());
            match number.filter(|_| descriptors.as_ref() == Some(&folder)) {
                Some(number) => return Ok(Self::Descriptor(number)),
                None => path = folder.join(target),
            }
        }
        Err(rustix::io::Errno::LOOP.into())
    }
}

/// Whether a path is a name for standard output, such as `/dev/stdout`.
pub fn is_standard_output(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Descriptor(1)))
}

/// Whether two paths lead to one existing file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// Fails if writing to `output` would replace one of the files that a command reads.
pub fn refuse_input(
    output: &Path,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<(), FileError> {
    in_file(output, || match inputs.into_iter().find(|it| is_same_file(it.as_ref(), output)) {
        Some(input) => {
            bail!("is the same file as the input {}, which would be lost", input.as_ref().display())
        }
        None => Ok(()),
    })
}
