//! Memory that a worker can open as a file, and that no crash leaves behind.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};
use tenon_plugin_api::Result;

/// A file in memory, with no name in any folder.
pub struct SharedFile(File);

impl SharedFile {
    /// An empty file. `label` shows in `/proc`.
    pub fn new(label: &str) -> Result<Self> {
        Ok(Self(memfd_create(label, MemfdFlags::CLOEXEC)?.into()))
    }

    /// The path by which another process of this user opens it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

impl Deref for SharedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}
