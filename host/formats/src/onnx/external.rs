//! Maps the files that hold a model's external data, and only those in its folder.

use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tenon_plugin_api::{Result, ensure, error};

use super::proto;
use crate::disk::{Access, map_file};

/// Where a model is.
#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// In this file.
    File(&'a Path),
    /// In memory, and its user has named this folder for its data.
    Folder(&'a Path),
}

pub(super) struct ExternalData<'a> {
    /// A model in memory may have none.
    model: Option<(Location<'a>, Access)>,
    mapped: FxHashMap<String, Bytes>,
}

impl<'a> ExternalData<'a> {
    pub fn new(model: Option<(Location<'a>, Access)>) -> Self {
        Self { model, mapped: FxHashMap::default() }
    }

    /// The bytes that `entries` point to. There are `size` of them unless the entries say.
    pub fn bytes(&mut self, entries: &[proto::Entry], size: usize) -> Result<Bytes> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key, default| match entry(key) {
            None => Ok(default),
            Some(text) => text.parse().map_err(|_| error!("its external {key} is `{text}`")),
        };
        let location =
            entry("location").ok_or_else(|| error!("its external data has no location"))?;
        let (offset, length): (usize, usize) = (number("offset", 0)?, number("length", 0)?);
        // As in ONNX Runtime, a length of zero is one that was left out.
        let length = if length == 0 { size } else { length };
        self.slice(location, offset, length)
            .map_err(|error| error.context(format_args!("external data `{location}`")))
    }

    /// The locations that have been read.
    pub fn into_locations(self) -> Vec<PathBuf> {
        self.mapped.into_keys().map(PathBuf::from).collect()
    }

    fn slice(&mut self, location: &str, offset: usize, length: usize) -> Result<Bytes> {
        if !self.mapped.contains_key(location) {
            let (model, access) =
                self.model.ok_or_else(|| error!("a model in memory has no folder"))?;
            self.mapped
                .insert(location.into(), map_file(&confine(model, location.as_ref())?, access)?);
        }
        let file = &self.mapped[location];
        let (end, size) = (offset.saturating_add(length), file.len());
        ensure!(end <= size, "has {size} bytes, too few for {length} at offset {offset}");
        Ok(file.slice(offset..end))
    }
}

/// The real path of `location`, if it lies in the model's folder.
fn confine(model: Location, location: &Path) -> Result<PathBuf> {
    let plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(location.components().all(plain), "is outside the model's folder");
    let (folder, real_model) = match model {
        Location::File(file) => {
            (std::path::absolute(file)?.with_file_name(""), Some(file.canonicalize()?))
        }
        Location::Folder(folder) => (folder.into(), None),
    };
    let folder = folder.canonicalize()?;
    let real = folder.join(location).canonicalize()?;
    // In Hugging Face's cache the model and its data are both links into one folder of blobs.
    let beside_real_model = real_model.is_some_and(|model| real.parent() == model.parent());
    ensure!(real.starts_with(&folder) || beside_real_model, "is a link out of the model's folder");
    Ok(real)
}
