//! Built engines on disk, each under a hash of all that it depends on.
//!
//! A file is [`MAGIC`], a hash of the engine's outline, a hash of the whole engine, and the engine.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use blake3::OUT_LEN;
use tenon_plugin_api::{Result, bail, ensure};

/// Ends with the format's version.
const MAGIC: &[u8; 16] = b"tenon engine 1\n\0";
const HEADER: usize = MAGIC.len() + 2 * OUT_LEN;

/// The place for one engine.
pub struct Entry(PathBuf);

impl Entry {
    pub fn new(folder: &Path, key: &str) -> Self {
        Self(folder.join(format!("{}.engine", blake3::hash(key.as_bytes()))))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// What `load` makes of the engine, if there is one. An error says why it is no use.
    pub fn fetch<T>(&self, load: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let file = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let (found, plan) = file.split_at(HEADER.min(file.len()));
        let expected = header(plan);
        if found == expected {
            return load(plan).map(Some).map_err(|why| why.context("it is stale"));
        }
        // TensorRT checks an engine's size and start, and says what is wrong with them. It trusts
        // the rest, so it never sees an engine that is damaged only there.
        let outline = MAGIC.len()..HEADER - OUT_LEN;
        ensure!(
            found.get(outline.clone()) != expected.get(outline),
            "it is damaged: its checksum is wrong"
        );
        load(plan).map_err(|why| why.context("it is damaged"))?;
        bail!("it is damaged: its header is wrong")
    }

    pub fn store(&self, plan: &[u8]) -> io::Result<()> {
        let folder = self.0.parent().expect("an entry is in a folder");
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&header(plan))?;
        file.write_all(plan)?;
        file.persist(&self.0)?;
        Ok(())
    }
}

fn header(plan: &[u8]) -> Vec<u8> {
    let outline = [&plan.len().to_le_bytes(), &plan[..plan.len().min(8)]].concat();
    [&MAGIC[..], blake3::hash(&outline).as_bytes(), blake3::hash(plan).as_bytes()].concat()
}
