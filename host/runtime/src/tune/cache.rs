//! Keeps what tuning found, by all that it depends on.

use std::fs;
use std::path::PathBuf;

use tenon_formats::write_atomically;
use tenon_ir::{Graph, text};
use tenon_manager::processor;
use tenon_partition::{Policy, Tuned, Tuning};

/// The version of the files' format, which is part of their names.
const FORMAT: u32 = 1;

/// The file for one stage, if findings are kept.
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn new(tuning: &Tuning, policy: &Policy, graph: &Graph) -> Self {
        let backends: Vec<_> =
            policy.backends.iter().map(|it| (it.name(), it.build(), it.threads())).collect();
        let facts =
            (processor(), env!("CARGO_PKG_VERSION"), backends, &policy.rules, policy.strict);
        let key = blake3::hash(format!("{facts:?}\n{}", text::abridged(graph)).as_bytes());
        Self(
            tuning
                .cache
                .as_ref()
                .map(|folder| folder.join(format!("v{FORMAT}-{}.json", &key.to_hex()[..32]))),
        )
    }

    pub fn read(&self) -> Option<Tuned> {
        let path = self.0.as_ref()?;
        let tuned = serde_json::from_slice(&fs::read(path).ok()?);
        tuned
            .inspect_err(|why| {
                tracing::warn!("{} is damaged, and is made again: {why}", path.display())
            })
            .ok()
    }

    /// A cache that cannot be written costs only the time of tuning again.
    pub fn write(&self, tuned: &Tuned) {
        let Some(path) = &self.0 else { return };
        fs::create_dir_all(path.with_file_name("")).ok();
        if let Err(error) = write_atomically(path, |file| Ok(serde_json::to_writer(file, tuned)?)) {
            tracing::warn!("{error}");
        }
    }
}
