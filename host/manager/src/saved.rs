//! Keeps the executables and templates of a backend that can save them: on disk, and for bundles.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::SystemTime;

use blake3::{Hash, Hasher, OUT_LEN};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use tenon_formats::{Packed, write_atomically};
use tenon_plugin_api::abi::sizes::FreeSizes;
use tenon_plugin_api::abi::{self, Blob, Fingerprint, Key};
use tenon_plugin_api::sdk::FreeGraph;
use tenon_plugin_api::sizes::Symbols;

use crate::{Backend, Executable, Result, Services, processor};

/// How the keys of saved executables start among a bundle's packed weights.
const CODE: &[u8] = b"tenon.saved.code:";
const DATA: &[u8] = b"tenon.saved.data:";

/// Past this, a backend's entries on disk that were used least recently are deleted.
const MOST_BYTES: u64 = 4 << 30;
/// The hash of a constant of this many bytes or more is remembered.
const LARGE_BYTES: usize = 1 << 12;

/// Whether an entry of a bundle is an executable that could do harm if it were forged.
pub fn is_saved_code(packed: &Packed) -> bool {
    packed.key.starts_with(CODE)
}

/// The saved executables that come from a bundle, or that are about to go into one.
#[derive(Default)]
pub(crate) struct Bundled {
    offered: FxHashMap<Vec<u8>, Blob>,
    /// The backends that a bundle has given anything. What they make of that must not reach other models.
    supplied: FxHashSet<String>,
    /// Those of live executables, once somebody has asked for them to be held.
    pub held: Option<Vec<Weak<Packed>>>,
}

impl Bundled {
    /// Takes an entry if it is a saved executable.
    pub fn offer(&mut self, packed: &Packed) -> bool {
        self.supplied.insert(packed.backend.clone());
        let is_saved = [CODE, DATA].iter().any(|prefix| packed.key.starts_with(prefix));
        self.offered.extend(is_saved.then(|| (packed.key.clone(), packed.bytes.clone())));
        is_saved
    }
}

/// Where one backend's executables are kept. On disk, each is followed by its hash.
pub(crate) struct Archive {
    folder: PathBuf,
    services: Arc<Services>,
    constants: Mutex<FxHashMap<Key, Hash>>,
    /// The plugin's library and further files, and their hash once it is needed.
    code: (Vec<PathBuf>, OnceLock<Hash>),
}

impl Archive {
    pub fn new(folder: PathBuf, code: Vec<PathBuf>, services: Arc<Services>) -> Self {
        Self { folder, services, constants: Mutex::default(), code: (code, OnceLock::new()) }
    }

    /// Loads a region's executable from a bundle or from disk, or else compiles and saves it.
    pub fn compile(
        &self,
        backend: &Backend,
        fingerprint: &Fingerprint,
        region: &abi::Graph,
    ) -> Result<Executable> {
        let entry = self.entry(backend, fingerprint, self.hash(backend, fingerprint, region));
        let (mut executable, bytes) = match entry.load(|bytes| backend.load(region, bytes)) {
            Some(loaded) => loaded,
            None => {
                let executable = backend.compile_anew(region)?;
                let saved = executable.save().inspect_err(|error| tracing::warn!("{error}"));
                let Ok(bytes) = saved else { return Ok(executable) };
                entry.write(&bytes);
                (executable, bytes)
            }
        };
        executable.saved = entry.hold(bytes);
        Ok(executable)
    }

    /// The place for a template with the guards of `symbols`. It does not depend on the hints, so a
    /// later process finds it whichever size comes first there.
    pub fn template_entry(
        &self,
        backend: &Backend,
        fingerprint: &Fingerprint,
        region: &FreeGraph,
        symbols: &Symbols,
    ) -> Entry {
        let FreeSizes { sizes, axes, attributes, .. } = region.free_sizes().to_abi();
        let zeros = vec![0; symbols.hints().len()];
        let graph = region.at(&zeros, |graph| self.hash(backend, fingerprint, graph));
        let mut hasher = Hasher::new();
        add(&mut hasher, (graph.as_bytes(), sizes, axes, attributes, symbols.to_abi().guards));
        self.entry(backend, fingerprint, hasher.finalize())
    }

    fn entry(&self, backend: &Backend, fingerprint: &Fingerprint, hash: Hash) -> Entry {
        Entry {
            backend: backend.name().into(),
            key: [if fingerprint.is_code { CODE } else { DATA }, hash.as_bytes()].concat(),
            path: self.folder.join(hash.to_hex().as_str()),
            services: self.services.clone(),
        }
    }

