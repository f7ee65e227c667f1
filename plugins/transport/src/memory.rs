//! Memory that a child process can open as a file, and that no crash leaves behind.
//!
//! The child may map it. The parent only reads and writes it as a file, so that nothing the child
//! does to it can fault in the parent, or change bytes that the parent has a reference to.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tenon_plugin_api::memory::ALIGNMENT;

/// A file in memory, with no name in any folder.
pub struct SharedFile(File);

impl SharedFile {
    /// An empty file. `label` shows in `/proc`.
    pub fn new(label: &str) -> io::Result<Self> {
        Ok(Self(memfd_create(label, MemfdFlags::CLOEXEC)?.into()))
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.0
    }

    /// The path by which another process of this user opens it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

/// A range of bytes in [`SharedBlocks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Block {
    /// Its offset in the file, which is aligned as a tensor must be.
    pub start: usize,
    /// Its size in bytes.
    pub len: usize,
}

/// A [`SharedFile`] that is divided into blocks, one for each tensor of a run.
pub struct SharedBlocks {
    shared: SharedFile,
    blocks: Vec<Block>,
    byte_size: usize,
}

impl SharedBlocks {
    /// Blocks of these sizes, each with at least `margin` bytes of its own before and after it.
    pub fn new(sizes: impl IntoIterator<Item = usize>, margin: usize) -> io::Result<Self> {
        let (mut blocks, mut end) = (Vec::new(), 0);
        for len in sizes {
            let start = usize::next_multiple_of(end + margin, ALIGNMENT);
            blocks.push(Block { start, len });
            end = start + len + margin;
        }
        // An empty file cannot be mapped.
        let byte_size = end.max(1);
        let shared = SharedFile::new("tenon-tensors")?;
        shared.file().set_len(byte_size as u64)?;
        Ok(Self { shared, blocks, byte_size })
    }

    /// The path by which the child opens the file.
    pub fn path(&self) -> String {
        self.shared.path()
    }

    /// The blocks, in the order of their sizes in [`new`](Self::new).
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Copies `bytes` into the block with this index, which must have their size.
    pub fn write(&self, index: usize, bytes: &[u8]) -> io::Result<()> {
        self.shared.file().write_all_at(bytes, self.offset(index, bytes.len())?)
    }

    /// Copies the block with this index into `bytes`, which must have its size.
    pub fn read(&self, index: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.shared.file().read_exact_at(bytes, self.offset(index, bytes.len())?)
    }

    /// Sets every byte of the file, the margins included.
    pub fn fill(&self, byte: u8) -> io::Result<()> {
        self.shared.file().write_all_at(&vec![byte; self.byte_size], 0)
    }

    /// A copy of the whole file, the margins included.
    pub fn snapshot(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.byte_size];
        self.shared.file().read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    fn offset(&self, index: usize, len: usize) -> io::Result<u64> {
        match self.blocks.get(index) {
            Some(block) if block.len == len => Ok(block.start as u64),
            _ => Err(io::Error::other(format!("there is no block {index} of {len} bytes"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_margins() {
        let memory = SharedBlocks::new([3, 0, 2], 8).unwrap();
        memory.fill(9).unwrap();
        memory.write(0, &[1, 2, 3]).unwrap();
        memory.write(2, &[4, 5]).unwrap();
        assert!(memory.write(0, &[0; 4]).is_err());

        let mut expected = vec![9; 3 * ALIGNMENT + 2 + 8];
        expected[ALIGNMENT..][..3].copy_from_slice(&[1, 2, 3]);
        expected[3 * ALIGNMENT..][..2].copy_from_slice(&[4, 5]);
        assert_eq!(std::fs::read(memory.path()).unwrap(), expected);
    }
}