    /// Names all that an executable depends on, in any process.
    fn hash(&self, backend: &Backend, fingerprint: &Fingerprint, region: &abi::Graph) -> Hash {
        let mut hasher = Hasher::new();
        let abi::Graph { values, nodes, groups, inputs, outputs } = region;
        let maker = (
            backend.name(),
            backend.build(),
            self.code_hash().as_bytes(),
            processor(),
            &fingerprint.text,
        );
        add(&mut hasher, (maker, inputs, outputs, values.len(), nodes.len()));
        for abi::Value { dtype, shape, layout, constant, .. } in values {
            let contents = constant.as_ref().into_option().map(|it| *self.contents(it).as_bytes());
            add(&mut hasher, (dtype.code(), shape, layout.order(0), contents));
        }
        for abi::Node { op, attributes, inputs, outputs, origins } in nodes {
            let attributes = attributes.iter().map(|it| (it.name(), format!("{:?}", it.value())));
            add(&mut hasher, (op, Vec::from_iter(attributes), inputs, outputs, origins));
        }
        groups.iter().for_each(|group| add(&mut hasher, (&group.pattern, &group.nodes)));
        hasher.finalize()
    }

    /// An author rebuilds a plugin many times under one version.
    fn code_hash(&self) -> &Hash {
        self.code.1.get_or_init(|| {
            let mut hasher = Hasher::new();
            for path in &self.code.0 {
                let read = File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
                add(&mut hasher, read.is_ok());
            }
            hasher.finalize()
        })
    }

    /// A constant's own key holds only within one process.
    fn contents(&self, abi::Constant { data, key }: &abi::Constant) -> Hash {
        if data.len() < LARGE_BYTES {
            return blake3::hash(data);
        }
        let mut known = self.constants.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry(*key).or_insert_with(|| blake3::hash(data))
    }
}

/// The place of one executable or template, on disk and in bundles.
pub(crate) struct Entry {
    backend: String,
    key: Vec<u8>,
    path: PathBuf,
    services: Arc<Services>,
}

impl Entry {
    /// What `load` makes of the bytes in a bundle, or else of those on disk, and those bytes.
    pub fn load<T>(&self, load: impl Fn(&Blob) -> Result<T>) -> Option<(T, Blob)> {
        let load = |bytes: Blob| {
            let warn = |error: &_| tracing::warn!("{error}; compiling the region again");
            Some((load(&bytes).inspect_err(warn).ok()?, bytes))
        };
        let offered = self.services.bundled().offered.get(&self.key).cloned();
        offered.and_then(load).or_else(|| load(read(&self.path)?))
    }

    /// Puts the bytes on disk, or warns that it cannot.
    pub fn write(&self, bytes: &[u8]) {
        if self.services.bundled().supplied.contains(&self.backend) {
            return;
        }
        if let Err(error) = write(&self.path, bytes) {
            tracing::warn!("cannot keep what `{}` has compiled: {error}", self.backend);
        }
    }

    /// If a bundle is being written, the bytes go into it as long as the result is held.
    pub fn hold(&self, bytes: Blob) -> Option<Arc<Packed>> {
        let packed =
            Arc::new(Packed { backend: self.backend.clone(), key: self.key.clone(), bytes });
        self.services.bundled().held.as_mut()?.push(Arc::downgrade(&packed));
        Some(packed)
    }
}

fn write(path: &Path, bytes: &[u8]) -> tenon_plugin_api::Result<()> {
    let folder = path.parent().expect("an entry is in a folder");
    fs::create_dir_all(folder)?;
    write_atomically(path, |file| {
        file.write_all(bytes)?;
        Ok(file.write_all(blake3::hash(bytes).as_bytes())?)
    })?;
    Ok(prune(folder, MOST_BYTES)?)
}

fn add(hasher: &mut Hasher, part: impl Serialize) {
    serde_json::to_writer(hasher, &part).expect("a hasher takes any bytes");
}

/// An entry, unless it is missing or damaged.
fn read(path: &Path) -> Option<Blob> {
    let mut bytes = fs::read(path).ok()?;
    let stated = bytes.split_off(bytes.len().checked_sub(OUT_LEN)?);
    (blake3::hash(&bytes) == stated[..]).then_some(())?;
    // A cache that cannot be written to still serves.
    _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(Blob::new(bytes))
}

/// Deletes the oldest entries until the others fit. The newest always stays.
fn prune(folder: &Path, most_bytes: u64) -> io::Result<()> {
    // Another process may be deleting them too.
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok().filter(|it| it.file_name().len() == 2 * OUT_LEN)?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let (mut entries, mut total) = (Vec::from_iter(fs::read_dir(folder)?.filter_map(describe)), 0);
    entries.sort();
    for (age, (_, bytes, path)) in entries.into_iter().rev().enumerate() {
        total += bytes;
        if age > 0 && total > most_bytes {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_entries_that_were_used_last_stay() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["a", "b", "c"].map(|name| folder.path().join(name.repeat(2 * OUT_LEN)));
        for (path, seconds) in paths.iter().zip([2, 1, 3]) {
            fs::write(path, [0; 10]).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(path).unwrap().set_modified(time).unwrap();
        }
        for (most, left) in [(25, [true, false, true]), (5, [false, false, true])] {
            prune(folder.path(), most).unwrap();
            assert_eq!(paths.each_ref().map(|path| path.exists()), left);
        }
    }
}
